//! A matmul whose `rhs` stays in the cache. Its calls of the micro-kernel are all worked out when compiling.

use std::ops::Range;

use pjrt_core::Result;
use pjrt_simd::matrix::{Lines, MAX_ROWS, Multiply, Pack};

use super::axes::{LHS, OUT, RHS};
use super::caches::BLOCK_BYTES;
use super::multiplication::{Element, Multiplication, SKINNY_ROWS};
use super::operands::Operands;
use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::Context;
use crate::pool::share;
use crate::scratch::Scratch;

const MOST_DEPTH: usize = 512;
const MOST_ROWS: usize = 1024;
/// Many rows read a larger `rhs` more quickly from panels.
const MANY_ROWS: usize = 48;
const NEAR_BYTES: usize = 64 << 10;
/// Copying a smaller `rhs` in each run costs less than the setting up that a kept copy comes with.
const LEAST_KEPT_ELEMENTS: usize = 4096;

struct Rows {
    count: usize,
    lhs: [isize; MAX_ROWS],
    out: [isize; MAX_ROWS],
}

struct Columns {
    first: usize,
    panels: usize,
    vectors: usize,
    last_lanes: usize,
}

/// The share of one matrix that one task takes.
struct Part {
    rows: Range<usize>,
    columns: Range<usize>,
    calls: Vec<Columns>,
}

pub struct Small<E> {
    matmul: Multiplication<E>,
    rows: Vec<Rows>,
    parts: Vec<Part>,
    lhs_offsets: Vec<isize>,
    /// The offsets of the rows and columns of an `rhs` that is copied first.
    rhs_offsets: Option<[Vec<isize>; 2]>,
    tasks: usize,
}

pub fn fits<E: Element>(matmul: &Multiplication<E>) -> bool {
    let (m, n, k) = (matmul.m.count, matmul.n.count, matmul.k.count);
    let lhs_is_near = matmul.k.minor_stride(LHS).abs() <= 4 || m * k * size_of::<E>() <= BLOCK_BYTES && k <= 256;
    matmul.kernels.rhs.widening.is_none()
        && matmul.n.stride(OUT) == Some(1)
        && k <= MOST_DEPTH
        && m <= MOST_ROWS
        && n * k * size_of::<E>() <= if m <= MANY_ROWS { BLOCK_BYTES } else { NEAR_BYTES }
        && lhs_is_near
        && !matmul.is_interleaved
        && matmul.first_dotted == n
        && !(matmul.unchanged_rhs.is_some() && m > SKINNY_ROWS && n * k >= LEAST_KEPT_ELEMENTS && !is_plain(matmul))
}

/// Whether `rhs` is read where it lies. Rows that are far apart meet in few sets of the cache.
fn is_plain<E>(matmul: &Multiplication<E>) -> bool {
    let is_usable = |step: isize| matmul.m.count <= SKINNY_ROWS || step.unsigned_abs() <= 2 * matmul.n.count;
    matmul.n.stride(RHS) == Some(1) && matmul.k.stride(RHS).is_some_and(is_usable)
}

impl<E: Element> Small<E> {
    pub fn new(matmul: Multiplication<E>, compiler: &Compiler) -> Self {
        let (batch, m, n, k) = (matmul.batch.count, matmul.m.count, matmul.n.count, matmul.k.count);
        let tiles = m.div_ceil(MAX_ROWS);
        let tile = |number| {
            let rows = share(m, tiles, number);
            let offsets = |array| std::array::from_fn(|i| matmul.m.offset(array, (rows.start + i).min(rows.end - 1)));
            Rows { count: rows.len(), lhs: offsets(LHS), out: offsets(OUT) }
        };
        let cycles = batch as f64 * (m * n * k) as f64 / (2 * matmul.kernels.lanes) as f64;
        let wanted = compiler.wanted_tasks(cycles / 2.0).min(compiler.settings.threads).div_ceil(batch);
        let panels = (n / matmul.width()).max(1);
        let (row_parts, column_parts) = if m > n { (wanted.min(tiles), 1) } else { (1, wanted.min(panels)) };
        let part = |number: usize| {
            let own = share(panels, column_parts, number % column_parts);
            let columns = own.start * matmul.width()..if own.end == panels { n } else { own.end * matmul.width() };
            Part { rows: share(tiles, row_parts, number / column_parts), calls: calls(&matmul, &columns), columns }
        };
        let parts: Vec<Part> = (0..row_parts * column_parts).map(part).collect();
        Self {
            rows: (0..tiles).map(tile).collect(),
            tasks: compiler.tasks(batch * parts.len(), cycles / 2.0),
            parts,
            lhs_offsets: matmul.k.all_offsets(LHS),
            rhs_offsets: (!is_plain(&matmul)).then(|| [&matmul.k, &matmul.n].map(|group| group.all_offsets(RHS))),
            matmul,
        }
    }

    /// # Safety
    /// The addresses are those of one matrix of the batch, and `copy` has room for its `rhs` with padded rows.
    unsafe fn run_part(&self, part: &Part, [lhs, rhs, out]: [*mut E; 3], copy: *mut E) {
        let (kernels, width) = (&self.matmul.kernels, self.matmul.width());
        // SAFETY: the offsets stay within the arrays, and each call within the part's columns.
        unsafe {
            let (rhs, rhs_step) = match &self.rhs_offsets {
                None => (rhs.add(part.columns.start), self.matmul.k.minor_stride(RHS)),
                Some([rows, columns]) => {
                    let (width, column_offsets) =
                        (part.columns.len().next_multiple_of(8), &columns[part.columns.clone()]);
                    (kernels.pack)(&Pack { out: copy, width, from: rhs, row_offsets: &rows[..], column_offsets });
                    (copy, width as isize)
                }
            };
            for rows in &self.rows[part.rows.clone()] {
                for columns in &part.calls {
                    kernels.multiply[rows.count - 1][columns.vectors - 1](&Multiply {
                        lhs: rows.lhs.map(|offset| lhs.wrapping_offset(offset).cast_const()),
                        lhs_offsets: self.lhs_offsets.as_ptr(),
                        depth: self.lhs_offsets.len(),
                        rhs: rhs.add(columns.first),
                        rhs_step,
                        rhs_panel_step: width as isize,
                        panels: columns.panels,
                        last_lanes: columns.last_lanes,
                        out: rows.out.map(|offset| out.offset(offset).add(part.columns.start + columns.first)),
                        accumulates: self.matmul.accumulates,
                        upcoming: Lines::NONE,
                    });
                }
            }
        }
    }
}

/// Covers the columns, counted from the first.
fn calls<E: Element>(matmul: &Multiplication<E>, columns: &Range<usize>) -> Vec<Columns> {
    let (lanes, count) = (matmul.kernels.lanes, columns.len());
    let (panels, rest) = (count / matmul.width(), count % matmul.width());
    let all = [
        Columns { first: 0, panels, vectors: matmul.kernels.panel_vectors, last_lanes: lanes },
        Columns { first: count - rest, panels: 1, vectors: rest.div_ceil(lanes), last_lanes: (count - 1) % lanes + 1 },
    ];
    all.into_iter().filter(|columns| columns.panels * columns.vectors > 0).collect()
}

impl<E: Element> Leaf for Small<E> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let Operands { batch, n, k, .. } = &*self.matmul;
        context.split(batch.count * self.parts.len(), self.tasks, |numbers| {
            let size = n.count.next_multiple_of(8) * k.count;
            let mut scratch = self.rhs_offsets.as_ref().map(|_| Scratch::new(Scratch::room::<E>(size))).transpose()?;
            let copy = scratch.as_mut().map_or(std::ptr::null_mut(), |scratch| scratch.take(size));
            for number in numbers {
                let (matrix, part) = (number / self.parts.len(), &self.parts[number % self.parts.len()]);
                // SAFETY: the caller makes the same promise, and no other task writes to this part of the result.
                unsafe { self.run_part(part, self.matmul.matrices(context, matrix), copy) }
            }
            Ok(())
        })
    }
}
