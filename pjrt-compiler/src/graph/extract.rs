//! Cuts a finished scope out of the builder: drops dead nodes, finds captures, and fixes the order of work.

use rustc_hash::FxHashMap;

use super::builder::State;
use super::node::{Graph, Kind, Node, NodeId};
use super::rewrites::loop_invariant::{Hoisting, Moved};

pub(super) struct Extracted {
    pub graph: Graph,
    /// What it needs of earlier nodes and moved ones. These are its further parameters.
    pub captured: Vec<NodeId>,
    pub moved: Vec<Moved>,
}

struct Extraction<'a> {
    state: &'a State,
    start: usize,
    /// Per node from `start` on, whether it moves out of the scope.
    hoisted: &'a [bool],
    parameters: usize,
    graph: Graph,
    captured: Vec<NodeId>,
    placed: FxHashMap<NodeId, NodeId>,
}

impl State {
    /// Removes the nodes from `start` on, and returns the graph that computes `results` from them.
    pub(super) fn extract(
        &mut self,
        start: usize,
        parameters: usize,
        results: &[NodeId],
        hoisting: Option<Hoisting>,
    ) -> Extracted {
        let mut live = vec![false; self.nodes.len() - start];
        let mark = |live: &mut [bool], ids: &[NodeId]| {
            ids.iter().filter_map(|id| id.index().checked_sub(start)).for_each(|inner| live[inner] = true);
        };
        mark(&mut live, results);
        for inner in (0..live.len()).rev() {
            live[inner] |= self.program.is_ordered(&self.nodes[start + inner]);
            if live[inner] {
                mark(&mut live, &self.nodes[start + inner].operands);
            }
        }

        let hoisted = hoisting.map_or_else(|| vec![false; live.len()], |hoisting| self.hoisted(start, &live, hoisting));
        let mut extraction = Extraction {
            state: self,
            hoisted: &hoisted,
            start,
            parameters,
            graph: Graph::default(),
            captured: Vec::new(),
            placed: FxHashMap::default(),
        };
        for id in (start..self.nodes.len()).filter(|&index| live[index - start]).map(|index| NodeId(index as u32)) {
            if !hoisted[id.index() - start] && !self.waits_until_needed(&self.nodes[id.index()]) {
                extraction.place(id);
            }
        }
        extraction.graph.results = results.iter().map(|&result| extraction.place(result)).collect();
        let Extraction { graph, captured, .. } = extraction;

        let mut moved = Vec::new();
        if start == 0 {
            self.halos.clear();
            self.sparse_sums.clear();
            self.shared.clear();
            return Extracted { graph, captured, moved };
        }
        let (nodes, origins) = self.remove_from(start);
        for (inner, (node, origin)) in nodes.into_iter().zip(origins).enumerate() {
            if hoisted[inner] {
                moved.push(Moved { id: NodeId((start + inner) as u32), node, origin });
            }
        }
        Extracted { graph, captured, moved }
    }

    /// Writes in place run as late as they can, so that the old contents have no readers left and need no copy.
    /// What makes memory out of nothing waits too, which keeps the peak low.
    fn waits_until_needed(&self, node: &Node) -> bool {
        match node.kind {
            _ if self.program.is_ordered(node) => false,
            Kind::Update(_) | Kind::Uninit | Kind::Copy | Kind::Splat(_) | Kind::Iota(_) => true,
            Kind::Compound(index) => self.program.compounds[index].updated_operands() > 0,
            Kind::Result(_) => true,
            _ => false,
        }
    }
}

impl Extraction<'_> {
    /// Adds a node after its operands, unless it is there already.
    fn place(&mut self, root: NodeId) -> NodeId {
        let mut stack = vec![(root, 0)];
        while let Some((id, next)) = stack.pop() {
            if self.placed.contains_key(&id) {
                continue;
            }
            let node = &self.state.nodes[id.index()];
            let is_outside = id.index().checked_sub(self.start).is_none_or(|inner| self.hoisted[inner]);
            if is_outside && !node.is_free_to_repeat() {
                let kind = Kind::Parameter(self.parameters + self.captured.len());
                self.captured.push(id);
                self.push(
                    id,
                    Node { kind, operands: Default::default(), scalar: node.scalar, dims: node.dims.clone() },
                );
            } else if let Some(&operand) = node.operands.get(next) {
                stack.extend([(id, next + 1), (operand, 0)]);
            } else {
                let operands = node.operands.iter().map(|operand| self.placed[operand]).collect();
                self.push(id, Node { kind: node.kind.clone(), operands, scalar: node.scalar, dims: node.dims.clone() });
            }
        }
        self.placed[&root]
    }

    fn push(&mut self, id: NodeId, node: Node) {
        self.placed.insert(id, self.graph.push(node, self.state.origins[id.index()]));
    }
}
