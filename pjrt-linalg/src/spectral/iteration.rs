//! Implicit QR iteration on a tridiagonal or bidiagonal matrix whose largest element is about 1 or less.

use super::{Diagonals, Givens, roundoff};
use crate::element::hypot;
use crate::matrix::Matrix;
use crate::{Context, Real, Result};

/// The sweeps allowed for each value, on average. Two or three are usual.
const MOST_SWEEPS: usize = 40;
/// After so many sweeps without a deflation, accuracy relative to the whole matrix has to do.
const PATIENCE: usize = 20;
/// An off-diagonal element below this is dropped, so that the product of two cannot underflow.
const FLOOR: f64 = 1e-150;
/// Columns up to this length are rotated by a plain loop.
const SCALAR: usize = 4;

/// The smaller singular value of `[f g; 0 h]`.
fn smaller_singular_value(f: f64, g: f64, h: f64) -> f64 {
    let larger = (hypot(f.abs() + h.abs(), g) + hypot(f.abs() - h.abs(), g)) / 2.0;
    (f / larger * h).abs()
}

impl<R: Real> Context<'_, R> {
    #[inline(always)]
    pub(super) fn rotate(&self, rotation: Givens, q: Matrix<R>, first: usize, second: usize) {
        let cosine = R::of(rotation.cosine);
        let sine = R::of(rotation.sine);
        if q.rows() > SCALAR {
            return self.kernels.rotate(cosine, sine, q.column(.., first), q.column(.., second));
        }
        for i in 0..q.rows() {
            let [x, y] = [q.get(i, first), q.get(i, second)];
            q.set(i, first, cosine * x + sine * y);
            q.set(i, second, cosine * y - sine * x);
        }
    }

    /// Leaves the eigenvalues in `d`, in no order, and multiplies `q` by the eigenvectors. Returns whether it converged.
    pub(super) fn tridiagonal_qr(&self, matrix: Diagonals, q: Matrix<R>) -> Result<bool> {
        let Diagonals { d, e } = matrix;
        let mut budget = MOST_SWEEPS * d.rows();
        let mut stalled = 0;
        let mut end = d.rows();
        let mut oriented_from = end;
        while end > 1 {
            let floor = if stalled < PATIENCE { FLOOR } else { roundoff::<R>() * matrix.block(0, end).largest() };
            let is_negligible = |i: usize| {
                e.at(i).abs() <= floor || e.at(i).powi(2) <= roundoff::<R>().powi(2) * (d.at(i) * d.at(i + 1)).abs()
            };
            let start = (1..end).rev().find(|&i| is_negligible(i - 1)).unwrap_or(0);
            if start > 0 {
                e.put(start - 1, 0.0);
            }
            let block = matrix.block(start, end);
            let q = q.part(.., start..end);
            if end - start <= 2 {
                if end - start == 2 {
                    self.diagonalise_pair(block, q);
                }
                end = start;
                stalled = 0;
                continue;
            }
            // A graded matrix keeps its small eigenvalues if the sweeps run towards its small end.
            if start < oriented_from && d.at(start).abs() < d.at(end - 1).abs() {
                block.reverse();
                q.reverse_columns();
            }
            oriented_from = oriented_from.min(start);
            if budget == 0 {
                return Ok(false);
            }
            budget -= 1;
            stalled += 1;
            self.check_stop()?;
            self.tridiagonal_sweep(block, q);
        }
        Ok(true)
    }

    fn diagonalise_pair(&self, Diagonals { d, e }: Diagonals, q: Matrix<R>) {
        let half_gap = (d.at(0) - d.at(1)) / 2.0;
        let far = half_gap + hypot(half_gap, e.at(0)).copysign(half_gap);
        let change = e.at(0) / far * e.at(0);
        d.put(0, d.at(0) + change);
        d.put(1, d.at(1) - change);
        self.rotate(Givens::new(far, e.at(0)), q, 0, 1);
    }

    fn tridiagonal_sweep(&self, Diagonals { d, e }: Diagonals, q: Matrix<R>) {
        let last = d.rows() - 1;
        let half_gap = (d.at(last - 1) - d.at(last)) / 2.0;
        let corner = e.at(last - 1);
        let wilkinson_shift = d.at(last) - corner / (half_gap + hypot(half_gap, corner).copysign(half_gap)) * corner;
        let mut lead = d.at(0) - wilkinson_shift;
        let mut previous = Givens { cosine: 1.0, sine: 1.0, length: 0.0 };
        let mut moved = 0.0;
        for i in 0..last {
            let coupling = previous.cosine * e.at(i);
            let rotation = Givens::new(lead, previous.sine * e.at(i));
            if i > 0 {
                e.put(i - 1, rotation.length);
            }
            let diagonal = d.at(i) - moved;
            let mixed = (d.at(i + 1) - diagonal) * rotation.sine + 2.0 * rotation.cosine * coupling;
            moved = rotation.sine * mixed;
            d.put(i, diagonal + moved);
            lead = rotation.cosine * mixed - coupling;
            self.rotate(rotation, q, i, i + 1);
            previous = rotation;
        }
        d.subtract(last, 0, moved);
        e.put(last - 1, lead);
    }

    /// Leaves the singular values in `d`, in no order, and multiplies `u` and `v` by the singular vectors. Returns
    /// whether it converged. Following Demmel and Kahan, small values keep their relative accuracy.
    pub(super) fn bidiagonal_qr(&self, matrix: Diagonals, u: Matrix<R>, v: Matrix<R>) -> Result<bool> {
        let Diagonals { d, e } = matrix;
        let n = d.rows();
        if e.rows() == n {
            // Chase the extra column's only element up and out of the matrix.
            let mut extra = e.at(n - 1);
            for i in (0..n).rev() {
                let rotation = Givens::new(d.at(i), extra);
                d.put(i, rotation.length);
                if i > 0 {
                    extra = -rotation.sine * e.at(i - 1);
                    e.put(i - 1, rotation.cosine * e.at(i - 1));
                }
                self.rotate(rotation, v, i, n);
            }
        }
        let tolerance = 4.0 * roundoff::<R>();
        let mut budget = MOST_SWEEPS * n;
        let mut stalled = 0;
        let mut end = n;
        let mut oriented_from = n;
        let mut is_upward = false;
        while end > 1 {
            let floor = if stalled < PATIENCE { f64::tiny() } else { tolerance * matrix.block(0, end).largest() };
            let start = (1..end).rev().find(|&i| e.at(i - 1).abs() <= floor).unwrap_or(0);
            if start > 0 {
                e.put(start - 1, 0.0);
            }
            if start + 1 == end {
                end = start;
                stalled = 0;
                continue;
            }
            if start < oriented_from {
                oriented_from = start;
                is_upward = d.at(start).abs() < d.at(end - 1).abs();
            }
            self.check_stop()?;
            // An upward sweep is a downward one on the matrix transposed and reversed.
            let block = matrix.block(start, end);
            let has_swept = if is_upward {
                block.reverse();
                let has_swept = bidiagonal_step(block, tolerance, |i, left, right| {
                    self.rotate(left, v, end - 1 - i, end - 2 - i);
                    self.rotate(right, u, end - 1 - i, end - 2 - i);
                });
                block.reverse();
                has_swept
            } else {
                bidiagonal_step(block, tolerance, |i, left, right| {
                    self.rotate(left, u, start + i, start + i + 1);
                    self.rotate(right, v, start + i, start + i + 1);
                })
            };
            if !has_swept {
                stalled = 0;
            } else if budget == 0 {
                return Ok(false);
            } else {
                budget -= 1;
                stalled += 1;
            }
        }
        for i in 0..n {
            if d.at(i).is_sign_negative() {
                d.put(i, -d.at(i));
                v.column(.., i).update(|value| -value);
            }
        }
        Ok(true)
    }
}

/// Zeroes a negligible element of an unreduced block, or else sweeps it. Returns whether it swept.
/// `record` takes each position with its rotations from the left and from the right.
#[inline(always)]
fn bidiagonal_step(block: Diagonals, tolerance: f64, record: impl Fn(usize, Givens, Givens)) -> bool {
    let Diagonals { d, e } = block;
    let last = d.rows() - 1;
    if e.at(last - 1).abs() <= tolerance * d.at(last).abs() {
        e.put(last - 1, 0.0);
        return false;
    }
    // The greatest of these sums is close to the norm of the inverse.
    let mut sum = d.at(0).abs().recip();
    let mut inverse_norm = sum;
    for i in 0..last {
        if e.at(i).abs() * sum <= tolerance {
            e.put(i, 0.0);
            return false;
        }
        sum = (1.0 + e.at(i).abs() * sum) * d.at(i + 1).abs().recip();
        inverse_norm = inverse_norm.max(sum);
    }

    // A shift costs absolute errors, so a block that is far from well conditioned is swept without one.
    let allowed_condition = 100.0 * d.rows() as f64 * tolerance / f64::EPSILON;
    if block.largest() * inverse_norm >= allowed_condition {
        let mut right = Givens { cosine: 1.0, sine: 0.0, length: 0.0 };
        let mut left = right;
        for i in 0..last {
            right = Givens::new(d.at(i) * right.cosine, e.at(i));
            if i > 0 {
                e.put(i - 1, left.sine * right.length);
            }
            left = Givens::new(left.cosine * right.length, d.at(i + 1) * right.sine);
            d.put(i, left.length);
            record(i, left, right);
        }
        let corner = d.at(last) * right.cosine;
        d.put(last, corner * left.cosine);
        e.put(last - 1, corner * left.sine);
        return true;
    }

    let shift = smaller_singular_value(d.at(last - 1), e.at(last - 1), d.at(last));
    let mut lead = (d.at(0).abs() - shift) * (d.at(0).signum() + shift / d.at(0));
    let mut bulge = e.at(0);
    for i in 0..last {
        let right = Givens::new(lead, bulge);
        if i > 0 {
            e.put(i - 1, right.length);
        }
        let above = right.cosine * e.at(i) - right.sine * d.at(i);
        let next = right.cosine * d.at(i + 1);
        let left = Givens::new(right.cosine * d.at(i) + right.sine * e.at(i), right.sine * d.at(i + 1));
        d.put(i, left.length);
        lead = left.cosine * above + left.sine * next;
        d.put(i + 1, left.cosine * next - left.sine * above);
        if i + 1 < last {
            bulge = left.sine * e.at(i + 1);
            e.put(i + 1, left.cosine * e.at(i + 1));
        }
        record(i, left, right);
    }
    e.put(last - 1, lead);
    true
}
