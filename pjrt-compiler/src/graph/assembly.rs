//! Finds the arrays that are put together from boxes: concatenations and padded arrays.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::dims::Dims;
use super::index::IndexMap;
use super::node::{Graph, Kind, NodeId};
use crate::config::Config;
use crate::rewrite::Rewrite;

/// A smaller array is as quick to build whole.
const LEAST_ELEMENTS: usize = 1024;
/// Each cell of a kernel is compiled by itself.
const MOST_CELLS: usize = 32;

/// A range along each dimension.
pub type Area = Vec<Range<usize>>;

/// New memory and the boxes that are written into it.
pub struct Assembly {
    pub dims: Dims,
    /// What the memory holds at first, if anything.
    pub background: Option<NodeId>,
    pub pieces: Vec<(NodeId, Area)>,
}

/// Assemblies by their last updates.
pub type Assemblies = FxHashMap<NodeId, Assembly>;

/// Whether it pays to cut a kernel of so many `points` into `cells`, so that it can read the pieces of assemblies.
pub fn should_cut_into(cells: usize, points: usize, config: &Config) -> bool {
    let rewrite = Rewrite::FusedConcatenation;
    cells <= MOST_CELLS && config.allows(rewrite) && config.target.extra_steps_pay(rewrite, points / cells)
}

pub fn assemblies(graph: &Graph) -> Assemblies {
    // The middle of a concatenation is left alone.
    let mut excluded = FxHashSet::default();
    let mut updates = Vec::new();
    for id in graph.ids() {
        let node = &graph[id];
        match node.kind {
            Kind::Update(_) if node.size() >= LEAST_ELEMENTS => {
                excluded.insert(node.operands[0]);
                updates.push(id);
            }
            // A reshape that changes nothing is there to have the array built.
            Kind::Reshape if node.dims == graph[node.operands[0]].dims => {
                excluded.insert(node.operands[0]);
            }
            _ => {}
        }
    }
    updates.retain(|update| !excluded.contains(update));
    let users = if updates.is_empty() { Vec::new() } else { graph.users() };
    updates.into_iter().filter_map(|update| Some((update, Assembly::of(graph, update, &users)?))).collect()
}

impl Assembly {
    fn of(graph: &Graph, array: NodeId, users: &[u32]) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut link = array;
        while let Kind::Update(map) = &graph[link].kind {
            let piece = graph[link].operands[1];
            let dims = &graph[piece].dims;
            let starts: Dims = map.0.iter().map(|coordinate| coordinate.offset as usize).collect();
            let is_box = dims.len() == starts.len() && *map == IndexMap::offset_by(&starts).without_unit_axes(dims);
            link = graph[link].operands[0];
            if !is_box || users[link.index()] > 1 {
                return None;
            }
            pieces.push((piece, starts.iter().zip(dims).map(|(&start, dim)| start..start + dim).collect()));
        }
        pieces.reverse();
        let background = match graph[link].kind {
            Kind::Uninit => None,
            Kind::Copy => Some(graph[link].operands[0]),
            _ => return None,
        };
        Some(Self { dims: graph[array].dims.clone(), background, pieces })
    }
}
