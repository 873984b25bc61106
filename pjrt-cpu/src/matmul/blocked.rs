//! One block of a matmul, through the micro-kernel.
//!
//! A few rows of `lhs` stay in the first-level cache while all panels of `rhs` stream past from the second.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply, Pack};
use smallvec::SmallVec;

use super::axes::{LHS, OUT, RHS};
use super::multiplication::{Block, Element, Method, Multiplication};
use super::segments::Segment;
use super::upcoming::Upcoming;
use crate::memory::Context;
use crate::scratch::Scratch;

/// The rows of `lhs` that are located, and if need be copied, at once.
const ROW_BLOCK: usize = 8 * MAX_ROWS;
/// With fewer columns than this, even a scattered `lhs` is not read often enough to be worth copying.
const COPIED_LHS_COLUMNS: usize = 48;

/// Some columns of a block, with the working memory for them.
struct Sweep<'a, E> {
    matmul: &'a Multiplication<E>,
    block: &'a Block<E>,
    /// The offsets of the columns in the result and in `rhs`.
    columns: [&'a [isize]; 2],
    segments: SmallVec<[Segment; 4]>,
    /// Room for the offsets of a range of `k` in `lhs` and in another array, and of rows in `lhs` and in the result.
    k_tables: [*mut isize; 2],
    m_tables: [*mut isize; 2],
    stage: *mut E,
    lhs_copy: Option<*mut E>,
    rhs_copy: Option<*mut E>,
}

impl<E: Element> Multiplication<E> {
    /// # Safety
    /// The block's addresses are valid, and nothing else uses its part of the result.
    pub(super) unsafe fn blocked(&self, context: &Context, block: &Block<E>, next: Option<&Block<E>>) -> Result<()> {
        let direct_end = match self.method {
            Method::Packed => block.n.start,
            Method::Direct if self.kernels.rhs.widening.is_some() => block.n.end - block.n.len() % self.width(),
            Method::Direct => block.n.end,
        };
        for (columns, is_direct) in [(block.n.start..direct_end, true), (direct_end..block.n.end, false)] {
            if !columns.is_empty() {
                // SAFETY: the caller makes the same promise.
                unsafe { self.columns(context, block, next, columns, is_direct)? }
            }
        }
        Ok(())
    }

    unsafe fn columns(
        &self,
        context: &Context,
        block: &Block<E>,
        next: Option<&Block<E>>,
        columns: Range<usize>,
        is_direct: bool,
    ) -> Result<()> {
        let (width, depth) = (self.width(), self.depth);
        let copies_lhs = self.k.minor_stride(LHS).abs() > 4 && columns.len() >= COPIED_LHS_COLUMNS && !is_direct;
        let lhs_size = if copies_lhs { ROW_BLOCK * depth } else { 0 };
        let rhs_size = if is_direct { 0 } else { columns.len().next_multiple_of(width) * depth };
        let tables = [columns.len(), columns.len(), depth, depth, ROW_BLOCK, ROW_BLOCK];
        let buffers = [MAX_ROWS * width, lhs_size, rhs_size];
        let mut scratch =
            Scratch::new(tables.map(Scratch::room::<isize>).iter().chain(&buffers.map(Scratch::room::<E>)).sum())?;
        let [n_out, n_rhs, k_lhs, k_other, m_lhs, m_out] = tables.map(|count| scratch.take::<isize>(count));
        let [stage, lhs_copy, rhs_copy] = buffers.map(|count| scratch.take::<E>(count));

        // SAFETY: each table and buffer was sized above for its one use, and the offsets stay within the arrays.
        unsafe {
            let n_out = self.n.offsets(OUT, columns.clone(), n_out);
            let located = columns.start..if is_direct { columns.start + 1 } else { columns.end };
            let sweep = Sweep {
                matmul: self,
                block,
                columns: [n_out, self.n.offsets(RHS, located, n_rhs)],
                segments: self.segments(n_out, is_direct),
                k_tables: [k_lhs, k_other],
                m_tables: [m_lhs, m_out],
                stage,
                lhs_copy: copies_lhs.then_some(lhs_copy),
                rhs_copy: (!is_direct).then_some(rhs_copy),
            };
            for first in block.k.clone().step_by(depth) {
                let k = first..(first + depth).min(block.k.end);
                let following =
                    if k.end < block.k.end { Some((block, k.end)) } else { next.map(|next| (next, next.k.start)) };
                let upcoming = following.and_then(|(block, k)| self.upcoming(block, k));
                sweep.all_rows(context, sweep.call(k), upcoming)?;
            }
        }
        Ok(())
    }
}

impl<E: Element> Sweep<'_, E> {
    /// A call for a range of `k` that lacks only its rows and columns. `rhs` is packed for it if need be.
    unsafe fn call(&self, k: Range<usize>) -> Multiply<E> {
        let (matmul, block) = (self.matmul, self.block);
        // Rows that are further apart than they are long would meet in few sets of the cache.
        let width = matmul.width().min(self.columns[0].len().next_multiple_of(matmul.kernels.lanes.max(8)));
        // A streamed block takes one row from each of several long stretches, which the processor can prefetch.
        let (start, spacing) = if self.rhs_copy.is_none() && matmul.is_streamed && k.len() == matmul.depth {
            (block.k.start + (k.start - block.k.start) / k.len(), block.k.len() / k.len())
        } else {
            (k.start, 1)
        };
        // SAFETY: the tables and the copy have room for a range of `k`, and the offsets stay within the arrays.
        unsafe {
            let (rhs, rhs_step, rhs_panel_step) = match self.rhs_copy {
                None => {
                    let step = matmul.k.minor_stride(RHS);
                    (
                        matmul.in_rhs(block.rhs, self.columns[1][0] + start as isize * step),
                        step * spacing as isize,
                        width,
                    )
                }
                Some(out) => {
                    let row_offsets = matmul.k.offsets(RHS, k.clone(), self.k_tables[1]);
                    let column_offsets = self.columns[1];
                    (matmul.kernels.rhs.pack)(&Pack { out, width, from: block.rhs, row_offsets, column_offsets });
                    (out.cast_const(), width as isize, k.len() * width)
                }
            };
            if spacing == 1 {
                matmul.k.offsets(LHS, start..start + k.len(), self.k_tables[0]);
            } else {
                (0..k.len()).for_each(|at| self.k_tables[0].add(at).write(matmul.k.offset(LHS, start + at * spacing)));
            }
            if self.lhs_copy.is_some() {
                (0..k.len()).for_each(|at| self.k_tables[1].add(at).write(at as isize));
            }
            Multiply {
                lhs: [block.lhs; MAX_ROWS],
                lhs_offsets: self.k_tables[usize::from(self.lhs_copy.is_some())],
                depth: k.len(),
                rhs,
                rhs_step,
                rhs_panel_step: rhs_panel_step as isize,
                panels: 0,
                last_lanes: 0,
                out: [self.stage; MAX_ROWS],
                accumulates: matmul.accumulates || k.start > block.k.start,
                upcoming: Lines::NONE,
            }
        }
    }

    /// Makes `call` for every tile of the block's rows.
    unsafe fn all_rows(&self, context: &Context, mut call: Multiply<E>, mut upcoming: Option<Upcoming>) -> Result<()> {
        let (matmul, block) = (self.matmul, self.block);
        let width = call.depth.next_multiple_of(8);
        for top in block.m.clone().step_by(ROW_BLOCK) {
            context.check_stop()?;
            let m = top..(top + ROW_BLOCK).min(block.m.end);
            // SAFETY: the tables and the copy have room for these rows, and the offsets stay within the arrays.
            unsafe {
                let m_lhs = matmul.m.offsets(LHS, m.clone(), self.m_tables[0]);
                let m_out = matmul.m.offsets(OUT, m.clone(), self.m_tables[1]);
                if let Some(out) = self.lhs_copy {
                    let column_offsets = std::ptr::slice_from_raw_parts(self.k_tables[0], call.depth);
                    (matmul.kernels.pack)(&Pack { out, width, from: block.lhs, row_offsets: m_lhs, column_offsets });
                }
                for rows in tiles(m.len()) {
                    for (start, row) in call.lhs.iter_mut().zip(rows.clone()) {
                        *start =
                            self.lhs_copy.map_or(block.lhs.wrapping_offset(m_lhs[row]), |copy| copy.add(row * width));
                    }
                    if let Some(upcoming) = &mut upcoming {
                        call.upcoming = upcoming.take_share(block.m.end - top - rows.start, rows.len());
                    }
                    for segment in &self.segments {
                        let columns = &self.columns[0][segment.columns.clone()];
                        matmul.segment(call, segment, block.out, &m_out[rows.clone()], columns);
                        call.upcoming = Lines::NONE;
                    }
                }
            }
        }
        Ok(())
    }
}

/// The last two tiles share what is left, as a very short one would wait on its own sums.
fn tiles(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let count = match rows - next {
            left if left > MAX_ROWS && left < 2 * MAX_ROWS => left.div_ceil(2),
            left => left.min(MAX_ROWS),
        };
        next += count;
        (count > 0).then_some(next - count..next)
    })
}
