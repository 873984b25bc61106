//! `gather` and `scatter`.

use pjrt_core::{ElementType, Result, Shape};

use super::Frame;
use super::array::{Array, Index, indices, origin, other_dimensions, pick, place};
use super::scalar::Scalar;
use crate::ir::{IndexDimensions, Region};

/// For an index into `gather`'s result or `scatter`'s updates: where its window starts in the operand, and how far
/// into the window it lies.
fn locate(index: &[usize], starts: &Array, numbers: &IndexDimensions, rank: usize) -> (Vec<i128>, Index) {
    let mut starts_index = pick(index, &other_dimensions(index.len(), &[&numbers.window_dims]));
    let has_vector = numbers.index_vector_dim < starts.dims().len();
    if has_vector {
        starts_index.insert(numbers.index_vector_dim, 0);
    }
    let mut offset = origin(rank);
    place(&mut offset, &numbers.operand_batching_dims, &pick(&starts_index, &numbers.indices_batching_dims));
    let window_dims = other_dimensions(rank, &[&numbers.collapsed_dims, &numbers.operand_batching_dims]);
    place(&mut offset, &window_dims, &pick(index, &numbers.window_dims));

    let mut start = vec![0; rank];
    for (component, &dimension) in numbers.index_map.iter().enumerate() {
        if has_vector {
            starts_index[numbers.index_vector_dim] = component;
        }
        start[dimension] = starts.get(&starts_index).integer();
    }
    (start, offset)
}

pub(super) fn gather(
    x: &Array,
    starts: &Array,
    numbers: &IndexDimensions,
    slice_sizes: &[usize],
    shape: &Shape,
) -> Result<Array> {
    // A collapsed dimension may have a slice size of 0, and then there may be nothing to read.
    if x.shape.element_count() == 0 {
        return Array::filled(shape, Scalar::from_integer(ElementType::S8, 0));
    }
    Array::from_indices(shape, |index| {
        let (start, offset) = locate(index, starts, numbers, x.dims().len());
        let last_start = |d: usize| (x.dims()[d] - slice_sizes[d].max(1)) as i128;
        x.get(&(0..start.len()).map(|d| start[d].clamp(0, last_start(d)) as usize + offset[d]).collect::<Index>())
    })
}

impl Frame<'_> {
    /// Updates are applied in row-major order. A window that is partly outside the operand is dropped whole, as in
    /// XLA, where the specification drops only the elements that are outside.
    pub(super) fn scatter(
        &mut self,
        combine: &Region,
        operands: &[&Array],
        numbers: &IndexDimensions,
        shapes: &[&Shape],
    ) -> Result<Vec<Array>> {
        let (starts, updates, dims) = (operands[shapes.len()], &operands[shapes.len() + 1..], shapes[0].dims());
        let promote =
            |(shape, x): (&&Shape, &&Array)| Array::from_positions(shape, |i| x.at(i).convert(shape.element()));
        let mut results = shapes.iter().zip(operands).map(promote).collect::<Result<Vec<_>>>()?;
        let mut window = Index::from(vec![1; dims.len()]);
        let window_dims = other_dimensions(dims.len(), &[&numbers.collapsed_dims, &numbers.operand_batching_dims]);
        place(&mut window, &window_dims, &pick(updates[0].dims(), &numbers.window_dims));
        for index in indices(updates[0].dims()) {
            let (start, offset) = locate(&index, starts, numbers, dims.len());
            if (0..dims.len()).any(|d| start[d] < 0 || start[d] + window[d] as i128 > dims[d] as i128) {
                continue;
            }
            let target: Index = (0..dims.len()).map(|d| start[d] as usize + offset[d]).collect();
            let old = results.iter().map(|result| result.get(&target));
            let new = self.apply(combine, old.chain(updates.iter().map(|update| update.get(&index))))?;
            results.iter_mut().zip(new).for_each(|(result, value)| result.set(&target, value));
        }
        Ok(results)
    }
}
