//! The diagonal blocks of a Schur form: their eigenvalues, their standard form, and the exchange of two.

use num_complex::Complex;
use num_traits::{Float, One, Zero};

use super::Schur;
use crate::element::hypot;
use crate::matrix::Matrix;
use crate::scaling::largest;
use crate::{Context, Element, Real, Result, Side};

/// The order, 1 or 2, of the diagonal block whose last row is `end - 1`.
pub fn block_order_before<T: Element>(t: Matrix<T>, end: usize) -> usize {
    if end >= 2 && !t.get(end - 1, end - 2).is_zero() { 2 } else { 1 }
}

/// The eigenvalue at a place on the diagonal of a standard Schur form.
pub fn eigenvalue<T: Element>(t: Matrix<T>, k: usize) -> Complex<T::Real> {
    let imaginary = |first: usize| t.get(first, first + 1).abs1().sqrt() * t.get(first + 1, first).abs1().sqrt();
    if block_order_before(t, k + 1) == 2 {
        Complex::new(t.get(k, k).re(), -imaginary(k - 1))
    } else if k + 1 < t.rows() && block_order_before(t, k + 2) == 2 {
        Complex::new(t.get(k, k).re(), imaginary(k))
    } else {
        t.get(k, k).to_complex()
    }
}

/// For `[a b; c d]` with `c ≠ 0`: the eigenvalue farther from `d`, less `d`.
fn far_offset<T: Element>(block: Matrix<T>) -> Complex<T::Real> {
    let half_gap = (block.get(0, 0) - block.get(1, 1)).times(Real::of(0.5));
    let mean = block.get(0, 1).abs1().sqrt() * block.get(1, 0).abs1().sqrt();
    let scale = half_gap.abs1().max(mean);
    if scale.is_zero() {
        return Complex::zero();
    }
    let square =
        half_gap.over(scale) * half_gap.over(scale) + (block.get(0, 1).over(scale) * block.get(1, 0)).over(scale);
    let larger = ((square.modulus() + square.re().abs()) * Real::of(0.5)).sqrt();
    let smaller = if larger.is_zero() { larger } else { square.im() / (larger + larger) };
    let root = if square.re() >= Zero::zero() { Complex::new(larger, smaller) } else { Complex::new(smaller, larger) };
    let is_opposed = (half_gap.to_complex().conj() * root).re < Zero::zero();
    half_gap.to_complex() + root.times(if is_opposed { -scale } else { scale })
}

/// The eigenvalues of a 2 × 2 block with a nonzero subdiagonal. The second is the nearer to its last element.
pub fn eigenvalues_of_pair<T: Element>(block: Matrix<T>) -> [Complex<T::Real>; 2] {
    let [b, c, d] = [block.get(0, 1), block.get(1, 0), block.get(1, 1)].map(T::to_complex);
    let offset = far_offset(block);
    let far = d + offset;
    if offset.is_zero() || (!T::IS_COMPLEX && !offset.im.is_zero()) {
        return [far, if T::IS_COMPLEX { far } else { far.conj() }];
    }
    [far, d - b.divide(offset) * c]
}

impl<T: Element> Schur<'_, T> {
    /// The similarity by the rotation of rows and columns `k` and `k + 1` whose first column is along `[x, y]`.
    fn rotate(self, k: usize, x: T, y: T) {
        let scale = x.abs1().max(y.abs1());
        if scale.is_zero() {
            return;
        }
        let length = (x.over(scale).abs2() + y.over(scale).abs2()).sqrt();
        let [c, s] = [x, y].map(|value| value.over(scale).over(length));
        let reach = self.reach(&(k..k + 2));
        let rows = self.h.part(k..k + 2, k..reach.end);
        for j in 0..rows.columns() {
            let [x, y] = [rows.get(0, j), rows.get(1, j)];
            rows.set(0, j, c.conj() * x + s.conj() * y);
            rows.set(1, j, c * y - s * x);
        }
        for columns in [self.h.part(reach.start..k + 2, k..k + 2), self.z.part(.., k..k + 2)] {
            for i in 0..columns.rows() {
                let [x, y] = [columns.get(i, 0), columns.get(i, 1)];
                columns.set(i, 0, c * x + s * y);
                columns.set(i, 1, c.conj() * y - s.conj() * x);
            }
        }
    }

    /// Makes the 2 × 2 block at `k` triangular or, if it is real with complex eigenvalues, gives it an equal diagonal.
    pub(super) fn standardise(self, k: usize) {
        let block = self.h.part(k..k + 2, k..k + 2);
        if block.get(1, 0).is_zero() {
            return;
        }
        if !T::IS_COMPLEX && !far_offset(block).im.is_zero() {
            let gap = (block.get(0, 0) - block.get(1, 1)).re();
            if !gap.is_zero() {
                let sum = (block.get(0, 1) + block.get(1, 0)).re();
                let mean = (block.get(0, 0) + block.get(1, 1)).times(Real::of(0.5));
                self.rotate(k, T::from_real(sum + hypot(sum, gap).copysign(sum)), T::from_real(-gap));
                block.set(0, 0, mean);
                block.set(1, 1, mean);
            }
            // Rounding can make a nearly double pair real.
            if block.get(1, 0).is_zero() || !far_offset(block).im.is_zero() {
                return;
            }
        }
        let narrow = |value: Complex<T::Real>| T::from_parts(value.re, value.im);
        let [far, near] = eigenvalues_of_pair(block);
        self.rotate(k, narrow(far_offset(block)), block.get(1, 0));
        block.set(0, 0, narrow(far));
        block.set(1, 0, T::zero());
        block.set(1, 1, narrow(near));
    }
}

/// Solves `A X - X B = C` for the block `[A C; 0 B]`, where `A` has order `p`, by complete pivoting. `X` is returned
/// column by column. Pivots are raised to `floor`.
fn solve_sylvester<T: Element>(block: Matrix<T>, p: usize, floor: T::Real) -> [T; 4] {
    let q = block.rows() - p;
    let n = p * q;
    let mut system = [[T::zero(); 5]; 4];
    for j in 0..q {
        for i in 0..p {
            let equation = &mut system[i + p * j];
            for k in 0..p {
                equation[k + p * j] += block.get(i, k);
            }
            for k in 0..q {
                equation[i + p * k] -= block.get(p + k, p + j);
            }
            equation[4] = block.get(i, p + j);
        }
    }
    let mut unknowns = [0, 1, 2, 3];
    for step in 0..n {
        let [mut row, mut column] = [step, step];
        for i in step..n {
            for j in step..n {
                if system[i][j].abs1() > system[row][column].abs1() {
                    [row, column] = [i, j];
                }
            }
        }
        system.swap(step, row);
        unknowns.swap(step, column);
        for equation in &mut system {
            equation.swap(step, column);
        }
        if system[step][step].abs1() < floor {
            system[step][step] = T::from_real(floor);
        }
        let pivot_row = system[step];
        for equation in &mut system[step + 1..n] {
            let factor = equation[step].divide(pivot_row[step]);
            for (value, above) in equation.iter_mut().zip(pivot_row) {
                *value -= factor * above;
            }
        }
    }
    let mut x = [T::zero(); 4];
    for step in (0..n).rev() {
        let rest = (step + 1..n).fold(system[step][4], |rest, j| rest - system[step][j] * x[unknowns[j]]);
        x[unknowns[step]] = rest.divide(system[step][step]);
    }
    x
}

impl<T: Element> Context<'_, T> {
    /// Exchanges the block of order `p` at `k` with the next, of order `q`, by Bai and Demmel's method. Returns false,
    /// and changes nothing, if their eigenvalues are too close for that to be stable.
    pub(super) fn exchange_blocks(&self, schur: Schur<T>, k: usize, p: usize, q: usize) -> Result<bool> {
        let Schur { h, z, .. } = schur;
        let n = p + q;
        let block = h.part(k..k + n, k..k + n);
        if n == 2 {
            let [first, second] = [block.get(0, 0), block.get(1, 1)];
            schur.rotate(k, block.get(0, 1), second - first);
            block.set(0, 0, second);
            block.set(1, 0, T::zero());
            block.set(1, 1, first);
            return Ok(true);
        }
        let floor = (T::Real::epsilon() * largest(block).unwrap_or(One::one())).max(Real::tiny());
        let x = solve_sylvester(block, p, floor);

        // The columns of `[-X; I]` span the second block's invariant subspace.
        let mut space = [T::zero(); 4 * 7];
        let space = Matrix::new(&mut space, 4, 7)?;
        let trial = space.part(..n, ..n);
        let basis = space.part(..n, 4..4 + q);
        let tau = space.column(..q, 6);
        for j in 0..q {
            for i in 0..p {
                basis.set(i, j, -x[i + p * j]);
            }
            basis.set(p + j, j, T::one());
        }
        self.qr(basis, tau)?;
        let transform = |rows: Matrix<T>, columns: &[Matrix<T>]| -> Result {
            for j in 0..q {
                self.reflect(Side::Left, tau.at(j).conj(), basis.column(j.., j), rows.slice(j..))?;
                for columns in columns {
                    self.reflect(Side::Right, tau.at(j), basis.column(j.., j), columns.part(.., j..))?;
                }
            }
            Ok(())
        };
        trial.copy_from(block);
        transform(trial, &[trial])?;
        if !largest(trial.part(q.., ..q)).is_some_and(|left_over| left_over <= floor * Real::of(10.0)) {
            return Ok(false);
        }
        transform(h.part(k..k + n, k + n..), &[h.part(..k, k..k + n), z.part(.., k..k + n)])?;
        block.copy_from(trial);
        block.part(q.., ..q).fill(T::zero());
        if q == 2 {
            schur.standardise(k);
        }
        if p == 2 {
            schur.standardise(k + q);
        }
        Ok(true)
    }
}
