//! A counted loop whose rows never meet, as under `vmap` or in a recurrent layer, runs whole for each block of rows.
//!
//! ```text
//! before   repeat 500 { h = f(h, w) }
//! after    for each block of rows, on a thread of its own { repeat 500 { h[block] = f(h[block], w) } }
//! ```
//!
//! Threads then share a loop whose steps are too short to share, and a block's arrays stay in its thread's cache.
//!
//! | File | Its job |
//! |---|---|
//! | `rows.rs` | Along which dimension each node of the body is cut, and what that costs |
//! | `total.rs` | The carried values that only gather sums over the rows |
//! | `block.rs` | The plan of one block, and the step that runs it |
//!
//! Every node keeps its own meaning on a block, by the rules of `tiling`. A carried value is cut in the same way wherever
//! it is used, so no block needs another's rows. What has no rows, such as the counter, is computed by every block. The
//! blocks' totals are added in order, and the blocks depend on the shapes alone.

mod block;
mod rows;
mod total;

use pjrt_core::Result;
use rows::Rows;
use rustc_hash::FxHashMap;
use total::Total;

use crate::config::Config;
use crate::graph::node::{Block, Graph, Kind, NodeId, Program};
use crate::graph::rewrites::sunk_producer::has_partial_work;
use crate::graph::writer::Writer;
use crate::rewrite::Rewrite;

/// Each try of a cut may walk the whole body, and these keep compiling near-linear.
const MOST_CARRIED: usize = 64;
const MOST_NODES: usize = 1 << 14;

pub(in crate::graph) fn apply(graph: Graph, program: &mut Program, config: &Config) -> Result<Graph> {
    let mut chosen = FxHashMap::default();
    if config.allows(Rewrite::IndependentRows) {
        chosen.extend(graph.ids().filter_map(|id| Some((id, choose(&graph, id, program, config)?))));
    }
    if chosen.is_empty() {
        return Ok(graph);
    }
    let mut used = FxHashMap::<NodeId, Vec<usize>>::default();
    for node in &graph.nodes {
        if let Kind::Result(position) = node.kind {
            used.entry(node.operands[0]).or_default().push(position);
        }
    }

    let mut writer = Writer::default();
    let mut names = Vec::with_capacity(graph.nodes.len());
    let mut results = FxHashMap::default();
    for id in graph.ids() {
        writer.origin = graph.origins[id.index()];
        let node = graph[id].renamed(&names);
        if let (Some((rows, blocks)), Some(used)) = (chosen.get(&id), used.get(&id)) {
            let values = block::add_step(&mut writer, program, config, &node, rows, *blocks, used)?;
            results.extend(used.iter().map(|&position| (id, position)).zip(values));
        }
        let replacement = match node.kind {
            Kind::Result(position) => results.get(&(graph[id].operands[0], position)).copied(),
            _ => None,
        };
        names.push(replacement.unwrap_or_else(|| writer.push(node)));
    }
    let graph = Graph { results: graph.results.iter().map(|result| names[result.index()]).collect(), ..writer.graph };
    Ok(graph.only(&graph.live_nodes(program)))
}

/// The rows and the number of their blocks, if the node is a loop that gains from them.
fn choose(graph: &Graph, id: NodeId, program: &Program, config: &Config) -> Option<(Rows, usize)> {
    let (trips, Block { graph: body, .. }) = program.counted_loop(&graph[id])?;
    let is_plain = body.nodes.iter().all(|node| node.size() > 0 && !matches!(node.kind, Kind::Compound(_)))
        && !has_partial_work(body);
    if !is_plain || body.results.len() > MOST_CARRIED || body.nodes.len() > MOST_NODES {
        return None;
    }
    let is_blank: Vec<bool> = graph[id].operands.iter().map(|&operand| graph.is_blank(operand)).collect();
    // A block takes and gives whole arrays. Tiling fills some with two loops, of which the second has one iteration.
    let is_left_partial = |carried: usize| is_blank[carried] && !is_filled(body, carried, trips);
    if trips < 2 || (0..body.results.len()).any(is_left_partial) {
        return None;
    }
    let users = body.users();
    let totals: Vec<_> = (0..body.results.len()).map(|carried| Total::of(body, &users, carried)).collect();
    // A total may be the largest, and have no rows.
    let rank = |&carried: &usize| {
        let size = body[body.results[carried]].size();
        (size > 1 && totals[carried].is_none(), size)
    };
    let largest = (0..body.results.len()).max_by_key(rank)?;
    let mut best = None;
    let mut most_blocks = 1;
    for dimension in 0..body[body.results[largest]].dims.len() {
        let Some(rows) = Rows::along(body, program, &totals, largest, dimension) else { continue };
        let blocks = config.target.loop_blocks(&rows.query(body, trips, &is_blank));
        // A reduction needs something to combine.
        if blocks > most_blocks && blocks < rows.fewest_terms {
            best = Some((rows, blocks));
            most_blocks = blocks;
        }
    }
    best
}

/// Whether the slices that a loop writes into a blank array add up to all of it.
fn is_filled(body: &Graph, carried: usize, trips: u64) -> bool {
    let next = &body[body.results[carried]];
    matches!(next.kind, Kind::Update(_))
        && trips.saturating_mul(body[next.operands[1]].size() as u64) == next.size() as u64
}
