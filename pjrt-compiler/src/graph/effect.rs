//! Nodes that reach outside the program.
//!
//! Tokens carry nothing. Instead each ordered node stays, and keeps its turn among the others, which satisfies any
//! order that tokens can ask for. A loop or a branch with one inside is ordered too.

use super::builder::{Builder, Value};
use super::dims::Dims;
use super::node::{Compound, CompoundKind, Graph, Kind, Node, Program};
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

    /// A compound that knows of the effects inside it.
    pub(super) fn new_compound(&self, mut kind: CompoundKind, results: Vec<(Scalar, Dims)>) -> Compound {
        let mut has_effect = matches!(kind, CompoundKind::Effect(_));
        let mut is_ordered = matches!(&kind, CompoundKind::Effect(effect) if effect.is_ordered());
        for node in kind.blocks_mut().into_iter().flat_map(|block| &block.graph.nodes) {
            if let Kind::Compound(index) = node.kind {
                has_effect |= self.compounds[index].has_effect;
                is_ordered |= self.compounds[index].is_ordered;
            }
        }
        Compound { kind, results, is_ordered, has_effect }
    }
}
