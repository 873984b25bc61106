//! The logarithm, and the functions built on it.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::{Bits, Real, exp, ln_2, per_type, rounder, series};

/// `2 / (2i + 3)`: the series of `2 atanh(s)` after its first term.
const ATANH_TAIL: [f64; 10] = {
    let (mut table, mut i) = ([0.0; 10], 0);
    while i < table.len() {
        table[i] = 2.0 / (2 * i + 3) as f64;
        i += 1;
    }
    table
};

/// For a positive, finite `x = 2ᵏ (1 + f)` with `1 + f` within `√2` of 1: `k`, `f`, and `ln(1 + f) - f`.
#[inline(always)]
fn split<F: Real>(x: F) -> (F, F, F) {
    let is_subnormal = x.is_below(per_type(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = F::choose(is_subnormal, x * F::of((1u64 << 54) as f64), x).bits();
    let exponent = bits.difference(F::of(FRAC_1_SQRT_2).bits()) >> F::MANTISSA_BITS;
    let f = F::with_bits(bits.difference(exponent << F::MANTISSA_BITS)) - F::of(1.0);
    let k = F::with_bits(exponent.sum(rounder::<F>().bits()))
        - F::choose(is_subnormal, rounder::<F>() + F::of(54.0), rounder());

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
