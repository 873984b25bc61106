//! Reductions of rows that are too few to fill a GPU with a block each.
//!
//! Each row is cut into pieces for several blocks. Blocks cannot wait for each other, so each stage of reductions is a
//! kernel that stores a result for each piece, and the kernels after it begin by combining those.

use std::collections::HashMap;

use pjrt_compiler::plan::{ExprId, ExprKind, Kernel, Place};
use pjrt_core::Result;

use super::reduction::{Stage, stages, stores_along_row};
use super::{Mapping, Writer, name};
use crate::render::Renderer;
use crate::render::scalar::c_type;
use crate::render::source::{Signature, emit};

/// Where each reduction keeps the results of its pieces.
pub(super) type Partials = HashMap<ExprId, Place>;

fn reducing(stages: &[Stage]) -> usize {
    stages.iter().take_while(|stage| !stage.reductions.is_empty()).count()
}

impl Renderer<'_> {
    pub(super) fn kernel_in_pieces(&mut self, kernel: &Kernel, mapping: &Mapping) -> Result<()> {
        let partials = self.partials(kernel, mapping.rows * mapping.pieces)?;
        (0..=reducing(&stages(kernel))).try_for_each(|done| self.after_stages(kernel, mapping, done, &partials))
    }

    pub(super) fn partials(&mut self, kernel: &Kernel, count: usize) -> Result<Partials> {
        let reductions = (0..).zip(&kernel.exprs).filter(|(_, expr)| matches!(expr.kind, ExprKind::Reduce(..)));
        reductions.map(|(id, expr)| Ok((ExprId(id), self.scratch(count, expr.scalar.bytes())?))).collect()
    }

    /// The kernel that follows those of the first `done` stages.
    pub(super) fn after_stages(
        &mut self,
        kernel: &Kernel,
        mapping: &Mapping,
        done: usize,
        partials: &Partials,
    ) -> Result<()> {
        let (mut signature, stages) = (Signature::default(), stages(kernel));
        let is_last = done == reducing(&stages);
        let mut writer = Writer::new(self.plan, kernel, mapping, &mut signature, ["block", "return"]);
        writer.find_piece();
        writer.find_row();
        stages[..done].iter().for_each(|stage| writer.combine_pieces(stage, partials));
        stages.get(done).iter().flat_map(|stage| &stage.per_row).for_each(|&id| writer.define(id));
        if is_last {
            writer.store_rows();
        } else {
            writer.reduce_piece(&stages[done], partials);
        }
        let pieces = if is_last && stores_along_row(kernel).0.is_empty() { 1 } else { mapping.pieces };
        let body = writer.body;
        self.launch(signature, &body, mapping.blocks() * pieces, mapping.threads())
    }
}

impl Writer<'_> {
    pub(super) fn find_piece(&mut self) {
        emit!(self.body, "const u32 block = blockIdx.x % {0}, piece = blockIdx.x / {0};", self.mapping.blocks());
    }

    /// Puts the results that a warp reads side by side.
    fn partial_index(&self, piece: &str) -> String {
        let Mapping { rows, pieces, across_rows, .. } = self.mapping;
        if *across_rows { format!("{piece} * {rows} + row") } else { format!("row * {pieces} + {piece}") }
    }

    fn reduce_piece(&mut self, stage: &Stage, partials: &Partials) {
        self.reduce(stage, |writer| writer.pass(&stage.reduced(), &stage.reductions, &[]));
        emit!(self.body, "if (!live || lane != 0) return;");
        self.store_partials(stage, partials, &self.partial_index("piece"));
    }

    pub(super) fn store_partials(&mut self, stage: &Stage, partials: &Partials, index: &str) {
        for &(id, ..) in &stage.reductions {
            let store = self.signature.store(partials[&id], self.scalar(id), index, &name(id));
            emit!(self.body, "{store}");
        }
    }

    fn combine_pieces(&mut self, stage: &Stage, partials: &Partials) {
        stage.per_row.iter().for_each(|&id| self.define(id));
        self.reduce(stage, |writer| {
            let Mapping { pieces, lanes, .. } = writer.mapping;
            emit!(writer.body, "for (u32 k = lane; k < {pieces}; k += {lanes}) {{");
            for &(id, op, _) in &stage.reductions {
                let (scalar, partial) = (writer.scalar(id), format!("partial{}", id.0));
                let load = writer.signature.load(partials[&id], scalar, &writer.partial_index("k"));
                emit!(writer.body, "const {} {partial} = {load};", c_type(scalar));
                writer.combine(id, op, &partial);
            }
            emit!(writer.body, "}}");
        });
    }
}
