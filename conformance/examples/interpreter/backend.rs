//! Two devices whose memory is the host's, and which run programs on the reference evaluator.

use std::sync::Arc;

use pjrt_core::backend::{Backend, HostBackend, HostCompiler, HostProgram, Launch, ProgramInfo};
use pjrt_core::{Alias, ClientOptions, CompileOptions, DeviceDescription, Error, MemoryKind, Program, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, Attributes, Function, Literal, Module, OpKind, Region, ValueId};

pub fn backend(_options: &ClientOptions) -> Result<Arc<dyn Backend>> {
    let devices = (0..2).map(|id| DeviceDescription::new(id, "interpreter")).collect();
    Ok(Arc::new(HostBackend::new("interpreter", env!("CARGO_PKG_VERSION"), devices, Interpreter)?))
}

struct Interpreter;

impl HostCompiler for Interpreter {
    fn compile(&self, program: Program<'_>, _options: &CompileOptions) -> Result<Box<dyn HostProgram>> {
        if program.format != Program::MLIR {
            return Err(Error::invalid_argument(format!("unknown program format `{}`", program.format)));
        }
        let module = pjrt_stablehlo::read(program.code, program.source_name)?;
        module.functions.iter().try_for_each(|function| refuse_unsupported(&function.body))?;
        let entry = module.entry().ok_or_else(|| Error::invalid_argument("the program has no `main`"))?;

        let name = module.name.as_ref().unwrap_or(&entry.name);
        let mut info =
            ProgramInfo::new(name, shapes(entry, &entry.body.parameters)?, shapes(entry, &entry.body.results)?);
        info.result_memory_kinds = entry.result_attributes.iter().map(memory_kind).collect();
        for (parameter, attributes) in entry.parameter_attributes.iter().enumerate() {
            if let Some(&Attribute::Integer(result)) = attributes.get("tf.aliasing_output") {
                let result = result as usize;
                if info.results.get(result) != Some(&info.parameters[parameter]) {
                    return Err(Error::invalid_argument(format!("parameter {parameter} cannot alias result {result}")));
                }
                info.aliases.push(Alias::new(parameter, result));
            }
        }
        Ok(Box::new(Interpreted { entry: entry.name.clone(), module, info }))
    }
}

/// What cannot run must be refused when compiling, and by name.
fn refuse_unsupported(region: &Region) -> Result<()> {
    region.ops.iter().try_for_each(|op| match &op.kind {
        OpKind::CustomCall(call) => {
            Err(Error::unimplemented(format!("{}: no custom call `{}`", op.location, call.target)))
        }
        OpKind::Collective(_) | OpKind::HostTransfer(_) | OpKind::ManualComputation(_) | OpKind::Other { .. } => {
            Err(Error::unimplemented(format!("{}: no op `{}`", op.location, op.kind.name())))
        }
        _ => op.regions.iter().try_for_each(refuse_unsupported),
    })
}

fn shapes(function: &Function, values: &[ValueId]) -> Result<Vec<Shape>> {
    let shape = |&value| function.type_of(value).shape().cloned();
    values.iter().map(shape).collect::<Option<_>>().ok_or_else(|| Error::unimplemented("`main` has a tuple"))
}

fn memory_kind(attributes: &Attributes) -> Option<MemoryKind> {
    match attributes.get("mhlo.memory_kind") {
        Some(Attribute::String(kind)) => Some(MemoryKind::new(String::from_utf8_lossy(kind))),
        _ => None,
    }
}

struct Interpreted {
    module: Module,
    entry: String,
    info: ProgramInfo,
}

// SAFETY: `run` stays within the sizes in `info`, writes every byte of each result and nothing else, and starts no
// work that outlives it.
unsafe impl HostProgram for Interpreted {
    fn info(&self) -> &ProgramInfo {
        &self.info
    }

    unsafe fn run(&self, launch: &Launch) -> Result<()> {
        // All arguments are copied out first, because an aliased result has its parameter's address.
        let arguments = self.info.parameters.iter().zip(&launch.arguments).map(|(shape, address)| {
            // SAFETY: the caller passes one readable array per parameter.
            let bytes = unsafe { std::slice::from_raw_parts(address.as_ptr(), shape.device_bytes()) };
            Literal::new(shape.clone(), unpack(shape, bytes))
        });
        let results = pjrt_stablehlo::evaluate(&self.module, &self.entry, &arguments.collect::<Result<Vec<_>>>()?)?;
        for ((result, shape), address) in results.iter().zip(&self.info.results).zip(&launch.results) {
            let bytes = pack(shape, result);
            // SAFETY: the caller passes one writable array per result, and `pack` gives just that many bytes.
            unsafe { address.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }
}

/// A device packs elements of less than a byte, first element in the low bits. A literal gives each its own byte.
fn unpack(shape: &Shape, packed: &[u8]) -> Vec<u8> {
    if !shape.element().is_sub_byte() {
        return packed.to_vec();
    }
    let (width, mut bytes) = (shape.element().bits(), vec![0; shape.host_bytes()]);
    for bit in 0..shape.element_count() * width {
        bytes[bit / width] |= (packed[bit / 8] >> (bit % 8) & 1) << (bit % width);
    }
    bytes
}

fn pack(shape: &Shape, literal: &Literal) -> Vec<u8> {
    let (width, mut packed) = (shape.element().bits(), vec![0; shape.device_bytes()]);
    for bit in 0..shape.element_count() * width {
        let (element, within) = (literal.element_bytes(bit / width), bit % width);
        packed[bit / 8] |= (element[within / 8] >> (within % 8) & 1) << (bit % 8);
    }
    packed
}
