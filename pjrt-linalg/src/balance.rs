//! Balancing, as LAPACK's `gebal`: an exact similarity that makes eigenvalues easier to compute.

use std::ops::Range;

use num_traits::{Float, One, Zero};

use crate::matrix::Matrix;
use crate::scratch::{Scratch, scratch};
use crate::{Context, Element, Real, Result};

/// A row and column are scaled only if the sum of their norms falls below this fraction.
const WORTHWHILE: f64 = 0.95;
/// Stopping early leaves a valid similarity. A few passes are usual.
const MOST_PASSES: usize = 100;

/// An order of rows and columns that leaves a matrix triangular outside `active`.
pub struct Permutation {
    pub active: Range<usize>,
    /// For each place outside `active`, the one with which it was exchanged.
    partners: Scratch<usize>,
}

impl Permutation {
    /// Finds it, and applies it to the matrix.
    pub fn isolate_eigenvalues<T: Element>(a: Matrix<T>) -> Result<Self> {
        let mut partners = Scratch::new(a.rows(), 1)?;
        let mut exchange = |place: usize, partner: usize| {
            partners[place] = partner;
            a.swap_columns(place, partner);
            a.swap_rows(place, partner);
        };
        let mut start = 0;
        let mut end = a.rows();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for row in (0..end).rev() {
                if row < end && (0..end).all(|j| j == row || a.get(row, j).is_zero()) {
                    end -= 1;
                    exchange(end, row);
                    has_changed = true;
                }
            }
        }
        has_changed = true;
        while std::mem::take(&mut has_changed) {
            let candidates = start..end;
            for column in candidates {
                if (start..end).all(|i| i == column || a.get(i, column).is_zero()) {
                    exchange(start, column);
                    start += 1;
                    has_changed = true;
                }
            }
        }
        Ok(Self { active: start..end, partners })
    }

    /// Turns vectors of the permuted matrix into those of the original.
    pub fn undo<T: Element>(&self, vectors: Matrix<T>) {
        for place in (0..self.active.start).rev().chain(self.active.end..self.partners.len()) {
            vectors.swap_rows(place, self.partners[place]);
        }
    }
}

impl<T: Element> Context<'_, T> {
    /// `A = D⁻¹ A D`, for the powers of two that bring each active row's norm close to its column's. Writes them out.
    pub(crate) fn balance(&self, a: Matrix<T>, active: Range<usize>, factors: Matrix<T::Real>) -> Result {
        let two = T::Real::of(2.0);
        let least = T::Real::tiny() * two;
        let greatest = least.recip();
        factors.fill(One::one());
        scratch!(row: T, a.columns(), 1);
        for _ in 0..MOST_PASSES {
            self.check_stop()?;
            let mut has_changed = false;
            for i in active.clone() {
                row.transpose_from(a.row(i, ..), |value| value);
                let mut column_norm = self.norm(a.column(active.clone(), i));
                let mut row_norm = self.norm(row.slice(active.clone()));
                let is_balanced = column_norm * two >= row_norm && column_norm < row_norm * two;
                if is_balanced || column_norm.is_zero() || row_norm.is_zero() {
                    continue;
                }
                let before = column_norm + row_norm;
                let whole_column = self.norm(a.column(.., i));
                let whole_row = self.norm(row);
                let mut factor = T::Real::one();
                while column_norm * two < row_norm && factor.max(whole_column * factor) < greatest && row_norm > least {
                    factor *= two;
                    column_norm *= two;
                    row_norm /= two;
                }
                while column_norm >= row_norm * two && whole_row / factor < greatest && factor.min(column_norm) > least
                {
                    factor /= two;
                    column_norm /= two;
                    row_norm *= two;
                }
                let total = factors.at(i) * factor;
                if column_norm + row_norm < before * Real::of(WORTHWHILE) && least < total && total < greatest {
                    factors.put(i, total);
                    let diagonal = a.get(i, i);
                    a.row(i, ..).update(|value| value.over(factor));
                    a.column(.., i).update(|value| value.times(factor));
                    a.set(i, i, diagonal);
                    has_changed = true;
                }
            }
            if !has_changed {
                break;
            }
        }
        Ok(())
    }
}
