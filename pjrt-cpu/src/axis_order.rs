//! Moves a kernel's long axis outside short ones, so that it passes over a large operand only once.
//!
//! ```text
//! before   for a in 0..4:  for i in 0..10000:  for j in 0..6:  y[a, i, j] = f(x[i, a, j])
//! after    for i in 0..10000:  for a in 0..4:  for j in 0..6:  the same
//! ```
//!
//! A kernel's axes are in the order of its result. Without a reduction its points are independent, so any order is right.

use pjrt_compiler::plan::{Access, ExprKind, Index, Kernel};

/// A smaller operand is still in the second-level cache at the next pass.
const CACHED_BYTES: usize = 512 << 10;
/// Each position of the short axes becomes a stream of stores.
const MOST_STREAMS: usize = 16;
/// A pass that reads runs of this length uses all that it fetches.
const LONG_RUN_BYTES: usize = 512;

/// `None` if the order is good as it is.
pub fn improved(kernel: &Kernel) -> Option<Kernel> {
    let extents = &kernel.extents;
    let long = (0..extents.len()).max_by_key(|&axis| extents[axis])?;
    if kernel.outer < extents.len() || long + 1 == extents.len() {
        return None;
    }
    let is_interleaved = |axis: usize| {
        kernel.loads().any(|(Access { index, .. }, scalar)| {
            let [step, long_step] =
                [axis, long].map(|axis| index.strides[axis].unsigned_abs() as usize * scalar.bytes());
            0 < step && step < long_step.min(LONG_RUN_BYTES) && long_step * extents[long] > CACHED_BYTES
        })
    };
    let first = (0..long).find(|&axis| is_interleaved(axis))?;
    (extents[first..long].iter().product::<usize>() <= MOST_STREAMS).then(|| with_axis_moved(kernel, long, first))
}

fn with_axis_moved(kernel: &Kernel, from: usize, to: usize) -> Kernel {
    let reorder = |index: &mut Index| index.strides[to..=from].rotate_right(1);
    let mut moved = Kernel { exprs: Vec::new(), ..kernel.clone() };
    moved.extents[to..=from].rotate_right(1);
    for mut expr in kernel.exprs.iter().cloned() {
        if let ExprKind::Position(index) | ExprKind::Load(Access { index, .. }) = &mut expr.kind {
            reorder(index);
        }
        expr.axes = moved.axes_of_expr(&expr.kind);
        moved.exprs.push(expr);
    }
    for store in &mut moved.stores {
        reorder(&mut store.access.index);
    }
    moved
}

#[cfg(test)]
mod tests {
    use pjrt_compiler::plan::{BufferId, Expr, Scalar};

    use super::*;

    fn order(extents: &[usize], strides: &[i64]) -> Option<Vec<usize>> {
        let mut kernel = Kernel { extents: extents.into(), outer: extents.len(), ..Kernel::default() };
        let index = Index { strides: strides.into(), ..Index::default() };
        let kind = ExprKind::Load(Access { buffer: BufferId(0), index });
        kernel.exprs.push(Expr { axes: kernel.axes_of_expr(&kind), kind, scalar: Scalar::F32 });
        improved(&kernel).map(|kernel| kernel.extents)
    }

    #[test]
    fn only_a_large_interleaved_operand_moves_the_long_axis() {
        assert_eq!(order(&[2, 4, 10_000, 6], &[240_000, 6, 24, 1]), Some(vec![2, 10_000, 4, 6]));
        assert_eq!(order(&[4, 1000, 6], &[6, 24, 1]), None);
        assert_eq!(order(&[4, 10_000, 6], &[60_000, 6, 1]), None);
        assert_eq!(order(&[40, 10_000, 6], &[6, 240, 1]), None);
    }
}
