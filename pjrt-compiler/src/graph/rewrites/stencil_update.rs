//! An update of most of an array from that array's own elements goes into new memory.
//!
//! ```text
//! before   t = kernel f(u[:-2], u[2:]);  u[1:-1] = t
//! after    v[:1] = u[:1];  v[-1:] = u[-1:];  v[1:-1] = kernel f(u[:-2], u[2:])
//!
//! before   repeat 8 { t = kernel f(u);  u[1:-1] = t }
//! after    v = u;  repeat 8 { v[1:-1] = kernel f(u);  swap(u, v) }
//! ```
//!
//! In place, the piece would overwrite what it has yet to read, so it would be stored first and then copied. Now only the
//! border is copied. If that update is all that a loop does to the array, the border never changes, and is copied once.
//! `unroll_twice` then turns the swap into nothing.

use rustc_hash::FxHashMap;

use super::pad_border::{Slab, slabs};
use super::unroll_twice;
use crate::config::Config;
use crate::graph::dims::Dims;
use crate::graph::hazard::reads_elsewhere;
use crate::graph::index::IndexMap;
use crate::graph::node::{Block, CompoundKind, Graph, Kind, Node, NodeId, Program, Trips};
use crate::graph::writer::Writer;
use crate::rewrite::Rewrite;

/// The piece must be this many times as large as the border.
const LEAST_PIECE_PER_BORDER: usize = 3;
/// Copying a row of up to this many elements is as quick as copying the few at its ends.
const SHORT_ROW: usize = 128;

enum Change {
    /// An update whose piece starts at this corner goes into a copy of the border.
    CopyBorder(Dims),
    /// A loop gets a second array for each of these carried ones.
    Swap(Vec<usize>),
}

pub(in crate::graph) fn apply(graph: Graph, program: &mut Program, config: &Config) -> Graph {
    if !config.allows(Rewrite::StencilUpdate) {
        return graph;
    }
    let users = graph.users();
    let changes: FxHashMap<NodeId, Change> =
        graph.ids().filter_map(|id| Some((id, change(&graph, id, &users, program, config)?))).collect();
    if changes.is_empty() {
        return graph;
    }
    let mut writer = Writer::default();
    let mut names = Vec::with_capacity(graph.nodes.len());
    for id in graph.ids() {
        writer.origin = graph.origins[id.index()];
        let mut node = graph[id].renamed(&names);
        match changes.get(&id) {
            Some(Change::CopyBorder(corner)) => {
                let inside = &graph[graph[id].operands[1]].dims;
                node.operands[0] = copy_of_border(&mut writer, node.operands[0], corner, inside);
            }
            Some(Change::Swap(swapped)) => add_spare_arrays(&mut writer, &mut node, program, swapped),
            None => {}
        }
        names.push(writer.push(node));
    }
    Graph { results: graph.results.iter().map(|result| names[result.index()]).collect(), ..writer.graph }
}

fn change(graph: &Graph, id: NodeId, users: &[u32], program: &Program, config: &Config) -> Option<Change> {
    let node = &graph[id];
    if let Some(corner) = corner(graph, id, users, config) {
        let has_whole_rows = node.dims.last() == graph[node.operands[1]].dims.last();
        return (has_whole_rows || node.dims.last() > Some(&SHORT_ROW)).then_some(Change::CopyBorder(corner));
    }
    let (trips, Block { graph: body, .. }) = program.counted_loop(node)?;
    if !config.allows(Rewrite::UnrollTwice) {
        return None;
    }
    let users = body.users();
    let is_stencil = |&carried: &usize| {
        let next = body.results[carried];
        corner(body, next, &users, config).is_some() && body[body[next].operands[0]].kind == Kind::Parameter(carried)
    };
    let swapped: Vec<usize> = (0..body.results.len()).filter(is_stencil).collect();
    (!swapped.is_empty() && unroll_twice::has_room(body, trips, swapped.len())).then_some(Change::Swap(swapped))
}

/// Gives each of the `swapped` arrays of the loop `node` a second one.
fn add_spare_arrays(writer: &mut Writer, node: &mut Node, program: &mut Program, swapped: &[usize]) {
    let (trips, Block { graph: body, .. }) = program.counted_loop(node).expect("a counted loop");
    let mut types: Vec<_> =
        body.results.iter().map(|&result| (body[result].scalar, body[result].dims.clone())).collect();
    for &carried in swapped {
        let (scalar, dims) = types[carried].clone();
        let spare = writer.add(Kind::Copy, &[node.operands[carried]], scalar, &dims);
        node.operands.insert(types.len(), spare);
        types.push((scalar, dims));
    }
    let body = Block { graph: with_swaps(body, swapped), captures: types.len()..node.operands.len() };
    let kind = CompoundKind::Loop { trips: Trips::Known(trips), body };
    node.kind = Kind::Compound(program.add_compound(program.new_compound(kind, types)));
}

/// The body with a further carried value for each of the `swapped` ones, into which its update goes.
fn with_swaps(body: &Graph, swapped: &[usize]) -> Graph {
    let count = body.results.len();
    let mut writer = Writer::default();
    let mut names = Vec::with_capacity(body.nodes.len());
    for id in body.ids() {
        writer.origin = body.origins[id.index()];
        let mut node = body[id].renamed(&names);
        if let Kind::Parameter(index) = &mut node.kind
            && *index >= count
        {
            *index += swapped.len();
        }
        if let Some(spare) = swapped.iter().position(|&carried| body.results[carried] == id) {
            node.operands[0] = writer.add(Kind::Parameter(count + spare), &[], node.scalar, &node.dims);
        }
        names.push(writer.push(node));
    }
    let old = swapped.iter().map(|&carried| &body[body.results[carried]].operands[0]);
    Graph { results: body.results.iter().chain(old).map(|result| names[result.index()]).collect(), ..writer.graph }
}

/// Where the piece starts, if the node is such an update.
fn corner(graph: &Graph, id: NodeId, users: &[u32], config: &Config) -> Option<Dims> {
    let node = &graph[id];
    let (Kind::Update(map), &[base, piece]) = (&node.kind, &node.operands[..]) else { return None };
    let inside = &graph[piece];
    let pays = inside.size() / LEAST_PIECE_PER_BORDER >= node.size() - inside.size()
        && users[piece.index()] == 1
        && config.target.extra_steps_pay(Rewrite::StencilUpdate, inside.size());
    if !pays || inside.dims.len() != node.dims.len() || is_in_new_memory(graph, base) {
        return None;
    }
    let corner: Dims = map.0.iter().map(|coordinate| coordinate.offset as usize).collect();
    let is_box = *map == IndexMap::offset_by(&corner).without_unit_axes(&inside.dims);
    (is_box && reads_elsewhere(graph, piece, base, map)).then_some(corner)
}

/// Whether the node is memory that updates are filling, of which a part may hold nothing yet.
fn is_in_new_memory(graph: &Graph, id: NodeId) -> bool {
    graph.versions(id).any(|node| node.kind == Kind::Uninit)
}

/// New memory with the elements of `array` that are outside the box `inside` at `corner`.
fn copy_of_border(writer: &mut Writer, array: NodeId, corner: &[usize], inside: &[usize]) -> NodeId {
    let whole = writer.graph[array].clone();
    let mut copy = writer.add(Kind::Uninit, &[], whole.scalar, &whole.dims);
    for Slab { corner, dims } in slabs(&whole.dims, corner, inside) {
        let map = IndexMap::offset_by(&corner).without_unit_axes(&dims);
        let slab = writer.view(&[array], map.clone(), &dims);
        copy = writer.add(Kind::Update(map), &[copy, slab], whole.scalar, &whole.dims);
    }
    copy
}
