//! Turns a kernel's expressions into instructions over tiles.

mod access;
mod arithmetic;
mod builder;

use builder::Builder;
use pjrt_compiler::plan::{ExprId, ExprKind, Kernel, Store};
use pjrt_core::Result;

use super::program::{Phase, TileProgram};
use super::tiling::Tiling;
use crate::compiler::Compiler;
use crate::schedule;

pub fn build(kernel: &Kernel, tiling: &Tiling, compiler: &mut Compiler) -> Result<TileProgram> {
    let count = kernel.exprs.len();
    let place = |buffer| compiler.location(buffer);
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

impl Builder<'_, '_> {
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
}
