//! The derivatives of the logarithm of the gamma function, and Hurwitz's zeta function. They take only `F64`.

use super::real::polynomial;
use crate::graph::Value;
use crate::plan::Op;

/// The Bernoulli numbers B2, B4 and so on.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];
/// From here on, the asymptotic series of digamma is as exact as an `F64`.
const ASYMPTOTIC: i64 = 10;
/// How many terms of zeta's sum are added one by one before its asymptotic series takes over.
const DIRECT_TERMS: i64 = 12;
/// A known whole exponent up to this is a few multiplications.
const LARGEST_MULTIPLIED: f64 = 8.0;

/// The positive root of digamma, and what rounding leaves out of it.
const ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];
/// A Chebyshev fit of `digamma(x) / (x - root)` in `x - 1.5`, from 1 to 2.
const NEAR_ROOT: [f64; 22] = [
    0.951055876031833,
    -0.4236274212814605,
    0.2405424842407742,
    -0.14840492305390884,
    0.09498872445494122,
    -0.061922133273064534,
    0.04076083381242074,
    -0.02697579675613825,
    0.0179072524394512,
    -0.011908218001568644,
    0.007926944646403797,
    -0.005279964873257405,
    0.003519006401502276,
    -0.002345267632540769,
    0.0015566317474486838,
    -0.0010376374098418604,
    0.0007233266279287554,
    -0.0004821990530566789,
    0.0002272331660987376,
    -0.00015148586836773365,
    0.00025968482126430747,
    -0.00017312261802727394,
];
/// A Chebyshev fit of `πf cot(πf) / (1 - 4f²)` in `f²`, for `|f| ≤ 1/2`.
const COTANGENT: [f64; 15] = [
    1.0,
    0.7101318663035304,
    0.6758809977968725,
    0.6688378666170829,
    0.6671967920207549,
    0.6667965658083592,
    0.6667306285204495,
    0.6661642927130073,
    0.67251558366827,
    0.6189955082114015,
    0.943486535801883,
    -0.4612382746984015,
    3.7732941760284464,
    -4.669712117726342,
    5.336813851582661,
];

/// The polynomial with these coefficients, lowest power first.
fn series<'g>(x: Value<'g>, coefficients: &[f64]) -> Value<'g> {
    polynomial(x, coefficients.iter().rev().map(|&coefficient| x.like(coefficient)))
}

/// A negative argument is reflected: `ψ(x) = ψ(1 - x) - π cot(πx)`.
pub fn digamma(x: Value<'_>) -> Value<'_> {
    let is_reflected = x.lt(0);
    let positive = digamma_of_positive(is_reflected.select(-x + 1, x));
    let f = x - x.unary(Op::RoundEven);
    let cotangent = series(f * f, &COTANGENT) * f.fma(2, 1) * f.fma(-2, 1) / f;
    is_reflected.select(f.eq(0).select(f64::NAN, positive - cotangent), positive)
}

/// A small argument is moved next to the root by `ψ(x + 1) = ψ(x) + 1/x`, so the error is relative there too.
fn digamma_of_positive(x: Value<'_>) -> Value<'_> {
    let is_small = x.lt(1);
    let is_large = x.ge(ASYMPTOTIC);
    // The steps add up to one fraction, so that there is one division. For a large argument that is `1/x`.
    let mut numerator = is_small.select(-1, is_large.select(1, x.like(0)));
    let mut denominator = (is_small | is_large).select(x, x.like(1));
    let moved = is_large.select(0, x);
    for step in 1..ASYMPTOTIC - 1 {
        let lower = moved - step;
        let is_taken = lower.ge(1);
        numerator = is_taken.select(numerator.fma(lower, denominator), numerator);
        denominator = is_taken.select(denominator * lower, denominator);
    }
    let quotient = numerator / denominator;

    // The moved argument is 1 more than this.
    let fraction = moved - moved.floor();
    let near = (fraction - (ROOT[0] - 1.0) - ROOT[1]).fma(series(fraction - 0.5, &NEAR_ROOT), quotient);
    let square = quotient * quotient;
    let asymptotic: Vec<f64> = BERNOULLI.iter().zip(1..).map(|(b, k)| b / f64::from(2 * k)).collect();
    let far = x.ln() - series(square, &asymptotic).fma(square, quotient * 0.5);
    is_large.select(far, near)
}

/// The argument `s` of zeta.
#[derive(Clone, Copy)]
struct Order<'g> {
    value: Value<'g>,
    /// The same, if it is known to be a small whole number above 1.
    whole: Option<u32>,
}

impl<'g> Order<'g> {
    /// `base + offset`.
    fn new(base: Value<'g>, offset: f64) -> Self {
        let known = base.as_splat().map(|bits| base.scalar().float(bits) + offset);
        let whole = known.filter(|s| s.fract() == 0.0 && (2.0..=LARGEST_MULTIPLIED).contains(s));
        Self { value: known.map_or_else(|| base + offset, |s| base.like(s)), whole: whole.map(|s| s as u32) }
    }

    /// `base` to the power of `raise - s`.
    fn power(self, base: Value<'g>, raise: u32) -> Value<'g> {
        match self.whole {
            Some(s) => {
                let inverse = base.like(1) / base;
                (1..s - raise).fold(inverse, |product, _| product * inverse)
            }
            None => base.binary(Op::Pow, -self.value + i64::from(raise)),
        }
    }

    /// Zeta of a positive `q`, by Euler-Maclaurin summation.
    fn sum_from(self, q: Value<'g>) -> Value<'g> {
        let s = self.value;
        let end = q + DIRECT_TERMS;
        let inverse = end.like(1) / end;
        let square = inverse * inverse;
        let mut tail = inverse.fma(0.5, s.like(1) / (s - 1));
        let mut factor = s * square * 0.5;
        for (b, k) in BERNOULLI.iter().zip(1i64..) {
            tail = factor.fma(*b, tail);
            factor = factor * square * ((s + (2 * k - 1)) * (s + 2 * k) * (((2 * k + 1) * (2 * k + 2)) as f64).recip());
        }
        let integral = self.power(end, 1);
        (0..DIRECT_TERMS).rev().fold(integral.eq(0).select(0, integral * tail), |sum, k| sum + self.power(q + k, 0))
    }

    fn zeta(self, q: Value<'g>) -> Value<'g> {
        let s = self.value;
        let is_reflected = q.le(0);
        let positive = self.sum_from(is_reflected.select(q - q.floor(), q));
        // The terms with a negative base are a difference of two such sums.
        let negative = self.sum_from(q.unary(Op::Ceil) - q) - self.sum_from(-q + 1);
        let whole = alternate(s).fma(negative, positive);
        let pole = alternate(s).gt(0).select(f64::INFINITY, s.like(f64::NAN));
        let reflected = s.floor().ne(s).select(f64::NAN, q.floor().eq(q).select(pole, whole));
        s.eq(1).select(f64::INFINITY, s.lt(1).select(f64::NAN, is_reflected.select(reflected, positive)))
    }
}

/// -1 to the power of an integer.
fn alternate(n: Value<'_>) -> Value<'_> {
    (n * 0.5).floor().eq(n * 0.5).select(1, n.like(-1))
}

pub fn zeta<'g>(s: Value<'g>, q: Value<'g>) -> Value<'g> {
    Order::new(s, 0.0).zeta(q)
}

/// `(-1)ⁿ⁺¹ n! ζ(n + 1, x)`.
pub fn polygamma<'g>(n: Value<'g>, x: Value<'g>) -> Value<'g> {
    let order = Order::new(n, 1.0);
    if let Some(s) = order.whole {
        return order.zeta(x) * -(1..s).map(|k| -f64::from(k)).product::<f64>();
    }
    let factorial = order.value.unary(Op::Lgamma).exp().unary(Op::RoundEven);
    let value = n.eq(0).select(digamma(x), alternate(order.value) * factorial * order.zeta(x));
    (n.lt(0) | n.floor().ne(n)).select(f64::NAN, value)
}
