//! A scatter of one window becomes an update in place, which fuses.
//!
//! ```text
//! before   y = scatter(x, i, v) by f
//! after    s = clamp(i);  y[s] = s == i ? f(x[s], v) : x[s]
//! ```
//!
//! The clamped start keeps the window inside the array. If it differs from the index then the window is out of range,
//! and the old elements are written back, which drops it whole.

use crate::graph::Value;
use crate::lower::addressing::{Addressing, clamp, clamp_start};
use crate::plan::{Function, Scalar};
use crate::rewrite::Rewrite;

/// The updated targets, if there is only one window.
pub fn as_update<'g>(
    targets: &[Value<'g>],
    updates: &[Value<'g>],
    addressing: &Addressing<'g>,
    combine: &Function,
) -> Option<Vec<Value<'g>>> {
    let graph = targets[0].graph;
    let extents = targets[0].dims();
    let dims = updates[0].dims();
    if addressing.batch.iter().any(|&d| dims[d] > 1) || !graph.allows(Rewrite::SingleWindowScatter) {
        return None;
    }
    let mut is_inside = graph.splat(Scalar::Pred, 1, &[]);
    let mut starts = Vec::new();
    for &(d, index) in &addressing.starts {
        let mut index = index.reshape(&[]).known_if_possible();
        let start = clamp_start(index, extents[d], addressing.window_size(d, &dims));
        if index.scalar() != start.scalar() {
            index = clamp(index, -1, extents[d] as i64, start.scalar());
        }
        is_inside = is_inside & index.eq(start);
        starts.push((d, start));
    }
    let old: Vec<_> = targets.iter().map(|target| target.view_at(&dims, addressing.map(), &starts)).collect();
    let new = Value::call(combine, &[&old, updates].concat());
    let update = |i: usize| targets[i].update(is_inside.select(new[i], old[i]), addressing.map(), &starts);
    Some((0..targets.len()).map(update).collect())
}
