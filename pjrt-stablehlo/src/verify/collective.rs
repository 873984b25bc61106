//! The ops between devices and with the host, as far as they can be checked without knowing the devices.

use pjrt_core::{ElementType, Result, Shape};

use super::inputs::{Inputs, array_type, check_dimension, with_element};
use super::reduction::reducer;
use crate::fault::{ensure, invalid};
use crate::ir::{Collective, CollectiveKind as Kind, Groups, HostTransfer, Type};
use crate::sharding::ManualComputation;

pub(super) fn collective(op: &Inputs, collective: &Collective) -> Result<Vec<Type>> {
    let regions =
        usize::from(matches!(collective.kind, Kind::AllReduce | Kind::ReduceScatter { .. } | Kind::Reduce { .. }));
    ensure!(op.regions.len() == regions, "expected {regions} regions, but got {}", op.regions.len());
    check_groups(collective)?;
    let shapes: Result<Vec<Shape>> = match collective.kind {
        Kind::AllGather { dimension } => {
            let gathered = |(i, operand)| resized(op, i, operand, "all_gather_dim", dimension, |own, all| (own, all));
            op.at_least(1)?.into_iter().enumerate().map(gathered).collect()
        }
        Kind::AllReduce => reduced(op, &op.at_least(1)?),
        Kind::Reduce { has_dynamic_root } => reduced(op, &without_roots(op, has_dynamic_root)?),
        Kind::ReduceScatter { dimension } => {
            let whole = reduced(op, &op.arrays::<1>()?)?;
            Ok(vec![resized(op, 0, &whole[0], "scatter_dimension", dimension, |all, own| (own, all))?])
        }
        Kind::AllToAll { split_dimension, concat_dimension, split_count } => {
            ensure!(split_count > 0, "`split_count` must be positive");
            let length = match &collective.groups {
                Groups::Ids(rows) => rows.first().map_or(split_count, Vec::len),
                Groups::UndefinedMesh(_) => split_count,
            };
            ensure!(length == split_count, "`split_count` is {split_count}, but each group has {length} ids");
            let swapped = |operand| all_to_all(operand, split_dimension, concat_dimension, split_count);
            op.at_least(1)?.into_iter().map(swapped).collect()
        }
        Kind::Broadcast { has_dynamic_root } => Ok(without_roots(op, has_dynamic_root)?.into_iter().cloned().collect()),
        Kind::Permute => Ok(vec![op.arrays::<1>()?[0].clone()]),
        Kind::Send => {
            arrays_then_token("the operands", op.operand_types())?;
            Ok(vec![Shape::scalar(ElementType::Token)])
        }
        Kind::Recv => {
            ensure!(arrays_then_token("the operands", op.operand_types())? == 0, "the only operand must be a token");
            return arrays_then_token("the results", op.wanted.iter()).map(|_| op.wanted.to_vec());
        }
    };
    Ok(shapes?.into_iter().map(Type::Tensor).collect())
}

fn check_groups(collective: &Collective) -> Result<()> {
    ensure!(
        collective.channel > 0 || !collective.use_global_device_ids,
        "`use_global_device_ids` needs a positive channel"
    );
    let Groups::Ids(rows) = &collective.groups else { return Ok(()) };
    if collective.kind.has_pairs() {
        ensure!(rows.iter().all(|row| row.len() == 2), "`source_target_pairs` must have two columns");
        check_distinct("`source_target_pairs` name the source", rows.iter().map(|row| row[0]))?;
        return check_distinct("`source_target_pairs` name the target", rows.iter().map(|row| row[1]));
    }
    let is_allowed = |row: &Vec<usize>| row.len() == rows[0].len() || collective.kind.allows_ragged_groups();
    ensure!(rows.iter().all(|row| !row.is_empty() && is_allowed(row)), "`replica_groups` must have one size");
    check_distinct("`replica_groups` name the id", rows.iter().flatten().copied())
}

fn check_distinct(what: &str, ids: impl Iterator<Item = usize>) -> Result<()> {
    let mut ids: Vec<usize> = ids.collect();
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(invalid!("{what} {} twice", pair[0])),
        None => Ok(()),
    }
}

/// A tuple counts as the arrays in it.
pub(super) fn host_transfer(op: &Inputs, transfer: &HostTransfer) -> Result<Vec<Type>> {
    let leaves = |of: &Type| of.leaves().into_iter().cloned().map(Type::Tensor).collect::<Vec<_>>();
    let operands: Vec<Type> = op.operand_types().flat_map(leaves).collect();
    let arrays = arrays_then_token("the operands", operands.iter())?;
    if transfer.is_send {
        return Ok(vec![Type::Tensor(Shape::token())]);
    }
    ensure!(arrays == 0, "the only operand must be a token");
    let results: Vec<Type> = op.wanted.iter().flat_map(leaves).collect();
    arrays_then_token("the results", results.iter())?;
    Ok(op.wanted.to_vec())
}

pub(super) fn sharding_constraint(op: &Inputs) -> Result<Vec<Type>> {
    ensure!(op.operands.len() == 1, "expected one operand, but got {}", op.operands.len());
    Ok(op.operand_types().cloned().collect())
}

/// The partitioner checks that the region's types are tiles of the op's.
pub(super) fn manual_computation(op: &Inputs, manual: &ManualComputation) -> Result<Vec<Type>> {
    let body = &op.regions[0];
    ensure!(
        [manual.in_shardings.len(), body.parameters.len()] == [op.operands.len(); 2]
            && [manual.out_shardings.len(), body.results.len()] == [op.wanted.len(); 2],
        "each operand and each result needs a sharding and a value in the body"
    );
    Ok(op.wanted.to_vec())
}

/// The operand with one dimension as the result has it. `order` says which of the two sizes is a part of the other.
fn resized(
    op: &Inputs,
    result: usize,
    operand: &Shape,
    name: &str,
    dimension: usize,
    order: fn(usize, usize) -> (usize, usize),
) -> Result<Shape> {
    check_dimension(name, dimension, operand.rank())?;
    let mut dims = operand.dims().to_vec();
    dims[dimension] = op.wanted(result)?.dims().get(dimension).copied().unwrap_or(dims[dimension]);
    let (part, whole) = order(operand.dims()[dimension], dims[dimension]);
    ensure!(whole.is_multiple_of(part), "dimension {dimension} has {whole} elements, which are no multiple of {part}");
    Shape::new(operand.element(), dims)
}

/// One body serves each operand on its own.
fn reduced(op: &Inputs, operands: &[&Shape]) -> Result<Vec<Shape>> {
    operands.iter().map(|&operand| with_element(operand, reducer(op, 0, &[operand])?[0])).collect()
}

fn all_to_all(operand: &Shape, split: usize, concat: usize, count: usize) -> Result<Shape> {
    check_dimension("split_dimension", split, operand.rank())?;
    check_dimension("concat_dimension", concat, operand.rank())?;
    let mut dims = operand.dims().to_vec();
    ensure!(dims[split].is_multiple_of(count), "dimension {split} of {operand} cannot be split in {count}");
    dims[split] /= count;
    dims[concat] =
        dims[concat].checked_mul(count).ok_or_else(|| invalid!("the size of dimension {concat} overflows"))?;
    Shape::new(operand.element(), dims)
}

fn without_roots<'a>(op: &Inputs<'a>, has_dynamic_root: bool) -> Result<Vec<&'a Shape>> {
    let mut operands = op.at_least(1 + usize::from(has_dynamic_root))?;
    if let Some(roots) = operands.pop_if(|_| has_dynamic_root) {
        let expected = Shape::new(ElementType::S32, [operands.len()])?;
        ensure!(*roots == expected, "the roots must be {expected}, but are {roots}");
    }
    Ok(operands)
}

/// Gives the number of arrays.
fn arrays_then_token<'a>(what: &str, types: impl Iterator<Item = &'a Type>) -> Result<usize> {
    let mut types: Vec<_> = types.collect();
    let last = types.pop().and_then(Type::shape);
    ensure!(last.is_some_and(|last| last.element() == ElementType::Token), "{what} must end with a token");
    types.iter().try_for_each(|&data| array_type(data).map(drop)).map(|()| types.len())
}
