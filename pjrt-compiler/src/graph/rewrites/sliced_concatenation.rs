//! Of a concatenation or a padded array that is read only in part, no more is built than is read.
//!
//! ```text
//! before   c = concatenate(a, b);                y = c[90:110]        z = c[i]
//! after    c = concatenate(a[90:], b[:10]);      y = c                z = i < 100 ? a[min(i, 99)] : b[max(i - 100, 0)]
//! ```
//!
//! Slices at known positions crop the array to the box around them. Where that does not help, a few elements are read
//! from each piece instead, at positions that are clamped to it, and the piece that holds the element is selected.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::config::Config;
use crate::graph::dims::{Dims, position_type, size_of};
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::node::{Graph, Kind, Node, NodeId, Program};
use crate::graph::writer::Writer;
use crate::plan::Op;
use crate::rewrite::Rewrite;

/// A smaller array is as quick to build whole.
const LEAST_ELEMENTS: usize = 1024;
/// Selecting an element from a piece takes about as long as copying this many.
const SELECTION_COST: usize = 4;
const MOST_SELECTED_PIECES: usize = 16;
/// Each round reaches one level further into concatenations of concatenations.
const MOST_ROUNDS: usize = 4;

/// A range along each dimension.
type Area = Vec<Range<usize>>;

/// New memory and the boxes that are written into it.
struct Assembly {
    /// What the memory holds at first, if anything.
    background: Option<NodeId>,
    pieces: Vec<(NodeId, Area)>,
    /// What is left of it after cropping. Without this, its readers select among the pieces.
    crop: Option<Area>,
}

pub(in crate::graph) fn apply(mut graph: Graph, program: &Program, config: &Config) -> Graph {
    for _ in 0..MOST_ROUNDS {
        let assemblies = find(&graph);
        if assemblies.is_empty() || !config.allows(Rewrite::SlicedConcatenation) {
            break;
        }
        let rewritten = rewrite(&graph, &assemblies);
        graph = rewritten.only(&rewritten.live_nodes(program));
    }
    graph
}

/// The arrays to rewrite, by their last updates.
fn find(graph: &Graph) -> FxHashMap<NodeId, Assembly> {
    let mut readers = FxHashMap::<NodeId, Vec<NodeId>>::default();
    let mut moved = FxHashSet::default();
    for id in graph.ids() {
        let operands = &graph[id].operands;
        match graph[id].kind {
            Kind::View(_) if matches!(graph[operands[0]].kind, Kind::Update(_)) => {
                readers.entry(operands[0]).or_default().push(id);
            }
            // Such a matmul reads beyond what its views name.
            Kind::Matmul { is_moved, .. } if is_moved.contains(&true) => moved.extend(operands.iter().copied()),
            _ => {}
        }
    }
    readers.retain(|&array, views| graph[array].size() >= LEAST_ELEMENTS && !views.iter().any(|id| moved.contains(id)));
    if readers.is_empty() {
        return FxHashMap::default();
    }

    let users = graph.users();
    let mut found = FxHashMap::default();
    for (array, views) in readers {
        if users[array.index()] as usize != views.len() {
            continue;
        }
        let size = graph[array].size();
        let crop = area_read(graph, &views).filter(|area| size_of(&extents(area)) <= size / 2);
        let Some(assembly) = Assembly::of(graph, array, &users, crop) else { continue };
        let read = views.iter().map(|&view| graph[view].size()).fold(0, usize::saturating_add);
        let pieces = assembly.pieces.len();
        let selection_pays = pieces <= MOST_SELECTED_PIECES && read.saturating_mul(pieces * SELECTION_COST) <= size;
        if assembly.crop.is_some() || selection_pays {
            found.insert(array, assembly);
        }
    }
    found
}

fn extents(area: &Area) -> Dims {
    area.iter().map(Range::len).collect()
}

/// The box around all that some views of one array may read.
fn area_read(graph: &Graph, views: &[NodeId]) -> Option<Area> {
    let dims = &graph[graph[views[0]].operands[0]].dims;
    let mut area: Area = dims.iter().map(|&dim| dim..0).collect();
    for &view in views {
        let Kind::View(map) = &graph[view].kind else { return None };
        for ((range, coordinate), &dim) in area.iter_mut().zip(&map.0).zip(dims) {
            let (low, high) =
                if coordinate.dynamic.is_empty() { coordinate.range(&graph[view].dims) } else { (0, dim as i64 - 1) };
            *range = range.start.min(low as usize)..range.end.max(high as usize + 1);
        }
    }
    Some(area)
}

impl Assembly {
    fn of(graph: &Graph, array: NodeId, users: &[u32], crop: Option<Area>) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut link = array;
        while let Kind::Update(map) = &graph[link].kind {
            let piece = graph[link].operands[1];
            let dims = &graph[piece].dims;
            let starts: Dims = map.0.iter().map(|coordinate| coordinate.offset as usize).collect();
            let is_box = dims.len() == starts.len() && *map == IndexMap::offset_by(&starts).without_unit_axes(dims);
            pieces.push((piece, starts.iter().zip(dims).map(|(&start, dim)| start..start + dim).collect()));
            link = graph[link].operands[0];
            if !is_box || users[link.index()] > 1 {
                return None;
            }
        }
        pieces.reverse();
        match graph[link].kind {
            Kind::Uninit => Some(Self { background: None, pieces, crop }),
            Kind::Copy => Some(Self { background: Some(graph[link].operands[0]), pieces, crop }),
            _ => None,
        }
    }

    /// The array inside `crop`.
    fn cropped(&self, writer: &mut Writer, names: &[NodeId], array: &Node, crop: &Area) -> NodeId {
        let dims = extents(crop);
        let slice = |writer: &mut Writer, source: NodeId, starts: &[usize], dims: &[usize]| {
            let is_whole = writer.graph[source].dims[..] == *dims;
            if is_whole { source } else { writer.view(&[source], IndexMap::offset_by(starts), dims) }
        };
        let mut whole = match self.background {
            Some(background) => {
                let starts: Dims = crop.iter().map(|range| range.start).collect();
                let part = slice(writer, names[background.index()], &starts, &dims);
                writer.add(Kind::Copy, &[part], array.scalar, &dims)
            }
            None => writer.add(Kind::Uninit, &[], array.scalar, &dims),
        };
        for (piece, place) in &self.pieces {
            let common: Area = place.iter().zip(crop).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
            if common.iter().any(Range::is_empty) {
                continue;
            }
            let within = |area: &Area| -> Dims { common.iter().zip(area).map(|(a, b)| a.start - b.start).collect() };
            let part = slice(writer, names[piece.index()], &within(place), &extents(&common));
            let map = IndexMap::offset_by(&within(crop)).without_unit_axes(&extents(&common));
            whole = writer.add(Kind::Update(map), &[whole, part], array.scalar, &dims);
        }
        whole
    }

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

fn rewrite(graph: &Graph, assemblies: &FxHashMap<NodeId, Assembly>) -> Graph {
    let mut writer = Writer::default();
    let mut names = Vec::with_capacity(graph.nodes.len());
    for id in graph.ids() {
        writer.origin = graph.origins[id.index()];
        let node = graph[id].renamed(&names);
        let read = graph[id].operands.first().and_then(|&source| Some((assemblies.get(&source)?, &graph[source].dims)));
        let name = match (&node.kind, read, assemblies.get(&id)) {
            (Kind::View(map), Some((Assembly { crop: Some(crop), .. }, _)), _) => {
                let mut map = map.clone();
                for (coordinate, range) in map.0.iter_mut().zip(crop) {
                    coordinate.offset -= range.start as i64;
                }
                writer.view(&node.operands, map, &node.dims)
            }
            (Kind::View(map), Some((assembly, dims)), _) => assembly.selected(&mut writer, &names, &node, map, dims),
            (_, _, Some(assembly @ Assembly { crop: Some(crop), .. })) => {
                assembly.cropped(&mut writer, &names, &node, crop)
            }
            _ => writer.push(node),
        };
        names.push(name);
    }
    Graph { results: graph.results.iter().map(|result| names[result.index()]).collect(), ..writer.graph }
}
