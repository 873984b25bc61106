//! The functions that backends lack, composed of those that they have. Everything here takes `F32` or `F64` parts.

mod arithmetic;
mod complex;
mod gamma;
mod inverse;
mod pair;
mod precise;
mod real;
mod special;

use pair::Pair;
use pjrt_core::ElementType;
use pjrt_stablehlo::ir::{BinaryOp, UnaryOp};
use precise::{LN_2_PARTS, Precise, Precision};

use super::tensor::Tensor;
use crate::graph::Value;
use crate::plan::Scalar;

/// The CHLO functions of one wide real float.
pub fn real_unary(op: UnaryOp, x: Value<'_>) -> Option<Value<'_>> {
    let precise = || x.convert(Scalar::F64);
    Some(match op {
        UnaryOp::Acos => real::cathetus(x).atan2(x),
        UnaryOp::Acosh => real::acosh(x),
        UnaryOp::Asin => x.atan2(real::cathetus(x)),
        UnaryOp::Asinh => real::asinh(x),
        UnaryOp::Atan => x.atan2(1),
        UnaryOp::Atanh => real::atanh(x),
        UnaryOp::BesselI1e => special::bessel_i1e(precise()),
        UnaryOp::Cosh => real::cosh(x),
        UnaryOp::Digamma => gamma::digamma(precise()),
        UnaryOp::ErfInv => special::erf_inv(x),
        UnaryOp::Sinh => real::sinh(x),
        _ => return None,
    })
}

/// The CHLO functions of two wide real floats.
pub fn real_binary<'g>(op: BinaryOp, x: Value<'g>, y: Value<'g>) -> Option<Value<'g>> {
    let function = match op {
        BinaryOp::Polygamma => gamma::polygamma,
        BinaryOp::Zeta => gamma::zeta,
        _ => return None,
    };
    Some(function(x.convert(Scalar::F64), y.convert(Scalar::F64)))
}

pub fn complex_unary(op: UnaryOp, z: Tensor<'_>) -> Option<Tensor<'_>> {
    Some(match op {
        UnaryOp::Abs => Tensor::of(real::hypot(z.re, z.imag()), None),
        UnaryOp::Conj => z.conj(),
        UnaryOp::Exponential if z.element == ElementType::C64 => complex::exp_single(z),
        UnaryOp::Imag => Tensor::of(z.imag(), None),
        UnaryOp::Negate => -z,
        UnaryOp::Real => Tensor::of(z.re, None),
        UnaryOp::Square => complex::square(z),
        UnaryOp::Sign => complex::sign(z.convert(ElementType::C128)).convert(z.element),
        _ => elementary(op, Pair::new(z.convert(ElementType::C128), precision(z)))?.rounded().convert(z.element),
    })
}

/// What `F64` arithmetic needs to give a result of this tensor's type.
fn precision(z: Tensor<'_>) -> Precision {
    if z.element == ElementType::C128 { Precision::Compensated } else { Precision::Plain }
}

fn elementary(op: UnaryOp, z: Pair<'_>) -> Option<Pair<'_>> {
    // Exchanging the parts before and after an odd function turns it from hyperbolic to circular, or back.
    let swapped = z.swap();
    Some(match op {
        UnaryOp::Acos => inverse::acos(z),
        UnaryOp::Acosh => inverse::acosh(z),
        UnaryOp::Asin => inverse::asin(z),
        UnaryOp::Asinh => inverse::asin(swapped).swap(),
        UnaryOp::Atan => inverse::atanh(swapped).swap(),
        UnaryOp::Atanh => inverse::atanh(z),
        UnaryOp::Cbrt => complex::cbrt(z),
        UnaryOp::Cosh => complex::sinh_cosh(z).1,
        UnaryOp::Cosine => complex::sinh_cosh(z.conj().swap()).1,
        UnaryOp::Exp2 => complex::exp2(z),
        UnaryOp::Exponential => complex::exp(z),
        UnaryOp::ExponentialMinusOne => complex::exp_plus(z, -1),
        UnaryOp::Log => complex::ln(z),
        UnaryOp::Log2 => complex::ln(z).map(|part| part / part.constant(LN_2_PARTS)),
        UnaryOp::LogPlusOne => complex::ln_1p(z),
        UnaryOp::Logistic => complex::exp_plus(-z, 1).map(Precise::normalised).reciprocal(),
        UnaryOp::Rsqrt => complex::sqrt(z).reciprocal(),
        UnaryOp::Sine => complex::sinh_cosh(swapped).0.swap(),
        UnaryOp::Sinh => complex::sinh_cosh(z).0,
        UnaryOp::Sqrt => complex::sqrt(z),
        UnaryOp::Tan => complex::tanh(swapped).swap(),
        UnaryOp::Tanh => complex::tanh(z),
        _ => return None,
    })
}

pub fn complex_binary<'g>(op: BinaryOp, x: Tensor<'g>, y: Tensor<'g>) -> Option<Tensor<'g>> {
    let precisely = |function: &dyn Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>| {
        function(x.convert(ElementType::C128), y.convert(ElementType::C128)).convert(x.element)
    };
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => precisely(&complex::atan2),
        BinaryOp::Divide if x.element == ElementType::C64 => arithmetic::divide_single(x, y),
        BinaryOp::Divide => x / y,
        BinaryOp::Maximum => complex::extreme(x, y, Value::gt),
        BinaryOp::Minimum => complex::extreme(x, y, Value::lt),
        BinaryOp::Multiply => x * y,
        BinaryOp::Power => precisely(&|base, exponent| complex::power(base, exponent, precision(x))),
        BinaryOp::Remainder => precisely(&complex::remainder),
        BinaryOp::Subtract => x - y,
        _ => return None,
    })
}
