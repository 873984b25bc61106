//! The partitioner: from a program over whole arrays, with Shardy's annotations, to the program that each partition runs.
//!
//! | Module | Its job |
//! |---|---|
//! | `flatten` | Inlines calls and manual computations, and seeds the layouts from the annotations |
//! | `rules` | Says of each op which dimensions of its operands and results run together |
//! | `propagate` | Spreads layouts along those dimensions, in both directions |
//! | `split` | Runs each op on tiles, or on whole arrays where it has no rule |
//! | `writer` | Writes the collectives that change a value's layout |
//!
//! Propagation only advises. `split` brings every operand into the layout that it has chosen for the op, so results are
//! right whatever the layouts are.

mod annotations;
mod flat;
mod flat_builder;
mod flatten;
mod gspmd;
mod layout;
mod propagate;
mod rules;
mod slot;
mod split;
mod writer;

use pjrt_core::{Error, Result, Sharding};
use pjrt_stablehlo::ir::{Function, Grid, Module, OpKind, Region, Rules};
use pjrt_stablehlo::sharding::SHARDING;
use pjrt_stablehlo::verify;

/// A program for one partition, with the place of its arrays in the whole ones.
pub struct Partitioned {
    /// Its parameters and results are tiles.
    pub module: Module,
    /// One per array among the parameters.
    pub parameters: Vec<Sharding>,
    /// One per array among the results.
    pub results: Vec<Sharding>,
}

/// Partitions a verified module. `None` if it already is what each device runs: it has no shardings, or one partition.
pub fn partition(module: &Module, grid: Grid) -> Result<Option<Partitioned>> {
    let Some(entry) = module.entry().filter(|_| grid.partitions > 1) else { return Ok(None) };
    if module.rules == Rules::Current {
        gspmd::refuse(module, entry)?;
    }
    if module.meshes().is_empty() && !module.functions.iter().any(is_annotated) {
        return Ok(None);
    }
    grid.check()?;
    let mut flat = flatten::flatten(module, entry, grid.partitions)?;
    propagate::propagate(&mut flat);
    let (main, parameters, results) = split::split(&flat, entry, grid)?;
    let mut functions = vec![main];
    if flat.has_callbacks {
        functions.extend(module.functions.iter().filter(|function| function.name != entry.name).cloned());
    }
    let module = module.with_functions(functions);
    verify(&module).map_err(|error| Error::invalid_argument(format!("the program cannot be partitioned: {error}")))?;
    Ok(Some(Partitioned { module, parameters, results }))
}

fn is_annotated(function: &Function) -> bool {
    let mut signature = function.parameter_attributes.iter().chain(&function.result_attributes);
    signature.any(|attributes| attributes.get(SHARDING).is_some()) || has_shardy_op(&function.body)
}

fn has_shardy_op(region: &Region) -> bool {
    region.ops.iter().any(|op| {
        matches!(op.kind, OpKind::ShardingConstraint(_) | OpKind::ManualComputation(_))
            || op.regions.iter().any(has_shardy_op)
    })
}
