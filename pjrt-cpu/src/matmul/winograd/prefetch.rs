//! What a convolution reads next, as cache lines to prefetch while it multiplies.

use pjrt_simd::matrix::Lines;
use pjrt_simd::matrix::winograd::PLANES;

use super::geometry::{PACKED_CHANNELS, TAPS, WeightRows};
use crate::matmul::multiplication::LINE;
use crate::matmul::upcoming::ADJACENT_LINES;

const ELEMENT: isize = size_of::<f32>() as isize;

/// The lines for the first call of the micro-kernel on a plane, and the bytes by which they move for each further one.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub lines: Lines,
    pub step: isize,
}

impl Prefetch {
    /// So many adjacent `elements`, shared among so many `calls`.
    pub fn adjacent(start: *const f32, elements: usize, calls: usize) -> Self {
        let lines = (elements * size_of::<f32>()).div_ceil(LINE * calls).min(ADJACENT_LINES.len());
        Self { lines: Lines { base: start.cast(), offsets: &ADJACENT_LINES[..lines] }, step: (lines * LINE) as isize }
    }
}

/// The untransformed weights of one chunk of a block, shared among the planes and their calls.
#[derive(Default)]
pub struct WeightLines {
    /// The bytes from the chunk's first weight to the part of each plane that has one.
    starts: Vec<isize>,
    offsets: Vec<isize>,
    step: isize,
}

/// The size of a chunk, and how its weights lie.
pub struct Chunk<'a> {
    pub channels: usize,
    pub columns: usize,
    pub rows: &'a WeightRows,
    pub channel_stride: isize,
    pub column_stride: isize,
}

impl WeightLines {
    /// There are none for a layout in which neither the columns nor the weights of a column are adjacent.
    pub fn new(chunk: &Chunk, calls: usize) -> Self {
        let &Chunk { channels, columns, rows, channel_stride, column_stride } = chunk;
        let tap_distance = if rows.are_taps_adjacent { 1 } else { channels.min(PACKED_CHANNELS) };
        let taps = (0..TAPS).map(|tap| (rows.offsets[tap * tap_distance] - rows.offsets[0]) * ELEMENT);
        let lines = |elements: usize| (0..elements as isize * ELEMENT).step_by(LINE);

        let mut offsets = Vec::new();
        if column_stride == 1 {
            // A plane takes a tap, and a call some of its channels.
            let per_call = channels.div_ceil(calls) as isize;
            for channel in 0..per_call {
                offsets.extend(lines(columns).map(|line| channel * channel_stride * ELEMENT + line));
            }
            return Self { starts: taps.collect(), offsets, step: per_call * channel_stride * ELEMENT };
        }
        let (runs, run) = match channel_stride {
            1 => (taps.collect(), channels),
            stride if stride == TAPS as isize => (vec![0], TAPS * channels),
            _ => return Self::default(),
        };
        // A plane takes some columns, and a call a part of each run of adjacent weights in them.
        let per_plane = columns.div_ceil(PLANES);
        let per_call = run.div_ceil(calls).next_multiple_of(LINE / size_of::<f32>());
        for column in 0..per_plane as isize {
            for run in &runs {
                offsets.extend(lines(per_call).map(|line| column * column_stride * ELEMENT + run + line));
            }
        }
        let starts = (0..columns).step_by(per_plane).map(|column| column as isize * column_stride * ELEMENT);
        Self { starts: starts.collect(), offsets, step: per_call as isize * ELEMENT }
    }

    /// A plane's share of the chunk whose first weight is at `first`.
    pub fn of_plane(&self, first: *const f32, plane: usize) -> Option<Prefetch> {
        let base = first.cast::<u8>().wrapping_offset(*self.starts.get(plane)?);
        Some(Prefetch { lines: Lines { base, offsets: &self.offsets[..] }, step: self.step })
    }
}
