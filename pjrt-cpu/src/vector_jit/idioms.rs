//! Small groups of integer ops that take fewer instructions together than one by one. Random number generators and hashes
//! are made of them.
//!
//! The operands that an idiom skips are still generated, and left out when nothing turns out to read them.

use pjrt_compiler::plan::{ExprId, ExprKind, Op, Scalar};

use super::builder::{Builder, Vectors};
use super::formulas::apply;

impl Builder<'_> {
    /// The value of an expression, if it ends an idiom.
    pub fn idiom(&mut self, id: ExprId) -> Option<Vectors> {
        let expr = self.expr(id);
        let ExprKind::Apply(op, operands) = &expr.kind else { return None };
        match (op, &operands[..]) {
            (Op::Or, &[a, b]) if expr.scalar == Scalar::U32 => self.rotation(a, b).or_else(|| self.rotation(b, a)),
            (Op::Add, &[a, b]) if !expr.scalar.is_float() => self.sum_of_invariants(id, a, b),
            (Op::Select, &[mask, yes, no]) => self.select_by_inverse(id, mask, yes, no),
            _ => None,
        }
    }

    /// `x << n | x >> 32 - n`.
    fn rotation(&mut self, left: ExprId, right: ExprId) -> Option<Vectors> {
        let (source, count) = self.with_constant(left, Op::Shl)?;
        if !(1..32).contains(&count) || self.with_constant(right, Op::Shr)? != (source, 32 - count) {
            return None;
        }
        let vectors = self.values[source.index()].as_ref()?;
        vectors.iter().map(|&vector| self.function.rotate_left(vector, count as u8)).collect()
    }

    /// `(x + a) + b` as `x + (a + b)`, where only `x` changes in the loop.
    fn sum_of_invariants(&mut self, id: ExprId, first: ExprId, b: ExprId) -> Option<Vectors> {
        let (x, a) = self.two_operands(first, Op::Add)?;
        let level = self.levels[id.index()];
        let outer = self.levels[a.index()].max(self.levels[b.index()]);
        if outer >= level {
            return None;
        }
        let scalar = self.expr(id).scalar;
        let [x, a, b] = [x, a, b].map(|id| self.values[id.index()].clone());
        let (x, a, b) = (x?, a?, b?);
        self.go_to(outer);
        let invariant = apply(&mut self.function, Op::Add, scalar, scalar, &[&a, &b]);
        self.go_to(level);
        Some(apply(&mut self.function, Op::Add, scalar, scalar, &[&x, &invariant]))
    }

    /// `select(!m, a, b)` as `select(m, b, a)`.
    fn select_by_inverse(&mut self, id: ExprId, mask: ExprId, yes: ExprId, no: ExprId) -> Option<Vectors> {
        let (inverse, 1) = self.with_constant(mask, Op::Xor)? else { return None };
        let [inverse, yes, no] = [inverse, yes, no].map(|id| self.values[id.index()].as_ref());
        let scalar = self.expr(id).scalar;
        Some(apply(&mut self.function, Op::Select, scalar, scalar, &[inverse?, no?, yes?]))
    }

    fn two_operands(&self, id: ExprId, wanted: Op) -> Option<(ExprId, ExprId)> {
        match &self.expr(id).kind {
            ExprKind::Apply(op, operands) if *op == wanted => Some((operands[0], operands[1])),
            _ => None,
        }
    }

    /// The `x` and the constant of `op(x, constant)`.
    fn with_constant(&self, id: ExprId, op: Op) -> Option<(ExprId, u64)> {
        let (x, constant) = self.two_operands(id, op)?;
        if let ExprKind::Constant(bits) = self.expr(constant).kind { Some((x, bits)) } else { None }
    }
}
