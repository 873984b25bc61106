//! A `select_and_scatter` whose windows do not overlap, as in the gradient of most max pools, needs no scatter.
//!
//! ```text
//! before   y = scatter(initial, chosen[w], source[w]) by f
//! after    y[w, j] = j is chosen[w] ? f(initial, source[w]) : initial
//! ```
//!
//! With a stride of at least the window's size, each element lies in one window at most. It therefore receives one value
//! at most, and the windows can be written side by side.

use pjrt_stablehlo::ir::WindowDimension;

use crate::graph::{Builder, Coordinate, Dims, Value};
use crate::rewrite::Rewrite;

pub fn applies(graph: &Builder, window: &[WindowDimension]) -> bool {
    window.iter().all(|w| w.stride >= w.size) && graph.allows(Rewrite::DisjointWindows)
}

/// An array of `dims` that holds what each window has `received` at its chosen element, and `fill` elsewhere.
/// `is_chosen` is `[counts…, sizes…]`.
pub fn place<'g>(
    received: Value<'g>,
    is_chosen: Value<'g>,
    fill: Value<'g>,
    window: &[WindowDimension],
    dims: &[usize],
) -> Value<'g> {
    let rank = dims.len();
    let counts = is_chosen.dims();
    let windows = is_chosen.select(received.spread(&counts), fill);
    let paired = windows.transpose(&(0..rank).flat_map(|d| [d, rank + d]).collect::<Dims>());
    let position = |(d, w): (usize, &WindowDimension)| Coordinate::axis(2 * d + 1).plus_axis(2 * d, w.stride as i64);
    let reach: Dims = window.iter().zip(&counts).map(|(w, count)| (count - 1) * w.stride + w.size).collect();
    let padded = fill.spread(&reach).update(paired, window.iter().enumerate().map(position).collect(), &[]);
    let low: Vec<i64> = window.iter().map(|w| -w.padding_low).collect();
    padded.pad(fill, dims, &low, &vec![1; rank])
}
