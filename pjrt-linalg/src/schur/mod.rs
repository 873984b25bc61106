//! The Schur form, by the QR algorithm with double shifts and aggressive early deflation.
//!
//! One algorithm serves real and complex types. They differ only in what becomes of a 2 × 2 block: a real one with
//! complex eigenvalues stays, with equal diagonal elements.

mod blocks;
mod deflation;
mod sweep;

use std::ops::Range;

pub use blocks::{block_order_before, eigenvalue};
use num_complex::Complex;
use num_traits::{Float, Zero};

use crate::balance::Permutation;
use crate::context::require;
use crate::matrix::Matrix;
use crate::scaling::{largest, nan, scale_into_range};
use crate::scratch::{Scratch, scratch};
use crate::{Context, Element, Real, Result};

/// The iterations allowed for each eigenvalue, on average. About two are usual.
const MOST_ITERATIONS: usize = 60;
/// After every so many iterations without a deflation, made-up shifts break a cycle.
const EXCEPTIONAL_PERIOD: usize = 10;
/// After so many iterations without a deflation, accuracy relative to the whole block has to do. Among elements of very
/// different sizes a bulge can vanish on its way down, and the stricter test is then never met.
const PATIENCE: usize = 4 * EXCEPTIONAL_PERIOD;
/// Blocks of at least this order use early deflation and many shifts at once.
const MULTISHIFT: usize = 100;
/// If early deflation finds this percentage of its window, it is tried again before any sweep.
const GOOD_YIELD: usize = 14;

/// The two shifts of a bulge. For a real type they are both real, or conjugate.
type Shifts<R> = [Complex<R>; 2];

/// A Hessenberg matrix on its way to Schur form.
#[derive(Clone, Copy)]
pub struct Schur<'a, T> {
    pub h: Matrix<'a, T>,
    /// It is multiplied by every transformation. It has no rows if it is not wanted.
    pub z: Matrix<'a, T>,
    /// If not, only the diagonal blocks of the result are right.
    pub wants_form: bool,
}

impl<T: Element> Schur<'_, T> {
    /// The rows and columns that a transformation of this block must update.
    fn reach(self, block: &Range<usize>) -> Range<usize> {
        if self.wants_form { 0..self.h.rows() } else { block.clone() }
    }

    /// Ahues and Tisseur's test of the subdiagonal element in row `k`.
    #[inline(always)]
    fn is_negligible(self, k: usize, floor: T::Real) -> bool {
        let h = self.h;
        let below = h.get(k, k - 1).abs1();
        let mut nearby = h.get(k - 1, k - 1).abs1() + h.get(k, k).abs1();
        if nearby.is_zero() {
            nearby += if k >= 2 { h.get(k - 1, k - 2).abs1() } else { Zero::zero() };
            nearby += if k + 1 < h.rows() { h.get(k + 1, k).abs1() } else { Zero::zero() };
        }
        if below <= floor || below > T::Real::epsilon() * nearby {
            return below <= floor;
        }
        let above = h.get(k - 1, k).abs1();
        let corner = h.get(k, k).abs1();
        let gap = (h.get(k - 1, k - 1) - h.get(k, k)).abs1();
        let scale = corner.max(gap) + below.max(above);
        let allowed = T::Real::epsilon() * (corner.min(gap) * (corner.max(gap) / scale));
        below.min(above) * (below.max(above) / scale) <= allowed.max(floor)
    }

    /// The eigenvalues of the 2 × 2 block that ends at `end`. Of two real ones, the nearer to the corner is taken twice.
    fn francis_shifts(self, end: usize) -> Shifts<T::Real> {
        let [far, near] = blocks::eigenvalues_of_pair(self.h.part(end - 2..end, end - 2..end));
        if !T::IS_COMPLEX && near.im.is_zero() { [near, near] } else { [far, near] }
    }

    /// LAPACK's shifts for an iteration that has stalled, from the rows `k - 1` and `k`.
    fn exceptional_shifts(self, k: usize) -> Shifts<T::Real> {
        let size = self.h.get(k, k - 1).abs1() + self.h.get(k - 1, k - 2).abs1();
        let offset = Complex::new(Real::of(0.75), Real::of(0.4375_f64.sqrt())).times(size);
        let centre = self.h.get(k, k).to_complex();
        [centre + offset, centre + offset.conj()]
    }
}

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::gees`](crate::Lapack::gees).
    pub(crate) fn gees(&self, n: usize, a: &mut [T], w: &mut [Complex<T::Real>], z: Option<&mut [T]>) -> Result<i32> {
        let h = Matrix::new(a, n, n)?;
        let z = z.map_or(Ok(Matrix::absent(n)), |z| Matrix::new(z, n, n))?;
        require(w.len() == n)?;
        if let Some(factor) = scale_into_range(h) {
            let permutation = Permutation::isolate_eigenvalues(h)?;
            let schur = Schur { h, z, wants_form: true };
            if self.schur(schur, permutation.active.clone())? {
                if !z.is_empty() {
                    permutation.undo(z);
                }
                let inverse = factor.recip();
                h.update(|value| value.times(inverse));
                // An element that underflowed can leave a block lower triangular.
                for k in 1..n {
                    if !h.get(k, k - 1).is_zero() && h.get(k - 1, k).is_zero() {
                        schur.standardise(k - 1);
                    }
                }
                for (k, w) in w.iter_mut().enumerate() {
                    *w = eigenvalue(h, k);
                }
                return Ok(0);
            }
        }
        h.fill(nan());
        z.fill(nan());
        w.fill(nan());
        Ok(1)
    }

    /// Reduces a matrix that is triangular outside `active`, and sets `z`. Returns whether it converged.
    pub(crate) fn schur(&self, schur: Schur<T>, active: Range<usize>) -> Result<bool> {
        let Schur { h, z, .. } = schur;
        scratch!(tau: T, h.rows().saturating_sub(1), 1);
        self.hessenberg(h, active.clone(), tau)?;
        if !z.is_empty() {
            self.form_shifted_q(z, h, tau)?;
        }
        h.clear_below(1);
        self.hessenberg_qr(schur, active)
    }

    fn hessenberg_qr(&self, schur: Schur<T>, active: Range<usize>) -> Result<bool> {
        let floor = T::Real::tiny() * Real::of(active.len() as f64);
        let mut budget = MOST_ITERATIONS * active.len().max(10);
        let mut stalled = 0;
        let mut end = active.end;
        while end > active.start {
            let last_split = |floor| (active.start + 1..end).rev().find(|&k| schur.is_negligible(k, floor));
            let mut start = last_split(floor).unwrap_or(active.start);
            if stalled >= PATIENCE {
                let size = largest(schur.h.part(start..end, start..end)).unwrap_or_default();
                start = last_split(floor.max(size * T::Real::epsilon())).unwrap_or(start);
            }
            if start > active.start {
                schur.h.set(start, start - 1, T::zero());
            }
            if end - start <= 2 {
                if end - start == 2 {
                    schur.standardise(start);
                }
                end = start;
                stalled = 0;
                continue;
            }
            if budget == 0 {
                return Ok(false);
            }
            budget -= 1;
            stalled += 1;
            self.check_stop()?;
            if stalled % EXCEPTIONAL_PERIOD == 0 {
                let row = if stalled % (2 * EXCEPTIONAL_PERIOD) == 0 { start + 2 } else { end - 1 };
                self.sweep(schur, start..end, &[schur.exceptional_shifts(row)])?;
            } else if end - start < MULTISHIFT {
                self.sweep(schur, start..end, &[schur.francis_shifts(end)])?;
            } else {
                let deflated = self.multishift_iteration(schur, start..end, floor)?;
                if deflated > 0 {
                    end -= deflated;
                    stalled = 0;
                }
            }
        }
        Ok(true)
    }

    /// Returns how many eigenvalues at the end of the block are finished.
    fn multishift_iteration(&self, schur: Schur<T>, block: Range<usize>, floor: T::Real) -> Result<usize> {
        let window = (block.len() / 8).clamp(16, MULTISHIFT - 4);
        let mut shifts = Scratch::<Shifts<T::Real>>::new(window / 3, 1)?;
        let found = self.deflate_early(schur, &block, window, floor, &mut shifts)?;
        let end = block.end - found.deflated;
        if 100 * found.deflated < GOOD_YIELD * window {
            if found.shift_pairs == 0 {
                shifts[0] = schur.francis_shifts(end);
            }
            self.sweep(schur, block.start..end, &shifts[..found.shift_pairs.max(1)])?;
        }
        Ok(found.deflated)
    }
}
