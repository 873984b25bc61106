//! Work that is the same in every iteration of a loop is done once, before it.
//!
//! ```text
//! before   loop { h = h @ (w @ w) }
//! after    t = w @ w;  loop { h = h @ t }
//! ```
//!
//! A node moves if nothing that it depends on is a parameter of the loop, an update or a compound inside it. Such nodes
//! have no effects and never trap, and their indices are in range whether or not the loop runs, so they are safe to
//! compute even if it does not.

use crate::graph::builder::{State, Value};
use crate::graph::node::{Kind, Node, NodeId};
use crate::plan::Op;

/// What is moved out stays in memory for the whole loop.
const MOST_ELEMENTS: usize = 1 << 22;
/// An array of this size may be larger than all that it is made of.
const FEW_ELEMENTS: usize = 1024;

impl State {
    /// Per node of the loop from `start` on, whether to move it out. A node's operands go with it.
    pub(in crate::graph) fn hoisted(&self, start: usize, live: &[bool]) -> Vec<bool> {
        let is_invariant = |id: NodeId| self.horizons[id.index()] as usize <= start;
        let under_view = |id: NodeId| match &self.nodes[id.index()] {
            Node { kind: Kind::View(map), operands, .. } if map.is_static() => operands[0],
            _ => id,
        };
        let data = |&id: &NodeId| match &self.nodes[under_view(id).index()] {
            Node { kind: Kind::Splat(_) | Kind::Iota(_), .. } => 0,
            source => source.size(),
        };
        let mut hoisted = vec![false; live.len()];
        for (inner, node) in self.nodes[start..].iter().enumerate().rev().filter(|node| live[node.0]) {
            let saves_work = match node.kind {
                // Reading the narrower of two types is what is quick.
                Kind::Apply(Op::Convert | Op::Bitcast) => false,
                Kind::Apply(_) => node.size() <= node.operands.iter().map(data).fold(FEW_ELEMENTS, usize::max),
                Kind::Reduce(_) | Kind::Matmul { .. } => true,
                _ => false,
            };
            hoisted[inner] |=
                saves_work && node.size() <= MOST_ELEMENTS && is_invariant(NodeId((start + inner) as u32));
            for &operand in &node.operands {
                let source = if hoisted[inner] { operand } else { under_view(operand) };
                // A matmul's operand would be stored in every iteration.
                let is_stored = matches!(node.kind, Kind::Matmul { .. })
                    && is_invariant(source)
                    && self.nodes[source.index()].size() <= MOST_ELEMENTS;
                if (hoisted[inner] || is_stored) && source.index() >= start {
                    hoisted[source.index() - start] = true;
                }
            }
        }
        hoisted
    }
}

impl Value<'_> {
    /// Whether a loop is being built, and this was built before it.
    pub(in crate::graph) fn is_before_loop(self) -> bool {
        self.graph.state.borrow().loop_start.is_some_and(|start| self.id.index() < start)
    }

    /// Whether a loop is being built, in whose every iteration this is the same.
    pub(in crate::graph) fn is_loop_invariant(self) -> bool {
        let state = self.graph.state.borrow();
        state.loop_start.is_some_and(|start| state.horizons[self.id.index()] as usize <= start)
    }
}
