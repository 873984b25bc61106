//! A large array between its producer and its consumers is made and used one tile at a time, in a loop.
//!
//! ```text
//! before   d = matmul(p, q);  y[i] = reduce min over j of d[i, j]
//! after    for each tile of rows { d = matmul(p[tile], q);  y[tile] = reduce min d }
//! ```
//!
//! | File | Its job |
//! |---|---|
//! | `cut.rs` | Along which dimensions a node's operands are cut, if the node is |
//! | `sizes.rs` | Which arrays fusion would store, and which of those are worth avoiding |
//! | `region.rs` | The nodes that go into one loop |
//! | `tiles.rs` | Whether that pays, and how large a tile is |
//! | `build.rs` | The loop |
//!
//! Every node keeps its own meaning on a tile, and the tiles cover each cut dimension exactly, so no index leaves its
//! array. A reduction or a matmul that sums along the cut adds up its tiles, which changes only its rounding. The tiles
//! depend on the shapes alone. The new loop's body is tiled in turn, if one dimension was not enough.

mod build;
pub(super) mod cut;
mod region;
mod sizes;
mod tiles;

use cut::Part;
use region::{Region, Source};
use rustc_hash::FxHashSet;
use sizes::{FEWEST_TILES, History, Sizes};
use tiles::Tiles;

use crate::config::Config;
use crate::graph::builder::Value;
use crate::graph::node::{Graph, Kind, NodeId, Program};
use crate::rewrite::Rewrite;

/// Each attempt walks the nodes between the ends of its region, and each round the whole graph. This bounds the nodes of
/// all walks, and so keeps compiling near-linear where regions overlap.
const MOST_VISITS: usize = 1 << 23;

/// The size from which a temporary is worth avoiding: a few tiles, or less if it outweighs the arguments and results.
pub(in crate::graph) fn large_bytes(entry: &Graph, config: &Config) -> usize {
    let least = config.target.costs().least_tile_bytes.saturating_mul(FEWEST_TILES);
    entry.data_bytes().max(least).min(huge_bytes(config))
}

/// The size from which a temporary is worth avoiding in any program.
pub(in crate::graph) fn huge_bytes(config: &Config) -> usize {
    config.tile_bytes.saturating_mul(FEWEST_TILES)
}

pub(in crate::graph) fn apply(mut graph: Graph, program: &mut Program, config: &Config, large_bytes: usize) -> Graph {
    let has_large =
        graph.nodes.iter().any(|node| node.bytes() >= large_bytes && !matches!(node.kind, Kind::Parameter(_)));
    if !has_large || !config.allows(Rewrite::Tiling) {
        return graph;
    }
    let mut history = History::of(&graph, program, config);
    let mut visits = 0;
    loop {
        visits += graph.nodes.len();
        let sizes = Sizes::new(&graph, program, &history, large_bytes, config.tile_bytes);
        let Round { loops, refused } = Round::choose(&sizes, config, &mut visits);
        if loops.is_empty() {
            return graph;
        }
        for seed in refused {
            history[seed.index()].is_refused = true;
        }
        (graph, history) = build::with_loops(&graph, program, config, &history, &loops);
    }
}

/// What one pass over the graph finds.
#[derive(Default)]
struct Round {
    /// In the order of the graph, and with no node between the ends of two regions.
    loops: Vec<(Region, Tiles)>,
    /// The seeds around which there is no loop.
    refused: Vec<NodeId>,
}

impl Round {
    fn choose(sizes: &Sizes, config: &Config, visits: &mut usize) -> Self {
        let mut round = Self::default();
        let mut outputs = FxHashSet::default();
        let mut end = 0;
        for seed in sizes.seeds() {
            if seed.index() < end || *visits > MOST_VISITS {
                continue;
            }
            let Some((region, tiles)) = best_region(sizes, seed, config, visits) else {
                round.refused.push(seed);
                continue;
            };
            // Such a region would compute again what an earlier loop gives, so it waits for the next round.
            let repeats_output =
                |((id, _), source): (&Part, &Source)| matches!(source, Source::Computed(..)) && outputs.contains(id);
            if region.span.start < end || region.parts.iter().any(repeats_output) {
                continue;
            }
            end = region.span.end;
            outputs.extend(region.outputs.iter().map(|output| output.0));
            round.loops.push((region, tiles));
        }
        round
    }
}

impl Value<'_> {
    /// Whether this is a temporary, or a view of one, that is large enough.
    pub fn may_be_tiled(self) -> bool {
        let source = self.layout().0;
        source.node().bytes() / FEWEST_TILES >= self.graph.config.tile_bytes
            && !matches!(source.kind(), Kind::Parameter(_))
    }
}

/// Among cuts that do about as well, the first dimension wins: its tiles are contiguous.
fn best_region(sizes: &Sizes, seed: NodeId, config: &Config, visits: &mut usize) -> Option<(Region, Tiles)> {
    let mut options = Vec::new();
    for dimension in 0..sizes.graph[seed].dims.len() {
        if let Some(region) = Region::around(sizes, seed, dimension, visits)
            && let Some(tiles) = Tiles::of(sizes, &region, config)
        {
            options.push((region, tiles));
        }
    }
    options.into_iter().min_by_key(|(region, tiles)| (region.recomputes, (tiles.bytes / sizes.large_bytes + 1).ilog2()))
}
