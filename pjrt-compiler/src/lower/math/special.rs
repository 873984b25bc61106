//! The special functions of CHLO. All but `erf_inv` take only `F64`.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::real::polynomial;
use crate::graph::Value;
use crate::plan::{Op, Scalar};

/// The Bernoulli numbers B2, B4 and so on.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];
/// How many terms of a sum are added one by one before its asymptotic series takes over.
const DIRECT_TERMS: i64 = 12;

/// From Giles, "Approximating the erfinv function": each coefficient for the centre and for the tails.
const ERF_INV: [(f64, f64); 9] = [
    (2.81022636e-08, -0.000200214257),
    (3.43273939e-07, 0.000100950558),
    (-3.5233877e-06, 0.00134934322),
    (-4.39150654e-06, -0.00367342844),
    (0.00021858087, 0.00573950773),
    (-0.00125372503, -0.0076224613),
    (-0.00417768164, 0.00943887047),
    (0.246640727, 1.00167406),
    (1.50140941, 2.83297682),
];

pub fn erf_inv(y: Value<'_>) -> Value<'_> {
    let depth = -(-y).fma(y, 1).ln();
    let is_central = depth.lt(5);
    let variable = is_central.select(depth - 2.5, depth.sqrt() - 3);
    let mut x = polynomial(variable, ERF_INV.map(|(centre, tail)| is_central.select(centre, y.like(tail)))) * y;
    if y.scalar() == Scalar::F64 {
        x = refine_erf_inv(y.abs(), x.abs()).copysign(y);
    }
    y.abs().eq(1).select(y * f64::INFINITY, x)
}

/// Halley's method, from an estimate that holds as far as `F32` reaches.
fn refine_erf_inv<'g>(y: Value<'g>, estimate: Value<'g>) -> Value<'g> {
    let rest = -y + 1;
    let far = (-rest.ln() - (rest.ln() * -PI).ln() * 0.5).sqrt();
    (0..2).fold(rest.lt(1e-7).select(far, estimate), |x, _| {
        let excess = y.lt(0.5).select(x.unary(Op::Erf) - y, rest - x.unary(Op::Erfc));
        x - excess / x.fma(excess, (-x * x).exp() * FRAC_2_SQRT_PI)
    })
}

pub fn digamma(x: Value<'_>) -> Value<'_> {
    let (is_reflected, one) = (x.le(0), x.like(1));
    let start = is_reflected.select(one - x, x);
    let end = start + DIRECT_TERMS;
    let square = one / (end * end);
    let coefficients = BERNOULLI.iter().enumerate().rev().map(|(i, b)| x.like(b / (2 * i + 2) as f64));
    let series = polynomial(square, coefficients).fma(square, x.like(0.5) / end);
    let value = end.ln() - (0..DIRECT_TERMS).rev().fold(series, |sum, k| sum + one / (start + k));
    let fraction = x - x.unary(Op::RoundEven);
    let reflected = fraction.eq(0).select(f64::NAN, value - x.like(PI) / (fraction * PI).unary(Op::Tan));
    is_reflected.select(reflected, value)
}

/// The Hurwitz zeta function of a positive `q`, by Euler-Maclaurin summation.
fn hurwitz<'g>(s: Value<'g>, q: Value<'g>) -> Value<'g> {
    let (term, end) = (|k: i64| (q + k).binary(Op::Pow, -s), q + DIRECT_TERMS);
    let (mut tail, mut factor) = (end / (s - 1) + 0.5, s / (end * 2));
    for (b, k) in BERNOULLI.iter().zip(1i64..) {
        tail = factor.fma(*b, tail);
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (end * end * ((2 * k + 1) * (2 * k + 2)));
    }
    let last = term(DIRECT_TERMS);
    (0..DIRECT_TERMS).rev().fold(last.eq(0).select(0, last * tail), |sum, k| sum + term(k))
}

/// -1 to the power of an integer.
fn alternate(n: Value<'_>) -> Value<'_> {
    (n * 0.5).floor().eq(n * 0.5).select(1, n.like(-1))
}

pub fn zeta<'g>(s: Value<'g>, q: Value<'g>) -> Value<'g> {
    let (is_reflected, fraction) = (q.le(0), q - q.floor());
    let positive = hurwitz(s, is_reflected.select(fraction, q));
    // The terms with a negative base are a difference of two such sums.
    let whole = alternate(s).fma(hurwitz(s, -fraction + 1) - hurwitz(s, -q + 1), positive);
    let pole = alternate(s).gt(0).select(f64::INFINITY, s.like(f64::NAN));
    let reflected = s.floor().ne(s).select(f64::NAN, q.floor().eq(q).select(pole, whole));
    s.eq(1).select(f64::INFINITY, s.lt(1).select(f64::NAN, is_reflected.select(reflected, positive)))
}

pub fn polygamma<'g>(n: Value<'g>, x: Value<'g>) -> Value<'g> {
    let factorial = (n + 1).unary(Op::Lgamma).exp().unary(Op::RoundEven);
    let value = n.eq(0).select(digamma(x), alternate(n + 1) * factorial * zeta(n + 1, x));
    (n.lt(0) | n.floor().ne(n)).select(f64::NAN, value)
}

/// `exp(-|x|)` times the modified Bessel function of order one: its power series, then its asymptotic one.
pub fn bessel_i1e<'g>(x: Value<'g>) -> Value<'g> {
    let size = x.abs();
    let series = |variable: Value<'g>, terms: u8, ratio: fn(f64) -> f64| {
        (1..terms).rev().fold(x.like(1), |sum, k| (variable * ratio(k.into())).fma(sum, 1))
    };
    let near = series(size * size, 40, |k| (4.0 * k * (k + 1.0)).recip()) * size * 0.5 * (-size).exp();
    let far = series(x.like(1) / size, 28, |k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k));
    size.lt(20).select(near, far / (size.sqrt() * (2.0 * PI).sqrt())).copysign(x)
}
