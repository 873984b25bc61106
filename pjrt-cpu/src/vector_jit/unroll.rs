//! Writes out the short last axes of a long kernel, so that its stores can [interleave](super::interleaving).
//!
//! ```text
//! before   for i:  for c in 0..3:  y[i, c] = a[c, i]
//! after    for i:  y[i, 0] = a[0, i],  y[i, 1] = a[1, i],  y[i, 2] = a[2, i]
//! ```

use pjrt_compiler::plan::{Access, ExprKind, Kernel};

use super::jam::with_rows;
use super::layout::LANES;

/// A shorter kernel does not repay the longer code.
const FEWEST_POINTS: usize = 4096;
const MOST_EXPRS: usize = 256;

/// `None` unless the last axes together are shorter than a vector.
pub fn unrolled(kernel: &Kernel) -> Option<Kernel> {
    if kernel.outer < kernel.extents.len() || kernel.points() < FEWEST_POINTS {
        return None;
    }
    let mut unrolled = None;
    let mut copies = 1usize;
    for (axis, &extent) in kernel.extents.iter().enumerate().rev() {
        copies = copies.saturating_mul(extent);
        if copies >= LANES || copies * kernel.exprs.len() > MOST_EXPRS {
            break;
        }
        unrolled = Some(without_last_axis(with_rows(unrolled.as_ref().unwrap_or(kernel), axis, extent)));
    }
    unrolled
}

/// That axis has one point.
fn without_last_axis(mut kernel: Kernel) -> Kernel {
    kernel.extents.pop();
    kernel.outer -= 1;
    for expr in &mut kernel.exprs {
        expr.axes.0 &= !(1 << kernel.outer);
        if let ExprKind::Position(index) | ExprKind::Load(Access { index, .. }) = &mut expr.kind {
            index.strides.pop();
        }
    }
    for store in &mut kernel.stores {
        store.access.index.strides.pop();
    }
    kernel.stores.sort_by_key(|store| (store.access.buffer, store.access.index.offset));
    kernel
}
