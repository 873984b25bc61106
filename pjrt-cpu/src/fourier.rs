//! Fourier transforms. A task takes as many lines at a time as a vector has lanes.

use std::ops::Range;

use pjrt_compiler::plan::{BufferId, Fourier, Scalar};
use pjrt_core::Result;
use pjrt_simd::fourier::{Stages, Transform, Transformer};

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};
use crate::scratch::Scratch;

struct Transforming<E> {
    transformer: Transformer<E>,
    input: (Location, Option<Location>),
    output: (Location, Option<Location>),
    roots: Location,
    extents: [usize; 3],
    stages: Stages,
    /// The lines that are cut into tiles together, so that a tile's lanes are adjacent if they can be.
    run: usize,
    tiles: usize,
    tasks: usize,
}

pub fn compile(fourier: &Fourier, compiler: &Compiler) -> Box<dyn Leaf> {
    match fourier.roots.scalar {
        Scalar::F32 => Box::new(Transforming::new(fourier, Transformer::single(compiler.settings.isa), compiler)),
        _ => Box::new(Transforming::new(fourier, Transformer::double(compiler.settings.isa), compiler)),
    }
}

impl<E> Transforming<E> {
    fn new(fourier: &Fourier, transformer: Transformer<E>, compiler: &Compiler) -> Self {
        let [outer, length, inner] = fourier.extents;
        let side = |parts: &[BufferId]| (compiler.location(parts[0]), parts.get(1).map(|&im| compiler.location(im)));
        let points = if fourier.has_real_side() { length / 2 } else { length };
        let run = if inner >= transformer.lanes { inner } else { outer * inner };
        let tiles = outer * inner / run * run.div_ceil(transformer.lanes);
        Self {
            input: side(&fourier.inputs),
            output: side(&fourier.outputs),
            roots: compiler.location(fourier.roots.buffer),
            extents: fourier.extents,
            stages: Stages::new(points).expect("a plan has small factors only"),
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

impl<E> Leaf for Transforming<E> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let elements = self.stages.tile_vectors() * self.transformer.lanes;
        context.split(self.tiles, self.tasks, |tiles| {
            let mut scratch = Scratch::new(Scratch::room::<E>(elements))?;
            let mut call = Transform {
                input: (context.address(self.input.0), self.input.1.map(|im| context.address::<E>(im).cast_const())),
                output: (context.address(self.output.0), self.output.1.map(|im| context.address(im))),
                length: self.extents[1],
                inner: self.extents[2],
                lines: 0..0,
                roots: context.address(self.roots),
                stages: &self.stages,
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
