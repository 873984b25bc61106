//! The singular value decomposition.

use super::bidiagonal::Reduction;
use super::{Diagonals, roundoff, sort};
use crate::matrix::Matrix;
use crate::scaling::{nan, scale_into_range};
use crate::scratch::scratch;
use crate::{Context, Element, Real, Result, Side, Transpose};

/// Below so many elements a QR factorisation beforehand saves less than its own overhead.
const QR_FIRST_ELEMENTS: usize = 4096;
/// From this order, values without vectors are found sooner by bisection than by QR iteration.
const BISECTION: usize = 48;

/// Which singular vectors of an `m × n` matrix to compute, where `k = min(m, n)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SingularVectors {
    /// LAPACK's `A`: `u` is `m × m` and `vt` is `n × n`.
    Full,
    /// LAPACK's `S`: `u` is `m × k` and `vt` is `k × n`.
    Thin,
    /// LAPACK's `N`: `u` and `vt` are not touched, and may have any length.
    None,
}

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::gesdd`](crate::Lapack::gesdd).
    #[allow(clippy::too_many_arguments)]
    pub(crate) fn gesdd(
        &self,
        vectors: SingularVectors,
        m: usize,
        n: usize,
        a: &mut [T],
        s: &mut [T::Real],
        u: &mut [T],
        vt: &mut [T],
    ) -> Result<i32> {
        let k = m.min(n);
        let a = Matrix::new(a, m, n)?;
        let s = Matrix::new(s, k, 1)?;
        let [u, vt] = match vectors {
            SingularVectors::Full => [Matrix::new(u, m, m)?, Matrix::new(vt, n, n)?],
            SingularVectors::Thin => [Matrix::new(u, m, k)?, Matrix::new(vt, k, n)?],
            SingularVectors::None => [Matrix::absent(0); 2],
        };
        if k == 0 {
            if vectors == SingularVectors::Full {
                u.set_identity();
                vt.set_identity();
            }
            return Ok(0);
        }
        if let Some(factor) = scale_into_range(a) {
            scratch!(v: T, vt.columns(), vt.rows());
            let has_converged = if m >= n {
                self.tall_svd(a, s, u, v)?
            } else {
                scratch!(adjoint: T, n, m);
                self.copy_adjoint(adjoint, a);
                self.tall_svd(adjoint, s, v, u)?
            };
            if has_converged {
                self.copy_adjoint(vt, v);
                s.update(|value| value / factor);
                return Ok(0);
            }
        }
        s.fill(nan());
        u.fill(nan());
        vt.fill(nan());
        Ok(1)
    }

    /// `u` and `v` are empty if they are not wanted. Returns whether it converged.
    fn tall_svd(&self, a: Matrix<T>, s: Matrix<T::Real>, u: Matrix<T>, v: Matrix<T>) -> Result<bool> {
        let m = a.rows();
        let n = a.columns();
        u.set_identity();
        if m < 2 * n || m * n < QR_FIRST_ELEMENTS {
            return self.bidiagonal_svd(a, s, u, v);
        }
        scratch!(tau: T, n, 1);
        scratch!(r: T, n, n);
        self.qr(a, tau)?;
        r.copy_from(a.slice(..n));
        r.clear_below(0);
        let has_converged = self.bidiagonal_svd(r, s, if u.is_empty() { u } else { u.part(..n, ..n) }, v)?;
        self.apply_q(Side::Left, Transpose::No, a, tau, u)?;
        Ok(has_converged)
    }

    /// `u` starts as the identity.
    fn bidiagonal_svd(&self, a: Matrix<T>, s: Matrix<T::Real>, u: Matrix<T>, v: Matrix<T>) -> Result<bool> {
        let n = a.columns();
        scratch!(space: T, n, n + 1);
        scratch!(diagonals: f64, n, 2);
        let right = space.part(..n - 1, ..n - 1);
        let reduction =
            Reduction { left: a, left_tau: space.column(.., n), right, right_tau: space.column(..n - 1, n - 1) };
        let matrix = Diagonals { d: diagonals.column(.., 0), e: diagonals.column(..n - 1, 1) };
        self.bidiagonalise(reduction, matrix)?;
        let scale = matrix.normalise();

        let real = self.with_type::<T::Real>();
        let wants_vectors = !u.is_empty();
        scratch!(vectors: T::Real, if wants_vectors { n } else { 0 }, 2 * n);
        let inner_u = vectors.part(.., ..n);
        let inner_v = vectors.part(.., n..);
        inner_u.set_identity();
        inner_v.set_identity();
        let has_converged = if wants_vectors {
            real.divide_bidiagonal(matrix, inner_u, inner_v)?
        } else if n < BISECTION {
            real.bidiagonal_qr(matrix, inner_u, inner_v)?
        } else {
            self.with_type().bisect_singular_values(matrix, roundoff::<T::Real>() / 2.0)?;
            true
        };
        sort(matrix.d, &[inner_u, inner_v], |a, b| a > b);
        s.map_from(matrix.d, |value| Real::of(value * scale));
        if wants_vectors {
            u.part(..n, ..n).map_from(inner_u, T::from_real);
            v.map_from(inner_v, T::from_real);
            self.apply_q(Side::Left, Transpose::No, a, reduction.left_tau, u)?;
            self.apply_q(Side::Left, Transpose::No, right, reduction.right_tau, v.slice(1..))?;
        }
        Ok(has_converged)
    }
}
