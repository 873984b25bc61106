//! A costly function of a gather that repeats elements is applied to the gather's source.
//!
//! ```text
//! before   y = tanh(x[rows])
//! after    t = tanh(x);  y = t[rows]
//! ```
//!
//! The function is element-wise, so each result has the same bits. No op traps, so elements that the gather leaves out
//! cost only time.

use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::plan::Op;
use crate::rewrite::Rewrite;

/// An op of this cost is worth storing.
const COSTLY: u32 = 8;
/// How often the gather must read each element of its source, on average.
const LEAST_REPEATS: usize = 4;

impl Value<'_> {
    /// `op(self)`, if this is such a gather.
    pub(in crate::graph) fn with_function_before_gather(self, op: Op) -> Option<Self> {
        let is_gather = matches!(self.kind(), Kind::View(map) if !map.is_static());
        let pays = op.cost() >= COSTLY && is_gather && self.operand(0).size() <= self.size() / LEAST_REPEATS;
        if !pays || !self.graph.allows(Rewrite::FunctionBeforeGather) {
            return None;
        }
        let mut operands = self.operands();
        operands[0] = operands[0].unary(op);
        Some(self.graph.add(self.kind(), &operands, self.scalar(), &self.dims()))
    }
}
