//! What a matmul reads next, as cache lines to prefetch while it multiplies.

use std::ops::Range;

use pjrt_simd::matrix::Lines;

use super::axes::RHS;
use super::multiplication::{Block, Element, LINE, Method, Multiplication, Runs};

/// A smaller `rhs` is taken to be in a cache.
const UNCACHED_BYTES: usize = 512 << 10;
/// The steps along `k` in a panel for each line that the micro-kernel prefetches.
const STEPS_PER_LINE: usize = 2;

/// The runs of a block that have yet to be prefetched.
pub struct Upcoming<'a> {
    shape: &'a Runs,
    first: *const u8,
    runs: Range<usize>,
}

impl<E: Element> Multiplication<E> {
    /// `None` if `rhs` is not worth prefetching, or not a plain matrix.
    pub(super) fn runs(&self) -> Option<Runs> {
        if self.method != Method::Packed || self.k.count * self.n.count * self.kernels.rhs.size < UNCACHED_BYTES {
            return None;
        }
        let panels = self.n.count.div_ceil(self.width()).div_ceil(self.parts[2]);
        let (stride, run) = match [self.k.stride(RHS)?, self.n.stride(RHS)?] {
            [stride, 1] => (stride, panels * self.width()),
            [1, stride] => (stride, self.depth),
            _ => return None,
        };
        let (stride, lines_per_run) =
            (stride * self.kernels.rhs.size as isize, (run * self.kernels.rhs.size).div_ceil(LINE));
        let count = (panels * self.depth / STEPS_PER_LINE / lines_per_run).max(1) as isize;
        let lines = |run: isize| (0..lines_per_run).map(move |line| run * stride + (line * LINE) as isize);
        Some(Runs { offsets: (0..count).flat_map(lines).collect(), lines_per_run, stride })
    }

    /// The part of `rhs` in a block that starts at `k`.
    pub(super) fn upcoming(&self, block: &Block<E>, k: usize) -> Option<Upcoming<'_>> {
        let (shape, strides) = (self.runs.as_ref()?, [self.k.stride(RHS)?, self.n.stride(RHS)?]);
        let runs = if strides[1] == 1 { self.depth.min(block.k.end - k) } else { block.n.len() };
        let first = self.in_rhs(block.rhs, k as isize * strides[0] + block.n.start as isize * strides[1]).cast();
        Some(Upcoming { shape, first, runs: 0..runs })
    }
}

impl Upcoming<'_> {
    /// The lines for a call on `rows` of the `rows_left`. They are left as late as they can be, or they would push the
    /// present block out of the cache for nothing.
    pub fn take_share(&mut self, rows_left: usize, rows: usize) -> Lines {
        let Runs { offsets, lines_per_run, stride } = self.shape;
        let per_call = offsets.len() / lines_per_run;
        let count = self.runs.len().saturating_sub((rows_left - rows) / rows * per_call).min(per_call);
        let base = self.first.wrapping_offset(self.runs.start as isize * stride);
        self.runs.start += count;
        Lines { base, offsets: &offsets[..count * lines_per_run] }
    }
}
