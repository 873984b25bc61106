//! Kernels with reductions: their stages, and how a row's threads combine their parts.

use pjrt_compiler::plan::{ExprId, ExprKind, Kernel, Op, Scalar, Store};

use super::passes::Reduction;
use super::{WARP, Writer, name};
use crate::render::scalar::{binary, c_type, constant, from_bits, to_bits};
use crate::render::source::emit;

/// What follows the same number of reductions.
#[derive(Clone, Default)]
pub(super) struct Stage {
    /// Values that are the same along the row.
    pub per_row: Vec<ExprId>,
    pub reductions: Vec<Reduction>,
}

impl Stage {
    pub fn reduced(&self) -> Vec<ExprId> {
        self.reductions.iter().map(|&(.., value)| value).collect()
    }
}

pub(super) fn varies_along_row(kernel: &Kernel, id: ExprId) -> bool {
    let expr = &kernel.exprs[id.index()];
    expr.axes.intersects(kernel.inner_axes()) && !matches!(expr.kind, ExprKind::Reduce(..))
}

/// Only the last may be without reductions.
pub(super) fn stages(kernel: &Kernel) -> Vec<Stage> {
    let (mut stages, mut follows) = (Vec::<Stage>::new(), Vec::<usize>::new());
    for (id, expr) in (0..).map(ExprId).zip(&kernel.exprs) {
        let stage = expr.kind.operands().iter().map(|operand| follows[operand.index()]).max().unwrap_or(0);
        stages.resize(stages.len().max(stage + 1), Stage::default());
        follows.push(stage + usize::from(matches!(expr.kind, ExprKind::Reduce(..))));
        match expr.kind {
            ExprKind::Reduce(op, value) => stages[stage].reductions.push((id, op, value)),
            _ if !varies_along_row(kernel, id) => stages[stage].per_row.push(id),
            _ => {}
        }
    }
    stages
}

/// The stores along the row, and those of one value for each row.
pub(super) fn stores_along_row(kernel: &Kernel) -> (Vec<&Store>, Vec<&Store>) {
    kernel.stores.iter().partition(|store| kernel.axes_of(&store.access.index).intersects(kernel.inner_axes()))
}

/// Whether the kernel reduces its rows in one pass, and stores only what it finds for each.
pub(super) fn is_one_pass(kernel: &Kernel) -> bool {
    let reducing = stages(kernel).iter().filter(|stage| !stage.reductions.is_empty()).count();
    kernel.outer < kernel.extents.len() && reducing == 1 && stores_along_row(kernel).0.is_empty()
}

/// The size of each total that a thread keeps for one row.
pub(super) fn bytes_of_totals(kernel: &Kernel) -> impl Iterator<Item = usize> {
    kernel.exprs.iter().filter(|expr| matches!(expr.kind, ExprKind::Reduce(..))).map(|expr| expr.scalar.bytes())
}

/// The values and the indices that `stores` need.
fn stored(stores: &[&Store]) -> Vec<ExprId> {
    let terms = stores.iter().flat_map(|store| &store.access.index.terms).map(|&(term, _)| term);
    stores.iter().map(|store| store.value).chain(terms).collect()
}

impl Writer<'_> {
    pub(super) fn write_rows(&mut self) {
        let (stages, stored) = (stages(self.kernel), stored(&stores_along_row(self.kernel).0));
        self.keep_between(&stages.iter().map(Stage::reduced).chain([stored]).collect::<Vec<_>>());
        for stage in &stages {
            stage.per_row.iter().for_each(|&id| self.define(id));
            if !stage.reductions.is_empty() {
                self.reduce(stage, |writer| writer.pass(&stage.reduced(), &stage.reductions, &[]));
            }
        }
        self.store_rows();
    }

    pub(super) fn store_rows(&mut self) {
        let (along_row, per_row) = stores_along_row(self.kernel);
        if !along_row.is_empty() {
            self.pass(&stored(&along_row), &[], &along_row);
        }
        if self.mapping.lanes > 1 && !per_row.is_empty() {
            let later_piece = if self.mapping.pieces > 1 { " || piece != 0" } else { "" };
            emit!(self.body, "if (!live || lane != 0{later_piece}) {};", self.leave);
        }
        per_row.iter().for_each(|store| self.store(store));
    }

    /// Defines the stage's reductions, of what `accumulate` adds to them in each of a row's threads.
    pub(super) fn reduce(&mut self, stage: &Stage, accumulate: impl FnOnce(&mut Self)) {
        for &(id, op, _) in &stage.reductions {
            let scalar = self.scalar(id);
            let identity = op.identity(scalar).expect("a plan reduces only by ops that have an identity");
            emit!(self.body, "{} {} = {};", c_type(scalar), name(id), constant(scalar, identity));
        }
        accumulate(self);
        if self.mapping.lanes > 1 {
            stage.reductions.iter().for_each(|&(id, op, _)| self.combine_lanes(id, op));
        }
    }

    pub(super) fn combine(&mut self, id: ExprId, op: Op, other: &str) {
        emit!(self.body, "{} = {};", name(id), binary(op, self.scalar(id), &name(id), other));
    }

    /// Leaves the whole row's result, with the same bits, in each of the row's threads.
    fn combine_lanes(&mut self, id: ExprId, op: Op) {
        let (value, scalar) = (name(id), self.scalar(id));
        let (step, threads) = (self.mapping.lane_step(), self.mapping.threads());
        let span = step * self.mapping.lanes;
        let c_type = c_type(scalar);
        if step < WARP {
            let moved = if scalar == Scalar::Pred { "(u32)" } else { "" };
            emit!(self.body, "#pragma unroll\nfor (u32 gap = {step}; gap < {}; gap *= 2) {{", span.min(WARP));
            emit!(self.body, "const {c_type} other = __shfl_xor_sync(0xffffffff, {moved}{value}, gap);");
            self.combine(id, op, "other");
            emit!(self.body, "}}");
        }
        if span > WARP {
            // The warps' results meet in shared memory. All reductions use one array, so that any number of them fits.
            self.signature.share(format!("u64 parts[{threads}]"));
            let gap = step.max(WARP);
            let part = |at: &str| from_bits(scalar, &format!("({})parts[{at}]", scalar.unsigned()));
            emit!(self.body, "parts[threadIdx.x] = {};\n__syncthreads();", to_bits(scalar, &value));
            let first = format!("threadIdx.x / {span} * {span} + threadIdx.x % {step}");
            emit!(self.body, "{value} = {};", part(&first));
            emit!(self.body, "for (u32 gap = {gap}; gap < {span}; gap += {gap}) {{");
            emit!(self.body, "const {c_type} other = {};", part(&format!("{first} + gap")));
            self.combine(id, op, "other");
            emit!(self.body, "}}\n__syncthreads();");
        }
    }
}
