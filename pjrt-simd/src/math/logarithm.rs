//! The logarithm, and the functions built on it.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::exponential::scaled_exp;
use super::{Bits, Real, exp, ln_2, per_type, rounder, series};

/// `2 / (2i + 3)`: the series of `2 atanh(s)` after its first term.
const ATANH_TAIL: [f64; 12] = {
    let mut table = [0.0; 12];
    let mut i = 0;
    while i < table.len() {
        table[i] = 2.0 / (2 * i + 3) as f64;
        i += 1;
    }
    table
};

/// The `k` and `f` of a positive, finite `x = 2ᵏ (1 + f)`, with `1 + f` within `√2` of 1.
#[inline(always)]
fn normalise<F: Real>(x: F) -> (F, F) {
    let is_subnormal = x.is_below(per_type(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = F::choose(is_subnormal, x * F::of((1u64 << 54) as f64), x).bits();
    let exponent = bits.difference(F::of(FRAC_1_SQRT_2).bits()) >> F::MANTISSA_BITS;
    let f = F::with_bits(bits.difference(exponent << F::MANTISSA_BITS)) - F::of(1.0);
    let k = F::with_bits(exponent.sum(rounder::<F>().bits()))
        - F::choose(is_subnormal, rounder::<F>() + F::of(54.0), rounder());
    (k, f)
}

/// That `k` and `f`, and `ln(1 + f) - f`.
#[inline(always)]
fn split<F: Real>(x: F) -> (F, F, F) {
    let (k, f) = normalise(x);
    // With s = f / (2 + f), ln(1 + f) = 2 atanh(s), and 2s = f - sf.
    let s = f / (F::of(2.0) + f);
    (k, f, s * (s * s).fma(series(s * s, &ATANH_TAIL, 0, 1, if F::IS_DOUBLE { 10 } else { 4 }), -f))
}

/// `ordinary`, or the logarithm of an `x` that is not positive and finite.
#[inline(always)]
fn with_specials<F: Real>(x: F, ordinary: F) -> F {
    let at_or_below_zero = F::choose(x.equals(F::of(0.0)), F::of(f64::NEG_INFINITY), F::of(f64::NAN));
    let unless_large = F::choose(x.is_below(F::of(f64::INFINITY)), ordinary, x);
    F::choose(x.is_at_most(F::of(0.0)), at_or_below_zero, unless_large)
}

#[inline(always)]
pub fn log<F: Real>(x: F) -> F {
    let ((k, f, rest), (high, low)) = (split(x), ln_2::<F>());
    with_specials(x, k.fma(high, f + k.fma(low, rest)))
}

#[inline(always)]
pub fn log2<F: Real>(x: F) -> F {
    let (k, f, rest) = split(x);
    with_specials(x, k + f.fma(F::of(LOG2_E), rest * F::of(LOG2_E)))
}

#[inline(always)]
pub fn log1p<F: Real>(x: F) -> F {
    let sum = x + F::of(1.0);
    let ((k, f, rest), (high, low)) = (split(sum), ln_2::<F>());
    let rounded_away = (x - (sum - F::of(1.0))) / sum;
    let result = with_specials(sum, k.fma(high, f + k.fma(low, rest + rounded_away)));
    F::choose(sum.equals(F::of(1.0)), x, result)
}

/// Whether [`pow`] cannot take these.
#[inline(always)]
pub fn is_special_power(base: f32, exponent: f32) -> bool {
    !((base != 0.0) & base.is_finite() & (exponent.abs() < 1e6))
}

#[inline(always)]
pub fn pow(base: f32, exponent: f32) -> f32 {
    let (k, f, rest) = split(f64::from(base.abs()));
    let size = exp(k.mul_add(ln_2::<f64>().0, f + rest) * f64::from(exponent)) as f32;
    let shifted = exponent + rounder::<f32>();
    let signed = f32::from_bits(size.to_bits() | shifted.to_bits() << 31);
    let of_negative = if shifted - rounder::<f32>() == exponent { signed } else { f32::NAN };
    if base < 0.0 { of_negative } else { size }
}

/// The logarithm of 2 in two parts, the first so short that its product with an exponent is exact.
const SHORT_LN_2: [f64; 2] = [0.693_147_180_559_890_3, 5.497_923_018_708_371e-14];
/// What rounding leaves out of 2/3.
const TWO_THIRDS_LOW: f64 = 3.700_743_415_417_188e-17;
/// Logarithms beyond these give zero and infinity.
const LEAST_LOG: f64 = -750.0;
const MOST_LOG: f64 = 715.0;

/// A rounded sum and what it lacks, if `large` is zero or at least as large as `small`.
#[inline(always)]
fn exact_sum(large: f64, small: f64) -> (f64, f64) {
    let sum = large + small;
    (sum, (large - sum) + small)
}

/// The logarithm of a positive, finite number to 64 bits, as a sum of two. A power magnifies its error up to 745 times.
#[inline(always)]
fn precise_log(x: f64) -> (f64, f64) {
    let (k, f) = normalise(x);
    let (divisor, divisor_low) = exact_sum(2.0, f);
    let inverse = 1.0 / divisor;
    let s = f * inverse;
    let s_low = s.mul_add(-divisor_low, s.mul_add(-divisor, f)) * inverse;

    // ln(1 + f) = 2s + 2s³/3 + …, of which the first two terms need their rounding errors.
    let square = s * s;
    let cube = square * s;
    let cube_low = s.mul_add(s, -square).mul_add(s, square.mul_add(s, -cube));
    let second = cube * ATANH_TAIL[0];
    let second_low =
        cube.mul_add(TWO_THIRDS_LOW, cube_low.mul_add(ATANH_TAIL[0], cube.mul_add(ATANH_TAIL[0], -second)));
    let slope = square.mul_add(square.mul_add(2.0, 2.0), 2.0);

    let (high, first_low) = exact_sum(k * SHORT_LN_2[0], 2.0 * s);
    let (high, sum_low) = exact_sum(high, second);
    let low = k.mul_add(SHORT_LN_2[1], s_low.mul_add(slope, first_low + sum_low + second_low));
    exact_sum(high, (cube * square).mul_add(series(square, &ATANH_TAIL, 1, 1, ATANH_TAIL.len() - 1), low))
}

/// Whether [`pow_f64`] cannot take these.
#[inline(always)]
pub fn is_special_power_f64(base: f64, exponent: f64) -> bool {
    !((base != 0.0) & base.is_finite() & (exponent.abs() < 1e15))
}

#[inline(always)]
pub fn pow_f64(base: f64, exponent: f64) -> f64 {
    let (log, log_low) = precise_log(base.abs());
    let high = log * exponent;
    let low = log_low.mul_add(exponent, log.mul_add(exponent, -high));
    let bounded = high.clamp(LEAST_LOG, MOST_LOG);
    let size = scaled_exp(bounded, if bounded == high { low } else { 0.0 }, 1.0);
    let shifted = exponent + rounder::<f64>();
    let signed = f64::from_bits(size.to_bits() | shifted.to_bits() << 63);
    let of_negative = if shifted - rounder::<f64>() == exponent { signed } else { f64::NAN };
    if base < 0.0 { of_negative } else { size }
}
