//! Sine, cosine and tangent of angles that are not huge.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::{Bits, INVERSE_FACTORIALS, Plain, nearest, per_type, series};

/// Whether three floats hold too few digits of π to reduce this angle.
#[inline(always)]
pub fn is_huge_angle<F: Plain>(x: F) -> bool {
    x.size() > per_type(1e5, 1e9)
}

/// Below this an angle is less than half a quarter turn, however the product with 2/π is rounded.
const SMALL_ANGLE: f64 = 0.785;

/// The nearest whole number of quarter turns, and the rest of the angle.
#[inline(always)]
fn reduce<F: Plain>(x: F) -> (F::Bits, F) {
    let (whole, turns) = nearest(x, FRAC_2_PI);
    let r = whole.fma(-F::of(FRAC_PI_2), x);
    let r = whole.fma(per_type(4.371_139e-8, -6.123_233_995_736_766e-17), r);
    (turns, whole.fma(per_type(1.715_124_5e-15, 1.497_384_904_859_169_8e-33), r))
}

/// The sine and cosine of a small angle.
#[inline(always)]
fn both<F: Plain>(r: F) -> (F, F) {
    let (z, terms) = (r * -r, if F::IS_DOUBLE { 8 } else { 4 });
    let sine = (r * z).fma(series(z, &INVERSE_FACTORIALS, 3, 2, terms), r);
    (sine, (z * z).fma(series(z, &INVERSE_FACTORIALS, 4, 2, terms), z.fma(F::of(0.5), F::of(1.0))))
}

/// The sine of `x` plus a number of quarter turns.
#[inline(always)]
fn turned_sine<F: Plain>(x: F, quarters: i64) -> F {
    let (turns, r) = reduce(x);
    let ((sine, cosine), turns) = (both(r), turns.sum(F::Bits::integer(quarters)));
    let unsigned = if turns & F::Bits::integer(1) == F::Bits::integer(0) { sine } else { cosine };
    F::with_bits(unsigned.bits() ^ ((turns >> 1) << (8 * size_of::<F>() as u32 - 1)))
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
pub fn sin<F: Plain>(x: F) -> F {
    let sine = turned_sine(x, 0);
    if x == F::of(0.0) { x } else { sine }
}

#[inline(always)]
pub fn cos<F: Plain>(x: F) -> F {
    turned_sine(x, 1)
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    (sin(f64::from(x)) / cos(f64::from(x))) as f32
}
