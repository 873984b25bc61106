//! Ops whose indices are values.

use pjrt_core::{Result, Shape};

use super::inputs::{Accepted, DimensionSet, Inputs, check_length, same_dims, same_element, same_type};
use super::reduction::{arrays_of, reducer};
use crate::fault::ensure;
use crate::ir::{IndexDimensions, Type};

/// Checks that `part` is a block of `operand` with one start index per dimension.
fn check_block(name: &str, part: &Shape, operand: &Shape, starts: &[&Shape]) -> Result<()> {
    same_element(&format!("the operand and {name}"), operand, part)?;
    ensure!(
        part.rank() == operand.rank() && part.dims().iter().zip(operand.dims()).all(|(part, whole)| part <= whole),
        "{name}, {part}, does not fit in {operand}"
    );
    check_length("start_indices", starts, operand.rank())?;
    for start in starts {
        ensure!(start.rank() == 0, "a start index must be a scalar, but is {start}");
        Accepted::INTEGER.check("a start index", start)?;
        same_type("the start indices", starts[0], start)?;
    }
    Ok(())
}

pub(super) fn dynamic_slice(op: &Inputs) -> Result<Shape> {
    let operands = op.at_least(1)?;
    let result = op.wanted(0)?;
    check_block("the slice", result, operands[0], &operands[1..])?;
    Ok(result.clone())
}

pub(super) fn dynamic_update_slice(op: &Inputs) -> Result<Shape> {
    let operands = op.at_least(2)?;
    check_block("the update", operands[1], operands[0], &operands[2..])?;
    Ok(operands[0].clone())
}

/// The dimensions that `gather`'s result or `scatter`'s updates are made of.
struct Layout {
    /// The operand's dimensions that a window spans.
    window: DimensionSet,
    /// The sizes of the indices, without the index vector.
    batch_sizes: Vec<usize>,
    /// Where the window's dimensions lie among all of them.
    placement: DimensionSet,
}

/// The constraints that `gather` and `scatter` share. `names` are the op's own words for the dimension lists.
fn check_dimensions(operand: &Shape, indices: &Shape, dims: &IndexDimensions, names: [&str; 6]) -> Result<Layout> {
    let [window_name, collapsed_name, batching_name, indices_batching_name, map_name, vector_name] = names;
    Accepted::INTEGER.check("the indices", indices)?;
    let vector = dims.index_vector_dim;
    ensure!(vector <= indices.rank(), "{vector_name} is {vector}, but the indices are {indices}");
    check_length(map_name, &dims.index_map, indices.dims().get(vector).copied().unwrap_or(1))?;
    let (collapsed, batching) = (&dims.collapsed_dims[..], &dims.operand_batching_dims[..]);
    for (name, list) in [(window_name, &dims.window_dims[..]), (collapsed_name, collapsed), (batching_name, batching)] {
        ensure!(list.is_sorted(), "{name} must be sorted, but is {list:?}");
    }
    let window =
        DimensionSet::new(&format!("{collapsed_name} with {batching_name}"), &[collapsed, batching], operand.rank())?;
    DimensionSet::new(&format!("{map_name} with {batching_name}"), &[&dims.index_map, batching], operand.rank())?;
    ensure!(
        dims.window_dims.len() == window.others().count(),
        "{window_name}, {collapsed_name} and {batching_name} must together have one entry per dimension of {operand}"
    );

    DimensionSet::new(indices_batching_name, &[&dims.indices_batching_dims], indices.rank())?;
    ensure!(!dims.indices_batching_dims.contains(&vector), "{indices_batching_name} must not include {vector_name}");
    check_length(indices_batching_name, &dims.indices_batching_dims, batching.len())?;
    for (&a, &b) in batching.iter().zip(&dims.indices_batching_dims) {
        ensure!(
            operand.dims()[a] == indices.dims()[b],
            "batching dimension {a} of {operand} must match dimension {b} of {indices}"
        );
    }

    let batch_sizes: Vec<usize> = (0..indices.rank()).filter(|&d| d != vector).map(|d| indices.dims()[d]).collect();
    let placement = DimensionSet::new(window_name, &[&dims.window_dims], batch_sizes.len() + dims.window_dims.len())?;
    Ok(Layout { window, batch_sizes, placement })
}

pub(super) fn gather(op: &Inputs, dims: &IndexDimensions, slice_sizes: &[usize]) -> Result<Shape> {
    let [operand, indices] = op.arrays()?;
    let layout = check_dimensions(operand, indices, dims, IndexDimensions::GATHER_FIELDS)?;
    check_length("slice_sizes", slice_sizes, operand.rank())?;
    ensure!(
        slice_sizes.iter().zip(operand.dims()).all(|(slice, size)| slice <= size),
        "slice_sizes {slice_sizes:?} do not fit in {operand}"
    );
    for &d in dims.collapsed_dims.iter().chain(&dims.operand_batching_dims) {
        ensure!(slice_sizes[d] <= 1, "the slice size of collapsed or batching dimension {d} must be at most 1");
    }
    let mut result = vec![0; layout.batch_sizes.len() + dims.window_dims.len()];
    for (position, &size) in layout.placement.others().zip(&layout.batch_sizes) {
        result[position] = size;
    }
    for (&position, d) in dims.window_dims.iter().zip(layout.window.others()) {
        result[position] = slice_sizes[d];
    }
    Shape::new(operand.element(), result)
}

pub(super) fn scatter(op: &Inputs, dims: &IndexDimensions) -> Result<Vec<Type>> {
    let operands = op.at_least(3)?;
    ensure!(operands.len() % 2 == 1, "expected the indices between as many updates as inputs");
    let count = operands.len() / 2;
    let (inputs, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
    same_dims("the inputs", inputs)?;
    same_dims("the updates", updates)?;
    for (input, update) in inputs.iter().zip(updates) {
        same_element("an input and its updates", input, update)?;
    }
    let (input, update) = (inputs[0], updates[0]);
    let layout = check_dimensions(input, indices, dims, IndexDimensions::SCATTER_FIELDS)?;
    let rank = layout.batch_sizes.len() + dims.window_dims.len();
    ensure!(update.rank() == rank, "the updates must have rank {rank}, but are {update}");
    for (position, &size) in layout.placement.others().zip(&layout.batch_sizes) {
        ensure!(update.dims()[position] == size, "dimension {position} of {update} must be {size}, as in the indices");
    }
    for (&position, d) in dims.window_dims.iter().zip(layout.window.others()) {
        ensure!(
            update.dims()[position] <= input.dims()[d],
            "window dimension {position} of {update} does not fit in dimension {d} of {input}"
        );
    }
    arrays_of(&reducer(op, 0, inputs)?, input.dims())
}
