//! Windows that lie so far apart in a padded or dilated array that most of it would never be read.
//!
//! Such an array may be of any size, so only the elements that the windows meet are gathered.

use pjrt_stablehlo::ir::WindowDimension;

use crate::graph::{Coordinate, Dims, IndexMap, Value, size_of};
use crate::plan::{Op, Scalar};

/// A smaller padded array is quicker to write out than to gather from.
const LEAST_PADDED_ELEMENTS: usize = 1 << 16;
const LEAST_SAVING: usize = 4;

/// Windows along one dimension, and their number.
pub type Windows = (WindowDimension, usize);

pub fn padded_extent(extent: usize, window: &WindowDimension) -> usize {
    let dilated = if extent == 0 { 0 } else { (extent as i128 - 1) * window.base_dilation as i128 + 1 };
    (dilated + i128::from(window.padding_low) + i128::from(window.padding_high)).max(0) as usize
}

/// The dimensions of an array of `dims` that are worth gathering.
pub fn dimensions(dims: &[usize], windows: impl Fn(usize) -> Option<Windows>) -> Dims {
    let padded: Dims =
        (0..dims.len()).map(|d| windows(d).map_or(dims[d], |(window, _)| padded_extent(dims[d], &window))).collect();
    let is_sparse = |&d: &usize| {
        windows(d)
            .is_some_and(|(window, count)| padded[d] / LEAST_SAVING > count.saturating_mul(window.size).max(dims[d]))
    };
    (0..dims.len()).filter(|_| size_of(&padded) >= LEAST_PADDED_ELEMENTS).filter(is_sparse).collect()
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
    let (index, rest) = (position / window.base_dilation as i64, position.binary(Op::Rem, window.base_dilation as i64));
    let is_element = position.ge(0) & rest.eq(0) & index.lt(extent as i64);
    let spread = |value: Value<'g>| value.reshape(&[dims[d]]).broadcast(&dims, &[d]);
    let mut map = IndexMap::identity(dims.len());
    map.0[d] = Coordinate::constant(0);
    let elements = array.view_at(&dims, map, &[(d, spread(is_element.select(index, index.like(0))))]);
    spread(is_element).select(elements, fill.spread(&dims))
}
