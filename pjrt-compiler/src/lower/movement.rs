//! Data movement at positions that are known when compiling.

use pjrt_core::{ElementType, Shape};

use super::tensor::Tensor;
use crate::graph::{Builder, Coordinate, Dims, IndexMap, Value, position_type};
use crate::plan::Scalar;

pub fn iota<'g>(graph: &'g Builder, shape: &Shape, dimension: usize) -> Tensor<'g> {
    let scalar = position_type(shape.dims()[dimension]);
    let element = if scalar == Scalar::I32 { ElementType::S32 } else { ElementType::S64 };
    Tensor::real(element, graph.iota(scalar, shape.dims(), dimension)).convert(shape.element())
}

pub fn slice<'g>(tensor: Tensor<'g>, start: &[usize], strides: &[usize], dims: &[usize]) -> Tensor<'g> {
    let map: IndexMap =
        (0..dims.len()).map(|d| Coordinate::constant(start[d] as i64).plus_axis(d, strides[d] as i64)).collect();
    tensor.map(|part| part.view(dims, map.clone()))
}

pub fn concatenate<'g>(pieces: &[Tensor<'g>], dimension: usize) -> Tensor<'g> {
    let join = |parts: Vec<Value<'g>>| Value::concatenate(&parts, dimension);
    let re = join(pieces.iter().map(|piece| piece.re).collect());
    Tensor { element: pieces[0].element, re, im: pieces.iter().map(|piece| piece.im).collect::<Option<_>>().map(join) }
}

pub fn pad<'g>(tensor: Tensor<'g>, fill: Tensor<'g>, low: &[i64], interior: &[usize], dims: &[usize]) -> Tensor<'g> {
    let steps: Dims = interior.iter().map(|gap| gap + 1).collect();
    tensor.zip(fill, |part, fill| part.pad(fill, dims, low, &steps))
}
