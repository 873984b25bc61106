//! Equal pieces of a concatenation can be written by one kernel, which then shares the work for them.

use crate::graph::{Graph, Kind, NodeId};

/// Per node, whether it and the update before it fill new memory with pieces of one shape, side by side.
pub fn next_pieces(graph: &Graph, users: &[u32]) -> Vec<bool> {
    // Per update of new memory, the dimension along which its piece follows the one before, if it does.
    let (mut is_new, mut along) = (vec![false; graph.nodes.len()], vec![None; graph.nodes.len()]);
    for id in graph.ids() {
        let &[base, _] = &graph[id].operands[..] else { continue };
        if !matches!(graph[id].kind, Kind::Update(_)) || users[base.index()] > 1 {
            continue;
        }
        is_new[id.index()] = is_new[base.index()] || graph[base].kind == Kind::Uninit;
        // Pieces that all move one way cannot overlap.
        let keeps_on =
            |&dimension: &usize| is_new[base.index()] && along[base.index()].is_none_or(|own| own == dimension);
        along[id.index()] = follows(graph, base, id).filter(keeps_on);
    }
    along.iter().map(Option::is_some).collect()
}

fn follows(graph: &Graph, first: NodeId, second: NodeId) -> Option<usize> {
    let (Kind::Update(one), Kind::Update(other)) = (&graph[first].kind, &graph[second].kind) else { return None };
    let [dims, other_dims] = [first, second].map(|update| &graph[graph[update].operands[1]].dims);
    (dims == other_dims).then(|| one.0.iter().zip(&other.0).position(|(a, b)| a.range(dims).1 < b.range(dims).0))?
}
