//! `chlo.ragged_dot`.

use pjrt_core::{Result, Shape};
use pjrt_stablehlo::ir::{RaggedAxis, RaggedDot};

use super::addressing::clamp;
use super::matmul::{multiply, options};
use super::ragged::Ragged;
use super::rewrites::ragged_tiles;
use super::tensor::Tensor;
use crate::graph::{Dims, Value};
use crate::plan::Scalar;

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
