//! Trades time for memory where the costly values that one kernel loads would outweigh the program's data.
//!
//! Fusion weighs one node at a time, and so stores every costly value that two kernels share, as the two halves of a
//! gradient share the derivatives of each function. All that a kernel loads is in memory at once. So the cheapest of those
//! values are computed again, but only from arrays that are in memory then anyway.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Fuser;
use crate::graph::{Kind, NodeId};

/// A kernel may always load so many such arrays, and so many bytes of them.
const FREE_ARRAYS: usize = 2;
const FREE_BYTES: usize = 2 << 20;
/// These keep the search short.
const MOST_ARRAYS: usize = 32;
const MOST_NODES: usize = 256;
/// An array that is this many times smaller may stay in memory for longer.
const NEGLIGIBLE: usize = 8;

/// The nodes that make a stored one from what else is in memory.
struct Recipe {
    nodes: FxHashSet<NodeId>,
    /// Of one element, in additions.
    cost: usize,
}

impl Fuser<'_> {
    pub(super) fn nodes_to_recompute(&self) -> FxHashSet<NodeId> {
        let mut recomputed = FxHashSet::default();
        let room = self.analysis.data_bytes.max(FREE_BYTES);
        for draft in self.drafts.iter().rev().filter(|draft| draft.saved.len() > FREE_ARRAYS) {
            let mut loads = BTreeMap::<NodeId, usize>::new();
            for &id in &draft.saved {
                if self.graph[id].bytes() >= room / MOST_ARRAYS && !recomputed.contains(&id) {
                    *loads.entry(id).or_default() += 1;
                }
            }
            let bytes = |loads: &BTreeMap<NodeId, usize>| {
                loads.keys().map(|&id| self.graph[id].bytes()).fold(0, usize::saturating_add)
            };
            while (FREE_ARRAYS + 1..=MOST_ARRAYS).contains(&loads.len()) && bytes(&loads) > room {
                let recipes = loads.keys().filter_map(|&id| Some((id, self.recipe(id, &recomputed)?)));
                let cost_per_byte = |(id, recipe): &(NodeId, Recipe)| {
                    recipe.cost * loads[id] * size_of::<u64>() / self.graph[*id].scalar.bytes()
                };
                let Some((cheapest, recipe)) = recipes.min_by_key(cost_per_byte) else { break };
                loads.remove(&cheapest);
                recomputed.extend(recipe.nodes);
            }
        }
        recomputed
    }

    /// `None` if it would keep another large array in memory, or is more than element-wise work.
    fn recipe(&self, stored: NodeId, recomputed: &FxHashSet<NodeId>) -> Option<Recipe> {
        let last_use = self.analysis.last_needed_at[stored.index()];
        let mut recipe = Recipe { nodes: FxHashSet::default(), cost: 0 };
        let mut pending = vec![stored];
        while let Some(id) = pending.pop() {
            let node = &self.graph[id];
            let is_in_memory = self.analysis.needed_at[id.index()].is_some() && !recomputed.contains(&id);
            if is_in_memory && id != stored {
                let stays = matches!(node.kind, Kind::Parameter(_) | Kind::Constant(_))
                    || self.analysis.last_needed_at[id.index()] >= last_use
                    || node.bytes() <= self.graph[stored].bytes() / NEGLIGIBLE;
                if !stays {
                    return None;
                }
            } else if recipe.nodes.insert(id) {
                match node.kind {
                    _ if recipe.nodes.len() > MOST_NODES => return None,
                    Kind::Apply(op) => recipe.cost += op.cost() as usize,
                    Kind::View(_) | Kind::Reshape | Kind::Splat(_) | Kind::Iota(_) => {}
                    _ => return None,
                }
                pending.extend(&node.operands);
            }
        }
        Some(recipe)
    }
}
