//! A matmul as the micro-kernel sees it: how it is cut into blocks, and how `rhs` is read.

use std::num::Wrapping;
use std::ops::{Add, Deref, Mul, Range};

use pjrt_compiler::plan::{BufferId, Matmul};
use pjrt_core::Result;
use pjrt_simd::matrix::{MAX_ROWS, STREAMS};

use super::axes::{OUT, RHS};
use super::caches::DEPTH_BYTES;
use super::cut::Cut;
use super::epilogue::{Epilogue, ResultAxes};
use super::forms::FEW_RESULTS;
use super::kept::{self, Home};
use super::operands::Operands;
use super::stages::Stages;
use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::memory::Context;
use crate::scratch::Scratch;

/// The rows of interleaved matrices that go through the whole batch together.
pub const INTERLEAVED_ROWS: usize = 16 * MAX_ROWS;

pub const LINE: usize = 64;
/// With no more rows than this, packing `rhs` costs more than it saves.
pub const SKINNY_ROWS: usize = 2 * MAX_ROWS;
/// The rows of `lhs` that are located, and if need be copied, at once.
pub const ROW_BLOCK: usize = 8 * MAX_ROWS;
pub const STREAMED_WIDTH: usize = 8192;
/// A larger unpacked `rhs` is taken to come from main memory.
const STREAMED_BYTES: usize = 256 << 10;
const MAX_STREAMED_PARTS: usize = 8;
const PART_DEPTH: usize = 2048;
const MAX_PARTS: usize = 16;
/// A range of `k` is a multiple of this.
const K_UNIT: usize = 8;

pub trait Element: Copy + Default + Add<Output = Self> + Mul<Output = Self> + 'static {}

impl Element for f32 {}
impl Element for f64 {}
impl Element for Wrapping<i32> {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Each task copies its blocks of `rhs` into panels.
    Packed,
    /// All of `rhs` is copied into panels first, which the tasks share.
    Shared,
    /// Each thread copies all of a small `rhs` into panels, for all its tasks.
    Private,
    /// Reads the panels of `rhs` where they lie.
    Direct,
}

/// Into how many ranges each index is cut.
#[derive(Clone, Copy)]
pub struct Parts {
    pub k: usize,
    pub m: usize,
    pub n: usize,
}

pub struct Multiplication<E> {
    pub operands: Operands<E>,
    pub method: Method,
    /// The most of `k` in one block.
    pub depth: usize,
    /// Whether an unpacked `rhs` is too large for the caches.
    pub is_streamed: bool,
    pub parts: Parts,
    /// The units that the parts of `m` and of `n` consist of.
    pub rows: Cut,
    pub columns: Cut,
    /// The columns from this one on are [inner products](super::remainder).
    pub first_dotted: usize,
    /// Whether the matrices of the batch share cache lines, as the groups of a convolution do.
    pub is_interleaved: bool,
    pub tasks: usize,
    /// What to prefetch of `rhs`, of `lhs`, and of the array that an epilogue stores to.
    pub runs: Option<Runs>,
    pub tile_lines: Vec<isize>,
    pub result_lines: Vec<isize>,
    /// With one, sums are formed in working memory and not in the result.
    pub epilogue: Option<Epilogue<E>>,
    /// An epilogue that needs no such memory.
    pub stages: Option<Stages>,
    /// Where a shared copy of `rhs` is kept, if it is.
    pub home: Option<Home>,
}

impl<E> Deref for Multiplication<E> {
    type Target = Operands<E>;

    fn deref(&self) -> &Operands<E> {
        &self.operands
    }
}

/// One block of one matrix of the batch.
pub struct Block<E> {
    pub matrix: usize,
    pub lhs: *const E,
    pub rhs: *const E,
    /// The strip of the shared copy of `rhs` that has its columns, if there is one.
    pub packed: Option<*const E>,
    pub out: *mut E,
    pub m: Range<usize>,
    pub n: Range<usize>,
    pub k: Range<usize>,
}

/// A block of a plain `rhs` consists of runs of adjacent bytes. These are the lines of as many as one call prefetches.
pub struct Runs {
    pub offsets: Vec<isize>,
    pub lines_per_run: usize,
    /// The bytes from one run to the next.
    pub stride: isize,
}

impl<E> Multiplication<E> {
    pub fn results(&self) -> usize {
        self.batch.count * self.m.count * self.n.count
    }

    pub fn blocks(&self) -> usize {
        self.batch.count * self.parts.k * self.parts.m * self.parts.n
    }
}

impl<E: Element> Multiplication<E> {
    /// `axes` are those of the epilogue that [`complete`](Self::complete) is to add, if any.
    pub fn new(operands: Operands<E>, stages: Option<Stages>, axes: Option<&ResultAxes>, compiler: &Compiler) -> Self {
        let Operands { kernels, batch, m, n, k, accumulates, .. } = &operands;
        // Rows that follow each other, and are no wider than a panel, are a panel as they lie.
        let is_panel = |step| step == n.count as isize && n.count <= kernels.lanes;
        let rhs_bytes = k.count * n.count * kernels.rhs.size;
        let is_large = rhs_bytes > STREAMED_BYTES && n.count > 64;
        let has_epilogue = axes.is_some() || stages.is_some();
        let method = match (n.stride(RHS), k.stride(RHS)) {
            _ if has_epilogue => Method::Packed,
            // Streaming adds to the result every few rows.
            _ if is_large && n.run(OUT) < n.count => Method::Packed,
            (Some(1), Some(step)) if m.count <= SKINNY_ROWS || is_panel(step) => Method::Direct,
            _ => Method::Packed,
        };
        let is_streamed = method == Method::Direct && is_large && !accumulates;
        let results = batch.count * m.count * n.count;
        let k_parts = match method {
            _ if *accumulates || has_epilogue => 1,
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
            _ if *accumulates => part.next_multiple_of(K_UNIT),
            blocks => part.div_ceil(blocks).next_multiple_of(K_UNIT),
        };
        let is_interleaved = batch.count > 1
            && m.count > INTERLEAVED_ROWS
            && n.count <= kernels.lanes
            && batch.minor_stride(OUT) < m.minor_stride(OUT)
            && axes.is_none();
        let dotted = if method == Method::Packed { operands.dotted_columns(depth) } else { 0 };
        let mut this = Self {
            method,
            depth,
            is_streamed,
            parts: Parts { k: k_parts, m: 1, n: 1 },
            rows: Cut::even(m.count, MAX_ROWS),
            columns: Cut::even(n.count, operands.width()),
            first_dotted: n.count - dotted,
            is_interleaved,
            tasks: 1,
            runs: None,
            tile_lines: Vec::new(),
            result_lines: Vec::new(),
            epilogue: None,
            stages,
            home: None,
            operands,
        };
        this.divide(axes, compiler);
        this
    }

    /// Adds what only a matmul that will run needs: its epilogue, a home for its weights, and what it prefetches.
    pub fn complete(mut self, matmul: &Matmul, axes: Option<ResultAxes>, compiler: &mut Compiler) -> Result<Self> {
        if let Some(axes) = axes {
            self.epilogue = Some(Epilogue::new(matmul, axes, [self.rows, self.columns], &self.kernels, compiler)?);
        }
        if let Some(buffer) = self.fixed_rhs
            && self.method != Method::Direct
            && self.parts.k == 1
        {
            self.find_home(buffer, matmul, compiler);
        }
        // A weight is soon read from its copy, and a model has many executables for these tables to add up in.
        if self.home.is_none() || !self.rhs_is_weight {
            self.runs = self.runs();
        }
        self.result_lines = self.result_lines(matmul.out.scalar.bytes());
        if self.result_lines.is_empty() {
            self.tile_lines = self.tile_lines();
        }
        Ok(self)
    }

    fn find_home(&mut self, buffer: BufferId, matmul: &Matmul, compiler: &mut Compiler) {
        let strips = self.strips();
        let mut key = self.key(strips.columns, strips.parts, self.depth, matmul);
        key.dotted_columns = self.n.count - self.first_dotted;
        let bytes = Scratch::room::<E>(self.shared_elements());
        self.home = compiler.keeper.home(compiler.plan, buffer, &key, bytes);
        if self.home.is_some() {
            self.method = Method::Shared;
        } else if self.kernels.rhs.widening.is_none() {
            // The copy of a low-precision matrix would be wider, and take longer to read than the matrix does to pack.
            self.home = compiler.keeper.attached_home(compiler.plan, buffer, &key, bytes, self.m.count);
        }
    }

    /// Blocks are numbered by batch, then `k`, `m` and `n`, but an interleaved batch comes last. Each part of `k` has its
    /// own copy of the result in `out`.
    fn block(&self, context: &Context, out: *mut E, shared: Option<*const E>, mut number: usize) -> Block<E> {
        let mut next = |parts: usize| {
            let index = number % parts;
            number /= parts;
            index
        };
        let inner = next(if self.is_interleaved { self.batch.count } else { 1 });
        let n = next(self.parts.n);
        let m = next(self.parts.m);
        let k = next(self.parts.k);
        let matrix = inner + number;
        let [lhs, rhs, _] = self.matrices(context, matrix);
        Block {
            matrix,
            lhs,
            rhs,
            packed: shared.map(|shared| shared.wrapping_add(self.shared_offset(matrix, n))),
            out: out.wrapping_add(k * self.results()).wrapping_offset(self.batch.offset(OUT, matrix)),
            m: self.rows.part(self.parts.m, m),
            n: self.columns.part(self.parts.n, n),
            k: Cut::even(self.k.count, K_UNIT).part(self.parts.k, k),
        }
    }

    unsafe fn run_into(&self, context: &Context, out: *mut E, shared: Option<*const E>) -> Result<()> {
        let blocks = self.blocks();
        let out = out.expose_provenance();
        let shared = shared.map(|shared| shared.expose_provenance());
        context.pool.split_by_thread(blocks, self.tasks, |tasks| {
            let out = std::ptr::with_exposed_provenance_mut(out);
            let mut shared = shared.map(std::ptr::with_exposed_provenance);
            let mut private = None;
            let prefetches = self.runs.is_some() || self.home.is_some() || !self.tile_lines.is_empty();
            for number in tasks.flatten() {
                if self.method == Method::Private && shared.is_none() {
                    let elements = self.shared_elements();
                    let copy = private.insert(Scratch::new(Scratch::room::<E>(elements))?).take(elements);
                    // SAFETY: the copy has the size that its layout asks for.
                    unsafe { self.pack_chunks(context, copy, 0..self.chunks())? };
                    shared = Some(copy);
                }
                let block = self.block(context, out, shared, number);
                let next = (prefetches && number + 1 < blocks).then(|| self.block(context, out, shared, number + 1));
                // SAFETY: the block lies within the arrays, and no other writes to its part of the result.
                unsafe { self.blocked(context, &block, next.as_ref())? }
            }
            Ok(())
        })
    }

    unsafe fn run_in_parts(&self, context: &Context, out: *mut E) -> Result<()> {
        let results = self.results();
        let count = self.parts.k * results;
        let mut scratch = Scratch::new(Scratch::room::<E>(count))?;
        let partial = scratch.take::<E>(count);
        // SAFETY: the result is dense, and the scratch memory has room for a copy of it per part.
        unsafe {
            self.run_into(context, partial, None)?;
            out.copy_from_nonoverlapping(partial, results);
            let sums = std::slice::from_raw_parts_mut(out, results);
            for part in std::slice::from_raw_parts(partial, count).chunks(results).skip(1) {
                for (sum, &term) in sums.iter_mut().zip(part) {
                    *sum = *sum + term;
                }
            }
        }
        Ok(())
    }
}

impl<E: Element> Leaf for Multiplication<E> {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let out = context.address::<E>(self.arrays[OUT]);
        // SAFETY: the caller makes the same promise, and a shared copy has the size that its layout asks for.
        unsafe {
            let pack = |shared| self.pack_shared(context, shared);
            if self.method == Method::Shared {
                let multiply = |shared| self.run_into(context, out, Some(shared));
                kept::with_copy(self.home.as_ref(), context, self.shared_elements(), pack, multiply)
            } else if self.home.is_some() {
                self.run_into(context, out, kept::find(self.home.as_ref(), context, self.shared_elements(), pack)?)
            } else if self.parts.k > 1 {
                self.run_in_parts(context, out)
            } else {
                self.run_into(context, out, None)
            }
        }
    }
}
