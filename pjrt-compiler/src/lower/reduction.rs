//! `reduce` and `map`, and how a region combines elements.

use pjrt_core::{Result, Shape};
use pjrt_stablehlo::ir::{BinaryOp, OpKind, Region};

use super::convert::{narrow, widen};
use super::elementwise::primitive_binary;
use super::rewrites::argmax;
use super::tensor::{self, Tensor};
use super::{Frame, serial};
use crate::graph::{Dims, Value, size_of};
use crate::plan::{Function, Op};

/// A fold this short is written out, so that it fuses as an element-wise op.
const UNROLLED_FOLD: usize = 16;

impl<'g> Frame<'g> {
    pub(super) fn map(&mut self, region: &Region, operands: &[Tensor<'g>], result: &Shape) -> Result<Vec<Tensor<'g>>> {
        let inputs = tensor::parts(operands);
        let parts = match self.scalar_function(region)? {
            Some(function) => Value::call(&function, &inputs),
            None => serial::map(&inputs, Tensor::zero(self.graph, result), |parts| self.on_parts(region, parts))?,
        };
        Ok(tensor::assemble([result.element()], &parts))
    }

    pub(super) fn reduce(
        &mut self,
        region: &Region,
        operands: &[Tensor<'g>],
        dimensions: &[usize],
    ) -> Result<Vec<Tensor<'g>>> {
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        let mut dimensions = Dims::from_slice(dimensions);
        dimensions.sort_unstable();
        self.combine_dimensions(region, &self.promoted(region, inputs), &self.promoted(region, initial), &dimensions)
    }

    /// The tensors in the types of the region's first parameters, which may be wider.
    pub(super) fn promoted(&self, region: &Region, tensors: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
        tensors
            .iter()
            .zip(self.shapes(&region.parameters))
            .map(|(tensor, shape)| tensor.convert(shape.element()))
            .collect()
    }

    /// Reduces the ascending `dimensions` of promoted inputs.
    pub(super) fn combine_dimensions(
        &mut self,
        region: &Region,
        inputs: &[Tensor<'g>],
        initial: &[Tensor<'g>],
        dimensions: &[usize],
    ) -> Result<Vec<Tensor<'g>>> {
        let length = size_of(&dimensions.iter().map(|&d| inputs[0].dims()[d]).collect::<Dims>());
        let Some(ops) = monoids(region, inputs).filter(|_| !rounds_each_step(inputs, length)) else {
            let (parts, first) = (tensor::parts(inputs), tensor::parts(initial));
            let Some(combine) = self.scalar_function(region)? else {
                let parts = serial::fold(&parts, &first, dimensions, |parts| self.on_parts(region, parts))?;
                return Ok(tensor::assemble_like(inputs, &parts));
            };
            if let Some(op) = argmax::recognise(&combine, inputs)? {
                return Ok(argmax::reduce(op, inputs, initial, dimensions));
            }
            return Ok(tensor::assemble_like(inputs, &fold(&parts, &first, dimensions, combine)));
        };
        let reduce = |((input, &initial), op): ((&Tensor<'g>, &Tensor<'g>), Op)| {
            let element = input.element;
            input.zip(initial, |part, initial| {
                let all = widen(element, part).move_to_end(dimensions).reduce(op, part.rank() - dimensions.len());
                narrow(element, all.binary(op, widen(element, initial)))
            })
        };
        Ok(inputs.iter().zip(initial).zip(ops).map(reduce).collect())
    }
}

/// Whether a reduction of narrow floats is short enough to round after each step, exactly as its region says. A
/// longer one would lose too much that way, so it rounds once.
pub fn rounds_each_step(inputs: &[Tensor], length: usize) -> bool {
    length <= UNROLLED_FOLD && inputs.iter().any(|input| input.element.is_float() && input.element.bits() < 32)
}

/// Per input, the op on its wide parts, if the region combines each input by itself with one that can reduce.
pub fn monoids(region: &Region, inputs: &[Tensor]) -> Option<Vec<Op>> {
    let monoid = |(i, input): (usize, &Tensor)| {
        let defining = region.ops.iter().find(|op| op.results == [region.results[i]])?;
        let (OpKind::Binary(kind), pair) =
            (&defining.kind, [region.parameters[i], region.parameters[inputs.len() + i]])
        else {
            return None;
        };
        let is_direct = defining.operands == pair || defining.operands == [pair[1], pair[0]];
        let op = primitive_binary(*kind, input.element)
            .filter(|_| is_direct && (input.im.is_none() || *kind == BinaryOp::Add))?;
        op.identity(super::convert::wide(input.element)).map(|_| op)
    };
    inputs.iter().enumerate().map(monoid).collect()
}

/// Runs `combine` over the ascending `dimensions` in row-major order, from the scalars `initial`.
pub fn fold<'g>(
    inputs: &[Value<'g>],
    initial: &[Value<'g>],
    dimensions: &[usize],
    combine: Function,
) -> Vec<Value<'g>> {
    let dims = inputs[0].dims();
    let kept: Dims = (0..dims.len()).filter(|d| !dimensions.contains(d)).map(|d| dims[d]).collect();
    let length = size_of(&dimensions.iter().map(|&d| dims[d]).collect::<Dims>());
    if length <= UNROLLED_FOLD || kept.contains(&0) {
        let rows: Vec<_> = inputs.iter().map(|input| input.move_to_end(dimensions)).collect();
        let first: Vec<_> = initial.iter().map(|value| value.spread(&kept)).collect();
        return (0..length.min(UNROLLED_FOLD)).fold(first, |mut state, i| {
            state.extend(rows.iter().map(|row| row.trailing_element(kept.len(), i)));
            Value::call(&combine, &state)
        });
    }
    let are_neighbours = dimensions.windows(2).all(|pair| pair[0] + 1 == pair[1]);
    let position = if are_neighbours { dimensions[0] } else { kept.len() };
    let mut merged = kept;
    merged.insert(position, length);
    let merge =
        |input: &Value<'g>| if are_neighbours { *input } else { input.move_to_end(dimensions) }.reshape(&merged);
    Value::scan(&inputs.iter().map(merge).collect::<Vec<_>>(), initial, position, true, combine)
}
