//! Runs a chain's blocks as a loop of ordinary steps, which bounds the memory on any backend.

use pjrt_core::Result;

use super::block::{Block, BlockInput, Cut};
use super::chain::Chain;
use crate::graph::builder::{Builder, Value};
use crate::graph::dims::size_of;
use crate::graph::index::{Coordinate, IndexMap};
use crate::plan::{Op, Scalar};

/// The cut with the largest blocks of at most `most_scores`, or else with one query in each.
pub fn cut(chain: &Chain, most_scores: usize) -> Cut {
    let scores_after = |axis: usize| size_of(&chain.extents[axis + 1..chain.axes.keys.end]);
    let query = chain.axes.query;
    let axis = (0..query).find(|&axis| scores_after(axis) <= most_scores).unwrap_or(query);
    // A power of two suits matmuls, and often leaves no short block.
    let length = 1 << (most_scores / scores_after(axis)).max(1).ilog2();
    Cut { axis, length: chain.extents[axis].min(length) }
}

/// The chain's outputs as flat arrays, from its inputs as flat arrays.
pub fn outputs<'g>(graph: &'g Builder, chain: &Chain, cut: Cut, inputs: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
    let mut outputs = Vec::new();
    for &output in &chain.outputs {
        let size = size_of(&chain.extents_of(&chain.order(chain[output].axes)));
        outputs.push(graph.splat(chain[output].scalar, 0, &[size]));
    }
    let whole_blocks = chain.extents[cut.axis] / cut.length;
    for (blocks, length) in [(0..whole_blocks, cut.length), (whole_blocks..whole_blocks + 1, cut.rest(chain))] {
        if length == 0 {
            continue;
        }
        let mut grid = cut.grid(chain);
        grid[cut.axis] = blocks.len();
        outputs = graph.counted_loop(size_of(&grid), &outputs, |counter, outputs| {
            let mut position = position_in(&grid, counter.convert(Scalar::I64));
            position[cut.axis] = position[cut.axis] + blocks.start as i64;
            Ok(with_block(chain, cut, length, &position, inputs, outputs))
        })?;
    }
    Ok(outputs)
}

fn position_in<'g>(grid: &[usize], mut number: Value<'g>) -> Vec<Value<'g>> {
    let mut position = vec![number; grid.len()];
    for (axis, &extent) in grid.iter().enumerate().rev() {
        position[axis] = number.binary(Op::Rem, extent as i64);
        number = number / extent as i64;
    }
    position
}

/// The outputs with the part of the block at `position` in the grid.
fn with_block<'g>(
    chain: &Chain,
    cut: Cut,
    length: usize,
    position: &[Value<'g>],
    inputs: &[Value<'g>],
    outputs: &[Value<'g>],
) -> Vec<Value<'g>> {
    let start_of = |index: &Coordinate| {
        let mut start = position[0].like(0);
        for (&along, stride) in position.iter().zip(cut.strides(index)) {
            if stride != 0 {
                start = start + along * stride as i64;
            }
        }
        start
    };
    let inputs =
        inputs.iter().zip(&chain.inputs).map(|(&array, index)| BlockInput { array, start: Some(start_of(index)) });
    let extents = cut.extents(chain, length);
    let mut block = Block::new(position[0].graph, chain, &extents, inputs.collect());

    let mut updated = Vec::new();
    for (&term, &output) in chain.outputs.iter().zip(outputs) {
        let start = [(0, start_of(&chain.dense_index(&chain.order(chain[term].axes))))];
        let mut piece = block.value(term);
        let dims = piece.dims();
        let map = IndexMap(vec![IndexMap::identity(dims.len()).linear(&dims)]);
        if cut.sums(chain, term) {
            piece = output.view_at(&dims, map.clone(), &start) + piece;
        }
        updated.push(output.update(piece, map, &start));
    }
    updated
}
