//! Singular values without vectors, by bisection: each lane of a register follows one value.
//!
//! Counting by the stationary qd transform keeps the relative accuracy of small values.

use super::Diagonals;
use crate::context::blocks;
use crate::kernels::COUNTED_SHIFTS;
use crate::matrix::Matrix;
use crate::scratch::scratch;
use crate::{Context, Result};

/// 2⁴⁸⁰. The squares of a matrix so scaled use nearly the whole range of `f64`.
const SCALE: f64 = f64::from_bits((1023 + 480) << 52);
/// No element of a normalised matrix reaches 2, so the square of every singular value is below this.
const CEILING: f64 = 32.0 * SCALE * SCALE;
/// A step for one value takes about as long as so many multiply-adds of a matmul, over all halvings.
const STEP_COST: usize = 500;

impl Context<'_, f64> {
    /// Leaves the singular values of a normalised square matrix in `d`, in decreasing order, to a relative `precision`.
    pub(super) fn bisect_singular_values(&self, Diagonals { d, e }: Diagonals, precision: f64) -> Result {
        let n = d.rows();
        scratch!(squares: f64, n, 2);
        for i in 0..n {
            squares.set(i, 0, (d.at(i) * SCALE).powi(2));
            // A zero would turn an infinite quotient into NaN.
            squares.set(i, 1, if i + 1 < n { (e.at(i) * SCALE).powi(2) } else { 0.0 }.max(f64::MIN_POSITIVE));
        }
        // Positive floats are ordered as their bits, so the squares are found a bit at a time, exponent first.
        let last_bit = (precision / f64::EPSILON).log2() as u32;
        self.split(n, COUNTED_SHIFTS, STEP_COST * n * n, |context, range| {
            for group in blocks(range, COUNTED_SHIFTS) {
                let mut found = [0_u64; COUNTED_SHIFTS];
                for bit in (last_bit..u64::BITS - 1).rev() {
                    context.check_stop()?;
                    let mut trials = found.map(|bits| f64::from_bits(bits | 1 << bit).min(CEILING));
                    context.kernels.count_below(squares, Matrix::vector(&mut trials));
                    for ((bits, below), i) in found.iter_mut().zip(trials).zip(group.clone()) {
                        *bits |= u64::from(below < (n - i) as f64) << bit;
                    }
                }
                for (bits, i) in found.into_iter().zip(group) {
                    let square = f64::from_bits(bits);
                    d.put(i, if square.is_normal() { square.sqrt() / SCALE } else { 0.0 });
                }
            }
            Ok(())
        })
    }
}
