//! The QR factorisation with column pivoting.

use num_traits::{Float, One, Zero};

use crate::context::require;
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Element, Result, Side, Transpose};

const BLOCK: usize = 24;
/// What is left of the matrix is updated after every reflector once it has no more bytes or columns than these.
const UNBLOCKED_BYTES: usize = 128 << 10;
const UNBLOCKED_COLUMNS: usize = 2 * BLOCK;

/// A matrix, and the norms of what is left of each column.
struct Pivoting<'a, T: Element> {
    a: Matrix<'a, T>,
    pivots: &'a mut [i32],
    /// Row 0 is updated step by step. Row 1 is as last computed in full, or negative if that is due again.
    norms: Matrix<'a, T::Real>,
}

impl<T: Element> Pivoting<'_, T> {
    /// Brings the longest remaining column to `step`, and returns where it was.
    fn choose(&mut self, step: usize) -> usize {
        let norms = self.norms;
        let best =
            (step..norms.columns()).fold(step, |best, j| if norms.get(0, j) > norms.get(0, best) { j } else { best });
        self.a.swap_columns(step, best);
        norms.swap_columns(step, best);
        self.pivots.swap(step, best);
        best
    }

    /// Takes a finished row out of the norms. Returns whether one of them must be computed again.
    fn downdate(&self, step: usize) -> bool {
        let norms = self.norms;
        let mut is_due = false;
        for j in step + 1..norms.columns() {
            let norm = norms.get(0, j);
            if norm.is_zero() {
                continue;
            }
            let left = (T::Real::one() - self.a.get(step, j).over(norm).abs2()).max(Zero::zero());
            norms.set(0, j, norm * left.sqrt());
            // Drmač and Bujanović's test for an update that has lost too many digits.
            if left * (norm / norms.get(1, j)).abs2() <= T::Real::epsilon().sqrt() {
                norms.set(1, j, -T::Real::one());
                is_due = true;
            }
        }
        is_due
    }
}

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::geqp3`](crate::Lapack::geqp3).
    pub(crate) fn geqp3(&self, m: usize, n: usize, a: &mut [T], pivots: &mut [i32], tau: &mut [T]) -> Result {
        let a = Matrix::new(a, m, n)?;
        let tau = Matrix::new(tau, m.min(n), 1)?;
        require(pivots.len() == n && i32::try_from(n).is_ok())?;
        let mut fixed = 0;
        for j in 0..n {
            let is_fixed = pivots[j] != 0;
            pivots[j] = j as i32 + 1;
            if is_fixed {
                a.swap_columns(j, fixed);
                pivots.swap(j, fixed);
                fixed += 1;
            }
        }
        let mut step = fixed.min(m);
        self.qr(a.part(.., ..step), tau.slice(..step))?;
        self.apply_q(Side::Left, Transpose::Adjoint, a.part(.., ..step), tau.slice(..step), a.part(.., step..))?;

        scratch!(norms: T::Real, 2, n);
        norms.fill(-T::Real::one());
        let mut state = Pivoting { a, pivots, norms };
        while step < tau.rows() {
            self.check_stop()?;
            for j in step..n {
                if norms.get(1, j) < Zero::zero() {
                    norms.column(.., j).fill(self.norm(a.column(step.., j)));
                }
            }
            if tau.rows() - step > UNBLOCKED_COLUMNS && (m - step) * (n - step) * size_of::<T>() > UNBLOCKED_BYTES {
                step = self.pivoted_block(&mut state, step, tau)?;
            } else {
                state.choose(step);
                self.eliminate_column(a.part(step.., step..), tau.slice(step..))?;
                state.downdate(step);
                step += 1;
            }
        }
        Ok(())
    }

    /// Takes steps from `first` until the block is full or a norm is due, and returns the next step. The changes to
    /// the rest are kept as `-V Fᴴ`, and applied at the end.
    fn pivoted_block(&self, state: &mut Pivoting<T>, first: usize, tau: Matrix<T>) -> Result<usize> {
        let a = state.a;
        scratch!(f: T, a.columns(), BLOCK);
        scratch!(spare: T, a.columns(), 1);
        let mut step = first;
        let mut is_due = false;
        while step < first + BLOCK && !is_due {
            let done = step - first;
            f.part(.., ..done).swap_rows(step, state.choose(step));
            let earlier = a.part(step.., first..step);
            let v = a.column(step.., step);
            self.kernels.gemv(-T::one(), earlier, f.row(step, ..done).adjoint(), v);
            tau.put(step, self.make_reflector(v));
            let beta = v.at(0);
            v.put(0, T::one());

            let f = f.part(step + 1.., ..=done);
            let new = f.column(.., done);
            self.gemv_adjoint(a.part(step.., step + 1..), v, new)?;
            self.kernels.gemv_adjoint(earlier, v, spare.slice(..done));
            self.kernels.gemv(-T::one(), f.part(.., ..done), spare.slice(..done).plain(), new);
            self.kernels.scale(tau.at(step), new);

            let row = spare.slice(step + 1..);
            row.adjoint_from(a.row(step, step + 1..));
            self.kernels.gemv(-T::one(), f, a.row(step, first..=step).adjoint(), row);
            a.row(step, step + 1..).adjoint_from(row);
            v.put(0, beta);
            is_due = state.downdate(step);
            step += 1;
        }
        let v = a.part(step.., first..step);
        self.subtract_product(a.part(step.., step..), v.plain(), f.part(step.., ..step - first).adjoint())?;
        Ok(step)
    }
}
