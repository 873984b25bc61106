//! Tridiagonal systems, by Gaussian elimination with partial pivoting.

use pjrt_core::Result;

use super::matrix::{epsilon, first_where, over_matrix};
use super::panels::repeat;
use crate::graph::Value;
use crate::lower::tensor::Tensor;
use crate::plan::{Op, Scalar};

/// The solution, and the first step whose pivot is zero. `perturbs` moves a pivot that would overflow away from zero.
pub fn solve<'g>(bands: [Tensor<'g>; 3], b: Tensor<'g>, perturbs: bool) -> Result<[Tensor<'g>; 2]> {
    let [pivots, first, second, reduced] = eliminate(bands, b)?;
    let order = b.extents()[1];
    let zero = b.position(0);
    let least = if b.re.scalar() == Scalar::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let largest = over_matrix(pivots.largest_part().max(first.largest_part()).max(second.largest_part()), Op::Max);
    let nudge = (largest * epsilon(largest)).max(least);

    let blank = b.row(zero).zeros();
    let [x, ..] = repeat(order, [b.zeros(), blank, blank], |step, [x, next, after]| {
        let at = b.position(order - 1) - step;
        let rest = reduced.row(at) - first.row(at) * next - second.row(at) * after;
        let mut pivot = pivots.row(at);
        if perturbs {
            let overflows = pivot.largest_part().le(over_matrix(rest.largest_part(), Op::Max) * least);
            pivot = pivot.except(overflows, pivot + Tensor::of(nudge.copysign(pivot.re), None));
        }
        let row = rest / pivot;
        Ok([x.with_block([at, zero], row), row, next])
    })?;
    Ok([x, first_where(pivots.largest_part().eq(0))])
}

/// The diagonal and the two superdiagonals of `U`, and the right-hand side that goes with them.
fn eliminate<'g>([below, diagonal, above]: [Tensor<'g>; 3], b: Tensor<'g>) -> Result<[Tensor<'g>; 4]> {
    let order = b.extents()[1];
    let zero = b.position(0);
    let last = b.position(order - 1);
    let above = above.zero_where(above.rows().eq(last));
    // Past the last row the system goes on with zeros.
    let row_after = |x: Tensor<'g>, at: Value<'g>| x.row((at + 1).min(last)).zero_where(at.eq(last));

    let blank = diagonal.zeros();
    let start = [blank, blank, blank, b.zeros(), diagonal.row(zero), above.row(zero), b.row(zero)];
    let [pivots, first, second, reduced, ..] = repeat(order, start, |at, [done @ .., head, beside, side]| {
        let current = [head, beside, head.zeros(), side];
        let next = [below, diagonal, above, b].map(|x| row_after(x, at));
        let exchanges = head.sum_of_parts().lt(next[0].sum_of_parts());
        let kept: [Tensor; 4] = std::array::from_fn(|i| current[i].except(exchanges, next[i]));
        let other: [Tensor; 4] = std::array::from_fn(|i| next[i].except(exchanges, current[i]));
        let factor = (other[0] / kept[0]).zero_where(other[0].largest_part().eq(0));
        let written = |i: usize| done[i].with_block([at, zero], kept[i]);
        let cleared = |i: usize| other[i] - factor * kept[i];
        Ok([written(0), written(1), written(2), written(3), cleared(1), cleared(2), cleared(3)])
    })?;
    Ok([pivots, first, second, reduced])
}
