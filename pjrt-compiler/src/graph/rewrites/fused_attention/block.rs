//! The values of a chain's terms over one block.

use smallvec::SmallVec;

use super::chain::{Chain, TermId, TermKind, without};
use crate::graph::builder::{Builder, Value};
use crate::graph::dims::Dims;
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::matmul::MatmulOptions;
use crate::plan::Axes;

/// A flat array, and the element from which a block reads it, if that is known only at run time.
#[derive(Clone, Copy)]
pub struct BlockInput<'g> {
    pub array: Value<'g>,
    pub start: Option<Value<'g>>,
}

/// A term's value has a dimension for each of its axes, in the [chain's order](Chain::order).
pub struct Block<'c, 'g> {
    graph: &'g Builder,
    chain: &'c Chain,
    /// Of the block, along each of the chain's axes.
    extents: &'c [usize],
    inputs: Vec<BlockInput<'g>>,
    values: Vec<Option<Value<'g>>>,
}

impl<'c, 'g> Block<'c, 'g> {
    pub fn new(graph: &'g Builder, chain: &'c Chain, extents: &'c [usize], inputs: Vec<BlockInput<'g>>) -> Self {
        Self { graph, chain, extents, inputs, values: vec![None; chain.terms.len()] }
    }

    pub fn value(&mut self, id: TermId) -> Value<'g> {
        if let Some(value) = self.values[id.0] {
            return value;
        }
        let chain = self.chain;
        let term = &chain[id];
        let order = chain.order(term.axes);
        let value = match &term.kind {
            &TermKind::Input(number) => read(self.inputs[number], &chain.inputs[number], &order, self.extents),
            &TermKind::Splat(bits) => self.graph.splat(term.scalar, bits, &[]),
            TermKind::Apply(op, operands) => {
                let operands: SmallVec<[Value; 3]> =
                    operands.iter().map(|&operand| self.arranged(operand, &order, term.axes)).collect();
                Value::apply(*op, term.scalar, &operands)
            }
            &TermKind::Reduce(op, operand) => {
                let all = chain[operand].axes;
                let dimensions = [&order[..], &chain.order(without(all, term.axes))].concat();
                self.arranged(operand, &dimensions, all).reduce(op, order.len())
            }
            &TermKind::Matmul { operands, sides, full_precision } => {
                let dimensions = [&order[..], &chain.order(without(sides[0] | sides[1], term.axes))].concat();
                let [lhs, rhs] = [0, 1].map(|side| self.arranged(operands[side], &dimensions, sides[side]));
                lhs.matmul(rhs, order.len(), MatmulOptions { full_precision, as_kernel: false })
            }
        };
        self.values[id.0] = Some(value);
        value
    }

    /// A term with a dimension for each axis of `order`. Those that are not `spanned` have extent 1.
    fn arranged(&mut self, id: TermId, order: &[usize], spanned: Axes) -> Value<'g> {
        let dims: Dims =
            order.iter().map(|&axis| if spanned.contains(axis) { self.extents[axis] } else { 1 }).collect();
        let position = |axis: &usize| order.iter().position(|other| other == axis).expect("the order has its axes");
        let positions: Dims = self.chain.order(self.chain[id].axes).iter().map(position).collect();
        self.value(id).broadcast(&dims, &positions)
    }
}

/// The elements at `index`, with a dimension for each axis of `order`.
pub fn read<'g>(input: BlockInput<'g>, index: &Coordinate, order: &[usize], extents: &[usize]) -> Value<'g> {
    let dims: Dims = order.iter().map(|&axis| extents[axis]).collect();
    let mut position = Coordinate::constant(index.offset);
    for (d, &axis) in order.iter().enumerate() {
        position = position.plus_axis(d, index.stride(axis));
    }
    let start = input.start.map(|start| (0, start));
    input.array.view_at(&dims, IndexMap(vec![position]), start.as_slice())
}

/// How the scores are cut: into single positions along the axes before `axis`, and into runs of `length` along it.
#[derive(Clone, Copy)]
pub struct Cut {
    pub axis: usize,
    pub length: usize,
}

impl Cut {
    /// The extents of a block that has `length` positions along the axis.
    pub fn extents(self, chain: &Chain, length: usize) -> Vec<usize> {
        let mut extents = chain.extents.clone();
        extents[..self.axis].fill(1);
        extents[self.axis] = length;
        extents
    }

    /// The number of blocks along each axis that is cut.
    pub fn grid(self, chain: &Chain) -> Vec<usize> {
        let mut grid = chain.extents[..=self.axis].to_vec();
        grid[self.axis] = grid[self.axis].div_ceil(self.length);
        grid
    }

    /// The length of the last block, if it is shorter than the others. Otherwise zero.
    pub fn rest(self, chain: &Chain) -> usize {
        chain.extents[self.axis] % self.length
    }

    /// By how many elements `index` moves from one block to the next, along each axis of the grid.
    pub fn strides(self, index: &Coordinate) -> Vec<usize> {
        let mut strides: Vec<usize> = (0..=self.axis).map(|axis| index.stride(axis) as usize).collect();
        strides[self.axis] *= self.length;
        strides
    }

    /// Whether several blocks have a part in each element of an output.
    pub fn sums(self, chain: &Chain, output: TermId) -> bool {
        self.grid(chain).iter().enumerate().any(|(axis, &blocks)| blocks > 1 && !chain[output].axes.contains(axis))
    }
}
