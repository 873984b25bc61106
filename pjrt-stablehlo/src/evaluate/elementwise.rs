//! The element-wise ops, on one element.

use std::cmp::Ordering;

use pjrt_core::ElementType;

use super::scalar::{Scalar, round_to_odd, width};
use super::{complex, special};
use crate::ir::{BinaryOp, Direction, UnaryOp};
use crate::number::Specials;

pub(super) fn unary(op: UnaryOp, x: Scalar, result: ElementType) -> Scalar {
    match op {
        _ if !x.is_inexact() => Scalar::from_bits(result, unary_integer(op, x) as u128),
        UnaryOp::Real => x.parts()[0],
        UnaryOp::Imag if x.element.is_complex() => x.parts()[1],
        UnaryOp::Imag => Scalar::from_float(result, 0.0),
        _ if x.element.is_complex() => Scalar::from_complex(result, complex::unary(op, x.complex())),
        UnaryOp::IsFinite => Scalar::from_bool(x.float().is_finite()),
        _ => Scalar::from_float(result, unary_float(op, x.float())),
    }
}

fn unary_integer(op: UnaryOp, x: Scalar) -> i128 {
    let value = x.integer();
    match op {
        UnaryOp::Abs => value.abs(),
        UnaryOp::CountLeadingZeros => i128::from(x.bits.leading_zeros()) - (128 - width(x.element)) as i128,
        UnaryOp::Negate => -value,
        UnaryOp::Not => !value,
        UnaryOp::Popcnt => x.bits.count_ones().into(),
        UnaryOp::Sign => value.signum(),
        UnaryOp::Square => value.wrapping_mul(value),
        _ => unreachable!("the verifier refuses {} of an integer", op.name()),
    }
}

fn unary_float(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Acos => libm::acos(x),
        UnaryOp::Acosh if x < 1.0 => f64::NAN,
        UnaryOp::Acosh => libm::acosh(x),
        UnaryOp::Asin => libm::asin(x),
        UnaryOp::Asinh => libm::asinh(x),
        UnaryOp::Atan => libm::atan(x),
        UnaryOp::Atanh => libm::atanh(x),
        UnaryOp::BesselI1e => special::bessel_i1e(x),
        UnaryOp::Cbrt => libm::cbrt(x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Conj => x,
        UnaryOp::Cosh => libm::cosh(x),
        UnaryOp::Cosine => libm::cos(x),
        UnaryOp::Digamma => special::digamma(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::ErfInv => special::erf_inv(x),
        UnaryOp::Erfc => libm::erfc(x),
        UnaryOp::Exp2 => libm::exp2(x),
        UnaryOp::Exponential => libm::exp(x),
        UnaryOp::ExponentialMinusOne => libm::expm1(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Lgamma => libm::lgamma(x),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log2 => libm::log2(x),
        UnaryOp::LogPlusOne => libm::log1p(x),
        UnaryOp::Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Negate => -x,
        UnaryOp::RoundNearestAfz => x.round(),
        UnaryOp::RoundNearestEven => x.round_ties_even(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Sine => libm::sin(x),
        UnaryOp::Sinh => libm::sinh(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Square => x * x,
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Tanh => libm::tanh(x),
        _ => unreachable!("the verifier refuses {} of a float", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, x: Scalar, y: Scalar, result: ElementType) -> Scalar {
    match op {
        BinaryOp::Maximum => extreme(x, y, Ordering::Greater),
        BinaryOp::Minimum => extreme(x, y, Ordering::Less),
        BinaryOp::Complex => Scalar::from_parts(result, [x, y]),
        BinaryOp::NextAfter => next_after(x, y),
        _ if result.is_complex() => Scalar::from_complex(result, complex::binary(op, x.complex(), y.complex())),
        _ if result.is_float() => Scalar::from_float(result, binary_float(op, x.float(), y.float())),
        _ => Scalar::from_integer(result, binary_integer(op, x, y)),
    }
}

/// Computed without overflow; the caller wraps the result.
fn binary_integer(op: BinaryOp, x: Scalar, y: Scalar) -> i128 {
    let (a, b) = (x.integer(), y.integer());
    let shift = y.bits.min(width(x.element) as u128) as u32;
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::And => a & b,
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::MulHi => a.wrapping_mul(b) >> width(x.element),
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Or => a | b,
        BinaryOp::Power => integer_power(a, b),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::ShiftLeft => a << shift,
        BinaryOp::ShiftRightArithmetic => x.sign_extended() >> shift,
        BinaryOp::ShiftRightLogical => (x.bits >> shift) as i128,
        BinaryOp::Subtract => a - b,
        BinaryOp::Xor => a ^ b,
        _ => unreachable!("the verifier refuses {} of integers", op.name()),
    }
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..64).rev().fold(1i128, |power, bit| {
        let squared = power.wrapping_mul(power);
        if exponent.abs() >> bit & 1 == 1 { squared.wrapping_mul(base) } else { squared }
    })
}

fn binary_float(op: BinaryOp, x: f64, y: f64) -> f64 {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => libm::atan2(x, y),
        BinaryOp::Divide => x / y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Polygamma => special::polygamma(x, y),
        BinaryOp::Power => libm::pow(x, y),
        BinaryOp::Remainder => libm::fmod(x, y),
        BinaryOp::Subtract => x - y,
        BinaryOp::Zeta => special::zeta(x, y),
        _ => unreachable!("the verifier refuses {} of floats", op.name()),
    }
}

/// The maximum or the minimum. NaN wins, and -0 is below +0.
fn extreme(x: Scalar, y: Scalar, wanted: Ordering) -> Scalar {
    match order(x, y, false) {
        None if x.complex().is_nan() => x,
        Some(_) if order(x, y, x.element.is_float()) == Some(wanted) => x,
        _ => y,
    }
}

pub(super) fn clamp(low: Scalar, x: Scalar, high: Scalar) -> Scalar {
    extreme(extreme(x, low, Ordering::Greater), high, Ordering::Less)
}

/// Complex numbers are ordered by their real parts, then their imaginary parts.
pub(super) fn order(x: Scalar, y: Scalar, total: bool) -> Option<Ordering> {
    if !x.is_inexact() {
        Some(x.integer().cmp(&y.integer()))
    } else if total && x.element.is_float() {
        Some(total_order_key(x).cmp(&total_order_key(y)))
    } else {
        let (x, y) = (x.complex(), y.complex());
        (x.re, x.im).partial_cmp(&(y.re, y.im))
    }
}

fn total_order_key(x: Scalar) -> i128 {
    // Such a format's only NaN has no sign, although its sign bit is set. It sorts last, as in NumPy.
    if x.format().specials == Specials::NanNegativeZero && x.float().is_nan() {
        return i128::MAX;
    }
    x.steps_from_zero() - i128::from(x.has_sign_bit())
}

pub(super) fn compare(direction: Direction, total: bool, x: Scalar, y: Scalar) -> Scalar {
    let order = order(x, y, total);
    Scalar::from_bool(match direction {
        Direction::Eq => order.is_some_and(Ordering::is_eq),
        Direction::Ne => !order.is_some_and(Ordering::is_eq),
        Direction::Ge => order.is_some_and(Ordering::is_ge),
        Direction::Gt => order.is_some_and(Ordering::is_gt),
        Direction::Le => order.is_some_and(Ordering::is_le),
        Direction::Lt => order.is_some_and(Ordering::is_lt),
    })
}

fn next_after(x: Scalar, toward: Scalar) -> Scalar {
    let steps = match order(toward, x, false) {
        None => return Scalar::from_float(x.element, f64::NAN),
        Some(Ordering::Equal) => return toward,
        Some(direction) => x.steps_from_zero() + direction as i128,
    };
    if steps == 0 && x.format().signed {
        return Scalar::from_float(x.element, 0f64.copysign(x.float()));
    }
    let sign = if steps < 0 { x.format().sign_mask() } else { 0 };
    Scalar::from_bits(x.element, steps.unsigned_abs() | u128::from(sign))
}

pub(super) fn fma(x: Scalar, y: Scalar, z: Scalar) -> Scalar {
    let element = x.element;
    if element == ElementType::F64 {
        Scalar::from_float(element, libm::fma(x.float(), y.float(), z.float()))
    } else if element.is_float() {
        // The product of two narrower floats is exact.
        let (sum, error) = complex::two_sum(x.float() * y.float(), z.float());
        Scalar::from_float(element, round_to_odd(sum, error))
    } else {
        binary(BinaryOp::Add, binary(BinaryOp::Multiply, x, y, element), z, element)
    }
}

pub(super) fn reduce_precision(x: Scalar, exponent_bits: u32, mantissa_bits: u32) -> Scalar {
    let format = x.format();
    if x.float().is_nan() && mantissa_bits == 0 {
        // Without a mantissa, nothing tells NaN from infinity.
        return Scalar::from_float(x.element, f64::INFINITY);
    }
    if !x.float().is_finite() {
        return x;
    }
    let mut magnitude = x.bits as u64 & format.magnitude_mask();
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        let just_under_half = (1 << (dropped - 1)) - 1;
        magnitude = (magnitude + just_under_half + (magnitude >> dropped & 1)) >> dropped << dropped;
    }
    let mut value = if magnitude > format.max_finite_bits() { f64::INFINITY } else { format.decode(magnitude) };
    if exponent_bits < format.exponent_bits {
        // The narrower format has no subnormals.
        let bias = (1 << (exponent_bits - 1)) - 1;
        if value >= libm::ldexp(1.0, bias + 1) {
            value = f64::INFINITY;
        } else if value < libm::ldexp(1.0, 1 - bias) {
            value = 0.0;
        }
    }
    Scalar::from_float(x.element, value.copysign(x.float()))
}
