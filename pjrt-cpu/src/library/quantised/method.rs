//! What all tasks of a quantised matmul share: its routines, its cuts, and where its partial sums lie.

use std::ops::Range;

use pjrt_compiler::plan::QuantisedMatmul;
use pjrt_simd::matrix::Kernels;
use pjrt_simd::matrix::quantised::Routines;

use super::geometry::{Geometry, Strip};

pub struct Method {
    pub op: QuantisedMatmul,
    pub routines: Routines,
    pub kernels: Kernels<f32>,
    pub geometry: Geometry,
    /// 0, 1, 2 and so on, for the terms of a chunk.
    pub offsets: Vec<isize>,
}

impl Method {
    pub fn tile_results(&self) -> usize {
        self.routines.tile_words * self.op.word_columns
    }

    pub fn tiles(&self) -> usize {
        self.op.columns.div_ceil(self.tile_results())
    }

    /// The sums of all parts of one product of the batch.
    pub fn sums_per_product(&self) -> usize {
        self.geometry.parts.len() * self.op.rows * self.tiles() * self.tile_results()
    }

    /// Where the sums of one part, strip and row start. Those of a part and a strip lie together.
    pub fn sums_at(&self, part: usize, strip: &Strip, row: usize) -> usize {
        ((part * self.tiles() + strip.tiles.start) * self.op.rows + row * strip.tiles.len()) * self.tile_results()
    }

    /// Adds up the parts of some tiles, and writes their results in order.
    ///
    /// # Safety
    /// All sums are complete, and nothing else uses those of these tiles, or their results.
    pub unsafe fn write_results(&self, sums: *mut f32, output: *mut f32, tiles: Range<usize>) {
        let lanes = self.routines.lanes;
        let word_columns = self.op.word_columns;
        let tile_results = self.tile_results();
        for strip in &self.geometry.strips {
            let own = tiles.start.max(strip.tiles.start)..tiles.end.min(strip.tiles.end);
            if own.is_empty() {
                continue;
            }
            let before = (own.start - strip.tiles.start) * tile_results;
            // The last tile repeats some words of the one before.
            let repeated = strip.tiles.start * self.routines.tile_words - strip.word;
            for row in 0..self.op.rows {
                // SAFETY: the caller's promise. The ranges of the parts are apart.
                unsafe {
                    let of_part = |part| {
                        let start = sums.add(self.sums_at(part, strip, row) + before);
                        std::slice::from_raw_parts_mut(start, own.len() * tile_results)
                    };
                    let totals = of_part(0);
                    for part in 1..self.geometry.parts.len() {
                        for (total, sum) in totals.iter_mut().zip(of_part(part)) {
                            *total += *sum;
                        }
                    }
                    let out = output.add(row * self.op.columns + strip.word * word_columns + before);
                    if word_columns == 1 {
                        out.add(repeated)
                            .copy_from_nonoverlapping(totals[repeated..].as_ptr(), totals.len() - repeated);
                        continue;
                    }
                    for (vector, totals) in totals.chunks_exact(lanes * word_columns).enumerate() {
                        for lane in repeated.saturating_sub(vector * lanes)..lanes {
                            for column in 0..word_columns {
                                out.add((vector * lanes + lane) * word_columns + column)
                                    .write(totals[column * lanes + lane]);
                            }
                        }
                    }
                }
            }
        }
    }
}
