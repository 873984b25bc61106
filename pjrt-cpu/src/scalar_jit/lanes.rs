//! Whether a kernel that is written out takes neighbouring floats as one vector, as for a row of a 4 × 4 matrix.

use pjrt_compiler::plan::{Axes, Expr, ExprId, ExprKind, Kernel, Op, Scalar};

use super::emitter::{Piece, VECTOR_BYTES};
use super::points::point_count;

/// Vectors must save this many instructions, since moving elements in and out of them delays the next step.
const LEAST_SAVING: usize = 4;

#[derive(Clone, Copy)]
pub struct Lanes {
    /// The last outer axis. The points after its last whole vector are taken one by one.
    pub axis: usize,
    pub piece: Piece,
}

pub fn choose(kernel: &Kernel) -> Option<Lanes> {
    let axis = kernel.outer.checked_sub(1)?;
    let scalar = kernel.exprs[kernel.stores.first()?.value.index()].scalar;
    let piece = Piece { scalar, lanes: VECTOR_BYTES / scalar.bytes() };
    let varies = |id: &ExprId| kernel.exprs[id.index()].axes.contains(axis);
    let has_instruction = |expr: &Expr| match &expr.kind {
        _ if expr.scalar != scalar => false,
        ExprKind::Load(access) => !access.index.terms.iter().any(|(term, _)| varies(term)),
        ExprKind::Apply(Op::Select, operands) => !varies(&operands[0]),
        ExprKind::Apply(op, _) | ExprKind::Reduce(op, _) => {
            matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Sqrt | Op::Neg | Op::Abs)
        }
        _ => false,
    };
    let varying = || kernel.exprs.iter().filter(|expr| expr.axes.contains(axis));
    let stores_fit = kernel.stores.iter().all(|store| {
        let index = &store.access.index;
        let is_uniform = !index.terms.iter().any(|(term, _)| varies(term));
        kernel.exprs[store.value.index()].scalar == scalar && index.strides[axis] == 1 && is_uniform
    });
    if !matches!(scalar, Scalar::F32 | Scalar::F64) || !stores_fit || !varying().all(has_instruction) {
        return None;
    }

    // A vector saves all its lanes' instructions but one. It costs as many if it is put together from elements.
    let vectors_per_row = kernel.extents[axis] / piece.lanes;
    let instructions =
        |axes: Axes| point_count(kernel, Axes(axes.0 & !(1 << axis))) * vectors_per_row * (piece.lanes - 1);
    let mut saved: usize = kernel.stores.iter().map(|store| instructions(store.access.index.strided_axes())).sum();
    let mut added = 0;
    let mut is_broadcast = vec![false; kernel.exprs.len()];
    for expr in varying() {
        match &expr.kind {
            ExprKind::Load(access) if access.index.strides[axis] != 1 => added += instructions(expr.axes),
            ExprKind::Load(_) => saved += instructions(expr.axes),
            ExprKind::Reduce(..) => saved += instructions(expr.axes | kernel.inner_axes()),
            kind => {
                saved += instructions(expr.axes);
                for operand in kind.operands().into_iter().filter(|operand| !varies(operand)) {
                    if !std::mem::replace(&mut is_broadcast[operand.index()], true) {
                        added += point_count(kernel, kernel.exprs[operand.index()].axes);
                    }
                }
            }
        }
    }
    (saved >= added + LEAST_SAVING).then_some(Lanes { axis, piece })
}
