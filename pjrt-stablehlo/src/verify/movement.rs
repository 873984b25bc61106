//! Ops that rearrange elements in a way that is known when compiling.

use pjrt_core::{ElementType, Result, Shape};

use super::inputs::{Accepted, DimensionSet, Inputs, check_dimension, check_length, padded_size, same_element};
use crate::fault::{ensure, invalid};

pub(super) fn iota(op: &Inputs, dimension: usize) -> Result<Shape> {
    let [] = op.arrays()?;
    let result = op.wanted(0)?;
    Accepted::NUMBER.check("the result", result)?;
    check_dimension("iota_dimension", dimension, result.rank())?;
    Ok(result.clone())
}

pub(super) fn broadcast_in_dim(op: &Inputs, dimensions: &[usize]) -> Result<Shape> {
    let [operand] = op.arrays()?;
    let result = op.wanted(0)?;
    same_element("the operand and the result", operand, result)?;
    check_length("broadcast_dimensions", dimensions, operand.rank())?;
    DimensionSet::new("broadcast_dimensions", &[dimensions], result.rank())?;
    for (from, (&size, &to)) in operand.dims().iter().zip(dimensions).enumerate() {
        ensure!(
            size == 1 || size == result.dims()[to],
            "dimension {from} of {operand} must be 1 or match dimension {to} of {result}"
        );
    }
    Ok(result.clone())
}

pub(super) fn reshape(op: &Inputs) -> Result<Shape> {
    let [operand] = op.arrays()?;
    let result = op.wanted(0)?;
    same_element("the operand and the result", operand, result)?;
    let (from, to) = (operand.element_count(), result.element_count());
    ensure!(from == to, "{operand} has {from} elements, but {result} has {to}");
    Ok(result.clone())
}

pub(super) fn transpose(op: &Inputs, permutation: &[usize]) -> Result<Shape> {
    let [operand] = op.arrays()?;
    check_length("permutation", permutation, operand.rank())?;
    DimensionSet::new("permutation", &[permutation], operand.rank())?;
    Shape::new(operand.element(), permutation.iter().map(|&d| operand.dims()[d]).collect::<Vec<_>>())
}

pub(super) fn reverse(op: &Inputs, dimensions: &[usize]) -> Result<Shape> {
    let [operand] = op.arrays()?;
    DimensionSet::new("dimensions", &[dimensions], operand.rank())?;
    Ok(operand.clone())
}

pub(super) fn slice(op: &Inputs, start: &[usize], limit: &[usize], strides: &[usize]) -> Result<Shape> {
    let [operand] = op.arrays()?;
    for (name, list) in [("start_indices", start), ("limit_indices", limit), ("strides", strides)] {
        check_length(name, list, operand.rank())?;
    }
    let size = |d: usize| {
        let (start, limit) = (start[d], limit[d]);
        ensure!(
            start <= limit && limit <= operand.dims()[d],
            "{start}:{limit} is not within dimension {d} of {operand}"
        );
        ensure!(strides[d] > 0, "the stride of dimension {d} must be positive");
        Ok((limit - start).div_ceil(strides[d]))
    };
    Shape::new(operand.element(), (0..operand.rank()).map(size).collect::<Result<Vec<_>>>()?)
}

pub(super) fn concatenate(op: &Inputs, dimension: usize) -> Result<Shape> {
    let inputs = op.at_least(1)?;
    let first = inputs[0];
    check_dimension("dimension", dimension, first.rank())?;
    let mut dims = first.dims().to_vec();
    for input in &inputs[1..] {
        same_element("the inputs", first, input)?;
        ensure!(
            input.rank() == dims.len() && (0..dims.len()).all(|d| d == dimension || input.dims()[d] == dims[d]),
            "the inputs may differ only in dimension {dimension}, but are {first} and {input}"
        );
        let sum = dims[dimension].checked_add(input.dims()[dimension]);
        dims[dimension] = sum.ok_or_else(|| invalid!("the size of the result overflows"))?;
    }
    Shape::new(first.element(), dims)
}

pub(super) fn pad(op: &Inputs, low: &[i64], high: &[i64], interior: &[usize]) -> Result<Shape> {
    let [operand, value] = op.arrays()?;
    same_element("the operand and the padding value", operand, value)?;
    ensure!(value.rank() == 0, "the padding value must be a scalar, but is {value}");
    check_length("edge_padding_low", low, operand.rank())?;
    check_length("edge_padding_high", high, operand.rank())?;
    check_length("interior_padding", interior, operand.rank())?;
    let size = |d: usize| {
        let size = padded_size(operand.dims()[d], interior[d].saturating_add(1), low[d], high[d])?;
        usize::try_from(size).map_err(|_| invalid!("the padding leaves dimension {d} with a size of {size}"))
    };
    Shape::new(operand.element(), (0..operand.rank()).map(size).collect::<Result<Vec<_>>>()?)
}

pub(super) fn get_dimension_size(op: &Inputs, dimension: usize) -> Result<Shape> {
    let [operand] = op.arrays()?;
    check_dimension("dimension", dimension, operand.rank())?;
    Ok(Shape::scalar(ElementType::S32))
}
