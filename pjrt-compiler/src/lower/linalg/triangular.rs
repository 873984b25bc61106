//! Forward substitution and Cholesky's factorisation. Both subtract all finished rows from a panel with one product,
//! and then treat its diagonal block as a smaller problem.

use pjrt_core::Result;

use super::matrix::over_matrix;
use super::panels::runs;
use crate::lower::tensor::Tensor;
use crate::plan::Op;

/// The `x` with `a × x = b`. Only the lower triangle of `a` is read.
pub fn solve<'g>(a: Tensor<'g>, b: Tensor<'g>, unit_diagonal: bool) -> Result<Tensor<'g>> {
    let ([_, order, columns], zero) = (b.extents(), b.position(0));
    if order == 1 {
        return Ok(if unit_diagonal { b } else { b / a });
    }
    let mut x = b.zeros();
    for run in runs(order) {
        [x] = run.each([x], |at, [x]| {
            let left = a.block([at, zero], [run.width, run.last()]);
            let known = left.zero_where(left.columns().ge(at)).times(x.block([zero; 2], [run.last(), columns]));
            let rest = b.block([at, zero], [run.width, columns]) - known;
            Ok([x.with_block([at, zero], solve(a.block([at; 2], [run.width; 2]), rest, unit_diagonal)?)])
        })?;
    }
    Ok(x)
}

/// The upper triangle `u` with `uᴴ × u = a`, or a triangle of NaN. Only the upper triangle of `a` is read.
pub fn cholesky(a: Tensor<'_>) -> Result<Tensor<'_>> {
    let root = factor(a)?;
    let fails = !over_matrix(root.diagonal().gt(0), Op::And) & root.rows().le(root.columns());
    Ok(root.except(fails, a.map(|part| part.like(f64::NAN))))
}

fn factor(a: Tensor<'_>) -> Result<Tensor<'_>> {
    let (order, zero) = (a.extents()[1], a.position(0));
    if order == 1 {
        return Ok(Tensor::of(a.re.sqrt(), None));
    }
    let mut root = a.zeros();
    for run in runs(order) {
        let (start, columns) = (a.position(run.start), order - run.start);
        [root] = run.each([root], |at, [root]| {
            let above = root.block([zero, at], [run.last(), run.width]).adjoint();
            let known = above.times(root.block([zero, start], [run.last(), columns]));
            let (panel, within) = (a.block([at, start], [run.width, columns]) - known, at - start);
            let corner = factor(panel.block([zero, within], [run.width; 2]))?;
            let rows = solve(corner.adjoint(), panel, false)?.zero_where(panel.columns().lt(within));
            Ok([root.with_block([at, start], rows).with_block([at; 2], corner)])
        })?;
    }
    Ok(root)
}
