//! Data movement at positions that only the data knows.

use pjrt_core::Result;
use pjrt_stablehlo::ir::{IndexDimensions, Region};

use super::tensor::{self, Tensor};
use super::{Frame, serial};
use crate::graph::{Coordinate, Dims, IndexMap, Value, dense_strides, position_type};
use crate::plan::{Function, Scalar};

/// A wide index, clamped to `low..=high`, as `scalar`.
fn clamp(index: Value<'_>, low: i64, high: i64, scalar: Scalar) -> Value<'_> {
    let fits = scalar == Scalar::I32 || index.scalar().bytes() == 8;
    let index = if fits { index } else { index.convert(Scalar::I64) };
    if index.scalar().is_signed() { index.max(low) } else { index }.min(high).convert(scalar)
}

/// The nearest start at which a window of `size` lies inside `extent`.
fn clamp_start(index: Value<'_>, extent: usize, size: usize) -> Value<'_> {
    let (scalar, last) = (position_type(extent), extent.saturating_sub(size.max(1)));
    if last == 0 { index.graph.splat(scalar, 0, &index.dims()) } else { clamp(index, 0, last as i64, scalar) }
}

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

/// How the dimensions of a gather's result, or of a scatter's updates, address the operand.
struct Addressing<'g> {
    /// The dimensions that run over the indices.
    batch: Dims,
    /// Per dimension of the operand, the dimension that runs along it.
    along: Vec<Option<usize>>,
    /// Dimensions of the operand, each with its wide start indices, shaped like `batch`.
    starts: Vec<(usize, Value<'g>)>,
}

impl<'g> Addressing<'g> {
    fn new(numbers: &IndexDimensions, indices: Tensor<'g>, operand_rank: usize, rank: usize) -> Self {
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
    fn window_size(&self, d: usize, dims: &[usize]) -> usize {
        self.along[d].map_or(1, |axis| dims[axis])
    }

    fn map(&self) -> IndexMap {
        self.along.iter().map(|axis| axis.map(Coordinate::axis).unwrap_or_default()).collect()
    }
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
            Some(combine) => one_window(&old, &new, &addressing, &combine).unwrap_or_else(|| {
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

/// A scatter of one window is an update, which fuses.
fn one_window<'g>(
    targets: &[Value<'g>],
    updates: &[Value<'g>],
    addressing: &Addressing<'g>,
    combine: &Function,
) -> Option<Vec<Value<'g>>> {
    let (own, dims) = (targets[0].dims(), updates[0].dims());
    if addressing.batch.iter().any(|&d| dims[d] > 1) {
        return None;
    }
    let (mut inside, mut starts) = (targets[0].graph.splat(Scalar::Pred, 1, &[]), Vec::new());
    for &(d, index) in &addressing.starts {
        let index = index.reshape(&[]).known_if_possible();
        let start = clamp_start(index, own[d], addressing.window_size(d, &dims));
        let is_alike = index.scalar() == start.scalar();
        let is_exact = if is_alike { index } else { clamp(index, -1, own[d] as i64, start.scalar()) }.eq(start);
        inside = inside & is_exact;
        starts.push((d, start));
    }
    let old: Vec<_> = targets.iter().map(|target| target.view_at(&dims, addressing.map(), &starts)).collect();
    let new = Value::call(combine, &[&old, updates].concat());
    Some(
        (0..targets.len())
            .map(|i| targets[i].update(inside.select(new[i], old[i]), addressing.map(), &starts))
            .collect(),
    )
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
