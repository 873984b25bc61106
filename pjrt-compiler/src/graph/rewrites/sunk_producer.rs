//! An array of which a counted loop reads little is not made before the loop: each iteration computes what it reads.
//!
//! ```text
//! before   t = reshape(transpose(x));  for i in 0..10 { y[i] = t[row[i]] }
//! after    for i in 0..10 { y[i] = reshape(transpose(x))[row[i]] }
//! ```
//!
//! Only element-wise ops and data movement go into the loop, so every element has the same bits. The new body is fused to
//! see what it would really compute, and is kept only if all its iterations add less work than making the array takes.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::fuse;
use crate::graph::assembly::{Assemblies, assemblies};
use crate::graph::node::{Block, CompoundKind, Graph, Kind, Node, NodeId, Program, Trips};
use crate::plan::ExprKind;
use crate::rewrite::Rewrite;

/// A smaller array is quick to make whole.
const LEAST_ELEMENTS: usize = 1 << 14;
/// All iterations together must read no more than one in this many of its elements.
const LEAST_SAVING: usize = 8;
const MOST_NODES: usize = 256;

pub(in crate::graph) fn apply(mut graph: Graph, program: &mut Program, config: &Config) -> Graph {
    let loops: Vec<NodeId> = graph.ids().filter(|&id| program.counted_loop(&graph[id]).is_some()).collect();
    if loops.is_empty() || !config.allows(Rewrite::SunkProducer) {
        return graph;
    }
    let assemblies = assemblies(&graph);
    let users = graph.users();
    let mut has_changed = false;
    for id in loops {
        let outer = Outer { graph: &graph, assemblies: &assemblies, users: &users };
        let Some(Sunk { body, operands, count }) = outer.sunk_into(id, program, config) else { continue };
        let Kind::Compound(index) = graph[id].kind else { unreachable!("a loop") };
        let results = program.compounds[index].results.clone();
        let body = Block { graph: body, captures: results.len()..operands.len() };
        let compound = program.new_compound(CompoundKind::Loop { trips: Trips::Known(count), body }, results);
        let node = &mut graph.nodes[id.index()];
        node.kind = Kind::Compound(program.add_compound(compound));
        node.operands = operands.into();
        has_changed = true;
    }
    if has_changed { graph.only(&graph.live_nodes(program)) } else { graph }
}

/// The graph around the loops.
struct Outer<'a> {
    graph: &'a Graph,
    assemblies: &'a Assemblies,
    users: &'a [u32],
}

/// A loop with its producers inside.
struct Sunk {
    body: Graph,
    operands: Vec<NodeId>,
    count: u64,
}

impl Outer<'_> {
    fn sunk_into(&self, id: NodeId, program: &Program, config: &Config) -> Option<Sunk> {
        let (count, body) = program.counted_loop(&self.graph[id])?;
        let captured = &self.graph[id].operands[body.captures.clone()];
        let carried = &self.graph[id].operands[..body.graph.results.len()];
        if !captured.iter().any(|&array| self.takes_work(array)) {
            return None;
        }
        let mut arrays = Vec::new();
        for (node, read) in body.graph.nodes.iter().zip(elements_read(&body.graph)) {
            if let Kind::Parameter(index) = node.kind
                && let Some(&array) = index.checked_sub(carried.len()).map(|capture| &captured[capture])
                && self.takes_work(array)
                && read.saturating_mul(count as usize) <= node.size() / LEAST_SAVING
            {
                arrays.push(array);
            }
        }
        let producers = self.producers(&arrays)?;
        let inner_uses = |array: NodeId| {
            let operands = producers.iter().flat_map(|&producer| &self.graph[producer].operands);
            operands.chain(captured).filter(|&&operand| operand == array).count()
        };
        if arrays.is_empty() || arrays.iter().any(|&array| inner_uses(array) < self.users[array.index()] as usize) {
            return None;
        }

        let (new_body, operands) = self.with_producers(&body.graph, carried, captured, &producers);
        let new_body = new_body.only(&new_body.live_nodes(program));
        let access = f64::from(config.target.costs().cached_access);
        let mut saved: f64 = arrays.iter().map(|&array| self.graph[array].size() as f64 * 2.0 * access).sum();
        for &producer in &producers {
            if let Kind::Apply(op) = self.graph[producer].kind {
                saved += self.graph[producer].size() as f64 * f64::from(op.cost());
            }
        }
        let added = work(&new_body, program, config) - work(&body.graph, program, config);
        (added * count as f64 <= saved).then_some(Sunk { body: new_body, operands, count })
    }

    /// Whether an array can go into a loop, and is not just another one in a new shape.
    fn takes_work(&self, mut id: NodeId) -> bool {
        while self.graph[id].kind == Kind::Reshape {
            id = self.graph[id].operands[0];
        }
        self.can_sink(id)
    }

    fn can_sink(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        let is_plain = matches!(node.kind, Kind::Apply(_) | Kind::View(_) | Kind::Reshape);
        node.size() >= LEAST_ELEMENTS && (is_plain || self.assemblies.contains_key(&id))
    }

    /// The nodes that make `arrays`, as far as they can go into a loop. `None` if they are too many.
    fn producers(&self, arrays: &[NodeId]) -> Option<BTreeSet<NodeId>> {
        let mut producers = BTreeSet::new();
        let mut pending = arrays.to_vec();
        while let Some(id) = pending.pop() {
            if !producers.insert(id) {
                continue;
            }
            if producers.len() > MOST_NODES {
                return None;
            }
            let node = &self.graph[id];
            for (position, &operand) in node.operands.iter().enumerate() {
                let is_link = position == 0 && matches!(node.kind, Kind::Update(_));
                if is_link || self.can_sink(operand) || self.graph[operand].is_free_to_repeat() {
                    pending.push(operand);
                }
            }
        }
        Some(producers)
    }

    /// The `body` after copies of the `producers`, and the operands of its loop.
    fn with_producers(
        &self,
        body: &Graph,
        carried: &[NodeId],
        captured: &[NodeId],
        producers: &BTreeSet<NodeId>,
    ) -> (Graph, Vec<NodeId>) {
        let mut graph = Graph::default();
        let mut operands = carried.to_vec();
        let mut outer_names = FxHashMap::<NodeId, NodeId>::default();
        let sources = producers.iter().flat_map(|&producer| &self.graph[producer].operands);
        for &id in captured.iter().chain(sources) {
            if !producers.contains(&id) && !outer_names.contains_key(&id) {
                let kind = Kind::Parameter(operands.len());
                let parameter = Node { kind, operands: Default::default(), ..self.graph[id].clone() };
                outer_names.insert(id, graph.push(parameter, self.graph.origins[id.index()]));
                operands.push(id);
            }
        }
        for &id in producers {
            let operands = self.graph[id].operands.iter().map(|operand| outer_names[operand]).collect();
            let copy = graph.push(Node { operands, ..self.graph[id].clone() }, self.graph.origins[id.index()]);
            outer_names.insert(id, copy);
        }
        let mut names = Vec::with_capacity(body.nodes.len());
        for id in body.ids() {
            names.push(match body[id].kind {
                Kind::Parameter(index) if index >= carried.len() => outer_names[&captured[index - carried.len()]],
                _ => graph.push(body[id].renamed(&names), body.origins[id.index()]),
            });
        }
        graph.results = body.results.iter().map(|result| names[result.index()]).collect();
        (graph, operands)
    }
}

/// Whether a body has a large node of which fusion will compute little, so that its sizes say nothing of its work.
pub(super) fn has_partial_work(body: &Graph) -> bool {
    body.nodes.iter().zip(elements_read(body)).any(|(node, read)| {
        let is_computed = matches!(node.kind, Kind::Apply(_) | Kind::Update(_));
        is_computed && node.size() >= LEAST_ELEMENTS && read <= node.size() / LEAST_SAVING
    })
}

/// Per node, the most elements that one of its users reads.
fn elements_read(body: &Graph) -> Vec<usize> {
    let mut read = vec![0; body.nodes.len()];
    for result in &body.results {
        read[result.index()] = usize::MAX;
    }
    for id in body.ids().rev() {
        let node = &body[id];
        let wanted = match node.kind {
            Kind::Apply(_) | Kind::View(_) | Kind::Reshape => read[id.index()].min(node.size()),
            _ => usize::MAX,
        };
        for &operand in &node.operands {
            // A step reads all that lies under a view.
            let source = if let Kind::Matmul { .. } = node.kind { body.strided_source(operand).0 } else { operand };
            read[source.index()] = read[source.index()].max(wanted);
        }
    }
    read
}

/// Of the kernels of one iteration, in additions.
fn work(body: &Graph, program: &Program, config: &Config) -> f64 {
    let costs = config.target.costs();
    let mut work = 0.0;
    for fused in fuse::fuse(body, program, config).kernels.iter().flatten() {
        let kernel = &fused.kernel;
        work += f64::from(costs.kernel_start);
        work += kernel.points() as f64 * kernel.stores.len() as f64 * f64::from(costs.cached_access);
        for expr in &kernel.exprs {
            let axes = (0..kernel.extents.len()).filter(|&axis| expr.axes.contains(axis));
            let cost = match expr.kind {
                ExprKind::Apply(op, _) => f64::from(op.cost()),
                ExprKind::Load(_) => f64::from(costs.cached_access),
                _ => 1.0,
            };
            work += axes.fold(cost, |work, axis| work * kernel.extents[axis] as f64);
        }
    }
    work
}
