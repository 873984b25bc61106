//! A *stream* is an address or a position that the loops move along. Accesses a constant distance apart share one.

use pjrt_compiler::plan::ExprId;
use smallvec::SmallVec;

use super::x86::Cell;

#[derive(Clone, PartialEq)]
pub enum Origin {
    Zero,
    /// An entry of the table of bases.
    Base(usize),
    Staged,
    /// The frame, from where a row starts again each time.
    Frame,
    /// Another stream, moved by values that are the same in all lanes.
    Moved(Cell, SmallVec<[(ExprId, i64); 1]>),
}

pub type Steps = SmallVec<[i64; 4]>;

pub struct Stream {
    pub cell: Cell,
    pub origin: Origin,
    pub offset: i64,
    /// Per axis.
    pub steps: Steps,
    /// The number of loops around the place where it is set.
    pub level: usize,
    /// The pieces in which it is set, and last used.
    pub first_piece: usize,
    pub last_piece: usize,
}
