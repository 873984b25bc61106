//! The sizes of the blocks that are to stay in each cache.

/// The bytes of a packed block of `rhs`, which is to stay in the second-level cache.
pub const BLOCK_BYTES: usize = 256 << 10;
/// The bytes of one row of `lhs` in a block. A few such rows stay in the first-level cache.
pub const DEPTH_BYTES: usize = 1536;
