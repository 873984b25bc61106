//! The Cholesky factorisation, by recursive halving.

use num_traits::{Float, Zero};

use crate::kernels::Update;
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::trsm::{Triangular, halve};
use crate::{Context, Diagonal, Element, Result, Side, Triangle};

/// Matrices up to this order are factored a column at a time.
const LEAF: usize = 64;
/// Up to this order plain loops beat calls of the vector kernels.
const SCALAR: usize = 12;

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::potrf`](crate::Lapack::potrf).
    pub(crate) fn potrf(&self, triangle: Triangle, n: usize, a: &mut [T]) -> Result<i32> {
        let a = Matrix::new(a, n, n)?;
        if triangle == Triangle::Lower {
            return Ok(self.cholesky(a)? as i32);
        }
        scratch!(lower: T, n, n);
        lower.adjoint_from(a);
        let info = self.cholesky(lower)?;
        for j in 0..n {
            a.column(..=j, j).transpose_from(lower.row(j, ..=j), T::conj);
        }
        Ok(info as i32)
    }

    fn cholesky(&self, a: Matrix<T>) -> Result<usize> {
        let n = a.rows();
        if (1..=LEAF).contains(&n) && a.is_crowded() {
            scratch!(space: T, LEAF + LEAF / 8, n);
            let copy = space.slice(..n);
            copy.copy_from(a);
            let info = self.cholesky_leaf(copy);
            a.copy_from(copy);
            return Ok(info);
        }
        if n <= LEAF {
            return Ok(self.cholesky_leaf(a));
        }
        self.check_stop()?;
        let cut = halve(n, LEAF / 4);
        let first = a.part(..cut, ..cut);
        let below = a.part(cut.., ..cut);
        let rest = a.part(cut.., cut..);
        let info = self.cholesky(first)?;
        if info > 0 {
            return Ok(info);
        }
        let factor = Triangular { matrix: first.adjoint(), triangle: Triangle::Upper, diagonal: Diagonal::NonUnit };
        self.solve(Side::Right, factor, below)?;
        self.gemm(Update::AddToLower, rest, -T::one(), below.plain(), below.adjoint())?;
        let info = self.cholesky(rest)?;
        Ok(if info > 0 { cut + info } else { 0 })
    }

    fn cholesky_leaf(&self, a: Matrix<T>) -> usize {
        let n = a.rows();
        for j in 0..n {
            if n <= SCALAR {
                for i in j..n {
                    let mut sum = a.get(i, j);
                    for k in 0..j {
                        sum -= a.get(i, k) * a.get(j, k).conj();
                    }
                    a.set(i, j, sum);
                }
            } else {
                self.kernels.gemv(-T::one(), a.part(j.., ..j), a.row(j, ..j).adjoint(), a.column(j.., j));
            }
            let pivot = a.get(j, j).re();
            if !(pivot > Zero::zero() && pivot.is_finite()) {
                return j + 1;
            }
            let root = pivot.sqrt();
            let inverse = root.recip();
            a.set(j, j, T::from_real(root));
            a.column(j + 1.., j).update(|value| value.times(inverse));
        }
        0
    }
}
