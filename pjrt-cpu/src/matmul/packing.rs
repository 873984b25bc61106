//! Copies `rhs` into the panels that the micro-kernel reads.
//!
//! A *chunk* holds one range of `k` for some columns: their panels, and then each
//! [dotted column](super::remainder) as a vector. A shared copy is made of chunks, by matrix, [strip](Strips) and `k`.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::Pack;

use super::axes::RHS;
use super::cut::Cut;
use super::multiplication::{Element, Multiplication};
use crate::memory::Context;
use crate::scratch::Scratch;

/// The ranges of columns that the chunks of a shared copy are for.
pub struct Strips {
    pub columns: Cut,
    pub parts: usize,
}

/// Where some columns are in a chunk.
pub struct Panels<E> {
    pub first: *const E,
    pub width: usize,
    pub dotted: *const E,
}

impl<E: Element> Multiplication<E> {
    /// Whether every block starts at a whole panel. One strip then serves them all, so the copy does not depend on how
    /// the matmul is cut, and serves any number of rows.
    fn has_one_strip(&self) -> bool {
        let Cut { count, period, size } = self.columns;
        let is_whole = |columns: usize| columns.is_multiple_of(self.width());
        self.parts.n == 1 || (size >= period || is_whole(size)) && (period == count || is_whole(period))
    }

    pub(super) fn strips(&self) -> Strips {
        if self.has_one_strip() {
            Strips { columns: Cut::even(self.n.count, self.width()), parts: 1 }
        } else {
            Strips { columns: self.columns, parts: self.parts.n }
        }
    }

    /// The panels of a chunk at `start` that has only these columns.
    pub(super) fn own_panels(&self, start: *const E, in_panels: usize) -> Panels<E> {
        Panels {
            first: start,
            width: self.panel_width(in_panels),
            dotted: start.wrapping_add(self.dotted_offset(in_panels)),
        }
    }

    /// The panels of a block's `columns` for a range of `k`, in the `strip` of a shared copy.
    pub(super) fn shared_panels(&self, strip: *const E, columns: &Range<usize>, k: &Range<usize>) -> Panels<E> {
        let all = if self.has_one_strip() { 0..self.n.count } else { columns.clone() };
        let chunk = strip.wrapping_add(k.start / self.depth * self.chunk_elements());
        let panels = self.own_panels(chunk, self.in_panels(&all));
        Panels { first: chunk.wrapping_add((columns.start - all.start) * k.len()), ..panels }
    }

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

    /// Room for any chunk of a shared copy.
    fn chunk_elements(&self) -> usize {
        let Strips { columns, parts } = self.strips();
        let widest = columns.longest_part(parts).min(self.first_dotted);
        self.dotted_offset(widest) + (self.n.count - self.first_dotted) * self.depth
    }

    /// Where the strip with a part of the columns starts in the shared copy.
    pub(super) fn shared_offset(&self, matrix: usize, part: usize) -> usize {
        let strip = if self.has_one_strip() { matrix } else { matrix * self.parts.n + part };
        strip * self.k.count.div_ceil(self.depth) * self.chunk_elements()
    }

    pub(super) fn shared_elements(&self) -> usize {
        self.shared_offset(self.batch.count, 0)
    }

    /// # Safety
    /// The offsets are in the matrix at `rhs`, with `in_panels` as the columns give, and `out` has room to be written.
    pub(super) unsafe fn pack_chunk(
        &self,
        rhs: *const E,
        k: &[isize],
        columns: &[isize],
        in_panels: usize,
        out: &Panels<E>,
    ) {
        let (columns, dotted) = columns.split_at(in_panels);
        // SAFETY: the caller's promise.
        unsafe {
            (self.kernels.rhs.pack)(&Pack {
                out: out.first.cast_mut(),
                width: out.width,
                from: rhs,
                row_offsets: k,
                column_offsets: columns,
            });
            if !dotted.is_empty() {
                (self.kernels.rhs.pack)(&Pack {
                    out: out.dotted.cast_mut(),
                    width: self.depth,
                    from: rhs,
                    row_offsets: dotted,
                    column_offsets: k,
                });
            }
        }
    }

    /// The chunks of a shared copy.
    pub(super) fn chunks(&self) -> usize {
        self.batch.count * self.parts.n * self.k.count.div_ceil(self.depth)
    }

    /// # Safety
    /// The context is that of the step, and `shared` has room for [`shared_elements`](Self::shared_elements).
    pub(super) unsafe fn pack_shared(&self, context: &Context, shared: *mut E) -> Result<()> {
        let chunks = self.chunks();
        let shared = shared.expose_provenance();
        // SAFETY: the caller makes the same promises, and each chunk has its own part of the copy.
        context.split(chunks, chunks.min(self.tasks), |numbers| unsafe {
            self.pack_chunks(context, std::ptr::with_exposed_provenance_mut(shared), numbers)
        })
    }

    /// # Safety
    /// As for [`pack_shared`](Self::pack_shared).
    pub(super) unsafe fn pack_chunks(&self, context: &Context, copy: *mut E, numbers: Range<usize>) -> Result<()> {
        let ranges = self.k.count.div_ceil(self.depth);
        let widest = self.columns.longest_part(self.parts.n);
        let mut scratch = Scratch::new(Scratch::room::<isize>(widest) + Scratch::room::<isize>(self.depth))?;
        let column_table = scratch.take(widest);
        let k_table = scratch.take(self.depth);
        for number in numbers {
            context.check_stop()?;
            let first = number % ranges * self.depth;
            let k = first..self.k.count.min(first + self.depth);
            let part = number / ranges % self.parts.n;
            let matrix = number / ranges / self.parts.n;
            let columns = self.columns.part(self.parts.n, part);
            let [_, rhs, _] = self.matrices(context, matrix);
            let out = self.shared_panels(copy.wrapping_add(self.shared_offset(matrix, part)), &columns, &k);
            let in_panels = self.in_panels(&columns);
            // SAFETY: the tables have room for a block's columns and a range of `k`, which have their own part of the copy.
            unsafe {
                let k = self.k.offsets(RHS, k, k_table);
                self.pack_chunk(rhs, k, self.n.offsets(RHS, columns, column_table), in_panels, &out);
            }
        }
        Ok(())
    }
}
