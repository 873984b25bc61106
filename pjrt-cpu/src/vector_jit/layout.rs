//! The order of a kernel's loops, and the axis of its vectors.

use pjrt_compiler::plan::{Axes, Kernel};
use smallvec::SmallVec;

use super::x86::Width;
use crate::pool::task_count;

/// Layouts are compared as AVX2 runs them.
pub const LANES: usize = Width::Avx2.lanes();
/// Lanes are reached by 32-bit displacements.
pub const LONGEST_STEP: u64 = 1 << 23;
/// Lanes that are at most this many elements apart are loaded as whole vectors.
pub const WIDEST_DENSE_STRIDE: i64 = 2;
/// The bytes that are taken to stay in the second-level cache.
pub const CACHED_BYTES: f64 = 256e3;
/// The most registers for the totals of reductions. The others are in the frame.
pub const TOTAL_REGISTERS: usize = 8;
/// A sum of floats with more turns is taken in blocks, which keeps the rounding error small.
pub const LONGEST_BLOCK: f64 = 128.0;

#[derive(Clone)]
pub struct Layout {
    /// The axes, outermost first. Outer axes come before inner ones.
    pub order: SmallVec<[usize; 4]>,
    /// `None` for a kernel without axes.
    pub vector: Option<usize>,
    /// The elements that one turn of the vector axis's loop takes.
    pub width: usize,
    /// The elements that one turn of the last loop takes, if that reduces a [block of rows](super::row_block).
    pub columns: Option<usize>,
    /// Whether a turn takes [several rows](super::jam), whose expressions are in the order in which to compute them.
    pub is_jammed: bool,
    pub registers: Width,
    pub cycles: f64,
    /// Whether lanes lie in different cache lines of a large array.
    pub transposes: bool,
}

impl Layout {
    /// Shortens the turns until each thread has one. That never changes the order of a sum.
    pub fn share_among(&mut self, kernel: &Kernel, threads: usize) {
        let turns = |layout: &Self| {
            let turns = |axis: usize| kernel.extents[axis].div_ceil(layout.step(axis));
            (0..kernel.outer).fold(1usize, |count, axis| count.saturating_mul(turns(axis)))
        };
        let is_outer = self.vector.is_some_and(|axis| axis < kernel.outer);
        while is_outer && turns(self) < task_count(threads, threads, self.cycles) && self.width > 2 * LANES {
            self.width = (self.width / 2).next_multiple_of(self.lanes());
        }
    }

    pub fn lanes(&self) -> usize {
        self.registers.lanes()
    }

    /// With vectors along the last axis.
    pub fn in_order(kernel: &Kernel) -> Self {
        let order: SmallVec<_> = (0..kernel.extents.len()).collect();
        Self {
            vector: order.last().copied(),
            order,
            width: LANES,
            columns: None,
            is_jammed: false,
            registers: Width::Avx2,
            cycles: kernel.points() as f64,
            transposes: false,
        }
    }

    pub fn step(&self, axis: usize) -> usize {
        match self.columns {
            _ if self.vector == Some(axis) => self.width,
            Some(columns) if axis + 1 == self.order.len() => columns,
            _ => 1,
        }
    }

    /// Whether a value that varies along those axes has a vector for each row of a block.
    pub fn is_in_block(&self, kernel: &Kernel, axes: Axes) -> bool {
        self.columns.is_some() && axes.intersects(kernel.inner_axes())
    }

    /// The estimate for all turns of the loop that has `depth` loops around it.
    pub fn cycles_of_loop(&self, kernel: &Kernel, depth: usize) -> f64 {
        let turns = |&axis: &usize| kernel.extents[axis].div_ceil(self.step(axis)) as f64;
        self.cycles / self.order[..depth].iter().map(turns).product::<f64>()
    }

    /// The number of loops around a value that varies along those axes.
    pub fn level(&self, axes: Axes) -> usize {
        self.order.iter().rposition(|&axis| axes.contains(axis)).map_or(0, |depth| depth + 1)
    }

    pub fn is_vector(&self, axes: Axes) -> bool {
        self.vector.is_some_and(|axis| axes.contains(axis))
    }

    /// How many elements are computed in all, for a value that varies along those axes.
    pub fn evaluations(&self, kernel: &Kernel, axes: Axes) -> f64 {
        self.order[..self.level(axes)].iter().map(|&axis| kernel.extents[axis] as f64).product()
    }
}

/// The number of elements of a value that varies along those axes.
pub fn elements(kernel: &Kernel, axes: Axes) -> f64 {
    kernel.extents.iter().enumerate().filter(|axis| axes.contains(axis.0)).map(|axis| *axis.1 as f64).product()
}
