//! Reads a few elements of an assembly from its pieces.

use rustc_hash::FxHashMap;

use super::assembly::{Assemblies, Assembly};
use crate::graph::dims::position_type;
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::node::{Graph, Kind, Node, NodeId};
use crate::graph::writer::Writer;
use crate::plan::Op;

/// Selecting an element from a piece takes about as long as copying this many.
const SELECTION_COST: usize = 4;
const MOST_PIECES: usize = 16;

/// `None` if no assembly is read only by small views.
pub fn apply(graph: &Graph, assemblies: &Assemblies) -> Option<Graph> {
    let mut elements_read: FxHashMap<NodeId, usize> = assemblies.keys().map(|&id| (id, 0)).collect();
    for result in &graph.results {
        elements_read.remove(result);
    }
    for node in &graph.nodes {
        for (position, operand) in node.operands.iter().enumerate() {
            if let Some(read) = elements_read.get_mut(operand) {
                let is_view = position == 0 && matches!(node.kind, Kind::View(_));
                *read = if is_view { read.saturating_add(node.size()) } else { usize::MAX };
            }
        }
    }
    elements_read.retain(|id, read| {
        let pieces = assemblies[id].pieces.len();
        pieces <= MOST_PIECES && read.saturating_mul(pieces * SELECTION_COST) <= graph[*id].size()
    });
    if elements_read.is_empty() {
        return None;
    }

    let mut writer = Writer::default();
    let mut names = Vec::with_capacity(graph.nodes.len());
    for id in graph.ids() {
        writer.origin = graph.origins[id.index()];
        let node = graph[id].renamed(&names);
        let source = graph[id].operands.first().filter(|source| elements_read.contains_key(source));
        let name = match (&node.kind, source) {
            (Kind::View(map), Some(source)) => {
                assemblies[source].selected(&mut writer, &names, &node, map, &graph[*source].dims)
            }
            _ => writer.push(node),
        };
        names.push(name);
    }
    Some(Graph { results: graph.results.iter().map(|result| names[result.index()]).collect(), ..writer.graph })
}

impl Assembly {
    /// What `view` reads through `map` of an array of `dims`. Its operands have their new names.
    fn selected(&self, writer: &mut Writer, names: &[NodeId], view: &Node, map: &IndexMap, dims: &[usize]) -> NodeId {
        let from = |source: NodeId| [&[names[source.index()]], &view.operands[1..]].concat();
        let mut selected = self.background.map(|source| writer.view(&from(source), map.clone(), &view.dims));
        for (piece, place) in &self.pieces {
            let mut operands = from(*piece);
            let mut piece_map = map.clone();
            let mut is_inside = None;
            for d in (0..dims.len()).filter(|&d| place[d].len() < dims[d]) {
                let position = position(writer, view, &map.0[d], dims[d]);
                let within = writer.with_number(Op::Add, position, -(place[d].start as i64));
                let clamped = writer.with_number(Op::Max, within, 0);
                let clamped = writer.with_number(Op::Min, clamped, place[d].len() as i64 - 1);
                let fits = writer.apply(Op::Eq, &[within, clamped]);
                is_inside = Some(is_inside.map_or(fits, |so_far| writer.apply(Op::And, &[so_far, fits])));
                piece_map.0[d] = Coordinate::default();
                piece_map.0[d].add_dynamic(operands.len(), 1);
                operands.push(clamped);
            }
            let element = writer.view(&operands, piece_map, &view.dims);
            selected = Some(match is_inside.zip(selected) {
                Some((is_inside, earlier)) => writer.apply(Op::Select, &[is_inside, element, earlier]),
                None => element,
            });
        }
        selected.expect("an update has a piece")
    }
}

/// One of a view's coordinates as an array. It is below `extent`.
fn position(writer: &mut Writer, view: &Node, coordinate: &Coordinate, extent: usize) -> NodeId {
    let scalar = position_type(extent);
    let mut terms = Vec::new();
    for &(axis, factor) in &coordinate.axes {
        terms.push((writer.add(Kind::Iota(axis), &[], scalar, &view.dims), factor));
    }
    for &(operand, factor) in &coordinate.dynamic {
        terms.push((writer.convert(view.operands[operand], scalar), factor));
    }
    let mut sum = writer.splat(scalar, coordinate.offset as u64, &view.dims);
    for (term, factor) in terms {
        let scaled = writer.with_number(Op::Mul, term, factor);
        sum = writer.apply(Op::Add, &[sum, scaled]);
    }
    sum
}
