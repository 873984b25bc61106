//! A concatenation or a padded array that is read only by slices is cropped to the box around them.
//!
//! ```text
//! before   c = concatenate(a, b);              y = f(c)[90:110]
//! after    c = concatenate(a[90:], b[:10]);    y = f(c)
//! ```
//!
//! So are the element-wise ops and the views between it and its slices.

use std::ops::Range;

use crate::config::Config;
use crate::graph::assembly::{Area, Assemblies, Assembly, assemblies};
use crate::graph::dims::{Dims, size_of};
use crate::graph::index::IndexMap;
use crate::graph::node::{Graph, Kind, Node, NodeId, Program};
use crate::graph::writer::Writer;
use crate::rewrite::Rewrite;

/// Each round reaches one level further into concatenations of concatenations.
const MOST_ROUNDS: usize = 4;

pub(in crate::graph) fn apply(mut graph: Graph, program: &Program, config: &Config) -> Graph {
    if !config.allows(Rewrite::SlicedConcatenation) {
        return graph;
    }
    for _ in 0..MOST_ROUNDS {
        let Some(cropped) = cropped(&graph, &assemblies(&graph)) else { break };
        graph = cropped.only(&cropped.live_nodes(program));
    }
    graph
}

/// `None` if no assembly can lose half of its elements.
fn cropped(graph: &Graph, assemblies: &Assemblies) -> Option<Graph> {
    if assemblies.is_empty() {
        return None;
    }
    let crops = crops(graph, assemblies);
    assemblies.keys().find(|id| crops[id.index()].is_some())?;
    let mut cropper = Cropper { writer: Writer::default(), names: Vec::new(), crops: &crops };
    for id in graph.ids() {
        cropper.writer.origin = graph.origins[id.index()];
        let name = match (&crops[id.index()], assemblies.get(&id)) {
            (Some(crop), Some(assembly)) => cropper.assembly(assembly, &graph[id], crop),
            (crop, _) => cropper.node(&graph[id], crop.as_ref()),
        };
        cropper.names.push(name);
    }
    let results = graph.results.iter().map(|result| cropper.names[result.index()]).collect();
    Some(Graph { results, ..cropper.writer.graph })
}

/// Per node, the box that is kept, if it is cropped.
fn crops(graph: &Graph, assemblies: &Assemblies) -> Vec<Option<Area>> {
    let mut may_crop = Vec::with_capacity(graph.nodes.len());
    for id in graph.ids() {
        let follows = graph[id].operands.iter().any(|operand| may_crop[operand.index()]);
        may_crop
            .push(assemblies.contains_key(&id) || follows && matches!(graph[id].kind, Kind::Apply(_) | Kind::View(_)));
    }

    // Users come first. The box around what they read of a node becomes its crop, if that is small enough.
    let mut areas: Vec<Option<Area>> = vec![None; graph.nodes.len()];
    let read = |areas: &mut [Option<Area>], id: NodeId, part: &dyn Fn() -> Area| {
        if may_crop[id.index()] {
            let known = areas[id.index()].take();
            areas[id.index()] = Some(known.map_or_else(part, |known| around(&known, &part())));
        }
    };
    for &result in &graph.results {
        read(&mut areas, result, &|| whole(&graph[result].dims));
    }
    let mut is_replaced = vec![false; graph.nodes.len()];
    for id in graph.ids().rev() {
        let node = &graph[id];
        let crop = areas[id.index()].take().filter(|area| size_of(&extents(area)) <= node.size() / 2);
        let own = || crop.clone().unwrap_or_else(|| whole(&node.dims));
        if let (Some(crop), Some(assembly)) = (&crop, assemblies.get(&id)) {
            for (piece, place) in &assembly.pieces {
                if let Some(common) = common(place, crop) {
                    read(&mut areas, *piece, &|| within(&common, place));
                }
            }
            if let Some(background) = assembly.background {
                read(&mut areas, background, &own);
            }
            is_replaced[id.index()] = true;
        }
        for (position, &operand) in node.operands.iter().enumerate() {
            match &node.kind {
                Kind::Update(_) if is_replaced[id.index()] => is_replaced[node.operands[0].index()] = true,
                _ if is_replaced[id.index()] => {}
                Kind::View(map) if position == 0 => {
                    read(&mut areas, operand, &|| image(map, &own(), &graph[operand].dims))
                }
                Kind::View(_) | Kind::Apply(_) => read(&mut areas, operand, &own),
                _ => read(&mut areas, operand, &|| whole(&graph[operand].dims)),
            }
        }
        areas[id.index()] = crop;
    }
    areas
}

fn whole(dims: &[usize]) -> Area {
    dims.iter().map(|&dim| 0..dim).collect()
}

fn extents(area: &Area) -> Dims {
    area.iter().map(Range::len).collect()
}

fn corner(area: &Area) -> IndexMap {
    IndexMap::offset_by(&area.iter().map(|range| range.start).collect::<Dims>())
}

fn around(one: &Area, other: &Area) -> Area {
    one.iter().zip(other).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
}

fn common(one: &Area, other: &Area) -> Option<Area> {
    let common: Area = one.iter().zip(other).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
    (!common.iter().any(Range::is_empty)).then_some(common)
}

/// `part` as seen from the corner of `area`.
fn within(part: &Area, area: &Area) -> Area {
    part.iter().zip(area).map(|(part, area)| part.start - area.start..part.end - area.start).collect()
}

/// The box around all that `map` may read of an array of `dims`, for an `area` of its view.
fn image(map: &IndexMap, area: &Area, dims: &[usize]) -> Area {
    let mut image = whole(dims);
    for (range, coordinate) in image.iter_mut().zip(map.after(&corner(area), |value| value).0) {
        if coordinate.dynamic.is_empty() {
            let (low, high) = coordinate.range(&extents(area));
            *range = low as usize..high as usize + 1;
        }
    }
    image
}

struct Cropper<'a> {
    writer: Writer,
    names: Vec<NodeId>,
    crops: &'a [Option<Area>],
}

impl Cropper<'_> {
    /// An area of an old node, which lies within its crop.
    fn slice(&mut self, id: NodeId, area: &Area) -> NodeId {
        let name = self.names[id.index()];
        if self.writer.graph[name].dims == extents(area) {
            return name;
        }
        let area = self.crops[id.index()].as_ref().map_or_else(|| area.clone(), |crop| within(area, crop));
        self.writer.view(&[name], corner(&area), &extents(&area))
    }

    /// A node whose users have all gone may no longer fit its operands. It is dead, and never looked at.
    fn node(&mut self, node: &Node, crop: Option<&Area>) -> NodeId {
        let mut new = node.renamed(&self.names);
        let is_view = matches!(node.kind, Kind::View(_));
        if let Some(crop) = crop {
            new.dims = extents(crop);
            for position in usize::from(is_view)..node.operands.len() {
                new.operands[position] = self.slice(node.operands[position], crop);
            }
        }
        if let Kind::View(map) = &mut new.kind {
            if let Some(crop) = crop {
                *map = map.after(&corner(crop), |value| value).without_unit_axes(&new.dims);
            }
            for (coordinate, range) in map.0.iter_mut().zip(self.crops[node.operands[0].index()].iter().flatten()) {
                coordinate.offset -= range.start as i64;
            }
        }
        self.writer.push(new)
    }

    fn assembly(&mut self, assembly: &Assembly, array: &Node, crop: &Area) -> NodeId {
        let dims = extents(crop);
        let mut whole = match assembly.background {
            Some(background) => {
                let part = self.slice(background, crop);
                self.writer.add(Kind::Copy, &[part], array.scalar, &dims)
            }
            None => self.writer.add(Kind::Uninit, &[], array.scalar, &dims),
        };
        for (piece, place) in &assembly.pieces {
            let Some(common) = common(place, crop) else { continue };
            let part = self.slice(*piece, &within(&common, place));
            let map = corner(&within(&common, crop)).without_unit_axes(&extents(&common));
            whole = self.writer.add(Kind::Update(map), &[whole, part], array.scalar, &dims);
        }
        whole
    }
}
