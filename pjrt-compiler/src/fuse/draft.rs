//! A kernel while it is being gathered: users come first, and their operands are slots that are defined later.

use smallvec::{SmallVec, smallvec};

use crate::graph::{Coordinate, IndexMap, NodeId, size_of};
use crate::plan::{Op, Scalar};
use crate::target::Costs;

/// A backend that cannot keep a row recomputes it for each reduction, at a cost that is quadratic in their number.
const MAX_REDUCTIONS: usize = 8;

pub type Slot = usize;

pub enum Definition {
    Pending,
    Same(Slot),
    Constant(u64),
    Position(Coordinate),
    Load(NodeId, Coordinate),
    Apply(Op, SmallVec<[Slot; 3]>),
    Reduce(Op, Slot),
}

pub struct SlotData {
    pub definition: Definition,
    pub scalar: Scalar,
    /// One more than the last axis along which it may vary.
    depth: usize,
}

pub struct Draft {
    /// The node at whose place in the graph the kernel runs.
    pub root: NodeId,
    pub extents: Vec<usize>,
    /// The number of outer axes, once a reduction has fixed it.
    pub outer: Option<usize>,
    reductions: usize,
    pub slots: Vec<SlotData>,
    pub stores: Vec<(NodeId, Coordinate, Slot)>,
    pub origins: Vec<u32>,
    /// See [`Fused::updated`](super::Fused::updated).
    pub updated: Option<NodeId>,
}

impl Draft {
    /// A kernel over `dims`, and the index of its current element.
    pub fn new(root: NodeId, dims: &[usize]) -> (Self, IndexMap) {
        let extents = without_units(dims).collect();
        (
            Self {
                root,
                extents,
                outer: None,
                reductions: 0,
                slots: Vec::new(),
                stores: Vec::new(),
                origins: Vec::new(),
                updated: None,
            },
            axes_from(0, dims),
        )
    }

    pub fn add_slot(&mut self, scalar: Scalar, index: &IndexMap) -> Slot {
        self.slots.push(SlotData { definition: Definition::Pending, scalar, depth: self.depth(index) });
        self.slots.len() - 1
    }

    pub fn add_defined(&mut self, scalar: Scalar, definition: Definition) -> Slot {
        self.slots.push(SlotData { definition, scalar, depth: 0 });
        self.slots.len() - 1
    }

    pub fn define(&mut self, slot: Slot, definition: Definition) {
        self.slots[slot].definition = definition;
    }

    fn depth(&self, index: &IndexMap) -> usize {
        let axes = index.0.iter().flat_map(|coordinate| &coordinate.axes).map(|&(axis, _)| axis + 1);
        let dynamic =
            index.0.iter().flat_map(|coordinate| &coordinate.dynamic).map(|&(slot, _)| self.slots[slot].depth);
        axes.chain(dynamic).max().unwrap_or(0)
    }

    /// How often a value at `index` is computed, given that it is hoisted out of the axes after its last.
    pub fn evaluations(&self, index: &IndexMap) -> usize {
        size_of(&self.extents[..self.depth(index)])
    }

    /// A coordinate as a value.
    pub fn position(&mut self, scalar: Scalar, coordinate: &Coordinate) -> Definition {
        let fixed = Definition::Position(Coordinate { dynamic: SmallVec::new(), ..coordinate.clone() });
        coordinate.dynamic.iter().fold(fixed, |sum, &(mut term, factor)| {
            if self.slots[term].scalar != scalar {
                term = self.add_defined(scalar, Definition::Apply(Op::Convert, smallvec![term]));
            }
            let factor = self.add_defined(scalar, Definition::Constant(factor as u64 & scalar.mask()));
            let scaled = self.add_defined(scalar, Definition::Apply(Op::Mul, smallvec![term, factor]));
            Definition::Apply(Op::Add, smallvec![self.add_defined(scalar, sum), scaled])
        })
    }

    /// Whether `index` varies along all axes, or along just the outer ones.
    pub fn can_store(&self, index: &Coordinate) -> bool {
        leading_axes(index).is_some_and(|count| count == self.extents.len() || Some(count) == self.outer)
    }

    /// Whether a reduction over `reduced`, with its result at `index`, fits the kernel's rows or can give it some.
    pub fn can_reduce(&self, index: &Coordinate, reduced: &[usize], costs: &Costs) -> bool {
        let Some(outer) = leading_axes(index) else { return false };
        let (rows, row) = self.extents.split_at(outer);
        let matches_row = row.iter().copied().eq(without_units(reduced));
        match self.outer {
            Some(fixed) => fixed == outer && matches_row && self.reductions < MAX_REDUCTIONS,
            None => {
                let is_parallel = size_of(row) <= costs.longest_serial_row || size_of(rows) >= costs.parallel_rows;
                row.is_empty() || matches_row && is_parallel
            }
        }
    }

    /// Makes `reduced` the inner axes, and returns the coordinates that run over them.
    pub fn reduce_over(&mut self, index: &Coordinate, reduced: &[usize]) -> Vec<Coordinate> {
        self.reductions += 1;
        let outer = *self.outer.insert(index.axes.len());
        if self.extents.len() == outer {
            self.extents.extend(without_units(reduced));
        }
        axes_from(outer, reduced).0
    }
}

fn without_units(dims: &[usize]) -> impl Iterator<Item = usize> {
    dims.iter().copied().filter(|&dim| dim != 1)
}

/// Gives the dimensions longer than 1 consecutive axes from `first`.
fn axes_from(first: usize, dims: &[usize]) -> IndexMap {
    let mut axes = (first..).map(Coordinate::axis);
    dims.iter().map(|&dim| if dim == 1 { None } else { axes.next() }.unwrap_or_default()).collect()
}

/// The number of axes in `index`, if they are the first ones.
fn leading_axes(index: &Coordinate) -> Option<usize> {
    index.axes.iter().enumerate().all(|(i, &(axis, _))| i == axis).then_some(index.axes.len())
}
