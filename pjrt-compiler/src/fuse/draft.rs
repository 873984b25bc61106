//! A kernel while it is being gathered: users come first, and their operands are slots that are defined later.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::cuts::{Cell, Cuts};
use crate::graph::{Coordinate, IndexMap, NodeId, size_of};
use crate::plan::{Op, Scalar};
use crate::target::Costs;

/// A backend that cannot keep a row recomputes it for each reduction, at a cost that is quadratic in their number.
const MAX_REDUCTIONS: usize = 8;

pub type Slot = usize;

/// A position in a draft's list of cells.
pub type CellId = usize;

/// The cell of the slots that every point of a kernel needs.
pub const WHOLE: CellId = 0;

#[derive(Clone)]
pub enum Definition {
    Pending,
    Same(Slot),
    Constant(u64),
    Position(Coordinate),
    Load(NodeId, Coordinate),
    Apply(Op, SmallVec<[Slot; 3]>),
    Reduce(Op, Slot),
    /// The last of these whose cell holds the point.
    Pieces(Vec<Slot>),
}

impl Definition {
    /// In the order in which they are best computed.
    pub fn operands(&self) -> SmallVec<[Slot; 3]> {
        match self {
            Self::Same(operand) | Self::Reduce(_, operand) => smallvec![*operand],
            Self::Load(_, index) => index.dynamic.iter().map(|&(term, _)| term).collect(),
            // In a chain of these, each product's factors then come just before their use, and need few registers.
            Self::Apply(Op::Fma, operands) => operands.iter().rev().copied().collect(),
            Self::Apply(_, operands) => operands.clone(),
            Self::Pieces(pieces) => pieces[..].into(),
            Self::Pending | Self::Constant(_) | Self::Position(_) => SmallVec::new(),
        }
    }
}

pub struct SlotData {
    pub definition: Definition,
    pub scalar: Scalar,
    /// One more than the last axis along which it may vary.
    depth: usize,
    /// The points at which it may be computed. Its index can be out of bounds at the others.
    pub cell: CellId,
}

impl SlotData {
    pub fn undefined(&self) -> Self {
        Self { definition: Definition::Pending, ..*self }
    }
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
    /// Whether it may load the old contents of that array, which then must not change before its last point.
    pub reads_what_it_updates: bool,
    /// For each load of an array that is stored only to save computing it again, that array.
    pub saved: Vec<NodeId>,
    pub cuts: Cuts,
    cells: Vec<Cell>,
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
                reads_what_it_updates: false,
                saved: Vec::new(),
                cuts: Cuts::default(),
                cells: Vec::new(),
            },
            axes_from(0, dims),
        )
    }

    pub fn add_slot(&mut self, scalar: Scalar, index: &IndexMap, cell: CellId) -> Slot {
        self.slots.push(SlotData { definition: Definition::Pending, scalar, depth: self.depth(&index.0), cell });
        self.slots.len() - 1
    }

    pub fn add_defined(&mut self, scalar: Scalar, definition: Definition) -> Slot {
        self.slots.push(SlotData { definition, scalar, depth: 0, cell: WHOLE });
        self.slots.len() - 1
    }

    pub fn add_position(&mut self, scalar: Scalar, coordinate: &Coordinate) -> Slot {
        let definition = self.position(scalar, coordinate);
        let slot = self.add_defined(scalar, definition);
        self.slots[slot].depth = self.depth(std::slice::from_ref(coordinate));
        slot
    }

    pub fn add_op(&mut self, op: Op, scalar: Scalar, operands: &[Slot]) -> Slot {
        let slot = self.add_defined(scalar, Definition::Apply(op, operands.into()));
        self.slots[slot].depth = operands.iter().map(|&operand| self.slots[operand].depth).max().unwrap_or(0);
        slot
    }

    /// An op on an integer and a number.
    pub fn add_with_number(&mut self, op: Op, operand: Slot, number: i64) -> Slot {
        let scalar = self.slots[operand].scalar;
        let number = self.add_defined(scalar, Definition::Constant(number as u64 & scalar.mask()));
        self.add_op(op, scalar, &[operand, number])
    }

    /// Notes that a slot varies only as `index` does.
    pub fn limit_depth(&mut self, slot: Slot, index: &IndexMap) {
        self.slots[slot].depth = self.slots[slot].depth.min(self.depth(&index.0));
    }

    /// Never gives [`WHOLE`], since a later piece may cover any of these points.
    pub fn add_cell(&mut self, cell: Cell) -> CellId {
        let known = self.cells.iter().position(|known| *known == cell);
        1 + known.unwrap_or_else(|| {
            self.cells.push(cell);
            self.cells.len() - 1
        })
    }

    pub fn range(&self, cell: CellId, axis: usize) -> Range<usize> {
        let own = cell.checked_sub(1).and_then(|position| self.cells[position].get(axis));
        own.cloned().unwrap_or(0..self.extents[axis])
    }

    /// With a range for every axis.
    pub fn cell_of(&self, slot: Slot) -> Cell {
        (0..self.extents.len()).map(|axis| self.range(self.slots[slot].cell, axis)).collect()
    }

    /// The index in an array of `dims` with the row-major position `linear`, if no point of `slot` needs a division.
    pub fn index_at(&self, slot: Slot, linear: &Coordinate, dims: &[usize]) -> Option<IndexMap> {
        let cell = self.cell_of(slot);
        let lengths: SmallVec<[usize; 4]> = cell.iter().map(Range::len).collect();
        let index = IndexMap::from_linear(&linear.moved_by(|axis| cell[axis].start as i64), dims, &lengths)?;
        Some(index.0.iter().map(|coordinate| coordinate.moved_by(|axis| -(cell[axis].start as i64))).collect())
    }

    pub fn has_pieces(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot.definition, Definition::Pieces(_)))
    }

    pub fn define(&mut self, slot: Slot, definition: Definition) {
        self.slots[slot].definition = definition;
    }

    fn depth(&self, index: &[Coordinate]) -> usize {
        let axes = index.iter().flat_map(|coordinate| &coordinate.axes).map(|&(axis, _)| axis + 1);
        let dynamic = index.iter().flat_map(|coordinate| &coordinate.dynamic).map(|&(slot, _)| self.slots[slot].depth);
        axes.chain(dynamic).max().unwrap_or(0)
    }

    /// How often a value at `index` is computed for `slot`, given that it is hoisted out of the axes after its last.
    pub fn evaluations(&self, slot: Slot, index: &IndexMap) -> usize {
        let lengths = (0..self.depth(&index.0)).map(|axis| self.range(self.slots[slot].cell, axis).len());
        lengths.fold(1, usize::saturating_mul)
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
            _ if self.cuts.last_axis().is_some_and(|axis| axis >= outer) => false,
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
