//! A long reduction with few results runs in two stages, so that threads can share the first.
//!
//! ```text
//! before   y = reduce add over i of x[i]
//! after    p[j] = reduce add over i of x[j × part + i];  y = reduce add over j of p[j]
//! ```
//!
//! The parts divide one dimension exactly, so each element counts once. StableHLO leaves the order of a reduction open,
//! and a sum of floats changes only by rounding. The cuts depend on the shape alone, never on the number of threads.

use crate::graph::builder::Value;
use crate::graph::dims::{Dims, size_of};
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::node::Kind;
use crate::plan::Op;
use crate::rewrite::Rewrite;
use crate::target::ReductionQuery;

/// Fewer parts are not worth a second stage.
const FEWEST_PARTS: usize = 4;

impl Value<'_> {
    /// The reduction of all dimensions after the first `kept` in two stages, if the target wants that.
    pub(in crate::graph) fn reduced_in_parts(self, op: Op, kept: usize) -> Option<Self> {
        let (dimension, parts) = self.split(kept)?;
        let dims = self.dims();
        let mut split: Dims = [parts].into_iter().chain(dims.iter().copied()).collect();
        split[dimension + 1] /= parts;
        let mut map: IndexMap = (1..split.len()).map(Coordinate::axis).collect();
        map.0[dimension] = Coordinate::axis(dimension + 1).plus_axis(0, split[dimension + 1] as i64);
        let partial = self.graph.add(Kind::Reduce(op), &[self.view(&split, map)], self.scalar(), &split[..=kept]);
        // The copy keeps the two stages in kernels of their own.
        Some(self.graph.add(Kind::Reduce(op), &[partial.copied_with_first_last()], self.scalar(), &dims[..kept]))
    }

    /// The dimension to cut, and into how many parts.
    fn split(self, kept: usize) -> Option<(usize, usize)> {
        if !self.graph.allows(Rewrite::SplitReduction) {
            return None;
        }
        let dims = self.dims();
        let innermost = dims.iter().rposition(|&dim| dim > 1)?;
        let most = self.graph.config.target.reduction_parts(&ReductionQuery {
            results: size_of(&dims[..kept]),
            length: size_of(&dims[kept..]),
            is_contiguous: self.stride(innermost) == 1,
            columns: dims[..kept].iter().copied().rfind(|&dim| dim > 1).unwrap_or(1),
        });
        (kept..dims.len()).find_map(|d| {
            let parts = (FEWEST_PARTS..=most).rev().find(|&parts| dims[d].is_multiple_of(parts))?;
            Some((d, parts))
        })
    }

    /// A view of a stored copy, with the first dimension last.
    fn copied_with_first_last(self) -> Self {
        let dims = self.dims();
        let moved: Dims = dims[1..].iter().chain(&dims[..1]).copied().collect();
        let map: IndexMap = [dims.len() - 1].into_iter().chain(0..dims.len() - 1).map(Coordinate::axis).collect();
        self.graph.add(Kind::View(map.without_unit_axes(&moved)), &[self.copied()], self.scalar(), &moved)
    }
}
