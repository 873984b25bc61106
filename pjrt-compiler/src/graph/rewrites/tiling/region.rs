//! The nodes that go into one loop.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cut::{self, Cut, Part};
use super::sizes::Sizes;
use crate::graph::node::{Kind, NodeId};

/// An operand this many times smaller than its user is left outside, where every tile can read all of it.
const EXPANSION: usize = 16;
/// An array of this many full tiles is computed again for users that must wait for the whole loop.
const RECOMPUTED_TILES: usize = 128;
const MOST_RECOMPUTATIONS: u8 = 3;

/// How the loop's body gets a part.
#[derive(Clone)]
pub enum Source {
    /// From outside.
    Captured,
    /// As a slice of the whole node.
    Sliced,
    /// By the node's own op, on these parts of its operands. The cut is `None` for the whole of a node that is free to
    /// make again.
    Computed(Option<Cut>, Vec<Part>),
}

pub struct Region {
    /// All that the body needs, in an order in which it can be computed.
    pub parts: BTreeMap<Part, Source>,
    /// The nodes that the loop gives whole.
    pub outputs: Vec<(NodeId, Cut)>,
    /// From its first node to its last.
    pub span: Range<usize>,
    /// The nodes in that span that must come after the loop if they are still needed.
    pub waiting: FxHashSet<NodeId>,
    /// Whether later users compute the large arrays again.
    pub recomputes: bool,
}

/// The part that stands for a node with this cut.
pub fn part(id: NodeId, cut: Cut) -> Part {
    match cut {
        Cut::Along(d) | Cut::Total(d) => (id, Some(d)),
    }
}

impl Region {
    pub fn around(sizes: &Sizes, seed: NodeId, dimension: usize, visits: &mut usize) -> Option<Self> {
        let connected = connected(sizes, seed, dimension)?;
        let results = connected.keys().filter(|&&id| matches!(sizes.graph[id].kind, Kind::Compound(_)));
        let results = results.flat_map(|compound| &sizes.users[compound.index()]);
        let span = connected.keys().min()?.index()..connected.keys().chain(results).max()?.index() + 1;
        *visits += span.len();
        let (mut members, waiting) = first_stage(sizes, &connected, span.clone());
        members.get(&seed)?;
        drop_loose_ends(sizes, &mut members, &connected);

        let is_large_output = |output: &(NodeId, Cut)| sizes.is_heavy[output.0.index()];
        let mut outputs = outputs(sizes, &members, false);
        let recomputes = outputs.iter().any(is_large_output) && should_recompute(sizes, seed, &connected);
        if recomputes {
            outputs = self::outputs(sizes, &members, true);
        }
        let parts = parts(sizes, &members, &outputs);
        let captured = parts.iter().filter(|(_, source)| matches!(source, Source::Captured)).map(|(part, _)| part.0);
        if captured.chain(outputs.iter().map(|output| output.0)).any(|id| sizes.is_partial(id)) {
            return None;
        }
        Some(Self { parts, outputs, span, waiting, recomputes })
    }
}

/// The cuts that follow from the seed's, through heavy nodes. The first cut to reach a node is kept.
fn connected(sizes: &Sizes, seed: NodeId, dimension: usize) -> Option<FxHashMap<NodeId, Cut>> {
    let Sizes { graph, program, .. } = *sizes;
    cut::of_operands(graph, program, seed, Cut::Along(dimension))?;
    let mut cuts = FxHashMap::default();
    let mut pending = vec![(seed, Cut::Along(dimension))];
    while let Some((id, cut)) = pending.pop() {
        let Some(operand_cuts) = cut::of_operands(graph, program, id, cut) else { continue };
        if cuts.contains_key(&id) {
            continue;
        }
        cuts.insert(id, cut);
        for (&operand, d) in graph[id].operands.iter().zip(operand_cuts) {
            let is_compound = matches!(graph[operand].kind, Kind::Compound(_));
            let is_comparable = is_compound || graph[operand].size() >= graph[id].size() / EXPANSION;
            if let Some(d) = d.filter(|_| sizes.is_heavy[operand.index()] && is_comparable) {
                pending.push((operand, Cut::Along(d)));
            }
        }
        for &user in &sizes.users[id.index()] {
            let must_follow = sizes.is_heavy[id.index()] || matches!(graph[id].kind, Kind::Compound(_));
            if must_follow && let Some(cut) = following_cut(sizes, user, id, cut) {
                pending.push((user, cut));
            }
        }
    }
    Some(cuts)
}

/// The cut of `user` that fits its operand's.
fn following_cut(sizes: &Sizes, user: NodeId, operand: NodeId, cut: Cut) -> Option<Cut> {
    let Cut::Along(dimension) = cut else { return None };
    let position = sizes.graph[user].operands.iter().position(|&own| own == operand)?;
    cut::of_user(sizes.graph, sizes.program, user, position, dimension)
}

/// The connected nodes, and others among them, that need nothing but the same tile of each other. Also gives
/// [`Region::waiting`].
fn first_stage(
    sizes: &Sizes,
    connected: &FxHashMap<NodeId, Cut>,
    span: Range<usize>,
) -> (BTreeMap<NodeId, Cut>, FxHashSet<NodeId>) {
    let Sizes { graph, program, .. } = *sizes;
    let mut members = BTreeMap::new();
    let mut waiting = FxHashSet::default();
    let mut has_delayed_effect = false;
    for id in span.map(|index| NodeId(index as u32)) {
        let node = &graph[id];
        let follows = |operand: &NodeId| following_cut(sizes, id, *operand, *members.get(operand)?);
        let cut = connected.get(&id).copied().or_else(|| node.operands.iter().find_map(follows));
        let is_ready = |(operand, d): (&NodeId, Option<usize>)| match members.get(operand) {
            Some(&cut) => d.is_some_and(|d| cut == Cut::Along(d)),
            // A result has tiles only if its scan or sort does.
            None => !waiting.contains(operand) && !matches!(node.kind, Kind::Result(_)),
        };
        let cuts = cut.and_then(|cut| cut::of_operands(graph, program, id, cut));
        let is_member = cuts.is_some_and(|cuts| node.operands.iter().zip(cuts).all(is_ready));
        if let Some(cut) = cut.filter(|_| is_member) {
            members.insert(id, cut);
        }
        let is_ordered = program.is_ordered(node);
        let follows_the_loop = node.operands.iter().any(|operand| waiting.contains(operand));
        if is_member || follows_the_loop || is_ordered && has_delayed_effect {
            waiting.insert(id);
            has_delayed_effect |= is_ordered;
        }
    }
    // The result of a scatter stands for it.
    for (id, cut) in members.clone() {
        if let (Kind::Compound(_), Cut::Total(_)) = (&graph[id].kind, cut) {
            members.extend(sizes.users[id.index()].iter().map(|&result| (result, cut)));
        }
    }
    (members, waiting)
}

/// Leaves out the small nodes that lead to no connected one. They are quicker outside, all at once.
fn drop_loose_ends(sizes: &Sizes, members: &mut BTreeMap<NodeId, Cut>, connected: &FxHashMap<NodeId, Cut>) {
    for id in members.keys().rev().copied().collect::<Vec<_>>() {
        let is_used = sizes.users[id.index()].iter().any(|user| members.contains_key(user));
        // A result stays with its compound.
        let owner = if let Kind::Result(_) = sizes.graph[id].kind { sizes.graph[id].operands[0] } else { id };
        let has_used_result = || {
            sizes.users[owner.index()]
                .iter()
                .flat_map(|result| &sizes.users[result.index()])
                .any(|user| members.contains_key(user))
        };
        if !is_used && !connected.contains_key(&owner) && (owner == id || !has_used_result()) {
            members.remove(&id);
        }
    }
}

/// The members that are needed outside the loop. One that costs nothing there stays, and needs its operands instead.
fn outputs(sizes: &Sizes, members: &BTreeMap<NodeId, Cut>, recomputes: bool) -> Vec<(NodeId, Cut)> {
    let graph = sizes.graph;
    let mut outputs = Vec::new();
    let mut staying = FxHashSet::default();
    for (&id, &cut) in members.iter().rev() {
        let is_outside = |user: &NodeId| !members.contains_key(user) || staying.contains(user);
        if !sizes.is_result[id.index()] && !sizes.users[id.index()].iter().any(is_outside) {
            continue;
        }
        let stays = match (&graph[id].kind, cut) {
            (Kind::Compound(_), _) => true,
            (_, Cut::Total(_)) => false,
            _ if sizes.is_large(id) => recomputes || !sizes.is_stored(id),
            (Kind::View(map), _) => map.is_static() && graph[id].size() >= graph[graph[id].operands[0]].size(),
            (kind, _) => *kind == Kind::Reshape,
        };
        if stays {
            staying.insert(id);
        } else {
            outputs.push((id, cut));
        }
    }
    outputs.reverse();
    outputs
}

/// Whether the seed is so large that memory matters more than time, and later loops could avoid it too.
fn should_recompute(sizes: &Sizes, seed: NodeId, connected: &FxHashMap<NodeId, Cut>) -> bool {
    let can_be_avoided = |id: &NodeId| {
        let has_tiled_users = sizes.users[id.index()].iter().all(|user| connected.contains_key(user));
        !sizes.is_heavy[id.index()] || has_tiled_users && !sizes.is_result[id.index()]
    };
    sizes.graph[seed].bytes() / RECOMPUTED_TILES >= sizes.tile_bytes
        && sizes.history[seed.index()].recomputations < MOST_RECOMPUTATIONS
        && connected.keys().all(can_be_avoided)
}

/// What the body needs for the tiles of its outputs.
fn parts(sizes: &Sizes, members: &BTreeMap<NodeId, Cut>, outputs: &[(NodeId, Cut)]) -> BTreeMap<Part, Source> {
    let Sizes { graph, program, .. } = *sizes;
    let computed_cut = |id: NodeId, d: usize| match members.get(&id) {
        Some(&cut) => Some(cut),
        None => Some(Cut::Along(d)).filter(|_| is_computed_again(sizes, id)),
    };
    let mut parts = BTreeMap::new();
    let mut pending: Vec<Part> = outputs.iter().map(|&(id, cut)| part(id, cut)).collect();
    while let Some((id, dimension)) = pending.pop() {
        if parts.contains_key(&(id, dimension)) {
            continue;
        }
        let node = &graph[id];
        let cut = dimension.and_then(|d| computed_cut(id, d));
        let source = match (cut, cut.and_then(|cut| cut::of_operands(graph, program, id, cut))) {
            (Some(total @ Cut::Total(_)), _) if matches!(node.kind, Kind::Result(_)) => {
                Source::Computed(cut, vec![part(node.operands[0], total)])
            }
            (_, Some(cuts)) => {
                let mut operands: Vec<Part> = node.operands.iter().copied().zip(cuts).collect();
                // A view needs no slice of its source: it can move instead.
                if let (Kind::View(_), Some((source, d))) = (&node.kind, operands.first_mut()) {
                    *d = d.filter(|&d| computed_cut(*source, d).is_some());
                }
                Source::Computed(cut, operands)
            }
            _ if dimension.is_some() => Source::Sliced,
            _ if node.is_free_to_repeat() => {
                Source::Computed(None, node.operands.iter().map(|&id| (id, None)).collect())
            }
            _ => Source::Captured,
        };
        match &source {
            // A scatter's target is carried.
            Source::Computed(Some(Cut::Total(_)), operands) if matches!(node.kind, Kind::Compound(_)) => {
                pending.extend(&operands[1..]);
            }
            Source::Computed(_, operands) => pending.extend(operands),
            Source::Sliced => pending.push((id, None)),
            Source::Captured => {}
        }
        parts.insert((id, dimension), source);
    }
    parts
}

/// Whether the body computes its own tile of a node from outside, which would otherwise have to be stored for it.
fn is_computed_again(sizes: &Sizes, id: NodeId) -> bool {
    let would_be_stored = sizes.graph[id].bytes() >= sizes.large_bytes / EXPANSION && !sizes.is_stored(id);
    match sizes.graph[id].kind {
        Kind::Splat(_) | Kind::Iota(_) | Kind::Uninit | Kind::View(_) => true,
        Kind::Copy => sizes.graph[sizes.graph[id].operands[0]].is_free_to_repeat(),
        Kind::Update(_) => sizes.is_partial(id) || would_be_stored,
        Kind::Apply(_) | Kind::Reduce(_) | Kind::Reshape => would_be_stored,
        _ => false,
    }
}
