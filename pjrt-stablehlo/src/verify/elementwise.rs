//! Ops that treat each element alone.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::inputs::{Accepted, Inputs, array_type, same_dims, same_element, same_type, scalar, with_element};
use crate::fault::{ensure, invalid};
use crate::ir::{BinaryOp, RngAlgorithm, Type, UnaryOp};

pub(super) fn unary(op: &Inputs, unary: UnaryOp) -> Result<Shape> {
    use UnaryOp::*;
    let [operand] = op.arrays()?;
    let accepted = match unary {
        Abs | Sign => Accepted::SIGNED,
        Negate => Accepted::NUMBER,
        Not => Accepted::BITS,
        CountLeadingZeros | Popcnt => Accepted::INTEGER,
        Ceil | Floor | IsFinite | RoundNearestAfz | RoundNearestEven => Accepted::FLOAT,
        BesselI1e | Digamma | Erf | ErfInv | Erfc | Lgamma => Accepted::FLOAT,
        Cbrt | Cosine | Exp2 | Exponential | ExponentialMinusOne | Imag | Log | Log2 | LogPlusOne | Logistic | Real
        | Rsqrt | Sine | Sqrt | Tan | Tanh | Acos | Acosh | Asin | Asinh | Atan | Atanh | Conj | Cosh | Sinh
        | Square => Accepted::INEXACT,
    };
    accepted.check("the operand", operand)?;
    match unary {
        Abs | Real | Imag => with_element(operand, operand.element().real()),
        IsFinite => with_element(operand, ElementType::Pred),
        _ => Ok(operand.clone()),
    }
}

pub(super) fn binary(op: &Inputs, binary: BinaryOp) -> Result<Shape> {
    use BinaryOp::*;
    let [lhs, rhs] = op.arrays()?;
    same_type("the operands", lhs, rhs)?;
    let accepted = match binary {
        Add | Maximum | Minimum | Multiply => return Ok(lhs.clone()),
        Complex => return with_element(lhs, complex_of(lhs)?),
        And | Or | Xor => Accepted::BITS,
        Atan2 => Accepted::INEXACT,
        Divide | Power | Remainder | Subtract => Accepted::NUMBER,
        ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | MulHi => Accepted::INTEGER,
        NextAfter | Polygamma | Zeta => Accepted::FLOAT,
    };
    accepted.check("each operand", lhs)?;
    Ok(lhs.clone())
}

/// The complex type whose parts are the elements of `real`.
pub(super) fn complex_of(real: &Shape) -> Result<ElementType> {
    match real.element() {
        ElementType::F32 => Ok(ElementType::C64),
        ElementType::F64 => Ok(ElementType::C128),
        _ => Err(invalid!("expected f32 or f64 elements, but got {real}")),
    }
}

pub(super) fn compare(op: &Inputs, total_order: bool) -> Result<Shape> {
    let [lhs, rhs] = op.arrays()?;
    same_type("the operands", lhs, rhs)?;
    if total_order {
        Accepted::FLOAT.check("an operand of a TOTALORDER comparison", lhs)?;
    }
    with_element(lhs, ElementType::Pred)
}

fn scalar_or_same_shape(name: &str, shape: &Shape, other: &Shape) -> Result<()> {
    ensure!(
        shape.rank() == 0 || shape.dims() == other.dims(),
        "{name} must be a scalar or have the shape of {other}, but is {shape}"
    );
    Ok(())
}

pub(super) fn select(op: &Inputs) -> Result<Shape> {
    let [pred, on_true, on_false] = op.arrays()?;
    ensure!(pred.element() == ElementType::Pred, "pred must have i1 elements, but is {pred}");
    same_type("on_true and on_false", on_true, on_false)?;
    scalar_or_same_shape("pred", pred, on_true)?;
    Ok(on_true.clone())
}

pub(super) fn clamp(op: &Inputs) -> Result<Shape> {
    let [min, operand, max] = op.arrays()?;
    for (name, bound) in [("min", min), ("max", max)] {
        same_element("the bounds and the operand", bound, operand)?;
        scalar_or_same_shape(name, bound, operand)?;
    }
    Ok(operand.clone())
}

pub(super) fn fma(op: &Inputs) -> Result<Shape> {
    let [a, b, c] = op.arrays()?;
    same_type("the operands", a, b)?;
    same_type("the operands", a, c)?;
    Accepted::FLOAT.check("each operand", a)?;
    Ok(a.clone())
}

pub(super) fn convert(op: &Inputs) -> Result<Shape> {
    let [operand] = op.arrays()?;
    with_element(operand, op.wanted(0)?.element())
}

pub(super) fn bitcast_convert(op: &Inputs) -> Result<Shape> {
    let [operand] = op.arrays()?;
    let element = op.wanted(0)?.element();
    ensure!(
        operand.element().is_complex() == element.is_complex(),
        "cannot cast between real and complex types, as from {operand} to {element}"
    );
    let width = |element: ElementType| if element == ElementType::Pred { 1 } else { element.bits() };
    let (from, to) = (width(operand.element()), width(element));
    ensure!(from.max(to).is_multiple_of(from.min(to)), "{from} bits and {to} bits do not divide each other");
    let mut dims = operand.dims().to_vec();
    if from > to {
        dims.push(from / to);
    } else if from < to {
        ensure!(
            dims.pop() == Some(to / from),
            "the last dimension of {operand} must be {} to make {element}",
            to / from
        );
    }
    Shape::new(element, dims)
}

pub(super) fn reduce_precision(op: &Inputs, exponent_bits: u32) -> Result<Shape> {
    let [operand] = op.arrays()?;
    Accepted::FLOAT.check("the operand", operand)?;
    ensure!(exponent_bits >= 1, "exponent_bits must be at least 1");
    Ok(operand.clone())
}

pub(super) fn map(op: &Inputs) -> Result<Shape> {
    let inputs = op.at_least(1)?;
    same_dims("the inputs", &inputs)?;
    let returned = op.types_of(&op.regions[0].results).next();
    let element = array_type(returned.ok_or_else(|| invalid!("the computation must return a value"))?)?.element();
    let parameters: Vec<Type> = inputs.iter().map(|input| scalar(input.element())).collect();
    op.expect_signature(0, "the computation", &parameters, &[scalar(element)])?;
    with_element(inputs[0], element)
}

pub(super) fn rng_bit_generator(op: &Inputs, algorithm: RngAlgorithm) -> Result<Vec<Type>> {
    let [state] = op.arrays()?;
    // MLIR accepts any state, and StableHLO's own tests use others.
    if state.element() != ElementType::U64 {
        return Err(Error::unimplemented(format!("a state of type {state} is not supported: it must be ui64")));
    }
    let (fits, sizes) = match algorithm {
        RngAlgorithm::ThreeFry => (state.dims() == [2], "2"),
        RngAlgorithm::Default | RngAlgorithm::Philox => (matches!(state.dims(), [2 | 3]), "2 or 3"),
    };
    ensure!(fits, "the state of {} must be {sizes} ui64 elements, but is {state}", algorithm.name());
    let output = op.wanted(1)?;
    Accepted::REAL.check("the output", output)?;
    Ok(vec![Type::Tensor(state.clone()), Type::Tensor(output.clone())])
}
