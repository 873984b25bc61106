//! `chlo.ragged_dot`. Its plain form is a whole matmul for each group, of which only the group's own part is kept.

use pjrt_core::{Result, Shape};
use pjrt_stablehlo::ir::{RaggedAxis, RaggedDot};

use super::addressing::clamp;
use super::matmul::{multiply, options};
use super::rewrites::ragged_tiles;
use super::tensor::Tensor;
use crate::graph::{Dims, MatmulOptions, Value};
use crate::plan::{Op, Scalar};

/// All its arrays have a dimension for each of the op's [axes](RaggedDot::axes), of extent 1 where they lack one.
/// The first is that of the groups.
pub struct Ragged<'g> {
    pub dims: Dims,
    /// The number of dimensions that are not contracted.
    pub kept: usize,
    pub ragged: usize,
    /// Where each group starts and ends along the ragged dimension, as `I64`s.
    pub starts: Value<'g>,
    pub ends: Value<'g>,
    pub options: MatmulOptions,
}

pub fn ragged_dot<'g>([lhs, rhs, sizes]: [Tensor<'g>; 3], product: &RaggedDot, result: &Shape) -> Result<Tensor<'g>> {
    let graph = lhs.re.graph;
    if lhs.re.size() == 0 || rhs.re.size() == 0 || sizes.re.size() == 0 {
        return Ok(Tensor::zero(graph, result));
    }
    let axes = product.axes([lhs.re.rank(), rhs.re.rank(), sizes.re.rank()]);
    let lhs = lhs.map(|part| aligned(part, &axes, |axis| axis.lhs));
    let rhs = rhs.map(|part| aligned(part, &axes, |axis| axis.rhs));
    let ragged = product.ragged_axis(&axes);

    let length = lhs.dims()[ragged] as i64;
    let sizes = clamp(sizes.wide(), 0, length, Scalar::I64);
    let add = graph.function([Scalar::I64; 2], |pair| Ok(vec![pair[0] + pair[1]]))?;
    let ends = Value::scan(&[sizes], &[graph.splat(Scalar::I64, 0, &[])], sizes.rank() - 1, false, add)[0];
    let [starts, ends] = [ends - sizes, ends].map(|bounds| aligned(bounds.min(length), &axes, |axis| axis.sizes));

    let problem = Ragged {
        dims: (0..axes.len()).map(|d| lhs.dims()[d].max(rhs.dims()[d]).max(ends.dims()[d])).collect(),
        kept: axes.len() - product.dot.lhs_contracting.len(),
        ragged,
        starts,
        ends,
        options: options(product.dot.precision, false),
    };
    Ok(multiply(lhs, rhs, result.element(), |lhs, rhs| {
        let sums = ragged_tiles::product(&problem, lhs, rhs).unwrap_or_else(|| problem.for_every_group(lhs, rhs));
        sums.reshape(result.dims())
    }))
}

fn aligned<'g>(array: Value<'g>, axes: &[RaggedAxis], dimension: fn(&RaggedAxis) -> Option<usize>) -> Value<'g> {
    let own = array.dims();
    let dims: Dims = axes.iter().map(|axis| dimension(axis).map_or(1, |d| own[d])).collect();
    let position = |d| axes.iter().position(|axis| dimension(axis) == Some(d)).expect("each dimension has an axis");
    array.broadcast(&dims, &(0..own.len()).map(position).collect::<Dims>())
}

impl<'g> Ragged<'g> {
    pub fn is_contracting(&self) -> bool {
        self.ragged >= self.kept
    }

    /// Rows of other groups are dropped after the product. Zeroing them before it would spread an infinity as NaN.
    fn for_every_group(&self, lhs: Value<'g>, rhs: Value<'g>) -> Value<'g> {
        let is_own = self.is_within(self.dims[self.ragged], self.starts, self.ends);
        if self.is_contracting() {
            return zero_unless(is_own, lhs).matmul(zero_unless(is_own, rhs), self.kept, self.options);
        }
        let own = zero_unless(is_own.trailing_element(self.kept, 0), lhs.matmul(rhs, self.kept, self.options));
        own.move_to_end(&[0]).reduce(addition(own.scalar()), self.kept - 1)
    }

    /// For each of `length` positions along the ragged dimension, whether it is from `start` on and before `end`.
    pub fn is_within(&self, length: usize, start: Value<'g>, end: Value<'g>) -> Value<'g> {
        let mut dims = Dims::from_elem(1, self.dims.len());
        dims[self.ragged] = length;
        let position = start.graph.iota(Scalar::I64, &dims, self.ragged);
        start.le(position) & position.lt(end)
    }
}

pub fn zero_unless<'g>(condition: Value<'g>, value: Value<'g>) -> Value<'g> {
    condition.select(value, value.filled(0))
}

pub fn addition(scalar: Scalar) -> Op {
    if scalar == Scalar::Pred { Op::Or } else { Op::Add }
}
