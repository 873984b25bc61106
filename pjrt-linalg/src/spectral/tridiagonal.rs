//! The reduction of a Hermitian matrix to real tridiagonal form.

use crate::context::require;
use crate::kernels::Update;
use crate::matmul::LEVEL2_COST;
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Element, Real, Result, Triangle};

/// Up to this order plain loops beat calls of the vector kernels.
const SCALAR: usize = 10;
/// A product with a vector is cut into one part for so many rows, up to the most parts. The parts are added at the end.
const PART_ROWS: usize = 192;
const MOST_PARTS: usize = 16;

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::sytrd`](crate::Lapack::sytrd).
    pub(crate) fn sytrd(
        &self,
        triangle: Triangle,
        n: usize,
        a: &mut [T],
        d: &mut [T::Real],
        e: &mut [T::Real],
        tau: &mut [T],
    ) -> Result {
        let a = Matrix::new(a, n, n)?;
        let tau = Matrix::new(tau, n.saturating_sub(1), 1)?;
        require(d.len() == n && e.len() == tau.rows())?;
        // LAPACK's upper form is its lower form with rows and columns in reverse order.
        let flip = || {
            if triangle == Triangle::Upper {
                a.reverse_columns();
                (0..n).for_each(|j| a.column(.., j).reverse_rows());
                tau.reverse_rows();
            }
        };
        flip();
        self.tridiagonalise(a, tau)?;
        flip();
        for (j, d) in d.iter_mut().enumerate() {
            *d = a.get(j, j).re();
        }
        for (j, e) in e.iter_mut().enumerate() {
            *e = if triangle == Triangle::Lower { a.get(j + 1, j).re() } else { a.get(j, j + 1).re() };
        }
        Ok(())
    }

    /// For the lower triangle. Each reflector `v` changes the rest by `-v wᴴ - w vᴴ`, for a vector `w`.
    pub(super) fn tridiagonalise(&self, a: Matrix<T>, tau: Matrix<T>) -> Result {
        let n = a.rows();
        let mut first = 0;
        while n - first > SCALAR {
            let size = match n - first {
                0..128 => 8,
                128..512 => 16,
                _ => 32,
            };
            self.tridiagonalise_block(a.part(first.., first..), tau.slice(first..first + size))?;
            first += size;
        }
        for j in first..n.saturating_sub(1) {
            let v = a.column(j + 1.., j);
            tau.put(j, self.make_reflector(v));
            reflect_both_sides(a.part(j + 1.., j + 1..), tau.at(j), v);
        }
        for j in 0..n {
            a.set(j, j, T::from_real(a.get(j, j).re()));
        }
        Ok(())
    }

    /// The changes are kept as `-P Qᴴ`, with `P = [v₀ w₀ v₁ w₁ …]` and `Q = [w₀ v₀ w₁ v₁ …]`, and applied at the end.
    fn tridiagonalise_block(&self, a: Matrix<T>, tau: Matrix<T>) -> Result {
        let n = a.rows();
        let size = tau.rows();
        scratch!(p: T, n, 2 * size);
        scratch!(q: T, n, 2 * size);
        scratch!(overlaps: T, 2 * size, 1);
        for j in 0..size {
            self.check_stop()?;
            let done = 2 * j;
            self.kernels.gemv(-T::one(), p.part(j.., ..done), q.row(j, ..done).adjoint(), a.column(j.., j));
            let factor = self.make_reflector(a.column(j + 1.., j));
            tau.put(j, factor);
            let p = p.slice(j + 1..);
            let q = q.slice(j + 1..);
            let v = p.column(.., done);
            let w = p.column(.., done + 1);
            v.copy_from(a.column(j + 1.., j));
            v.put(0, T::one());
            self.hermitian_product(a.part(j + 1.., j + 1..), v, w)?;
            self.kernels.gemv_adjoint(q.part(.., ..done), v, overlaps.slice(..done));
            self.kernels.gemv(-T::one(), p.part(.., ..done), overlaps.slice(..done).plain(), w);
            self.kernels.gemv_adjoint(w, v, overlaps.slice(..1));
            let along_v = factor.abs2() * overlaps.at(0).re() * Real::of(-0.5);
            let w_copy = q.column(.., done);
            for i in 0..v.rows() {
                w_copy.put(i, factor * w.at(i) + v.at(i).times(along_v));
            }
            w.copy_from(w_copy);
            q.column(.., done + 1).copy_from(v);
        }
        self.gemm(
            Update::AddToLower,
            a.part(size.., size..),
            -T::one(),
            p.slice(size..).plain(),
            q.slice(size..).adjoint(),
        )
    }

    /// `y = A x`, from the lower triangle.
    fn hermitian_product(&self, a: Matrix<T>, x: Matrix<T>, y: Matrix<T>) -> Result {
        let n = a.rows();
        y.fill(T::zero());
        let parts = (n / PART_ROWS).min(MOST_PARTS) & !1;
        if parts == 0 {
            self.kernels.hemv(a, x, y);
            return Ok(());
        }
        // The parts have equal areas.
        let cut = |part: usize| n - (n as f64 * (1.0 - part as f64 / parts as f64).sqrt()) as usize;
        scratch!(sums: T, n, parts);
        self.run(parts, LEVEL2_COST * n * n, &|context, part| {
            let first = cut(part);
            sums.column(.., part).fill(T::zero());
            context.kernels.hemv(a.part(first.., first..cut(part + 1)), x.slice(first..), sums.column(first.., part));
            Ok(())
        })?;
        for part in 0..parts {
            y.add_from(sums.column(.., part));
        }
        Ok(())
    }
}

/// `A = Hᴴ A H` on the lower triangle of a small matrix. The first element of `stored` stands for a one.
fn reflect_both_sides<T: Element>(a: Matrix<T>, tau: T, stored: Matrix<T>) {
    if tau.is_zero() {
        return;
    }
    let n = a.rows();
    let v = |i: usize| if i == 0 { T::one() } else { stored.at(i) };
    let mut w = [T::zero(); SCALAR];
    let mut overlap = T::zero();
    for j in 0..n {
        let mut sum = w[j] + v(j).times(a.get(j, j).re());
        for (i, w_i) in (j + 1..n).zip(&mut w[j + 1..]) {
            *w_i += a.get(i, j) * v(j);
            sum += a.get(i, j).conj() * v(i);
        }
        w[j] = tau * sum;
        overlap += sum.conj() * v(j);
    }
    let along_v = tau.abs2() * overlap.re() * Real::of(-0.5);
    for j in (0..n).rev() {
        w[j] += v(j).times(along_v);
        for (i, &w_i) in (j..n).zip(&w[j..]) {
            a.subtract(i, j, v(i) * w[j].conj() + w_i * v(j).conj());
        }
    }
}
