//! What a product reads next, as cache lines to prefetch while it multiplies.

use std::ops::Range;

use smallvec::SmallVec;

use super::axes::RHS;
use super::{Block, Element, Method, Multiplication};

const LINE: usize = 64;
/// More prefetches than this in a row would stall.
const LINES_PER_PANEL: usize = 24;
/// A smaller `rhs` is taken to be in a cache.
const UNCACHED_BYTES: usize = 512 << 10;

pub type Lines = SmallVec<[*const u8; 512]>;

/// Runs of adjacent bytes.
pub struct Upcoming {
    first: *const u8,
    stride: isize,
    runs: Range<usize>,
    run_bytes: usize,
}

impl<E: Element> Multiplication<E> {
    pub(super) fn prefetches_rhs(&self) -> bool {
        self.method == Method::Packed && self.k.count * self.n.count * size_of::<E>() >= UNCACHED_BYTES
    }

    /// The part of `rhs` in a block that starts at `k`, if it is a plain matrix.
    pub(super) fn upcoming(&self, block: &Block<E>, k: usize) -> Option<Upcoming> {
        let (strides, depth) = ([self.k.stride(RHS)?, self.n.stride(RHS)?], self.depth.min(block.k.end - k));
        let (stride, runs, run) = match strides {
            _ if !self.prefetches_rhs() => return None,
            [stride, 1] => (stride, depth, block.n.len()),
            [1, stride] => (stride, block.n.len(), depth),
            _ => return None,
        };
        let first = block.rhs.wrapping_offset(k as isize * strides[0] + block.n.start as isize * strides[1]).cast();
        Some(Upcoming {
            first,
            stride: stride * size_of::<E>() as isize,
            runs: 0..runs,
            run_bytes: run * size_of::<E>(),
        })
    }
}

impl Upcoming {
    /// Adds the lines for a call on `rows` of the `rows_left`. They are left as late as they can be, or they would
    /// push the present block out of the cache for nothing.
    pub fn take_share(&mut self, rows_left: usize, rows: usize, panels: usize, lines: &mut Lines) {
        let per_call = (panels * LINES_PER_PANEL * LINE / self.run_bytes).max(1);
        let later = (rows_left - rows) / rows * per_call;
        let count = self.runs.len().saturating_sub(later).min(per_call);
        for run in self.runs.by_ref().take(count) {
            let start = self.first.wrapping_offset(run as isize * self.stride);
            lines.extend((0..self.run_bytes).step_by(LINE).map(|byte| start.wrapping_add(byte)));
        }
    }
}
