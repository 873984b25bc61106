//! What a matmul reads next, as cache lines to prefetch while it multiplies.

use std::ops::Range;

use pjrt_simd::matrix::{Lines, MAX_ROWS};

use super::axes::{LHS, OUT, RHS};
use super::multiplication::{Block, Element, LINE, Method, Multiplication, Runs};

/// A smaller `rhs` is taken to be in a cache.
const UNCACHED_BYTES: usize = 512 << 10;
/// The same for `lhs`, which is read straight into the first-level cache, and for a kept copy, which no step has just
/// written.
const UNCACHED_LHS_BYTES: usize = 32 << 10;
/// The steps along `k` in a panel for each line that the micro-kernel prefetches.
const STEPS_PER_LINE: usize = 2;
/// The calls that share the prefetching of a block of `rhs`. Fewer would ask for more than main memory delivers.
const PREFETCHING_CALLS: usize = 24;

/// The offsets of adjacent lines, as many as one call prefetches of a packed copy at most.
pub static ADJACENT_LINES: [isize; 2048] = {
    let mut offsets = [0; _];
    let mut line = 0;
    while line < offsets.len() {
        offsets[line] = (line * LINE) as isize;
        line += 1;
    }
    offsets
};

/// The runs of a block that have yet to be prefetched.
pub struct Upcoming<'a> {
    /// The lines of as many runs as one call prefetches.
    offsets: &'a [isize],
    lines_per_run: usize,
    stride: isize,
    first: *const u8,
    runs: Range<usize>,
}

impl<E: Element> Multiplication<E> {
    /// `None` if `rhs` is not worth prefetching, or not a plain matrix.
    pub(super) fn runs(&self) -> Option<Runs> {
        if self.method != Method::Packed || self.k.count * self.n.count * self.kernels.rhs.size < UNCACHED_BYTES {
            return None;
        }
        let panels = self.n.count.div_ceil(self.width()).div_ceil(self.parts.n);
        let (stride, run) = match [self.k.stride(RHS)?, self.n.stride(RHS)?] {
            [stride, 1] => (stride, panels * self.width()),
            [1, stride] => (stride, self.depth),
            _ => return None,
        };
        let (stride, lines_per_run) =
            (stride * self.kernels.rhs.size as isize, (run * self.kernels.rhs.size).div_ceil(LINE));
        let most = panels * self.depth / STEPS_PER_LINE / lines_per_run;
        let all = if run == self.depth { panels * self.width() } else { self.depth };
        let calls = (self.m.count / self.parts.m / MAX_ROWS).clamp(1, PREFETCHING_CALLS);
        let count = all.div_ceil(calls).min(most).max(1) as isize;
        let lines = |run: isize| (0..lines_per_run).map(move |line| run * stride + (line * LINE) as isize);
        Some(Runs { offsets: (0..count).flat_map(lines).collect(), lines_per_run, stride })
    }

    /// The lines of one tile of `lhs`, in the order of their use. None if it is not worth prefetching, or not plain.
    pub(super) fn tile_lines(&self) -> Vec<isize> {
        let is_large = self.m.count * self.k.count * size_of::<E>() >= UNCACHED_LHS_BYTES;
        if self.method == Method::Direct || !is_large || self.k.run(LHS) < self.k.count {
            return Vec::new();
        }
        let stride = self.m.minor_stride(LHS) * size_of::<E>() as isize;
        let lines = (0..self.depth * size_of::<E>()).step_by(LINE);
        lines.flat_map(|byte| (0..MAX_ROWS as isize).map(move |row| row * stride + byte as isize)).collect()
    }

    /// The lines that an epilogue stores one tile's results in, if a short sum makes them more than those of `lhs`.
    pub(super) fn result_lines(&self, element_bytes: usize) -> Vec<isize> {
        let columns = self.columns.longest_part(self.parts.n);
        let row = (self.n.offset(OUT, columns - 1) as usize + 1) * element_bytes;
        let is_dense = row <= 2 * columns * element_bytes;
        let is_large = self.results() * element_bytes >= UNCACHED_BYTES;
        let exceeds_lhs = self.k.count <= self.depth && self.k.count < columns;
        if self.epilogue.is_none() && self.stages.is_none() || !is_dense || !is_large || !exceeds_lhs {
            return Vec::new();
        }
        let stride = self.m.minor_stride(OUT) * element_bytes as isize;
        let lines = |tile_row| (0..row as isize).step_by(LINE).map(move |byte| tile_row * stride + byte);
        (0..MAX_ROWS as isize).flat_map(lines).collect()
    }

    /// Where the first tile of a block is in `lhs` from `k` on, if tiles are prefetched.
    pub(super) fn first_tile(&self, block: &Block<E>, k: usize) -> Option<*const E> {
        let offset = || self.m.offset(LHS, block.m.start) + self.k.offset(LHS, k);
        (!self.tile_lines.is_empty()).then(|| block.lhs.wrapping_offset(offset()))
    }

    /// The part of `rhs` in a block that starts at `k`.
    pub(super) fn upcoming(&self, block: &Block<E>, k: usize) -> Option<Upcoming<'_>> {
        if let Some(strip) = block.packed {
            return self.upcoming_panels(strip, block, k..block.k.end.min(k + self.depth));
        }
        let Runs { offsets, lines_per_run, stride } = self.runs.as_ref()?;
        let strides = [self.k.stride(RHS)?, self.n.stride(RHS)?];
        let runs = if strides[1] == 1 { self.depth.min(block.k.end - k) } else { block.n.len() };
        let first = self.in_rhs(block.rhs, k as isize * strides[0] + block.n.start as isize * strides[1]).cast();
        Some(Upcoming { offsets, lines_per_run: *lines_per_run, stride: *stride, first, runs: 0..runs })
    }

    /// The same in a shared copy. One that was made for this run of the step is in a cache already.
    fn upcoming_panels(&self, strip: *const E, block: &Block<E>, k: Range<usize>) -> Option<Upcoming<'_>> {
        if self.home.is_none() || self.k.count * self.n.count * size_of::<E>() < UNCACHED_LHS_BYTES {
            return None;
        }
        let lines = block.n.len().next_multiple_of(self.width()) * k.len() * size_of::<E>() / LINE;
        let calls = (block.m.len() / MAX_ROWS).clamp(1, PREFETCHING_CALLS);
        Some(Upcoming {
            offsets: &ADJACENT_LINES[..lines.div_ceil(calls).clamp(1, ADJACENT_LINES.len())],
            lines_per_run: 1,
            stride: LINE as isize,
            first: self.shared_panels(strip, &block.n, &k).first.cast(),
            runs: 0..lines,
        })
    }
}

impl Upcoming<'_> {
    /// Whether the calls on so many rows can prefetch all that is left.
    pub fn can_wait_for(&self, rows: usize) -> bool {
        self.runs.len() <= rows / MAX_ROWS * (self.offsets.len() / self.lines_per_run)
    }

    /// The lines for a call on `rows` of the `rows_left`. They are left as late as they can be, or they would push the
    /// present block out of the cache for nothing.
    pub fn take_share(&mut self, rows_left: usize, rows: usize) -> Lines {
        let Self { offsets, lines_per_run, stride, .. } = *self;
        let per_call = offsets.len() / lines_per_run;
        let count = self.runs.len().saturating_sub((rows_left - rows) / rows * per_call).min(per_call);
        let base = self.first.wrapping_offset(self.runs.start as isize * stride);
        self.runs.start += count;
        Lines { base, offsets: &offsets[..count * lines_per_run] }
    }
}
