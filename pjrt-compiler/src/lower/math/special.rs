//! The inverse error function, and a Bessel function that takes only `F64`.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::real::polynomial;
use crate::graph::Value;
use crate::plan::{Op, Scalar};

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
