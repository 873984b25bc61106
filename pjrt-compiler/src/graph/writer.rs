//! Writes a new version of a finished graph. Unlike the builder, it neither simplifies nor shares nodes.

use super::index::IndexMap;
use super::node::{Graph, Kind, Node, NodeId, Program};
use crate::plan::{Op, Scalar};

#[derive(Default)]
pub(super) struct Writer {
    pub graph: Graph,
    /// Of the nodes that follow.
    pub origin: u32,
}

impl Writer {
    pub fn add(&mut self, kind: Kind, operands: &[NodeId], scalar: Scalar, dims: &[usize]) -> NodeId {
        self.push(Node { kind, operands: operands.into(), scalar, dims: dims.into() })
    }

    pub fn push(&mut self, node: Node) -> NodeId {
        self.graph.push(node, self.origin)
    }

    pub fn splat(&mut self, scalar: Scalar, bits: u64, dims: &[usize]) -> NodeId {
        self.add(Kind::Splat(bits & scalar.mask()), &[], scalar, dims)
    }

    /// The `operands` are the source and the map's dynamic values.
    pub fn view(&mut self, operands: &[NodeId], map: IndexMap, dims: &[usize]) -> NodeId {
        self.add(Kind::View(map.without_unit_axes(dims)), operands, self.graph[operands[0]].scalar, dims)
    }

    /// Repeats a scalar.
    pub fn spread(&mut self, scalar: NodeId, dims: &[usize]) -> NodeId {
        self.view(&[scalar], IndexMap::default(), dims)
    }

    /// The operands have the same dimensions, and a wide type unless the op only selects.
    pub fn apply(&mut self, op: Op, operands: &[NodeId]) -> NodeId {
        let Node { scalar, dims, .. } = self.graph[operands[operands.len() - 1]].clone();
        self.add(Kind::Apply(op), operands, if op.is_comparison() { Scalar::Pred } else { scalar }, &dims)
    }

    /// An op on an array of integers and a number.
    pub fn with_number(&mut self, op: Op, array: NodeId, number: i64) -> NodeId {
        let Node { scalar, dims, .. } = self.graph[array].clone();
        if op.identity(scalar) == Some(number as u64) {
            return array;
        }
        let number = self.splat(scalar, number as u64, &dims);
        self.apply(op, &[array, number])
    }

    /// Converts between wide types.
    pub fn convert(&mut self, array: NodeId, to: Scalar) -> NodeId {
        let Node { scalar, dims, .. } = self.graph[array].clone();
        if scalar == to { array } else { self.add(Kind::Apply(Op::Convert), &[array], to, &dims) }
    }
}

impl Graph {
    /// Per node, whether a result or an effect needs it.
    pub(super) fn live_nodes(&self, program: &Program) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        for result in &self.results {
            live[result.index()] = true;
        }
        for id in self.ids().rev() {
            live[id.index()] |= program.is_ordered(&self[id]);
            if live[id.index()] {
                for operand in &self[id].operands {
                    live[operand.index()] = true;
                }
            }
        }
        live
    }

    /// The graph of the `kept` nodes, which include all that they use.
    pub(super) fn only(&self, kept: &[bool]) -> Self {
        let mut graph = Self::default();
        let mut names = vec![NodeId(0); self.nodes.len()];
        for id in self.ids().filter(|id| kept[id.index()]) {
            names[id.index()] = graph.push(self[id].renamed(&names), self.origins[id.index()]);
        }
        Self { results: self.results.iter().map(|result| names[result.index()]).collect(), ..graph }
    }
}
