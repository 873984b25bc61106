//! Dense linear algebra: a library step where the backend takes one, and else loops around matrix products.
//!
//! `problem.rs` chooses between the two. The expansions take `[batch, rows, columns]` tensors with `F32` or `F64` parts,
//! in which a vector is one column.

mod calls;
mod guards;
mod householder;
mod jacobi;
mod lu;
mod matrix;
mod panels;
mod problem;
mod settings;
mod step;
mod svd;
mod triangular;
mod tridiagonal;

pub use calls::custom_call;
use pjrt_core::Result;

use super::tensor::Tensor;
use crate::plan::{Routine, TriangularSystem};

/// StableHLO's op: the other triangle is zero, and a failure gives a triangle of NaN.
pub fn cholesky(a: Tensor<'_>, lower: bool) -> Result<Vec<Tensor<'_>>> {
    let results = problem::solve(Routine::Cholesky { lower }, &[Tensor::of(a.wide(), a.im)])?;
    let dims = a.dims();
    let batch: Vec<usize> = (0..dims.len() - 2).collect();
    let fails = results[1].re.ne(0).broadcast(&dims, &batch);
    let factor = results[0].map(|part| fails.select(f64::NAN, part));
    Ok(vec![factor.zero_where(a.is_outside_triangle(lower)).convert(a.element)])
}

pub fn triangular_solve<'g>(a: Tensor<'g>, b: Tensor<'g>, system: TriangularSystem) -> Result<Vec<Tensor<'g>>> {
    problem::solve(Routine::TriangularSolve(system), &[a, b])
}
