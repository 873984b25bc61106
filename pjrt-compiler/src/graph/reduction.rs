//! Nodes that combine many elements: reductions, scans, scatters, orders and Fourier transforms.

use super::{CompoundKind, Coordinate, Dims, IndexMap, Kind, Value, dense_strides, size_of};
use crate::plan::{Function, Op, Scalar};

/// A reduction this short is written out, so that it fuses as an element-wise op.
pub(super) const UNROLLED_LENGTH: usize = 4;
/// The least work in one part of a reduction that is split.
const PART_SIZE: usize = 1 << 14;

impl<'g> Value<'g> {
    /// Combines all dimensions after the first `kept` with an op that has an identity.
    pub fn reduce(self, op: Op, kept: usize) -> Self {
        let dims = self.dims();
        let (results, reduced) = dims.split_at(kept);
        let length = size_of(reduced);
        if self.size() == 0 {
            return self.graph.splat(self.scalar(), op.identity(self.scalar()).expect("an op that reduces"), results);
        }
        if length <= UNROLLED_LENGTH {
            return (1..length)
                .fold(self.trailing_element(kept, 0), |sum, i| sum.binary(op, self.trailing_element(kept, i)));
        }
        let Some((dimension, parts)) = self.split_for_threads(kept) else {
            return self.graph.add(Kind::Reduce(op), &[self], self.scalar(), results);
        };
        let mut split: Dims = [parts].into_iter().chain(dims.iter().copied()).collect();
        split[dimension + 1] /= parts;
        let mut map: IndexMap = (1..split.len()).map(Coordinate::axis).collect();
        map.0[dimension] = Coordinate::axis(dimension + 1).plus_axis(0, split[dimension + 1] as i64);
        let partial = self.graph.add(Kind::Reduce(op), &[self.view(&split, map)], self.scalar(), &split[..=kept]);
        // The copy keeps the two stages in kernels of their own.
        self.graph.add(Kind::Reduce(op), &[partial.copied_and_moved()], self.scalar(), results)
    }

    /// A stored copy with its first dimension last.
    fn copied_and_moved(self) -> Self {
        let dims = self.dims();
        let moved: Dims = dims[1..].iter().chain(&dims[..1]).copied().collect();
        let map: IndexMap = [dims.len() - 1].into_iter().chain(0..dims.len() - 1).map(Coordinate::axis).collect();
        self.graph.add(Kind::View(map.without_unit_axes(&moved)), &[self.copied()], self.scalar(), &moved)
    }

    /// The dimension to cut and into how many parts, if the results alone give threads too little to share.
    fn split_for_threads(self, kept: usize) -> Option<(usize, usize)> {
        let dims = self.dims();
        let along_memory = self.layout().1.stride(dims.iter().rposition(|&dim| dim > 1)?) == 1;
        let enough_results = if along_memory { 8 } else { 256 };
        if size_of(&dims[..kept]) >= enough_results || self.size() < 8 * PART_SIZE {
            return None;
        }
        let most = self.graph.target.reduction_parts.min(self.size() / PART_SIZE).min(size_of(&dims[kept..]) / 8);
        let parts = |d: usize| (1..=most).rev().find(|&parts| dims[d].is_multiple_of(parts)).unwrap_or(1);
        (kept..dims.len()).map(|d| (d, parts(d))).find(|&(_, parts)| parts >= 4)
    }

    /// The array under any static view, and this one's position in it.
    pub(super) fn layout(self) -> (Self, Coordinate) {
        match self.kind() {
            Kind::View(map) if map.is_static() => (self.operand(0), map.linear(&self.operand(0).dims())),
            _ => (self, IndexMap::identity(self.rank()).without_unit_axes(&self.dims()).linear(&self.dims())),
        }
    }

    /// The elements at one row-major position of the dimensions after the first `kept`.
    pub fn trailing_element(self, kept: usize, position: usize) -> Self {
        let dims = self.dims();
        let trailing = dims[kept..].iter().zip(dense_strides(&dims[kept..]));
        let trailing = trailing.map(|(&dim, stride)| Coordinate::constant(position as i64 / stride % dim as i64));
        self.view(&dims[..kept], (0..kept).map(Coordinate::axis).chain(trailing).collect())
    }

    /// Runs `combine` along `dimension`, from the scalars `initial`. With `only_last` the dimension is dropped.
    pub fn scan(inputs: &[Self], initial: &[Self], dimension: usize, only_last: bool, combine: Function) -> Vec<Self> {
        let mut dims = inputs[0].dims();
        let extents = [size_of(&dims[..dimension]), dims[dimension], size_of(&dims[dimension + 1..])];
        if only_last {
            dims.remove(dimension);
        }
        let results = inputs.iter().map(|input| (input.scalar(), dims.clone())).collect();
        inputs[0].graph.compound(
            CompoundKind::Scan { extents, only_last, combine },
            &[inputs, initial].concat(),
            results,
        )
    }

    /// See [`Scatter`](crate::plan::Scatter).
    pub fn scatter(
        targets: &[Self],
        starts: Self,
        updates: &[Self],
        window: Vec<(usize, usize)>,
        unique: bool,
        combine: Function,
    ) -> Vec<Self> {
        let results = targets.iter().map(|target| (target.scalar(), target.dims())).collect();
        let operands: Vec<Self> =
            targets.iter().map(|target| target.writable()).chain([starts]).chain(updates.iter().copied()).collect();
        starts.graph.compound(CompoundKind::Scatter { window, unique, combine }, &operands, results)
    }

    /// The first `keep` positions that order the last dimension; see [`Order`](crate::plan::Order).
    pub fn order(keys: &[Self], comparator: Option<Function>, keep: usize) -> Self {
        let mut dims = keys[0].dims();
        *dims.last_mut().expect("a dimension to order") = keep;
        keys[0].graph.compound(CompoundKind::Order { comparator }, keys, vec![(Scalar::I32, dims)])[0]
    }

    /// The `output_parts` of a transform; see [`Fourier`](crate::plan::Fourier).
    pub fn fourier(inputs: &[Self], roots: Self, output_parts: usize) -> Vec<Self> {
        let (mut dims, length) = (inputs[0].dims(), roots.dims()[0]);
        dims[1] = if inputs.len() == 1 { length / 2 + 1 } else { length };
        let kind = CompoundKind::Fourier { extents: [dims[0], length, dims[2]] };
        roots.graph.compound(kind, &[&[roots], inputs].concat(), vec![(roots.scalar(), dims); output_parts])
    }
}
