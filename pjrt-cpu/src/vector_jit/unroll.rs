//! Removes the short last axes of a long kernel. They are written out, so that its stores can
//! [interleave](super::interleaving), or a copy takes them as one element.
//!
//! ```text
//! before   for i:  for c in 0..3:  y[i, c] = a[c, i]
//! after    for i:  y[i, 0] = a[0, i],  y[i, 1] = a[1, i],  y[i, 2] = a[2, i]
//! ```

use pjrt_compiler::plan::{Access, Expr, ExprKind, Index, Kernel, Scalar};

use super::interleaving::is_grouped;
use super::jam::with_rows;
use super::layout::LANES;

/// A shorter kernel does not repay the longer code.
const FEWEST_POINTS: usize = 4096;
const MOST_EXPRS: usize = 256;

/// `None` unless the last axes together are shorter than a vector, and the stores then interleave.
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
    unrolled.filter(|kernel| (0..kernel.outer).any(|axis| is_grouped(kernel, 0, axis)))
}

/// A copy whose last axis fits one wider element, as a copy of such elements.
pub fn with_wide_elements(kernel: &Kernel) -> Option<Kernel> {
    let ([Expr { kind: ExprKind::Load(load), scalar, .. }], [store]) = (&kernel.exprs[..], &kernel.stores[..]) else {
        return None;
    };
    let length = *kernel.extents.last()?;
    // A `Pred` is made 0 or 1 as it is copied.
    let wide = [Scalar::U16, Scalar::U32, Scalar::U64].into_iter().find(|wide| wide.bytes() == length * scalar.bytes());
    let wide = wide.filter(|_| *scalar != Scalar::Pred && kernel.points() >= FEWEST_POINTS)?;
    let in_wide_elements = |Access { buffer, index }: &Access| {
        let (&1, others) = index.strides.split_last()? else { return None };
        let divided = |count: i64| (count % length as i64 == 0).then_some(count / length as i64);
        let strides = others.iter().map(|&stride| divided(stride)).chain([Some(0)]).collect::<Option<_>>()?;
        Some(Access { buffer: *buffer, index: Index { strides, offset: divided(index.offset)?, ..Index::default() } })
    };
    let mut copy = kernel.clone();
    copy.exprs[0] = Expr { kind: ExprKind::Load(in_wide_elements(load)?), scalar: wide, ..kernel.exprs[0] };
    copy.stores[0].access = in_wide_elements(&store.access)?;
    Some(without_last_axis(copy))
}

/// Nothing varies along that axis any more.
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
