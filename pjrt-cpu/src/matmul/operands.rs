//! The arrays and axes of a matmul, with the operands in the order in which a method takes them.

use pjrt_compiler::plan::Matmul;
use pjrt_simd::matrix::Kernels;

use super::axes::{Group, LHS, OUT, RHS};
use super::forms;
use crate::compiler::Compiler;
use crate::memory::{Context, Location};

/// Moving one element through a table of offsets takes as long as so many vector instructions.
const SCALAR_MOVE: f64 = 4.0;

pub struct Operands<E> {
    pub kernels: Kernels<E>,
    pub arrays: [Location; 3],
    /// Where to find the elements by which each array is moved, if it is.
    starts: [Option<Location>; 3],
    pub batch: Group,
    pub m: Group,
    pub n: Group,
    pub k: Group,
    pub accumulates: bool,
}

impl<E> Operands<E> {
    /// The sum runs in the order in which it lies in the array `leading`.
    pub fn new(matmul: &Matmul, kernels: Kernels<E>, swap: bool, leading: usize, compiler: &Compiler) -> Self {
        let mut arrays = [matmul.lhs, matmul.rhs, matmul.out].map(|array| compiler.location(array.buffer));
        for (side, array) in [matmul.lhs, matmul.rhs].into_iter().enumerate() {
            arrays[side].offset += matmul.offsets[side] * array.scalar.bytes();
        }
        let mut starts = [matmul.starts[0], matmul.starts[1], None].map(|start| Some(compiler.location(start?)));
        let mut free = [&matmul.m, &matmul.n];
        if swap {
            arrays.swap(LHS, RHS);
            starts.swap(LHS, RHS);
            free.reverse();
        }
        let [batch, m, n] = [&matmul.batch, free[0], free[1]].map(|axes| Group::new(axes, OUT, swap));
        let k = Group::new(&matmul.k, leading, swap);
        Self { kernels, arrays, starts, batch, m, n, k, accumulates: forms::accumulates(matmul) }
    }

    /// Roughly what it takes to pack one element of `rhs`, in vector instructions.
    pub fn packing(&self) -> f64 {
        match (self.n.run(RHS), self.k.run(RHS)) {
            (8.., _) => 0.25,
            (_, 8..) if size_of::<E>() == 4 => 0.9,
            _ => SCALAR_MOVE,
        }
    }

    /// Roughly the vector instructions that the micro-kernel and its copies take for one matrix.
    pub fn instructions(&self) -> f64 {
        let [m, n, k] = [&self.m, &self.n, &self.k].map(|group| group.count as f64);
        // A single vector of sums waits for its loads.
        let vectors = (self.n.count.div_ceil(self.kernels.lanes) as f64).max(1.33);
        let staging = match self.n.run(OUT) {
            run if run == self.n.count => 0.0,
            run => SCALAR_MOVE / run.min(8) as f64,
        };
        m * k * vectors + n * k * self.packing() + m * n * staging
    }

    /// Where one matrix of the batch starts in each array.
    #[inline]
    pub fn matrices(&self, context: &Context, number: usize) -> [*mut E; 3] {
        [(LHS, size_of::<E>()), (RHS, self.kernels.rhs.size), (OUT, size_of::<E>())].map(|(array, size)| {
            // SAFETY: an earlier step of the plan has written the start.
            let start = self.starts[array].map_or(0, |start| unsafe { context.address::<i64>(start).read() });
            let elements = start as isize + self.batch.offset(array, number);
            context.address::<E>(self.arrays[array]).wrapping_byte_offset(elements * size as isize)
        })
    }

    /// An address in `rhs`, whose elements may be shorter than `E`.
    #[inline]
    pub fn in_rhs(&self, start: *const E, elements: isize) -> *const E {
        start.wrapping_byte_offset(elements * self.kernels.rhs.size as isize)
    }
}
