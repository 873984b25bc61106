//! Reductions of columns in which a thread takes a vector of neighbouring ones.
//!
//! The threads' totals meet in shared memory. From there on a thread has one column, as in any other kernel.

use pjrt_compiler::plan::{ExprId, Kernel};
use pjrt_core::Result;

use super::pieces::Partials;
use super::reduction::{Stage, bytes_of_totals, stages};
use super::{Mapping, Writer, name};
use crate::render::Renderer;
use crate::render::scalar::{c_type, constant, from_bits, to_bits};
use crate::render::source::{Signature, emit};

/// The totals of one reduction then take 32 KiB of shared memory in the largest block.
const MOST_BYTES_OF_ONE_REDUCTION: usize = 64;
/// Half of a thread's registers.
const MOST_BYTES_OF_TOTALS: usize = 512;

/// The most columns whose totals a thread can hold.
pub(super) fn widest(kernel: &Kernel) -> usize {
    let largest = bytes_of_totals(kernel).max().unwrap_or(1);
    // A narrower total takes a whole register too.
    let all: usize = bytes_of_totals(kernel).map(|bytes| bytes.max(size_of::<u32>())).sum();
    (MOST_BYTES_OF_ONE_REDUCTION / largest).min(MOST_BYTES_OF_TOTALS / all.max(1)).max(1)
}

impl Renderer<'_> {
    pub(super) fn columns(&mut self, kernel: &Kernel, mapping: &Mapping) -> Result<()> {
        let Mapping { rows, width, pieces, .. } = *mapping;
        let partials = if pieces > 1 { Some(self.partials(kernel, rows * width * pieces)?) } else { None };
        let (mut signature, stages) = (Signature::default(), stages(kernel));
        let mut writer = Writer::new(self.plan, kernel, mapping, &mut signature, ["block", "return"]);
        writer.find_piece();
        writer.total_vectors(&stages[0]);
        writer.total_lanes(&stages[0]);
        writer.finish_columns(&stages, partials.as_ref());
        let body = writer.body;
        self.launch(signature, &body, mapping.blocks() * pieces, mapping.threads())?;
        let Some(partials) = partials else { return Ok(()) };
        self.after_stages(kernel, &Mapping { pieces, ..Mapping::on_grid(kernel) }, 1, &partials)
    }
}

impl Writer<'_> {
    /// Leaves in each thread the totals of its share of a vector of columns.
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
    }

    /// The block's columns, and how many of them each thread finishes.
    fn columns_to_finish(&self) -> (usize, usize) {
        let own = self.mapping.rows_per_block * self.mapping.width;
        (own, own.div_ceil(self.mapping.threads()))
    }

    /// Replaces those with the totals over all lanes of the columns that the thread finishes. The reductions take turns
    /// in one array of shared memory, so that any number of them fits.
    fn total_lanes(&mut self, stage: &Stage) {
        let &Mapping { width, lanes, .. } = self.mapping;
        let threads = self.mapping.threads();
        let (own, each) = self.columns_to_finish();
        let bits = 8 * bytes_of_totals(self.kernel).max().unwrap_or(1);
        self.signature.share(format!("u{bits} parts[{}]", threads * width));
        for &(id, op, _) in &stage.reductions {
            let scalar = self.scalar(id);
            let c_type = c_type(scalar);
            let part = |at: &str| from_bits(scalar, &format!("({})parts[{at}]", scalar.unsigned()));
            let total = to_bits(scalar, &format!("totals{}[j]", id.0));
            emit!(
                self.body,
                "#pragma unroll\nfor (u32 j = 0; j < {width}; j++) parts[threadIdx.x * {width} + j] = {total};"
            );
            emit!(self.body, "__syncthreads();\n#pragma unroll\nfor (u32 j = 0; j < {each}; j++) {{");
            emit!(self.body, "const u32 column = threadIdx.x + j * {threads};\nif (column >= {own}) continue;");
            emit!(self.body, "{c_type} {} = {};", name(id), part("column"));
            emit!(self.body, "#pragma unroll 4\nfor (u32 lane = 1; lane < {lanes}; lane++) {{");
            emit!(self.body, "const {c_type} other = {};", part(&format!("lane * {own} + column")));
            self.combine(id, op, "other");
            emit!(self.body, "}}\ntotals{}[j] = {};\n}}\n__syncthreads();", id.0, name(id));
        }
    }

    /// Stores either the totals of the block's piece, or the kernel's results.
    fn finish_columns(&mut self, stages: &[Stage], partials: Option<&Partials>) {
        let (index, mapping) = (self.index, self.mapping);
        let (own, each) = self.columns_to_finish();
        let all = mapping.rows * mapping.width;
        emit!(self.body, "#pragma unroll\nfor (u32 j = 0; j < {each}; j++) {{");
        emit!(self.body, "const u32 column = threadIdx.x + j * {};", mapping.threads());
        emit!(
            self.body,
            "const {index} row = ({index})block * {own} + column;\nif (column >= {own} || row >= {all}) return;"
        );
        for &(id, ..) in &stages[0].reductions {
            self.define_as(id, &format!("totals{}[j]", id.0));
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
