//! `reduce` and `map`, and how a region combines elements.

use pjrt_core::{Result, Shape};
use pjrt_stablehlo::ir::{BinaryOp, OpKind, Region};

use super::convert::{narrow, widen};
use super::elementwise::primitive_binary;
use super::frame::Frame;
use super::rewrites::{argmax, fold_as_loop};
use super::serial;
use super::tensor::{self, Tensor};
use crate::graph::{Dims, Value, size_of};
use crate::plan::{ExprKind, Function, Op, Scalar};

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
            let combine = if length > UNROLLED_FOLD { with_wide_state(combine, &parts)? } else { combine };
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

/// `combine` for a scan of `parts`, computed in `f32` wherever it had their 16-bit floats. The scan then rounds only
/// what it stores, as a long sum does: a `bf16` state would stop growing after 256 like elements.
pub fn with_wide_state(combine: Function, parts: &[Value]) -> Result<Function> {
    let is_narrow = |scalar: Scalar| {
        matches!(scalar, Scalar::F16 | Scalar::BF16) && parts.iter().any(|part| part.scalar() == scalar)
    };
    if !combine.rounds() || !parts.iter().any(|part| is_narrow(part.scalar())) || parts[0].size() == 0 {
        return Ok(combine);
    }
    let widened = |scalar: Scalar| if is_narrow(scalar) { Scalar::F32 } else { scalar };
    let graph = parts[0].graph;
    graph.function(parts.iter().chain(parts).map(|part| widened(part.scalar())), |arguments| {
        let mut values: Vec<Value> = Vec::with_capacity(combine.exprs.len());
        for expr in &combine.exprs {
            let value = match &expr.kind {
                ExprKind::Parameter(index) => arguments[*index],
                ExprKind::Constant(bits) => graph.splat(expr.scalar, *bits, &[]),
                ExprKind::Apply(Op::Convert, operands) => values[operands[0].index()],
                ExprKind::Apply(Op::Select, operands) => {
                    values[operands[0].index()].select(values[operands[1].index()], values[operands[2].index()])
                }
                // Arithmetic has wide operands already. An op on the bits gets them back in their own type.
                ExprKind::Apply(op, operands) => {
                    let own = operands.iter().map(|id| values[id.index()].convert(combine.exprs[id.index()].scalar));
                    Value::apply(*op, expr.scalar, &own.collect::<Vec<_>>())
                }
                _ => unreachable!("a function only applies ops"),
            };
            values.push(value.convert(widened(expr.scalar)));
        }
        Ok(combine.results.iter().map(|result| values[result.index()]).collect())
    })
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
    let rows: Vec<_> = inputs.iter().map(|input| input.move_to_end(dimensions)).collect();
    if length <= UNROLLED_FOLD || kept.contains(&0) {
        let first: Vec<_> = initial.iter().map(|value| value.spread(&kept)).collect();
        return (0..length.min(UNROLLED_FOLD)).fold(first, |mut state, i| {
            state.extend(rows.iter().map(|row| row.trailing_element(kept.len(), i)));
            Value::call(&combine, &state)
        });
    }
    if let Some(results) = fold_as_loop::fold(&rows, initial, kept.len(), &combine) {
        return results;
    }
    let are_neighbours = dimensions.windows(2).all(|pair| pair[0] + 1 == pair[1]);
    let position = if are_neighbours { dimensions[0] } else { kept.len() };
    let mut merged = kept;
    merged.insert(position, length);
    let merge =
        |input: &Value<'g>| if are_neighbours { *input } else { input.move_to_end(dimensions) }.reshape(&merged);
    Value::scan(&inputs.iter().map(merge).collect::<Vec<_>>(), initial, position, true, combine)
}
