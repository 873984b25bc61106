//! Library ops: whole operations, such as an FFT, for which a backend may have a routine of its own.
//!
//! A new one takes a file here with its variant of [`LibraryOp`], an expansion in `lower/` for the backends that decline
//! it, and a file in each backend that takes it. The graph, the memory planner, the verifier, the profile and
//! `pjrt explain` need only its [`Description`].

mod block_loop;
mod counting_sort;
mod description;
mod fft;
mod linalg;
mod quantised;
mod sparse;

use std::sync::Arc;

pub use block_loop::{BlockLoop, BlockOutput, NarrowPlan, Narrowing, Window};
pub use counting_sort::CountingSort;
pub use description::{ArrayType, Description};
pub use fft::{Fft, FftKind};
pub use linalg::{Entries, Linalg, Routine, Slot, SvdVectors, TriangularSystem};
pub use quantised::{QuantisedMatmul, Zeros};
pub use sparse::SparseMatmul;

use super::buffer::BufferId;

/// An operation with all of its types and sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum LibraryOp {
    BlockLoop(Arc<BlockLoop>),
    CountingSort(CountingSort),
    Fft(Fft),
    Linalg(Linalg),
    QuantisedMatmul(QuantisedMatmul),
    SparseMatmul(SparseMatmul),
}

impl LibraryOp {
    /// Its name, arrays and cost.
    pub fn describe(&self) -> Description {
        match self {
            Self::BlockLoop(blocks) => blocks.describe(),
            Self::CountingSort(sort) => sort.describe(),
            Self::Fft(fft) => fft.describe(),
            Self::Linalg(linalg) => linalg.describe(),
            Self::QuantisedMatmul(matmul) => matmul.describe(),
            Self::SparseMatmul(matmul) => matmul.describe(),
        }
    }

    /// The number of independent lines, if its one output and all but its [shared](Self::shared_inputs) inputs are one
    /// line after another.
    pub(crate) fn lines(&self) -> Option<usize> {
        match self {
            Self::CountingSort(sort) => Some(sort.rows),
            Self::Fft(fft) => Some(fft.extents[0]),
            _ => None,
        }
    }

    /// How many leading inputs are the same for all [lines](Self::lines).
    pub(crate) fn shared_inputs(&self) -> usize {
        usize::from(matches!(self, Self::Fft(_)))
    }

    /// The same op on another number of [lines](Self::lines).
    pub(crate) fn with_lines(&self, lines: usize) -> Self {
        let mut op = self.clone();
        match &mut op {
            Self::CountingSort(sort) => sort.rows = lines,
            Self::Fft(fft) => fft.extents[0] = lines,
            _ => unreachable!("no other op has lines"),
        }
        op
    }
}

/// A step that runs a library op which the target [takes](crate::Target::takes_library_op).
///
/// It writes all of its outputs, which share no memory with each other or with its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LibraryCall {
    /// What to run.
    pub op: LibraryOp,
    /// One for each of [`Description::inputs`].
    pub inputs: Vec<BufferId>,
    /// One for each of [`Description::outputs`].
    pub outputs: Vec<BufferId>,
}
