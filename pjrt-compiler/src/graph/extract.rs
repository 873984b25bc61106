//! Cuts a finished scope out of the builder: drops dead nodes, finds captures, and fixes the order of work.

use rustc_hash::FxHashMap;

use super::builder::State;
use super::{Graph, Kind, Node, NodeId};

struct Extraction<'a> {
    state: &'a State,
    start: usize,
    parameters: usize,
    graph: Graph,
    captured: Vec<NodeId>,
    placed: FxHashMap<NodeId, NodeId>,
}

impl State {
    /// Removes the nodes from `start` on, and returns the graph that computes `results` from them. What it needs of
    /// earlier nodes becomes further parameters, which are returned too.
    pub(super) fn extract(&mut self, start: usize, parameters: usize, results: &[NodeId]) -> (Graph, Vec<NodeId>) {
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

        let mut extraction = Extraction {
            state: self,
            start,
            parameters,
            graph: Graph::default(),
            captured: Vec::new(),
            placed: FxHashMap::default(),
        };
        for id in (start..self.nodes.len()).filter(|&index| live[index - start]).map(|index| NodeId(index as u32)) {
            if !self.waits_until_needed(&self.nodes[id.index()]) {
                extraction.place(id);
            }
        }
        extraction.graph.results = results.iter().map(|&result| extraction.place(result)).collect();
        let Extraction { graph, captured, .. } = extraction;

        if start > 0 {
            for node in self.nodes.drain(start..) {
                self.shared.remove(&node);
            }
        } else {
            self.nodes.clear();
            self.shared.clear();
        }
        self.origins.truncate(start);
        (graph, captured)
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
            if id.index() < self.start && !is_free_to_repeat(node) {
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
        self.placed.insert(id, NodeId(self.graph.nodes.len() as u32));
        self.graph.nodes.push(node);
        self.graph.origins.push(self.state.origins[id.index()]);
    }
}

/// Whether a nested graph does better to make this node again than to read it from memory.
fn is_free_to_repeat(node: &Node) -> bool {
    match &node.kind {
        Kind::Splat(_) | Kind::Iota(_) | Kind::Constant(_) | Kind::Ids => true,
        Kind::View(map) => map.is_static(),
        _ => false,
    }
}
