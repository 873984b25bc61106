//! Computes sums again in the plain way where Winograd's method gave no finite number.
//!
//! The transforms subtract inputs from each other, so an infinity would become a NaN, and a large number could overflow.
//! Every other sum stays as it is, so it does not depend on the block that it is in.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply, Pack};

use super::step::Winograd;
use crate::matmul::axes::{LHS, RHS};
use crate::matmul::cut::pieces;
use crate::matmul::operands::Operands;
use crate::memory::Context;
use crate::scratch::Scratch;

impl Winograd {
    /// # Safety
    /// The context is that of the step, and `sums` has those of these pixels and columns of the matrix.
    #[cold]
    pub(super) unsafe fn repair(
        &self,
        context: &Context,
        matrix: usize,
        pixels: Range<usize>,
        columns: Range<usize>,
        sums: *mut f32,
    ) -> Result<()> {
        let Operands { kernels, m, k, .. } = &self.operands;
        let [lhs, rhs, _] = self.operands.matrices(context, matrix);
        let width = self.operands.width();
        let sizes = [k.count * width, MAX_ROWS * width];
        let tables = 2 * Scratch::room::<isize>(k.count);
        let mut scratch = Scratch::new(tables + sizes.map(Scratch::room::<f32>).iter().sum::<usize>())?;
        let [panel, plain] = sizes.map(|count| scratch.take::<f32>(count));
        // SAFETY: the tables and buffers have their room, and the offsets are those of the plain convolution.
        unsafe {
            let [lhs_offsets, row_offsets] =
                [LHS, RHS].map(|array| k.offsets(array, 0..k.count, scratch.take(k.count)));
            for (number, column_offsets) in self.output_offsets[columns].chunks(width).enumerate() {
                (kernels.pack)(&Pack { out: panel, width, from: rhs, row_offsets, column_offsets });
                for rows in pieces(0..pixels.len(), MAX_ROWS) {
                    context.check_stop()?;
                    let start = |row: usize| m.offset(LHS, pixels.start + (rows.start + row).min(rows.end - 1));
                    kernels.multiply[rows.len() - 1][kernels.panel_vectors - 1](&Multiply {
                        lhs: std::array::from_fn(|row| lhs.wrapping_offset(start(row)).cast_const()),
                        lhs_offsets: lhs_offsets.as_ptr(),
                        depth: k.count,
                        rhs: panel,
                        rhs_step: width as isize,
                        rhs_panel_step: 0,
                        panels: 1,
                        last_lanes: kernels.lanes,
                        out: std::array::from_fn(|row| plain.add(row * width)),
                        accumulates: false,
                        upcoming: Lines::NONE,
                    });
                    for (row, pixel) in rows.enumerate() {
                        for column in 0..column_offsets.len() {
                            let sum = sums.add(pixel * self.epilogue.stride + number * width + column);
                            if !sum.read().is_finite() {
                                sum.write(plain.add(row * width + column).read());
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
