//! A sweep of the QR algorithm: a chain of bulges, each made by two shifts, is chased down the diagonal.
//!
//! The chain moves a few rows at a time within a small window. Its reflectors are recorded, and then applied to the
//! rows and columns outside the window in strips, which are independent of each other.

use std::ops::Range;

use num_traits::Zero;

use super::{Schur, Shifts};
use crate::context::blocks;
use crate::kernels::ShortReflector;
use crate::matmul::ROW_UNIT;
use crate::matrix::Matrix;
use crate::scratch::{Scratch, scratch};
use crate::{Context, Element, Result};

/// The most bulges in a chain.
const CHAIN: usize = 6;
/// The rows from one bulge to the next.
const SPACING: usize = 3;
/// The rows that a chain moves within one window.
const ADVANCE: usize = 16;
/// The columns that are transposed at a time.
const STRIP: usize = 32;
/// Applying a reflector to one row takes about as long as so many multiply-adds of a matmul.
const REFLECTION_COST: usize = 8;

/// A multiple of the first column of `(H - s₁)(H - s₂)`.
fn first_column<T: Element>(h: Matrix<T>, [first, second]: Shifts<T::Real>) -> [T; 3] {
    let at = |i: usize, j: usize| h.get(i, j).to_complex();
    let scale = (at(0, 0) - second).abs1() + at(1, 0).abs1();
    if scale.is_zero() {
        return [T::zero(); 3];
    }
    let below = at(1, 0).over(scale);
    let column = [
        (at(0, 0) - first) * (at(0, 0) - second).over(scale) + at(0, 1) * below,
        ((at(0, 0) - first) + (at(1, 1) - second)) * below,
        at(2, 1) * below,
    ];
    column.map(|value| T::from_parts(value.re, value.im))
}

impl<T: Element> Context<'_, T> {
    /// The block has at least three rows.
    pub(super) fn sweep(&self, schur: Schur<T>, block: Range<usize>, shifts: &[Shifts<T::Real>]) -> Result {
        let Schur { h, z, .. } = schur;
        let reach = schur.reach(&block);
        let steps = block.len() - 1;
        let mut record = Scratch::<ShortReflector<T>>::new(steps.max(CHAIN * ADVANCE), 1)?;
        if let [shifts] = shifts {
            for step in 0..steps {
                record[step] = self.chase(h, &block, block.start + step, *shifts, &reach);
            }
            self.kernels.reflect_columns(&record[..steps], 0, z);
            return Ok(());
        }
        for chain in shifts.chunks(shifts.len().div_ceil(shifts.len().div_ceil(CHAIN))) {
            self.check_stop()?;
            let lag = SPACING * (chain.len() - 1);
            for times in blocks(0..steps + lag, ADVANCE) {
                let window = block.start + times.start.saturating_sub(lag)..block.end.min(block.start + times.end + 2);
                let mut count = 0;
                for time in times {
                    for (bulge, &shifts) in chain.iter().enumerate() {
                        if let Some(step) = time.checked_sub(SPACING * bulge)
                            && step < steps
                        {
                            record[count] = self.chase(h, &block, block.start + step, shifts, &window);
                            count += 1;
                        }
                    }
                }
                self.reflect_outside(schur, &record[..count], window, &reach)?;
            }
        }
        Ok(())
    }

    /// Makes a bulge at the top of the block, or moves one down to row `k`. Only the window is updated.
    #[inline(always)]
    fn chase(
        &self,
        h: Matrix<T>,
        block: &Range<usize>,
        k: usize,
        shifts: Shifts<T::Real>,
        window: &Range<usize>,
    ) -> ShortReflector<T> {
        let length = (block.end - k).min(3);
        let mut fresh;
        let x = if k == block.start {
            fresh = first_column(h.part(k.., k..), shifts);
            Matrix::vector(&mut fresh)
        } else {
            h.column(k..k + length, k - 1)
        };
        let tau = self.make_reflector(x);
        let tail = [x.at(1), if length == 3 { x.at(2) } else { T::zero() }];
        x.put(1, T::zero());
        x.put(length - 1, T::zero());
        let reflector = ShortReflector { tau, tail, position: k as u32, length: length as u32 };
        self.kernels.reflect_rows(&reflector, h.part(k..k + length, k..window.end));
        self.kernels.reflect_columns(&[reflector], 0, h.slice(window.start..block.end.min(k + 4)));
        reflector
    }

    fn reflect_outside(
        &self,
        Schur { h, z, .. }: Schur<T>,
        reflectors: &[ShortReflector<T>],
        window: Range<usize>,
        reach: &Range<usize>,
    ) -> Result {
        let above = h.part(reach.start..window.start, window.clone());
        let vectors = z.part(.., window.clone());
        let right = h.part(window.clone(), window.end..reach.end);
        // The rows of the first two and the columns of the third are cut into tasks as one range.
        let counts = [above.rows(), vectors.rows(), right.columns()];
        let total = counts.iter().sum();
        self.split(total, ROW_UNIT, REFLECTION_COST * reflectors.len() * total, |context, range| {
            let share = |part: usize| {
                let before: usize = counts[..part].iter().sum();
                let clamp = |index: usize| index.saturating_sub(before).min(counts[part]);
                clamp(range.start)..clamp(range.end)
            };
            context.kernels.reflect_columns(reflectors, window.start, above.slice(share(0)));
            context.kernels.reflect_columns(reflectors, window.start, vectors.slice(share(1)));
            scratch!(strip: T, STRIP, window.len());
            for columns in blocks(share(2), STRIP) {
                let adjoint = strip.slice(..columns.len());
                context.copy_adjoint(adjoint, right.part(.., columns.clone()));
                context.kernels.reflect_columns(reflectors, window.start, adjoint);
                context.copy_adjoint(right.part(.., columns), adjoint);
            }
            Ok(())
        })
    }
}
