//! Element-wise ops and reductions.

use pjrt_compiler::plan::{Axes, ExprId, ExprKind, Op};
use pjrt_core::{Error, Result};

use super::builder::{Builder, extent};
use crate::tiles::instruction::Instruction;
use crate::tiles::tiling::Span;

impl Builder<'_, '_> {
    pub(super) fn apply(&mut self, id: ExprId, op: Op, operands: &[ExprId]) -> Result<()> {
        let (scalar, span, operand) =
            (self.expr(id).scalar, self.span(id), self.expr(operands[operands.len() - 1]).scalar);
        let routine = pjrt_simd::elementwise(self.compiler.settings.isa, op, operand, scalar);
        let routine =
            routine.ok_or_else(|| Error::internal(format!("no routine for {op:?} from {operand} to {scalar}")))?.map;
        let ids = [0, 1, 2].map(|i| operands[i.min(operands.len() - 1)]);
        let (inputs, out) =
            (ids.map(|operand| (self.slot(operand), self.repeats(operand, span))), self.destination(id));
        let typed =
            inputs.iter().zip(ids).map(|(&(slot, repeats), operand)| (slot, repeats, self.expr(operand).scalar));
        let extent = self.flattened(span, typed.chain([(out, false, scalar)]));
        self.instructions.push(Instruction::Map { routine, extent, out, inputs });
        Ok(())
    }

    /// Sets the totals to the op's identity.
    pub(super) fn begin_reduction(&mut self, id: ExprId) -> Result<()> {
        let (ExprKind::Reduce(op, _), scalar) = (&self.expr(id).kind, self.expr(id).scalar) else {
            unreachable!("a reduction")
        };
        let identity = op.identity(scalar).ok_or_else(|| Error::internal(format!("{op:?} cannot reduce")))?;
        let (totals, identity) = (self.destination(id), self.constant(identity));
        self.copy(self.span(id), scalar, (totals, scalar.bytes() as isize), (identity, 0));
        self.done[id.index()] = true;
        Ok(())
    }

    pub(super) fn reduce(&mut self, id: ExprId, value: ExprId) -> Result<()> {
        let (&ExprKind::Reduce(op, _), scalar) = (&self.expr(id).kind, self.expr(id).scalar) else {
            unreachable!("a reduction")
        };
        let reducer = pjrt_simd::reducer(self.compiler.settings.isa, op, scalar);
        let reducer = reducer.ok_or_else(|| Error::internal(format!("no routine to reduce {scalar} by {op:?}")))?;
        // A value counts once per point, also along axes where it does not vary.
        let span = self.tiling.span(self.expr(value).axes | self.kernel.inner_axes());
        let mut input = self.source(value, span);
        if input.1 == 0 && span != Span::Neither {
            let spread = (self.scratch(span, scalar), scalar.bytes() as isize);
            self.copy(span, scalar, spread, input);
            input = spread;
        }
        let along =
            if span == Span::Rows { self.tiling.row } else { self.tiling.column.filter(|_| span.has_columns()) };
        let routine = if along.is_some_and(|axis| self.is_inner(Axes(1 << axis))) {
            reducer.along_rows
        } else {
            reducer.by_column
        };
        let totals = self.slot(id);
        self.instructions.push(Instruction::Reduce { routine, extent: extent(span), totals, input: input.0 });
        Ok(())
    }
}
