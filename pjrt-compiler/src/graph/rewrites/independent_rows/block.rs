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
use crate::plan::{ArrayType, BlockLoop, BlockOutput, LibraryOp, Plan, Scalar, Window};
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
        operands.push(block.first_value(node.operands[carried], dimension));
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
        let array = ArrayType::new(*scalar, &[&[blocks], &dims[..]].concat());
        outputs.push(BlockOutput { window: window(array, size_of(dims)), is_sum: false });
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
        let stacked = outer.add(Kind::Result(output), &[step], *scalar, dims);
        values.push(joined(outer, stacked, rows.carried[&used[output]]));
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
    let mut apart = dims.clone();
    apart.insert(d, blocks);
    let mut map = IndexMap::identity(apart.len());
    map.0[..=d].rotate_right(1);
    let interleaved = writer.view(&[stacked], map, &apart);
    dims[d] *= blocks;
    writer.add(Kind::Reshape, &[interleaved], scalar, &dims)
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
        let stride = dimension.map_or(0, |d| dims[d] * dense_strides(&whole.dims)[d] as usize);
        let position = IndexMap::identity(dims.len()).without_unit_axes(&dims).linear(&whole.dims);
        let span = position.range(&dims).1 as usize + 1;

        let parameter = self.inner.add(Kind::Parameter(self.inputs.len()), &[], whole.scalar, &[span]);
        self.inputs.push(array);
        self.windows.push(window(ArrayType::new(whole.scalar, &whole.dims), stride));
        self.inner.view(&[parameter], IndexMap(vec![position]), &dims)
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
            match &mut node.kind {
                Kind::View(map) => *map = map.clone().without_unit_axes(&node.dims),
                Kind::Update(map) => *map = map.clone().without_unit_axes(&body.graph[node.operands[1]].dims),
                _ => {}
            }
            body.origin = whole.origins[id.index()];
            names.insert((id, dimension), body.push(node));
        }
        let results = rows.carried.iter().map(|(&carried, &dimension)| names[&(whole.results[carried], dimension)]);
        Graph { results: results.collect(), ..body.graph }
    }
}
