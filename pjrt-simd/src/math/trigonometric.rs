//! Sine, cosine and tangent of angles that are not huge.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::{INVERSE_FACTORIALS, integer, nearest, per_type, series};
use crate::number::{Float, Number};

/// Whether three floats hold too few digits of π to reduce this angle.
#[inline(always)]
pub fn is_huge_angle<F: Float>(x: F) -> bool {
    x.magnitude() > per_type(1e5, 1e9)
}

/// The sine of `x` plus a number of quarter turns.
#[inline(always)]
fn turned_sine<F: Float>(x: F, quarters: i64) -> F {
    let (whole, turns) = nearest(x, FRAC_2_PI);
    let r = whole.fma(-F::of(FRAC_PI_2), x);
    let r = whole.fma(per_type(4.371_139e-8, -6.123_233_995_736_766e-17), r);
    let r = whole.fma(per_type(1.715_124_5e-15, 1.497_384_904_859_169_8e-33), r);
    let (z, terms) = (r * -r, if F::IS_DOUBLE { 8 } else { 4 });
    let sine = (r * z).fma(series(z, &INVERSE_FACTORIALS, 3, 2, terms), r);
    let cosine = (z * z).fma(series(z, &INVERSE_FACTORIALS, 4, 2, terms), z.fma(F::of(0.5), F::of(1.0)));
    let turns = turns.plus(integer::<F>(quarters));
    let unsigned = if turns & integer::<F>(1) == integer::<F>(0) { sine } else { cosine };
    F::with_bits(unsigned.bits() ^ ((turns >> 1) << (8 * size_of::<F>() as u32 - 1)))
}

#[inline(always)]
pub fn sin<F: Float>(x: F) -> F {
    let sine = turned_sine(x, 0);
    if x == F::default() { x } else { sine }
}

#[inline(always)]
pub fn cos<F: Float>(x: F) -> F {
    turned_sine(x, 1)
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    (sin(x.to_f64()) / cos(x.to_f64())) as f32
}
