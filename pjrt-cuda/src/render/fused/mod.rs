//! Fused kernels.
//!
//! Without a reduction a thread takes one point, or one vector of points. With reductions it passes over its share of
//! a row once for each stage of them, and once more to store.

mod columns;
mod mapping;
mod passes;
mod pieces;
mod reduction;
mod transpose;
mod unroll;

pub(super) use mapping::{Mapping, WARP};
use pjrt_compiler::plan::{ExprId, ExprKind, Index, Kernel, Plan, Scalar, Store};
use pjrt_core::Result;
use transpose::Transpose;

use super::scalar::{apply, c_type, constant};
use super::source::{Signature, emit};
use super::{Renderer, index_type};

impl Renderer<'_> {
    pub(super) fn kernel(&mut self, kernel: &Kernel) -> Result<()> {
        let kernel = &*unroll::unroll_reused(kernel);
        if let Some(mapping) = Mapping::for_vectors_of_columns(kernel) {
            return self.columns(kernel, &mapping);
        }
        let (mut signature, mapping) = (Signature::default(), Mapping::on_grid(kernel));
        if mapping.pieces > 1 {
            return self.kernel_in_pieces(kernel, &mapping);
        }
        let mut writer = Writer::new(self.plan, kernel, &mapping, &mut signature, ["blockIdx.x", "return"]);
        let (blocks, threads) = match Transpose::of(kernel, &mapping) {
            Some(transpose) => writer.write_tiles(&transpose),
            None => writer.write(),
        };
        let body = writer.body;
        self.launch(signature, &body, blocks, threads)
    }
}

/// Statements with which one block of `threads` does all of `kernel`.
pub(super) fn in_one_block(plan: &Plan, kernel: &Kernel, threads: usize, signature: &mut Signature) -> String {
    let mapping = Mapping::in_one_block(kernel, threads);
    let mut writer = Writer::new(plan, kernel, &mapping, signature, ["block", "continue"]);
    let (blocks, _) = writer.write();
    format!("for (u32 block = 0; block < {blocks}; block++) {{\n{}}}\n", writer.body)
}

struct Writer<'a> {
    plan: &'a Plan,
    kernel: &'a Kernel,
    mapping: &'a Mapping,
    signature: &'a mut Signature,
    /// The C type of indices.
    index: &'static str,
    /// The expression for the block's number, and the statement that ends a thread's work for that block.
    block: &'static str,
    leave: &'static str,
    /// For each expression, whether it stays in registers from the pass that first computes it.
    is_kept: Vec<bool>,
    /// For each expression, whether an earlier pass has computed it.
    is_computed: Vec<bool>,
    body: String,
}

impl<'a> Writer<'a> {
    fn new(
        plan: &'a Plan,
        kernel: &'a Kernel,
        mapping: &'a Mapping,
        signature: &'a mut Signature,
        [block, leave]: [&'static str; 2],
    ) -> Self {
        let sizes = mapping::accesses(kernel)
            .map(|(access, scalar)| plan.buffers[access.buffer.index()].bytes / scalar.bytes());
        let index =
            index_type(sizes.fold(mapping.rows.max(mapping.row_length).saturating_mul(mapping.width), usize::max));
        let (is_kept, is_computed) = (vec![false; kernel.exprs.len()], vec![false; kernel.exprs.len()]);
        Self { plan, kernel, mapping, signature, index, block, leave, is_kept, is_computed, body: String::new() }
    }

    /// Gives the number of blocks and their size.
    fn write(&mut self) -> (usize, usize) {
        self.find_row();
        if self.mapping.inner.is_empty() {
            let all: Vec<_> = self.ids().collect();
            self.points(&all, &[], &self.kernel.stores.iter().collect::<Vec<_>>());
        } else {
            self.write_rows();
        }
        (self.mapping.blocks(), self.mapping.threads())
    }

    fn ids(&self) -> impl DoubleEndedIterator<Item = ExprId> + use<> {
        (0..self.kernel.exprs.len() as u32).map(ExprId)
    }

    fn scalar(&self, id: ExprId) -> Scalar {
        self.kernel.exprs[id.index()].scalar
    }

    /// Defines `lane`, `live` and the position on each outer axis.
    fn find_row(&mut self) {
        let (index, Mapping { rows, rows_per_block, lanes, across_rows, .. }) = (self.index, self.mapping);
        let first_row = format!("({index}){} * {rows_per_block}", self.block);
        if *lanes == 1 && !self.mapping.has_vectors_of_columns() {
            emit!(self.body, "const {index} row = {first_row} + threadIdx.x;\nif (row >= {rows}) {};", self.leave);
        } else {
            let (row, lane, by) = if *across_rows { ('%', '/', rows_per_block) } else { ('/', '%', lanes) };
            emit!(self.body, "{index} row = {first_row} + threadIdx.x {row} {by};");
            emit!(self.body, "const u32 lane = threadIdx.x {lane} {by};");
            // Threads past the last row must still reach every shuffle and barrier.
            emit!(self.body, "const bool live = row < {rows};\nif (!live) row = 0;");
        }
        self.positions(&self.mapping.outer, "row", |axis| self.mapping.step(axis));
    }

    /// Splits `linear` into a position `x…` on each of `axes`, which come slowest first and advance by `step`.
    fn positions(&mut self, axes: &[usize], linear: &str, step: impl Fn(usize) -> usize) {
        let mut faster = 1usize;
        for &axis in axes.iter().rev() {
            let (step, count) = (step(axis), self.kernel.extents[axis].div_ceil(step(axis)));
            let divided = if faster == 1 { String::new() } else { format!(" / {faster}") };
            let wrapped = if axis == axes[0] { String::new() } else { format!(" % {count}") };
            let scaled = if step == 1 { String::new() } else { format!(" * {step}") };
            emit!(self.body, "const {} x{axis} = ({}){linear}{divided}{wrapped}{scaled};", self.index, self.index);
            faster = faster.saturating_mul(count);
        }
    }

    fn define(&mut self, id: ExprId) {
        let scalar = self.scalar(id);
        let value = match &self.kernel.exprs[id.index()].kind {
            ExprKind::Constant(bits) => constant(scalar, *bits),
            ExprKind::Position(index) => format!("({scalar})({})", sum(index, &scalar.unsigned().to_string())),
            ExprKind::Load(access) => {
                let load = self.signature.load(self.plan.place(access.buffer), scalar, &sum(&access.index, self.index));
                // A thread past the last row reduces nothing, so an index made from a reduction may be anywhere.
                let is_per_row = self.mapping.lanes > 1 && !reduction::varies_along_row(self.kernel, id);
                if is_per_row && !access.index.terms.is_empty() {
                    format!("live ? {load} : {}", constant(scalar, 0))
                } else {
                    load
                }
            }
            ExprKind::Apply(op, operands) => {
                let names: Vec<_> = operands.iter().copied().map(name).collect();
                apply(*op, self.scalar(operands[0]), scalar, &names.iter().map(String::as_str).collect::<Vec<_>>())
            }
            // Only a kernel without inner axes gets here with one.
            ExprKind::Reduce(_, value) => name(*value),
            ExprKind::Parameter(_) => unreachable!("a kernel has no parameters"),
        };
        self.define_as(id, &value);
    }

    fn define_as(&mut self, id: ExprId, value: &str) {
        emit!(self.body, "const {} {} = {value};", c_type(self.scalar(id)), name(id));
    }

    fn store(&mut self, Store { access, value }: &Store) {
        let (place, index) = (self.plan.place(access.buffer), sum(&access.index, self.index));
        emit!(self.body, "{}", self.signature.store(place, self.scalar(*value), &index, &name(*value)));
    }
}

fn name(id: ExprId) -> String {
    format!("v{}", id.0)
}

/// `index` in the wrapping arithmetic of `u32` or `u64`.
fn sum(index: &Index, unsigned: &str) -> String {
    let literal = |number: u64| if unsigned == "u32" { format!("{}u", number as u32) } else { format!("{number}ull") };
    let strided = index.strides.iter().enumerate().map(|(axis, &stride)| (format!("x{axis}"), stride));
    let terms = strided.chain(index.terms.iter().map(|&(term, factor)| (name(term), factor)));
    let mut text = literal(index.offset as u64);
    for (value, factor) in terms.filter(|&(_, factor)| factor != 0) {
        text += &format!(" {} ({unsigned}){value}", if factor < 0 { '-' } else { '+' });
        if factor.unsigned_abs() != 1 {
            text += &format!(" * {}", literal(factor.unsigned_abs()));
        }
    }
    text.strip_prefix(&format!("{} + ", literal(0))).map_or(text.clone(), str::to_owned)
}
