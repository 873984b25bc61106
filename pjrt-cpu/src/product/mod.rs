//! Matrix products and convolutions.
//!
//! The operands are exchanged if need be, so that the result is contiguous along `n`. A task takes a block of the result
//! and runs through all of `k`, so the bits do not depend on how the blocks are cut.

mod axes;
mod blocked;
mod dots;
mod segments;
mod small;
mod upcoming;

use std::ops::{Add, Mul, Range};

use axes::{Group, LHS, OUT, RHS};
use pjrt_compiler::plan::{Product, ProductAxis, Scalar};
use pjrt_simd::matrix::{DOT_ROWS, Kernels, MAX_ROWS, STREAMS};

use crate::memory::{Context, Location};
use crate::pool::share;
use crate::scratch::Scratch;
use crate::step::{Compiler, Leaf};

/// The bytes of a packed block of `rhs`, which is to stay in the second-level cache.
const BLOCK_BYTES: usize = 256 << 10;
/// The bytes of one row of `lhs` in a block. A few such rows stay in the first-level cache.
const DEPTH_BYTES: usize = 1536;
/// With no more rows than this, packing `rhs` costs more than it saves.
const SKINNY_ROWS: usize = 2 * MAX_ROWS;
const STREAMED_WIDTH: usize = 8192;
/// A larger unpacked `rhs` is taken to come from main memory.
const STREAMED_BYTES: usize = 256 << 10;
const MAX_STREAMED_PARTS: usize = 8;
/// A product with no more results than this, and a long sum, is summed in parts.
const FEW_RESULTS: usize = 4096;
const PART_DEPTH: usize = 2048;
const MAX_PARTS: usize = 16;

pub trait Element: Copy + Default + Add<Output = Self> + Mul<Output = Self> + 'static {}

impl Element for f32 {}
impl Element for f64 {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Copies blocks of `rhs` into panels.
    Packed,
    /// Reads the panels of `rhs` where they lie.
    Direct,
    /// Takes inner products, for few rows and an `rhs` that is contiguous along `k`.
    Dots,
}

struct Multiplication<E> {
    kernels: Kernels<E>,
    arrays: [Location; 3],
    /// Where to find the elements by which each array is moved, if it is.
    starts: [Option<Location>; 3],
    batch: Group,
    m: Group,
    n: Group,
    k: Group,
    method: Method,
    /// The most of `k` in one block.
    depth: usize,
    /// Whether an unpacked `rhs` is too large for the caches.
    is_streamed: bool,
    /// Into how many ranges `k`, `m` and `n` are cut.
    parts: [usize; 3],
    tasks: usize,
    runs: Option<upcoming::Runs>,
}

/// One block of one matrix of the batch.
struct Block<E> {
    lhs: *const E,
    rhs: *const E,
    out: *mut E,
    m: Range<usize>,
    n: Range<usize>,
    k: Range<usize>,
}

pub fn compile(product: &Product, compiler: &Compiler) -> Box<dyn Leaf> {
    match product.lhs.scalar {
        Scalar::U32 => {
            of_type(product, Kernels::paired(compiler.settings.isa).expect("the target has pairs"), compiler)
        }
        Scalar::F32 => of_type(product, Kernels::single(compiler.settings.isa), compiler),
        _ => of_type(product, Kernels::double(compiler.settings.isa), compiler),
    }
}

fn of_type<E: Element>(product: &Product, kernels: Kernels<E>, compiler: &Compiler) -> Box<dyn Leaf> {
    let general = Multiplication::new(product, kernels, compiler);
    if small::fits(&general) { Box::new(small::Small::new(general, compiler)) } else { Box::new(general) }
}

/// Whether vectors should run along the plan's `m`.
fn should_swap(product: &Product) -> bool {
    let merit = |axes: &[ProductAxis]| {
        (ProductAxis::count(axes).min(5), axes.iter().any(|axis| axis.out == 1), ProductAxis::count(axes))
    };
    merit(&product.m) > merit(&product.n)
}

impl<E: Element> Multiplication<E> {
    fn new(product: &Product, kernels: Kernels<E>, compiler: &Compiler) -> Self {
        let swap = should_swap(product);
        let mut arrays = [product.lhs, product.rhs, product.out].map(|array| compiler.location(array.buffer));
        (0..2).for_each(|i| arrays[i].offset += product.offsets[i] * size_of::<E>());
        let mut starts = [product.starts[0], product.starts[1], None].map(|start| Some(compiler.location(start?)));
        let mut free = [&product.m, &product.n];
        if swap {
            arrays.swap(LHS, RHS);
            starts.swap(LHS, RHS);
            free.reverse();
        }
        let [batch, m, n] = [&product.batch, free[0], free[1]].map(|axes| Group::new(axes, OUT, swap));
        let k = Group::new(&product.k, LHS, swap);

        let method = match (n.stride(RHS), k.stride(RHS)) {
            (_, Some(1)) if kernels.dot.is_some() && m.count <= DOT_ROWS && k.count >= 2 * kernels.lanes => {
                Method::Dots
            }
            (Some(1), Some(_)) if m.count <= SKINNY_ROWS && n.count >= kernels.lanes => Method::Direct,
            _ => Method::Packed,
        };
        let rhs_bytes = k.count * n.count * size_of::<E>();
        let is_streamed = method == Method::Direct && rhs_bytes > STREAMED_BYTES && n.count > 64;
        let results = batch.count * m.count * n.count;
        let k_parts = match method {
            // Whole rows of `rhs` stream better than halves.
            Method::Direct if is_streamed && batch.count == 1 && n.count <= STREAMED_WIDTH => {
                1 << (rhs_bytes / STREAMED_BYTES).min(k.count / (64 * m.count)).clamp(1, MAX_STREAMED_PARTS).ilog2()
            }
            Method::Direct | Method::Packed if results <= FEW_RESULTS => (k.count / PART_DEPTH).clamp(1, MAX_PARTS),
            _ => 1,
        };
        let part = k.count.div_ceil(k_parts);
        let depth = if is_streamed {
            STREAMS
        } else {
            part.div_ceil(part.div_ceil(DEPTH_BYTES / size_of::<E>())).next_multiple_of(8)
        };
        let mut this = Self {
            kernels,
            arrays,
            starts,
            batch,
            m,
            n,
            k,
            method,
            depth,
            is_streamed,
            parts: [k_parts, 1, 1],
            tasks: 1,
            runs: None,
        };
        this.divide(
            compiler,
            if method == Method::Packed { (BLOCK_BYTES / (depth * size_of::<E>())).min(1024) } else { STREAMED_WIDTH },
        );
        Self { runs: this.runs(), ..this }
    }

    /// Cuts `n` into blocks of at most about `widest`, and then `n` and `m` further until the threads have enough.
    fn divide(&mut self, compiler: &Compiler, widest: usize) {
        let (threads, others) = (compiler.settings.threads, self.batch.count * self.parts[0]);
        let cycles = [self.batch.count, self.m.count + MAX_ROWS, self.n.count, self.k.count].map(|count| count as f64);
        let cycles = cycles.iter().product::<f64>() / (2 * self.kernels.lanes) as f64;
        let (panels, row_tiles) = (self.n.count.div_ceil(self.width()), self.m.count.div_ceil(MAX_ROWS));
        let wanted = compiler.tasks(usize::MAX, cycles / 2.0).min(if self.method == Method::Direct {
            threads
        } else {
            4 * threads
        });
        let (mut m_parts, mut n_parts) = (1, self.n.count.div_ceil(widest).min(panels));
        // A cut across `m` packs `rhs` again, and one across `n` reads `lhs` again.
        while others * m_parts * n_parts < wanted
            || wanted > 1
                && !(others * m_parts * n_parts).is_multiple_of(threads)
                && others * m_parts * n_parts < 8 * threads
        {
            let (rows, columns) = (self.m.count / (m_parts + 1), self.n.count / (n_parts + 1));
            let is_needed = others * m_parts * n_parts < threads;
            if m_parts < row_tiles && rows >= 2 * columns.max(if is_needed { 12 } else { 64 }) {
                m_parts += 1;
            } else if n_parts < panels && (is_needed || columns >= 96) {
                n_parts += 1;
            } else if m_parts < row_tiles && rows >= if is_needed { 12 } else { 96 } {
                m_parts += 1;
            } else {
                break;
            }
        }
        (self.parts[1], self.parts[2]) = (m_parts, n_parts);
        self.tasks = if wanted > 1 { (others * m_parts * n_parts).min(32 * threads) } else { 1 };
    }

    /// The columns of a whole panel.
    fn width(&self) -> usize {
        self.kernels.lanes * self.kernels.panel_vectors
    }

    fn results(&self) -> usize {
        self.batch.count * self.m.count * self.n.count
    }

    /// Where one matrix of the batch starts in an array.
    #[inline]
    fn matrix(&self, context: &Context, array: usize, number: usize) -> *mut E {
        // SAFETY: an earlier step of the plan has written the start.
        let start = self.starts[array].map_or(0, |start| unsafe { context.address::<i64>(start).read() });
        context.address::<E>(self.arrays[array]).wrapping_offset(start as isize + self.batch.offset(array, number))
    }

    /// Blocks are numbered by batch, then `k`, `m` and `n`. Each part of `k` has its own copy of the result in `out`.
    fn block(&self, context: &Context, out: *mut E, mut number: usize) -> Block<E> {
        let mut next = |parts: usize| {
            let index = number % parts;
            number /= parts;
            index
        };
        let [k_parts, m_parts, n_parts] = self.parts;
        let (n, m, k) = (next(n_parts), next(m_parts), next(k_parts));
        let cut = |count: usize, unit: usize, parts, index| {
            let units = share(count.div_ceil(unit), parts, index);
            units.start * unit..(units.end * unit).min(count)
        };
        Block {
            lhs: self.matrix(context, LHS, number),
            rhs: self.matrix(context, RHS, number),
            out: out.wrapping_add(k * self.results()).wrapping_offset(self.batch.offset(OUT, number)),
            m: cut(self.m.count, MAX_ROWS, m_parts, m),
            n: cut(self.n.count, self.width(), n_parts, n),
            k: cut(self.k.count, 8, k_parts, k),
        }
    }

    unsafe fn run_into(&self, context: &Context, out: *mut E) {
        let (blocks, out) = (self.batch.count * self.parts.iter().product::<usize>(), out.expose_provenance());
        context.pool.split(blocks, self.tasks, |numbers| {
            for number in numbers {
                let block = self.block(context, std::ptr::with_exposed_provenance_mut(out), number);
                let next =
                    (self.runs.is_some() && number + 1 < blocks).then(|| self.block(context, block.out, number + 1));
                // SAFETY: the block lies within the arrays, and no other writes to its part of the result.
                unsafe {
                    if self.method == Method::Dots { self.dots(&block) } else { self.blocked(&block, next.as_ref()) }
                }
            }
        });
    }
}

impl<E: Element> Leaf for Multiplication<E> {
    unsafe fn run(&self, context: &Context) {
        let (out, results, parts) = (context.address::<E>(self.arrays[OUT]), self.results(), self.parts[0]);
        // SAFETY: the result is dense, and the scratch memory has room for a copy of it per part.
        unsafe {
            if parts == 1 {
                return self.run_into(context, out);
            }
            let mut scratch = Scratch::new(Scratch::room::<E>(parts * results));
            let partial = scratch.take::<E>(parts * results);
            self.run_into(context, partial);
            out.copy_from_nonoverlapping(partial, results);
            let sums = std::slice::from_raw_parts_mut(out, results);
            for part in std::slice::from_raw_parts(partial, parts * results).chunks(results).skip(1) {
                sums.iter_mut().zip(part).for_each(|(sum, &term)| *sum = *sum + term);
            }
        }
    }
}
