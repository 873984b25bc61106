//! One kernel writes several equal pieces of a concatenation, and shares the work for them.
//!
//! ```text
//! before   y[i, 0] = kernel f(x[i]);  y[i, 1] = kernel g(x[i])
//! after    y[i, 0], y[i, 1] = kernel f(x[i]), g(x[i])
//! ```
//!
//! The order of the stores is lost, which is safe because the pieces do not overlap: each lies wholly beyond the one
//! before, along one dimension. They fill new memory, and no other node sees the array between two of them.

use crate::graph::{Graph, Kind, NodeId};

/// Per node, whether it is an update that can share a kernel with the update before it.
pub fn find(graph: &Graph, users: &[u32]) -> Vec<bool> {
    let mut fills_new_memory = vec![false; graph.nodes.len()];
    // The dimension along which an update's piece follows the piece before, if it does.
    let mut directions = vec![None; graph.nodes.len()];
    for id in graph.ids() {
        let (Kind::Update(_), &[base, _]) = (&graph[id].kind, &graph[id].operands[..]) else { continue };
        if users[base.index()] > 1 {
            continue;
        }
        fills_new_memory[id.index()] = fills_new_memory[base.index()] || graph[base].kind == Kind::Uninit;
        if fills_new_memory[base.index()] {
            let direction = direction(graph, base, id);
            if directions[base.index()].is_none() || directions[base.index()] == direction {
                directions[id.index()] = direction;
            }
        }
    }
    directions.iter().map(Option::is_some).collect()
}

/// The dimension along which the piece of `second` lies wholly beyond an equally shaped piece of `first`.
fn direction(graph: &Graph, first: NodeId, second: NodeId) -> Option<usize> {
    let (Kind::Update(earlier), Kind::Update(later)) = (&graph[first].kind, &graph[second].kind) else { return None };
    let dims = &graph[graph[first].operands[1]].dims;
    if *dims != graph[graph[second].operands[1]].dims {
        return None;
    }
    earlier.0.iter().zip(&later.0).position(|(earlier, later)| earlier.range(dims).1 < later.range(dims).0)
}
