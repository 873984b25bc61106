//! A tile program while it is being built, and the slots of its values.

use pjrt_compiler::plan::{Axes, Expr, ExprId, ExprKind, Kernel, Scalar};

use crate::compiler::Compiler;
use crate::tiles::instruction::{Extent, Instruction, SlotId};
use crate::tiles::program::{Home, Slot, TileProgram};
use crate::tiles::tiling::{Span, Tiling};

pub struct Builder<'a, 'c> {
    pub kernel: &'a Kernel,
    pub tiling: &'a Tiling,
    pub compiler: &'a mut Compiler<'c>,
    /// Whether a store overwrites what the kernel loads. Then all stores wait for the end of the tile.
    pub is_in_place: bool,
    /// Whether the inner axes are one tile, so that values last from one phase to the next.
    pub keeps_row: bool,
    pub program: TileProgram,
    pub instructions: Vec<Instruction>,
    /// The expressions that have been computed.
    pub done: Vec<bool>,
    pub slots: Vec<Option<SlotId>>,
    /// Per expression, the store in whose memory it is computed.
    pub written_by: Vec<Option<usize>>,
}

impl<'a> Builder<'a, '_> {
    pub fn expr(&self, id: ExprId) -> &'a Expr {
        &self.kernel.exprs[id.index()]
    }

    pub fn span(&self, id: ExprId) -> Span {
        self.tiling.span(self.expr(id).axes)
    }

    pub fn is_inner(&self, axes: Axes) -> bool {
        axes.intersects(self.kernel.inner_axes())
    }

    pub fn add_slot(&mut self, home: Home, row_stride: isize) -> SlotId {
        self.program.slots.push(Slot { home, row_stride });
        self.program.slots.len() - 1
    }

    pub fn constant(&mut self, bits: u64) -> SlotId {
        self.program.constants.push(bits);
        self.add_slot(Home::Constant(self.program.constants.len() - 1), 0)
    }

    pub fn scratch(&mut self, span: Span, scalar: Scalar) -> SlotId {
        let (rows, columns) = (self.tiling.side(self.tiling.row).tile, self.tiling.side(self.tiling.column).tile);
        let (elements, row_stride) = [(1, 0), (rows, 1), (columns, 0), (rows * columns, columns)][span as usize];
        self.add_slot(
            Home::Scratch { offset: 0, bytes: elements * scalar.bytes() },
            (row_stride * scalar.bytes()) as isize,
        )
    }

    /// Where a computed value is.
    pub fn slot(&mut self, id: ExprId) -> SlotId {
        if let (None, ExprKind::Constant(bits)) = (self.slots[id.index()], &self.expr(id).kind) {
            self.slots[id.index()] = Some(self.constant(*bits));
        }
        self.slots[id.index()].expect("operands are computed first")
    }

    /// Where a value is about to be computed.
    pub fn destination(&mut self, id: ExprId) -> SlotId {
        let scalar = self.expr(id).scalar;
        let slot = match self.written_by[id.index()] {
            Some(store) => self.locate(&self.kernel.stores[store].access, scalar, self.span(id)),
            None => self.scratch(self.span(id), scalar),
        };
        *self.slots[id.index()].insert(slot)
    }

    /// Whether an instruction of `span` sees one element of the value in each of its rows.
    pub fn repeats(&self, id: ExprId, span: Span) -> bool {
        if span == Span::Rows { self.span(id) != span } else { !self.span(id).has_columns() }
    }

    /// The extent of an element-wise instruction, given each operand's slot, whether it repeats, and its type.
    pub fn flattened(&self, span: Span, mut operands: impl Iterator<Item = (SlotId, bool, Scalar)>) -> Extent {
        let columns = self.tiling.side(self.tiling.column);
        let has_no_gaps = |(slot, repeats, scalar): (SlotId, bool, Scalar)| {
            self.program.slots[slot].row_stride == if repeats { 0 } else { (columns.extent * scalar.bytes()) as isize }
        };
        if span == Span::Both && columns.tile == columns.extent && operands.all(has_no_gaps) {
            Extent::Flat
        } else {
            extent(span)
        }
    }
}

pub fn extent(span: Span) -> Extent {
    [Extent::One, Extent::Column, Extent::Row, Extent::Whole][span as usize]
}
