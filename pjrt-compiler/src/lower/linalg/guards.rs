//! LAPACK's behaviour on hard input, around the steps of a library that does not promise it, such as cuSOLVER.
//!
//! An iteration gets only finite matrices, and every routine that forms squares gets numbers whose squares are in range.
//! Scaling by a power of two is exact, and a matrix of ordinary size is not scaled at all.

use super::matrix::{first_where, over_matrix};
use super::step;
use crate::graph::Value;
use crate::lower::tensor::Tensor;
use crate::plan::{LibraryOp, Linalg, Op, Routine, Scalar};

/// `None` if the backend declines.
pub fn step<'g>(op: Linalg, operands: &[Tensor<'g>]) -> Option<Vec<Tensor<'g>>> {
    let a = operands[0];
    match op.routine {
        Routine::TriangularSolve(_) => step::step(op, operands),
        Routine::Svd(_) if op.rows < op.columns => {
            let tall = step(Linalg { rows: op.columns, columns: op.rows, ..op }, &[a.adjoint()])?;
            Some(vec![a, tall[1], tall[3].adjoint(), tall[2].adjoint(), tall[4]])
        }
        _ if !a.re.graph.has_library_step(&LibraryOp::Linalg(op)) => None,
        Routine::Cholesky { .. } => cholesky(op, a),
        Routine::Qr => qr(op, a),
        Routine::Tridiagonal { lower } => tridiagonal(op, a, lower),
        Routine::Eigh { lower } => iteration(op, hermitian_part(a, lower)),
        Routine::Svd(_) | Routine::Eig { .. } => iteration(op, a),
        _ => step::step(op, operands),
    }
}

/// What of a Hermitian matrix is read: one triangle, with a real diagonal.
fn hermitian_part(a: Tensor<'_>, lower: bool) -> Tensor<'_> {
    let triangle = a.zero_where(a.is_outside_triangle(lower));
    triangle.except(a.rows().eq(a.columns()), Tensor::of(a.re, None))
}

/// The power of two nearest to 1 that brings `largest` into a range in which sums of squares are safe. It is infinite
/// if `largest` is not finite.
fn divisor(largest: Value<'_>) -> Value<'_> {
    let is_single = largest.scalar() == Scalar::F32;
    let least_normal = if is_single { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let bound = 2f64.powi(if is_single { 30 } else { 250 });
    let exponent = largest.max(least_normal).bits() & largest.like(f64::INFINITY).bits();
    let magnitude = exponent.bitcast(largest.scalar());
    magnitude / magnitude.max(1.0 / bound).min(bound)
}

/// A library may carry a NaN through without reporting it.
fn cholesky<'g>(op: Linalg, a: Tensor<'g>) -> Option<Vec<Tensor<'g>>> {
    let results = step::step(op, &[a])?;
    let diagonal = results[0].diagonal();
    let is_sound = diagonal.re.gt(0) & diagonal.re.lt(f64::INFINITY);
    Some(vec![results[0], first_where(!is_sound | (diagonal.rows() + 1).eq(results[1].re))])
}

/// Scaling a column scales the same column of `R`, and changes no reflector.
fn qr<'g>(op: Linalg, a: Tensor<'g>) -> Option<Vec<Tensor<'g>>> {
    let unit = divisor(a.transposed().largest_part().reduce(Op::Max, 2).with_unit(1));
    let results = step::step(op, &[a.map(|part| part / unit)])?;
    Some(vec![results[0].except(a.rows().le(a.columns()), results[0].scale(unit)), results[1]])
}

fn tridiagonal<'g>(op: Linalg, a: Tensor<'g>, lower: bool) -> Option<Vec<Tensor<'g>>> {
    let read = hermitian_part(a, lower);
    let unit = divisor(over_matrix(read.largest_part(), Op::Max));
    let results = step::step(op, &[read.map(|part| part / unit)])?;
    let is_in_band = (a.rows() - a.columns()).abs().le(1);
    let packed = results[0].except(is_in_band, results[0].scale(unit)).except(a.is_outside_triangle(lower), a);
    Some(vec![packed, results[1].scale(unit), results[2].scale(unit), results[3]])
}

/// The second result is the values, and the last is `info`. After a failure that is 1, and all others are NaN.
fn iteration<'g>(op: Linalg, a: Tensor<'g>) -> Option<Vec<Tensor<'g>>> {
    let unit = divisor(over_matrix(a.largest_part(), Op::Max));
    let mut results = step::step(op, &[a.map(|part| part / unit).zero_where(unit.is_infinite())])?;
    let fails = unit.is_infinite() | results.pop()?.re.ne(0);
    results[1] = results[1].scale(unit);
    for result in &mut results {
        *result = result.map(|part| fails.select(f64::NAN, part));
    }
    results.push(Tensor::integers(fails.convert(Scalar::I32)));
    Some(results)
}
