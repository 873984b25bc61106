//! The CHLO ops that are only short spellings of StableHLO's.

use pjrt_core::{ElementType, Result, Shape};

use super::emit::{filled, filled_with_float};
use super::fields::{Fields, all_non_negative};
use super::kinds::elementwise;
use super::{Draft, Lowering};
use crate::fault::ensure;
use crate::ir::{Attribute, Direction, OpKind, UnaryOp};
use crate::number::{FloatFormat, Specials};

impl Lowering<'_> {
    pub(super) fn chlo(&mut self, op: &mut Draft) -> Result<Option<OpKind>> {
        match op.name {
            "tan" => Ok(Some(OpKind::Unary(UnaryOp::Tan))),
            "top_k" => self.top_k(op).map(Some),
            "ragged_dot" => self.ragged_dot(op).map(Some),
            "scan" => self.scan(op).map(Some),
            "constant_like" => self.constant_like(op),
            "is_inf" | "is_pos_inf" | "is_neg_inf" => self.is_infinite(op).map(Some),
            name => match name.strip_prefix("broadcast_") {
                Some(name) => self.broadcasting(op, name),
                None => Ok(elementwise("chlo", name)),
            },
        }
    }

    fn top_k(&self, op: &Draft) -> Result<OpKind> {
        let (k, values) = (Fields(&op.attributes).size("k")?, self.result(op)?);
        ensure!(values.dims().last() == Some(&k), "k is {k}, but the result is {values}");
        Ok(OpKind::TopK)
    }

    fn constant_like(&self, op: &mut Draft) -> Result<Option<OpKind>> {
        let (operand, result) = (self.operand(op, 0)?, self.result(op)?);
        ensure!(op.operands.len() == 1 && operand.dims() == result.dims(), "expected one operand shaped like {result}");
        let literal = match op.attributes.get("value") {
            Some(&Attribute::Float(value)) => filled_with_float(result, value)?,
            Some(&Attribute::Integer(value)) if result.element().is_integer() => filled(result, value as u64)?,
            Some(&Attribute::Bool(value)) if result.element() == ElementType::Pred => filled(result, value.into())?,
            _ => return Ok(None),
        };
        op.operands.clear();
        Ok(Some(OpKind::Constant(literal)))
    }

    fn is_infinite(&mut self, op: &mut Draft) -> Result<OpKind> {
        let shape = self.operand(op, 0)?.clone();
        ensure!(op.operands.len() == 1 && shape.element().is_float(), "expected one floating-point operand");
        if FloatFormat::of(shape.element()).is_some_and(|format| format.specials != Specials::Ieee) {
            op.operands.clear();
            return filled(&Shape::new(ElementType::Pred, shape.dims())?, 0).map(OpKind::Constant);
        }
        if op.name == "is_inf" {
            op.operands[0] = self.emit(op, OpKind::Unary(UnaryOp::Abs), op.operands.clone(), shape.clone());
        }
        let infinity = if op.name == "is_neg_inf" { f64::NEG_INFINITY } else { f64::INFINITY };
        let infinity = self.emit_constant(op, filled_with_float(&shape, infinity)?);
        op.operands.push(infinity);
        Ok(OpKind::Compare { direction: Direction::Eq, total_order: false })
    }

    /// The op called `name`, on operands that are first broadcast to the result's shape.
    fn broadcasting(&mut self, op: &mut Draft, name: &str) -> Result<Option<OpKind>> {
        let kind = match name {
            "compare" => Some(self.compare(op)?),
            "select" => Some(OpKind::Select),
            _ => elementwise("stablehlo", name).or_else(|| elementwise("chlo", name)),
        };
        let Some(kind) = kind.filter(|kind| !matches!(kind, OpKind::Unary(_))) else { return Ok(None) };
        let result = self.result(op)?.clone();
        let given = Fields(&op.attributes).optional_integers("broadcast_dimensions")?;
        let given = given.map(|list| all_non_negative("broadcast_dimensions", list)).transpose()?;
        for index in 0..op.operands.len() {
            // The attribute places only the operand of lower rank.
            let is_lower = self.operand(op, index)?.rank() < result.rank();
            self.broadcast_operand(op, index, result.dims(), given.clone().filter(|_| is_lower))?;
        }
        Ok(Some(kind))
    }
}
