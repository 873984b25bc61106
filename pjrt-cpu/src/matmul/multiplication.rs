//! A matmul as the micro-kernel sees it: how it is cut into blocks, and how `rhs` is read.

use std::ops::{Add, Deref, Mul, Range};

use pjrt_simd::matrix::MAX_ROWS;

use super::operands::Operands;

pub const LINE: usize = 64;
/// The bytes of a packed block of `rhs`, which is to stay in the second-level cache.
pub const BLOCK_BYTES: usize = 256 << 10;
/// With no more rows than this, packing `rhs` costs more than it saves.
pub const SKINNY_ROWS: usize = 2 * MAX_ROWS;

pub trait Element: Copy + Default + Add<Output = Self> + Mul<Output = Self> + 'static {}

impl Element for f32 {}
impl Element for f64 {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Copies blocks of `rhs` into panels.
    Packed,
    /// Reads the panels of `rhs` where they lie.
    Direct,
}

pub struct Multiplication<E> {
    pub operands: Operands<E>,
    pub method: Method,
    /// The most of `k` in one block.
    pub depth: usize,
    /// Whether an unpacked `rhs` is too large for the caches.
    pub is_streamed: bool,
    /// Into how many ranges `k`, `m` and `n` are cut.
    pub parts: [usize; 3],
    /// Whether the matrices of the batch share cache lines, as the groups of a convolution do.
    pub is_interleaved: bool,
    pub tasks: usize,
    pub runs: Option<Runs>,
}

impl<E> Deref for Multiplication<E> {
    type Target = Operands<E>;

    fn deref(&self) -> &Operands<E> {
        &self.operands
    }
}

/// One block of one matrix of the batch.
pub struct Block<E> {
    pub lhs: *const E,
    pub rhs: *const E,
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
    /// The columns of a whole panel.
    pub fn width(&self) -> usize {
        self.kernels.lanes * self.kernels.panel_vectors
    }

    pub fn results(&self) -> usize {
        self.batch.count * self.m.count * self.n.count
    }
}
