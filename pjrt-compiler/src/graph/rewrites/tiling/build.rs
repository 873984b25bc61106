//! Puts a region into a counted loop.
//!
//! The loop carries the first unit of its tile, and then each output. An output with tiles is written one tile at a time,
//! and a total starts from its op's identity.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cut::{self, Cut, Part};
use super::region::{Region, Source, part};
use super::sizes::History;
use super::tiles::Tiles;
use crate::config::Config;
use crate::graph::dims::{Dims, position_type, size_of};
use crate::graph::index::IndexMap;
use crate::graph::node::{Block, CompoundKind, Graph, Kind, Node, NodeId, Program, Trips};
use crate::graph::writer::Writer;
use crate::plan::{Op, Scalar};
use crate::target::MatmulLayout;

/// The graph with the regions' outputs coming from loops, and the history of its nodes.
pub fn with_loops(
    graph: &Graph,
    program: &mut Program,
    config: &Config,
    history: &[History],
    loops: &[(Region, Tiles)],
) -> (Graph, Vec<History>) {
    let mut writer = Writer::default();
    let mut names = vec![NodeId(0); graph.nodes.len()];
    let copy = |writer: &mut Writer, names: &mut [NodeId], id: NodeId| {
        names[id.index()] = writer.graph.push(graph[id].renamed(names), graph.origins[id.index()]);
    };
    let ids = |range: Range<usize>| range.map(|index| NodeId(index as u32));
    let mut history = history.to_vec();
    let mut done = 0;
    for (region, tiles) in loops {
        for id in ids(done..region.span.end).filter(|id| !region.waiting.contains(id)) {
            copy(&mut writer, &mut names, id);
        }
        let outputs =
            Loops { graph, config, region, units: tiles.units }.add(&mut writer, program, &names, tiles.length);
        for id in ids(region.span.clone()).filter(|id| region.waiting.contains(id)) {
            history[id.index()].recomputations += u8::from(region.recomputes);
            match region.outputs.binary_search_by_key(&id, |output| output.0) {
                Ok(position) => {
                    names[id.index()] = outputs[position];
                    history[id.index()] = History::OF_LOOP;
                }
                Err(_) => copy(&mut writer, &mut names, id),
            }
        }
        for (&(id, _), source) in &region.parts {
            history[id.index()].is_stored |= matches!(source, Source::Captured);
        }
        done = region.span.end;
    }
    for id in ids(done..graph.nodes.len()) {
        copy(&mut writer, &mut names, id);
    }
    let rewritten =
        Graph { results: graph.results.iter().map(|result| names[result.index()]).collect(), ..writer.graph };

    let mut new_history = vec![History::OF_LOOP; rewritten.nodes.len()];
    for (name, own) in names.iter().zip(history) {
        new_history[name.index()] = own;
    }
    let live = rewritten.live_nodes(program);
    let history = new_history.into_iter().zip(&live).filter(|pair| *pair.1).map(|pair| pair.0).collect();
    (rewritten.only(&live), history)
}

struct Loops<'a> {
    graph: &'a Graph,
    config: &'a Config,
    region: &'a Region,
    units: usize,
}

impl Loops<'_> {
    /// Adds a loop over tiles of `length` units, and one more tile if that leaves some over. Gives the outputs.
    fn add(&self, writer: &mut Writer, program: &mut Program, names: &[NodeId], length: usize) -> Vec<NodeId> {
        let captured = self.region.parts.iter().filter(|(_, source)| matches!(source, Source::Captured));
        let captured: Vec<_> = captured.map(|(part, _)| names[part.0.index()]).collect();
        writer.origin = self.graph.origins[self.region.outputs[0].0.index()];
        let mut outputs: Vec<_> =
            self.region.outputs.iter().map(|&(id, cut)| self.blank(writer, names, id, cut)).collect();

        let left_over = self.units % length;
        let whole_tiles = self.units / length - usize::from(left_over > 0);
        let mut runs = vec![(0, whole_tiles, length)];
        if left_over > 0 {
            runs.push((whole_tiles * length, 1, length + left_over));
        }
        for (first, count, length) in runs {
            let counter = writer.splat(position_type(self.units), first as u64, &[]);
            let carried =
                [&[writer.add(Kind::Copy, &[counter], position_type(self.units), &[])], &outputs[..]].concat();
            let types: Vec<_> =
                carried.iter().map(|&id| (writer.graph[id].scalar, writer.graph[id].dims.clone())).collect();
            let operands = [&carried[..], &captured].concat();
            let body = Block { graph: Body::build(self, program, length), captures: carried.len()..operands.len() };
            let kind = CompoundKind::Loop { trips: Trips::Known(count as u64), body };
            let index = program.add_compound(program.new_compound(kind, types.clone()));
            let node = writer.add(Kind::Compound(index), &operands, Scalar::U8, &[]);
            for (position, (scalar, dims)) in types.iter().enumerate().skip(1) {
                outputs[position - 1] = writer.add(Kind::Result(position), &[node], *scalar, dims);
            }
        }
        outputs
    }

    /// An output before the first tile.
    fn blank(&self, writer: &mut Writer, names: &[NodeId], id: NodeId, cut: Cut) -> NodeId {
        let node = &self.graph[id];
        let Node { scalar, dims, .. } = node;
        match (cut, &node.kind) {
            (Cut::Total(_), Kind::Result(_)) => names[self.graph[node.operands[0]].operands[0].index()],
            (Cut::Total(_), _) => {
                let identity =
                    writer.splat(*scalar, total_op(node).identity(*scalar).expect("an op that reduces"), dims);
                writer.add(Kind::Copy, &[identity], *scalar, dims)
            }
            (Cut::Along(_), _) => writer.blank(*scalar, dims),
        }
    }
}

fn total_op(node: &Node) -> Op {
    if let Kind::Reduce(op) = node.kind { op } else { Op::Add }
}

/// A view in the body that moves with the tile.
struct Moving {
    source: NodeId,
    /// The view's map for the first tile.
    map: IndexMap,
    /// The elements of the source from one unit to the next.
    stride: i64,
}

struct Body<'a> {
    loops: &'a Loops<'a>,
    writer: Writer,
    /// The units in a tile.
    length: usize,
    /// The first unit of the tile.
    counter: NodeId,
    names: FxHashMap<Part, NodeId>,
    moving: FxHashMap<NodeId, Moving>,
}

impl<'a> Body<'a> {
    fn build(loops: &'a Loops<'a>, program: &mut Program, length: usize) -> Graph {
        let Loops { graph, region, units, .. } = *loops;
        let mut writer = Writer { origin: graph.origins[region.outputs[0].0.index()], ..Writer::default() };
        let counter = writer.add(Kind::Parameter(0), &[], position_type(units), &[]);
        let mut body =
            Self { loops, writer, length, counter, names: FxHashMap::default(), moving: FxHashMap::default() };

        let mut captures = 1 + region.outputs.len()..;
        for (&(id, dimension), source) in &region.parts {
            body.writer.origin = graph.origins[id.index()];
            let name = match source {
                Source::Captured => body.parameter(captures.next().expect("a number"), id),
                Source::Sliced => {
                    let whole = [body.names[&(id, None)]];
                    body.moving_view(id, dimension.expect("a slice"), &whole, IndexMap::identity(graph[id].dims.len()))
                }
                Source::Computed(None, operands) => {
                    let operands = operands.iter().map(|operand| body.names[operand]).collect();
                    body.writer.push(Node { operands, ..graph[id].clone() })
                }
                Source::Computed(Some(cut), operands) => body.tile(program, id, *cut, operands),
            };
            body.names.insert((id, dimension), name);
        }
        let outputs: Vec<_> = (0..region.outputs.len()).map(|output| body.next_output(output)).collect();
        let next = body.writer.with_number(Op::Add, counter, length as i64);
        let body = Graph { results: [vec![next], outputs].concat(), ..body.writer.graph };
        body.only(&body.live_nodes(program))
    }

    fn parameter(&mut self, index: usize, like: NodeId) -> NodeId {
        let Node { scalar, dims, .. } = &self.loops.graph[like];
        self.writer.add(Kind::Parameter(index), &[], *scalar, dims)
    }

    /// The elements in a unit of a dimension.
    fn unit(&self, id: NodeId, dimension: usize) -> usize {
        self.loops.graph[id].dims[dimension] / self.loops.units
    }

    fn tile_dims(&self, id: NodeId, dimension: usize) -> Dims {
        let mut dims = self.loops.graph[id].dims.clone();
        dims[dimension] = self.unit(id, dimension) * self.length;
        dims
    }

    /// `map` for the current tile along `dimension` of `id`. It gets one more dynamic value, at the end of `operands`.
    fn moved(&mut self, id: NodeId, dimension: usize, mut map: IndexMap, operands: &mut Vec<NodeId>) -> IndexMap {
        for coordinate in &mut map.0 {
            coordinate.add_dynamic(operands.len(), coordinate.stride(dimension) * self.unit(id, dimension) as i64);
        }
        let dims = self.tile_dims(id, dimension);
        if map.0.iter().any(|coordinate| coordinate.stride(dimension) != 0) {
            operands.push(self.writer.spread(self.counter, &dims));
        }
        map.without_unit_axes(&dims)
    }

    /// A tile of what `map` reads from a whole array, which is the first of `operands`.
    fn moving_view(&mut self, id: NodeId, dimension: usize, operands: &[NodeId], map: IndexMap) -> NodeId {
        let mut all = operands.to_vec();
        let moved = self.moved(id, dimension, map.clone(), &mut all);
        let view = self.writer.view(&all, moved, &self.tile_dims(id, dimension));
        let source = &self.writer.graph[operands[0]];
        if map.is_static() && !matches!(source.kind, Kind::View(_)) {
            let stride = map.linear(&source.dims).stride(dimension) * self.unit(id, dimension) as i64;
            self.moving.insert(view, Moving { source: operands[0], map, stride });
        }
        view
    }

    fn tile(&mut self, program: &mut Program, id: NodeId, cut: Cut, parts: &[Part]) -> NodeId {
        let node = &self.loops.graph[id];
        if let Kind::Compound(index) = node.kind {
            return self.compound(program, id, index, cut, parts);
        }
        let operands: Vec<_> = parts.iter().map(|part| self.names[part]).collect();
        let dims = if let Cut::Along(d) = cut { self.tile_dims(id, d) } else { node.dims.clone() };
        match (&node.kind, cut) {
            (Kind::View(map), Cut::Along(d)) if parts[0].1.is_none() => self.moving_view(id, d, &operands, map.clone()),
            (Kind::View(map), _) => self.writer.view(&operands, map.clone(), &dims),
            (Kind::Update(map), _) => {
                let map = map.clone().without_unit_axes(&self.writer.graph[operands[1]].dims);
                self.writer.add(Kind::Update(map), &operands, node.scalar, &dims)
            }
            (&Kind::Iota(along), Cut::Along(d)) if along == d => {
                let within = self.writer.add(Kind::Iota(d), &[], node.scalar, &dims);
                let first = self.writer.convert(self.counter, node.scalar);
                let first = self.writer.with_number(Op::Mul, first, self.unit(id, d) as i64);
                let first = self.writer.spread(first, &dims);
                self.writer.apply(Op::Add, &[first, within])
            }
            (Kind::Matmul { .. }, _) => self.matmul(Node { operands: operands.into(), dims, ..node.clone() }),
            (kind, _) => self.writer.add(kind.clone(), &operands, node.scalar, &dims),
        }
    }

    /// Adds a matmul that reads its moving operands where they lie, if the target can.
    fn matmul(&mut self, mut node: Node) -> NodeId {
        let can_move = self.loops.config.target.matmul_layout() != MatmulLayout::Blas;
        for side in 0..2 {
            let Some(Moving { source, map, stride }) = self.moving.get(&node.operands[side]).filter(|_| can_move)
            else {
                continue;
            };
            let Node { scalar, dims, .. } = self.writer.graph[node.operands[side]].clone();
            let first = self.writer.convert(self.counter, Scalar::I64);
            let distance = self.writer.with_number(Op::Mul, first, *stride);
            let kind = Kind::MovedView(map.clone().without_unit_axes(&dims));
            node.operands[side] = self.writer.add(kind, &[*source, distance], scalar, &dims);
        }
        self.writer.push(node)
    }

    fn compound(&mut self, program: &mut Program, id: NodeId, index: usize, cut: Cut, parts: &[Part]) -> NodeId {
        let Loops { graph, region, .. } = *self.loops;
        let Cut::Along(d) = cut else {
            let is_its_result = |output: &(NodeId, Cut)| graph[output.0].operands.first() == Some(&id);
            let output = region.outputs.iter().position(is_its_result).expect("a total is an output");
            let target = self.parameter(1 + output, parts[0].0);
            let operands = [target, self.names[&parts[1]], self.names[&parts[2]]];
            return self.writer.add(Kind::Compound(index), &operands, Scalar::U8, &[]);
        };
        let mut operands: Vec<_> = parts.iter().map(|part| self.names[part]).collect();
        let mut dims = self.writer.graph[operands[0]].dims.clone();
        let whole = &program.compounds[index];
        let kind = match &whole.kind {
            CompoundKind::Library(op) => {
                let op = op.with_lines(op.lines().expect("the op can be cut") / self.loops.units * self.length);
                dims = op.describe().outputs[0].dims[..].into();
                CompoundKind::Library(op)
            }
            &CompoundKind::Scatter { ref window, unique, ref combine } => {
                operands[1] = self.starts_in_tile(operands[1], parts[0].0, d, window);
                CompoundKind::Scatter { window: window.clone(), unique, combine: combine.clone() }
            }
            &CompoundKind::Scan { extents, only_last, ref combine } => {
                let along = cut::scanned_dimension(&graph[parts[0].0].dims, extents).expect("the scan can be cut");
                let extents = [size_of(&dims[..along]), dims[along], size_of(&dims[along + 1..])];
                if only_last {
                    dims.remove(along);
                }
                CompoundKind::Scan { extents, only_last, combine: combine.clone() }
            }
            CompoundKind::Argsort { comparator } => {
                let last = dims.len() - 1;
                dims[last] = whole.results[0].1[last];
                CompoundKind::Argsort { comparator: comparator.clone() }
            }
            _ => unreachable!("no other compound has tiles"),
        };
        let results = whole.results.iter().map(|(scalar, _)| (*scalar, dims.clone())).collect();
        let index = program.add_compound(program.new_compound(kind, results));
        self.writer.add(Kind::Compound(index), &operands, Scalar::U8, &[])
    }

    /// A scatter's `starts` in the current tile of its `target`. They are negative for the windows of other tiles.
    fn starts_in_tile(
        &mut self,
        starts: NodeId,
        target: NodeId,
        dimension: usize,
        window: &[(usize, usize)],
    ) -> NodeId {
        let Node { scalar, dims, .. } = self.writer.graph[starts].clone();
        let elements = size_of(&self.tile_dims(target, dimension));
        let reach: usize = window.iter().map(|(size, stride)| (size - 1) * stride).sum();
        let first = self.writer.convert(self.counter, scalar);
        let first = self.writer.with_number(Op::Mul, first, (elements / self.length) as i64);
        let first = self.writer.spread(first, &dims);
        let within = self.writer.apply(Op::Sub, &[starts, first]);
        let end = self.writer.splat(scalar, (elements - reach) as u64, &dims);
        let fits = self.writer.apply(Op::Lt, &[within, end]);
        let skipped = self.writer.splat(scalar, u64::MAX, &dims);
        self.writer.apply(Op::Select, &[fits, within, skipped])
    }

    /// An output after this tile.
    fn next_output(&mut self, output: usize) -> NodeId {
        let (id, cut) = self.loops.region.outputs[output];
        let node = &self.loops.graph[id];
        let tile = self.names[&part(id, cut)];
        self.writer.origin = self.loops.graph.origins[id.index()];
        if let (Cut::Total(_), Kind::Result(_)) = (cut, &node.kind) {
            return tile;
        }
        let mut operands = vec![self.parameter(1 + output, id), tile];
        let Cut::Along(d) = cut else { return self.writer.apply(total_op(node), &operands) };
        let map = self.moved(id, d, IndexMap::identity(node.dims.len()), &mut operands);
        self.writer.add(Kind::Update(map), &operands, node.scalar, &node.dims)
    }
}
