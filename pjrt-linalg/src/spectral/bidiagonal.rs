//! The reduction of a tall or square matrix to real upper bidiagonal form, `B = Qᴴ A P`.

use super::Diagonals;
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Element, Real, Result, Side};

const BLOCK: usize = 16;
/// The last so many columns are reduced one at a time.
const UNBLOCKED: usize = 64;

/// The reflectors of `Q` and `P`, each below the diagonal of its matrix. Those diagonals are the diagonals of `B`.
#[derive(Clone, Copy)]
pub struct Reduction<'a, T> {
    /// It starts as `A`.
    pub left: Matrix<'a, T>,
    pub left_tau: Matrix<'a, T>,
    /// Square, and one smaller than `P`, whose first row and column are those of the identity.
    pub right: Matrix<'a, T>,
    pub right_tau: Matrix<'a, T>,
}

impl<T: Element> Reduction<'_, T> {
    fn after(self, steps: usize) -> Self {
        Self {
            left: self.left.part(steps.., steps..),
            left_tau: self.left_tau.slice(steps..),
            right: self.right.part(steps.., steps..),
            right_tau: self.right_tau.slice(steps..),
        }
    }
}

impl<T: Element> Context<'_, T> {
    pub(super) fn bidiagonalise(&self, reduction: Reduction<T>, Diagonals { d, e }: Diagonals) -> Result {
        let Reduction { left: a, left_tau, right, right_tau } = reduction;
        let n = a.columns();
        let mut first = 0;
        while n - first > UNBLOCKED {
            self.bidiagonalise_block(reduction.after(first))?;
            first += BLOCK;
        }
        for j in first..n {
            let u = a.column(j.., j);
            left_tau.put(j, self.make_reflector(u));
            if j + 1 < n {
                self.reflect(Side::Left, left_tau.at(j).conj(), u, a.part(j.., j + 1..))?;
                let v = right.column(j.., j);
                v.adjoint_from(a.row(j, j + 1..));
                right_tau.put(j, self.make_reflector(v));
                self.reflect(Side::Right, right_tau.at(j), v, a.part(j + 1.., j + 1..))?;
            }
        }
        for j in 0..n {
            d.put(j, a.get(j, j).re().wide());
            if j + 1 < n {
                e.put(j, right.get(j, j).re().wide());
            }
        }
        Ok(())
    }

    /// A left reflector `u` changes the rest by `-u yᴴ`, and a right one `v` by `-x vᴴ`. The changes are kept as
    /// `-P Qᴴ`, with `P = [u₀ x₀ u₁ x₁ …]` and `Q = [y₀ v₀ y₁ v₁ …]`, and applied at the end.
    fn bidiagonalise_block(&self, Reduction { left: a, left_tau, right, right_tau }: Reduction<T>) -> Result {
        scratch!(p: T, a.rows(), 2 * BLOCK);
        scratch!(q: T, a.columns(), 2 * BLOCK);
        scratch!(overlaps: T, 2 * BLOCK, 1);
        let minus_one = -T::one();
        for j in 0..BLOCK {
            self.check_stop()?;
            let done = 2 * j;
            let column = a.column(j.., j);
            self.kernels.gemv(minus_one, p.part(j.., ..done), q.row(j, ..done).adjoint(), column);
            left_tau.put(j, self.make_reflector(column));
            let u = p.column(j.., done);
            u.copy_from(column);
            u.put(0, T::one());
            let q = q.slice(j + 1..);
            let y = q.column(.., done);
            self.gemv_adjoint(a.part(j.., j + 1..), u, y)?;
            self.kernels.gemv_adjoint(p.part(j.., ..done), u, overlaps.slice(..done));
            self.kernels.gemv(minus_one, q.part(.., ..done), overlaps.slice(..done).plain(), y);
            self.kernels.scale(left_tau.at(j), y);

            let done = done + 1;
            let row = right.column(j.., j);
            row.adjoint_from(a.row(j, j + 1..));
            self.kernels.gemv(minus_one, q.part(.., ..done), p.row(j, ..done).adjoint(), row);
            let tau = self.make_reflector(row);
            right_tau.put(j, tau);
            let v = q.column(.., done);
            v.copy_from(row);
            v.put(0, T::one());
            let x = p.column(j + 1.., done);
            x.fill(T::zero());
            self.gemv(tau, a.part(j + 1.., j + 1..), v.plain(), x)?;
            self.kernels.gemv_adjoint(q.part(.., ..done), v, overlaps.slice(..done));
            self.kernels.gemv(-tau, p.part(j + 1.., ..done), overlaps.slice(..done).plain(), x);
        }
        self.subtract_product(a.part(BLOCK.., BLOCK..), p.slice(BLOCK..).plain(), q.slice(BLOCK..).adjoint())
    }
}
