//! Tridiagonal systems, by Gaussian elimination with partial pivoting.

use num_traits::{Float, One, Zero};

use crate::context::require;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::{Context, Element, Result};

/// The three diagonals of a matrix. Elimination turns them into those of `U`, with `below` as its second superdiagonal.
struct Bands<'a, T> {
    below: &'a mut [T],
    diagonal: &'a mut [T],
    above: &'a mut [T],
}

impl<T: Element> Bands<'_, T> {
    /// Clears the element below the diagonal in column `k`, after exchanging the two rows if asked.
    #[inline(always)]
    fn eliminate(&mut self, k: usize, exchanges: bool, b: Matrix<T>) {
        let Self { below, diagonal, above } = self;
        if exchanges {
            let factor = diagonal[k].divide(below[k]);
            let next = diagonal[k + 1];
            diagonal[k] = below[k];
            diagonal[k + 1] = above[k] - factor * next;
            above[k] = next;
            if k + 1 < above.len() {
                below[k] = above[k + 1];
                above[k + 1] = -factor * below[k];
            }
            for j in 0..b.columns() {
                let upper = b.get(k, j);
                b.set(k, j, b.get(k + 1, j));
                b.set(k + 1, j, upper - factor * b.get(k, j));
            }
        } else if !below[k].is_zero() {
            let factor = below[k].divide(diagonal[k]);
            diagonal[k + 1] -= factor * above[k];
            below[k] = T::zero();
            for j in 0..b.columns() {
                b.subtract(k + 1, j, factor * b.get(k, j));
            }
        }
    }

    /// An element of the right-hand side, less the terms of the unknowns after it.
    #[inline(always)]
    fn remainder(&self, b: Matrix<T>, k: usize, j: usize) -> T {
        let mut value = b.get(k, j);
        if k + 2 < b.rows() {
            value -= self.below[k] * b.get(k + 2, j);
        }
        if k + 1 < b.rows() {
            value -= self.above[k] * b.get(k + 1, j);
        }
        value
    }
}

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::gtsv`](crate::Lapack::gtsv).
    pub(crate) fn gtsv(&self, nrhs: usize, dl: &mut [T], d: &mut [T], du: &mut [T], b: &mut [T]) -> Result<i32> {
        let n = d.len();
        require(dl.len() == n.saturating_sub(1) && du.len() == dl.len())?;
        let b = Matrix::new(b, n, nrhs)?;
        let mut bands = Bands { below: dl, diagonal: d, above: du };
        for k in 0..n {
            if k + 1 < n {
                bands.eliminate(k, bands.diagonal[k].abs1() < bands.below[k].abs1(), b);
            }
            if bands.diagonal[k].is_zero() {
                return Ok(i32::try_from(k + 1).unwrap_or(i32::MAX));
            }
        }
        for k in (0..n).rev() {
            for j in 0..nrhs {
                b.set(k, j, bands.remainder(b, k, j).divide(bands.diagonal[k]));
            }
        }
        Ok(0)
    }

    /// See [`Lapack::gtsv_perturbed`](crate::Lapack::gtsv_perturbed).
    pub(crate) fn gtsv_perturbed(&self, nrhs: usize, dl: &[T], d: &[T], du: &[T], b: &mut [T]) -> Result {
        let n = d.len();
        require(dl.len() == n.saturating_sub(1) && du.len() == dl.len())?;
        let b = Matrix::new(b, n, nrhs)?;
        let mut space = Scratch::<T>::new(n + 2 * dl.len(), 1)?;
        let (diagonal, rest) = space.split_at_mut(n);
        let (below, above) = rest.split_at_mut(dl.len());
        diagonal.copy_from_slice(d);
        below.copy_from_slice(dl);
        above.copy_from_slice(du);
        let mut bands = Bands { below, diagonal, above };

        // Each candidate for a pivot is measured against the rest of its row.
        let size = |band: &[T], k: usize| band.get(k).map_or(T::Real::zero(), |value| value.modulus());
        let mut row_size = size(d, 0) + size(du, 0);
        for k in 0..dl.len() {
            let next_size = size(dl, k) + size(d, k + 1) + size(du, k + 1);
            let is_worse = bands.diagonal[k].is_zero() || size(bands.diagonal, k) / row_size < size(dl, k) / next_size;
            let exchanges = is_worse && !dl[k].is_zero();
            bands.eliminate(k, exchanges, b);
            row_size = if exchanges { size(bands.diagonal, k + 1) + size(bands.above, k + 1) } else { next_size };
        }

        let least = T::Real::min_positive_value();
        let elements = bands.diagonal.iter().chain(&*bands.above).chain(&*bands.below);
        let largest = elements.fold(T::Real::zero(), |largest, value| largest.max(value.modulus()));
        for k in (0..n).rev() {
            let mut numerator = T::Real::zero();
            for j in 0..nrhs {
                b.set(k, j, bands.remainder(b, k, j));
                numerator = numerator.max(b.get(k, j).modulus());
            }
            let mut pivot = bands.diagonal[k];
            let mut nudge = (T::Real::epsilon() * largest).max(least).copysign(pivot.re());
            // The nudge doubles, so the pivot reaches 1 within the range of exponents.
            while pivot.modulus() < One::one() && (pivot.is_zero() || numerator * least > pivot.modulus()) {
                pivot += T::from_real(nudge);
                nudge = nudge + nudge;
            }
            b.row(k, ..).update(|value| value.divide(pivot));
        }
        Ok(())
    }
}
