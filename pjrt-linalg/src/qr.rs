//! The QR factorisation, and the uses of its reflectors.

use crate::context::{blocks, require};
use crate::householder::{block_size, repays_blocks, unpack};
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Element, Result, Side, Transpose};

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::geqrf`](crate::Lapack::geqrf).
    pub(crate) fn geqrf(&self, m: usize, n: usize, a: &mut [T], tau: &mut [T]) -> Result {
        self.qr(Matrix::new(a, m, n)?, Matrix::new(tau, m.min(n), 1)?)
    }

    /// See [`Lapack::orgqr`](crate::Lapack::orgqr).
    pub(crate) fn orgqr(&self, m: usize, n: usize, a: &mut [T], tau: &[T]) -> Result {
        require(m >= n && n >= tau.len())?;
        self.form_q(Matrix::new(a, m, n)?, Matrix::read_only(tau, tau.len(), 1)?)
    }

    /// See [`Lapack::ormqr`](crate::Lapack::ormqr).
    #[allow(clippy::too_many_arguments)]
    pub(crate) fn ormqr(
        &self,
        side: Side,
        transpose: Transpose,
        m: usize,
        n: usize,
        a: &[T],
        tau: &[T],
        c: &mut [T],
    ) -> Result {
        let order = if side == Side::Left { m } else { n };
        let k = tau.len();
        require(k <= order && !(T::IS_COMPLEX && transpose == Transpose::Yes))?;
        let stored = Matrix::read_only(&a[..a.len().min(order.saturating_mul(k))], order, k)?;
        self.apply_q(side, transpose, stored, Matrix::read_only(tau, k, 1)?, Matrix::new(c, m, n)?)
    }

    /// Makes the reflector of the first column, and applies it to the others.
    pub(crate) fn eliminate_column(&self, a: Matrix<T>, tau: Matrix<T>) -> Result {
        tau.put(0, self.make_reflector(a.column(.., 0)));
        self.reflect(Side::Left, tau.at(0).conj(), a.column(.., 0), a.part(.., 1..))
    }

    pub(crate) fn qr(&self, a: Matrix<T>, tau: Matrix<T>) -> Result {
        let size = block_size(a.columns());
        for block in blocks(0..tau.rows(), size) {
            let rest = a.part(block.start.., block.start..);
            let k = block.len();
            let tau = tau.slice(block);
            if k == 1 || !repays_blocks(rest.rows(), rest.columns() - k) {
                self.check_stop()?;
                for j in 0..k {
                    self.eliminate_column(rest.part(j.., j..), tau.slice(j..))?;
                }
                continue;
            }
            self.qr(rest.part(.., ..k), tau)?;
            scratch!(v: T, rest.rows(), k);
            unpack(v, rest);
            self.reflect_block(Side::Left, Transpose::Adjoint, v, tau, rest.part(.., k..))?;
        }
        Ok(())
    }

    pub(crate) fn form_q(&self, a: Matrix<T>, tau: Matrix<T>) -> Result {
        a.part(..tau.rows(), tau.rows()..).fill(T::zero());
        a.part(tau.rows().., tau.rows()..).set_identity();
        for block in blocks(0..tau.rows(), block_size(a.columns())).rev() {
            let rest = a.part(block.start.., block.start..);
            if repays_blocks(rest.rows(), rest.columns() - block.len()) {
                scratch!(v: T, rest.rows(), block.len());
                unpack(v, rest);
                a.part(..block.start, block.clone()).fill(T::zero());
                rest.part(.., ..block.len()).set_identity();
                self.reflect_block(Side::Left, Transpose::No, v, tau.slice(block), rest)?;
                continue;
            }
            for j in block.rev() {
                let tau = tau.at(j);
                self.reflect(Side::Left, tau, a.column(j.., j), a.part(j.., j + 1..))?;
                a.column(..j, j).fill(T::zero());
                a.set(j, j, T::one() - tau);
                a.column(j + 1.., j).update(|value| -tau * value);
            }
        }
        Ok(())
    }

    /// The product of the reflectors that a reduction to Hessenberg or tridiagonal form left below the subdiagonal.
    pub(crate) fn form_shifted_q(&self, q: Matrix<T>, stored: Matrix<T>, tau: Matrix<T>) -> Result {
        for j in (1..q.columns()).rev() {
            q.column(j.., j).copy_from(stored.column(j.., j - 1));
        }
        q.row(0, ..).set_identity();
        q.column(.., 0).set_identity();
        self.form_q(q.part(1.., 1..), tau)
    }
}
