//! Trades time for memory where the costly values that one kernel loads would outweigh the program's data.
//!
//! Fusion weighs one node at a time, and so stores every costly value that two kernels share, as the two halves of a
//! gradient share the derivatives of each function. All that a kernel loads is in memory at once. So the cheapest of those
//! values are computed again, if that saves more memory than it takes to keep what they are computed from.

use std::collections::{BTreeMap, BTreeSet};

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
    /// The large arrays that would stay in memory for longer.
    sources: BTreeSet<NodeId>,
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
            self.relieve(loads, room, &mut recomputed);
        }
        recomputed
    }

    /// Adds nodes to `recomputed` until the arrays that a kernel `loads`, each so many times, fit the `room`.
    fn relieve(&self, mut loads: BTreeMap<NodeId, usize>, room: usize, recomputed: &mut FxHashSet<NodeId>) {
        let bytes = |loads: &BTreeMap<NodeId, usize>, sources: &BTreeSet<NodeId>| {
            loads.keys().chain(sources).map(|&id| self.graph[id].bytes()).fold(0, usize::saturating_add)
        };
        let mut sources = BTreeSet::new();
        let mut least_bytes = bytes(&loads, &sources);
        // What has been chosen since the memory was least.
        let mut on_trial = Vec::new();
        while (FREE_ARRAYS + 1..=MOST_ARRAYS).contains(&(loads.len() + sources.len())) && least_bytes > room {
            let recipes = loads.keys().filter_map(|&id| Some((id, self.recipe(id, recomputed)?)));
            let rank = |(id, recipe): &(NodeId, Recipe)| {
                let cost_per_word = recipe.cost * loads[id] * size_of::<u64>() / self.graph[*id].scalar.bytes();
                (recipe.sources.difference(&sources).count(), cost_per_word)
            };
            let Some((cheapest, recipe)) = recipes.min_by_key(rank) else { break };
            loads.remove(&cheapest);
            sources.extend(recipe.sources);
            on_trial.extend(recipe.nodes.into_iter().filter(|&id| recomputed.insert(id)));
            if bytes(&loads, &sources) < least_bytes {
                least_bytes = bytes(&loads, &sources);
                on_trial.clear();
            }
        }
        for id in on_trial {
            recomputed.remove(&id);
        }
    }

    /// `None` if it takes a reduction, or many nodes.
    fn recipe(&self, stored: NodeId, recomputed: &FxHashSet<NodeId>) -> Option<Recipe> {
        let last_use = self.analysis.last_needed_at[stored.index()];
        let mut recipe = Recipe { nodes: FxHashSet::default(), sources: BTreeSet::new(), cost: 0 };
        let mut pending = vec![stored];
        while let Some(id) = pending.pop() {
            let node = &self.graph[id];
            let is_in_memory = self.analysis.needed_at[id.index()].is_some() && !recomputed.contains(&id);
            if is_in_memory && id != stored {
                let stays = matches!(node.kind, Kind::Parameter(_) | Kind::Constant(_))
                    || self.analysis.last_needed_at[id.index()] >= last_use
                    || node.bytes() <= self.graph[stored].bytes() / NEGLIGIBLE;
                if !stays {
                    recipe.sources.insert(id);
                }
            } else if recipe.nodes.insert(id) {
                match node.kind {
                    _ if recipe.nodes.len() > MOST_NODES => return None,
                    Kind::Apply(op) => recipe.cost += op.cost() as usize,
                    Kind::Reduce(_) => return None,
                    _ => {}
                }
                pending.extend(&node.operands);
            }
        }
        Some(recipe)
    }
}
