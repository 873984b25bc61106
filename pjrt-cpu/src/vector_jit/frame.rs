//! The header of the frame, through which generated code learns its part of the work.

/// What the caller writes at the start of a frame: the addresses of the staged copies and of the launch's stop flag, then
/// this for each shared loop.
#[repr(C)]
pub struct Share {
    pub first_turn: usize,
    pub whole_turns: usize,
    /// 1 if the last turn, which is shorter, is included.
    pub short_turns: usize,
}

pub const STAGED_AT: usize = 0;
pub const STOP_FLAG_AT: usize = size_of::<usize>();
pub const SHARES_AT: usize = 2 * size_of::<usize>();

/// Where the [`Share`] of a loop is in the frame.
pub fn share_at(depth: usize) -> usize {
    SHARES_AT + depth * size_of::<Share>()
}
