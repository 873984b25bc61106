//! A 3 by 3 convolution with stride 1 by Winograd's method, in any layout.
//!
//! Each *tile* of 2 by 2 pixels has 16 transformed inputs for each channel, and each pair of channels has 16 transformed
//! weights. So the convolution is 16 matmuls, one for each *plane*, with a row for each tile. The smaller of the two
//! transformed operands is made first and shared. A task makes a piece of the other, which stays in its cache,
//! unless that is weights that have been [kept](super::kept).
//!
//! The pixels are cut into *bands*, which are whole images or rows of one, and the output channels into *blocks*. A sum
//! does not depend on the band or block that it is in, so neither do the bits on the number of threads.

mod geometry;
mod prefetch;
mod repair;
mod step;
mod transforms;

use std::ops::Range;

pub use geometry::pays;
use geometry::{Geometry, PACKED_CHANNELS};
use pjrt_compiler::plan::{Matmul, Scalar};
use pjrt_core::{Error, Result};
use pjrt_simd::matrix::winograd::{PLANES, Transforms};
use pjrt_simd::matrix::{Kernels, MAX_ROWS};
use prefetch::{Chunk, WeightLines};
use step::Winograd;
use transforms::{LONGEST_CHUNK, Source};

use super::axes::{LHS, RHS};
use super::caches::BLOCK_BYTES;
use super::cut::{Cut, pieces};
use super::epilogue::{Epilogue, ResultAxes};
use super::kept;
use super::operands::Operands;
use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::Context;
use crate::pool::share;
use crate::scratch::Scratch;

/// The most and the fewest tiles that a band should have.
const MOST_BAND_TILES: usize = 64;
const FEWEST_BAND_TILES: usize = 12;
/// What a band costs beyond its tiles, in tiles.
const BAND_START: usize = 2;
/// The most tiles whose products are made before they are transformed, unless one group takes all tiles there are.
const TILE_GROUP: usize = 5 * MAX_ROWS;
/// The most output channels in a block.
const WIDEST_BLOCK: usize = 64;

pub fn compile(matmul: &Matmul, compiler: &mut Compiler) -> Result<Box<dyn Leaf>> {
    let axes = matmul.window_axes().ok_or_else(|| Error::internal("Winograd's method needs a 3 by 3 convolution"))?;
    let isa = compiler.settings.isa;
    let threads = compiler.settings.threads;
    let geometry = Geometry::new(matmul, axes);
    let operands = Operands::new(matmul, Kernels::single(isa, Scalar::F32), false, LHS, compiler);
    let result_axes = ResultAxes::new(matmul, false, false);
    let channels = geometry.channels.count;
    let tiles = geometry.tiles(operands.m.count);
    let has_more_tiles = tiles >= operands.n.count;

    let bands = bands(&geometry, if has_more_tiles { threads } else { 1 });
    // With one group of tiles, each chunk of weights is used once, and need not wait for the others.
    let has_one_group = !has_more_tiles && tiles <= MOST_BAND_TILES && bands.units() == 1;
    let tile_group = if has_one_group { tiles } else { TILE_GROUP };
    // Such a chunk leaves half of the cache to the inputs and the products.
    let longest_chunk = if has_one_group { LONGEST_CHUNK / 2 } else { LONGEST_CHUNK };
    let chunk = channels.div_ceil(channels.div_ceil(longest_chunk)).next_multiple_of(PACKED_CHANNELS);
    let cached_channels = if has_one_group { 2 * chunk } else { channels };
    let cached_columns =
        if has_more_tiles { WIDEST_BLOCK } else { BLOCK_BYTES / (PLANES * cached_channels * size_of::<f32>()) };
    let panels = (cached_columns.min(WIDEST_BLOCK) / operands.width()).max(1);
    let blocks = Cut::boxes(&result_axes.column_extents(), panels * operands.width(), operands.width());
    let rows = (bands.size / geometry.width).min(geometry.height) + 2;
    let [row_step, pixel_step] = geometry.pixel_steps;
    let pixels = |row| (0..geometry.width as isize + 2).map(move |pixel| row * row_step + pixel * pixel_step);

    let mut this = Winograd {
        transforms: Transforms::new(isa),
        bands,
        blocks,
        chunk,
        tile_group,
        shares_weights: has_more_tiles,
        home: None,
        parts: 1,
        tasks: 1,
        pixel_offsets: (0..rows as isize).flat_map(pixels).collect(),
        channel_offsets: geometry.channels.all_offsets(LHS),
        weight_rows: geometry.weight_rows(),
        output_offsets: operands.n.all_offsets(RHS),
        weight_lines: WeightLines::default(),
        input_rows: Vec::new(),
        product_rows: Vec::new(),
        epilogue: Epilogue::new(matmul, result_axes, [bands, blocks], &operands.kernels, compiler)?,
        geometry,
        operands,
    };
    if let Some(buffer) = this.operands.fixed_rhs.filter(|_| this.operands.batch.count == 1) {
        let mut key = this.operands.key(blocks, blocks.units(), chunk, matmul);
        key.winograd_rows = [&this.weight_rows.offsets[..], &this.weight_rows.places.map(|at| at as isize)].concat();
        let bytes = Scratch::room::<f32>(blocks.units() * this.block_elements());
        let keeper = &mut compiler.keeper;
        this.home = keeper.home(compiler.plan, buffer, &key, bytes);
        if this.home.is_none() {
            this.home = keeper.attached_home(compiler.plan, buffer, &key, bytes, tiles);
        }
    }
    if !this.shares_weights {
        this.weight_lines = this.weight_lines();
    }
    this.input_rows = (0..tile_group).map(|tile| (tile * this.tile_step()) as isize).collect();
    this.product_rows = (0..tile_group).map(|tile| (tile * this.padded_columns()) as isize).collect();
    let [pieces, shared] = this.pieces();
    this.parts = if pieces.is_multiple_of(threads) { 1 } else { (2 * threads).div_ceil(pieces).min(shared) };
    let products = [this.operands.m.count, this.operands.n.count, this.operands.k.count].map(|count| count as f64);
    this.tasks = compiler.tasks(pieces * this.parts, products.iter().product::<f64>() / 32.0);
    Ok(Box::new(this))
}

/// The bands with which so many threads end soonest.
fn bands(geometry: &Geometry, threads: usize) -> Cut {
    let pixels = geometry.height * geometry.width;
    let images: usize = geometry.images.iter().product();
    let per_image = geometry.tiles(pixels);
    if per_image <= MOST_BAND_TILES / 2 {
        let wanted = (MOST_BAND_TILES / per_image).min(images.div_ceil(threads));
        return Cut::boxes(&geometry.images, wanted, 1).scaled(pixels);
    }
    let per_row = geometry.tiles_per_row();
    let tile_rows = geometry.height.div_ceil(2);
    let fewest = FEWEST_BAND_TILES.div_ceil(per_row).min(tile_rows);
    let most = (MOST_BAND_TILES / per_row).clamp(fewest, tile_rows);
    let time = |rows: &usize| (images * tile_rows.div_ceil(*rows)).div_ceil(threads) * (rows * per_row + BAND_START);
    let rows = (fewest..=most).min_by_key(time).unwrap_or(most);
    Cut { count: images * pixels, period: pixels, size: (2 * rows * geometry.width).min(pixels) }
}

impl Winograd {
    /// How many pieces the operand has that tasks make, and how many the shared one has.
    fn pieces(&self) -> [usize; 2] {
        let bands = self.bands.units();
        let blocks = self.blocks.units();
        if self.shares_weights { [bands, blocks] } else { [blocks, bands] }
    }

    fn weight_lines(&self) -> WeightLines {
        let channels = &self.geometry.channels;
        let Some(column_stride) = self.operands.n.stride(RHS) else { return WeightLines::default() };
        let chunk = Chunk {
            channels: self.chunk.min(channels.count),
            columns: self.blocks.size,
            rows: &self.weight_rows,
            channel_stride: channels.minor_stride(RHS),
            column_stride,
        };
        let group = pieces(0..self.geometry.tiles(self.bands.size), self.tile_group).next().unwrap_or(0..1);
        WeightLines::new(&chunk, group.len().div_ceil(MAX_ROWS))
    }

    /// Calls `visit` with working memory for each of `0..count`, on any threads.
    fn for_each(
        &self,
        context: &Context,
        count: usize,
        elements: usize,
        visit: impl Fn(usize, *mut f32) -> Result<()> + Sync,
    ) -> Result<()> {
        context.split(count, self.tasks.min(count), |numbers: Range<usize>| {
            let mut scratch = Scratch::new(Scratch::room::<f32>(elements))?;
            let memory = scratch.take(elements);
            for number in numbers {
                context.check_stop()?;
                visit(number, memory)?;
            }
            Ok(())
        })
    }

    /// # Safety
    /// The context is that of the step, and `out` has room for all blocks.
    unsafe fn all_weights(&self, context: &Context, matrix: usize, out: *mut f32) -> Result<()> {
        let out = out.expose_provenance();
        self.for_each(context, self.blocks.units(), self.staging_elements(), |block, staging| {
            let rhs = self.operands.matrices(context, matrix)[RHS];
            let out = std::ptr::with_exposed_provenance_mut::<f32>(out);
            // SAFETY: each block has its own part of the room.
            unsafe { self.transform_weights(rhs, block, staging, out.add(block * self.block_elements())) };
            Ok(())
        })
    }

    /// # Safety
    /// The context is that of the step, and `out` has room for all bands.
    unsafe fn all_inputs(&self, context: &Context, matrix: usize, out: *mut f32) -> Result<()> {
        let out = out.expose_provenance();
        self.for_each(context, self.bands.units(), self.staging_elements(), |band, staging| {
            let lhs = self.operands.matrices(context, matrix)[LHS];
            let out = std::ptr::with_exposed_provenance_mut::<f32>(out);
            // SAFETY: each band has its own part of the room.
            unsafe { self.transform_inputs(lhs, band, staging, out.add(band * self.band_elements())) };
            Ok(())
        })
    }

    /// # Safety
    /// The context is that of the step, `shared` is the shared operand, and `kept` has all weights if that is the inputs.
    unsafe fn convolve(
        &self,
        context: &Context,
        matrix: usize,
        shared: *const f32,
        kept: Option<*const f32>,
    ) -> Result<()> {
        let [pieces, shared_pieces] = self.pieces();
        let is_by_chunks = self.bands.units() == 1 && self.geometry.tiles(self.bands.size) <= self.tile_group;
        let own_elements = match kept {
            _ if self.shares_weights => self.band_elements(),
            Some(_) => 0,
            None if is_by_chunks => self.chunk_elements(),
            None => self.block_elements(),
        };
        let kept = kept.map(|kept| kept.expose_provenance());
        let elements = own_elements + self.staging_elements().max(self.working_elements());
        let shared = shared.expose_provenance();
        self.for_each(context, pieces * self.parts, elements, |number, own| {
            let [lhs, rhs, _] = self.operands.matrices(context, matrix);
            let shared = std::ptr::with_exposed_provenance::<f32>(shared);
            let piece = number / self.parts;
            let others = share(shared_pieces, self.parts, number % self.parts);
            // SAFETY: the memory was sized for these uses, and no other task has these pixels with these channels.
            unsafe {
                let working = own.add(own_elements);
                if self.shares_weights {
                    self.transform_inputs(lhs, piece, working, own);
                    for block in others {
                        let source = Source::Copy(shared.add(block * self.block_elements()));
                        self.multiply(context, matrix, [piece, block], own, source, working)?;
                    }
                    return Ok(());
                }
                if kept.is_none() && !is_by_chunks {
                    self.transform_weights(rhs, piece, working, own);
                }
                for band in others.clone() {
                    let source = if let Some(kept) = kept {
                        Source::Copy(std::ptr::with_exposed_provenance::<f32>(kept).add(piece * self.block_elements()))
                    } else if is_by_chunks {
                        Source::ByChunks(own)
                    } else {
                        let is_last = band + 1 == others.end;
                        Source::Made { weights: own, next: (is_last && piece + 1 < pieces).then_some(piece + 1) }
                    };
                    let inputs = shared.add(band * self.band_elements());
                    self.multiply(context, matrix, [band, piece], inputs, source, working)?;
                }
            }
            Ok(())
        })
    }
}

impl Leaf for Winograd {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let weights = self.blocks.units() * self.block_elements();
        let inputs = self.bands.units() * self.band_elements();
        for matrix in 0..self.operands.batch.count {
            // SAFETY: the caller makes the same promise, and the copy has room for all its pieces.
            unsafe {
                let make_weights = |out| self.all_weights(context, matrix, out);
                if self.shares_weights {
                    let convolve = |shared| self.convolve(context, matrix, shared, None);
                    kept::with_copy(self.home.as_ref(), context, weights, make_weights, convolve)?;
                } else {
                    let kept = kept::find(self.home.as_ref(), context, weights, make_weights)?;
                    let make_inputs = |out| self.all_inputs(context, matrix, out);
                    kept::with_copy(None, context, inputs, make_inputs, |shared| {
                        self.convolve(context, matrix, shared, kept)
                    })?;
                }
            }
        }
        Ok(())
    }
}
