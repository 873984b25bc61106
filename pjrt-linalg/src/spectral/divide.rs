//! Divide and conquer for a tridiagonal or bidiagonal matrix.
//!
//! The vectors start as the identity. Each function leaves the values in `d`, in no order, and returns whether every
//! iteration converged.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::atomic::{AtomicBool, Ordering};

use super::merge::{Merge, Problem};
use super::{Diagonals, Givens};
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Real, Result};

/// Matrices up to this order are solved by QR iteration.
const LEAF: usize = 16;
/// Up to this order each half has one thread. Above it the halves take turns, and their merges use all threads.
const PARALLEL_HALVES: usize = 512;
/// Solving takes about as long as so many multiply-adds of a matmul for each element of the vectors.
const ELEMENT_COST: usize = 400;

impl<R: Real> Context<'_, R> {
    fn solve_halves(&self, n: usize, solve: &(dyn Fn(&Self, usize) -> Result<bool> + Sync)) -> Result<bool> {
        let has_converged = AtomicBool::new(true);
        let work = if n <= PARALLEL_HALVES { ELEMENT_COST * n * n } else { 0 };
        self.run(2, work, &|context, half| {
            has_converged.fetch_and(solve(context, half)?, Ordering::Relaxed);
            Ok(())
        })?;
        Ok(has_converged.into_inner())
    }

    pub(super) fn divide_tridiagonal(&self, matrix: Diagonals, q: Matrix<R>) -> Result<bool> {
        let Diagonals { d, e } = matrix;
        let n = d.rows();
        if n <= LEAF {
            return self.tridiagonal_qr(matrix, q);
        }
        let cut = n / 2;
        let link = e.at(cut - 1);
        d.subtract(cut - 1, 0, link.abs());
        d.subtract(cut, 0, link.abs());
        let has_converged = self.solve_halves(n, &|context, half| {
            let rows = if half == 0 { 0..cut } else { cut..n };
            context.divide_tridiagonal(matrix.block(rows.start, rows.end), q.part(rows.clone(), rows))
        })?;
        scratch!(z: f64, n, 1);
        for j in 0..n {
            z.put(
                j,
                FRAC_1_SQRT_2 * if j < cut { q.get(cut - 1, j).wide() } else { link.signum() * q.get(cut, j).wide() },
            );
        }
        self.merge(Merge { d, z, problem: Problem::Eigenvalues { rho: 2.0 * link.abs() }, v: q, cut })?;
        Ok(has_converged)
    }

    /// If the matrix has an extra column, the last column of `v` spans its null space.
    pub(super) fn divide_bidiagonal(&self, matrix: Diagonals, u: Matrix<R>, v: Matrix<R>) -> Result<bool> {
        let Diagonals { d, e } = matrix;
        let n = d.rows();
        if n <= LEAF {
            return self.bidiagonal_qr(matrix, u, v);
        }
        // The middle row is taken out, which leaves the first half with an extra column.
        let middle = n / 2;
        let cut = middle + 1;
        let has_converged = self.solve_halves(n, &|context, half| {
            if half == 0 {
                let first = Diagonals { d: d.slice(..middle), e: e.slice(..middle) };
                context.divide_bidiagonal(first, u.part(..middle, ..middle), v.part(..cut, ..cut))
            } else {
                let second = Diagonals { d: d.slice(cut..), e: e.slice(cut..) };
                context.divide_bidiagonal(second, u.part(cut.., cut..), v.part(cut.., cut..))
            }
        })?;
        scratch!(z: f64, v.columns(), 1);
        for j in 0..v.columns() {
            z.put(
                j,
                if j < cut { d.at(middle) * v.get(middle, j).wide() } else { e.at(middle) * v.get(cut, j).wide() },
            );
        }
        if v.columns() > n {
            let rotation = Givens::new(z.at(middle), z.at(n));
            z.put(middle, rotation.length);
            self.rotate(rotation, v, middle, n);
        }
        d.put(middle, 0.0);
        self.merge(Merge { d, z: z.slice(..n), problem: Problem::SingularValues { u }, v, cut })?;
        Ok(has_converged)
    }
}
