//! Forward substitution and Cholesky's factorisation. Both subtract all finished rows from a panel with one product,
//! and then treat its diagonal block as a smaller problem.

use pjrt_core::Result;

use super::matrix::first_where;
use super::panels::runs;
use crate::lower::tensor::Tensor;
use crate::plan::TriangularSystem;

/// A system with the matrix on the right is the transpose of one with it on the left, and an upper triangle is a lower
/// one read backwards.
pub fn solve_system<'g>(a: Tensor<'g>, b: Tensor<'g>, system: TriangularSystem) -> Result<Tensor<'g>> {
    let transposed = system.transposes == system.left;
    let is_upper = system.lower == transposed;
    let flip = |x: Tensor<'g>, dims: &[usize]| x.map(|part| if is_upper { part.reverse(dims) } else { part });
    let a = if system.conjugates { a.conj() } else { a }.transposed_if(transposed);
    let x = solve(flip(a, &[1, 2]), flip(b.transposed_if(!system.left), &[1]), system.unit_diagonal)?;
    Ok(flip(x, &[1]).transposed_if(!system.left))
}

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

/// The upper triangle `u` with `uᴴ × u = a`, and the first step that fails. Only the upper triangle of `a` is read.
pub fn cholesky(a: Tensor<'_>) -> Result<[Tensor<'_>; 2]> {
    let root = factor(a)?;
    let diagonal = root.diagonal().re;
    Ok([root, first_where(!(diagonal.gt(0) & diagonal.lt(f64::INFINITY)))])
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
