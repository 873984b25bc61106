//! Matmuls with 4-bit or 8-bit weights, which are read once, where they lie.
//!
//! A few rows multiply the codes as they are unpacked. For more, a tile of weights at a time is unpacked for the
//! matmul's micro-kernel. Transposed words are first transposed back, a chunk at a time, unless they suit [`dots`].

mod dots;
mod geometry;
mod method;
mod task;

use std::ops::Range;

use geometry::{Geometry, MOST_DIRECT_ROWS};
use method::Method;
use pjrt_compiler::plan::{LibraryCall, QuantisedMatmul, Scalar, Zeros};
use pjrt_core::{Error, Result};
use pjrt_simd::Isa;
use pjrt_simd::matrix::Kernels;
use pjrt_simd::matrix::quantised::{Routines, Weight};
use task::{Arrays, Task};

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::{Context, Location};
use crate::scratch::Scratch;

/// With fewer terms in a segment, preparing its scales takes longer than using them.
const LEAST_SEGMENT_TERMS: usize = 16;
/// No sum of a segment's codes times smaller numbers than this can overflow.
const HUGE_INPUT: f32 = 1e30;
/// For each vector of weights: unpacking it, and multiplying it by one row.
const UNPACKING_CYCLES: f64 = 1.0;
const ROW_CYCLES: f64 = 0.5;

fn routines(op: &QuantisedMatmul, isa: Isa) -> Option<Routines> {
    let weight = match op.zeros {
        _ if op.weight != Scalar::F32 => Weight::Rounded,
        Zeros::None | Zeros::Whole => Weight::Scaled,
        Zeros::Any => Weight::Shifted,
        Zeros::Offsets => Weight::Offset,
    };
    Routines::find(isa, op.bits, op.word_columns, weight)
}

pub fn takes(op: &QuantisedMatmul, isa: Isa) -> bool {
    (op.word_columns == 1 || !op.is_transposed)
        && routines(op, isa).is_some_and(|routines| op.columns / op.word_columns >= routines.tile_words)
        && geometry::segment_rows(op) * op.word_terms() >= LEAST_SEGMENT_TERMS
}

struct Multiplying {
    method: Method,
    /// If it can take the path of [`dots`].
    dot_groups: Option<Vec<u32>>,
    inputs: Vec<Location>,
    output: Location,
    /// The last position in the packed array, in bytes, at which the words can start.
    last_start: usize,
    tasks: usize,
    final_tasks: usize,
}

pub fn compile(op: &QuantisedMatmul, call: &LibraryCall, compiler: &Compiler) -> Result<Box<dyn Leaf>> {
    let isa = compiler.settings.isa;
    let unfit = || Error::internal(format!("the CPU cannot run {op:?}"));
    let routines = routines(op, isa).ok_or_else(unfit)?;
    let sides = [op.depth / op.word_terms(), op.columns / op.word_columns];
    let [major, minor] = if op.is_transposed { [sides[1], sides[0]] } else { sides };
    let bytes = size_of::<u32>() * ((op.batch - 1) * op.batch_stride + (major - 1) * op.stride + minor);

    let vectors = (op.batch * op.depth) as f64 * op.columns as f64 / routines.lanes as f64;
    let cycles = vectors * (UNPACKING_CYCLES + ROW_CYCLES * op.rows as f64);
    let threads = compiler.wanted_tasks(cycles).min(compiler.settings.threads);
    let geometry = Geometry::new(op, routines.tile_words, 4 * threads);
    let results = (op.batch * op.rows * op.columns * (1 + geometry.parts.len())) as f64;
    let offsets = (0..(geometry.chunk_segments * geometry.segment_rows * op.word_terms()) as isize).collect();
    Ok(Box::new(Multiplying {
        dot_groups: dots::groups(op, routines.lanes),
        inputs: call.inputs.iter().map(|&input| compiler.location(input)).collect(),
        output: compiler.location(call.outputs[0]),
        last_start: (op.packed_size * op.packed.bytes()).checked_sub(bytes).ok_or_else(unfit)?,
        tasks: compiler.tasks(op.batch * geometry.parts.len() * geometry.strips.len(), cycles),
        final_tasks: compiler.tasks(op.batch * (op.columns / op.word_columns / routines.tile_words), results),
        method: Method { op: *op, routines, kernels: Kernels::single(isa, Scalar::F32), geometry, offsets },
    }))
}

impl Leaf for Multiplying {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let op = &self.method.op;
        let Geometry { parts, strips, segment_rows, .. } = &self.method.geometry;
        // SAFETY: the plan's inputs have the types and sizes that the op describes, and nothing writes them.
        let (input, start) = unsafe {
            (
                std::slice::from_raw_parts(context.address::<f32>(self.inputs[0]), op.batch * op.rows * op.depth),
                context.address::<i64>(self.inputs[2]).read(),
            )
        };
        let start = (start.max(0) as usize).saturating_mul(op.packed.bytes()).min(self.last_start);

        let mut is_direct = Vec::new();
        let mut input_sums = Vec::new();
        if op.rows <= MOST_DIRECT_ROWS {
            for row in input.chunks_exact(op.depth) {
                is_direct.push(row.iter().fold(true, |all, number| all & (number.abs() < HUGE_INPUT)));
            }
            if matches!(op.zeros, Zeros::Any | Zeros::Offsets) {
                input_sums
                    .extend(input.chunks_exact(segment_rows * op.word_terms()).map(|terms| terms.iter().sum::<f32>()));
            }
        }

        let arrays = |product: usize| {
            let floats = |&array: &Location| {
                context.address::<f32>(array).cast_const().wrapping_add(product * (op.depth / op.group) * op.columns)
            };
            let words = context.address::<u32>(self.inputs[1]).wrapping_byte_add(start);
            Arrays {
                input: share(input, product, op.batch),
                input_sums: share(&input_sums, product, op.batch),
                is_direct: share(&is_direct, product, op.batch),
                words: words.wrapping_add(product * op.batch_stride),
                scales: floats(&self.inputs[3]),
                zeros: self.inputs.get(4).map_or(std::ptr::null(), floats),
                sums: std::ptr::null_mut(),
            }
        };

        if let Some(groups) = &self.dot_groups
            && !is_direct.contains(&false)
        {
            let arranged = dots::arranged(input, op.word_terms(), self.method.routines.lanes);
            return context.split(op.batch * op.columns, self.tasks, |columns| {
                for (product, columns) in by_products(columns, op.columns) {
                    let arrays = Arrays { input: share(&arranged, product, op.batch), ..arrays(product) };
                    let output = context.address::<f32>(self.output).wrapping_add(product * op.columns);
                    // SAFETY: the arrays are the op's, the words start within theirs, and no other task has these columns.
                    unsafe { dots::run(&self.method, &arrays, groups, columns, output) };
                }
                Ok(())
            });
        }

        let count = op.batch * self.method.sums_per_product();
        let mut scratch = Scratch::new(Scratch::room::<f32>(count))?;
        let sums = scratch.take::<f32>(count).expose_provenance();
        let sums = |product: usize| {
            std::ptr::with_exposed_provenance_mut::<f32>(sums).wrapping_add(product * self.method.sums_per_product())
        };
        let per_product = parts.len() * strips.len();
        context.split(op.batch * per_product, self.tasks, |items| {
            for (product, items) in by_products(items, per_product) {
                let mut task = Task::new(&self.method, Arrays { sums: sums(product), ..arrays(product) })?;
                for item in items {
                    // Each item goes on in memory where the one before ended.
                    let [part, strip] = if op.is_transposed {
                        [item / strips.len(), item % strips.len()]
                    } else {
                        [item % parts.len(), item / parts.len()]
                    };
                    // SAFETY: the arrays are the op's, the words start within theirs, and no other item has these sums.
                    unsafe { task.run(part, &strips[strip]) };
                }
            }
            Ok(())
        })?;
        context.split(op.batch * self.method.tiles(), self.final_tasks, |tiles| {
            for (product, tiles) in by_products(tiles, self.method.tiles()) {
                let output = context.address::<f32>(self.output).wrapping_add(product * op.rows * op.columns);
                // SAFETY: all items have run, and no other task has these tiles.
                unsafe { self.method.write_results(sums(product), output, tiles) };
            }
            Ok(())
        })
    }
}

/// One of so many equal shares.
fn share<T>(all: &[T], number: usize, shares: usize) -> &[T] {
    &all[number * (all.len() / shares)..][..all.len() / shares]
}

/// Each product that has some of the `items`, which are numbered through the batch, with its own numbers for them.
fn by_products(items: Range<usize>, per_product: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (items.start / per_product..items.end.div_ceil(per_product)).map(move |product| {
        let before = product * per_product;
        (product, items.start.saturating_sub(before)..(items.end - before).min(per_product))
    })
}
