//! Hyperbolic functions and their inverses, each with one call of a costly primitive.

use std::f64::consts::{E, LN_2};

use crate::graph::Value;
use crate::plan::Scalar;

/// Beside the square of this, 1 is negligible.
const LARGE: f64 = 1e9;

/// `sqrt(1 - x²)`.
pub fn cathetus(x: Value<'_>) -> Value<'_> {
    (-x).fma(x, 1).sqrt()
}

pub fn hypot<'g>(x: Value<'g>, y: Value<'g>) -> Value<'g> {
    let plain = |x: Value<'g>, y: Value<'g>| x.fma(x, y * y).sqrt();
    let length = if x.scalar() == Scalar::F32 {
        plain(x.convert(Scalar::F64), y.convert(Scalar::F64)).convert(Scalar::F32)
    } else {
        let (larger, smaller) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
        let by_size = |power: i32| {
            larger.gt(1e150).select(2f64.powi(-power), larger.lt(1e-140).select(2f64.powi(power), x.like(1)))
        };
        plain(larger * by_size(600), smaller * by_size(600)) * by_size(-600)
    };
    (x.is_infinite() | y.is_infinite()).select(f64::INFINITY, length)
}

/// `ln(1 + small)`, or `ln(2 × size)` if the size is large.
fn logarithm<'g>(size: Value<'g>, small: Value<'g>) -> Value<'g> {
    let is_large = size.gt(LARGE);
    let logarithm = is_large.select(size - 1, small).ln_1p();
    is_large.select(logarithm + LN_2, logarithm)
}

pub fn asinh(x: Value<'_>) -> Value<'_> {
    let size = x.abs();
    logarithm(size, size.fma(size / (size.fma(size, 1).sqrt() + 1), size)).copysign(x)
}

pub fn acosh(x: Value<'_>) -> Value<'_> {
    let excess = x - 1;
    x.lt(1).select(f64::NAN, logarithm(x, excess + excess.fma(excess, excess * 2).sqrt()))
}

pub fn atanh(x: Value<'_>) -> Value<'_> {
    let size = x.abs();
    ((size * 2 / (-size + 1)).ln_1p() * 0.5).copysign(x)
}

/// Whether `exp(|x|)` is near overflow, and `|x|`, less 1 if so. Half of the exponential stays finite for longer.
fn exponent(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let is_large = x.abs().gt(if x.scalar() == Scalar::F32 { 88 } else { 709 });
    (is_large, is_large.select(x.abs() - 1, x.abs()))
}

pub fn sinh(x: Value<'_>) -> Value<'_> {
    let (is_large, exponent) = exponent(x);
    let excess = exponent.exp_m1();
    is_large.select(excess * (E / 2.0), (excess + excess / (excess + 1)) * 0.5).copysign(x)
}

pub fn cosh(x: Value<'_>) -> Value<'_> {
    let (is_large, exponent) = exponent(x);
    let power = exponent.exp();
    is_large.select(power * (E / 2.0), power.fma(0.5, x.like(0.5) / power))
}

/// Rounds towards zero.
pub fn truncate(x: Value<'_>) -> Value<'_> {
    x.abs().floor().copysign(x)
}

/// The polynomial with these coefficients, highest power first.
pub fn polynomial<'g>(x: Value<'g>, coefficients: impl IntoIterator<Item = Value<'g>>) -> Value<'g> {
    coefficients.into_iter().reduce(|sum, coefficient| sum.fma(x, coefficient)).expect("a coefficient")
}
