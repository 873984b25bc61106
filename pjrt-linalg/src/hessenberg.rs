//! The reduction of a square matrix to upper Hessenberg form.

use std::ops::Range;

use crate::context::require;
use crate::householder::unpack;
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Element, Result, Side, Transpose};

const BLOCK: usize = 32;
/// The last so many columns are reduced one at a time.
const UNBLOCKED: usize = 96;

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::gehrd`](crate::Lapack::gehrd).
    pub(crate) fn gehrd(&self, n: usize, low: usize, high: usize, a: &mut [T], tau: &mut [T]) -> Result {
        require(1 <= low && low <= n.max(1) && low.min(n) <= high && high <= n)?;
        self.hessenberg(Matrix::new(a, n, n)?, low - 1..high, Matrix::new(tau, n.saturating_sub(1), 1)?)
    }

    pub(crate) fn hessenberg(&self, a: Matrix<T>, active: Range<usize>, tau: Matrix<T>) -> Result {
        tau.fill(T::zero());
        let Range { mut start, end } = active;
        while end - start > UNBLOCKED {
            self.hessenberg_block(a.slice(..end), start, tau.slice(start..))?;
            start += BLOCK;
        }
        for j in start..end.saturating_sub(1) {
            let v = a.column(j + 1..end, j);
            tau.put(j, self.make_reflector(v));
            self.reflect(Side::Right, tau.at(j), v, a.part(..end, j + 1..end))?;
            self.reflect(Side::Left, tau.at(j).conj(), v, a.part(j + 1..end, j + 1..))?;
        }
        Ok(())
    }

    /// Reduces a block of columns from `first`. With `Q = I - V T Vᴴ` it keeps `Y = A V T`, so that `A Q = A - Y Vᴴ`.
    fn hessenberg_block(&self, a: Matrix<T>, first: usize, tau: Matrix<T>) -> Result {
        let end = a.rows();
        let lower = a.part(first + 1.., first..);
        let m = lower.rows();
        scratch!(v: T, m, BLOCK);
        scratch!(y: T, m, BLOCK);
        scratch!(t: T, BLOCK, BLOCK);
        scratch!(pair: T, BLOCK, 2);
        for j in 0..BLOCK {
            self.check_stop()?;
            let column = lower.column(.., j);
            let overlaps = pair.column(..j, 0);
            if j > 0 {
                let weights = pair.column(..j, 1);
                self.kernels.gemv(-T::one(), y.part(.., ..j), v.row(j - 1, ..j).adjoint(), column);
                self.kernels.gemv_adjoint(v.part(.., ..j), column, overlaps);
                self.kernels.gemv_adjoint(t.part(..j, ..j), overlaps, weights);
                self.kernels.gemv(-T::one(), v.part(.., ..j), weights.plain(), column);
            }
            tau.put(j, self.make_reflector(column.slice(j..)));
            v.column(..j, j).fill(T::zero());
            let reflector = v.column(j.., j);
            unpack(reflector, column.slice(j..));
            self.kernels.gemv_adjoint(v.part(j.., ..j), reflector, overlaps);
            y.column(.., j).fill(T::zero());
            self.gemv(tau.at(j), lower.part(.., j + 1..=m), reflector.plain(), y.column(.., j))?;
            self.kernels.gemv(-tau.at(j), y.part(.., ..j), overlaps.plain(), y.column(.., j));
            self.extend_block_factor(t, j, tau.at(j), overlaps.plain());
        }
        self.apply_block(Side::Right, Transpose::No, v, t, a.part(..=first, first + 1..end))?;
        self.subtract_product(lower.part(.., BLOCK..=m), y.plain(), v.slice(BLOCK - 1..).adjoint())?;
        self.apply_block(Side::Left, Transpose::Adjoint, v, t, lower.part(.., BLOCK..))
    }
}
