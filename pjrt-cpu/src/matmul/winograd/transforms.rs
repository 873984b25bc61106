//! The work on one band and one block, and the layout of its working memory.
//!
//! Transformed inputs are `[plane][tile][channel]`, transformed weights `[plane][panel][channel][column]` and their
//! products `[plane][tile][column]`.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::MOST_LANES;
use pjrt_simd::matrix::winograd::{InputTile, OutputTile, PLANES, Weights};
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply, Pack};

use super::geometry::{PACKED_CHANNELS, TAPS};
use super::step::Winograd;
use crate::matmul::axes::LHS;
use crate::matmul::cut::pieces;
use crate::matmul::multiplication::LINE;
use crate::matmul::upcoming::ADJACENT_LINES;
use crate::memory::Context;

/// The most tiles whose products are made before they are transformed.
const TILE_GROUP: usize = 5 * MAX_ROWS;
/// More channels are summed in pieces, as the plain form's terms are, which keeps the error near that form's.
const LONGEST_SUM: usize = 192;
const LINE_ELEMENTS: usize = LINE / size_of::<f32>();
/// The micro-kernel's offsets for a dense row of `lhs`.
static IN_ORDER: [isize; LONGEST_SUM] = {
    let mut offsets = [0; _];
    let mut at = 0;
    while at < offsets.len() {
        offsets[at] = at as isize;
        at += 1;
    }
    offsets
};

/// Cache lines to fetch during a multiplication.
#[derive(Clone, Copy)]
pub struct Prefetch<'a> {
    pub base: *const u8,
    pub lines: &'a [isize],
}

impl Prefetch<'_> {
    pub const NONE: Self = Self { base: std::ptr::null(), lines: &[] };
}

/// What a band and a block fetch while they are multiplied.
#[derive(Clone, Copy)]
pub enum Ahead<'a> {
    /// The next plane of transformed weights, which are all in memory.
    Planes,
    /// These weights, which the thread will transform next, and the next transformed inputs.
    Block(Prefetch<'a>),
}

/// An odd number of cache lines, so that the same element of each plane is in another set of the cache.
fn plane_step(elements: usize) -> usize {
    (elements.div_ceil(LINE_ELEMENTS) | 1) * LINE_ELEMENTS
}

impl Winograd {
    fn padded_channels(&self) -> usize {
        self.geometry.channels.count.next_multiple_of(self.operands.kernels.lanes.max(8))
    }

    fn padded_columns(&self) -> usize {
        self.blocks.size.next_multiple_of(self.operands.width())
    }

    fn input_plane(&self) -> usize {
        plane_step(self.geometry.tiles(self.bands.size) * self.padded_channels())
    }

    fn weight_plane(&self) -> usize {
        plane_step(self.padded_columns() * self.geometry.channels.count)
    }

    fn product_plane(&self) -> usize {
        plane_step(TILE_GROUP * self.padded_columns())
    }

    /// The elements of a band's transformed inputs.
    pub(super) fn band_elements(&self) -> usize {
        PLANES * self.input_plane()
    }

    /// The elements of a block's transformed weights.
    pub(super) fn block_elements(&self) -> usize {
        PLANES * self.weight_plane()
    }

    /// The working memory of either transform.
    pub(super) fn staging_elements(&self) -> usize {
        (self.pixel_offsets.len() * self.padded_channels()).max(TAPS * PACKED_CHANNELS * self.operands.width())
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
                        let columns = std::array::from_fn(|x| (left + x).min(width + 1) * channels);
                        (self.transforms.input)(&InputTile { rows, columns, channels, out, plane_step });
                        out = out.wrapping_add(channels);
                    }
                }
            }
        }
    }

    /// # Safety
    /// `rhs` is the matrix's, `staging` has its room, and `out` has room for a block.
    pub(super) unsafe fn transform_weights(&self, rhs: *const f32, block: usize, staging: *mut f32, mut out: *mut f32) {
        let width = self.operands.width();
        let all = &self.weight_rows;
        for columns in self.output_offsets[self.blocks.unit(block)].chunks(width) {
            for rows in all.offsets.chunks(TAPS * PACKED_CHANNELS) {
                let channels = rows.len() / TAPS;
                let [tap_step, channel_step] =
                    if all.are_taps_adjacent { [width, TAPS * width] } else { [channels * width, width] };
                // SAFETY: the offsets are those of the weights, and the caller passes the room.
                unsafe {
                    let packed = Pack { out: staging, width, from: rhs, row_offsets: rows, column_offsets: columns };
                    (self.operands.kernels.pack)(&packed);
                    let taps = all.places.map(|place| staging.add(place * tap_step).cast_const());
                    let plane_step = self.weight_plane();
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
        [inputs, weights]: [*const f32; 2],
        working: *mut f32,
        ahead: Ahead,
    ) -> Result<()> {
        let mut next = if let Ahead::Block(next) = ahead { next } else { Prefetch::NONE };
        let pixels = self.bands.unit(band);
        let columns = self.blocks.unit(block);
        let tiles = self.geometry.tiles(pixels.len());
        // A call prefetches a line for every two terms of a panel: some the next weights, and the rest the next inputs.
        let lines_per_call = (columns.len() / self.operands.width()).max(1) * self.geometry.channels.count / 2;
        let calls = PLANES * tiles.div_ceil(MAX_ROWS);
        let calls_between = (calls / next.lines.len().div_ceil(lines_per_call).max(1)).max(1);
        let mut call = 0usize;
        let sums = working.wrapping_add(PLANES * self.product_plane());
        let mut witness = [0.0; MOST_LANES];
        // SAFETY: all of it stays inside the two operands and the working memory.
        unsafe {
            for group in pieces(0..tiles, TILE_GROUP) {
                context.check_stop()?;
                for plane in 0..PLANES {
                    let inputs = inputs.add(plane * self.input_plane() + group.start * self.padded_channels());
                    let starts_again = plane + 1 == PLANES && group.end < tiles;
                    let next_plane =
                        weights.wrapping_add(if starts_again { 0 } else { (plane + 1) * self.weight_plane() });
                    let weights = weights.add(plane * self.weight_plane());
                    let products = working.add(plane * self.product_plane());
                    for rows in pieces(0..group.len(), MAX_ROWS) {
                        let lhs = inputs.add(rows.start * self.padded_channels());
                        let out = products.add(rows.start * self.padded_columns());
                        let below =
                            if rows.end < group.len() { rows.end * self.padded_channels() } else { self.input_plane() };
                        let mut upcoming =
                            Prefetch { base: inputs.wrapping_add(below).cast(), lines: &self.input_lines };
                        if call.is_multiple_of(calls_between) && !next.lines.is_empty() {
                            let lines = next.lines.split_off(..lines_per_call.min(next.lines.len()));
                            upcoming = Prefetch { base: next.base, lines: lines.unwrap_or_default() };
                        }
                        if matches!(ahead, Ahead::Planes) {
                            upcoming = self.share_of_plane(next_plane, &rows, group.len());
                        }
                        call += 1;
                        self.multiply_tile([rows.len(), columns.len()], lhs, weights, out, upcoming);
                    }
                }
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

    /// The lines of a plane of weights that fall to these `rows` of so many `tiles`.
    fn share_of_plane(&self, plane: *const f32, rows: &Range<usize>, tiles: usize) -> Prefetch<'static> {
        let [first, end] = [rows.start, rows.end].map(|row| row * self.weight_plane() / LINE_ELEMENTS / tiles);
        let lines = &ADJACENT_LINES[..(end - first).min(ADJACENT_LINES.len())];
        Prefetch { base: plane.wrapping_add(first * LINE_ELEMENTS).cast(), lines }
    }

    /// Multiplies a few rows of one plane by the whole vectors that cover so many columns.
    #[inline]
    unsafe fn multiply_tile(
        &self,
        [rows, columns]: [usize; 2],
        lhs: *const f32,
        weights: *const f32,
        out: *mut f32,
        upcoming: Prefetch,
    ) {
        let kernels = &self.operands.kernels;
        let width = self.operands.width();
        let channels = self.geometry.channels.count;
        let lhs_step = self.padded_channels();
        let out_step = self.padded_columns();
        let vectors = columns.div_ceil(kernels.lanes);
        let panels = vectors / kernels.panel_vectors;
        for terms in pieces(0..channels, LONGEST_SUM) {
            let [first, end] = [terms.start, terms.end].map(|term| term * upcoming.lines.len() / channels);
            let mut call = Multiply {
                lhs: std::array::from_fn(|row| lhs.wrapping_add(row * lhs_step + terms.start)),
                lhs_offsets: IN_ORDER.as_ptr(),
                depth: terms.len(),
                rhs: weights.wrapping_add(terms.start * width),
                rhs_step: width as isize,
                rhs_panel_step: (channels * width) as isize,
                panels,
                last_lanes: kernels.lanes,
                out: std::array::from_fn(|row| out.wrapping_add(row * out_step)),
                accumulates: terms.start > 0,
                upcoming: Lines { base: upcoming.base, offsets: &upcoming.lines[first..end] },
            };
            // SAFETY: the caller passes those rows, and room for whole panels.
            unsafe {
                if panels > 0 {
                    kernels.multiply[rows - 1][kernels.panel_vectors - 1](&call);
                }
                if let rest @ 1.. = vectors % kernels.panel_vectors {
                    call.rhs = call.rhs.add(panels * channels * width);
                    call.out = call.out.map(|row| row.wrapping_add(panels * width));
                    kernels.multiply[rows - 1][rest - 1](&Multiply { panels: 1, upcoming: Lines::NONE, ..call });
                }
            }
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
