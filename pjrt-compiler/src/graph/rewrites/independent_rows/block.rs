//! The plan that runs a loop on one block of rows, and the step that runs it for all blocks.

use std::sync::Arc;

use pjrt_core::{ElementType, Result, Shape};
use rustc_hash::FxHashMap;

use super::rows::{Rows, is_table};
use crate::config::Config;
use crate::graph::dims::{Dims, size_of};
use crate::graph::index::{Coordinate, IndexMap, dense_strides};
use crate::graph::node::{Block, CompoundKind, Graph, Kind, Node, NodeId, Program, Trips};
use crate::graph::rewrites::tiling::cut::Part;
use crate::graph::writer::Writer;
use crate::plan::{ArrayType, BlockLoop, BlockOutput, LibraryOp, Op, Plan, Scalar, Window};
use crate::planning::plan_program;
use crate::signature::Signature;

/// Adds the step that stands for the loop `node`, and gives the loop's results at the `used` positions.
pub fn add_step(
    outer: &mut Writer,
    program: &mut Program,
    config: &Config,
    node: &Node,
    rows: &Rows,
    blocks: usize,
    used: &[usize],
) -> Result<Vec<NodeId>> {
    let Kind::Compound(index) = node.kind else { unreachable!("a loop") };
    let compound = &program.compounds[index];
    let CompoundKind::Loop { trips: Trips::Known(trips), body } = &compound.kind else {
        unreachable!("a counted loop")
    };
    let inner = Writer { origin: outer.origin, ..Writer::default() };
    let mut block = BlockWriter { outer, inner, blocks, inputs: Vec::new(), windows: Vec::new() };

    let mut operands = Vec::new();
    for (&carried, &dimension) in &rows.carried {
        let first = node.operands[carried];
        operands.push(if rows.totals.contains(&carried) {
            block.zeros_like(first)
        } else {
            block.first_value(first, dimension)
        });
    }
    let types: Vec<_> =
        operands.iter().map(|&id| (block.inner.graph[id].scalar, block.inner.graph[id].dims.clone())).collect();
    let graph = block.body(&body.graph, rows, &node.operands, &mut operands);
    let body = Block { graph, captures: types.len()..operands.len() };
    let kind = CompoundKind::Loop { trips: Trips::Known(*trips), body };
    let index = program.add_compound(program.new_compound(kind, types.clone()));

    let BlockWriter { outer, mut inner, inputs, windows, .. } = block;
    let repeat = inner.add(Kind::Compound(index), &operands, Scalar::U8, &[]);
    let mut outputs = Vec::new();
    for &position in used {
        let (scalar, dims) = &types[position];
        let result = inner.add(Kind::Result(position), &[repeat], *scalar, dims);
        inner.graph.results.push(result);
        let is_sum = rows.totals.contains(&position);
        let window = match is_sum {
            true => window(ArrayType::new(*scalar, dims), 0),
            false => window(ArrayType::new(*scalar, &[&[blocks], &dims[..]].concat()), size_of(dims)),
        };
        outputs.push(BlockOutput { window, is_sum });
    }
    let results: Vec<_> =
        outputs.iter().map(|output| (output.window.array.scalar, output.window.array.dims[..].into())).collect();
    let step = BlockLoop {
        grid: vec![blocks],
        rows: rows.carried.iter().filter_map(|(&carried, &d)| Some(types[carried].1[d?])).min().unwrap_or(1),
        columns: 1,
        inputs: windows,
        outputs,
        whole: Arc::new(plan(inner.graph, program, config)?),
        last: None,
        narrowing: None,
    };
    let kind = CompoundKind::Library(LibraryOp::BlockLoop(Arc::new(step)));
    let index = program.add_compound(program.new_compound(kind, results.clone()));
    let step = outer.add(Kind::Compound(index), &inputs, Scalar::U8, &[]);

    let mut values = Vec::new();
    for (output, (scalar, dims)) in results.iter().enumerate() {
        let result = outer.add(Kind::Result(output), &[step], *scalar, dims);
        let carried = used[output];
        values.push(match rows.totals.contains(&carried) {
            true => outer.apply(Op::Add, &[node.operands[carried], result]),
            false => joined(outer, result, rows.carried[&carried]),
        });
    }
    Ok(values)
}

fn window(array: ArrayType, stride: usize) -> Window {
    Window { array, offset: 0, strides: vec![stride], column_stride: 0 }
}

/// The whole array, from its blocks along a new first dimension. If it has no rows, every block has all of it.
fn joined(writer: &mut Writer, stacked: NodeId, dimension: Option<usize>) -> NodeId {
    let Node { scalar, mut dims, .. } = writer.graph[stacked].clone();
    let blocks = dims.remove(0);
    let Some(d) = dimension else {
        let mut map = IndexMap::identity(dims.len());
        map.0.insert(0, Coordinate::default());
        return writer.view(&[stacked], map, &dims);
    };
    let (apart, map) = interleaving(&dims, d, blocks);
    let interleaved = writer.view(&[stacked], map, &apart);
    dims[d] *= blocks;
    writer.add(Kind::Reshape, &[interleaved], scalar, &dims)
}

/// The dimensions and the map of a view of stacked blocks of `dims`, which has the blocks just before dimension `d`.
fn interleaving(dims: &[usize], d: usize, blocks: usize) -> (Dims, IndexMap) {
    let mut apart = Dims::from_slice(dims);
    apart.insert(d, blocks);
    let mut map = IndexMap::identity(apart.len());
    map.0[..=d].rotate_right(1);
    let map = map.without_unit_axes(&apart);
    (apart, map)
}

/// The stack of blocks of `dims` that an array was [`joined`] from, if it was.
fn stacked_source(graph: &Graph, array: NodeId, dims: &[usize], d: usize, blocks: usize) -> Option<NodeId> {
    let (Kind::Reshape, &[interleaved]) = (&graph[array].kind, &graph[array].operands[..]) else { return None };
    let (apart, map) = interleaving(dims, d, blocks);
    let view = &graph[interleaved];
    let is_joined = view.scalar == graph[array].scalar && view.dims == apart && view.kind == Kind::View(map);
    is_joined.then(|| view.operands[0]).filter(|&stacked| graph[stacked].dims[..] == [&[blocks], dims].concat())
}

/// Plans a graph that refers to the program's tables as a program of its own.
fn plan(graph: Graph, program: &mut Program, config: &Config) -> Result<Plan> {
    let as_bytes = |node: &Node| Shape::new(ElementType::U8, [node.bytes()]);
    let parameters = graph.nodes.iter().filter(|node| matches!(node.kind, Kind::Parameter(_))).map(as_bytes);
    let results = graph.results.iter().map(|&result| as_bytes(&graph[result]));
    let signature = Signature::plain("block", parameters.collect::<Result<_>>()?, results.collect::<Result<_>>()?);
    let entry = std::mem::replace(&mut program.graph, graph);
    let plan = plan_program(program, signature, config);
    program.graph = entry;
    plan
}

struct BlockWriter<'a> {
    /// The graph that the loop is in.
    outer: &'a mut Writer,
    /// The program of one block.
    inner: Writer,
    blocks: usize,
    /// The step's operands, and where a block's part of each starts.
    inputs: Vec<NodeId>,
    windows: Vec<Window>,
}

impl BlockWriter<'_> {
    fn dims(&self, whole: &Node, dimension: Option<usize>) -> Dims {
        let mut dims = whole.dims.clone();
        if let Some(d) = dimension {
            dims[d] /= self.blocks;
        }
        dims
    }

    /// A block's part of an outer array.
    fn input(&mut self, array: NodeId, dimension: Option<usize>) -> NodeId {
        let whole = &self.outer.graph[array];
        let dims = self.dims(whole, dimension);
        // The blocks that an earlier loop has made need not be joined and taken apart again.
        let stacked = dimension.and_then(|d| stacked_source(&self.outer.graph, array, &dims, d, self.blocks));
        let layout = if stacked.is_some() { &dims } else { &whole.dims };
        let stride = match stacked {
            Some(_) => size_of(&dims),
            None => dimension.map_or(0, |d| dims[d] * dense_strides(layout)[d] as usize),
        };
        let position = IndexMap::identity(dims.len()).without_unit_axes(&dims).linear(layout);
        let array = stacked.unwrap_or(array);
        let whole = &self.outer.graph[array];
        let span = position.range(&dims).1 as usize + 1;

        let parameter = self.inner.add(Kind::Parameter(self.inputs.len()), &[], whole.scalar, &[span]);
        self.inputs.push(array);
        self.windows.push(window(ArrayType::new(whole.scalar, &whole.dims), stride));
        self.inner.view(&[parameter], IndexMap(vec![position]), &dims)
    }

    fn zeros_like(&mut self, array: NodeId) -> NodeId {
        let Node { scalar, dims, .. } = &self.outer.graph[array];
        let zeros = self.inner.splat(*scalar, 0, dims);
        self.inner.add(Kind::Copy, &[zeros], *scalar, dims)
    }

    fn first_value(&mut self, array: NodeId, dimension: Option<usize>) -> NodeId {
        let whole = &self.outer.graph[array];
        let scalar = whole.scalar;
        let dims = self.dims(whole, dimension);
        if self.outer.graph.is_blank(array) {
            return self.inner.blank(scalar, &dims);
        }
        let value = self.input(array, dimension);
        self.inner.add(Kind::Copy, &[value], scalar, &dims)
    }

    /// The body for one block. What it captures is appended to the `operands` of its loop.
    fn body(&mut self, whole: &Graph, rows: &Rows, outer_operands: &[NodeId], operands: &mut Vec<NodeId>) -> Graph {
        let mut body = Writer::default();
        let mut names = FxHashMap::<Part, NodeId>::default();
        for (&(id, dimension), cuts) in &rows.parts {
            let mut node = Node { dims: self.dims(&whole[id], dimension), ..whole[id].clone() };
            for (operand, &cut) in node.operands.iter_mut().zip(cuts) {
                *operand = names[&(*operand, cut)];
            }
            let captured = match node.kind {
                Kind::Parameter(index) if index >= whole.results.len() => Some(outer_operands[index]),
                _ if is_table(&node, dimension) => Some(self.outer.push(whole[id].clone())),
                _ => None,
            };
            if let Some(array) = captured {
                node.kind = Kind::Parameter(operands.len());
                operands.push(self.input(array, dimension));
            }
            body.origin = whole.origins[id.index()];
            if matches!(node.kind, Kind::MovedView(_)) && dimension.is_some() {
                node.operands[1] = body.with_number(Op::Div, node.operands[1], self.blocks as i64);
            }
            match &mut node.kind {
                Kind::View(map) | Kind::MovedView(map) => *map = map.clone().without_unit_axes(&node.dims),
                Kind::Update(map) => *map = map.clone().without_unit_axes(&body.graph[node.operands[1]].dims),
                _ => {}
            }
            names.insert((id, dimension), body.push(node));
        }
        let results = rows.carried.iter().map(|(&carried, &dimension)| names[&(whole.results[carried], dimension)]);
        Graph { results: results.collect(), ..body.graph }
    }
}
