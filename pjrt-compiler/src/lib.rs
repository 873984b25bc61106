//! Turns a StableHLO program into a [`Plan`] of fused kernels and planned memory, for any device.
//!
//! This crate serves the backends of this workspace, and changes with them: it is not a stable interface.

#![forbid(unsafe_code)]

mod branches;
mod emit;
mod fuse;
mod graph;
mod loops;
mod lower;
mod memory;
pub mod plan;
mod shard;
mod signature;
mod target;

use lower::Allowance;
use pjrt_core::{CompileOptions, Error, Program, Result};
use pjrt_stablehlo::ir::{Grid, Module};
use plan::{Place, Plan};
use shard::{Partitioned, partition};
use signature::Signature;
pub use target::Target;

/// Reads, verifies and compiles a program.
pub fn compile_program(program: Program<'_>, options: &CompileOptions, target: &Target) -> Result<Plan> {
    if program.format != Program::MLIR {
        let (format, known) = (program.format, Program::MLIR);
        return Err(Error::invalid_argument(format!("unknown program format `{format}`: expected `{known}`")));
    }
    compile(&pjrt_stablehlo::read(program.code, program.source_name)?, options, target)
}

/// Compiles a module that has been verified.
pub fn compile(module: &Module, options: &CompileOptions, target: &Target) -> Result<Plan> {
    let grid = signature::grid(module, options)?;
    let allowance = Allowance::of(module);
    if grid.partitions > 1 {
        allowance.check_before_partitioning(module)?;
    }
    let Some(Partitioned { module: each, parameters, results }) = partition(module, grid)? else {
        return compile_for_each(module, grid, target, allowance);
    };
    let plan = compile_for_each(&each, grid, target, allowance.after_partitioning(module))?;
    Ok(Plan { shardings: [parameters, results], ..plan })
}

/// Compiles what each device runs.
fn compile_for_each(module: &Module, grid: Grid, target: &Target, allowance: Allowance) -> Result<Plan> {
    let entry = module.entry().ok_or_else(|| Error::invalid_argument("the program has no function `@main`"))?;
    let signature = Signature::of(module, entry)?;
    let program = lower::lower(module, entry, grid, target, allowance)?;

    let mut emitter = emit::Emitter::new(&program, target);
    let results = signature.results.iter().enumerate();
    let results: Vec<_> =
        results.map(|(i, shape)| emitter.buffers.add(shape.device_bytes(), Some(Place::Result(i)))).collect();
    let parameters = signature.parameters.iter().enumerate();
    let mut parameters: Vec<_> =
        parameters.map(|(i, shape)| emitter.buffers.add(shape.device_bytes(), Some(Place::Argument(i)))).collect();
    signature.aliases.iter().for_each(|&(parameter, result)| parameters[parameter] = results[result]);
    let (mut steps, _) = emitter.graph(&program.graph, &parameters, &results);
    if target.product_epilogues && target.plain_products && target.fuse {
        memory::fold_epilogues(&mut emitter.buffers, &mut steps);
    }
    let (buffers, arena_bytes) = memory::lay_out(emitter.buffers, &steps, target.alignment)?;

    let Signature { name, parameters, results, result_memory_kinds, aliases, replicas, partitions } = signature;
    let constants = emitter.constants;
    Ok(Plan {
        name,
        parameters,
        results,
        result_memory_kinds,
        aliases,
        replicas,
        partitions,
        shardings: Default::default(),
        constants,
        arena_bytes,
        buffers,
        steps,
    })
}
