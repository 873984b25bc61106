//! Element-wise ops on booleans, integers and real floats.

use pjrt_core::{ElementKind, ElementType, Error, Result};
use pjrt_stablehlo::ir::{BinaryOp, Direction, UnaryOp};
use pjrt_stablehlo::number::{FloatFormat, Specials};

use super::convert::extend;
use super::tensor::Tensor;
use super::{bits, math};
use crate::graph::Value;
use crate::plan::{Op, Scalar};

fn unsupported(element: ElementType) -> Error {
    Error::unimplemented(format!("this op is not supported for {element}"))
}

/// The value to compute with. `f8E8M0FNU` has no zero, so a result that underflowed in `F32` would become NaN.
fn operand(tensor: Tensor<'_>) -> Value<'_> {
    if tensor.element == ElementType::F8E8M0FNU { tensor.wide().convert(Scalar::F64) } else { tensor.wide() }
}

pub fn unary(op: UnaryOp, tensor: Tensor<'_>) -> Result<Tensor<'_>> {
    let (element, x) = (tensor.element, operand(tensor));
    if element.is_complex() {
        return math::complex_unary(op, tensor).ok_or_else(|| unsupported(element));
    }
    let unsigned = || extend(element, tensor.re, false);
    let value = match op {
        UnaryOp::Real | UnaryOp::Conj => return Ok(tensor),
        UnaryOp::IsFinite => return Ok(Tensor::real(ElementType::Pred, x.abs().lt(f64::INFINITY))),
        UnaryOp::Imag => x.filled(0),
        UnaryOp::Abs if element.kind() == ElementKind::Unsigned => x,
        UnaryOp::Sign if element.is_float() => x.abs().gt(0).select(x.like(1).copysign(x), x),
        UnaryOp::Sign if element.kind() == ElementKind::Signed => x.max(-1).min(1),
        UnaryOp::Sign => x.min(1),
        UnaryOp::Not => !x,
        UnaryOp::Popcnt => unsigned().unary(Op::Popcnt),
        UnaryOp::CountLeadingZeros => {
            unsigned().unary(Op::Clz) - (i64::from(x.scalar().bits()) - element.bits() as i64)
        }
        UnaryOp::Logistic => {
            // `exp(-x)` would overflow while the result is still a subnormal number.
            let small = (-x.abs()).exp();
            x.lt(0).select(small, x.like(1)) / (small + 1)
        }
        UnaryOp::Square => x * x,
        _ => primitive_unary(op)
            .map(|op| x.unary(op))
            .or_else(|| math::real_unary(op, x))
            .ok_or_else(|| unsupported(element))?,
    };
    Ok(tensor.narrowed(value))
}

fn primitive_unary(op: UnaryOp) -> Option<Op> {
    Some(match op {
        UnaryOp::Abs => Op::Abs,
        UnaryOp::Cbrt => Op::Cbrt,
        UnaryOp::Ceil => Op::Ceil,
        UnaryOp::Cosine => Op::Cos,
        UnaryOp::Erf => Op::Erf,
        UnaryOp::Erfc => Op::Erfc,
        UnaryOp::Exp2 => Op::Exp2,
        UnaryOp::Exponential => Op::Exp,
        UnaryOp::ExponentialMinusOne => Op::Expm1,
        UnaryOp::Floor => Op::Floor,
        UnaryOp::Lgamma => Op::Lgamma,
        UnaryOp::Log => Op::Log,
        UnaryOp::Log2 => Op::Log2,
        UnaryOp::LogPlusOne => Op::Log1p,
        UnaryOp::Negate => Op::Neg,
        UnaryOp::RoundNearestAfz => Op::RoundAway,
        UnaryOp::RoundNearestEven => Op::RoundEven,
        UnaryOp::Rsqrt => Op::Rsqrt,
        UnaryOp::Sine => Op::Sin,
        UnaryOp::Sqrt => Op::Sqrt,
        UnaryOp::Tan => Op::Tan,
        UnaryOp::Tanh => Op::Tanh,
        _ => return None,
    })
}

/// The primitive that is `op` on the wide type of a real `element`, if one is.
pub fn primitive_binary(op: BinaryOp, element: ElementType) -> Option<Op> {
    let is_pred = element == ElementType::Pred;
    Some(match op {
        BinaryOp::Add | BinaryOp::Maximum if is_pred => Op::Or,
        BinaryOp::Multiply | BinaryOp::Minimum if is_pred => Op::And,
        BinaryOp::And => Op::And,
        BinaryOp::Or => Op::Or,
        BinaryOp::Xor => Op::Xor,
        _ if is_pred => return None,
        BinaryOp::Add => Op::Add,
        BinaryOp::Atan2 => Op::Atan2,
        BinaryOp::Divide => Op::Div,
        BinaryOp::Maximum => Op::Max,
        BinaryOp::Minimum => Op::Min,
        BinaryOp::Multiply => Op::Mul,
        BinaryOp::Power if element.is_float() => Op::Pow,
        BinaryOp::Remainder => Op::Rem,
        BinaryOp::ShiftLeft => Op::Shl,
        BinaryOp::Subtract => Op::Sub,
        _ => return None,
    })
}

/// The sum or difference, if one of the two is nearly all zeros.
fn sparse_sum<'g>(op: BinaryOp, lhs: Tensor<'g>, rhs: Tensor<'g>) -> Option<Tensor<'g>> {
    let element = lhs.element;
    let is_native = if element.is_integer() { !element.is_sub_byte() } else { lhs.re.scalar().is_float() };
    if !matches!(op, BinaryOp::Add | BinaryOp::Subtract) || !is_native {
        return None;
    }
    let op = primitive_binary(op, element)?;
    let re = lhs.re.sparse_sum(op, rhs.re)?;
    let im = lhs.im.zip(rhs.im).map(|(a, b)| a.sparse_sum(op, b).unwrap_or_else(|| a.binary(op, b)));
    Some(Tensor { element, re, im })
}

pub fn binary<'g>(op: BinaryOp, lhs: Tensor<'g>, rhs: Tensor<'g>) -> Result<Tensor<'g>> {
    let element = lhs.element;
    if let Some(sum) = sparse_sum(op, lhs, rhs) {
        return Ok(sum);
    }
    if element.is_complex() {
        return math::complex_binary(op, lhs, rhs).ok_or_else(|| unsupported(element));
    }
    let shift_right = |signed| extend(element, lhs.re, signed) >> extend(element, rhs.re, signed);
    let value = match op {
        BinaryOp::Complex => return Ok(Tensor::complex(lhs.re, rhs.re)),
        BinaryOp::ShiftRightArithmetic => shift_right(true),
        BinaryOp::ShiftRightLogical => shift_right(false),
        BinaryOp::Power if element.is_integer() => integer_power(lhs.wide(), rhs.wide(), element.bits()),
        BinaryOp::MulHi => bits::multiply_high(lhs.wide(), rhs.wide(), element.bits()),
        BinaryOp::NextAfter => return Ok(bits::next_after(lhs, rhs)),
        _ => match primitive_binary(op, element) {
            Some(primitive) => operand(lhs).binary(primitive, operand(rhs)),
            None => math::real_binary(op, lhs.wide(), rhs.wide()).ok_or_else(|| unsupported(element))?,
        },
    };
    Ok(lhs.narrowed(value))
}

fn integer_power<'g>(base: Value<'g>, exponent: Value<'g>, bits: usize) -> Value<'g> {
    let (mut power, mut square) = (base.like(1), base);
    for bit in 0..bits {
        power = (exponent & (1 << bit)).ne(0).select(power * square, power);
        square = square * square;
    }
    if base.scalar().is_signed() { (exponent.lt(0) & base.abs().ne(1)).select(0, power) } else { power }
}

pub fn clamp<'g>(low: Tensor<'g>, x: Tensor<'g>, high: Tensor<'g>) -> Result<Tensor<'g>> {
    let [low, high] = [low, high].map(|bound| bound.map(|part| part.spread(&x.dims())));
    binary(BinaryOp::Minimum, binary(BinaryOp::Maximum, x, low)?, high)
}

pub fn fma<'g>(x: Tensor<'g>, y: Tensor<'g>, z: Tensor<'g>) -> Result<Tensor<'g>> {
    if !x.element.is_float() {
        return binary(BinaryOp::Add, binary(BinaryOp::Multiply, x, y)?, z);
    }
    Ok(x.narrowed(operand(x).fma(operand(y), operand(z))))
}

pub fn compare<'g>(direction: Direction, total_order: bool, lhs: Tensor<'g>, rhs: Tensor<'g>) -> Tensor<'g> {
    let key = |tensor: Tensor<'g>| match tensor.element.kind() {
        ElementKind::Float if total_order => total_order_key(tensor),
        ElementKind::Boolean => tensor.re.convert(Scalar::U32),
        _ => tensor.wide(),
    };
    let holds = |x: Value<'g>, y: Value<'g>| match direction {
        Direction::Eq => x.eq(y),
        Direction::Ne => x.ne(y),
        Direction::Lt => x.lt(y),
        Direction::Le => x.le(y),
        Direction::Gt => x.gt(y),
        Direction::Ge => x.ge(y),
    };
    let (x, y) = (key(lhs), key(rhs));
    let result = match lhs.im.zip(rhs.im) {
        // Complex numbers are ordered by their real parts first.
        Some((x_im, y_im)) => x.eq(y).select(holds(x_im, y_im), holds(x, y)),
        None => holds(x, y),
    };
    Tensor::real(ElementType::Pred, result)
}

/// A signed integer that orders floats as IEEE 754's `totalOrder` does.
pub fn total_order_key(tensor: Tensor<'_>) -> Value<'_> {
    let format = FloatFormat::of(tensor.element).expect("a float");
    let bits = extend(tensor.element, tensor.re, format.signed);
    let bits = bits.bitcast(bits.scalar().signed());
    let key = bits ^ ((bits >> (i64::from(bits.scalar().bits()) - 1)) & format.magnitude_mask() as i64);
    // A NaN that takes the place of negative zero sorts last, as in NumPy.
    if format.specials == Specials::NanNegativeZero { key.eq(-1).select(format.sign_mask() as i64, key) } else { key }
}
