//! Copies a small operand that is read many times, so that the lanes of its vectors are adjacent.

use std::borrow::Cow;

use pjrt_compiler::plan::{Access, Axes, BufferId, Expr, ExprId, ExprKind, Index, Kernel, Scalar, Store};

use super::layout::{Layout, WIDEST_DENSE_STRIDE, elements};

/// Stands for the memory of the copies.
pub const STAGED: BufferId = BufferId(u32::MAX);
const LARGEST_BYTES: f64 = 512e3;
const LEAST_READS: f64 = 4.0;

pub struct Staged<'a> {
    pub kernel: Cow<'a, Kernel>,
    pub copies: Vec<Kernel>,
    pub bytes: usize,
}

/// Whether a load could be worth a copy in some layout.
pub fn is_small(kernel: &Kernel, index: &Index, scalar: Scalar) -> bool {
    let count = elements(kernel, index.strided_axes());
    index.terms.is_empty()
        && count * scalar.bytes() as f64 <= LARGEST_BYTES
        && count * LEAST_READS <= kernel.points() as f64
}

pub fn is_worthwhile(kernel: &Kernel, layout: &Layout, index: &Index, scalar: Scalar) -> bool {
    let axes = index.strided_axes();
    layout.columns.is_none()
        && layout.vector.is_some_and(|axis| index.strides[axis].abs() > WIDEST_DENSE_STRIDE)
        && is_small(kernel, index, scalar)
        && layout.evaluations(kernel, axes) >= LEAST_READS * elements(kernel, axes).max(64.0)
}

pub fn stage<'a>(kernel: &'a Kernel, layout: &Layout) -> Staged<'a> {
    let mut staged = Staged { kernel: Cow::Borrowed(kernel), copies: Vec::new(), bytes: 0 };
    for (id, expr) in kernel.exprs.iter().enumerate() {
        let ExprKind::Load(access) = &expr.kind else { continue };
        if !is_worthwhile(kernel, layout, &access.index, expr.scalar) || staged.bytes as f64 > 2.0 * LARGEST_BYTES {
            continue;
        }
        let mut axes: Vec<usize> = layout.order.iter().copied().filter(|&axis| expr.axes.contains(axis)).collect();
        axes.sort_by_key(|&axis| layout.vector == Some(axis));
        let offset = (staged.bytes / expr.scalar.bytes()) as i64;
        let (mut index, mut count) = (Index { offset, ..access.index.clone() }, 1);
        for &axis in axes.iter().rev() {
            (index.strides[axis], count) = (count as i64, count * kernel.extents[axis]);
        }
        let on_own_axes = |buffer, index: &Index| Access {
            buffer,
            index: Index { strides: axes.iter().map(|&axis| index.strides[axis]).collect(), ..index.clone() },
        };
        let kind = ExprKind::Load(on_own_axes(access.buffer, &access.index));
        staged.copies.push(Kernel {
            extents: axes.iter().map(|&axis| kernel.extents[axis]).collect(),
            outer: axes.len(),
            exprs: vec![Expr { kind, scalar: expr.scalar, axes: Axes((1 << axes.len()) - 1) }],
            stores: vec![Store { access: on_own_axes(STAGED, &index), value: ExprId(0) }],
        });
        staged.kernel.to_mut().exprs[id].kind = ExprKind::Load(Access { buffer: STAGED, index });
        staged.bytes += (count * expr.scalar.bytes()).next_multiple_of(64);
    }
    staged
}
