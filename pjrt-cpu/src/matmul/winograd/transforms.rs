//! The work on one band and one block, and the layout of its working memory.
//!
//! The channels are cut into *chunks*. Transformed inputs are `[chunk][plane][tile][channel]` and transformed weights
//! `[chunk][plane][panel][channel][column]`, so both are read in the order of memory. Their products are
//! `[plane][tile][column]`.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::MOST_LANES;
use pjrt_simd::matrix::winograd::{InputTile, OutputTile, PLANES, Weights};
use pjrt_simd::matrix::{Lines, MAX_ROWS, Pack, Tiles};

use super::geometry::{PACKED_CHANNELS, TAPS};
use super::prefetch::Prefetch;
use super::step::Winograd;
use crate::matmul::axes::{LHS, RHS};
use crate::matmul::cut::{pieces, runs_of_tiles};
use crate::matmul::multiplication::LINE;
use crate::memory::Context;

/// The most channels in a chunk. Summing in pieces, as the plain form does, keeps the error near that form's.
pub const LONGEST_CHUNK: usize = 128;
const LINE_ELEMENTS: usize = LINE / size_of::<f32>();
/// The micro-kernel's offsets for a dense row of `lhs`.
static IN_ORDER: [isize; LONGEST_CHUNK] = {
    let mut offsets = [0; _];
    let mut at = 0;
    while at < offsets.len() {
        offsets[at] = at as isize;
        at += 1;
    }
    offsets
};

/// Where a multiplication finds the transformed weights of its block.
#[derive(Clone, Copy)]
pub enum Source {
    /// In a copy of all blocks, which is in no near cache.
    Copy(*const f32),
    /// The thread has just made them, and may make those of the `next` block.
    Made { weights: *const f32, next: Option<usize> },
    /// The multiplication makes each chunk in this room, which stays in the cache.
    ByChunks(*mut f32),
}

/// An odd number of cache lines, so that the same element of each plane is in another set of the cache.
fn plane_step(elements: usize) -> usize {
    (elements.div_ceil(LINE_ELEMENTS) | 1) * LINE_ELEMENTS
}

impl Winograd {
    fn padded_channels(&self) -> usize {
        self.geometry.channels.count.next_multiple_of(self.operands.kernels.lanes.max(8))
    }

    pub(super) fn padded_columns(&self) -> usize {
        self.blocks.size.next_multiple_of(self.operands.width())
    }

    /// The elements from one tile's transformed inputs to the next's.
    pub(super) fn tile_step(&self) -> usize {
        self.chunk.min(self.padded_channels())
    }

    fn chunks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let chunk = self.chunk;
        let channels = self.geometry.channels.count;
        (0..channels).step_by(chunk).map(move |first| first..channels.min(first + chunk))
    }

    fn input_plane(&self) -> usize {
        plane_step(self.geometry.tiles(self.bands.size) * self.tile_step())
    }

    fn weight_plane(&self, channels: usize) -> usize {
        plane_step(self.padded_columns() * channels)
    }

    fn product_plane(&self) -> usize {
        plane_step(self.tile_group * self.padded_columns())
    }

    /// The elements of a band's transformed inputs.
    pub(super) fn band_elements(&self) -> usize {
        self.chunks().count() * PLANES * self.input_plane()
    }

    /// The elements of a block's transformed weights.
    pub(super) fn block_elements(&self) -> usize {
        self.chunks().map(|chunk| PLANES * self.weight_plane(chunk.len())).sum()
    }

    /// The room for [`Source::ByChunks`]: a chunk, and the working memory of its transform.
    pub(super) fn chunk_elements(&self) -> usize {
        PLANES * self.weight_plane(self.chunk) + self.weight_staging()
    }

    fn weight_staging(&self) -> usize {
        TAPS * PACKED_CHANNELS * self.operands.width()
    }

    /// The working memory of either transform.
    pub(super) fn staging_elements(&self) -> usize {
        (self.pixel_offsets.len() * self.padded_channels()).max(self.weight_staging())
    }

    /// The sums have one more pixel, for the parts of tiles that lie outside the image.
    fn sums_elements(&self) -> usize {
        ((self.bands.size + 1) * self.epilogue.stride).next_multiple_of(LINE_ELEMENTS)
    }

    /// The working memory of [`multiply`](Self::multiply).
    pub(super) fn working_elements(&self) -> usize {
        PLANES * self.product_plane() + self.sums_elements() + self.epilogue.spare_elements()
    }

    /// # Safety
    /// `lhs` is the matrix's, `staging` has its room, and `out` has room for a band.
    pub(super) unsafe fn transform_inputs(&self, lhs: *const f32, band: usize, staging: *mut f32, mut out: *mut f32) {
        let width = self.geometry.width;
        let pixels = self.bands.unit(band);
        let rows = (pixels.len() / width).min(self.geometry.height);
        let channels = self.padded_channels();
        let plane_step = self.input_plane();
        for first in pixels.step_by(rows * width) {
            // SAFETY: these are the pixels of the windows, and the caller passes the room.
            unsafe {
                (self.operands.kernels.pack)(&Pack {
                    out: staging,
                    width: channels,
                    from: lhs.offset(self.operands.m.offset(LHS, first)),
                    row_offsets: &self.pixel_offsets[..(rows + 2) * (width + 2)],
                    column_offsets: &self.channel_offsets[..],
                });
                // A tile at an odd edge repeats the last input, which only its unused outputs see.
                for top in (0..rows).step_by(2) {
                    let row = |y: usize| staging.add((top + y).min(rows + 1) * (width + 2) * channels).cast_const();
                    let rows = std::array::from_fn(row);
                    for left in (0..width).step_by(2) {
                        for (number, first) in (0..channels).step_by(self.chunk).enumerate() {
                            (self.transforms.input)(&InputTile {
                                rows,
                                columns: std::array::from_fn(|x| (left + x).min(width + 1) * channels + first),
                                channels: self.chunk.min(channels - first),
                                out: out.add(number * PLANES * plane_step),
                                plane_step,
                            });
                        }
                        out = out.wrapping_add(self.tile_step());
                    }
                }
            }
        }
    }

    /// # Safety
    /// `rhs` is the matrix's, `staging` has its room, and `out` has room for a block.
    pub(super) unsafe fn transform_weights(&self, rhs: *const f32, block: usize, staging: *mut f32, mut out: *mut f32) {
        for chunk in self.chunks() {
            // SAFETY: the caller makes the same promises.
            unsafe { self.transform_chunk(rhs, block, &chunk, staging, out) };
            out = out.wrapping_add(PLANES * self.weight_plane(chunk.len()));
        }
    }

    /// # Safety
    /// The same, with room for the chunk.
    unsafe fn transform_chunk(
        &self,
        rhs: *const f32,
        block: usize,
        chunk: &Range<usize>,
        staging: *mut f32,
        mut out: *mut f32,
    ) {
        let width = self.operands.width();
        let all = &self.weight_rows;
        let plane_step = self.weight_plane(chunk.len());
        for columns in self.output_offsets[self.blocks.unit(block)].chunks(width) {
            for rows in all.offsets[TAPS * chunk.start..TAPS * chunk.end].chunks(TAPS * PACKED_CHANNELS) {
                let channels = rows.len() / TAPS;
                let [tap_step, channel_step] =
                    if all.are_taps_adjacent { [width, TAPS * width] } else { [channels * width, width] };
                // SAFETY: the offsets are those of the weights, and the caller passes the room.
                unsafe {
                    let packed = Pack { out: staging, width, from: rhs, row_offsets: rows, column_offsets: columns };
                    (self.operands.kernels.pack)(&packed);
                    let taps = all.places.map(|place| staging.add(place * tap_step).cast_const());
                    (self.transforms.weights)(&Weights { taps, channel_step, channels, out, plane_step });
                }
                out = out.wrapping_add(channels * width);
            }
        }
    }

    /// Computes and stores the results of a band and a block, from its transformed inputs and weights.
    ///
    /// # Safety
    /// `working` has its room, and nothing else uses this part of the result.
    pub(super) unsafe fn multiply(
        &self,
        context: &Context,
        matrix: usize,
        [band, block]: [usize; 2],
        inputs: *const f32,
        source: Source,
        working: *mut f32,
    ) -> Result<()> {
        let pixels = self.bands.unit(band);
        let columns = self.blocks.unit(block);
        let rhs = self.operands.matrices(context, matrix)[RHS];
        let sums = working.wrapping_add(PLANES * self.product_plane());
        let mut witness = [0.0; MOST_LANES];
        // SAFETY: all of it stays inside the two operands and the working memory.
        unsafe {
            for group in pieces(0..self.geometry.tiles(pixels.len()), self.tile_group) {
                context.check_stop()?;
                self.multiply_group(&group, block, [inputs, rhs], source, working);
                for tile in group.clone() {
                    (self.transforms.output)(&OutputTile {
                        sums: working.add((tile - group.start) * self.padded_columns()),
                        plane_step: self.product_plane(),
                        channels: columns.len().next_multiple_of(self.operands.kernels.lanes),
                        out: self.pixels_of(tile, pixels.len()).map(|pixel| sums.add(pixel * self.epilogue.stride)),
                        witness: &raw mut witness,
                    });
                }
            }
            if witness.iter().any(|lane| lane.is_nan()) {
                self.repair(context, matrix, pixels.clone(), columns.clone(), sums)?;
            }
            self.epilogue.run(context, matrix, [pixels, columns], sums, sums.add(self.sums_elements()))
        }
    }

    /// Forms the `products` of some `tiles` of a band in every plane. `rhs` has the matrix's untransformed weights.
    unsafe fn multiply_group(
        &self,
        tiles: &Range<usize>,
        block: usize,
        [inputs, rhs]: [*const f32; 2],
        source: Source,
        products: *mut f32,
    ) {
        let first_weight = |block: usize, channel: usize| {
            let column = self.output_offsets[self.blocks.unit(block).start];
            rhs.wrapping_offset(column + self.weight_rows.offsets[TAPS * channel])
        };
        let columns = self.blocks.unit(block).len();
        let input_plane = self.input_plane();
        let product_plane = self.product_plane();
        let mut inputs = inputs.wrapping_add(tiles.start * self.tile_step());
        let mut earlier = 0;
        for chunk in self.chunks() {
            let weight_plane = self.weight_plane(chunk.len());
            let mut untransformed = None;
            let weights = match source {
                Source::Copy(weights) => weights.wrapping_add(earlier),
                Source::Made { weights, next } => {
                    untransformed = next.filter(|_| tiles.start == 0).map(|next| first_weight(next, chunk.start));
                    weights.wrapping_add(earlier)
                }
                Source::ByChunks(room) => {
                    if chunk.end < self.geometry.channels.count {
                        untransformed = Some(first_weight(block, chunk.end));
                    } else if block + 1 < self.blocks.units() {
                        untransformed = Some(first_weight(block + 1, 0));
                    }
                    // SAFETY: the caller passes the room for a chunk and for its staging.
                    unsafe { self.transform_chunk(rhs, block, &chunk, room.add(PLANES * weight_plane), room) };
                    room.cast_const()
                }
            };
            for plane in 0..PLANES {
                let rhs = weights.wrapping_add(plane * weight_plane);
                let calls = tiles.len().div_ceil(MAX_ROWS);
                let prefetch = if matches!(source, Source::Copy(_)) {
                    Prefetch::adjacent(rhs.wrapping_add(weight_plane), weight_plane, calls)
                } else if let Some(weights) = untransformed.and_then(|first| self.weight_lines.of_plane(first, plane)) {
                    weights
                } else {
                    Prefetch::adjacent(inputs.wrapping_add(input_plane), tiles.len() * self.tile_step(), calls)
                };
                let out = products.wrapping_add(plane * product_plane);
                // SAFETY: the caller passes those tiles of each plane.
                unsafe { self.multiply_plane([tiles.len(), columns], &chunk, [inputs, rhs], out, prefetch) };
                inputs = inputs.wrapping_add(input_plane);
            }
            earlier += PLANES * weight_plane;
        }
    }

    /// Multiplies so many rows of one plane of a chunk by the whole vectors that cover so many columns.
    #[inline]
    unsafe fn multiply_plane(
        &self,
        [rows, columns]: [usize; 2],
        chunk: &Range<usize>,
        [lhs, rhs]: [*const f32; 2],
        out: *mut f32,
        prefetch: Prefetch,
    ) {
        let kernels = &self.operands.kernels;
        let routines = kernels.tiles.expect("`f32` has these routines");
        let width = self.operands.width();
        let vectors = columns.div_ceil(kernels.lanes);
        let panels = vectors / kernels.panel_vectors;
        let mut upcoming = prefetch.lines;
        for run in runs_of_tiles(rows) {
            let call = Tiles {
                count: run.tiles,
                lhs,
                lhs_rows: self.input_rows[run.top..].as_ptr(),
                lhs_offsets: &IN_ORDER[..chunk.len()],
                rhs,
                rhs_step: width as isize,
                rhs_panel_step: (chunk.len() * width) as isize,
                panels,
                out,
                out_rows: self.product_rows[run.top..].as_ptr(),
                first_column: 0,
                first_row: 0,
                accumulates: chunk.start > 0,
                stages: &[],
                upcoming,
                upcoming_step: prefetch.step,
            };
            // SAFETY: the caller passes those rows, and room for whole panels.
            unsafe {
                if panels > 0 {
                    routines[run.height - 1][kernels.panel_vectors - 1](&call);
                }
                if let rest @ 1.. = vectors % kernels.panel_vectors {
                    routines[run.height - 1][rest - 1](&Tiles {
                        rhs: rhs.add(panels * chunk.len() * width),
                        panels: 1,
                        first_column: (panels * width) as isize,
                        upcoming: if panels > 0 { Lines::NONE } else { upcoming },
                        ..call
                    });
                }
            }
            upcoming.base = upcoming.base.wrapping_offset(run.tiles as isize * prefetch.step);
        }
    }

    /// Where a tile's four pixels are in a band of `count`. One outside the image gets the place after the band's last.
    fn pixels_of(&self, tile: usize, count: usize) -> [usize; 4] {
        let width = self.geometry.width;
        let rows = (count / width).min(self.geometry.height);
        let per_row = self.geometry.tiles_per_row();
        let per_image = rows.div_ceil(2) * per_row;
        let first = tile / per_image * rows * width;
        let top = tile % per_image / per_row * 2;
        let left = tile % per_row * 2;
        std::array::from_fn(|at| {
            let [y, x] = [top + at / 2, left + at % 2];
            if y < rows && x < width { first + y * width + x } else { count }
        })
    }
}
