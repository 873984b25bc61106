//! Building the ops that a rewritten op needs before it. The verifier checks them like any others.

use pjrt_core::{ElementType, Result, Shape};

use super::{Draft, Lowering};
use crate::fault::ensure;
use crate::ir::{BinaryOp, Literal, Op, OpKind, Region, Type, ValueId};
use crate::number::float_to_bits;

impl Lowering<'_> {
    pub(super) fn emit(&mut self, for_op: &Draft, kind: OpKind, operands: Vec<ValueId>, result: Shape) -> ValueId {
        let result = self.function.add_value(Type::Tensor(result));
        let location = for_op.location.clone();
        self.ops.push(Op { kind, operands, results: vec![result], regions: Vec::new(), location });
        result
    }

    pub(super) fn emit_constant(&mut self, for_op: &Draft, literal: Literal) -> ValueId {
        let shape = literal.shape().clone();
        self.emit(for_op, OpKind::Constant(literal), Vec::new(), shape)
    }

    /// An array of any size with these bits in each element, which a constant could not be.
    pub(super) fn emit_splat(&mut self, for_op: &Draft, shape: &Shape, bits: u64) -> Result<ValueId> {
        let scalar = self.emit_constant(for_op, filled(&Shape::scalar(shape.element()), bits)?);
        let broadcast = OpKind::BroadcastInDim { dimensions: Vec::new() };
        Ok(if shape.rank() == 0 { scalar } else { self.emit(for_op, broadcast, vec![scalar], shape.clone()) })
    }

    /// A reduction whose region adds.
    pub(super) fn emit_sum(&mut self, for_op: &Draft, kind: OpKind, operands: Vec<ValueId>, sum: Shape) -> ValueId {
        let body = self.addition(for_op, sum.element());
        let sum = self.emit(for_op, kind, operands, sum);
        let reduction = self.ops.last_mut().expect("an op was just emitted");
        reduction.regions.push(body);
        sum
    }

    /// The body of a sum.
    pub(super) fn addition(&mut self, for_op: &Draft, element: ElementType) -> Region {
        let [a, b, total] = [(); 3].map(|()| self.function.add_value(Type::Tensor(Shape::scalar(element))));
        let (kind, location) = (OpKind::Binary(BinaryOp::Add), for_op.location.clone());
        let add = Op { kind, operands: vec![a, b], results: vec![total], regions: Vec::new(), location };
        Region { parameters: vec![a, b], ops: vec![add], results: vec![total] }
    }

    pub(super) fn emit_binary(&mut self, for_op: &Draft, binary: BinaryOp, operands: [ValueId; 2]) -> Result<ValueId> {
        let shape = self.shape("operand", &operands, 0)?.clone();
        Ok(self.emit(for_op, OpKind::Binary(binary), operands.into(), shape))
    }

    pub(super) fn converted(&mut self, for_op: &Draft, value: ValueId, element: ElementType) -> Result<ValueId> {
        let shape = self.shape("operand", &[value], 0)?;
        if shape.element() == element {
            return Ok(value);
        }
        let converted = Shape::new(element, shape.dims())?;
        Ok(self.emit(for_op, OpKind::Convert, vec![value], converted))
    }

    pub(super) fn convert_operand(&mut self, op: &mut Draft, index: usize, element: ElementType) -> Result<()> {
        self.operand(op, index)?;
        op.operands[index] = self.converted(op, op.operands[index], element)?;
        Ok(())
    }

    /// Broadcasts an operand to `dims`, along `dimensions` or else along the last ones.
    pub(super) fn broadcast_operand(
        &mut self,
        op: &mut Draft,
        index: usize,
        dims: &[usize],
        dimensions: Option<Vec<usize>>,
    ) -> Result<()> {
        let operand = self.operand(op, index)?;
        if operand.dims() != dims {
            let last = || (dims.len().saturating_sub(operand.rank())..dims.len()).collect();
            let kind = OpKind::BroadcastInDim { dimensions: dimensions.unwrap_or_else(last) };
            let result = Shape::new(operand.element(), dims)?;
            op.operands[index] = self.emit(op, kind, vec![op.operands[index]], result);
        }
        Ok(())
    }
}

/// An array in which each element, or the real part of each, has these bits.
pub(super) fn filled(shape: &Shape, bits: u64) -> Result<Literal> {
    let element = shape.element();
    let mask = u128::MAX.checked_shr(128 - element.real().bits() as u32).unwrap_or(0);
    Literal::splat(shape.clone(), (u128::from(bits) & mask).to_le_bytes()[..element.host_bytes()].to_vec())
}

/// An array of floating-point or complex numbers that all have this value.
pub(super) fn filled_with_float(shape: &Shape, value: f64) -> Result<Literal> {
    let element = shape.element().real();
    ensure!(element.is_float(), "expected floating-point elements, but got {shape}");
    filled(shape, float_to_bits(element, value))
}
