//! The sums of one part and one strip.

use std::ops::Range;

use pjrt_compiler::plan::{QuantisedMatmul, Scalar};
use pjrt_core::Result;
use pjrt_simd::matrix::quantised::{Block, MOST_INPUTS, Transpose, Upcoming};
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply};

use super::geometry::{MOST_DIRECT_ROWS, Strip};
use super::method::Method;
use crate::scratch::Scratch;

const WORD_BYTES: usize = size_of::<u32>();
/// 2 to the number of bits that an `f32` has and each type lacks.
const DROPPED_BY_BF16: f32 = (1 << 16) as f32;
const DROPPED_BY_F16: f32 = (1 << 13) as f32;

/// Those of one product of the batch.
pub struct Arrays<'a> {
    pub input: &'a [f32],
    /// For each row and segment, if the weights have zeros that need them.
    pub input_sums: &'a [f32],
    /// Whether each row multiplies the codes as they are unpacked. One that is not finite needs each weight whole.
    pub is_direct: &'a [bool],
    pub words: *const u32,
    pub scales: *const f32,
    /// Null if there are none.
    pub zeros: *const f32,
    pub sums: *mut f32,
}

impl Arrays<'_> {
    /// A block at the start of these, which is still empty and has no place for its results.
    pub fn block(&self, op: &QuantisedMatmul) -> Block {
        Block {
            words: self.words,
            row_bytes: op.stride * WORD_BYTES,
            rows: 0,
            tiles: 0,
            scales: self.scales,
            zeros: self.zeros,
            group_step: op.columns,
            is_signed: op.is_signed,
            bias: op.bias.into(),
            dropped: if op.weight == Scalar::BF16 { DROPPED_BY_BF16 } else { DROPPED_BY_F16 },
            input: self.input.as_ptr(),
            input_step: op.depth,
            input_sums: [0.0; MOST_INPUTS],
            out: std::ptr::null_mut(),
            out_step: 0,
            upcoming: std::ptr::null_mut(),
        }
    }
}

pub struct Task<'a> {
    method: &'a Method,
    arrays: Arrays<'a>,
    /// The weights of one chunk and one tile.
    panel: *mut f32,
    /// For transposed words: those of one chunk, and the scales and zeros of one part.
    words: *mut u32,
    scales: *mut f32,
    zeros: *mut f32,
    _scratch: Scratch,
}

/// Some segments of a strip.
struct Chunk {
    segments: Range<usize>,
    /// Its first segment, but with the scales and zeros of `first_group`.
    block: Block,
    first_group: usize,
}

impl<'a> Task<'a> {
    pub fn new(method: &'a Method, arrays: Arrays<'a>) -> Result<Self> {
        let geometry = &method.geometry;
        let tile_words = method.routines.tile_words;
        let weights = method.offsets.len() * method.tile_results();
        let mut words = 0;
        let mut scales = 0;
        if method.op.is_transposed {
            words = geometry.chunk_segments * geometry.segment_rows * tile_words;
            scales = geometry.parts.iter().map(Range::len).max().unwrap_or(0) * tile_words;
        }
        let mut scratch = Scratch::new([weights, words, scales, scales].map(Scratch::room::<f32>).iter().sum())?;
        Ok(Self {
            method,
            arrays,
            panel: scratch.take(weights),
            words: scratch.take(words),
            scales: scratch.take(scales),
            zeros: scratch.take(scales),
            _scratch: scratch,
        })
    }

    /// # Safety
    /// The arrays are as the op describes them, and nothing else uses the sums of this part and strip.
    pub unsafe fn run(&mut self, part: usize, strip: &Strip) {
        let Method { op, geometry, routines, .. } = self.method;
        let Arrays { words, scales, zeros, .. } = self.arrays;
        let segments = geometry.parts[part].clone();
        let row_bytes = op.stride * WORD_BYTES;
        let groups = segments.start / geometry.group_segments..segments.end.div_ceil(geometry.group_segments);
        let mut upcoming = Upcoming::new(std::ptr::null(), 0, 0);
        // SAFETY: the caller's promise. Each address is that of a segment of this part and a word of this strip.
        unsafe {
            let sums = self.arrays.sums.add(self.method.sums_at(part, strip, 0));
            sums.write_bytes(0, op.rows * strip.tiles.len() * self.method.tile_results());
            let first_scale = groups.start * op.columns + strip.word * op.word_columns;
            let mut block = Block {
                rows: geometry.segment_rows,
                tiles: strip.tiles.len(),
                scales: scales.wrapping_add(first_scale),
                zeros: moved(zeros, first_scale),
                out: sums,
                out_step: strip.tiles.len() * self.method.tile_results(),
                upcoming: &raw mut upcoming,
                ..self.arrays.block(op)
            };
            if op.is_transposed {
                block.scales = self.transposed_scales(scales, self.scales, strip, &groups);
                block.zeros = self.transposed_scales(zeros, self.zeros, strip, &groups);
                block.group_step = routines.tile_words;
                block.row_bytes = routines.tile_words * WORD_BYTES;
                let next = (strip.word + routines.tile_words) * op.stride + segments.start * block.rows;
                let width = segments.len() * block.rows * WORD_BYTES;
                block.upcoming.write(Upcoming::new(words.wrapping_add(next).cast(), width, row_bytes));
            }

            for first in segments.clone().step_by(geometry.chunk_segments) {
                let own = first..(first + geometry.chunk_segments).min(segments.end);
                let rows = own.start * block.rows..own.end * block.rows;
                if op.is_transposed {
                    let from = words.add(strip.word * op.stride + rows.start);
                    self.transpose(from, op.stride, self.words, rows.len());
                    block.words = self.words;
                    self.prefetch_scales(strip, own.start / geometry.group_segments..own.end / geometry.group_segments);
                } else {
                    block.words = words.add(rows.start * op.stride + strip.word);
                    let next = block.words.wrapping_add(rows.len() * op.stride);
                    let width = block.tiles * routines.tile_words * WORD_BYTES;
                    block.upcoming.write(Upcoming::new(next.cast(), width, row_bytes));
                }
                self.multiply(&Chunk { segments: own, block, first_group: groups.start });
            }
        }
    }

    /// Transposes so many words from each of a tile's rows.
    unsafe fn transpose(&self, from: *const u32, from_step: usize, to: *mut u32, columns: usize) {
        let routines = &self.method.routines;
        let rows = routines.tile_words;
        // SAFETY: the caller passes both matrices.
        unsafe { (routines.transpose)(&Transpose { from, from_step, to, to_step: rows, rows, columns }) }
    }

    /// Null if `from` is.
    unsafe fn transposed_scales(
        &self,
        from: *const f32,
        to: *mut f32,
        strip: &Strip,
        groups: &Range<usize>,
    ) -> *const f32 {
        if from.is_null() {
            return from;
        }
        let step = self.method.op.depth / self.method.op.group;
        // SAFETY: the caller passes the op's array, and room for the groups of a part.
        unsafe { self.transpose(from.add(strip.word * step + groups.start).cast(), step, to.cast(), groups.len()) };
        to
    }

    /// Asks for as large a share of the next strip's transposed scales as these `groups` are of all.
    fn prefetch_scales(&self, strip: &Strip, groups: Range<usize>) {
        let tile_words = self.method.routines.tile_words;
        let next = (strip.word + tile_words) * (self.method.op.depth / self.method.op.group);
        for array in [self.arrays.scales, self.arrays.zeros] {
            if !array.is_null() {
                for at in (groups.start * tile_words..groups.end * tile_words).step_by(64 / WORD_BYTES) {
                    pjrt_simd::prefetch(array.wrapping_add(next + at).cast());
                }
            }
        }
    }

    /// Adds a chunk's products to the sums of all rows.
    unsafe fn multiply(&self, chunk: &Chunk) {
        let rows = self.method.op.rows;
        // SAFETY: the caller passes a chunk of the op.
        unsafe {
            if rows > MOST_DIRECT_ROWS {
                return self.multiply_unpacked(chunk, 0..rows);
            }
            let upcoming = chunk.block.upcoming.read();
            let mut row = 0;
            while row < rows {
                chunk.block.upcoming.write(upcoming);
                let direct = self.arrays.is_direct[row..rows].iter().take_while(|&&is_direct| is_direct).count();
                let count = 1 << direct.clamp(1, MOST_INPUTS).ilog2();
                if direct == 0 {
                    self.multiply_unpacked(chunk, row..row + 1);
                } else {
                    self.multiply_directly(chunk, row..row + count);
                }
                row += count;
            }
        }
    }

    /// The block of one segment of a chunk.
    fn segment(&self, chunk: &Chunk, segment: usize) -> Block {
        let block = &chunk.block;
        let scale = (segment / self.method.geometry.group_segments - chunk.first_group) * block.group_step;
        Block {
            words: block.words.wrapping_byte_add((segment - chunk.segments.start) * block.rows * block.row_bytes),
            scales: block.scales.wrapping_add(scale),
            zeros: moved(block.zeros, scale),
            ..*block
        }
    }

    /// For 1, 2 or 4 rows.
    unsafe fn multiply_directly(&self, chunk: &Chunk, rows: Range<usize>) {
        let op = &self.method.op;
        let terms = chunk.block.rows * op.word_terms();
        let multiply = self.method.routines.multiply[rows.len().ilog2() as usize];
        for segment in chunk.segments.clone() {
            let mut block = self.segment(chunk, segment);
            block.input = self.arrays.input.as_ptr().wrapping_add(rows.start * op.depth + segment * terms);
            block.out = block.out.wrapping_add(rows.start * block.out_step);
            if !self.arrays.input_sums.is_empty() {
                for (sum, row) in block.input_sums.iter_mut().zip(rows.clone()) {
                    *sum = self.arrays.input_sums[row * (op.depth / terms) + segment];
                }
            }
            // SAFETY: the caller passes a chunk of the op, and rows of it.
            unsafe { multiply(&block) };
        }
    }

    unsafe fn multiply_unpacked(&self, chunk: &Chunk, rows: Range<usize>) {
        let Method { op, routines, kernels, offsets, .. } = self.method;
        let tile_results = self.method.tile_results();
        let terms = chunk.block.rows * op.word_terms();
        let panel_width = kernels.panel_vectors * kernels.lanes;
        let mut product = Multiply {
            lhs: [std::ptr::null(); MAX_ROWS],
            lhs_offsets: offsets.as_ptr(),
            depth: chunk.segments.len() * terms,
            rhs: self.panel,
            rhs_step: tile_results as isize,
            rhs_panel_step: panel_width as isize,
            panels: tile_results / panel_width,
            last_lanes: kernels.lanes,
            out: [std::ptr::null_mut(); MAX_ROWS],
            accumulates: true,
            upcoming: Lines::NONE,
        };
        // Calls of equal size, since one with very few rows would wait for its sums.
        let rows_per_call = rows.len().div_ceil(rows.len().div_ceil(MAX_ROWS));
        // SAFETY: the caller passes a chunk of the op, and the panel has room for one tile of it.
        unsafe {
            for tile in 0..chunk.block.tiles {
                for (number, segment) in chunk.segments.clone().enumerate() {
                    let whole = self.segment(chunk, segment);
                    (routines.unpack)(&Block {
                        words: whole.words.add(tile * routines.tile_words),
                        tiles: 1,
                        scales: whole.scales.add(tile * tile_results),
                        zeros: moved(whole.zeros, tile * tile_results),
                        out: self.panel.add(number * terms * tile_results),
                        ..whole
                    });
                }
                for first in rows.clone().step_by(rows_per_call) {
                    let count = rows_per_call.min(rows.end - first);
                    for (own, row) in (first..first + count).enumerate() {
                        product.lhs[own] =
                            self.arrays.input.as_ptr().add(row * op.depth + chunk.segments.start * terms);
                        product.out[own] = chunk.block.out.add(row * chunk.block.out_step + tile * tile_results);
                    }
                    kernels.multiply[count - 1][kernels.panel_vectors - 1](&product);
                }
            }
        }
    }
}

/// Null stays null.
fn moved(zeros: *const f32, elements: usize) -> *const f32 {
    if zeros.is_null() { zeros } else { zeros.wrapping_add(elements) }
}
