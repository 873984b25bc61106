//! Walks a kernel's loops, and puts each expression into the outermost one that it can be in.

use std::mem::offset_of;

use pjrt_compiler::plan::{ExprId, ExprKind, Kernel, Op};
use pjrt_core::Result;
use pjrt_simd::formula::elementary;
use smallvec::smallvec;

use super::builder::{Builder, Vectors, computed};
use super::formulas::apply;
use super::frame::{STOP_FLAG_AT, Share, share_at};
use super::layout::Layout;
use super::routine::{Routine, is_call, is_long_division};
use super::rows::{self, Pass};
use super::x86::{Control, Function, Trips};
use super::{interleaving, order};
use crate::compiler::{Compiler, LONGEST_TASK};
use crate::schedule;

#[allow(clippy::vec_box)]
pub fn build(
    kernel: &Kernel,
    layout: &Layout,
    shared: usize,
    compiler: &Compiler,
) -> Result<(Function, Vec<Box<Routine>>)> {
    let mut levels = Vec::<usize>::with_capacity(kernel.exprs.len());
    for expr in &kernel.exprs {
        let operands = expr.kind.operands().into_iter().map(|operand| levels[operand.index()]);
        let is_total = matches!(expr.kind, ExprKind::Reduce(..));
        levels.push(if is_total { kernel.outer } else { operands.fold(layout.level(expr.axes), usize::max) });
    }
    let mut function = Function::new(layout.registers, share_at(shared));
    let mut builder = Builder {
        kernel,
        layout,
        plan: compiler.plan,
        isa: compiler.settings.isa,
        shared,
        counters: layout.order.iter().map(|_| function.cell(None)).collect(),
        open: vec![function.current],
        function,
        routines: Vec::new(),
        streams: Vec::new(),
        levels,
        values: vec![None; kernel.exprs.len()],
        count: 1,
        columns: 1,
        kept: Vec::new(),
        pass: 0,
        is_storing: false,
        slowest_pass: None,
        angles: Vec::new(),
    };
    let (passes, last) = rows::passes(kernel);
    builder.slowest_pass = rows::slowest(kernel, &passes);
    let kept = (0..).map(ExprId).zip(rows::kept(kernel, layout, &passes));
    builder.kept = kept.map(|(id, pass)| Some((pass?, builder.reserve_row(id)))).collect();
    builder.loops(kernel.outer, &mut |builder| {
        for (number, pass) in passes.iter().enumerate() {
            builder.pass = number;
            builder.is_storing = !pass.stores.is_empty();
            if layout.columns.is_some() { builder.run_block(pass)? } else { builder.run_pass(pass)? }
        }
        builder.compute(last.roots(kernel))?;
        builder.store_all(&last);
        Ok(())
    })?;
    Ok((builder.function, builder.routines))
}

type Body<'b, 'a> = &'b mut dyn FnMut(&mut Builder<'a>) -> Result<()>;

impl<'a> Builder<'a> {
    /// Builds `body` inside the further loops that make `end` of them.
    fn loops(&mut self, end: usize, body: Body<'_, 'a>) -> Result<()> {
        let depth = self.depth();
        if depth == end {
            return body(self);
        }
        let (axis, counter, is_shared) = (self.layout.order[depth], self.counters[depth], depth < self.shared);
        let (extent, step, first_piece) =
            (self.kernel.extents[axis], self.layout.step(axis), self.function.next_piece());
        let (turns, rest) = (extent / step, extent % step);
        let given = |field: usize| is_shared.then(|| Trips::Given(share_at(depth) + field));
        let whole = given(offset_of!(Share, whole_turns)).or((turns > 1).then_some(Trips::Known(turns)));
        let advance = if whole.is_some() || rest > 0 { step } else { 0 };
        for (count, trips, advance) in
            [(step * turns.min(1), whole, advance), (rest, given(offset_of!(Share, short_turns)), 0)]
        {
            if count == 0 {
                continue;
            }
            if let Some(trips) = trips {
                self.function.weigh(counter, depth + 1);
                self.function.control(Control::Loop(counter, trips));
            }
            self.count = if self.layout.vector == Some(axis) { count } else { self.count };
            self.columns = count;
            // A single turn needs no piece of its own, so what is computed for it can stay in registers.
            let is_only_turn = trips.is_none() && count == extent && self.function.is_at_end(self.open[depth]);
            self.open.push(if is_only_turn { self.open[depth] } else { self.function.new_piece() });
            self.go_to(depth + 1);
            self.loops(end, body)?;
            self.leave_level();
            self.advance_streams(first_piece, axis, advance as i64);
            if trips.is_some() {
                // A shared loop is cut into tasks, between which the caller looks at the flag.
                if !is_shared && self.layout.cycles_of_loop(self.kernel, depth) > LONGEST_TASK {
                    self.function.control(Control::ReturnIfSet(STOP_FLAG_AT));
                }
                self.function.control(Control::End);
            }
        }
        // The loops around a shared one take a single turn, so nothing has to go back.
        if !is_shared {
            self.advance_streams(first_piece, axis, -((turns * advance) as i64));
        }
        self.resume();
        Ok(())
    }

    fn leave_level(&mut self) {
        let depth = self.depth();
        self.values.iter_mut().zip(&self.levels).filter(|pair| *pair.1 == depth).for_each(|pair| *pair.0 = None);
        self.streams.retain(|stream| stream.level < depth);
        self.open.pop();
    }

    fn run_pass(&mut self, pass: &Pass) -> Result<()> {
        let totals = self.begin_reductions(pass);
        self.loops(self.layout.order.len(), &mut |builder| {
            builder.compute(pass.roots(builder.kernel))?;
            builder.store_all(pass);
            builder.prefetch_rows();
            builder.accumulate(&totals);
            Ok(())
        })?;
        self.end_reductions(&totals);
        Ok(())
    }

    fn run_block(&mut self, pass: &Pass) -> Result<()> {
        let mut operands = self.row_operands(pass);
        self.compute(operands.iter().copied())?;
        operands.retain(|&id| self.layout.is_vector(self.expr(id).axes));
        let mut in_lanes = Vec::new();
        for &id in &operands {
            let spread = self.spread(id);
            in_lanes.push(self.values[id.index()].replace(spread));
        }

        let totals = self.begin_block(pass);
        self.loops(self.layout.order.len(), &mut |builder| {
            builder.compute(pass.roots(builder.kernel))?;
            pass.stores.iter().for_each(|&store| builder.store(&builder.kernel.stores[store]));
            builder.accumulate_rows(&totals);
            Ok(())
        })?;
        for (id, value) in operands.into_iter().zip(in_lanes) {
            self.values[id.index()] = value;
        }
        self.end_block(&totals);
        Ok(())
    }

    /// Ends in the innermost loop that has begun.
    fn compute(&mut self, roots: impl Iterator<Item = ExprId>) -> Result<()> {
        let mut reloaded = Vec::new();
        let is_at_hand = |id: ExprId| {
            let is_kept = self.kept[id.index()].is_some_and(|(pass, _)| pass < self.pass);
            reloaded.extend(is_kept.then_some(id));
            is_kept || self.values[id.index()].is_some()
        };
        let missing = schedule::missing(self.kernel, roots, is_at_hand);
        reloaded.into_iter().for_each(|id| self.values[id.index()] = Some(self.load_kept(id)));
        let innermost = self.depth();
        let takes_register = |id: ExprId| self.levels[id.index()] == innermost && !self.is_constant(id);
        let order = if self.layout.is_jammed { missing } else { order::sink(self.kernel, &missing, takes_register) };
        let mut ahead = 0;
        for (position, &id) in order.iter().enumerate() {
            self.go_to(self.levels[id.index()]);
            if self.layout.is_jammed && position >= ahead {
                ahead = position + self.elementary_of_rows(&order[position..]);
            }
            if position >= ahead {
                self.values[id.index()] = Some(self.vectors_of(id)?);
            }
            if self.kept[id.index()].is_some() {
                self.keep(id);
            }
        }
        self.go_to(self.depth());
        Ok(())
    }

    fn is_constant(&self, id: ExprId) -> bool {
        matches!(self.expr(id).kind, ExprKind::Constant(_))
    }

    fn vectors_of(&mut self, id: ExprId) -> Result<Vectors> {
        if let Some(vectors) = self.idiom(id) {
            return Ok(vectors);
        }
        let expr = self.expr(id);
        Ok(match &expr.kind {
            ExprKind::Constant(bits) => smallvec![[self.function.constant(expr.scalar, *bits); 2]],
            ExprKind::Position(index) => self.position(id, index),
            ExprKind::Load(access) => self.load(id, access),
            ExprKind::Apply(op @ (Op::Sin | Op::Cos), operands) => self.sine_or_cosine(id, *op, operands[0])?,
            ExprKind::Apply(op, operands) if is_call(self.kernel, expr) => self.call(id, *op, operands)?,
            ExprKind::Apply(op, operands) if is_long_division(*op, expr.scalar) => {
                self.long_division(id, *op, operands)?
            }
            ExprKind::Apply(op, operands) => {
                let operand = self.kernel.exprs[operands[operands.len() - 1].index()].scalar;
                match elementary(*op, operand) {
                    Some(elementary) => self.elementary(id, *op, elementary, operands)?,
                    None => {
                        let values = computed(&self.values, operands);
                        apply(&mut self.function, *op, operand, expr.scalar, &values)
                    }
                }
            }
            ExprKind::Reduce(..) | ExprKind::Parameter(_) => unreachable!("totals come from their passes"),
        })
    }

    /// These come after all loads of their turn, so they may overwrite them.
    fn store_all(&mut self, pass: &Pass) {
        let kernel = self.kernel;
        let mut rest = &pass.stores[..];
        while !rest.is_empty() {
            let stores = rest.iter().map(|&store| &kernel.stores[store]);
            let count = self.layout.vector.map_or(1, |axis| interleaving::group(kernel, stores.clone(), axis));
            if count == 1 {
                self.store(&kernel.stores[rest[0]]);
            } else {
                self.store_group(&stores.take(count).collect::<Vec<_>>());
            }
            rest = &rest[count..];
        }
    }
}
