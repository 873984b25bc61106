//! Turns a kernel's expressions into instructions over tiles.

mod access;
mod arithmetic;

use pjrt_compiler::plan::{Axes, Expr, ExprId, ExprKind, Kernel, Scalar, Store};
use pjrt_core::Result;

use super::instruction::{Extent, Instruction, SlotId};
use super::tiling::{Span, Tiling};
use super::{Home, Phase, Slot, TileProgram};
use crate::schedule;
use crate::step::Compiler;

struct Builder<'a, 'c> {
    kernel: &'a Kernel,
    tiling: &'a Tiling,
    compiler: &'a mut Compiler<'c>,
    /// Whether a store overwrites what the kernel loads. Then all stores wait for the end of the tile.
    is_in_place: bool,
    /// Whether the inner axes are one tile, so that values last from one phase to the next.
    keeps_row: bool,
    program: TileProgram,
    instructions: Vec<Instruction>,
    /// The expressions that have been computed.
    done: Vec<bool>,
    slots: Vec<Option<SlotId>>,
    /// Per expression, the store in whose memory it is computed.
    written_by: Vec<Option<usize>>,
}

pub fn build(kernel: &Kernel, tiling: &Tiling, compiler: &mut Compiler) -> Result<TileProgram> {
    let count = kernel.exprs.len();
    let place = |buffer| compiler.plan.place(buffer);
    let is_loaded = |store: &Store| kernel.loads().any(|(load, _)| place(load.buffer) == place(store.access.buffer));
    let mut builder = Builder {
        kernel,
        tiling,
        is_in_place: kernel.stores.iter().any(is_loaded),
        keeps_row: tiling.tile_count(kernel.outer..kernel.extents.len()) == 1,
        compiler,
        program: TileProgram::default(),
        instructions: Vec::new(),
        done: vec![false; count],
        slots: vec![None; count],
        written_by: vec![None; count],
    };
    builder.choose_direct_stores();
    builder.phases()?;
    Ok(builder.program)
}

impl<'a> Builder<'a, '_> {
    fn expr(&self, id: ExprId) -> &'a Expr {
        &self.kernel.exprs[id.index()]
    }

    fn span(&self, id: ExprId) -> Span {
        self.tiling.span(self.expr(id).axes)
    }

    fn is_inner(&self, axes: Axes) -> bool {
        axes.intersects(self.kernel.inner_axes())
    }

    fn phases(&mut self) -> Result<()> {
        let (kernel, stages) = (self.kernel, schedule::stages(self.kernel));
        let ids = || (0..kernel.exprs.len() as u32).map(ExprId);
        let last = stages.iter().copied().max().unwrap_or(0);
        let (inner_stores, outer_stores): (Vec<usize>, Vec<usize>) = (0..kernel.stores.len())
            .partition(|&store| self.is_inner(kernel.stores[store].access.index.strided_axes()));
        // An address is needed before the value that is computed into it.
        let terms = kernel.stores.iter().flat_map(|store| store.access.index.terms.iter().map(|term| term.0));
        self.compute(terms.filter(|term| stages[term.index()] == 0).collect(), &[])?;

        for stage in 0..=last {
            let outer = ids().filter(|&id| stages[id.index()] == stage && !self.is_inner(self.expr(id).axes));
            self.compute(outer.collect(), if stage == last { &outer_stores } else { &[] })?;
            let reductions: Vec<(ExprId, ExprId)> = ids()
                .filter_map(|id| match self.expr(id).kind {
                    ExprKind::Reduce(_, value) if stages[id.index()] == stage + 1 => Some((id, value)),
                    _ => None,
                })
                .collect();
            reductions.iter().try_for_each(|&(id, _)| self.begin_reduction(id))?;
            let once = std::mem::take(&mut self.instructions);

            self.compute(
                reductions.iter().map(|pair| pair.1).collect(),
                if stage == last { &inner_stores } else { &[] },
            )?;
            reductions.iter().try_for_each(|&(id, value)| self.reduce(id, value))?;
            self.program.phases.push(Phase { once, inner: std::mem::take(&mut self.instructions) });
            for id in ids() {
                if !self.keeps_row && self.is_inner(self.expr(id).axes) {
                    (self.done[id.index()], self.slots[id.index()]) = (false, None);
                }
            }
        }
        Ok(())
    }

    /// Computes `roots`, and does `stores`.
    fn compute(&mut self, mut roots: Vec<ExprId>, stores: &[usize]) -> Result<()> {
        let kernel = self.kernel;
        roots.extend(stores.iter().flat_map(|&store| schedule::operands_of_store(&kernel.stores[store])));
        let is_constant = |id: ExprId| matches!(kernel.exprs[id.index()].kind, ExprKind::Constant(_));
        let missing = schedule::missing(kernel, roots, |id| self.done[id.index()] || is_constant(id));
        missing.into_iter().try_for_each(|id| self.single(id))?;
        self.store_all(stores);
        Ok(())
    }

    fn single(&mut self, id: ExprId) -> Result<()> {
        match &self.expr(id).kind {
            ExprKind::Position(index) => self.position(id, index),
            ExprKind::Load(access) => self.load(id, access),
            ExprKind::Apply(op, operands) => self.apply(id, *op, operands)?,
            other => unreachable!("{other:?} is not scheduled"),
        }
        self.done[id.index()] = true;
        Ok(())
    }

    fn add_slot(&mut self, home: Home, row_stride: isize) -> SlotId {
        self.program.slots.push(Slot { home, row_stride });
        self.program.slots.len() - 1
    }

    fn constant(&mut self, bits: u64) -> SlotId {
        self.program.constants.push(bits);
        self.add_slot(Home::Constant(self.program.constants.len() - 1), 0)
    }

    fn scratch(&mut self, span: Span, scalar: Scalar) -> SlotId {
        let (rows, columns) = (self.tiling.side(self.tiling.row).tile, self.tiling.side(self.tiling.column).tile);
        let (elements, row_stride) = [(1, 0), (rows, 1), (columns, 0), (rows * columns, columns)][span as usize];
        self.add_slot(
            Home::Scratch { offset: 0, bytes: elements * scalar.bytes() },
            (row_stride * scalar.bytes()) as isize,
        )
    }

    /// Where a computed value is.
    fn slot(&mut self, id: ExprId) -> SlotId {
        if let (None, ExprKind::Constant(bits)) = (self.slots[id.index()], &self.expr(id).kind) {
            self.slots[id.index()] = Some(self.constant(*bits));
        }
        self.slots[id.index()].expect("operands are computed first")
    }

    /// Where a value is about to be computed.
    fn destination(&mut self, id: ExprId) -> SlotId {
        let scalar = self.expr(id).scalar;
        let slot = match self.written_by[id.index()] {
            Some(store) => self.locate(&self.kernel.stores[store].access, scalar, self.span(id)),
            None => self.scratch(self.span(id), scalar),
        };
        *self.slots[id.index()].insert(slot)
    }

    /// Whether an instruction of `span` sees one element of the value in each of its rows.
    fn repeats(&self, id: ExprId, span: Span) -> bool {
        if span == Span::Rows { self.span(id) != span } else { !self.span(id).has_columns() }
    }

    /// The extent of an element-wise instruction, given each operand's slot, whether it repeats, and its type.
    fn flattened(&self, span: Span, mut operands: impl Iterator<Item = (SlotId, bool, Scalar)>) -> Extent {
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

fn extent(span: Span) -> Extent {
    [Extent::One, Extent::Column, Extent::Row, Extent::Whole][span as usize]
}
