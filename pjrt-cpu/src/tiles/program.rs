//! The instructions of a kernel, and where the tile of each value is.

use super::instruction::Instruction;

/// What to do for one tile of the outer axes.
#[derive(Default)]
pub struct TileProgram {
    pub slots: Vec<Slot>,
    pub constants: Vec<u64>,
    pub phases: Vec<Phase>,
    /// The bytes of all tiles in scratch memory.
    pub tile_bytes: usize,
}

/// A kernel has one phase more than it has levels of reductions.
#[derive(Default)]
pub struct Phase {
    pub once: Vec<Instruction>,
    /// Run for every tile of the inner axes.
    pub inner: Vec<Instruction>,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub home: Home,
    pub row_stride: isize,
}

#[derive(Clone, Copy)]
pub enum Home {
    /// In a buffer, at an address that an instruction computes.
    Located,
    Constant(usize),
    Scratch {
        offset: usize,
        bytes: usize,
    },
}
