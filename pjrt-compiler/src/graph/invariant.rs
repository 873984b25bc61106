//! Finds the work in a loop that is the same on every trip, so that it can be done once before it.

use super::builder::State;
use super::{Kind, Node, NodeId, Value};
use crate::plan::Op;

/// What is moved out stays in memory for the whole loop.
const MOST_ELEMENTS: usize = 1 << 22;
/// An array of this size may be larger than all that it is made of.
const FEW_ELEMENTS: usize = 1024;

impl State {
    /// The number of leading nodes that hold all that `node`, the next one, depends on and that can change.
    pub(super) fn horizon_of(&self, node: &Node) -> u32 {
        match node.kind {
            Kind::Parameter(_) | Kind::Uninit | Kind::Update(_) | Kind::Compound(_) => self.nodes.len() as u32 + 1,
            _ => node.operands.iter().map(|operand| self.horizons[operand.index()]).max().unwrap_or(0),
        }
    }

    /// Per node of the loop from `start` on, whether to move it out. A node's operands go with it.
    pub(super) fn hoisted(&self, start: usize, live: &[bool]) -> Vec<bool> {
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
                Kind::Reduce(_) | Kind::Product { .. } => true,
                _ => false,
            };
            hoisted[inner] |=
                saves_work && node.size() <= MOST_ELEMENTS && is_invariant(NodeId((start + inner) as u32));
            for &operand in &node.operands {
                let source = if hoisted[inner] { operand } else { under_view(operand) };
                // A product's operand would be stored on every trip.
                let is_stored = matches!(node.kind, Kind::Product { .. })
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
    pub(super) fn is_before_loop(self) -> bool {
        self.graph.state.borrow().loop_start.is_some_and(|start| self.id.index() < start)
    }

    /// Whether a loop is being built, on whose every trip this is the same.
    pub(super) fn is_loop_invariant(self) -> bool {
        let state = self.graph.state.borrow();
        state.loop_start.is_some_and(|start| state.horizons[self.id.index()] as usize <= start)
    }
}
