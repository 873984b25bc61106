//! What fusion knows of each node before it starts: who needs it in memory, and what it costs to recompute.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rewrites::{joined_pieces, transposed_matmul};
use crate::config::Config;
use crate::graph::assembly::{Assemblies, assemblies};
use crate::graph::rewrites::branch_in_place;
use crate::graph::{CompoundKind, Graph, Kind, NodeId, OperandInMemory, Program, reads_elsewhere};
use crate::rewrite::Rewrite;
use crate::target::MatmulLayout;

/// An array that is computed from this many windows of larger ones is stored before it is transposed.
const STENCIL_WINDOWS: usize = 8;
/// How many nodes are searched for those windows.
const STENCIL_SEARCH_NODES: usize = 256;

pub struct Analysis {
    pub users: Vec<u32>,
    /// The first node at which each one must be in memory, if any.
    pub needed_at: Vec<Option<NodeId>>,
    /// The last such node.
    pub last_needed_at: Vec<NodeId>,
    /// See [`Graph::data_bytes`].
    pub data_bytes: usize,
    /// Whether the node, if stored, has its operand's bytes in their order.
    pub shares_operand: Vec<bool>,
    /// The concatenations and padded arrays whose pieces a kernel may read instead.
    pub assemblies: Assemblies,
    /// See [`joined_pieces`].
    pub is_next_piece: Vec<bool>,
    /// Pieces of updates that are stored first, since they read what the update overwrites.
    pub set_aside: FxHashSet<NodeId>,
    /// Matmuls, each with the transposition that it writes.
    pub written_through: FxHashMap<NodeId, NodeId>,
    /// Of computing one element from what is in memory.
    pub cost: Vec<f32>,
    /// Of loading an element.
    memory_cost: f32,
    /// The first node that writes over each one in place, if any.
    overwritten_at: Vec<Option<NodeId>>,
}

impl Analysis {
    pub fn of(graph: &Graph, program: &Program, config: &Config) -> Self {
        let count = graph.nodes.len();
        let users = graph.users();
        let joins_pieces = config.allows(Rewrite::JoinedPieces);
        let fuses_pieces = config.allows(Rewrite::FusedConcatenation);
        let mut analysis = Self {
            needed_at: vec![None; count],
            last_needed_at: graph.ids().collect(),
            data_bytes: graph.data_bytes(),
            shares_operand: graph.ids().map(|id| shares_operand(graph, id)).collect(),
            assemblies: if fuses_pieces { assemblies(graph) } else { Assemblies::default() },
            is_next_piece: if joins_pieces { joined_pieces::find(graph, &users) } else { vec![false; count] },
            set_aside: FxHashSet::default(),
            written_through: FxHashMap::default(),
            cost: Vec::with_capacity(count),
            memory_cost: config.target.costs().cached_access,
            overwritten_at: vec![None; count],
            users,
        };
        for &result in &graph.results {
            analysis.need(result, NodeId(count as u32));
        }
        for id in graph.ids().rev() {
            analysis.note_needs(graph, program, config, id);
        }
        if let MatmulLayout::Strided { efficient_row } = config.target.matmul_layout()
            && config.allows(Rewrite::TransposedMatmul)
        {
            let is_stored = |id: NodeId| analysis.needed_at[id.index()].is_some();
            analysis.written_through = transposed_matmul::find(graph, &analysis.users, is_stored, efficient_row);
        }
        for id in graph.ids() {
            analysis.cost.push(analysis.cost_of(graph, id));
        }
        analysis
    }

    pub fn need(&mut self, id: NodeId, at: NodeId) {
        let needed = &mut self.needed_at[id.index()];
        *needed = Some(needed.map_or(at, |earlier| earlier.min(at)));
        self.last_needed_at[id.index()] = self.last_needed_at[id.index()].max(at);
    }

    fn note_needs(&mut self, graph: &Graph, program: &Program, config: &Config, id: NodeId) {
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
            Kind::Matmul { .. } => {
                for &operand in &node.operands {
                    let OperandInMemory { source, distance, .. } = graph.operand_in_memory(operand);
                    self.need(source, id);
                    if let Some(distance) = distance {
                        self.need(distance, id);
                    }
                }
                0
            }
            Kind::Compound(index) => {
                node.operands.iter().for_each(|&operand| self.need(operand, id));
                let compound = &program.compounds[*index];
                if let CompoundKind::Case { branches } = &compound.kind {
                    for result in 0..compound.results.len() {
                        if let Some(operand) = branch_in_place::advice(config, branches, program, result) {
                            self.overwritten_at[node.operands[operand].index()] = Some(id);
                        }
                    }
                }
                compound.updated_operands()
            }
            _ => 0,
        };
        node.operands[..updated].iter().for_each(|operand| self.overwritten_at[operand.index()] = Some(id));
        let is_strided = config.target.matmul_layout() != MatmulLayout::Blas;
        if is_strided && self.needed_at[id.index()].is_some() && transposes_a_stencil(graph, id) {
            self.need(node.operands[0], id);
        }
        // The same for a mean over the pixels, which would also keep neighbouring results from sharing their loads.
        if is_strided && matches!(node.kind, Kind::Reduce(_)) && transposes_a_stencil(graph, node.operands[0]) {
            self.need(graph.strided_source(node.operands[0]).0, id);
        }
        if let Some(at) = self.needed_at[id.index()].filter(|_| self.shares_operand[id.index()]) {
            self.need(node.operands[0], at);
        }
    }

    pub fn is_written_through(&self, graph: &Graph, id: NodeId) -> bool {
        graph[id].operands.first().is_some_and(|source| self.written_through.get(source) == Some(&id))
    }

    /// Whether `id` is a small part of an array that is updated in place between `id` and `reader`. Reading it that
    /// late would force a copy of the whole array.
    pub fn is_overwritten_before(&self, graph: &Graph, id: NodeId, reader: NodeId) -> bool {
        let Some(&source) = graph[id].operands.first() else { return false };
        let memory = if self.shares_operand[source.index()] { graph[source].operands[0] } else { source };
        let is_between = |array: NodeId| self.overwritten_at[array.index()].is_some_and(|at| id < at && at < reader);
        graph[id].size() < graph[source].size() && (is_between(source) || is_between(memory))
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

fn shares_operand(graph: &Graph, id: NodeId) -> bool {
    match &graph[id].kind {
        Kind::Reshape => true,
        Kind::View(map) => map.keeps_order(&graph[graph[id].operands[0]].dims, &graph[id].dims),
        _ => false,
    }
}

/// Whether a node moves the last dimension of an array that is computed from many windows, as a depthwise convolution
/// is. One kernel for both would read every window, or store every result, a lane at a time.
fn transposes_a_stencil(graph: &Graph, id: NodeId) -> bool {
    let (source, position) = graph.strided_source(id);
    let node = &graph[id];
    let moves_last = position.axes.last().is_some_and(|&(_, stride)| stride.abs() > 1);
    if !moves_last || node.size() != graph[source].size() {
        return false;
    }
    let mut seen = FxHashSet::default();
    let mut waiting = vec![source];
    let mut windows = 0;
    while let Some(id) = waiting.pop().filter(|_| seen.len() < STENCIL_SEARCH_NODES) {
        let own = &graph[id];
        match &own.kind {
            _ if !seen.insert(id) => {}
            Kind::Apply(_) => waiting.extend(&own.operands),
            Kind::View(map) if map.keeps_order(&graph[own.operands[0]].dims, &own.dims) => {
                waiting.push(own.operands[0])
            }
            Kind::View(_) => windows += usize::from(graph[own.operands[0]].size() > own.size()),
            _ => {}
        }
    }
    windows >= STENCIL_WINDOWS
}
