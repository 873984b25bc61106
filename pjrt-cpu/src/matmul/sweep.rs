//! A pass over the rows of a block, through the micro-kernel.
//!
//! A *tile* of a few rows of `lhs` stays in the first-level cache while all panels of `rhs` stream past from the second.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply, Pack, Stage, Tiles};
use smallvec::SmallVec;

use super::axes::{LHS, OUT, RHS};
use super::cut::{Run, runs_of_tiles};
use super::multiplication::{Block, Element, Multiplication, ROW_BLOCK};
use super::packing::Panels;
use super::remainder::Dotted;
use super::segments::Segment;
use super::upcoming::Upcoming;
use crate::memory::Context;

/// Some columns of a block, with the working memory for them.
pub struct Sweep<'a, E> {
    pub matmul: &'a Multiplication<E>,
    pub block: &'a Block<E>,
    /// The offsets of the columns in the sums and in `rhs`. The first may go on to the end of a vector.
    pub out_columns: &'a [isize],
    pub rhs_columns: &'a [isize],
    /// How many columns are in panels, and the offsets of the others in the sums.
    pub in_panels: usize,
    pub dotted: &'a [isize],
    pub is_direct: bool,
    pub segments: SmallVec<[Segment; 4]>,
    /// Room for the offsets of a range of `k` in `lhs` and in another array, and of rows in `lhs`, in the sums
    /// and in the copy of `lhs`.
    pub k_tables: [*mut isize; 2],
    pub m_tables: [*mut isize; 3],
    pub stage: *mut E,
    pub lhs_copy: Option<*mut E>,
    /// Where the sums wait for an epilogue, and its working memory.
    pub sums: *mut E,
    pub spare: *mut E,
    pub stages: &'a [Stage],
    /// The offset in the result of the block's first column, in the first row of its matrix.
    pub first_result: isize,
}

/// One range of `k` of a sweep.
pub struct Pass<'a, E> {
    /// Lacks only its rows and columns.
    pub call: Multiply<E>,
    pub k: Range<usize>,
    /// The first dotted column of `rhs`.
    pub dotted: *const E,
    pub upcoming: Option<Upcoming<'a>>,
    /// The first rows of `lhs` that the next pass reads, if there is one.
    pub next_lhs: Option<*const E>,
}

/// Some rows of a sweep, with their offsets.
struct Rows<'a, E> {
    first: usize,
    /// The matrix, or a copy of these rows.
    lhs: *const E,
    in_lhs: &'a [isize],
    /// The matrix's result, or the waiting sums.
    out: *mut E,
    in_out: &'a [isize],
    /// None until the last pass.
    stages: &'a [Stage],
}

/// Writes `count` offsets that are `step` apart.
///
/// # Safety
/// `table` has room for them, and nothing else uses it while the result lives.
pub unsafe fn counted<'t>(table: *mut isize, count: usize, first: usize, step: usize) -> &'t [isize] {
    // SAFETY: the caller's promise.
    unsafe {
        for at in 0..count {
            table.add(at).write((first + at * step) as isize);
        }
        std::slice::from_raw_parts(table, count)
    }
}

impl<E: Element> Sweep<'_, E> {
    /// A call for a range of `k` that lacks only its rows and columns. `rhs` is packed into `panels` if need be.
    pub unsafe fn call(&self, k: Range<usize>, panels: &Panels<E>) -> Multiply<E> {
        let Self { matmul, block, .. } = *self;
        let width = panels.width;
        // A streamed block takes one row from each of several long stretches, which the processor can prefetch.
        let (start, spacing) = if self.is_direct && matmul.is_streamed && k.len() == matmul.depth {
            (block.k.start + (k.start - block.k.start) / k.len(), block.k.len() / k.len())
        } else {
            (k.start, 1)
        };
        // SAFETY: the tables and the copy have room for a range of `k`, and the offsets stay within the arrays.
        unsafe {
            let mut call = Multiply {
                lhs: [block.lhs; MAX_ROWS],
                lhs_offsets: self.k_tables[usize::from(self.lhs_copy.is_some())],
                depth: k.len(),
                rhs: panels.first,
                rhs_step: width as isize,
                rhs_panel_step: (k.len() * width) as isize,
                panels: 0,
                last_lanes: 0,
                out: [self.stage; MAX_ROWS],
                accumulates: matmul.accumulates || k.start > block.k.start,
                upcoming: Lines::NONE,
            };
            if self.is_direct {
                let step = matmul.k.minor_stride(RHS);
                call.rhs = matmul.in_rhs(block.rhs, self.rhs_columns[0] + start as isize * step);
                call.rhs_step = step * spacing as isize;
                call.rhs_panel_step = width as isize;
            } else if block.packed.is_none() {
                let rows = matmul.k.offsets(RHS, k.clone(), self.k_tables[1]);
                matmul.pack_chunk(block.rhs, rows, self.rhs_columns, self.in_panels, panels);
            }
            if spacing == 1 {
                matmul.k.offsets(LHS, start..start + k.len(), self.k_tables[0]);
            } else {
                for at in 0..k.len() {
                    self.k_tables[0].add(at).write(matmul.k.offset(LHS, start + at * spacing));
                }
            }
            if self.lhs_copy.is_some() {
                counted(self.k_tables[1], k.len(), 0, 1);
            }
            call
        }
    }

    /// Runs a pass over all the block's rows, and the epilogue on each box whose sums are then whole.
    pub unsafe fn all_rows(&self, context: &Context, pass: &mut Pass<E>) -> Result<()> {
        let Self { matmul, block, .. } = *self;
        let Some(epilogue) = &matmul.epilogue else {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.rows(context, pass, block.m.clone(), block.out) };
        };
        let mut top = block.m.start;
        while top < block.m.end {
            let rows = matmul.rows.unit_at(top);
            let earlier = if block.k.len() > matmul.depth { top - block.m.start } else { 0 };
            top = rows.end;
            // SAFETY: there is room for the sums of these rows, which make a box with the block's columns.
            unsafe {
                let sums = self.sums.add(earlier * epilogue.stride);
                self.rows(context, pass, rows.clone(), sums)?;
                if pass.k.end == block.k.end {
                    epilogue.run(context, block.matrix, [rows, block.n.clone()], sums, self.spare)?;
                }
            }
        }
        Ok(())
    }

    /// `out` is the matrix's result, or else the waiting sums of the first of these rows.
    unsafe fn rows(&self, context: &Context, pass: &mut Pass<E>, rows: Range<usize>, out: *mut E) -> Result<()> {
        let Self { matmul, block, .. } = *self;
        let depth = pass.call.depth;
        let stages = if pass.k.end == block.k.end { self.stages } else { &[] };
        for m in row_blocks(rows.clone()) {
            context.check_stop()?;
            // SAFETY: the tables and the copy have room for these rows, and the offsets stay within the arrays.
            unsafe {
                let m_lhs = matmul.m.offsets(LHS, m.clone(), self.m_tables[0]);
                let m_out = match &matmul.epilogue {
                    Some(all) => counted(self.m_tables[1], m.len(), (m.start - rows.start) * all.stride, all.stride),
                    None => matmul.m.offsets(OUT, m.clone(), self.m_tables[1]),
                };
                if let Some(all) = &matmul.stages {
                    all.fill_tables(stages, m.clone());
                }
                let mut located = Rows { first: m.start, lhs: block.lhs, in_lhs: m_lhs, out, in_out: m_out, stages };
                if let Some(out) = self.lhs_copy {
                    let width = depth.next_multiple_of(8);
                    let column_offsets = std::ptr::slice_from_raw_parts(self.k_tables[0], depth);
                    (matmul.kernels.pack)(&Pack { out, width, from: block.lhs, row_offsets: m_lhs, column_offsets });
                    located.lhs = out;
                    located.in_lhs = counted(self.m_tables[2], m.len(), 0, width);
                }
                let mut top = 0;
                while top < m.len() {
                    let run = pass.next_run(top..m.len(), block.m.end - m.start - top);
                    self.tiles(context, pass, &located, run);
                    top += run.tiles * run.height;
                }
                if !self.dotted.is_empty() {
                    let dotted = Dotted {
                        vectors: pass.dotted,
                        step: matmul.depth,
                        depth,
                        columns: self.dotted,
                        accumulates: pass.call.accumulates,
                    };
                    dotted.run(matmul, block.lhs.offset(self.k_tables[0].read()), m_lhs, out, m_out);
                }
            }
        }
        Ok(())
    }

    /// Multiplies a run of tiles by all columns that are in panels.
    #[inline]
    unsafe fn tiles(&self, context: &Context, pass: &mut Pass<E>, rows: &Rows<E>, run: Run) {
        let Self { matmul, block, .. } = *self;
        let first = rows.first + run.top;
        // SAFETY: the caller has located these rows, and the call has the range of `k`.
        unsafe {
            let lhs = rows.lhs.wrapping_offset(rows.in_lhs[run.top] + self.k_tables[0].read());
            let mut upcoming = pass.take_lines(matmul, lhs, block.m.end - first, run.height);
            let mut row_bytes = matmul.m.minor_stride(LHS) * size_of::<E>() as isize;
            if upcoming.offsets.is_empty() && !matmul.result_lines.is_empty() {
                let element = self.first_result + matmul.m.offset(OUT, first);
                let base;
                if let Some(epilogue) = &matmul.epilogue {
                    row_bytes = matmul.m.minor_stride(OUT) * epilogue.result_bytes();
                    base = epilogue.result_at(context, element);
                } else {
                    // The micro-kernel stores the results itself, so it fetches those of the next tile.
                    row_bytes = matmul.m.minor_stride(OUT) * size_of::<E>() as isize;
                    let own = context.address::<E>(matmul.arrays[OUT]).wrapping_offset(element);
                    base = own.cast::<u8>().wrapping_offset(run.height as isize * row_bytes);
                }
                upcoming = Lines { base, offsets: &matmul.result_lines[..] };
            }
            let upcoming_step = run.height as isize * row_bytes;

            let mut call = pass.call;
            for segment in &self.segments {
                let columns = &self.out_columns[segment.columns.clone()];
                if let Some(routines) = matmul.kernels.tiles
                    && segment.is_plain(matmul.kernels.lanes)
                    && !self.is_direct
                {
                    let first_panel = (segment.columns.start >> matmul.width().ilog2()) as isize;
                    routines[run.height - 1][segment.vectors - 1](&Tiles {
                        count: run.tiles,
                        lhs: rows.lhs.cast(),
                        lhs_rows: rows.in_lhs[run.top..].as_ptr(),
                        lhs_offsets: std::ptr::slice_from_raw_parts(call.lhs_offsets, call.depth),
                        rhs: pass.call.rhs.offset(first_panel * call.rhs_panel_step).cast(),
                        rhs_step: call.rhs_step,
                        rhs_panel_step: call.rhs_panel_step,
                        panels: segment.panels,
                        out: rows.out.cast(),
                        out_rows: rows.in_out[run.top..].as_ptr(),
                        first_column: columns[0],
                        first_row: run.top,
                        accumulates: call.accumulates,
                        stages: rows.stages,
                        upcoming,
                        upcoming_step,
                    });
                } else {
                    debug_assert!(rows.stages.is_empty(), "a matmul with stages has only plain segments");
                    for number in 0..run.tiles {
                        let tile = run.top + number * run.height..run.top + (number + 1) * run.height;
                        for (start, &row) in call.lhs.iter_mut().zip(&rows.in_lhs[tile.clone()]) {
                            *start = rows.lhs.wrapping_offset(row);
                        }
                        call.upcoming = upcoming;
                        matmul.segment(&mut call, &pass.call, segment, rows.out, &rows.in_out[tile], columns);
                        upcoming.base = upcoming.base.wrapping_offset(upcoming_step);
                    }
                }
                upcoming = Lines::NONE;
            }
        }
    }
}

impl<E: Element> Pass<'_, E> {
    /// The first tiles of some `rows`, which begin the `rows_left` of the block, that can prefetch in the same way.
    fn next_run(&self, rows: Range<usize>, rows_left: usize) -> Run {
        let Run { height, tiles, .. } = runs_of_tiles(rows.len()).next().expect("there are rows");
        let rows_after = rows_left - tiles * height;
        let tiles = match &self.upcoming {
            Some(upcoming) if !upcoming.can_wait_for(rows_after) => 1,
            // The block's last tile prefetches the first of the next pass.
            _ if rows_after == 0 && self.next_lhs.is_some() => (tiles - 1).max(1),
            _ => tiles,
        };
        Run { top: rows.start, height, tiles }
    }

    /// What to prefetch while multiplying the tile at `lhs`, which has `rows` of the `rows_left`.
    fn take_lines(&mut self, matmul: &Multiplication<E>, lhs: *const E, rows_left: usize, rows: usize) -> Lines {
        if let Some(upcoming) = &mut self.upcoming {
            let lines = upcoming.take_share(rows_left, rows);
            if !lines.offsets.is_empty() {
                return lines;
            }
        }
        let below = lhs.wrapping_offset(rows as isize * matmul.m.minor_stride(LHS));
        let next = if rows < rows_left { Some(below) } else { self.next_lhs };
        next.map_or(Lines::NONE, |next| Lines { base: next.cast(), offsets: &matmul.tile_lines[..] })
    }
}

/// Cuts rows into those that are located at once. Only the last have tiles that are not whole, and never a very short one.
fn row_blocks(mut rest: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let count = match rest.len() {
            left if left <= ROW_BLOCK => left,
            left if left < ROW_BLOCK + ROW_BLOCK / 2 => ROW_BLOCK / 2,
            _ => ROW_BLOCK,
        };
        rest.start += count;
        (count > 0).then_some(rest.start - count..rest.start)
    })
}
