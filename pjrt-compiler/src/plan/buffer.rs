//! Where the arrays of a plan lie.

use pjrt_scalar::Scalar;

/// A position in [`Plan::buffers`](super::Plan::buffers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub u32);

impl BufferId {
    /// The position.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A range of memory. Two buffers of one step overlap only if their places are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// Where it starts.
    pub place: Place,
    /// Its size.
    pub bytes: usize,
}

/// Where a buffer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// An argument, which is never written. An aliased argument is always called by its result's name.
    Argument(usize),
    /// A result.
    Result(usize),
    /// One of [`Plan::constants`](super::Plan::constants), which is never written.
    Constant(usize),
    /// This many bytes into the arena, a multiple of [`Costs::alignment`](crate::Costs).
    Arena(usize),
    /// Two `U32`s that the backend supplies: the replica id, then the partition id.
    Ids,
}

/// A dense row-major array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    /// Where it is.
    pub buffer: BufferId,
    /// The type of its elements.
    pub scalar: Scalar,
}
