//! Matmuls and convolutions.
//!
//! The operands are exchanged if need be, so that the result is contiguous along `n`. A task takes a block of the result
//! and runs through all of `k`, so the bits do not depend on how the blocks are cut.

mod axes;
mod blocked;
mod dots;
pub mod forms;
mod multiplication;
mod operands;
mod segments;
mod small;
mod upcoming;

use axes::{LHS, OUT, RHS};
use dots::Dots;
use multiplication::{BLOCK_BYTES, Block, Element, Method, Multiplication, SKINNY_ROWS};
use operands::Operands;
use pjrt_compiler::plan::{Matmul, MatmulAxis, Scalar};
use pjrt_core::{Error, Result};
use pjrt_simd::matrix::{Kernels, MAX_ROWS, STREAMS};

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::Context;
use crate::pool::share;
use crate::scratch::Scratch;

/// The bytes of one row of `lhs` in a block. A few such rows stay in the first-level cache.
const DEPTH_BYTES: usize = 1536;
const STREAMED_WIDTH: usize = 8192;
/// A larger unpacked `rhs` is taken to come from main memory.
const STREAMED_BYTES: usize = 256 << 10;
const MAX_STREAMED_PARTS: usize = 8;
/// A matmul with no more results than this, and a long sum, is summed in parts.
const FEW_RESULTS: usize = 4096;
const PART_DEPTH: usize = 2048;
const MAX_PARTS: usize = 16;
/// The rows of interleaved matrices that go through the whole batch together.
const INTERLEAVED_ROWS: usize = 16 * MAX_ROWS;

// How a matmul is cut for threads, which never changes its bits. To tune these for another processor, compare
// `pjrt bench --random` on square, tall and wide matmuls of 64 to 1024 a side, with one thread and with all.
/// More blocks than threads even out their speeds.
const BLOCKS_PER_THREAD: usize = 4;
const MOST_TASKS_PER_THREAD: usize = 32;
/// The fewest rows in a block, even if a thread is left idle.
const FEWEST_ROWS: usize = 2 * MAX_ROWS;
/// A block is tall, and so cut across its rows first, if it has twice as many rows as columns. A narrower block than
/// this counts as this wide.
const NARROW_COLUMNS: usize = 64;
/// The fewest rows or columns that repay packing or reading the other operand again, once every thread has a block.
const EFFICIENT_SIDE: usize = 96;

/// The operand that the micro-kernel reads as its `rhs`, which is the only one that may be in low precision.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Streamed {
    Either,
    Lhs,
    Rhs,
}

pub fn compile(matmul: &Matmul, compiler: &Compiler) -> Result<Box<dyn Leaf>> {
    if matmul.epilogue.is_some() && !forms::accumulates(matmul) {
        return Err(Error::internal("the plan has a matmul with an epilogue that the CPU did not take"));
    }
    let isa = compiler.settings.isa;
    Ok(match (matmul.lhs.scalar, matmul.rhs.scalar) {
        (Scalar::U32, Scalar::U32) => {
            let kernels =
                Kernels::paired(isa).ok_or_else(|| Error::internal("the CPU cannot multiply pairs of bf16"))?;
            of_type(matmul, kernels, Streamed::Either, compiler)
        }
        (Scalar::F64, Scalar::F64) => of_type(matmul, Kernels::double(isa), Streamed::Either, compiler),
        (Scalar::F32, Scalar::F32) => of_type(matmul, Kernels::single(isa, Scalar::F32), Streamed::Either, compiler),
        (Scalar::F32, narrow) => of_type(matmul, Kernels::single(isa, narrow), Streamed::Rhs, compiler),
        (narrow, Scalar::F32) => of_type(matmul, Kernels::single(isa, narrow), Streamed::Lhs, compiler),
        (lhs, rhs) => return Err(Error::internal(format!("the CPU has no matmul of {lhs} and {rhs}"))),
    })
}

fn of_type<E: Element>(matmul: &Matmul, kernels: Kernels<E>, streamed: Streamed, compiler: &Compiler) -> Box<dyn Leaf> {
    let swaps_for_dots = match streamed {
        Streamed::Either => MatmulAxis::count(&matmul.m) > MatmulAxis::count(&matmul.n),
        _ => streamed == Streamed::Lhs,
    };
    if let Some(dots) = Dots::new(matmul, &kernels, swaps_for_dots, compiler) {
        return Box::new(dots);
    }
    let with_swap = |swap| Operands::new(matmul, kernels.clone(), swap, LHS, compiler);
    let operands = match streamed {
        Streamed::Either => quicker(with_swap(false), with_swap(true)),
        _ => with_swap(streamed == Streamed::Lhs),
    };
    let general = Multiplication::new(operands, compiler);
    if small::fits(&general) { Box::new(small::Small::new(general, compiler)) } else { Box::new(general) }
}

/// Chooses along which side the vectors run.
fn quicker<E>(plain: Operands<E>, swapped: Operands<E>) -> Operands<E> {
    let merit = |operands: &Operands<E>| (operands.n.run(OUT) > 1, operands.n.count);
    let prefers_swapped = match plain.m.count.min(plain.n.count) < plain.kernels.lanes.max(5) {
        true => swapped.instructions() < plain.instructions(),
        false => merit(&swapped) > merit(&plain),
    };
    if prefers_swapped { swapped } else { plain }
}

impl<E: Element> Multiplication<E> {
    fn new(operands: Operands<E>, compiler: &Compiler) -> Self {
        let Operands { kernels, batch, m, n, k, accumulates, .. } = &operands;
        // Rows that follow each other, and are no wider than a panel, are a panel as they lie.
        let is_panel = |step| step == n.count as isize && n.count <= kernels.lanes;
        let rhs_bytes = k.count * n.count * kernels.rhs.size;
        let is_large = rhs_bytes > STREAMED_BYTES && n.count > 64;
        let method = match (n.stride(RHS), k.stride(RHS)) {
            // Streaming adds to the result every few rows.
            _ if is_large && n.run(OUT) < n.count => Method::Packed,
            (Some(1), Some(step)) if m.count <= SKINNY_ROWS || is_panel(step) => Method::Direct,
            _ => Method::Packed,
        };
        let is_streamed = method == Method::Direct && is_large && !accumulates;
        let results = batch.count * m.count * n.count;
        let k_parts = match method {
            _ if *accumulates => 1,
            // Whole rows of `rhs` stream better than halves.
            Method::Direct if is_streamed && batch.count == 1 && n.count <= STREAMED_WIDTH => {
                1 << (rhs_bytes / STREAMED_BYTES).min(k.count / (64 * m.count)).clamp(1, MAX_STREAMED_PARTS).ilog2()
            }
            _ if results <= FEW_RESULTS => (k.count / PART_DEPTH).clamp(1, MAX_PARTS),
            _ => 1,
        };
        let part = k.count.div_ceil(k_parts);
        let depth = match part.div_ceil(DEPTH_BYTES / size_of::<E>()) {
            _ if is_streamed && kernels.rhs.widening.is_some() => 2 * STREAMS,
            _ if is_streamed => STREAMS,
            // A sum must be whole before it is added to the result.
            _ if *accumulates => part.next_multiple_of(8),
            blocks => part.div_ceil(blocks).next_multiple_of(8),
        };
        let is_interleaved = batch.count > 1
            && m.count > INTERLEAVED_ROWS
            && n.count <= kernels.lanes
            && batch.minor_stride(OUT) < m.minor_stride(OUT);
        let mut this =
            Self { operands, method, depth, is_streamed, is_interleaved, parts: [k_parts, 1, 1], tasks: 1, runs: None };
        this.divide(
            compiler,
            if method == Method::Packed { (BLOCK_BYTES / (depth * size_of::<E>())).min(1024) } else { STREAMED_WIDTH },
        );
        Self { runs: this.runs(), ..this }
    }

    /// Cuts `n` into blocks of at most about `widest`, and then `n` and `m` further until the threads have enough.
    fn divide(&mut self, compiler: &Compiler, widest: usize) {
        let threads = compiler.settings.threads;
        let cycles = [self.batch.count, self.m.count + MAX_ROWS, self.n.count, self.k.count].map(|count| count as f64);
        let cycles = cycles.iter().product::<f64>() / (2 * self.kernels.lanes) as f64;
        let panels = self.n.count.div_ceil(self.width());
        let row_tiles = self.m.count.div_ceil(MAX_ROWS);
        let is_skinny = self.method == Method::Direct && self.m.count <= SKINNY_ROWS;
        let wanted =
            compiler.wanted_tasks(cycles / 2.0).min(if is_skinny { threads } else { BLOCKS_PER_THREAD * threads });

        let mut m_parts = if self.is_interleaved { self.m.count.div_ceil(INTERLEAVED_ROWS) } else { 1 };
        let mut n_parts = self.n.count.div_ceil(widest).min(panels);
        let blocks = loop {
            let blocks = self.batch.count * self.parts[0] * m_parts * n_parts;
            let is_uneven = wanted > 1 && !blocks.is_multiple_of(threads) && blocks < 2 * BLOCKS_PER_THREAD * threads;
            if blocks >= wanted && !is_uneven {
                break blocks;
            }
            // A cut across `m` packs `rhs` again, and one across `n` reads `lhs` again.
            let rows = self.m.count / (m_parts + 1);
            let columns = self.n.count / (n_parts + 1);
            let is_needed = blocks < threads;
            if m_parts < row_tiles && rows >= 2 * columns.max(if is_needed { FEWEST_ROWS } else { NARROW_COLUMNS }) {
                m_parts += 1;
            } else if n_parts < panels && (is_needed || columns >= EFFICIENT_SIDE) {
                n_parts += 1;
            } else if m_parts < row_tiles && rows >= if is_needed { FEWEST_ROWS } else { EFFICIENT_SIDE } {
                m_parts += 1;
            } else {
                break blocks;
            }
        };
        self.parts[1] = m_parts;
        self.parts[2] = n_parts;
        self.tasks = if wanted > 1 { blocks.min(MOST_TASKS_PER_THREAD * threads) } else { 1 };
    }

    /// Blocks are numbered by batch, then `k`, `m` and `n`, but an interleaved batch comes last. Each part of `k` has its own copy of the result in `out`.
    fn block(&self, context: &Context, out: *mut E, mut number: usize) -> Block<E> {
        let mut next = |parts: usize| {
            let index = number % parts;
            number /= parts;
            index
        };
        let [k_parts, m_parts, n_parts] = self.parts;
        let inner = next(if self.is_interleaved { self.batch.count } else { 1 });
        let (n, m, k) = (next(n_parts), next(m_parts), next(k_parts));
        let number = inner + number;
        let cut = |count: usize, unit: usize, parts, index| {
            let units = share(count.div_ceil(unit), parts, index);
            units.start * unit..(units.end * unit).min(count)
        };
        let [lhs, rhs, _] = self.matrices(context, number);
        Block {
            lhs,
            rhs,
            out: out.wrapping_add(k * self.results()).wrapping_offset(self.batch.offset(OUT, number)),
            m: cut(self.m.count, MAX_ROWS, m_parts, m),
            n: cut(self.n.count, self.width(), n_parts, n),
            k: cut(self.k.count, 8, k_parts, k),
        }
    }

    unsafe fn run_into(&self, context: &Context, out: *mut E) -> Result<()> {
        let (blocks, out) = (self.batch.count * self.parts.iter().product::<usize>(), out.expose_provenance());
        context.split(blocks, self.tasks, |numbers| {
            for number in numbers {
                let block = self.block(context, std::ptr::with_exposed_provenance_mut(out), number);
                let next =
                    (self.runs.is_some() && number + 1 < blocks).then(|| self.block(context, block.out, number + 1));
                // SAFETY: the block lies within the arrays, and no other writes to its part of the result.
                unsafe { self.blocked(context, &block, next.as_ref())? }
            }
            Ok(())
        })
    }
}

impl<E: Element> Leaf for Multiplication<E> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let (out, results, parts) = (context.address::<E>(self.arrays[OUT]), self.results(), self.parts[0]);
        // SAFETY: the result is dense, and the scratch memory has room for a copy of it per part.
        unsafe {
            if parts == 1 {
                return self.run_into(context, out);
            }
            let mut scratch = Scratch::new(Scratch::room::<E>(parts * results))?;
            let partial = scratch.take::<E>(parts * results);
            self.run_into(context, partial)?;
            out.copy_from_nonoverlapping(partial, results);
            let sums = std::slice::from_raw_parts_mut(out, results);
            for part in std::slice::from_raw_parts(partial, parts * results).chunks(results).skip(1) {
                sums.iter_mut().zip(part).for_each(|(sum, &term)| *sum = *sum + term);
            }
        }
        Ok(())
    }
}
