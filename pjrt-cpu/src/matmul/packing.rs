//! Copies `rhs` into the panels that the micro-kernel reads.
//!
//! A *chunk* holds one range of `k` for one block's columns: its panels, and then each of its
//! [dotted columns](super::remainder) as a vector. A shared copy is the chunks of all blocks, by matrix, columns and `k`.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::Pack;

use super::axes::RHS;
use super::multiplication::{Element, Multiplication};
use crate::memory::Context;
use crate::scratch::Scratch;

impl<E: Element> Multiplication<E> {
    /// How many of these columns are in panels.
    pub(super) fn in_panels(&self, columns: &Range<usize>) -> usize {
        self.first_dotted.clamp(columns.start, columns.end) - columns.start
    }

    /// The width of the panels for so many columns. Rows that are further apart than they are long would meet in few
    /// sets of the cache.
    pub(super) fn panel_width(&self, columns: usize) -> usize {
        self.width().min(columns.max(1).next_multiple_of(self.kernels.lanes.max(8)))
    }

    /// Where the dotted columns start in a chunk with so many other columns. They are a whole depth apart.
    pub(super) fn dotted_offset(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.panel_width(columns)) * self.depth
    }

    /// Room for any chunk.
    pub(super) fn chunk_elements(&self) -> usize {
        let widest = self.columns.longest_part(self.parts.n).min(self.first_dotted);
        self.dotted_offset(widest) + (self.n.count - self.first_dotted) * self.depth
    }

    /// Where the first chunk of a part of the columns is in the shared copy.
    pub(super) fn shared_offset(&self, matrix: usize, part: usize) -> usize {
        (matrix * self.parts.n + part) * self.k.count.div_ceil(self.depth) * self.chunk_elements()
    }

    pub(super) fn shared_elements(&self) -> usize {
        self.shared_offset(self.batch.count, 0)
    }

    /// # Safety
    /// The offsets are those of a chunk in the matrix at `rhs`, with `in_panels` as its columns give, and `out` has room.
    pub(super) unsafe fn pack_chunk(
        &self,
        rhs: *const E,
        k: &[isize],
        columns: &[isize],
        in_panels: usize,
        out: *mut E,
    ) {
        let (columns, dotted) = columns.split_at(in_panels);
        let width = self.panel_width(in_panels);
        // SAFETY: the caller's promise.
        unsafe {
            (self.kernels.rhs.pack)(&Pack { out, width, from: rhs, row_offsets: k, column_offsets: columns });
            if !dotted.is_empty() {
                let out = out.add(self.dotted_offset(in_panels));
                (self.kernels.rhs.pack)(&Pack {
                    out,
                    width: self.depth,
                    from: rhs,
                    row_offsets: dotted,
                    column_offsets: k,
                });
            }
        }
    }

    /// # Safety
    /// The context is that of the step, and `shared` has room for [`shared_elements`](Self::shared_elements).
    pub(super) unsafe fn pack_shared(&self, context: &Context, shared: *mut E) -> Result<()> {
        let ranges = self.k.count.div_ceil(self.depth);
        let chunks = self.batch.count * self.parts.n * ranges;
        let widest = self.columns.longest_part(self.parts.n);
        let shared = shared.expose_provenance();
        context.split(chunks, chunks.min(self.tasks), |numbers| {
            let mut scratch = Scratch::new(Scratch::room::<isize>(widest) + Scratch::room::<isize>(self.depth))?;
            let column_table = scratch.take(widest);
            let k_table = scratch.take(self.depth);
            for number in numbers {
                context.check_stop()?;
                let first = number % ranges * self.depth;
                let columns = self.columns.part(self.parts.n, number / ranges % self.parts.n);
                let [_, rhs, _] = self.matrices(context, number / ranges / self.parts.n);
                let out =
                    std::ptr::with_exposed_provenance_mut::<E>(shared).wrapping_add(number * self.chunk_elements());
                // SAFETY: the tables have room for a chunk, and each chunk has its own part of the copy.
                unsafe {
                    let k = self.k.offsets(RHS, first..self.k.count.min(first + self.depth), k_table);
                    let in_panels = self.in_panels(&columns);
                    self.pack_chunk(rhs, k, self.n.offsets(RHS, columns, column_table), in_panels, out);
                }
            }
            Ok(())
        })
    }
}
