//! Element-wise ops, alone or fused, and reductions.

use pjrt_compiler::plan::{Axes, ExprId, ExprKind, Op};
use pjrt_core::{Error, Result};
use rustc_hash::FxHashMap;

use super::{Builder, extent};
use crate::fused::{self, Node, Run};
use crate::kernel::instruction::{Extent, Instruction};
use crate::kernel::tiling::Span;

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

    /// Generates code for `exprs` and then `stores`. Only values with other users leave their registers.
    pub(super) fn fuse(&mut self, span: Span, exprs: &[ExprId], stores: &[usize]) {
        let (mut run, mut nodes) = (Run::default(), FxHashMap::<ExprId, (usize, usize)>::default());
        let mut node_of = |builder: &mut Self, run: &mut Run, id: ExprId, own: Option<Node>| {
            let is_use = own.is_none();
            let (node, uses) = nodes.entry(id).or_insert_with(|| {
                let node = own.unwrap_or_else(|| match builder.expr(id).kind {
                    ExprKind::Constant(bits) => Node::Constant(bits),
                    _ => Node::Input { slot: builder.slot(id), repeats: builder.repeats(id, span) },
                });
                run.nodes.push((node, builder.expr(id).scalar));
                (run.nodes.len() - 1, 0)
            });
            *uses += usize::from(is_use);
            *node
        };
        for &id in exprs {
            let ExprKind::Apply(op, operands) = &self.expr(id).kind else { unreachable!("only ops are fused") };
            let operands = operands.iter().map(|&operand| node_of(self, &mut run, operand, None)).collect();
            node_of(self, &mut run, id, Some(Node::Apply(*op, operands)));
        }
        for store in stores.iter().map(|&store| &self.kernel.stores[store]) {
            let node = node_of(self, &mut run, store.value, None);
            run.last_outputs.push((node, self.locate(&store.access, self.expr(store.value).scalar, span)));
        }
        for &id in exprs {
            let (node, uses) = nodes[&id];
            if uses < self.users[id.index()] {
                run.outputs.push((node, self.destination(id)));
            }
            self.done[id.index()] = true;
        }

        let extent = self.flattened(span, run.streams());
        let (rows, columns) = (self.tiling.side(self.tiling.row), self.tiling.side(self.tiling.column));
        let ends = |axis: crate::kernel::tiling::Axis| [axis.tile, axis.extent % axis.tile];
        let lengths = match extent {
            Extent::One => [1, 0],
            Extent::Column => ends(rows),
            Extent::Row | Extent::Whole => ends(columns),
            Extent::Flat => ends(rows).map(|rows| rows * columns.extent),
        };
        let (entry, spill_bytes) = fused::generate(&run, lengths, &mut self.compiler.code);
        self.program.spill_bytes = self.program.spill_bytes.max(spill_bytes);
        self.instructions.push(Instruction::Fused {
            entry,
            extent,
            slots: run.streams().map(|stream| stream.0).collect(),
        });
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
