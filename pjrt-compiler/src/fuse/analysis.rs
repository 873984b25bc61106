//! What fusion knows of each node before it starts: who needs it in memory, and what it costs to recompute.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pieces::next_pieces;
use crate::Target;
use crate::branches::continued_operand;
use crate::graph::{CompoundKind, Coordinate, Graph, IndexMap, Kind, NodeId, Program};

/// How many nodes are searched for a read of the array that an update writes.
const HAZARD_SEARCH_NODES: usize = 256;
/// A product can write rows of this length as well as any others.
const LONG_ROW: usize = 16;

pub struct Analysis {
    /// The first node at which each one must be in memory, if any.
    pub needed_at: Vec<Option<NodeId>>,
    /// Whether the node, if stored, has its operand's bytes in their order.
    pub shares_operand: Vec<bool>,
    /// See [`next_pieces`].
    pub is_next_piece: Vec<bool>,
    /// Pieces of updates that are stored first, since they read what the update overwrites.
    pub set_aside: FxHashSet<NodeId>,
    /// Products, each with the transposition that it writes.
    pub written_through: FxHashMap<NodeId, NodeId>,
    /// Of computing one element from what is in memory.
    pub cost: Vec<f32>,
    /// [`Target::memory_cost`].
    pub memory_cost: f32,
    /// The first node that writes over each one in place, if any.
    overwritten_at: Vec<Option<NodeId>>,
}

/// The array under any static view, and the view's position in it.
pub fn strided_source(graph: &Graph, id: NodeId) -> (NodeId, Coordinate) {
    let node = &graph[id];
    match &node.kind {
        Kind::View(map) if map.is_static() => (node.operands[0], map.linear(&graph[node.operands[0]].dims)),
        _ => (id, IndexMap::identity(node.dims.len()).without_unit_axes(&node.dims).linear(&node.dims)),
    }
}

impl Analysis {
    pub fn of(graph: &Graph, program: &Program, target: &Target) -> Self {
        let count = graph.nodes.len();
        let users = users(graph);
        let mut analysis = Self {
            needed_at: vec![None; count],
            shares_operand: graph.ids().map(|id| shares_operand(graph, id)).collect(),
            is_next_piece: next_pieces(graph, &users),
            set_aside: FxHashSet::default(),
            written_through: FxHashMap::default(),
            cost: Vec::with_capacity(count),
            memory_cost: target.memory_cost,
            overwritten_at: vec![None; count],
        };
        graph.results.iter().for_each(|&result| analysis.need(result, NodeId(count as u32)));
        graph.ids().rev().for_each(|id| analysis.note_needs(graph, program, id));
        if !target.plain_products {
            analysis.find_transposed_products(graph, &users);
        }
        graph.ids().for_each(|id| analysis.cost.push(analysis.cost_of(graph, id)));
        analysis
    }

    pub fn need(&mut self, id: NodeId, at: NodeId) {
        let needed = &mut self.needed_at[id.index()];
        *needed = Some(needed.map_or(at, |earlier| earlier.min(at)));
    }

    fn note_needs(&mut self, graph: &Graph, program: &Program, id: NodeId) {
        let node = &graph[id];
        let updated = match &node.kind {
            Kind::Update(map) => {
                self.need(node.operands[0], id);
                if reads_elsewhere(graph, node.operands[1], node.operands[0], map) {
                    self.need(node.operands[1], id);
                    self.set_aside.insert(node.operands[1]);
                }
                1
            }
            Kind::Product { .. } => {
                node.operands[..2].iter().for_each(|&operand| self.need(strided_source(graph, operand).0, id));
                node.operands[2..].iter().for_each(|&start| self.need(start, id));
                0
            }
            Kind::Compound(index) => {
                node.operands.iter().for_each(|&operand| self.need(operand, id));
                let compound = &program.compounds[*index];
                if let CompoundKind::Case { branches } = &compound.kind {
                    let continued = (0..compound.results.len()).filter_map(|i| continued_operand(branches, program, i));
                    continued.for_each(|operand| self.overwritten_at[node.operands[operand].index()] = Some(id));
                }
                compound.updated_operands()
            }
            _ => 0,
        };
        node.operands[..updated].iter().for_each(|operand| self.overwritten_at[operand.index()] = Some(id));
        if let Some(at) = self.needed_at[id.index()].filter(|_| self.shares_operand[id.index()]) {
            self.need(node.operands[0], at);
        }
    }

    fn find_transposed_products(&mut self, graph: &Graph, users: &[u32]) {
        // An element-wise user would read across the result's rows.
        let mut is_wanted: Vec<bool> = self.needed_at.iter().map(Option::is_some).collect();
        for node in graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Apply(_))) {
            node.operands.iter().for_each(|operand| is_wanted[operand.index()] |= node.dims.last() >= Some(&LONG_ROW));
        }
        for id in graph.ids().filter(|id| is_wanted[id.index()] && !self.shares_operand[id.index()]) {
            let Kind::View(map) = &graph[id].kind else { continue };
            let (source, product) = (graph[id].operands[0], &graph[graph[id].operands[0]]);
            let only_user = users[source.index()] == 1 && self.needed_at[source.index()].is_none();
            let permutes = product.size() == graph[id].size()
                && map.0.iter().all(|coordinate| coordinate.axes.len() <= 1)
                && map.linear(&product.dims).covers_once(&graph[id].dims, product.size());
            if matches!(product.kind, Kind::Product { .. }) && only_user && permutes {
                self.written_through.insert(source, id);
            }
        }
        // Another product would read the source in its own layout.
        for node in graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Product { .. })) {
            for &operand in &node.operands {
                self.written_through.remove(&strided_source(graph, operand).0);
            }
        }
    }

    pub fn is_written_through(&self, graph: &Graph, id: NodeId) -> bool {
        graph[id].operands.first().is_some_and(|source| self.written_through.get(source) == Some(&id))
    }

    /// Whether `id` is a small part of an array that is updated in place between `id` and `reader`. Reading it that
    /// late would force a copy of the whole array.
    pub fn is_overwritten_before(&self, graph: &Graph, id: NodeId, reader: NodeId) -> bool {
        graph[id].operands.first().is_some_and(|&source| {
            graph[id].size() < graph[source].size()
                && self.overwritten_at[source.index()].is_some_and(|at| id < at && at < reader)
        })
    }

    fn cost_of(&self, graph: &Graph, id: NodeId) -> f32 {
        let node = &graph[id];
        let operand =
            |id: &NodeId| if self.needed_at[id.index()].is_some() { self.memory_cost } else { self.cost[id.index()] };
        let cost = match &node.kind {
            Kind::Splat(_) => 0.0,
            Kind::Iota(_) => 1.0,
            Kind::Apply(op) => {
                let distinct = node.operands.iter().enumerate().filter(|&(i, id)| !node.operands[..i].contains(id));
                op.cost() as f32 + distinct.map(|(_, id)| operand(id)).sum::<f32>()
            }
            Kind::View(_) | Kind::Reshape => {
                let share = (graph[node.operands[0]].size() as f32 / node.size().max(1) as f32).min(1.0);
                operand(&node.operands[0]) * share + node.operands[1..].iter().map(operand).sum::<f32>()
            }
            _ => self.memory_cost,
        };
        cost.min(1e6)
    }
}

/// How often each node is an operand or a result.
fn users(graph: &Graph) -> Vec<u32> {
    let mut users = vec![0; graph.nodes.len()];
    graph.nodes.iter().flat_map(|node| &node.operands).chain(&graph.results).for_each(|id| users[id.index()] += 1);
    users
}

fn shares_operand(graph: &Graph, id: NodeId) -> bool {
    match &graph[id].kind {
        Kind::Reshape => true,
        Kind::View(map) => map.keeps_order(&graph[graph[id].operands[0]].dims, &graph[id].dims),
        _ => false,
    }
}

/// Whether computing `piece` may read `base` at other places than the `written` ones. Such a piece is stored first,
/// which is cheaper than the copy of `base` that would otherwise protect it.
fn reads_elsewhere(graph: &Graph, piece: NodeId, base: NodeId, written: &IndexMap) -> bool {
    if matches!(graph[base].kind, Kind::Uninit | Kind::Copy) {
        return false;
    }
    let is_written_part = |map: &IndexMap| map.is_static() && map == written;
    let (mut stack, mut seen) = (vec![(piece, true)], FxHashSet::default());
    while let Some((id, in_step)) = stack.pop() {
        if id == base || seen.len() > HAZARD_SEARCH_NODES {
            return true;
        }
        let node = &graph[id];
        match &node.kind {
            _ if id < base || !seen.insert((id, in_step)) => {}
            Kind::View(map) if in_step && node.operands[0] == base && is_written_part(map) => {}
            Kind::Apply(_) => stack.extend(node.operands.iter().map(|&operand| (operand, in_step))),
            Kind::View(_) | Kind::Reshape | Kind::Reduce(_) => {
                stack.extend(node.operands.iter().map(|&operand| (operand, false)))
            }
            _ => {}
        }
    }
    false
}
