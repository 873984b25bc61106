//! Eigenvalues and eigenvectors of a general matrix, from its Schur form.

use num_complex::Complex;
use num_traits::{Float, One, Zero};

use crate::balance::Permutation;
use crate::context::blocks;
use crate::matrix::Matrix;
use crate::scaling::{largest, nan, scale_into_range};
use crate::schur::{Schur, block_order_before, eigenvalue};
use crate::scratch::scratch;
use crate::{Context, Element, Real, Result, Side};

/// The eigenvectors in a task, and in a matmul with the Schur vectors.
const GROUP: usize = 48;

/// An eigenvector in the making: one column, or for a real type's conjugate pair its real and imaginary parts.
#[derive(Clone, Copy)]
struct Eigenvector<'a, T>(Matrix<'a, T>);

impl<T: Element> Eigenvector<'_, T> {
    fn at(self, i: usize) -> Complex<T::Real> {
        if self.0.columns() == 2 {
            Complex::new(self.0.get(i, 0).re(), self.0.get(i, 1).re())
        } else {
            self.0.at(i).to_complex()
        }
    }

    fn put(self, i: usize, value: Complex<T::Real>) {
        self.0.put(i, T::from_parts(value.re, value.im));
        if self.0.columns() == 2 {
            self.0.set(i, 1, T::from_real(value.im));
        }
    }

    /// Divides one element by a pivot of at least `floor`. If the quotient would be large, the whole vector is
    /// scaled down first, so that nothing overflows however defective the matrix is.
    fn divide(self, i: usize, pivot: Complex<T::Real>, floor: T::Real) {
        let pivot = if pivot.abs1() < floor { Complex::from_real(floor) } else { pivot };
        let value = self.at(i);
        if value.abs1() * T::Real::epsilon() <= pivot.abs1() {
            return self.put(i, value.divide(pivot));
        }
        let factor = pivot.abs1() / value.abs1();
        self.0.update(|element| element.times(factor));
        self.put(i, value.over(value.abs1()).divide(pivot.over(pivot.abs1())));
    }

    /// Solves for the elements `k` and `k + 1` with a 2 × 2 block less the eigenvalue, by complete pivoting.
    fn divide_by_block(self, k: usize, block: Matrix<T>, value: Complex<T::Real>, floor: T::Real) {
        let at = |i: usize, j: usize| block.get(i, j).to_complex() - if i == j { value } else { Complex::zero() };
        let [mut row, mut column] = [0, 0];
        for [i, j] in [[0, 1], [1, 0], [1, 1]] {
            if at(i, j).abs1() > at(row, column).abs1() {
                [row, column] = [i, j];
            }
        }
        let pivot = at(row, column);
        let factor = at(1 - row, column).divide(pivot);
        let [first, second] = [k + column, k + 1 - column];
        let [upper, lower] = [self.at(k + row), self.at(k + 1 - row)];
        self.put(first, upper);
        self.put(second, lower - factor * upper);
        self.divide(second, at(1 - row, 1 - column) - factor * at(row, 1 - column), floor);
        self.put(first, self.at(first) - at(row, 1 - column) * self.at(second));
        self.divide(first, pivot, floor);
    }
}

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::geev`](crate::Lapack::geev).
    pub(crate) fn geev(
        &self,
        n: usize,
        a: &mut [T],
        w: &mut [Complex<T::Real>],
        left: Option<&mut [Complex<T::Real>]>,
        right: Option<&mut [Complex<T::Real>]>,
    ) -> Result<i32> {
        let h = Matrix::new(a, n, n)?;
        let w = Matrix::new(w, n, 1)?;
        let left = left.map_or(Ok(Matrix::absent(n)), |left| Matrix::new(left, n, n))?;
        let right = right.map_or(Ok(Matrix::absent(n)), |right| Matrix::new(right, n, n))?;
        if self.eig(h, w, left, right)? {
            return Ok(0);
        }
        for result in [w, left, right] {
            result.fill(nan());
        }
        Ok(1)
    }

    fn eig(
        &self,
        h: Matrix<T>,
        w: Matrix<Complex<T::Real>>,
        left: Matrix<Complex<T::Real>>,
        right: Matrix<Complex<T::Real>>,
    ) -> Result<bool> {
        let n = h.rows();
        // Balancing comes before scaling, which could flush the small elements that it would raise. It needs only
        // that the norms are finite.
        let Some(largest) = largest(h) else { return Ok(false) };
        let headroom = if largest * T::Real::tiny() > One::one() { T::Real::epsilon() } else { One::one() };
        h.update(|value| value.times(headroom));
        let permutation = Permutation::isolate_eigenvalues(h)?;
        scratch!(factors: T::Real, n, 1);
        self.balance(h, permutation.active.clone(), factors)?;
        let Some(factor) = scale_into_range(h) else { return Ok(false) };

        let wants_form = !left.is_empty() || !right.is_empty();
        scratch!(z: T, if wants_form { n } else { 0 }, n);
        if !self.schur(Schur { h, z, wants_form }, permutation.active.clone())? {
            return Ok(false);
        }
        for k in 0..n {
            w.put(k, eigenvalue(h, k).over(factor).over(headroom));
        }
        for (side, vectors) in [(Side::Right, right), (Side::Left, left)] {
            if vectors.is_empty() {
                continue;
            }
            if side == Side::Left {
                // Left eigenvectors are right ones of the adjoint, which is upper triangular in reverse order.
                scratch!(adjoint: T, n, n);
                adjoint.adjoint_from(h);
                adjoint.reverse_columns();
                h.copy_from(adjoint);
                (0..n).for_each(|j| h.column(.., j).reverse_rows());
                z.reverse_columns();
                factors.update(Float::recip);
            }
            self.eigenvectors(h, z, factors, vectors)?;
            if side == Side::Left {
                vectors.reverse_columns();
            }
            permutation.undo(vectors);
        }
        Ok(true)
    }

    /// The normalised right eigenvectors of `D Z T Zᴴ D⁻¹`, where `D` has the `factors` on its diagonal.
    fn eigenvectors(
        &self,
        t: Matrix<T>,
        z: Matrix<T>,
        factors: Matrix<T::Real>,
        vectors: Matrix<Complex<T::Real>>,
    ) -> Result {
        let n = t.rows();
        let groups = blocks(0..n, GROUP).count();
        // A cut must not part a conjugate pair.
        let cut = |k: usize| if k >= n { n } else { k + block_order_before(t, k + 1) - 1 };
        let complex = self.with_type::<Complex<T::Real>>();
        self.run(groups, n * n * n, &|context, task| {
            let group = groups - 1 - task;
            let [first, last] = [cut(group * GROUP), cut((group + 1) * GROUP)];
            scratch!(x: T, last, last - first);
            scratch!(product: T, n, last - first);
            x.fill(T::zero());
            let mut end = last;
            while end > first {
                context.check_stop()?;
                let start = end - block_order_before(t, end);
                context.back_substitute(t, Eigenvector(x.part(..end, start - first..end - first)));
                end = start;
            }
            context.multiply(product, z.part(.., ..last).plain(), x.plain())?;
            end = last;
            while end > first {
                let start = end - block_order_before(t, end);
                let source = Eigenvector(product.part(.., start - first..end - first));
                let vector = vectors.column(.., start);
                for i in 0..n {
                    vector.put(i, source.at(i).times(factors.at(i)));
                }
                normalise(vector, complex.norm(vector), T::IS_COMPLEX || end - start == 2);
                if end - start == 2 {
                    vectors.column(.., start + 1).map_from(vector, Element::conj);
                }
                end = start;
            }
            Ok(())
        })
    }

    /// Finds the eigenvector of the diagonal block at which `x` ends: of a pair, the one for the first eigenvalue.
    fn back_substitute(&self, t: Matrix<T>, x: Eigenvector<T>) {
        let mut end = x.0.rows();
        let mut start = end - x.0.columns();
        let value = eigenvalue(t, start);
        let floor = (T::Real::epsilon() * value.abs1()).max(Real::tiny());
        x.put(start, Complex::one());
        if end - start == 2 {
            let [above, below] = [t.get(start, start + 1).re(), t.get(start + 1, start).re()];
            if above.abs() >= below.abs() {
                x.put(start + 1, Complex::new(Zero::zero(), value.im / above));
            } else {
                x.put(start, Complex::new(Zero::zero(), value.im / below));
                x.put(start + 1, Complex::one());
            }
        }
        while start > 0 {
            for part in 0..x.0.columns() {
                let known = x.0.column(start..end, part);
                self.kernels.gemv(-T::one(), t.part(..start, start..end), known.plain(), x.0.column(..start, part));
            }
            end = start;
            start = end - block_order_before(t, end);
            if end - start == 2 {
                x.divide_by_block(start, t.part(start..end, start..end), value, floor);
            } else {
                x.divide(start, t.get(start, start).to_complex() - value, floor);
            }
        }
        // Undoing the balancing multiplies by factors that are safe only for a vector of about this size.
        let largest = largest(x.0).unwrap_or(One::one());
        x.0.update(|element| element.over(largest));
    }
}

/// Divides by the norm and, if asked, turns the phase so that the largest element is real.
fn normalise<R: Real>(vector: Matrix<Complex<R>>, norm: R, turns: bool) {
    vector.update(|value| value.over(norm));
    if turns {
        let best =
            (0..vector.rows()).fold(0, |best, i| if vector.at(i).abs2() > vector.at(best).abs2() { i } else { best });
        let modulus = vector.at(best).modulus();
        let phase = vector.at(best).conj().over(modulus);
        vector.update(|value| value * phase);
        vector.put(best, Complex::from_real(modulus));
    }
}
