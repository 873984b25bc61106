//! Eigenvalues and eigenvectors of a Hermitian matrix.

use super::{Diagonals, sort};
use crate::matrix::Matrix;
use crate::scaling::{nan, scale_into_range};
use crate::scratch::scratch;
use crate::{Context, Element, Real, Result, Side, Transpose, Triangle};

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::syevd`](crate::Lapack::syevd).
    pub(crate) fn syevd(
        &self,
        wants_vectors: bool,
        triangle: Triangle,
        n: usize,
        a: &mut [T],
        w: &mut [T::Real],
    ) -> Result<i32> {
        let a = Matrix::new(a, n, n)?;
        let w = Matrix::new(w, n, 1)?;
        if n == 0 || self.eigh(wants_vectors, triangle, a, w)? {
            return Ok(0);
        }
        a.fill(nan());
        w.fill(nan());
        Ok(1)
    }

    fn eigh(&self, wants_vectors: bool, triangle: Triangle, a: Matrix<T>, w: Matrix<T::Real>) -> Result<bool> {
        let n = a.rows();
        scratch!(space: T, n, n + 1);
        let lower = space.part(.., ..n);
        let tau = space.column(..n - 1, n);
        match triangle {
            Triangle::Lower => lower.copy_from(a),
            Triangle::Upper => lower.adjoint_from(a),
        }
        for j in 0..n {
            lower.column(..j, j).fill(T::zero());
            lower.set(j, j, T::from_real(lower.get(j, j).re()));
        }
        let Some(factor) = scale_into_range(lower) else { return Ok(false) };
        self.tridiagonalise(lower, tau)?;

        scratch!(diagonals: f64, n, 2);
        let matrix = Diagonals { d: diagonals.column(.., 0), e: diagonals.column(..n - 1, 1) };
        for j in 0..n {
            matrix.d.put(j, lower.get(j, j).re().wide());
            if j + 1 < n {
                matrix.e.put(j, lower.get(j + 1, j).re().wide());
            }
        }
        let scale = matrix.normalise();
        let real = self.with_type::<T::Real>();
        scratch!(q: T::Real, if wants_vectors { n } else { 0 }, n);
        q.set_identity();
        let has_converged =
            if wants_vectors { real.divide_tridiagonal(matrix, q)? } else { real.tridiagonal_qr(matrix, q)? };
        sort(matrix.d, &[q], |a, b| a < b);
        w.map_from(matrix.d, |value| Real::of(value * scale / factor.wide()));
        if wants_vectors {
            a.map_from(q, T::from_real);
            self.apply_q(Side::Left, Transpose::No, lower.part(1.., ..n - 1), tau, a.slice(1..))?;
        }
        Ok(has_converged)
    }
}
