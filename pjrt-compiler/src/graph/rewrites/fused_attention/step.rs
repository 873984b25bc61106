//! Runs a chain's blocks as one [`BlockLoop`] step, whose threads each keep a block of scores in their caches.

use std::sync::Arc;

use pjrt_core::{ElementType, Result, Shape};

use super::block::{Block, BlockInput, Cut, read};
use super::chain::{Chain, TermId, TermKind};
use super::notes::Plans;
use crate::graph::builder::{Builder, Value};
use crate::graph::dims::size_of;
use crate::graph::index::Coordinate;
use crate::graph::rewrites::masked_keys::{self, Mask};
use crate::plan::{ArrayType, BlockLoop, BlockOutput, LibraryOp, NarrowPlan, Narrowing, Origin, Plan, Scalar, Window};
use crate::planning::plan_program;
use crate::rewrite::Rewrite;
use crate::signature::Signature;

/// Keys or values that this many blocks read repay a copy in the layout that matmuls read quickest.
const READS_THAT_REPAY_A_COPY: usize = 4;

/// The chain's outputs as flat arrays, from its inputs as flat arrays.
pub fn outputs<'g>(
    graph: &'g Builder,
    mut chain: Chain,
    cut: Cut,
    mut inputs: Vec<Value<'g>>,
    origin: &Origin,
) -> Result<Vec<Value<'g>>> {
    let mask = if graph.allows(Rewrite::MaskedKeys) { masked_keys::find(&mut chain) } else { None };
    let needed = mask.as_ref().map(|mask| needed_keys(graph, &chain, cut, mask, &inputs));
    copy_shared_operands(&mut chain, cut, &mut inputs);

    let key = chain.axes.keys.start;
    let window = |array: ArrayType, index: &Coordinate| Window {
        array,
        offset: index.offset as usize,
        strides: cut.strides(index),
        column_stride: if mask.is_some() { index.stride(key) as usize } else { 0 },
    };
    let mut input_windows = Vec::new();
    for (input, index) in inputs.iter().zip(&chain.inputs) {
        input_windows.push(window(ArrayType::new(input.scalar(), &[input.size()]), index));
    }
    let mut outputs = Vec::new();
    for &output in &chain.outputs {
        let order = chain.order(chain[output].axes);
        let array = ArrayType::new(chain[output].scalar, &[size_of(&chain.extents_of(&order))]);
        let window = window(array, &chain.dense_index(&order));
        outputs.push(BlockOutput { is_sum: cut.sums(&chain, output) || window.column_stride != 0, window });
    }

    let Plans { whole, last, narrow } = plans(graph, &chain, cut, mask.as_ref(), origin)?;
    let mut narrowing = None;
    if let Some((ranges, window)) = needed {
        inputs.push(ranges);
        narrowing = Some(Narrowing { needed: window, plans: narrow });
    }
    let block_loop = BlockLoop {
        grid: cut.grid(&chain),
        rows: cut.length,
        columns: size_of(&chain.extents[chain.axes.keys.clone()]),
        inputs: input_windows,
        outputs,
        whole,
        last,
        narrowing,
    };
    Ok(graph.library_step(LibraryOp::BlockLoop(Arc::new(block_loop)), &inputs))
}

/// The range of keys that each whole block needs, and where it finds that. Heads that share a mask share its ranges.
fn needed_keys<'g>(
    graph: &'g Builder,
    chain: &Chain,
    cut: Cut,
    mask: &Mask,
    inputs: &[Value<'g>],
) -> (Value<'g>, Window) {
    let inputs = inputs.iter().map(|&array| BlockInput { array, start: None }).collect();
    let is_visible = Block::new(graph, chain, &chain.extents, inputs).value(mask.is_visible);
    let mut order = chain.order(chain[mask.is_visible].axes);
    order.pop();
    let ranges = masked_keys::ranges(is_visible, order.contains(&cut.axis).then_some(cut.length));

    let mut strides = vec![0; cut.axis + 1];
    let dims = ranges.dims();
    for (d, &axis) in order.iter().enumerate() {
        strides[axis] = size_of(&dims[d + 1..]);
    }
    (ranges, Window { array: ArrayType::new(Scalar::I32, &dims), offset: 0, strides, column_stride: 0 })
}

/// Gives the keys and values of each head a dense matrix of their own, with the summed axis first.
fn copy_shared_operands(chain: &mut Chain, cut: Cut, inputs: &mut [Value]) {
    for id in chain.ids() {
        let TermKind::Matmul { operands, .. } = chain[id].kind else { continue };
        for operand in operands {
            let TermKind::Input(number) = chain[operand].kind else { continue };
            let axes = chain[operand].axes;
            let grid = cut.grid(chain);
            let reads: usize = (0..grid.len()).filter(|&axis| !axes.contains(axis)).map(|axis| grid[axis]).product();
            let mut order = chain.order(axes);
            order.sort_by_key(|&axis| (axis > cut.axis, axis > cut.axis && chain[id].axes.contains(axis)));
            let dense = chain.dense_index(&order);
            let index = &chain.inputs[number];
            let is_dense = order.iter().all(|&axis| axis <= cut.axis || index.stride(axis) == dense.stride(axis));
            if chain.has_keys(operand) && reads >= READS_THAT_REPAY_A_COPY && !is_dense {
                let whole = BlockInput { array: inputs[number], start: None };
                inputs[number] = read(whole, index, &order, &chain.extents).copied();
                chain.inputs[number] = dense;
            }
        }
    }
}

fn plans(graph: &Builder, chain: &Chain, cut: Cut, mask: Option<&Mask>, origin: &Origin) -> Result<Plans> {
    let key = (chain.clone(), cut.length);
    if let Some(plans) = graph.state.borrow().attention.plans.get(&key) {
        return Ok(plans.clone());
    }
    // The step moves each argument to its block's first element.
    let mut chain = chain.clone();
    for index in &mut chain.inputs {
        index.offset = 0;
    }
    let compile = |extents: &[usize], check| block_plan(graph, &chain, extents, check, origin).map(Arc::new);
    let mut extents = cut.extents(&chain, cut.length);
    let mut plans = Plans { whole: compile(&extents, None)?, last: None, narrow: Vec::new() };
    if cut.rest(&chain) > 0 {
        plans.last = Some(compile(&cut.extents(&chain, cut.rest(&chain)), None)?);
    }
    if let Some(mask) = mask {
        for columns in masked_keys::widths(&chain) {
            extents[chain.axes.keys.start] = columns;
            plans.narrow.push(NarrowPlan { columns, plan: compile(&extents, Some(mask.was_safe_to_skip))? });
        }
    }
    graph.state.borrow_mut().attention.plans.insert(key, plans.clone());
    Ok(plans)
}

/// Compiles one block as a program of its own, whose results are the chain's outputs and then `check`.
fn block_plan(
    outer: &Builder,
    chain: &Chain,
    extents: &[usize],
    check: Option<TermId>,
    origin: &Origin,
) -> Result<Plan> {
    let graph = Builder::new(outer.config.clone());
    graph.begin(Origin { name: origin.name.clone(), location: origin.location.clone(), caller: origin.caller.clone() });
    let mut parameters = Vec::new();
    for term in &chain.terms {
        if let TermKind::Input(number) = term.kind {
            let span = chain.inputs[number].range(extents).1 as usize + 1;
            parameters.push(graph.parameter(number, term.scalar, &[span]));
        }
    }
    let inputs = parameters.iter().map(|&array| BlockInput { array, start: None }).collect();
    let mut block = Block::new(&graph, chain, extents, inputs);
    let results: Vec<Value> = chain.outputs.iter().copied().chain(check).map(|term| block.value(term)).collect();

    let as_bytes = |values: &[Value]| -> Result<Vec<Shape>> {
        values.iter().map(|value| Shape::new(ElementType::U8, [value.node().bytes()])).collect()
    };
    let signature = Signature::plain("block", as_bytes(&parameters)?, as_bytes(&results)?);
    plan_program(&graph.finish(parameters.len(), &results), signature, &outer.config)
}
