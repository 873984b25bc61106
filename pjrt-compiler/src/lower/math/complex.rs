//! Elementary functions of complex numbers, arranged so that neither part suffers cancellation or early overflow.
//! The thresholds are those of `F64`.

use std::f64::consts::LN_2;

use super::real::{self, hypot};
use crate::graph::Value;
use crate::lower::tensor::Tensor;

/// Beside a part this large, 1 is negligible, and its square is near overflow.
pub const HUGE: f64 = 1e150;

/// The one of `x` and `y` that `beats` the other, by real parts first. NaN wins.
pub fn extreme<'g>(x: Tensor<'g>, y: Tensor<'g>, beats: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Tensor<'g> {
    let by_imaginary = (x.re.eq(y.re) & beats(x.imag(), y.imag())) | (x.imag().is_nan() & !beats(y.re, x.re));
    y.except(beats(x.re, y.re) | x.re.is_nan() | by_imaginary, x)
}

pub fn square(z: Tensor<'_>) -> Tensor<'_> {
    let (x, y) = (z.re, z.imag());
    let cancels = x.abs().eq(y.abs()) & !x.is_infinite();
    Tensor::complex(cancels.select(0, (x - y) * (x + y)), x * y * 2)
}

pub fn sign(z: Tensor<'_>) -> Tensor<'_> {
    let size = hypot(z.re, z.imag());
    let size = z.largest_part().is_nan().select(f64::NAN, size.eq(0).select(1, size));
    z.map(|part| part / size)
}

pub fn angle(z: Tensor<'_>) -> Value<'_> {
    z.imag().atan2(z.re)
}

/// A product in which an exact zero beats an overflowed factor.
fn times<'g>(large: Value<'g>, factor: Value<'g>) -> Value<'g> {
    factor.eq(0).select(large.like(1).copysign(large), large) * factor
}

pub fn polar<'g>(size: Value<'g>, angle: Value<'g>) -> Tensor<'g> {
    Tensor::complex(times(size, angle.cos()), times(size, angle.sin()))
}

pub fn exp(z: Tensor<'_>) -> Tensor<'_> {
    let is_large = z.re.gt(709);
    let size = is_large.select(z.re * 0.5, z.re).exp();
    polar(size, z.imag()).map(|part| is_large.select(times(size, part), part))
}

pub fn exp_m1(z: Tensor<'_>) -> Tensor<'_> {
    let (power, half_sine) = (exp(z), (z.imag() * 0.5).sin());
    let near = z.re.exp_m1().fma(z.imag().cos(), half_sine * half_sine * -2);
    Tensor::complex(z.re.abs().gt(700).select(power.re - 1, near), power.imag())
}

pub fn sinh(z: Tensor<'_>) -> Tensor<'_> {
    Tensor::complex(times(real::sinh(z.re), z.imag().cos()), times(real::cosh(z.re), z.imag().sin()))
}

pub fn cosh(z: Tensor<'_>) -> Tensor<'_> {
    Tensor::complex(times(real::cosh(z.re), z.imag().cos()), times(real::sinh(z.re), z.imag().sin()))
}

pub fn tanh(z: Tensor<'_>) -> Tensor<'_> {
    let (sinh, cosine) = (real::sinh(z.re), z.imag().cos());
    let (turn, size) = (z.imag().sin() * cosine, sinh.fma(sinh, cosine * cosine));
    let fading = z.imag().abs().lt(f64::INFINITY).select(turn * 4, turn.like(0)) * (z.re.abs() * -2).exp();
    let far = Tensor::complex(z.re.like(1).copysign(z.re), fading);
    Tensor::complex(sinh * sinh.fma(sinh, 1).sqrt() / size, turn / size).except(z.re.abs().gt(40), far)
}

/// `huge` where a part is huge, `tiny` where both are tiny, otherwise `usual`.
fn by_size(z: Tensor<'_>, [tiny, usual, huge]: [f64; 3]) -> Value<'_> {
    let size = z.largest_part();
    size.gt(HUGE).select(huge, size.lt(HUGE.recip()).select(tiny, size.like(usual)))
}

pub fn sqrt(z: Tensor<'_>) -> Tensor<'_> {
    let (scaled, y) = (z.scale(by_size(z, [2f64.powi(200), 1.0, 0.25])), z.imag());
    let larger = ((scaled.re.abs() + hypot(scaled.re, scaled.imag())) * 0.5).sqrt();
    let larger = larger * by_size(z, [2f64.powi(-100), 1.0, 2.0]);
    let smaller = larger.eq(0).select(0, y.abs() / (larger * 2));
    let root =
        Tensor::complex(smaller, larger.copysign(y)).except(z.re.ge(0), Tensor::complex(larger, smaller.copysign(y)));
    root.except(y.is_infinite(), Tensor::complex(y.abs(), y))
}

/// A rounded sum and its exact error.
fn two_sum<'g>(a: Value<'g>, b: Value<'g>) -> (Value<'g>, Value<'g>) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// `|z|² + offset`, right even when nearly all of it cancels.
pub fn norm_squared_plus<'g>(z: Tensor<'g>, offset: Value<'g>) -> Value<'g> {
    let (x, y) = (z.re, z.imag());
    let mut terms = [x.fma(x, -(x * x)), y.fma(y, -(y * y)), x * x, y * y, offset];
    for _ in 0..2 {
        for i in 1..terms.len() {
            (terms[i], terms[i - 1]) = two_sum(terms[i], terms[i - 1]);
        }
    }
    terms[1..].iter().fold(terms[0], |sum, &term| sum + term)
}

/// `ln |z|`, with a small absolute error.
pub fn ln_size(z: Tensor<'_>) -> Value<'_> {
    let scaled = z.scale(by_size(z, [2f64.powi(64), 1.0, 0.5]));
    hypot(scaled.re, scaled.imag()).ln() + by_size(z, [-64.0 * LN_2, 0.0, LN_2])
}

/// `ln z`, given `|z|² - 1` for use near the unit circle.
fn ln_with<'g>(z: Tensor<'g>, excess: Value<'g>) -> Tensor<'g> {
    let is_near = excess.gt(-0.6) & excess.lt(100);
    Tensor::complex(is_near.select(excess.ln_1p() * 0.5, ln_size(z)), angle(z))
}

pub fn ln(z: Tensor<'_>) -> Tensor<'_> {
    ln_with(z, norm_squared_plus(z, z.re.like(-1)))
}

pub fn ln_1p(z: Tensor<'_>) -> Tensor<'_> {
    ln_with(Tensor::complex(z.re + 1, z.imag()), norm_squared_plus(z, z.re * 2))
}

pub fn power<'g>(base: Tensor<'g>, exponent: Tensor<'g>) -> Tensor<'g> {
    let is_one = exponent.largest_part().eq(0) | (base.re.eq(1) & base.imag().eq(0));
    let is_zero = base.largest_part().eq(0) & exponent.re.gt(0);
    exp(exponent * ln(base)).zero_where(is_zero).except(is_one, Tensor::of(base.re.like(1), None))
}

pub fn atan2<'g>(y: Tensor<'g>, x: Tensor<'g>) -> Tensor<'g> {
    ln((x + y.conj().swap()) / sqrt(x * x + y * y)).swap().conj()
}

pub fn remainder<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    x - y * (x / y).map(real::truncate)
}
