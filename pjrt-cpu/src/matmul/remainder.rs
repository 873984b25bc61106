//! The last few columns of a matmul, which would leave most lanes of a vector idle, as inner products along `k`.
//!
//! An image of 7 by 7 pixels has 49 columns, so a vector for the last one would take a sixth of the time.

use pjrt_simd::matrix::{DOT_ROWS, Dot};

use super::axes::LHS;
use super::multiplication::Element;
use super::operands::{LONE_VECTOR_CYCLES, Operands};

/// The cycles of an inner product: for each vector, for adding up the lanes, and of a call for each of its rows.
const VECTOR_CYCLES: f64 = 1.0;
const SUMMING_CYCLES: f64 = 6.0;
const CALL_CYCLES: f64 = 10.0;
const MOST_COLUMNS: usize = 8;

impl<E> Operands<E> {
    /// How many of the last columns are inner products, for ranges of `k` of this `depth`.
    pub fn dotted_columns(&self, depth: usize) -> usize {
        let rest = self.n.count % self.width();
        // These sums are in another order than the others, which would spoil the symmetry of `x @ x.T`.
        let is_tall = self.m.count > self.n.count;
        let has_routine = self.kernels.rhs.dot.is_some() && self.kernels.rhs.widening.is_none();
        let fits = rest < self.kernels.lanes.min(MOST_COLUMNS + 1) && self.k.run(LHS) == self.k.count;
        let pays = self.dotting_cycles(rest, depth) < LONE_VECTOR_CYCLES * depth as f64;
        if is_tall && has_routine && fits && pays { rest } else { 0 }
    }

    /// For each row.
    pub fn dotting_cycles(&self, columns: usize, depth: usize) -> f64 {
        CALL_CYCLES + columns as f64 * (VECTOR_CYCLES * depth.div_ceil(self.kernels.lanes) as f64 + SUMMING_CYCLES)
    }
}

/// The dotted columns of one chunk.
pub struct Dotted<'a, E> {
    /// The first as a dense vector, and the elements from one to the next.
    pub vectors: *const E,
    pub step: usize,
    pub depth: usize,
    /// Their offsets in the sums.
    pub columns: &'a [isize],
    pub accumulates: bool,
}

impl<E: Element> Dotted<'_, E> {
    /// # Safety
    /// Each of `lhs_rows` has `depth` terms at `lhs`, and each of `out_rows` has the columns at `out`.
    pub unsafe fn run(
        &self,
        operands: &Operands<E>,
        lhs: *const E,
        lhs_rows: &[isize],
        out: *mut E,
        out_rows: &[isize],
    ) {
        let dot = operands.kernels.rhs.dot.expect("dotted columns have their routine");
        let vectors: [_; MOST_COLUMNS] = std::array::from_fn(|column| self.vectors.wrapping_add(column * self.step));
        let vectors = &vectors[..self.columns.len()];
        let mut sums = [[E::default(); DOT_ROWS]; MOST_COLUMNS];
        for (lhs_rows, out_rows) in lhs_rows.chunks(DOT_ROWS).zip(out_rows.chunks(DOT_ROWS)) {
            let rows = std::array::from_fn(|row| lhs.wrapping_offset(lhs_rows[row.min(lhs_rows.len() - 1)]));
            // SAFETY: the caller's promise, and `sums` has room for every column.
            unsafe {
                dot(&Dot { vectors, rows, run_offsets: &[0], run: self.depth, out: sums.as_mut_ptr() });
                for (sums, &column) in sums.iter().zip(self.columns) {
                    for (&sum, &row) in sums.iter().zip(out_rows) {
                        let place = out.offset(row + column);
                        place.write(if self.accumulates { sum + place.read() } else { sum });
                    }
                }
            }
        }
    }
}
