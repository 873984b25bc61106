//! How a tile of a node is made from tiles of its operands.
//!
//! A tile is the same fraction of every cut dimension. So the dimensions may differ in extent, as they do across a
//! reshape, as long as each is a whole number of the units that tiles are made of.

use smallvec::{SmallVec, smallvec};

use crate::graph::dims::size_of;
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::node::{CompoundKind, Graph, Kind, Node, NodeId, Program};

/// A longer concatenation is not cut.
const MOST_PIECES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Each tile is a part of this dimension. For a compound that is a dimension of its operands.
    Along(usize),
    /// The operands are cut along this dimension, which the node combines. It is whole only after the last tile.
    Total(usize),
}

/// A node, and the dimension of which a tile is meant, or `None` for all of it.
pub type Part = (NodeId, Option<usize>);

/// Per operand, the dimension that is cut, or `None` if a tile may need all of it.
pub type OperandCuts = SmallVec<[Option<usize>; 3]>;

/// The extent of the dimension that is cut.
pub fn extent(graph: &Graph, program: &Program, id: NodeId, cut: Cut) -> usize {
    let node = &graph[id];
    match (cut, &node.kind) {
        (Cut::Total(_), Kind::Result(_)) => extent(graph, program, node.operands[0], cut),
        (Cut::Total(d), Kind::Compound(_)) => graph[node.operands[1]].dims[d],
        (Cut::Total(d), _) => graph[node.operands[0]].dims[d],
        (Cut::Along(d), Kind::Compound(_)) => {
            let cuts = of_operands(graph, program, id, cut).expect("the node has this cut");
            graph[node.operands[cuts.iter().position(Option::is_some).expect("an operand is cut")]].dims[d]
        }
        (Cut::Along(d), _) => node.dims[d],
    }
}

/// The cut of `user` that takes its operand at `position` in tiles along `dimension`.
pub fn of_user(graph: &Graph, program: &Program, user: NodeId, position: usize, dimension: usize) -> Option<Cut> {
    let node = &graph[user];
    let mut cuts: SmallVec<[Cut; 8]> = match node.kind {
        Kind::Compound(_) => smallvec![Cut::Along(dimension)],
        _ => (0..node.dims.len()).map(Cut::Along).collect(),
    };
    cuts.push(Cut::Total(dimension));
    let fits =
        |&cut: &Cut| of_operands(graph, program, user, cut).is_some_and(|cuts| cuts[position] == Some(dimension));
    cuts.into_iter().find(fits)
}

/// `None` if the node cannot be cut that way.
pub fn of_operands(graph: &Graph, program: &Program, id: NodeId, cut: Cut) -> Option<OperandCuts> {
    let node = &graph[id];
    let dims_of = |operand: usize| &graph[node.operands[operand]].dims;
    let all = |d: usize| smallvec![Some(d); node.operands.len()];
    match (&node.kind, cut) {
        (Kind::Compound(index), _) => of_compound(graph, node, &program.compounds[*index].kind, cut),
        (_, Cut::Along(d)) if node.dims[d] == 1 => None,
        (Kind::Splat(_) | Kind::Iota(_) | Kind::Uninit, Cut::Along(_)) => Some(smallvec![]),
        (Kind::Apply(_) | Kind::Copy | Kind::Reduce(_), Cut::Along(d)) => Some(all(d)),
        (Kind::Reduce(_), Cut::Total(d)) => (d >= node.dims.len() && dims_of(0)[d] > 1).then(|| all(d)),
        (Kind::View(map), Cut::Along(d)) => {
            let mut cuts: OperandCuts = all(d);
            cuts[0] = dimension_along(map, d, &node.dims, dims_of(0));
            Some(cuts)
        }
        (Kind::Reshape, Cut::Along(d)) => {
            let source = dims_of(0);
            let starts_alike = |&own: &usize| source[own] > 1 && size_of(&source[..own]) == size_of(&node.dims[..d]);
            (0..source.len()).find(starts_alike).map(all)
        }
        (Kind::Update(_), Cut::Along(d)) if fills_new_memory(graph, id) => of_update(graph, id, d),
        (Kind::Matmul { .. }, _) => {
            // A tile of a moved view would take a copy of all of it.
            let is_moved = |side: usize| matches!(graph[node.operands[side]].kind, Kind::MovedView(_));
            of_matmul(graph, id, cut).filter(|cuts| (0..2).all(|side| cuts[side].is_none() || !is_moved(side)))
        }
        (Kind::Result(_), Cut::Along(d)) => {
            let compound = &graph[node.operands[0]];
            let Kind::Compound(index) = compound.kind else { return None };
            match program.compounds[index].kind {
                CompoundKind::Scan { extents, only_last, .. } => {
                    let scanned = scanned_dimension(&graph[compound.operands[0]].dims, extents)?;
                    Some(all(d + usize::from(only_last && d >= scanned)))
                }
                CompoundKind::Argsort { .. } | CompoundKind::Scatter { .. } => Some(all(d)),
                CompoundKind::Library(_) if d == 0 => {
                    leading_dimension(&graph[*compound.operands.last()?].dims).map(all)
                }
                _ => None,
            }
        }
        _ => None,
    }
}

pub fn of_matmul(graph: &Graph, id: NodeId, cut: Cut) -> Option<OperandCuts> {
    let node = &graph[id];
    let (Cut::Along(d) | Cut::Total(d)) = cut;
    let has = [0, 1].map(|side| graph[node.operands[side]].dims.get(d).is_some_and(|&dim| dim > 1));
    let can_add_up = d >= node.dims.len() && has == [true; 2] && node.scalar == node.scalar.wide();
    (cut == Cut::Along(d) || can_add_up).then(|| has.iter().map(|has| has.then_some(d)).collect())
}

/// The cuts of a moved view's operands, if it moves along a dimension before the one that is cut. Its distance in a tile
/// is then the same fraction as that tile is.
pub fn of_moved_view(graph: &Graph, id: NodeId, d: usize) -> Option<OperandCuts> {
    let node = &graph[id];
    let Kind::MovedView(map) = &node.kind else { return None };
    let source = &graph[node.operands[0]].dims;
    let own = dimension_along(map, d, &node.dims, source)?;
    let has_no_room = |later: usize| map.0[later].range(&node.dims) == (0, source[later] as i64 - 1);
    (own..source.len()).all(has_no_room).then(|| smallvec![Some(own), None])
}

/// The cuts of an update's operands, if each tile along `d` gets its own tile of the piece.
pub fn of_update(graph: &Graph, id: NodeId, d: usize) -> Option<OperandCuts> {
    let node = &graph[id];
    let Kind::Update(map) = &node.kind else { return None };
    let piece = &graph[node.operands[1]].dims;
    let runs_along = |&axis: &usize| dimension_along(map, axis, piece, &node.dims) == Some(d);
    let mut cuts: OperandCuts = smallvec![Some((0..piece.len()).find(runs_along)?); node.operands.len()];
    cuts[0] = Some(d);
    Some(cuts)
}

fn of_compound(graph: &Graph, node: &Node, kind: &CompoundKind, cut: Cut) -> Option<OperandCuts> {
    let dims_of = |operand: usize| &graph[node.operands[operand]].dims;
    let count = node.operands.len();
    match (kind, cut) {
        (CompoundKind::Scan { extents, .. }, Cut::Along(d)) if d != scanned_dimension(dims_of(0), *extents)? => {
            dims_of(0).get(d)?;
            Some((0..count).map(|operand| (operand < count / 2).then_some(d)).collect())
        }
        (CompoundKind::Argsort { .. }, Cut::Along(d)) if d + 1 < dims_of(0).len() => Some(smallvec![Some(d); count]),
        (CompoundKind::Library(op), Cut::Along(d)) => {
            let lines = op.lines()?;
            let has_whole_lines =
                |operand| leading_dimension(dims_of(operand)) == Some(d) && lines.is_multiple_of(dims_of(operand)[d]);
            let cut = op.shared_inputs()..count;
            cut.clone()
                .all(has_whole_lines)
                .then(|| (0..count).map(|operand| cut.contains(&operand).then_some(d)).collect())
        }
        // Every tile of the target goes through all windows. Those are boxes or aligned runs, so each lies in one row.
        (CompoundKind::Scatter { window, .. }, Cut::Along(d))
            if count == 3 && is_initialised(graph, node.operands[0]) =>
        {
            let row = size_of(dims_of(0).get(d + 1..)?);
            let fits = leading_dimension(dims_of(0)) == Some(d)
                && window.iter().all(|&(size, stride)| row.is_multiple_of(size * stride));
            (fits && fills_new_memory(graph, node.operands[0])).then(|| smallvec![Some(d), None, None])
        }
        // Its windows are still applied in order.
        (CompoundKind::Scatter { .. }, Cut::Total(0)) if count == 3 && is_initialised(graph, node.operands[0]) => {
            (dims_of(1).first()? == dims_of(2).first()?).then(|| smallvec![None, Some(0), Some(0)])
        }
        _ => None,
    }
}

/// Whether an update goes into a temporary of its own graph. Tiles of any other would copy what it leaves in place.
fn fills_new_memory(graph: &Graph, update: NodeId) -> bool {
    let first = graph.versions(update).take(MOST_PIECES).last();
    first.is_some_and(|first| matches!(first.kind, Kind::Uninit | Kind::Copy | Kind::Apply(_) | Kind::Matmul { .. }))
}

/// Whether an array is certain to hold a number everywhere, unlike the working memory of a sparse sum.
fn is_initialised(graph: &Graph, array: NodeId) -> bool {
    let is_write = |node: &&Node| matches!(node.kind, Kind::Update(_) | Kind::Result(_) | Kind::Compound(_));
    let earlier = std::iter::successors(Some(&graph[array]), |node| Some(&graph[*node.operands.first()?]));
    earlier.take(MOST_PIECES).find(|node| !is_write(node)).is_some_and(|first| first.kind != Kind::Uninit)
}

/// The first dimension that is longer than 1.
fn leading_dimension(dims: &[usize]) -> Option<usize> {
    dims.iter().position(|&dim| dim > 1)
}

pub fn scanned_dimension(dims: &[usize], [outer, length, _]: [usize; 3]) -> Option<usize> {
    (0..dims.len()).find(|&d| dims[d] == length && size_of(&dims[..d]) == outer)
}

/// The dimension of an array of `dims` whose every tile holds just what `map` names in that tile of `axis`.
fn dimension_along(map: &IndexMap, axis: usize, extents: &[usize], dims: &[usize]) -> Option<usize> {
    let mut moving = map.0.iter().enumerate().filter(|(_, coordinate)| coordinate.stride(axis) != 0);
    let ((d, coordinate), None) = (moving.next()?, moving.next()) else { return None };
    let step = coordinate.stride(axis);
    let (low, high) = Coordinate::plus_axis(coordinate.clone(), axis, -step).range(extents);
    let fills = step.checked_mul(extents[axis] as i64) == Some(dims[d] as i64);
    (coordinate.dynamic.is_empty() && fills && low >= 0 && high < step).then_some(d)
}
