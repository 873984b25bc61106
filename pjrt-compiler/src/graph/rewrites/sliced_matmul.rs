//! A matmul reads a slice where it lies, such as one layer's weights in a scan over layers, or part of a cache.
//!
//! ```text
//! before   w = kernel layers[i, :, :];  y = matmul(x, w)
//! after    y = matmul(x, layers[0, :, :] moved by i × stride)
//! ```
//!
//! The step reads exactly the elements that the slice names. The slice's start has been clamped, or shown to be in
//! range, so they are inside the array.

use crate::graph::builder::Value;
use crate::graph::index::IndexMap;
use crate::graph::node::Kind;
use crate::plan::Scalar;
use crate::rewrite::Rewrite;

/// An operand as a static view and a distance.
pub(in crate::graph) struct MovedSlice<'g> {
    /// The same view of the slice that starts at zero.
    pub first: Value<'g>,
    /// An `I64`: the elements from there to the slice.
    pub distance: Value<'g>,
    /// The distance is a multiple of this.
    pub stride: i64,
}

impl<'g> Value<'g> {
    /// `None` unless this views a slice, with one run-time start, of an array that is in memory anyway.
    pub(in crate::graph) fn as_moved_slice(self) -> Option<MovedSlice<'g>> {
        if !self.graph.allows(Rewrite::SlicedMatmul) {
            return None;
        }
        let (slice, outer) = self.under_static_view();
        let Kind::View(mut map) = slice.kind() else { return None };
        let whole = slice.operand(0);
        let is_captured = whole.id.index() < self.graph.state.borrow().scope_start;
        let is_stored = is_captured || matches!(whole.kind(), Kind::Update(_)) || whole.before_barrier().is_some();
        if !is_stored || !whole.layout().0.is(whole) {
            return None;
        }
        let &[(operand, stride)] = &map.linear(&whole.dims()).dynamic[..] else { return None };
        let start = slice.operand(operand);
        // A gather has a start for each element.
        if !start.layout().1.axes.is_empty() {
            return None;
        }

        for coordinate in &mut map.0 {
            coordinate.dynamic.clear();
        }
        let dims = self.dims();
        let outer = outer.unwrap_or_else(|| IndexMap::identity(dims.len()));
        let map = map.after(&outer, |value| value).without_unit_axes(&dims);
        let first = self.graph.add(Kind::View(map), &[whole], self.scalar(), &dims);
        Some(MovedSlice { first, distance: start.trailing_element(0, 0).convert(Scalar::I64) * stride, stride })
    }

    /// What this static view would read if it began `distance` elements later.
    pub(in crate::graph) fn moved_by(self, distance: Self) -> Self {
        let Kind::View(map) = self.kind() else { unreachable!("only a view is moved") };
        self.graph.add(Kind::MovedView(map), &[self.operand(0), distance], self.scalar(), &self.dims())
    }
}
