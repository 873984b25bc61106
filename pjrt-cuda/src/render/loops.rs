//! Copies and products as fused kernels. Unlike a copy by the driver, a kernel takes pinned and device memory alike.

use std::borrow::Cow;

use pjrt_compiler::plan::{
    Access, Action, Array, Axes, BufferId, Expr, ExprId, ExprKind, Index, Kernel, Op, Product, ProductAxis, Scalar,
    Store,
};

/// The action as a kernel, if it can be one.
pub(super) fn as_kernel(action: &Action) -> Option<Cow<'_, Kernel>> {
    match action {
        Action::Kernel(kernel) => Some(Cow::Borrowed(kernel)),
        &Action::Copy { from, to, bytes } if bytes > 0 => Some(Cow::Owned(copy(from, to, bytes))),
        Action::Product(product) => Some(Cow::Owned(reduction(product))),
        _ => None,
    }
}

fn push(kernel: &mut Kernel, kind: ExprKind, scalar: Scalar) -> ExprId {
    let own = if let ExprKind::Load(access) = &kind { access.index.strided_axes() } else { Axes::default() };
    let mut axes = kind.operands().iter().fold(own, |axes, operand| axes | kernel.exprs[operand.index()].axes);
    if matches!(kind, ExprKind::Reduce(..)) {
        axes.0 &= !kernel.inner_axes().0;
    }
    kernel.exprs.push(Expr { kind, scalar, axes });
    ExprId(kernel.exprs.len() as u32 - 1)
}

fn copy(from: BufferId, to: BufferId, bytes: usize) -> Kernel {
    let word =
        [Scalar::U32, Scalar::U16].into_iter().find(|word| bytes.is_multiple_of(word.bytes())).unwrap_or(Scalar::U8);
    let extents: Vec<_> = Some(bytes / word.bytes()).filter(|&words| words > 1).into_iter().collect();
    let index = Index { strides: extents.iter().map(|_| 1).collect(), ..Index::default() };
    let mut kernel = Kernel { outer: extents.len(), extents, ..Kernel::default() };
    let value = push(&mut kernel, ExprKind::Load(Access { buffer: from, index: index.clone() }), word);
    kernel.stores.push(Store { access: Access { buffer: to, index }, value });
    kernel
}

fn reduction(product: &Product) -> Kernel {
    let axes = [&product.batch[..], &product.m, &product.n, &product.k].concat();
    let access = |array: Array, offset: usize, stride: fn(&ProductAxis) -> i64| {
        let index = Index { offset: offset as i64, strides: axes.iter().map(stride).collect(), ..Index::default() };
        Access { buffer: array.buffer, index }
    };
    let extents = axes.iter().map(|axis| axis.extent).collect();
    let mut kernel = Kernel { extents, outer: axes.len() - product.k.len(), ..Kernel::default() };
    let (narrow, wide) = (product.lhs.scalar, product.out.scalar);
    let lhs = access(product.lhs, product.offsets[0], |axis| axis.lhs);
    let factors = [lhs, access(product.rhs, product.offsets[1], |axis| axis.rhs)].map(|access| {
        let loaded = push(&mut kernel, ExprKind::Load(access), narrow);
        push(&mut kernel, ExprKind::Apply(Op::Convert, [loaded].into_iter().collect()), wide)
    });
    let term = push(&mut kernel, ExprKind::Apply(Op::Mul, factors.into_iter().collect()), wide);
    let sum = push(&mut kernel, ExprKind::Reduce(Op::Add, term), wide);
    // A sum starts from +0, so it is never -0.
    let zero = push(&mut kernel, ExprKind::Constant(0), wide);
    let value = push(&mut kernel, ExprKind::Apply(Op::Add, [sum, zero].into_iter().collect()), wide);
    kernel.stores.push(Store { access: access(product.out, 0, |axis| axis.out), value });
    kernel
}
