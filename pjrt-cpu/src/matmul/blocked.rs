//! One block of a matmul: its working memory, and a pass for each range of `k`.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::MAX_ROWS;

use super::axes::{OUT, RHS};
use super::multiplication::{Block, Element, Method, Multiplication, ROW_BLOCK};
use super::sweep::{Pass, Sweep, counted};
use crate::memory::Context;
use crate::scratch::Scratch;

impl<E: Element> Multiplication<E> {
    /// # Safety
    /// The block's addresses are valid, and nothing else uses its part of the result.
    pub(super) unsafe fn blocked(&self, context: &Context, block: &Block<E>, next: Option<&Block<E>>) -> Result<()> {
        let direct_end = match self.method {
            Method::Packed | Method::Shared | Method::Private => block.n.start,
            Method::Direct if self.kernels.rhs.widening.is_some() => block.n.end - block.n.len() % self.width(),
            Method::Direct => block.n.end,
        };
        for (columns, is_direct) in [(block.n.start..direct_end, true), (direct_end..block.n.end, false)] {
            if !columns.is_empty() {
                // SAFETY: the caller makes the same promise.
                unsafe { self.sweep(context, block, next, columns, is_direct)? }
            }
        }
        Ok(())
    }

    unsafe fn sweep(
        &self,
        context: &Context,
        block: &Block<E>,
        next: Option<&Block<E>>,
        columns: Range<usize>,
        is_direct: bool,
    ) -> Result<()> {
        let depth = self.depth;
        let in_panels = self.in_panels(&columns);
        let padded = columns.len().next_multiple_of(self.kernels.lanes);
        let copies_lhs = self.copies_lhs(columns.len()) && !is_direct;
        let lhs_size = if copies_lhs { ROW_BLOCK * depth } else { 0 };
        let packs_rhs = !is_direct && block.packed.is_none();
        let rhs_size = if packs_rhs { self.dotted_offset(in_panels) + (columns.len() - in_panels) * depth } else { 0 };
        // A sum that takes one pass is done with as soon as its box is.
        let waiting_rows = if block.k.len() > depth { block.m.len() } else { self.rows.size };
        let sums_size = self.epilogue.as_ref().map_or(0, |epilogue| waiting_rows * epilogue.stride);
        let spare_size = self.epilogue.as_ref().map_or(0, |epilogue| epilogue.spare_elements());
        let stage_tables = self.stages.as_ref().map_or(0, |stages| stages.tables() * ROW_BLOCK);

        let tables = [padded, columns.len(), depth, depth, ROW_BLOCK, ROW_BLOCK, ROW_BLOCK, stage_tables];
        let buffers = [MAX_ROWS * self.width(), lhs_size, rhs_size, sums_size, spare_size];
        let mut scratch =
            Scratch::new(tables.map(Scratch::room::<isize>).iter().chain(&buffers.map(Scratch::room::<E>)).sum())?;
        let [n_out, n_rhs, k_lhs, k_other, m_lhs, m_out, m_copy, m_stages] =
            tables.map(|count| scratch.take::<isize>(count));
        let [stage, lhs_copy, rhs_copy, sums, spare] = buffers.map(|count| scratch.take::<E>(count));
        let stages = self.stages.as_ref().map(|stages| stages.locate(context, block.matrix, m_stages, ROW_BLOCK));

        // SAFETY: each table and buffer was sized above for its one use, and the offsets stay within the arrays.
        unsafe {
            let n_out = match self.epilogue {
                Some(_) => counted(n_out, padded, 0, 1),
                None => self.n.offsets(OUT, columns.clone(), n_out),
            };
            // Waiting sums have room for the idle lanes of their last vector, unless dotted columns lie there.
            let out_columns = if in_panels < columns.len() { &n_out[..in_panels] } else { n_out };
            let located = columns.start..if packs_rhs { columns.end } else { columns.start + 1 };
            let sweep = Sweep {
                matmul: self,
                block,
                out_columns,
                rhs_columns: self.n.offsets(RHS, located, n_rhs),
                in_panels,
                dotted: &n_out[in_panels..columns.len()],
                is_direct,
                segments: self.segments(out_columns, is_direct),
                k_tables: [k_lhs, k_other],
                m_tables: [m_lhs, m_out, m_copy],
                stage,
                lhs_copy: copies_lhs.then_some(lhs_copy),
                sums,
                spare,
                stages: stages.as_deref().unwrap_or_default(),
                first_result: self.batch.offset(OUT, block.matrix) + self.n.offset(OUT, columns.start),
            };
            for first in block.k.clone().step_by(depth) {
                let k = first..(first + depth).min(block.k.end);
                let following =
                    if k.end < block.k.end { Some((block, k.end)) } else { next.map(|next| (next, next.k.start)) };
                let panels = match block.packed {
                    Some(strip) => self.shared_panels(strip, &columns, &k),
                    None => self.own_panels(rhs_copy, in_panels),
                };
                let mut pass = Pass {
                    call: sweep.call(k.clone(), &panels),
                    k,
                    dotted: panels.dotted,
                    upcoming: following.and_then(|(block, k)| self.upcoming(block, k)),
                    next_lhs: following.and_then(|(block, k)| self.first_tile(block, k)),
                };
                sweep.all_rows(context, &mut pass)?;
            }
        }
        Ok(())
    }
}
