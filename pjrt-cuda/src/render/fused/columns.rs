//! Reductions of columns in which a thread takes a vector of neighbouring ones.
//!
//! The threads' totals meet in shared memory. From there on a thread has one column, as in any other kernel.

use pjrt_compiler::plan::{ExprId, Kernel};
use pjrt_core::Result;

use super::pieces::Partials;
use super::reduction::{Stage, stages, stores_along_row};
use super::{Mapping, Writer, name};
use crate::render::Renderer;
use crate::render::scalar::{c_type, constant};
use crate::render::source::{Signature, emit};

/// Those of the largest block then take 32 KiB of shared memory.
const MOST_BYTES_OF_TOTALS: usize = 64;

/// Whether the kernel passes over its columns once, and a thread can hold the totals of `width` of them.
pub(super) fn suits(kernel: &Kernel, width: usize) -> bool {
    let stages = stages(kernel);
    let bytes: usize = stages[0].reductions.iter().map(|(id, ..)| kernel.exprs[id.index()].scalar.bytes()).sum();
    (1..=MOST_BYTES_OF_TOTALS).contains(&(bytes * width))
        && stages[1..].iter().all(|stage| stage.reductions.is_empty())
        && stores_along_row(kernel).0.is_empty()
}

impl Renderer<'_> {
    pub(super) fn columns(&mut self, kernel: &Kernel, mapping: &Mapping) -> Result<()> {
        let Mapping { rows, width, pieces, .. } = *mapping;
        let partials = if pieces > 1 { Some(self.partials(kernel, rows * width * pieces)?) } else { None };
        let (mut signature, stages) = (Signature::default(), stages(kernel));
        let mut writer = Writer::new(self.plan, kernel, mapping, &mut signature, ["block", "return"]);
        writer.find_piece();
        writer.total_vectors(&stages[0]);
        writer.finish_columns(&stages, partials.as_ref());
        let body = writer.body;
        self.launch(signature, &body, mapping.blocks() * pieces, mapping.threads())?;
        let Some(partials) = partials else { return Ok(()) };
        self.after_stages(kernel, &Mapping { pieces, ..Mapping::on_grid(kernel) }, 1, &partials)
    }
}

impl Writer<'_> {
    /// Leaves in shared memory, lane after lane, the totals of that lane's share of each of the block's columns.
    fn total_vectors(&mut self, stage: &Stage) {
        let (index, mapping) = (self.index, self.mapping);
        let &Mapping { width, lanes, pieces, row_length, .. } = mapping;
        for &(id, op, _) in &stage.reductions {
            let scalar = self.scalar(id);
            let identity = op.identity(scalar).expect("a plan reduces only by ops that have an identity");
            let identities = vec![constant(scalar, identity); width].join(", ");
            emit!(self.body, "{} totals{}[{width}] = {{{identities}}};", c_type(scalar), id.0);
        }
        emit!(self.body, "{{");
        self.find_row();
        emit!(self.body, "#pragma unroll 2");
        emit!(
            self.body,
            "for ({index} k = live ? piece * {lanes} + lane : {row_length}; k < {row_length}; k += {}) {{",
            lanes * pieces
        );
        self.positions(&mapping.inner, "k", |_| 1);
        self.points(&self.with_operands(&stage.reduced()), &stage.reductions, &[]);
        emit!(self.body, "}}\n}}");
        for &(id, ..) in &stage.reductions {
            self.signature.share(format!("{} parts{}[{}]", c_type(self.scalar(id)), id.0, mapping.threads() * width));
            emit!(self.body, "#pragma unroll");
            emit!(
                self.body,
                "for (u32 j = 0; j < {width}; j++) parts{0}[threadIdx.x * {width} + j] = totals{0}[j];",
                id.0
            );
        }
        emit!(self.body, "__syncthreads();");
    }

    /// Combines the lanes of each column, and stores either its piece's totals or the kernel's results.
    fn finish_columns(&mut self, stages: &[Stage], partials: Option<&Partials>) {
        let (index, mapping) = (self.index, self.mapping);
        let (own, all) = (mapping.rows_per_block * mapping.width, mapping.rows * mapping.width);
        emit!(self.body, "for (u32 column = threadIdx.x; column < {own}; column += {}) {{", mapping.threads());
        emit!(self.body, "const {index} row = ({index})block * {own} + column;\nif (row >= {all}) return;");
        for &(id, op, _) in &stages[0].reductions {
            let c_type = c_type(self.scalar(id));
            emit!(self.body, "{c_type} {} = parts{}[column];", name(id), id.0);
            emit!(self.body, "for (u32 lane = 1; lane < {}; lane++) {{", mapping.lanes);
            emit!(self.body, "const {c_type} other = parts{}[lane * {own} + column];", id.0);
            self.combine(id, op, "other");
            emit!(self.body, "}}");
        }
        if let Some(partials) = partials {
            self.store_partials(&stages[0], partials, &format!("piece * {all} + row"));
        } else {
            self.positions(&mapping.outer, "row", |_| 1);
            stages.iter().flat_map(|stage| &stage.per_row).for_each(|&id| self.define(id));
            self.kernel.stores.iter().for_each(|store| self.store(store));
        }
        emit!(self.body, "}}");
    }

    /// `wanted` and all that it is made of, in order.
    fn with_operands(&self, wanted: &[ExprId]) -> Vec<ExprId> {
        let mut is_needed = vec![false; self.kernel.exprs.len()];
        wanted.iter().for_each(|id| is_needed[id.index()] = true);
        for id in self.ids().rev() {
            if is_needed[id.index()] {
                self.kernel.exprs[id.index()].kind.operands().iter().for_each(|id| is_needed[id.index()] = true);
            }
        }
        self.ids().filter(|id| is_needed[id.index()]).collect()
    }
}
