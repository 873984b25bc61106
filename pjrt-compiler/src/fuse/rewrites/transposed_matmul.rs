//! A matmul writes its result straight into the transposition that is its only user.
//!
//! ```text
//! before   t = matmul(x, w);  y[j, i] = kernel t[i, j]
//! after    y[j, i] = matmul(x, w)
//! ```
//!
//! This needs a target whose matmuls write with any strides. It is safe because the view names each element of the
//! result exactly once, so the new strides stay inside `y` and fill it, and because nothing else reads `t`.

use rustc_hash::FxHashMap;

use crate::graph::{Graph, Kind, Node, NodeId, dense_strides};

/// Matmuls, each with the transposition that it writes.
///
/// A transposition is worth writing if it must be in memory anyway, which `is_stored` tells, or if an element-wise op
/// would read it along rows of `efficient_row` elements or more.
pub fn find(
    graph: &Graph,
    users: &[u32],
    is_stored: impl Fn(NodeId) -> bool,
    efficient_row: usize,
) -> FxHashMap<NodeId, NodeId> {
    let mut is_wanted: Vec<bool> = graph.ids().map(&is_stored).collect();
    for node in &graph.nodes {
        if matches!(node.kind, Kind::Apply(_)) && node.dims.last().is_some_and(|&row| row >= efficient_row) {
            for operand in &node.operands {
                is_wanted[operand.index()] = true;
            }
        }
    }

    let mut found = FxHashMap::default();
    for view in graph.ids().filter(|id| is_wanted[id.index()]) {
        if let Some(matmul) = transposed_matmul(graph, &graph[view])
            && users[matmul.index()] == 1
            && !is_stored(matmul)
        {
            found.insert(matmul, view);
        }
    }
    // Another matmul reads through a view, so it expects the view's source in its own layout.
    for node in graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Matmul { .. })) {
        for &operand in &node.operands {
            found.remove(&graph.strided_source(operand).0);
        }
    }
    found
}

/// The matmul whose dimensions `view` permutes, if it does.
fn transposed_matmul(graph: &Graph, view: &Node) -> Option<NodeId> {
    let Kind::View(map) = &view.kind else { return None };
    let source = &graph[view.operands[0]];
    let permutes = matches!(source.kind, Kind::Matmul { .. })
        && source.size() == view.size()
        && map.0.iter().all(|coordinate| coordinate.axes.len() <= 1)
        && map.linear(&source.dims).covers_once(&view.dims, source.size())
        && !map.keeps_order(&source.dims, &view.dims);
    permutes.then_some(view.operands[0])
}

/// The stride in `view`, a transposition, of each dimension of its source.
pub fn strides_through(view: &Node) -> Vec<i64> {
    let Kind::View(map) = &view.kind else { unreachable!("a matmul writes through views only") };
    let strides = dense_strides(&view.dims);
    map.0.iter().map(|coordinate| coordinate.axes.first().map_or(0, |&(axis, _)| strides[axis])).collect()
}
