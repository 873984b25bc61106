//! Which steps are small enough to be written out element by element.

use pjrt_compiler::plan::{Action, Axes, ExprKind, Step};

use super::points::point_count;

/// Above this many scalar operations plus three per expression, tiles are quicker.
const TINY_KERNEL: usize = 160;
/// The same limit for a kernel that the vector JIT could take, unless that would break up a loop of tiny steps.
const TINY_BESIDE_VECTORS: usize = 32;
const TINY_COPY_BYTES: usize = 128;
/// The most scalar operations in one function, which bounds the time to compile it.
const LARGEST_FUNCTION: usize = 6000;

/// How many of the first steps can become one function.
pub fn tiny_prefix(steps: &[Step], has_vector_jit: bool) -> usize {
    let mut total = 0;
    let mut fits = |step: &Step| {
        let is_loop = matches!(step.action, Action::Repeat { .. } | Action::While { .. });
        let limit = if has_vector_jit && !is_loop { TINY_BESIDE_VECTORS } else { TINY_KERNEL };
        total += size(&step.action, limit).unwrap_or(LARGEST_FUNCTION + 1);
        total <= LARGEST_FUNCTION
    };
    steps.iter().take_while(|step| fits(step)).count()
}

/// The scalar operations that a tiny action is written out as. `limit` is for each kernel.
fn size(action: &Action, limit: usize) -> Option<usize> {
    match action {
        Action::Kernel(kernel) => {
            let (mut size, mut heavy) = (0usize, 0usize);
            for expr in &kernel.exprs {
                let is_reduction = matches!(expr.kind, ExprKind::Reduce(..));
                let count = point_count(kernel, if is_reduction { expr.axes | kernel.inner_axes() } else { expr.axes });
                size = size.saturating_add(count);
                heavy = heavy.max(if matches!(expr.kind, ExprKind::Apply(op, _) if op.cost() > 6) { count } else { 0 });
            }
            size = size.saturating_add(point_count(kernel, Axes((1 << kernel.outer) - 1)));
            (size <= limit + 3 * kernel.exprs.len() && heavy < 16 && kernel.points() <= TINY_KERNEL).then_some(size)
        }
        Action::Copy { bytes, .. } => (*bytes <= TINY_COPY_BYTES).then_some(bytes / 4 + 1),
        Action::Repeat { .. } | Action::While { .. } | Action::Case { .. } => {
            let mut inner = action.blocks().into_iter().flatten();
            inner.try_fold(4, |total, step| {
                Some(total + size(&step.action, limit)?).filter(|&total| total <= LARGEST_FUNCTION)
            })
        }
        _ => None,
    }
}
