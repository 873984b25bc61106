//! Nodes that reach outside the program.
//!
//! Tokens carry nothing. Instead each ordered node stays, and keeps its turn among the others, which satisfies any
//! order that tokens can ask for. A loop or a branch with one inside is ordered too.

use super::builder::{Builder, Value};
use super::dims::Dims;
use super::node::{CompoundKind, Graph, Kind, Node, Program, Trips};
use crate::plan::{EffectKind, Scalar};

impl Builder {
    /// Adds an effect that reads `operands` and makes `results`, all of them dense in memory.
    pub fn effect(&self, kind: EffectKind, operands: &[Value], results: Vec<(Scalar, Dims)>) -> Vec<Value<'_>> {
        self.compound(CompoundKind::Effect(kind), operands, results)
    }
}

impl Program {
    /// Whether the node must run even if it is unused, and after the earlier ones of which that is true.
    pub fn is_ordered(&self, node: &Node) -> bool {
        matches!(node.kind, Kind::Compound(index) if self.compounds[index].is_ordered)
    }

    pub fn has_ordered_nodes(&self, graph: &Graph) -> bool {
        graph.nodes.iter().any(|node| self.is_ordered(node))
    }

    pub(super) fn is_ordered_kind(&self, kind: &CompoundKind) -> bool {
        match kind {
            CompoundKind::Effect(kind) => kind.is_ordered(),
            CompoundKind::Loop { trips: Trips::While(condition), .. } if self.has_ordered_nodes(&condition.graph) => {
                true
            }
            CompoundKind::Loop { body, .. } => self.has_ordered_nodes(&body.graph),
            CompoundKind::Case { branches } => branches.iter().any(|branch| self.has_ordered_nodes(&branch.graph)),
            _ => false,
        }
    }
}
