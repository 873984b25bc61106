//! Windows that would skip most of a padded or dilated array gather just the elements that they meet.
//!
//! ```text
//! before   p = pad(x);  windows of p, far apart
//! after    g[w, j] = position(w, j) is an element of x ? x[position] : fill;  windows of g, end to end
//! ```
//!
//! The padded array may be of any size, and is never built. The gather stays in bounds because a position that is padding
//! or a hole reads element 0, and then takes the fill instead.

use pjrt_stablehlo::ir::WindowDimension;

use crate::graph::{Builder, Coordinate, Dims, IndexMap, Value, size_of};
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;

/// A smaller padded array is quicker to write out than to gather from.
const LEAST_PADDED_ELEMENTS: usize = 1 << 16;
/// How many times as long as the gathered dimension the padded one must be.
const LEAST_SAVING: usize = 4;

/// Windows along one dimension, and their number.
pub type Windows = (WindowDimension, usize);

pub fn padded_extent(extent: usize, window: &WindowDimension) -> usize {
    let dilated = if extent == 0 { 0 } else { (extent as i128 - 1) * window.base_dilation as i128 + 1 };
    (dilated + i128::from(window.padding_low) + i128::from(window.padding_high)).max(0) as usize
}

/// The dimensions of an array of `dims` that are worth gathering.
pub fn dimensions(graph: &Builder, dims: &[usize], windows: impl Fn(usize) -> Option<Windows>) -> Dims {
    let padded: Dims =
        (0..dims.len()).map(|d| windows(d).map_or(dims[d], |(window, _)| padded_extent(dims[d], &window))).collect();
    let is_sparse = |&d: &usize| {
        windows(d)
            .is_some_and(|(window, count)| padded[d] / LEAST_SAVING > count.saturating_mul(window.size).max(dims[d]))
    };
    if size_of(&padded) < LEAST_PADDED_ELEMENTS || !graph.allows(Rewrite::SparseWindows) {
        return Dims::new();
    }
    (0..dims.len()).filter(is_sparse).collect()
}

/// The same windows in what [`gather`] gives, where they lie end to end.
pub fn gathered(window: WindowDimension) -> WindowDimension {
    let stride = window.size.max(1);
    WindowDimension { stride, padding_low: 0, padding_high: 0, base_dilation: 1, window_dilation: 1, ..window }
}

/// The elements of one window after another along dimension `d`, with `fill` for padding and holes.
pub fn gather<'g>(array: Value<'g>, fill: Value<'g>, d: usize, (window, count): Windows) -> Value<'g> {
    let mut dims = array.dims();
    let extent = std::mem::replace(&mut dims[d], count * window.size);
    if extent == 0 || dims.contains(&0) {
        return fill.spread(&dims);
    }
    let along = |axis| array.graph.iota(Scalar::I64, &[count, window.size], axis);
    // Only a position past the array's end can overflow, and it then wraps to one before its start.
    let position = along(0) * window.stride as i64 + along(1) * window.window_dilation as i64 - window.padding_low;
    let index = position / window.base_dilation as i64;
    let rest = position.binary(Op::Rem, window.base_dilation as i64);
    let is_element = position.ge(0) & rest.eq(0) & index.lt(extent as i64);
    let spread = |value: Value<'g>| value.reshape(&[dims[d]]).broadcast(&dims, &[d]);
    let mut map = IndexMap::identity(dims.len());
    map.0[d] = Coordinate::constant(0);
    let elements = array.view_at(&dims, map, &[(d, spread(is_element.select(index, index.like(0))))]);
    spread(is_element).select(elements, fill.spread(&dims))
}
