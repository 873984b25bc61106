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

mod flat;
mod flatten;
pub(crate) mod mesh;
mod propagate;
mod rules;
mod split;
mod writer;

use pjrt_core::{Error, Result, Sharding};

use crate::collective::Grid;
use crate::fault::invalid;
use crate::ir::{Attribute, Attributes, Function, Module, OpKind, Region};
use crate::verify;

/// A program for one partition, with the place of its arrays in the whole ones.
pub struct Partitioned {
    /// Its parameters and results are tiles.
    pub module: Module,
    /// One per array among the parameters.
    pub parameters: Vec<Sharding>,
    /// One per array among the results.
    pub results: Vec<Sharding>,
}

/// Partitions a verified module. `None` if it has no shardings, and so already is what each partition runs.
pub fn partition(module: &Module, grid: Grid) -> Result<Option<Partitioned>> {
    let Some(entry) = module.entry().filter(|_| declares_partitions(&module.attributes)) else { return Ok(None) };
    if module.meshes.is_empty() && !module.functions.iter().any(is_annotated) {
        return refuse_other_notations(entry).map(|()| None);
    }
    grid.check()?;
    let mut flat = flatten::flatten(module, entry, grid.partitions)?;
    propagate::propagate(&mut flat);
    let (main, parameters, results) = split::split(&flat, entry, grid)?;
    let mut functions = vec![main];
    if flat.has_callbacks {
        functions.extend(module.functions.iter().filter(|function| function.name != entry.name).cloned());
    }
    let module =
        Module { name: module.name.clone(), attributes: module.attributes.clone(), functions, meshes: Vec::new() };
    verify(&module).map_err(|error| invalid!("the program cannot be partitioned: {error}"))?;
    Ok(Some(Partitioned { module, parameters, results }))
}

/// Whether a module with these attributes runs on several partitions. If not, its shardings say nothing.
pub(crate) fn declares_partitions(attributes: &Attributes) -> bool {
    matches!(attributes.get("mhlo.num_partitions"), Some(Attribute::Integer(2..)))
}

fn signature_attributes(function: &Function) -> impl Iterator<Item = &Attributes> {
    function.parameter_attributes.iter().chain(&function.result_attributes)
}

fn is_annotated(function: &Function) -> bool {
    fn has_shardy_op(region: &Region) -> bool {
        region.ops.iter().any(|op| {
            matches!(&op.kind, OpKind::Other { name, .. } if name.starts_with("sdy."))
                || op.regions.iter().any(has_shardy_op)
        })
    }
    signature_attributes(function).any(|attributes| attributes.get(mesh::SHARDING).is_some())
        || has_shardy_op(&function.body)
}

/// Such a program has the shapes of whole arrays, so running it as it is on each partition would be wrong.
fn refuse_other_notations(entry: &Function) -> Result<()> {
    let is_tiled = |attributes: &Attributes| matches!(attributes.get("mhlo.sharding"), Some(Attribute::String(text)) if text.starts_with(b"{devices="));
    match signature_attributes(entry).any(is_tiled) {
        true => Err(Error::unimplemented("`mhlo.sharding` is not supported: write shardings in Shardy's notation")),
        false => Ok(()),
    }
}
