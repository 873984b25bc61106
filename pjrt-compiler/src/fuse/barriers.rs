//! Keeps fusion from putting work off past an `optimization_barrier` when that would keep more memory alive.
//!
//! An inlined node is computed where its user is. A bias gradient `sum(g)` whose only user is the final update of the
//! weights would thus keep every layer's `g` until the end, and undo what `jax.checkpoint` saves.

use crate::graph::{Graph, Kind, NodeId, Program};

/// Per node that needs more temporary memory to be computed than to be stored, the first barrier after it.
pub fn deadlines(graph: &Graph, program: &Program) -> Vec<Option<NodeId>> {
    let mut deadlines = vec![None; graph.nodes.len()];
    let Some(last_barrier) = graph.ids().rfind(|&id| program.is_barrier(&graph[id])) else { return deadlines };

    // The bytes of temporaries that stay alive for as long as a node is neither computed nor dead.
    let mut held = Vec::<usize>::with_capacity(last_barrier.index());
    let mut waiting = Vec::<NodeId>::new();
    for id in graph.ids().take(last_barrier.index() + 1) {
        let node = &graph[id];
        let bytes = match node.kind {
            Kind::Parameter(_) | Kind::Constant(_) | Kind::Splat(_) | Kind::Iota(_) | Kind::Ids => 0,
            Kind::Result(position) if program.is_barrier(&graph[node.operands[0]]) => {
                let operand = graph[node.operands[0]].operands[position];
                let is_computed = matches!(graph[operand].kind, Kind::Apply(_) | Kind::Reduce(_) | Kind::View(_));
                if is_computed { node.bytes() } else { held[operand.index()] }
            }
            Kind::Apply(_) | Kind::Reduce(_) | Kind::View(_) | Kind::Reshape => {
                let mut operands = node.operands.clone();
                operands.dedup();
                operands.iter().fold(0, |sum: usize, operand| sum.saturating_add(held[operand.index()]))
            }
            _ => node.bytes(),
        };
        held.push(bytes);
        // Fusion may yet store what a reduction reads, though it could be computed from the arguments alone.
        if bytes > node.bytes() || matches!(node.kind, Kind::Reduce(_)) {
            waiting.push(id);
        }
        if program.is_barrier(node) {
            for earlier in waiting.drain(..) {
                deadlines[earlier.index()] = Some(id);
            }
        }
    }
    deadlines
}
