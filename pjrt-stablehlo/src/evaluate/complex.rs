//! Elementary functions of complex numbers, arranged so that neither part suffers cancellation or early overflow.
//!
//! The inverse trigonometric functions follow Kahan, "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::{FRAC_PI_2, LN_2};

use libm::{asinh, atan2, cos, cosh, hypot, log1p, sin, sinh};
use num_complex::Complex64 as C;

use crate::ir::{BinaryOp, UnaryOp};

const ONE: C = C::new(1.0, 0.0);
/// Beside a part this large, 1 is negligible, and its square is near overflow.
const HUGE: f64 = 1e150;

pub(super) fn unary(op: UnaryOp, z: C) -> C {
    match op {
        UnaryOp::Abs => hypot(z.re, z.im).into(),
        UnaryOp::Acos => acos(z),
        UnaryOp::Acosh => C::new(acos(z).im.abs(), acos(z).re.copysign(z.im)),
        UnaryOp::Asin => asin(z),
        UnaryOp::Asinh => swap(asin(swap(z))),
        UnaryOp::Atan => swap(atanh(swap(z))),
        UnaryOp::Atanh => atanh(z),
        UnaryOp::Cbrt => C::from_polar(libm::cbrt(hypot(z.re, z.im)), atan2(z.im, z.re) / 3.0),
        UnaryOp::Conj => z.conj(),
        UnaryOp::Cosh => hyperbolic(z, cosh, sinh),
        UnaryOp::Cosine => unary(UnaryOp::Cosh, C::new(-z.im, z.re)),
        UnaryOp::Exp2 => C::new(times(libm::exp2(z.re), cos(z.im * LN_2)), times(libm::exp2(z.re), sin(z.im * LN_2))),
        UnaryOp::Exponential => exp(z),
        UnaryOp::ExponentialMinusOne if z.re.abs() > 700.0 => exp(z) - 1.0,
        UnaryOp::ExponentialMinusOne => {
            C::new(libm::expm1(z.re) * cos(z.im) - 2.0 * sin(z.im / 2.0).powi(2), exp(z).im)
        }
        UnaryOp::Log => log(z),
        UnaryOp::Log2 => log(z) / LN_2,
        UnaryOp::LogPlusOne => log_plus_one(z),
        UnaryOp::Logistic => divide(ONE, exp(-z) + 1.0),
        UnaryOp::Negate => -z,
        UnaryOp::Rsqrt => divide(ONE, sqrt(z)),
        UnaryOp::Sign if z == C::ZERO => z,
        UnaryOp::Sign if z.is_nan() => C::new(f64::NAN, f64::NAN),
        UnaryOp::Sign => z / hypot(z.re, z.im),
        UnaryOp::Sine => swap(unary(UnaryOp::Sinh, swap(z))),
        UnaryOp::Sinh => hyperbolic(z, sinh, cosh),
        UnaryOp::Sqrt => sqrt(z),
        UnaryOp::Square if z.re.is_finite() && z.re.abs() == z.im.abs() => C::new(0.0, 2.0 * (z.re * z.im)),
        UnaryOp::Square => C::new((z.re - z.im) * (z.re + z.im), 2.0 * (z.re * z.im)),
        UnaryOp::Tan => swap(tanh(swap(z))),
        UnaryOp::Tanh => tanh(z),
        _ => unreachable!("the verifier refuses {} of a complex number", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, x: C, y: C) -> C {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => -C::I * log(divide(y + C::I * x, sqrt(x * x + y * y))),
        BinaryOp::Divide => divide(x, y),
        BinaryOp::Multiply => x * y,
        BinaryOp::Power if y == C::ZERO || x == ONE => ONE,
        BinaryOp::Power if x == C::ZERO && y.re > 0.0 => C::ZERO,
        BinaryOp::Power => exp(y * log(x)),
        BinaryOp::Remainder => {
            let quotient = divide(x, y);
            x - y * C::new(quotient.re.trunc(), quotient.im.trunc())
        }
        BinaryOp::Subtract => x - y,
        _ => unreachable!("the verifier refuses {} of complex numbers", op.name()),
    }
}

/// Exchanging the parts before and after an odd function turns it from hyperbolic to circular, or back.
fn swap(z: C) -> C {
    C::new(z.im, z.re)
}

/// A product in which an exact zero beats an overflowed factor.
fn times(large: f64, factor: f64) -> f64 {
    if factor == 0.0 { factor * 1f64.copysign(large) } else { large * factor }
}

/// `f(x) cos y + i g(x) sin y`, whose parts may be in range though `f(x)` and `g(x)` are not.
fn hyperbolic(z: C, f: fn(f64) -> f64, g: fn(f64) -> f64) -> C {
    let part = |function: fn(f64) -> f64, factor: f64| match function(z.re) {
        size if size.is_infinite() => times(libm::exp(z.re.abs() / 2.0), times(function(z.re / 2.0), factor)),
        size => times(size, factor),
    };
    C::new(part(f, cos(z.im)), part(g, sin(z.im)))
}

/// Smith's method, with C99's results for zero and infinite operands.
pub(super) fn divide(x: C, y: C) -> C {
    let unit =
        |z: C| C::new(f64::from(z.re.is_infinite()).copysign(z.re), f64::from(z.im.is_infinite()).copysign(z.im));
    let quotient = if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        C::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        C::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.re * ratio + y.im)
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        quotient
    } else if y == C::ZERO {
        x * f64::INFINITY.copysign(y.re)
    } else if unit(x) != C::ZERO && y.is_finite() {
        unit(x) * y.conj() * f64::INFINITY
    } else if unit(y) != C::ZERO && x.is_finite() {
        x * unit(y).conj() * 0.0
    } else {
        quotient
    }
}

fn exp(z: C) -> C {
    let scale = |factor: f64| match libm::exp(z.re) {
        f64::INFINITY => times(libm::exp(z.re / 2.0), times(libm::exp(z.re / 2.0), factor)),
        size => times(size, factor),
    };
    C::new(scale(cos(z.im)), scale(sin(z.im)))
}

fn largest_part(z: C) -> f64 {
    z.re.abs().max(z.im.abs())
}

fn sqrt(z: C) -> C {
    if z.im.is_infinite() {
        return C::new(f64::INFINITY, z.im);
    }
    if z == C::ZERO {
        return C::new(0.0, z.im);
    }
    let half_exponent = match largest_part(z) {
        size if size > HUGE => -1,
        size if size < 1.0 / HUGE => 100,
        _ => 0,
    };
    let scaled = z * libm::ldexp(1.0, 2 * half_exponent);
    let larger = libm::ldexp(((scaled.re.abs() + hypot(scaled.re, scaled.im)) / 2.0).sqrt(), -half_exponent);
    let smaller = z.im.abs() / (2.0 * larger);
    if z.re >= 0.0 { C::new(larger, smaller.copysign(z.im)) } else { C::new(smaller, larger.copysign(z.im)) }
}

/// A rounded sum and its exact error.
pub(super) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// `|z|² + offset`, right even when nearly all of it cancels.
fn norm_squared_plus(z: C, offset: f64) -> f64 {
    let (xx, yy) = (z.re * z.re, z.im * z.im);
    let mut terms = [libm::fma(z.re, z.re, -xx), libm::fma(z.im, z.im, -yy), xx, yy, offset];
    for _ in 0..2 {
        for i in 1..terms.len() {
            (terms[i], terms[i - 1]) = two_sum(terms[i], terms[i - 1]);
        }
    }
    terms.iter().sum()
}

fn log_abs(z: C) -> f64 {
    match hypot(z.re, z.im) {
        size if size > HUGE => libm::log(hypot(z.re / 2.0, z.im / 2.0)) + LN_2,
        size if size < 1.0 / HUGE => libm::log(hypot(libm::ldexp(z.re, 64), libm::ldexp(z.im, 64))) - 64.0 * LN_2,
        size if (0.7..2.0).contains(&size) => log1p(norm_squared_plus(z, -1.0)) / 2.0,
        size => libm::log(size),
    }
}

fn log(z: C) -> C {
    C::new(log_abs(z), atan2(z.im, z.re))
}

fn log_plus_one(z: C) -> C {
    let moved = C::new(z.re + 1.0, z.im);
    if !(0.7..2.0).contains(&hypot(moved.re, moved.im)) {
        return log(moved);
    }
    C::new(log1p(norm_squared_plus(z, 2.0 * z.re)) / 2.0, atan2(moved.im, moved.re))
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, keeping the sign of a zero imaginary part.
fn roots(z: C) -> (C, C) {
    (sqrt(C::new(1.0 - z.re, -z.im)), sqrt(C::new(1.0 + z.re, z.im)))
}

fn asin(z: C) -> C {
    if largest_part(z) > HUGE {
        return C::new(atan2(z.re, z.im.abs()), (log_abs(z) + LN_2).copysign(z.im));
    }
    if z.re.abs() < 1.0 && z.im.abs() < 1.0 / HUGE {
        return C::new(libm::asin(z.re), z.im / ((1.0 - z.re) * (1.0 + z.re)).sqrt());
    }
    let (minus, plus) = roots(z);
    C::new(atan2(z.re, (minus * plus).re), asinh((minus.conj() * plus).im))
}

fn acos(z: C) -> C {
    let (minus, plus) = roots(z);
    let real = if largest_part(z) > HUGE { atan2(z.im.abs(), z.re) } else { 2.0 * atan2(minus.re, plus.re) };
    C::new(real, -asin(z).im)
}

fn atanh(z: C) -> C {
    let (x, y) = (z.re.abs(), z.im.abs());
    let (real, imaginary) = if x.is_infinite() || y.is_infinite() {
        (0.0, FRAC_PI_2)
    } else if largest_part(z) > HUGE {
        let half_size = hypot(x / 2.0, y / 2.0);
        (x / 4.0 / half_size / half_size, FRAC_PI_2)
    } else if x == 1.0 && y < 1.0 / HUGE {
        ((LN_2 - libm::log(y)) / 2.0, if y == 0.0 { 0.0 } else { FRAC_PI_2 / 2.0 })
    } else {
        (log1p(4.0 * x / ((1.0 - x).powi(2) + y * y)) / 4.0, atan2(2.0 * y, -norm_squared_plus(z, -1.0)) / 2.0)
    };
    C::new(real.copysign(z.re), imaginary.copysign(z.im))
}

fn tanh(z: C) -> C {
    if z.re.is_infinite() || (z.re.abs() > 40.0 && z.im.is_finite()) {
        let angle = if z.im.is_finite() { sin(z.im) * cos(z.im) } else { 0.0 };
        return C::new(1f64.copysign(z.re), 4.0 * angle * libm::exp(-2.0 * z.re.abs()));
    }
    C::new(sinh(z.re) * cosh(z.re), sin(z.im) * cos(z.im)) / (sinh(z.re).powi(2) + cos(z.im).powi(2))
}
