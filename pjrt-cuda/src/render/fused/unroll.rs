//! Writes out the short axes of a reduction along which its largest array does not vary.
//!
//! In a thin matmul those are its rows, and the numbers that share a byte. A thread then loads each element of the large
//! array once, and keeps a total for each row.

use std::borrow::Cow;

use pjrt_compiler::plan::{Access, Expr, ExprId, ExprKind, Index, Kernel, Store};

use super::reduction::is_one_pass;

const LONGEST_AXIS: usize = 16;
const MOST_COPIES: usize = 32;
const MOST_EXPRESSIONS: usize = 2048;
/// A smaller array stays in the first-level caches between its readers.
const FEWEST_ELEMENTS: usize = 1 << 15;

pub(super) fn unroll_reused(kernel: &Kernel) -> Cow<'_, Kernel> {
    let mut kernel = Cow::Borrowed(kernel);
    let mut copies = 1;
    while let Some(axis) = reused_axis(&kernel, MOST_COPIES / copies) {
        copies *= kernel.extents[axis];
        kernel = Cow::Owned(Unroller::unroll(&kernel, axis));
    }
    kernel
}

fn reused_axis(kernel: &Kernel, longest: usize) -> Option<usize> {
    if !is_one_pass(kernel) {
        return None;
    }
    let axes = 0..kernel.extents.len();
    let elements = |access: &Access| {
        let own = kernel.axes_of(&access.index);
        axes.clone()
            .filter(|&axis| own.contains(axis))
            .fold(1, |count: usize, axis| count.saturating_mul(kernel.extents[axis]))
    };
    let largest = kernel.loads().map(|(access, _)| access).max_by_key(|access| elements(access))?;
    let varying = kernel.axes_of(&largest.index);
    if elements(largest) < FEWEST_ELEMENTS || !varying.intersects(kernel.inner_axes()) {
        return None;
    }
    let longest = longest.min(LONGEST_AXIS).min(MOST_EXPRESSIONS / kernel.exprs.len());
    axes.clone().find(|&axis| !varying.contains(axis) && kernel.extents[axis] <= longest)
}

struct Unroller {
    axis: usize,
    /// For each old expression, a new one for each position on the axis, or one for all.
    copies: Vec<Vec<ExprId>>,
    kernel: Kernel,
}

impl Unroller {
    fn unroll(old: &Kernel, axis: usize) -> Kernel {
        let mut extents = old.extents.clone();
        let extent = extents.remove(axis);
        let is_inner = axis >= old.outer;
        let kernel = Kernel { extents, outer: old.outer - usize::from(!is_inner), ..Kernel::default() };
        let mut unroller = Self { axis, copies: Vec::new(), kernel };
        for expr in &old.exprs {
            let copies = match expr.kind {
                ExprKind::Reduce(op, value) if is_inner => {
                    let mut combined = unroller.copy(value, 0);
                    for position in 1..extent {
                        let operands = [combined, unroller.copy(value, position)];
                        combined = unroller.push(ExprKind::Apply(op, operands[..].into()), expr);
                    }
                    vec![unroller.push(ExprKind::Reduce(op, combined), expr)]
                }
                _ => {
                    let count = if expr.axes.contains(axis) { extent } else { 1 };
                    (0..count).map(|position| unroller.push(unroller.kind_at(&expr.kind, position), expr)).collect()
                }
            };
            unroller.copies.push(copies);
        }
        for store in &old.stores {
            for position in 0..if is_inner { 1 } else { extent } {
                let access = unroller.access_at(&store.access, position);
                let value = unroller.copy(store.value, position);
                unroller.kernel.stores.push(Store { access, value });
            }
        }
        unroller.kernel
    }

    fn push(&mut self, kind: ExprKind, like: &Expr) -> ExprId {
        let axes = self.kernel.axes_of_expr(&kind);
        self.kernel.exprs.push(Expr { kind, scalar: like.scalar, axes });
        ExprId(self.kernel.exprs.len() as u32 - 1)
    }

    fn copy(&self, old: ExprId, position: usize) -> ExprId {
        let copies = &self.copies[old.index()];
        copies[position.min(copies.len() - 1)]
    }

    fn kind_at(&self, kind: &ExprKind, position: usize) -> ExprKind {
        match kind {
            ExprKind::Position(index) => ExprKind::Position(self.index_at(index, position)),
            ExprKind::Load(access) => ExprKind::Load(self.access_at(access, position)),
            ExprKind::Apply(op, operands) => {
                ExprKind::Apply(*op, operands.iter().map(|&operand| self.copy(operand, position)).collect())
            }
            ExprKind::Reduce(op, value) => ExprKind::Reduce(*op, self.copy(*value, position)),
            ExprKind::Constant(_) | ExprKind::Parameter(_) => kind.clone(),
        }
    }

    fn access_at(&self, access: &Access, position: usize) -> Access {
        Access { buffer: access.buffer, index: self.index_at(&access.index, position) }
    }

    fn index_at(&self, index: &Index, position: usize) -> Index {
        let mut strides = index.strides.clone();
        let stride = strides.remove(self.axis);
        Index {
            offset: index.offset.wrapping_add(stride.wrapping_mul(position as i64)),
            strides,
            terms: index.terms.iter().map(|&(term, factor)| (self.copy(term, position), factor)).collect(),
        }
    }
}
