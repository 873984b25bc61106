//! A product of few rows and an `rhs` that is contiguous along the sum, as inner products that read `rhs` once.

use std::ops::Range;

use pjrt_compiler::plan::Matmul;
use pjrt_core::Result;
use pjrt_simd::matrix::{DOT_ROWS, Dot, Kernels, MAX_ROWS, Pack};
use pjrt_simd::prefetch;

use super::axes::{LHS, OUT, RHS};
use super::caches::BLOCK_BYTES;
use super::multiplication::{Element, LINE};
use super::operands::{LONE_VECTOR_CYCLES, Operands};
use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::Context;
use crate::pool::share;
use crate::scratch::Scratch;

const MOST_ROWS: usize = 16;
/// The instructions that add up the lanes of one row's sums, and put them in place.
const SUMMING_COST: f64 = 20.0;
/// Beside so many columns, packing the rows costs little.
const MANY_COLUMNS: usize = 48;
/// The columns of one stream that are located at once.
const CHUNK: usize = 64;
/// How many columns ahead a short one is prefetched.
const AHEAD: usize = 3;
const SHORT_BYTES: usize = 1024;
/// A lane adds up at least this many terms in one block of a long sum.
const LEAST_BLOCK_TERMS: usize = 512;

pub struct Dots<E> {
    operands: Operands<E>,
    run: usize,
    /// The bytes of a column, if the processor would not prefetch them: it is short, and the next is far away.
    prefetched: usize,
    run_offsets: Vec<isize>,
    /// A longer sum is taken in blocks of about this many terms, which keeps its rounding error small.
    block: usize,
    /// The offsets of the rows in `lhs` and in the result.
    rows: [Vec<isize>; 2],
    /// Into how many ranges `n` is cut.
    parts: usize,
    tasks: usize,
}

impl<E: Element> Dots<E> {
    /// `None` if the micro-kernel would be quicker.
    pub fn new(matmul: &Matmul, kernels: &Kernels<E>, swap: bool, compiler: &Compiler) -> Option<Self> {
        let operands = Operands::new(matmul, kernels.clone(), swap, RHS, compiler);
        if operands.prefers_packed_weight() {
            return None;
        }
        let Operands { batch, m, n, k, .. } = &operands;
        let run = k.run(RHS);
        let is_cached = m.count.saturating_mul(k.count) <= 2 * BLOCK_BYTES / size_of::<E>();
        let fits = m.count <= MOST_ROWS && (is_cached || m.count <= DOT_ROWS && run == k.count);
        if kernels.rhs.dot.is_none() || !fits || 2 * run <= kernels.lanes || !is_quicker(&operands, run) {
            return None;
        }
        let cycles = [batch.count, m.count + MAX_ROWS, n.count, k.count].map(|count| count as f64);
        let cycles = cycles.iter().product::<f64>() / (4 * kernels.lanes) as f64;
        let wanted = compiler.wanted_tasks(cycles).min(4 * compiler.settings.threads);
        let parts = wanted.div_ceil(batch.count).min(n.count.div_ceil(DOT_ROWS));
        let is_scattered =
            run == k.count && run * kernels.rhs.size <= SHORT_BYTES && n.minor_stride(RHS).unsigned_abs() > run;
        Some(Self {
            run,
            prefetched: if is_scattered { run * kernels.rhs.size } else { 0 },
            run_offsets: (0..k.count).step_by(run).map(|first| k.offset(RHS, first)).collect(),
            block: kernels.lanes * LEAST_BLOCK_TERMS.max((k.count / kernels.lanes).isqrt()),
            rows: [LHS, OUT].map(|array| m.all_offsets(array)),
            tasks: compiler.tasks(batch.count * parts, cycles),
            parts,
            operands,
        })
    }

    /// # Safety
    /// The addresses are those of one matrix of the batch, and nothing else uses these columns of the result.
    unsafe fn columns(&self, vectors: &[*const E], rhs: *const E, out: *mut E, columns: Range<usize>) {
        let Operands { kernels, n, k, accumulates, .. } = &self.operands;
        let dot = kernels.rhs.dot.expect("the method has its routine");
        let (mut tables, mut sums) = ([[[0; CHUNK]; 2]; DOT_ROWS], [[E::default(); DOT_ROWS]; MOST_ROWS]);
        // Each of the rows in a call runs through its own part of the columns, which makes long streams.
        let quarter = columns.len().div_ceil(DOT_ROWS);
        for first in (0..quarter).step_by(CHUNK) {
            let mut counts = [0; DOT_ROWS];
            for (stream, (count, [in_rhs, in_out])) in counts.iter_mut().zip(&mut tables).enumerate() {
                let at = |within: usize| (columns.start + stream * quarter + within.min(quarter)).min(columns.end);
                *count = at(first + CHUNK) - at(first);
                // SAFETY: each table has room for a chunk.
                unsafe {
                    n.offsets(RHS, at(first)..at(first + CHUNK), in_rhs.as_mut_ptr());
                    n.offsets(OUT, at(first)..at(first + CHUNK), in_out.as_mut_ptr());
                }
            }
            for at in 0..counts[0] {
                // A stream that has ended repeats the first.
                let offsets = std::array::from_fn(|stream| tables[if at < counts[stream] { stream } else { 0 }][0][at]);
                let rows = offsets.map(|offset| self.operands.in_rhs(rhs, offset));
                for table in tables.iter().filter(|_| self.prefetched > 0 && at + AHEAD < CHUNK) {
                    let row = self.operands.in_rhs(rhs, table[0][at + AHEAD]).cast::<u8>();
                    (0..self.prefetched).step_by(LINE).for_each(|byte| prefetch(row.wrapping_add(byte)));
                }
                let (run_offsets, run) = (&self.run_offsets[..], self.run);
                // SAFETY: the offsets stay within the arrays, and `sums` has room for every vector.
                unsafe {
                    if k.count <= self.block {
                        dot(&Dot { vectors, rows, run_offsets, run, out: sums.as_mut_ptr() });
                    } else {
                        self.sum_in_blocks(vectors, rows, &mut sums);
                    }
                    for stream in (0..DOT_ROWS).filter(|&stream| at < counts[stream]) {
                        let column = out.offset(tables[stream][1][at]);
                        for (&row, sums) in self.rows[1].iter().zip(&sums) {
                            let place = column.offset(row);
                            place.write(if *accumulates { sums[stream] + place.read() } else { sums[stream] });
                        }
                    }
                }
            }
        }
    }

    /// Sets `sums` to the inner products of each vector with each row. A block is several runs, or a part of one.
    ///
    /// # Safety
    /// The vectors and the rows have all the terms of the sum.
    unsafe fn sum_in_blocks(&self, vectors: &[*const E], rows: [*const E; DOT_ROWS], sums: &mut [[E; DOT_ROWS]]) {
        let dot = self.operands.kernels.rhs.dot.expect("the method has its routine");
        let runs_per_block = (self.block / self.run).max(1);
        let mut moved = [std::ptr::null(); MOST_ROWS];
        let mut partial = [[E::default(); DOT_ROWS]; MOST_ROWS];
        sums.fill([E::default(); DOT_ROWS]);
        for (group, run_offsets) in self.run_offsets.chunks(runs_per_block).enumerate() {
            for skipped in (0..self.run).step_by(self.block) {
                for (moved, vector) in moved.iter_mut().zip(vectors) {
                    *moved = vector.wrapping_add(group * runs_per_block * self.run + skipped);
                }
                let call = Dot {
                    vectors: &moved[..vectors.len()],
                    rows: rows.map(|row| self.operands.in_rhs(row, skipped as isize)),
                    run_offsets,
                    run: self.block.min(self.run - skipped),
                    out: partial.as_mut_ptr(),
                };
                // SAFETY: the block lies within the sum, and `partial` has room for every vector.
                unsafe { dot(&call) };
                for (sum, &term) in sums.as_flattened_mut().iter_mut().zip(partial[..vectors.len()].as_flattened()) {
                    *sum = *sum + term;
                }
            }
        }
    }
}

/// Compares the instructions for [`DOT_ROWS`] columns. The micro-kernel would pack them, or leave lanes idle.
fn is_quicker<E>(Operands { kernels, m, n, k, .. }: &Operands<E>, run: usize) -> bool {
    let [lanes, m_count, n_count, k_count, rows] =
        [kernels.lanes, m.count, n.count, k.count, DOT_ROWS].map(|x| x as f64);
    let vectors = (k.count / run * run.div_ceil(kernels.lanes)) as f64;
    let copying = if k.run(LHS) == k.count { 0.0 } else { 3.0 * k_count * rows / n_count };
    let packing = if n.minor_stride(RHS) == 1 && n.count >= kernels.lanes { 0.25 } else { 0.9 };
    // With the operands exchanged, as for the groups of a convolution with the channels last, it packs only the rows.
    let fills_vectors =
        m.run(OUT) == m.count && m.count.is_multiple_of(kernels.lanes) && kernels.rhs.widening.is_none();
    let per_term = if fills_vectors && n.count >= MANY_COLUMNS {
        (m_count / lanes).max(2.0 * LONE_VECTOR_CYCLES)
    } else {
        m_count / lanes + packing
    };
    m_count * (rows * vectors + SUMMING_COST + copying) < rows * k_count * per_term
}

impl<E: Element> Leaf for Dots<E> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let Operands { kernels, batch, m, n, k, .. } = &self.operands;
        let (is_dense, width) = (k.run(LHS) == k.count, k.count.next_multiple_of(kernels.lanes.max(8)));
        context.split(batch.count * self.parts, self.tasks, |numbers| {
            let (table_size, copy_size) = if is_dense { (0, 0) } else { (k.count, m.count * width) };
            let mut scratch = Scratch::new(Scratch::room::<isize>(table_size) + Scratch::room::<E>(copy_size))?;
            let (table, copy) = (scratch.take(table_size), scratch.take::<E>(copy_size));
            // SAFETY: the table and the copy have room for `lhs`, and no other task has these columns.
            unsafe {
                let (row_offsets, column_offsets) = (&self.rows[0][..], k.offsets(LHS, 0..table_size, table));
                for number in numbers {
                    let [lhs, rhs, out] = self.operands.matrices(context, number / self.parts);
                    if !is_dense {
                        (kernels.pack)(&Pack { out: copy, width, from: lhs, row_offsets, column_offsets });
                    }
                    let mut vectors = [lhs.cast_const(); MOST_ROWS];
                    for (row, (vector, &offset)) in vectors.iter_mut().zip(row_offsets).enumerate() {
                        *vector = if is_dense { lhs.offset(offset) } else { copy.add(row * width) };
                    }
                    self.columns(&vectors[..m.count], rhs, out, share(n.count, self.parts, number % self.parts));
                }
            }
            Ok(())
        })
    }
}
