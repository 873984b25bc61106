//! Data movement at positions that only the data knows.

use pjrt_core::Result;
use pjrt_stablehlo::ir::{IndexDimensions, Region};

use super::addressing::{Addressing, clamp, clamp_start};
use super::frame::Frame;
use super::rewrites::single_window_scatter;
use super::serial;
use super::tensor::{self, Tensor};
use crate::graph::{Dims, IndexMap, Value, dense_strides, position_type};
use crate::plan::Scalar;

fn clamp_starts<'g>(starts: &[Tensor<'g>], dims: &[usize], sizes: &[usize]) -> Vec<(usize, Value<'g>)> {
    starts.iter().enumerate().map(|(d, start)| (d, clamp_start(start.wide(), dims[d], sizes[d]))).collect()
}

pub fn dynamic_slice<'g>(tensor: Tensor<'g>, starts: &[Tensor<'g>], sizes: &[usize]) -> Tensor<'g> {
    let starts = clamp_starts(starts, &tensor.dims(), sizes);
    tensor.map(|part| part.view_at(sizes, IndexMap::identity(sizes.len()), &starts))
}

pub fn dynamic_update_slice<'g>(tensor: Tensor<'g>, piece: Tensor<'g>, starts: &[Tensor<'g>]) -> Tensor<'g> {
    let starts = clamp_starts(starts, &tensor.dims(), &piece.dims());
    tensor.zip(piece, |part, piece| part.update(piece, IndexMap::identity(starts.len()), &starts))
}

pub fn gather<'g>(
    tensor: Tensor<'g>,
    indices: Tensor<'g>,
    numbers: &IndexDimensions,
    sizes: &[usize],
    dims: &[usize],
) -> Tensor<'g> {
    let own = tensor.dims();
    let addressing = Addressing::new(numbers, indices, own.len(), dims.len());
    let start =
        |&(d, index): &(usize, Value<'g>)| (d, clamp_start(index, own[d], sizes[d]).broadcast(dims, &addressing.batch));
    let starts: Vec<_> = addressing.starts.iter().map(start).collect();
    tensor.map(|part| part.view_at(dims, addressing.map(), &starts))
}

impl<'g> Frame<'g> {
    /// A window that is partly out of range is dropped whole, as in XLA. The specification would keep its other
    /// elements, but producers are written against XLA.
    pub(super) fn scatter(
        &mut self,
        region: &Region,
        operands: &[Tensor<'g>],
        numbers: &IndexDimensions,
        unique: bool,
    ) -> Result<Vec<Tensor<'g>>> {
        let (targets, rest) = operands.split_at(operands.len() / 2);
        let (targets, updates) = (self.promoted(region, targets), self.promoted(region, &rest[1..]));
        let combine = self.scalar_function(region)?;
        let (old, new) = (tensor::parts(&targets), tensor::parts(&updates));
        if old[0].size() == 0 || new[0].size() == 0 {
            return Ok(targets);
        }
        let addressing = Addressing::new(numbers, rest[0], old[0].rank(), new[0].rank());
        let parts = match combine {
            Some(combine) => single_window_scatter::as_update(&old, &new, &addressing, &combine).unwrap_or_else(|| {
                let Windows { starts, updates, extents } = Windows::new(&old, &new, &addressing, false);
                Value::scatter(&old, starts, &updates, extents, unique, combine)
            }),
            None => {
                let Windows { starts, updates, .. } = Windows::new(&old, &new, &addressing, true);
                serial::scatter(&old, starts, &updates, |parts| self.on_parts(region, parts))?
            }
        };
        Ok(tensor::assemble_like(&targets, &parts))
    }
}

/// A scatter's updates, as windows of the flattened targets.
struct Windows<'g> {
    /// Negative for each piece of a window that is not wholly inside.
    starts: Value<'g>,
    updates: Vec<Value<'g>>,
    /// The size and stride of each dimension of a window.
    extents: Vec<(usize, usize)>,
}

impl<'g> Windows<'g> {
    /// Cuts them along the indexed dimensions, so that none partly overlaps another, or else into `single_elements`.
    fn new(targets: &[Value<'g>], updates: &[Value<'g>], addressing: &Addressing<'g>, single_elements: bool) -> Self {
        let (graph, own, dims) = (targets[0].graph, targets[0].dims(), updates[0].dims());
        let (scalar, strides) = (position_type(targets[0].size()), dense_strides(&own));
        let cut = addressing.starts.iter().filter_map(|&(d, _)| addressing.along[d]);
        let mut leading: Dims = addressing.batch.iter().copied().chain(cut).collect();
        if single_elements {
            leading.extend((0..dims.len()).filter(|axis| !leading.contains(axis)).collect::<Dims>());
        }
        let extents: Dims = leading.iter().map(|&axis| dims[axis]).collect();
        let batch: Dims = (0..addressing.batch.len()).collect();

        let (mut start, mut inside) = (graph.splat(scalar, 0, &extents), graph.splat(Scalar::Pred, 1, &extents));
        let (mut order, mut window) = (leading.clone(), Vec::new());
        for (d, &along) in addressing.along.iter().enumerate() {
            let mut position = graph.splat(scalar, 0, &extents);
            match along.map(|axis| (axis, leading.iter().position(|&other| other == axis))) {
                Some((_, Some(i))) => position = graph.iota(scalar, &extents, i),
                Some((axis, None)) => {
                    order.push(axis);
                    window.extend(Some((dims[axis], strides[d] as usize)).filter(|_| dims[axis] > 1));
                }
                None => {}
            }
            if let Some(&(_, index)) = addressing.starts.iter().find(|start| start.0 == d) {
                let last_start = (own[d] - addressing.window_size(d, &dims)) as i64;
                let first = clamp(index, -1, last_start + 1, scalar).broadcast(&extents, &batch);
                position = position + first;
                // As an unsigned number, -1 is past the last start too.
                inside = inside & first.bits().le(last_start);
            }
            start = start + position * strides[d];
        }
        let updates = updates.iter().map(|update| update.transpose(&order)).collect();
        Self { starts: inside.select(start, start.like(-1)), updates, extents: window }
    }
}
