//! Conversions that ops leave implicit, made into ops of their own so that backends see one element type.

use pjrt_core::{ElementType, Result};

use super::{Draft, Lowering};
use crate::ir::{OpKind, ValueId, accumulation_type};
use crate::verify::is_promotable;

impl Lowering<'_> {
    /// Anything ill-typed is left as it is, for the verifier to describe.
    pub(super) fn widen_operands(&mut self, kind: &OpKind, op: &mut Draft) -> Result<()> {
        match kind {
            OpKind::Reduce { .. } | OpKind::ReduceWindow { .. } => self.promote(op, 0),
            OpKind::Scatter { .. } => self.promote(op, 1),
            OpKind::DotGeneral(_) | OpKind::RaggedDot(_) => self.unify_factors(op, true),
            OpKind::Convolution(_) => self.unify_factors(op, false),
            _ => Ok(()),
        }
    }

    fn element(&self, value: Option<&ValueId>) -> Option<ElementType> {
        Some(self.function.type_of(*value?).shape()?.element()).filter(|&element| element != ElementType::Token)
    }

    /// Converts two lists of operands, with `gap` others between them, to the types that the body works in.
    fn promote(&mut self, op: &mut Draft, gap: usize) -> Result<()> {
        let count = op.operands.len() / 2;
        for first in 0..count {
            let working = self.element(op.regions.first().and_then(|body| body.results.get(first)));
            for index in [first, count + gap + first] {
                if let (Some(from), Some(to)) = (self.element(op.operands.get(index)), working)
                    && is_promotable(from, to)
                {
                    self.convert_operand(op, index, to)?;
                }
            }
        }
        Ok(())
    }

    /// MLIR accepts products of different floats, and for `dot_general` of any two types, though the specification
    /// does not. JAX relies on that for 8-bit floats.
    fn unify_factors(&mut self, op: &mut Draft, any_kinds: bool) -> Result<()> {
        let elements = [op.operands.first(), op.operands.get(1), op.results.first()].map(|value| self.element(value));
        let [Some(lhs), Some(rhs), Some(result)] = elements else { return Ok(()) };
        // A 16-bit float holds every byte, and products of those are quicker than in `f32`.
        let fits_result = |operand: ElementType| operand == result || !operand.is_float() && operand.bits() <= 8;
        let is_half = matches!(result, ElementType::F16 | ElementType::BF16);
        let common = match (lhs, rhs) {
            _ if lhs == rhs => return Ok(()),
            (ElementType::F64, other) | (other, ElementType::F64) if other.is_float() => ElementType::F64,
            _ if lhs.is_float() && rhs.is_float() => ElementType::F32,
            _ if any_kinds && is_half && fits_result(lhs) && fits_result(rhs) => result,
            _ if any_kinds => accumulation_type(&[lhs, rhs], result),
            _ => return Ok(()),
        };
        (0..2).try_for_each(|index| self.convert_operand(op, index, common))
    }
}
