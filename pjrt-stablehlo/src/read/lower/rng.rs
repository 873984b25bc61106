//! `stablehlo.rng`, as arithmetic on random bits.
//!
//! The specification leaves the generator open. Here each execution of the op starts one from a fresh seed.

use std::f64::consts::SQRT_2;

use pjrt_core::{ElementType, Result, Shape};

use super::emit::{filled, filled_with_float};
use super::fields::Fields;
use super::{Draft, Lowering};
use crate::fault::ensure;
use crate::ir::BinaryOp::{Add, Multiply, Remainder, ShiftRightLogical, Subtract};
use crate::ir::{CustomCall, Direction, Op, OpKind, RngAlgorithm, Type, UnaryOp, ValueId};

impl Lowering<'_> {
    pub(super) fn rng(&mut self, op: &mut Draft) -> Result<OpKind> {
        let distribution = Fields(&op.attributes).case("rng_distribution", &["UNIFORM", "NORMAL"], |case| case)?;
        let result = self.result(op)?.clone();
        let scalar = Shape::scalar(result.element());
        ensure!(op.operands.len() == 3, "expected 3 operands, but got {}", op.operands.len());
        ensure!(self.operand(op, 0)? == &scalar && self.operand(op, 1)? == &scalar, "a and b must be {scalar}");
        self.check_shape_operand(op, 2)?;
        let is_float = result.element().is_float();
        ensure!(
            is_float || distribution == "UNIFORM" && !result.element().is_complex(),
            "there is no {distribution} distribution of {scalar}"
        );
        (0..2).try_for_each(|index| self.broadcast_operand(op, index, result.dims(), None))?;
        let working = if is_float { ElementType::F64 } else { ElementType::U64 };
        let (low, high) = (op.operands[0], op.operands[1]);
        let (a, b) = (self.converted(op, low, working)?, self.converted(op, high, working)?);
        let bits = self.random_bits(op, result.dims())?;
        let offset = if distribution == "NORMAL" {
            let standard = self.standard_normal(op, bits)?;
            self.emit_binary(op, Multiply, [standard, b])?
        } else {
            let span = self.emit_binary(op, Subtract, [b, a])?;
            let (combine, random) = if is_float { (Multiply, self.fraction(op, bits)?) } else { (Remainder, bits) };
            self.emit_binary(op, combine, [random, span])?
        };
        let sample = self.emit_binary(op, Add, [a, offset])?;
        if distribution == "NORMAL" {
            op.operands = vec![sample];
            return Ok(OpKind::Convert);
        }
        // Rounding may reach the upper bound, which is excluded.
        let sample = self.converted(op, sample, result.element())?;
        let less = OpKind::Compare { direction: Direction::Lt, total_order: false };
        let is_within = self.emit(op, less, vec![sample, high], Shape::new(ElementType::Pred, result.dims())?);
        op.operands = vec![is_within, sample, low];
        Ok(OpKind::Select)
    }

    fn random_bits(&mut self, op: &Draft, dims: &[usize]) -> Result<ValueId> {
        let state_shape = Shape::new(ElementType::U64, [2])?;
        let seed = CustomCall {
            target: CustomCall::FRESH_SEED.to_owned(),
            has_side_effect: true,
            called_computations: Vec::new(),
            attributes: Default::default(),
        };
        let operands = vec![self.emit(op, OpKind::CustomCall(Box::new(seed)), Vec::new(), state_shape.clone())];
        let results = [state_shape, Shape::new(ElementType::U64, dims)?];
        let results = results.map(|shape| self.function.add_value(Type::Tensor(shape)));
        let kind = OpKind::RngBitGenerator { algorithm: RngAlgorithm::ThreeFry };
        self.ops.push(Op {
            kind,
            operands,
            results: results.into(),
            regions: Vec::new(),
            location: op.location.clone(),
        });
        Ok(results[1])
    }

    /// Numbers strictly between 0 and 1: the middles of 2⁵² equal parts.
    fn fraction(&mut self, op: &Draft, bits: ValueId) -> Result<ValueId> {
        let shift = self.emit_constant(op, filled(self.shape("operand", &[bits], 0)?, 12)?);
        let part = self.emit_binary(op, ShiftRightLogical, [bits, shift])?;
        let part = self.converted(op, part, ElementType::F64)?;
        self.affine(op, part, f64::EPSILON, f64::EPSILON / 2.0)
    }

    fn standard_normal(&mut self, op: &Draft, bits: ValueId) -> Result<ValueId> {
        let fraction = self.fraction(op, bits)?;
        let centred = self.affine(op, fraction, 2.0, -1.0)?;
        let shape = self.shape("operand", &[centred], 0)?.clone();
        let quantile = self.emit(op, OpKind::Unary(UnaryOp::ErfInv), vec![centred], shape);
        self.affine(op, quantile, SQRT_2, 0.0)
    }

    fn affine(&mut self, op: &Draft, value: ValueId, scale: f64, offset: f64) -> Result<ValueId> {
        let shape = self.shape("operand", &[value], 0)?.clone();
        let scale = self.emit_constant(op, filled_with_float(&shape, scale)?);
        let offset = self.emit_constant(op, filled_with_float(&shape, offset)?);
        let scaled = self.emit_binary(op, Multiply, [value, scale])?;
        self.emit_binary(op, Add, [scaled, offset])
    }
}
