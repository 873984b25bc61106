//! Compiles one function with Cranelift.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, Signature, UserFuncName, Value, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use pjrt_core::{Error, Result};
use pjrt_simd::Isa;

use super::emitter::Emitter;
use crate::code::{CodeBuilder, Entry};

pub struct Generator {
    isa: Isa,
    /// Set up on first use, which most programs never reach.
    machine: Option<OwnedTargetIsa>,
}

fn failed(cause: impl std::fmt::Debug) -> Error {
    Error::internal(format!("generating machine code failed: {cause:?}"))
}

fn host_machine() -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }).map_err(failed)?;
    flags.set("opt_level", "speed").map_err(failed)?;
    flags.set("unwind_info", "false").map_err(failed)?;
    flags.set("enable_probestack", "true").map_err(failed)?;
    flags.set("probestack_strategy", "inline").map_err(failed)?;
    cranelift_native::builder().map_err(Error::unimplemented)?.finish(settings::Flags::new(flags)).map_err(failed)
}

impl Generator {
    pub fn new(isa: Isa) -> Self {
        Self { isa, machine: None }
    }

    /// Compiles a function of a table of addresses and three words, which returns a word or else zero.
    pub(super) fn function(
        &mut self,
        code: &mut CodeBuilder,
        body: impl FnOnce(&mut Emitter, [Value; 3]) -> Option<Value>,
    ) -> Result<Entry> {
        let machine = match &self.machine {
            Some(machine) => machine,
            None => self.machine.insert(host_machine()?),
        };
        let words = Signature {
            params: vec![AbiParam::new(types::I64); 4],
            returns: vec![AbiParam::new(types::I64)],
            call_conv: machine.default_call_conv(),
        };
        let (mut function, mut workspace) =
            (ir::Function::with_name_signature(UserFuncName::default(), words), FunctionBuilderContext::new());
        let mut builder = FunctionBuilder::new(&mut function, &mut workspace);
        let start = builder.create_block();
        builder.append_block_params_for_function_params(start);
        builder.switch_to_block(start);
        let [table, a, b, c] = std::array::from_fn(|i| builder.block_params(start)[i]);
        let mut emitter = Emitter { builder, isa: self.isa, table };

        let result = body(&mut emitter, [a, b, c]).unwrap_or_else(|| emitter.word(0));
        emitter.builder.ins().return_(&[result]);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(machine.frontend_config());
        let mut context = cranelift_codegen::Context::for_function(function);
        let compiled =
            context.compile(&**machine, &mut ControlPlane::default()).map_err(|error| failed(error.inner))?;
        if !compiled.buffer.relocs().is_empty() {
            return Err(failed("it needs a library function"));
        }
        Ok(code.add(compiled.code_buffer(), 0))
    }
}
