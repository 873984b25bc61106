//! The header of the frame, through which generated code learns its part of the work.

/// What the caller writes at the start of a frame: the address of the staged copies, then this for each shared loop.
#[repr(C)]
pub struct Share {
    pub first_turn: usize,
    pub whole_turns: usize,
    /// 1 if the last turn, which is shorter, is included.
    pub short_turns: usize,
}

pub const STAGED_AT: usize = 0;
pub const SHARES_AT: usize = size_of::<usize>();

/// Where the [`Share`] of a loop is in the frame.
pub fn share_at(depth: usize) -> usize {
    SHARES_AT + depth * size_of::<Share>()
}
