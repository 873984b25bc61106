//! A block's columns, cut into the runs of panels that one call of the micro-kernel takes.

use std::ops::Range;

use pjrt_simd::matrix::Multiply;
use smallvec::SmallVec;

use super::axes::OUT;
use super::multiplication::{Element, Multiplication};

pub struct Segment {
    /// Within the block.
    pub columns: Range<usize>,
    pub panels: usize,
    pub vectors: usize,
    last_lanes: usize,
    /// Whether it reads an `rhs` of a short type where it lies.
    is_widening: bool,
    /// Whether the result's columns are not adjacent in memory, so that they go through a buffer.
    is_staged: bool,
    /// The lengths of the runs of adjacent columns in a staged panel, if they are worth copying whole.
    runs: SmallVec<[u8; 16]>,
}

impl Segment {
    /// Whether it is whole vectors that are stored where they belong.
    pub fn is_plain(&self, lanes: usize) -> bool {
        self.last_lanes == lanes && !self.is_staged && !self.is_widening
    }
}

const SHORTEST_RUN: usize = 4;

fn runs(offsets: &[isize]) -> SmallVec<[u8; 16]> {
    let lengths = offsets.chunk_by(|a, b| a + 1 == *b).map(|run| run.len() as u8);
    if lengths.clone().count() * SHORTEST_RUN <= offsets.len() { lengths.collect() } else { SmallVec::new() }
}

/// # Safety
/// Both have `count` elements, and are apart.
#[inline]
unsafe fn unstage<E: Element>(staged: *const E, out: *mut E, count: usize, accumulates: bool) {
    let whole = count / SHORTEST_RUN * SHORTEST_RUN;
    // SAFETY: the caller's promise.
    unsafe {
        // Pieces of a fixed size become vector instructions, where a plain copy would become a call.
        for first in (0..whole).step_by(SHORTEST_RUN) {
            let (sums, place) = (staged.add(first).cast::<[E; SHORTEST_RUN]>().read(), out.add(first).cast::<[E; _]>());
            place.write(if accumulates { std::array::from_fn(|i| sums[i] + (*place)[i]) } else { sums });
        }
        for index in whole..count {
            let (sum, place) = (staged.add(index).read(), out.add(index));
            place.write(if accumulates { sum + place.read() } else { sum });
        }
    }
}

impl<E: Element> Multiplication<E> {
    pub(super) fn segments(&self, out_offsets: &[isize], is_direct: bool) -> SmallVec<[Segment; 4]> {
        let (lanes, width, mut segments) = (self.kernels.lanes, self.width(), SmallVec::<[Segment; 4]>::new());
        let is_dense = self.n.stride(OUT) == Some(1);
        for (panel, offsets) in out_offsets.chunks(width).enumerate() {
            let is_consecutive = is_dense || offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
            let (start, is_staged) = (panel * width, !is_consecutive);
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
                    last_lanes: (offsets.len() - 1) % lanes + 1,
                    is_widening: is_direct && self.kernels.rhs.widening.is_some(),
                    is_staged,
                    runs: if is_staged { runs(offsets) } else { SmallVec::new() },
                }),
            }
        }
        segments
    }

    /// Sets the columns and the outputs of `call`, and makes it. `first_call` is set for the first panel, and its
    /// outputs are the staging buffer.
    #[inline(always)]
    pub(super) unsafe fn segment(
        &self,
        call: &mut Multiply<E>,
        first_call: &Multiply<E>,
        segment: &Segment,
        out: *mut E,
        rows: &[isize],
        columns: &[isize],
    ) {
        let (width, accumulates) = (self.width(), call.accumulates);
        let first = (segment.columns.start >> width.ilog2()) as isize * call.rhs_panel_step;
        let (multiply, rhs) = match self.kernels.rhs.widening.as_ref().filter(|_| segment.is_widening) {
            Some(by_rows) => (by_rows[rows.len() - 1], self.in_rhs(first_call.rhs, first)),
            None => (self.kernels.multiply[rows.len() - 1][segment.vectors - 1], first_call.rhs.wrapping_offset(first)),
        };
        (call.rhs, call.panels, call.last_lanes) = (rhs, segment.panels, segment.last_lanes);
        call.accumulates &= !segment.is_staged;
        for (index, (start, row)) in call.out.iter_mut().zip(rows).enumerate() {
            *start = if segment.is_staged {
                first_call.out[0].wrapping_add(index * width)
            } else {
                out.wrapping_offset(row + columns[0])
            };
        }
        // SAFETY: the caller set up the operands, and the outputs are adjacent columns of the result or of the buffer.
        unsafe {
            multiply(call);
            call.accumulates = accumulates;
            for (staged, row) in call.out.iter().zip(rows).filter(|_| segment.is_staged) {
                let mut done = 0;
                for &count in &segment.runs {
                    unstage(staged.add(done), out.offset(row + columns[done]), count.into(), accumulates);
                    done += usize::from(count);
                }
                for (index, column) in columns.iter().enumerate().skip(done) {
                    unstage(staged.add(index), out.offset(row + column), 1, accumulates);
                }
            }
        }
    }
}
