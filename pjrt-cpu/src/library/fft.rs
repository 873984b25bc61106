//! Fourier transforms. A task takes as many lines at a time as a vector has lanes.

use std::ops::Range;

use pjrt_compiler::plan::{Fft, FftKind, LibraryCall, Scalar};
use pjrt_core::Result;
use pjrt_simd::fourier::{Direction, Method, Transform, Transformer, largest_radix};

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};
use crate::scratch::Scratch;

/// The most points of a transform whose working memory stays in the second-level cache, and in the third.
const LONGEST_NEAR: usize = 4096;
const LONGEST: usize = 1 << 15;
/// A longer line is cut into factors of at most about this length.
const LONGEST_FACTOR: usize = LONGEST_NEAR / 4;
/// Fewer lines than this leave lanes idle, so they are first cut into more, unless they are short.
const FEW_LINES: usize = 8;
const SHORT_LINE: usize = 256;
/// A larger prime factor takes more working memory than the second-level cache has.
const LARGEST_PRIME: usize = LONGEST_NEAR;
/// A line with a larger prime factor is not cut into its factors, but padded.
const LARGEST_CUT_PRIME: usize = 127;

pub fn takes(fft: &Fft) -> bool {
    let [outer, length, inner] = fft.extents;
    let points = if fft.has_real_side() { length / 2 } else { length };
    length >= 2
        && (points <= longest(outer * inner) || points <= LONGEST_NEAR && repays_idle_lanes(fft))
        && largest_radix(length) <= LARGEST_PRIME
        && (!fft.has_real_side() || inner == 1)
}

/// Whether one tile of a few lines is quicker than cutting them up, which takes a real line for a complex one, and a large
/// prime through transforms of over twice its length. A vector also has fewer lanes for wider elements.
fn repays_idle_lanes(fft: &Fft) -> bool {
    let [outer, length, inner] = fft.extents;
    let for_real = if fft.has_real_side() { 2 } else { 1 };
    let for_prime = if largest_radix(length) > LARGEST_CUT_PRIME { 4 } else { 1 };
    outer * inner * (fft.scalar.bytes() / size_of::<f32>()) * for_real * for_prime >= FEW_LINES
}

/// See [`Target::fft_factor`](pjrt_compiler::Target::fft_factor).
pub fn factor(length: usize, lines: usize) -> usize {
    let short = longest(lines).min(LONGEST_FACTOR);
    // Each further factor takes more passes over memory.
    if length > short * short { LONGEST_FACTOR } else { short }
}

/// The longest transforms need lines for more than one thread.
fn longest(lines: usize) -> usize {
    match lines / FEW_LINES {
        0 => SHORT_LINE,
        1 => LONGEST_NEAR,
        _ => LONGEST,
    }
}

struct Transforming<E> {
    transformer: Transformer<E>,
    direction: Direction,
    input: Location,
    output: Location,
    scale: E,
    roots: Location,
    extents: [usize; 3],
    method: Method<E>,
    /// The lines that are cut into tiles together, so that a tile's lanes are adjacent if they can be.
    run: usize,
    tiles: usize,
    tasks: usize,
}

pub fn compile(fft: &Fft, call: &LibraryCall, compiler: &Compiler) -> Box<dyn Leaf> {
    let isa = compiler.settings.isa;
    match fft.scalar {
        Scalar::F32 => Box::new(Transforming::new(fft, call, Transformer::single(isa), |x| x as f32, compiler)),
        _ => Box::new(Transforming::new(fft, call, Transformer::double(isa), |x| x, compiler)),
    }
}

impl<E> Transforming<E> {
    fn new(
        fft: &Fft,
        call: &LibraryCall,
        transformer: Transformer<E>,
        round: fn(f64) -> E,
        compiler: &Compiler,
    ) -> Self {
        let [outer, length, inner] = fft.extents;
        let direction = match fft.kind {
            FftKind::Fft => Direction::Forward,
            FftKind::Ifft => Direction::Inverse,
            FftKind::Rfft => Direction::FromReal,
            FftKind::Irfft => Direction::ToReal,
        };
        let points = if fft.has_real_side() { length / 2 } else { length };
        let run = if inner >= transformer.lanes { inner } else { outer * inner };
        let tiles = outer * inner / run * run.div_ceil(transformer.lanes);
        Self {
            roots: compiler.location(call.inputs[0]),
            direction,
            input: compiler.location(call.inputs[1]),
            output: compiler.location(call.outputs[0]),
            scale: round(1.0 / length as f64),
            extents: fft.extents,
            method: Method::new(direction, length, round),
            tasks: compiler.tasks(tiles, tiles as f64 * points as f64 * (20.0 + 3.0 * (points as f64).log2())),
            transformer,
            run,
            tiles,
        }
    }

    fn lines(&self, tile: usize) -> Range<usize> {
        let lanes = self.transformer.lanes;
        let (run, within) = (tile / self.run.div_ceil(lanes), tile % self.run.div_ceil(lanes) * lanes);
        run * self.run + within..run * self.run + (within + lanes).min(self.run)
    }
}

impl<E: Copy + Send + Sync> Leaf for Transforming<E> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let elements = self.method.tile_vectors() * self.transformer.lanes;
        context.split(self.tiles, self.tasks, |tiles| {
            let mut scratch = Scratch::new(Scratch::room::<E>(elements))?;
            let mut call = Transform {
                direction: self.direction,
                input: context.address(self.input),
                output: context.address(self.output),
                scale: self.scale,
                length: self.extents[1],
                inner: self.extents[2],
                lines: 0..0,
                roots: context.address(self.roots),
                method: &self.method,
                tile: scratch.take(elements),
            };
            for tile in tiles {
                call.lines = self.lines(tile);
                // SAFETY: the plan's arrays have these extents, and no other tile has these lines.
                unsafe { (self.transformer.transform)(&call) }
            }
            Ok(())
        })
    }
}
