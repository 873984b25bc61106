//! Sine, cosine and tangent of angles that are not huge, and the angle of a point.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4};

use super::{Bits, INVERSE_FACTORIALS, Plain, Real, nearest, per_type, series};

/// Whether three floats hold too few digits of π to reduce this angle.
#[inline(always)]
pub fn is_huge_angle<F: Real>(x: F) -> F::Truth {
    per_type::<F>(1e5, 1e9).is_below(x.size())
}

/// Below this an angle is less than half a quarter turn, however the product with 2/π is rounded.
const SMALL_ANGLE: f64 = 0.785;

/// The nearest whole number of quarter turns, and the rest of the angle.
#[inline(always)]
fn reduce<F: Real>(x: F) -> (F::Bits, F) {
    let (whole, turns) = nearest(x, FRAC_2_PI);
    let r = whole.fma(-F::of(FRAC_PI_2), x);
    let r = whole.fma(per_type(4.371_139e-8, -6.123_233_995_736_766e-17), r);
    (turns, whole.fma(per_type(1.715_124_5e-15, 1.497_384_904_859_169_8e-33), r))
}

/// The sine and cosine of a small angle.
#[inline(always)]
fn both<F: Real>(r: F) -> (F, F) {
    let (z, terms) = (r * -r, if F::IS_DOUBLE { 8 } else { 4 });
    let sine = (r * z).fma(series(z, &INVERSE_FACTORIALS, 3, 2, terms), r);
    (sine, (z * z).fma(series(z, &INVERSE_FACTORIALS, 4, 2, terms), z.fma(F::of(0.5), F::of(1.0))))
}

/// The sine and the cosine, which share nearly all their work.
#[inline(always)]
pub fn sin_cos<F: Real>(x: F) -> (F, F) {
    let (turns, r) = reduce(x.size());
    let (sine, cosine) = both(r);
    let one = F::Bits::integer(1);
    let sign_bit = F::of(-0.0).bits();

    // An odd number of quarter turns exchanges the two.
    let is_odd = F::Bits::integer(0).difference(turns.and(one));
    let exchange = sine.bits().xor(cosine.bits()).and(is_odd);
    // Bit 1 counts half turns, each of which changes the sign.
    let bit_1_to_sign = if F::IS_DOUBLE { 62 } else { 30 };
    let sine_sign = (turns << bit_1_to_sign).xor(x.bits()).and(sign_bit);
    let cosine_sign = (turns.sum(one) << bit_1_to_sign).and(sign_bit);
    (F::with_bits(sine.bits().xor(exchange).xor(sine_sign)), F::with_bits(cosine.bits().xor(exchange).xor(cosine_sign)))
}

#[inline(always)]
pub fn sin_alone<F: Plain>(x: F) -> F {
    if x.size() < F::of(SMALL_ANGLE) && x != F::of(0.0) { both(x).0 } else { sin(x) }
}

#[inline(always)]
pub fn cos_alone<F: Plain>(x: F) -> F {
    if x.size() < F::of(SMALL_ANGLE) { both(x).1 } else { cos(x) }
}

#[inline(always)]
pub fn sin<F: Real>(x: F) -> F {
    sin_cos(x).0
}

#[inline(always)]
pub fn cos<F: Real>(x: F) -> F {
    sin_cos(x).1
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    let (sine, cosine) = sin_cos(f64::from(x));
    (sine / cosine) as f32
}

/// Chebyshev fits of `(atan(t) / t - 1) / t²` in `t²`, for `|t| ≤ 1/2`.
const ATAN_SINGLE: [f64; 6] = [
    -0.33333332901484686,
    0.1999987524978264,
    -0.14279801095810957,
    0.11006880681346318,
    -0.08235505763636282,
    0.04225685963021552,
];
const ATAN_DOUBLE: [f64; 13] = [
    -0.3333333333333333,
    0.19999999999999488,
    -0.14285714285599188,
    0.11111111100917376,
    -0.09090908620322523,
    0.07692294712540285,
    -0.06666435677235948,
    0.05879578429582425,
    -0.05240099507994713,
    0.04628024868570153,
    -0.03806653672057366,
    0.025006503566489507,
    -0.009215792047089858,
];

/// Whether [`atan2`] cannot take this point: it is the origin or not finite, or the sum of its parts overflows.
#[inline(always)]
pub fn is_special_point<F: Plain>(y: F, x: F) -> bool {
    let sum = y.size() + x.size();
    !((sum > F::of(0.0)) & (sum < F::of(f64::INFINITY)))
}

/// The angle is a whole number of eighths of a turn, plus or minus a small one.
#[inline(always)]
pub fn atan2<F: Plain>(y: F, x: F) -> F {
    let is_steep = y.size() > x.size();
    let (short, long) = if is_steep { (x.size(), y.size()) } else { (y.size(), x.size()) };
    // Near the diagonal the angle is measured from there, and the difference is exact.
    let is_near_diagonal = short + short > long;
    let t = if is_near_diagonal { short - long } else { short } / if is_near_diagonal { short + long } else { long };
    let coefficients: &[f64] = if F::IS_DOUBLE { &ATAN_DOUBLE } else { &ATAN_SINGLE };
    let small = (t * t * t).fma(series(t * t, coefficients, 0, 1, coefficients.len()), t);

    let is_left = F::of(1.0).with_sign_of(x) < F::of(0.0);
    let eighths = F::of(if is_near_diagonal { 1.0 } else { 0.0 });
    let eighths = if is_steep { F::of(2.0) - eighths } else { eighths };
    let eighths = if is_left { F::of(4.0) - eighths } else { eighths };
    let small = if is_steep == is_left { small } else { -small };
    let eighth_low = per_type(-2.185_569_5e-8, 3.061_616_997_868_383e-17);
    eighths.fma(F::of(FRAC_PI_4), eighths.fma(eighth_low, small)).with_sign_of(y)
}
