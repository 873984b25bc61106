//! LU with partial pivoting. Each panel is factored as a smaller problem, and the rest is updated with one product.

use pjrt_core::Result;

use super::matrix::{first_where, over_matrix};
use super::panels::{repeat, runs};
use super::triangular;
use crate::graph::Value;
use crate::lower::tensor::Tensor;
use crate::plan::{Op, Scalar};

/// The packed factors, the pivots from 1, the permutation of the rows, and the first step whose pivot is zero.
pub fn lu(a: Tensor<'_>) -> Result<[Tensor<'_>; 4]> {
    let [factors, pivots, permutation] = factor(a, a.position(0))?;
    let info = first_where(factors.diagonal().largest_part().eq(0));
    Ok([factors, pivots.map(|pivots| pivots + 1), permutation, info])
}

/// The permutation of `0..size` that exchanging each `i` with `pivots[i]` in turn makes.
pub fn permutation(pivots: Tensor<'_>, size: usize) -> Result<Tensor<'_>> {
    let [batch, count, _] = pivots.extents();
    let identity = pivots.re.graph.iota(Scalar::I32, &[batch, size, 1], 1);
    let [permutation] = repeat(count, [Tensor::integers(identity)], |step, [permutation]| {
        let pivot = pivots.row(step).re;
        let pivot = (pivot.lt(0) | pivot.ge(size as i64)).select(step, pivot);
        Ok([permutation.take(1, exchange(permutation.rows(), step, pivot))])
    })?;
    Ok(permutation)
}

fn exchange<'g>(rows: Value<'g>, one: Value<'g>, other: Value<'g>) -> Value<'g> {
    rows.eq(one).select(other, rows.eq(other).select(one, rows))
}

/// The factors, pivots and permutation of a matrix whose diagonal starts at row `first`.
fn factor<'g>(a: Tensor<'g>, first: Value<'g>) -> Result<[Tensor<'g>; 3]> {
    let [batch, rows, columns] = a.extents();
    if columns == 1 {
        return Ok(eliminate(a, first));
    }
    let zero = a.position(0);
    let steps = rows.min(columns);
    let identity = |length: usize| Tensor::integers(a.re.graph.iota(Scalar::I32, &[batch, length, 1], 1));
    let mut state = [a, identity(steps), identity(rows)];
    for run in runs(steps) {
        state = run.each(state, |at, [a, pivots, permutation]| {
            let top = first + at;
            let [panel, own, moved] = factor(a.block([zero, at], [rows, run.width]), top)?;
            let a = a.take(1, moved.re);

            let beside = a.block([top, zero], [run.width, columns]);
            let solved = triangular::solve(panel.block([top, zero], [run.width; 2]), beside, true)?;
            let upper = beside.except(beside.columns().ge(at), solved);
            let product = if run.width == 1 { panel * upper } else { panel.times(upper) };
            let a = a.except(a.rows().ge(top) & a.columns().ge(at), a - product);
            let a = a.with_block([top, zero], upper).with_block([zero, at], panel);
            Ok([a, pivots.with_block([at, zero], own), permutation.take(1, moved.re)])
        })?;
    }
    Ok(state)
}

/// Moves the largest element from row `first` on into that row, and divides those below by it, unless it is zero.
fn eliminate<'g>(column: Tensor<'g>, first: Value<'g>) -> [Tensor<'g>; 3] {
    let rows = column.rows();
    let size = column.sum_of_parts();
    // Without NaN some row has the largest size, so the pivot is in bounds.
    let size = rows.lt(first).select(-1, size.is_nan().select(f64::INFINITY, size));
    let last = rows.like(column.extents()[1] as i64 - 1);
    let pivot = over_matrix(size.eq(over_matrix(size, Op::Max)).select(rows, last), Op::Min);
    let moved = exchange(rows, first, pivot);
    let head = column.take(1, pivot);
    let column = column.take(1, moved);
    let divides = rows.gt(first) & head.largest_part().ne(0);
    [column.except(divides, column / head), Tensor::integers(pivot), Tensor::integers(moved)]
}
