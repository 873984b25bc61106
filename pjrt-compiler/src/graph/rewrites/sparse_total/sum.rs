//! What the builder remembers of a sparse sum, so that the next term can join it.

use crate::graph::node::NodeId;
use crate::plan::Op;

/// What the result of this rewrite stands for: `dense op term`.
#[derive(Clone, Copy)]
pub struct SparseSum {
    pub op: Op,
    pub dense: NodeId,
    pub term: NodeId,
    pub negative_zeros: NegativeZeros,
}

/// Where an array may hold -0. A sum is -0 only if its first operand is.
#[derive(Clone, Copy, PartialEq)]
pub enum NegativeZeros {
    Nowhere,
    /// Among the elements that this sparse term writes.
    Within(NodeId),
    /// Anywhere, if this boolean is true.
    If(NodeId),
    Anywhere,
}
