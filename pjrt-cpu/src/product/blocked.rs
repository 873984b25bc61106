//! One block of a product, through the micro-kernel.
//!
//! A few rows of `lhs` stay in the first-level cache while all panels of `rhs` stream past from the second.

use std::ops::Range;

use pjrt_simd::matrix::{MAX_ROWS, Multiply, Pack};
use smallvec::SmallVec;

use super::axes::{LHS, OUT, RHS};
use super::{Block, Element, Method, Multiplication};
use crate::scratch::Scratch;

/// The rows of `lhs` that are located, and if need be copied, at once.
const ROW_BLOCK: usize = 8 * MAX_ROWS;
/// With fewer columns than this, even a scattered `lhs` is not read often enough to be worth copying.
const COPIED_LHS_COLUMNS: usize = 48;

/// A call on fewer panels is over too soon to prefetch the next rows of `lhs`.
const PREFETCHING_PANELS: usize = 4;

/// Panels that one call of the micro-kernel takes.
struct Segment {
    /// Within the block.
    columns: Range<usize>,
    panels: usize,
    vectors: usize,
    /// Whether the result's columns are not whole vectors in memory, so that they go through a buffer.
    is_staged: bool,
}

/// A block of `rhs`, as the micro-kernel reads it.
struct Panels<E> {
    first: *const E,
    step: isize,
    panel_step: isize,
}

impl<E: Element> Multiplication<E> {
    /// # Safety
    /// The block's addresses are valid, and nothing else uses its part of the result.
    pub(super) unsafe fn blocked(&self, block: &Block<E>, next: Option<&Block<E>>) {
        let whole_vectors = block.n.start + block.n.len() / self.kernels.lanes * self.kernels.lanes;
        let direct_end = if self.method == Method::Direct { whole_vectors } else { block.n.start };
        for (columns, is_direct) in [(block.n.start..direct_end, true), (direct_end..block.n.end, false)] {
            if !columns.is_empty() {
                // SAFETY: the caller makes the same promise.
                unsafe { self.columns(block, next, columns, is_direct) }
            }
        }
    }

    fn segments(&self, out_offsets: &[isize]) -> SmallVec<[Segment; 4]> {
        let (lanes, width, mut segments) = (self.kernels.lanes, self.width(), SmallVec::<[Segment; 4]>::new());
        let is_dense = self.n.stride(OUT) == Some(1);
        for (panel, offsets) in out_offsets.chunks(width).enumerate() {
            let is_consecutive = is_dense || offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
            let (start, is_staged) = (panel * width, !is_consecutive || !offsets.len().is_multiple_of(lanes));
            match segments.last_mut() {
                Some(last)
                    if !is_staged
                        && !last.is_staged
                        && offsets.len() == width
                        && offsets[0] == out_offsets[start - 1] + 1 =>
                {
                    (last.columns.end, last.panels) = (start + width, last.panels + 1);
                }
                _ => segments.push(Segment {
                    columns: start..start + offsets.len(),
                    panels: 1,
                    vectors: offsets.len().div_ceil(lanes),
                    is_staged,
                }),
            }
        }
        segments
    }

    unsafe fn columns(&self, block: &Block<E>, next: Option<&Block<E>>, columns: Range<usize>, is_direct: bool) {
        let (width, depth) = (self.width(), self.depth);
        let copies_lhs = self.k.minor_stride(LHS).abs() > 4 && columns.len() >= COPIED_LHS_COLUMNS && !is_direct;
        let lhs_size = if copies_lhs { ROW_BLOCK * depth } else { 0 };
        let rhs_size = if is_direct { 0 } else { columns.len().next_multiple_of(width) * depth };
        let (tables, buffers) = (
            [columns.len(), columns.len(), depth, depth, ROW_BLOCK, ROW_BLOCK],
            [MAX_ROWS * width, lhs_size, rhs_size],
        );
        let mut scratch =
            Scratch::new(tables.map(Scratch::room::<isize>).iter().chain(&buffers.map(Scratch::room::<E>)).sum());
        let [n_out, n_rhs, k_lhs, k_other, m_lhs, m_out] = tables.map(|count| scratch.take::<isize>(count));
        let [stage, lhs_copy, rhs_copy] = buffers.map(|count| scratch.take::<E>(count));

        // SAFETY: each table and buffer was sized above for its one use, and the offsets stay within the arrays.
        unsafe {
            let n_out = self.n.offsets(OUT, columns.clone(), n_out);
            let n_rhs =
                self.n.offsets(RHS, columns.start..if is_direct { columns.start + 1 } else { columns.end }, n_rhs);
            let (segments, mut lines) = (self.segments(n_out), Vec::new());
            for first in block.k.clone().step_by(depth) {
                let k = first..(first + depth).min(block.k.end);
                // A streamed block takes one row from each of several long stretches, which the processor can prefetch.
                let is_spread = is_direct && self.is_streamed && k.len() == depth;
                let (start, spacing) = if is_spread {
                    (block.k.start + (first - block.k.start) / depth, block.k.len() / depth)
                } else {
                    (first, 1)
                };
                let panels = if is_direct {
                    let step = self.k.minor_stride(RHS);
                    Panels {
                        first: block.rhs.offset(n_rhs[0] + start as isize * step),
                        step: step * spacing as isize,
                        panel_step: width as isize,
                    }
                } else {
                    let row_offsets = self.k.offsets(RHS, k.clone(), k_other);
                    (self.kernels.pack)(&Pack {
                        out: rhs_copy,
                        width,
                        from: block.rhs,
                        row_offsets,
                        column_offsets: n_rhs,
                    });
                    Panels { first: rhs_copy, step: width as isize, panel_step: (k.len() * width) as isize }
                };
                let k_lhs = if is_spread {
                    (0..depth).for_each(|at| k_lhs.add(at).write(self.k.offset(LHS, start + at * spacing)));
                    std::slice::from_raw_parts(k_lhs, depth)
                } else {
                    self.k.offsets(LHS, k.clone(), k_lhs)
                };
                let following =
                    if k.end < block.k.end { Some((block, k.end)) } else { next.map(|next| (next, next.k.start)) };
                let mut upcoming = following.filter(|_| !is_direct).and_then(|(block, k)| self.upcoming(block, k));
                if copies_lhs {
                    (0..k.len()).for_each(|at| k_other.add(at).write(at as isize));
                }
                let mut call = Multiply {
                    lhs: [block.lhs; MAX_ROWS],
                    lhs_offsets: if copies_lhs { k_other } else { k_lhs.as_ptr() },
                    depth: k.len(),
                    rhs: panels.first,
                    rhs_step: panels.step,
                    rhs_panel_step: panels.panel_step,
                    panels: 0,
                    out: [stage; MAX_ROWS],
                    accumulates: first > block.k.start,
                    upcoming: &[],
                };
                for top in block.m.clone().step_by(ROW_BLOCK) {
                    let m = top..(top + ROW_BLOCK).min(block.m.end);
                    let (m_lhs, m_out) = (self.m.offsets(LHS, m.clone(), m_lhs), self.m.offsets(OUT, m.clone(), m_out));
                    let copy_width = k.len().next_multiple_of(8);
                    if copies_lhs {
                        (self.kernels.pack)(&Pack {
                            out: lhs_copy,
                            width: copy_width,
                            from: block.lhs,
                            row_offsets: m_lhs,
                            column_offsets: k_lhs,
                        });
                    }
                    let mut row = 0;
                    while row < m.len() {
                        // The last two tiles share what is left, as a very short one would wait on its own sums.
                        let rows = match m.len() - row {
                            left if left > MAX_ROWS && left < 2 * MAX_ROWS => left.div_ceil(2),
                            left => left.min(MAX_ROWS),
                        };
                        for (start, row) in call.lhs.iter_mut().zip(row..row + rows) {
                            *start = if copies_lhs {
                                lhs_copy.add(row * copy_width)
                            } else {
                                block.lhs.wrapping_offset(m_lhs[row])
                            };
                        }
                        lines.clear();
                        if let Some(upcoming) = &mut upcoming {
                            upcoming.take_share(block.m.end - top - row, rows, segments[0].panels, &mut lines);
                        }
                        if !is_direct && !copies_lhs && segments[0].panels >= PREFETCHING_PANELS {
                            self.upcoming_rows(block, top + row + rows, &k, &mut lines);
                        }
                        call.upcoming = &lines[..];
                        for segment in &segments {
                            self.segment(
                                call,
                                segment,
                                block.out,
                                &m_out[row..row + rows],
                                &n_out[segment.columns.clone()],
                            );
                            call.upcoming = &[];
                        }
                        row += rows;
                    }
                }
            }
        }
    }

    /// `call` is set for the first panel, and its outputs are the staging buffer.
    #[inline]
    unsafe fn segment(&self, mut call: Multiply<E>, segment: &Segment, out: *mut E, rows: &[isize], columns: &[isize]) {
        let (multiply, width, accumulates) =
            (self.kernels.multiply[rows.len() - 1][segment.vectors - 1], self.width(), call.accumulates);
        call.rhs = call.rhs.wrapping_offset((segment.columns.start >> width.ilog2()) as isize * call.rhs_panel_step);
        (call.panels, call.accumulates) = (segment.panels, accumulates && !segment.is_staged);
        for (index, (start, row)) in call.out.iter_mut().zip(rows).enumerate() {
            *start = if segment.is_staged {
                start.wrapping_add(index * width)
            } else {
                out.wrapping_offset(row + columns[0])
            };
        }
        // SAFETY: the caller set up the operands, and the outputs are whole vectors of the result or of the buffer.
        unsafe {
            multiply(&call);
            for (staged, row) in call.out.iter().zip(rows).filter(|_| segment.is_staged) {
                for (index, column) in columns.iter().enumerate() {
                    let (place, sum) = (out.offset(row + column), staged.add(index).read());
                    place.write(if accumulates { sum + place.read() } else { sum });
                }
            }
        }
    }
}
