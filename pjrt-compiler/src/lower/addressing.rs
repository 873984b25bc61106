//! From the indices of a gather or a scatter to positions that are inside its operand.

use pjrt_stablehlo::ir::IndexDimensions;

use super::tensor::Tensor;
use crate::graph::{Coordinate, Dims, IndexMap, Value, position_type};
use crate::plan::Scalar;

/// A wide index, clamped to `low..=high`, as `scalar`.
pub fn clamp(index: Value<'_>, low: i64, high: i64, scalar: Scalar) -> Value<'_> {
    let fits = scalar == Scalar::I32 || index.scalar().bytes() == 8;
    let index = if fits { index } else { index.convert(Scalar::I64) };
    if index.scalar().is_signed() { index.max(low) } else { index }.min(high).convert(scalar)
}

/// The nearest start at which a window of `size` lies inside `extent`.
pub fn clamp_start(index: Value<'_>, extent: usize, size: usize) -> Value<'_> {
    let (scalar, last) = (position_type(extent), extent.saturating_sub(size.max(1)));
    if last == 0 { index.graph.splat(scalar, 0, &index.dims()) } else { clamp(index, 0, last as i64, scalar) }
}

/// How the dimensions of a gather's result, or of a scatter's updates, address the operand.
pub struct Addressing<'g> {
    /// The dimensions that run over the indices.
    pub batch: Dims,
    /// Per dimension of the operand, the dimension that runs along it.
    pub along: Vec<Option<usize>>,
    /// Dimensions of the operand, each with its wide start indices, shaped like `batch`.
    pub starts: Vec<(usize, Value<'g>)>,
}

impl<'g> Addressing<'g> {
    pub fn new(numbers: &IndexDimensions, indices: Tensor<'g>, operand_rank: usize, rank: usize) -> Self {
        let batch: Dims = (0..rank).filter(|d| !numbers.window_dims.contains(d)).collect();
        let mut window = numbers.window_dims.iter().copied();
        let along = |d: usize| match numbers.operand_batching_dims.iter().position(|&own| own == d) {
            Some(i) => {
                let in_indices = numbers.indices_batching_dims[i];
                Some(batch[in_indices - usize::from(in_indices > numbers.index_vector_dim)])
            }
            None if numbers.collapsed_dims.contains(&d) => None,
            None => window.next(),
        };
        let along = (0..operand_rank).map(along).collect();
        let has_vector = numbers.index_vector_dim < indices.re.rank();
        let component =
            |i| if has_vector { indices.map(|part| part.pick(numbers.index_vector_dim, i)) } else { indices };
        let starts = numbers.index_map.iter().enumerate().map(|(i, &d)| (d, component(i).wide())).collect();
        Self { batch, along, starts }
    }

    /// The size of a window along dimension `d` of the operand, given the dimensions of all windows together.
    pub fn window_size(&self, d: usize, dims: &[usize]) -> usize {
        self.along[d].map_or(1, |axis| dims[axis])
    }

    pub fn map(&self) -> IndexMap {
        self.along.iter().map(|axis| axis.map(Coordinate::axis).unwrap_or_default()).collect()
    }
}
