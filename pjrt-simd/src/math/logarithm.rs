//! The logarithms.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::pair::Pair;
use super::{Bits, Real, ln_2, per_type, rounder, series};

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
pub(super) fn normalise<F: Real>(x: F) -> (F, F) {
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
pub(super) fn split<F: Real>(x: F) -> (F, F, F) {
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

/// The logarithm of a positive, finite `f32` to 39 bits. A power magnifies its error up to 104 times.
#[inline(always)]
pub(super) fn short_log<F: Real>(x: F) -> F::Wide {
    let (k, f) = normalise(x);
    let two = F::Wide::of(2.0);
    let s = f.widen() / (two + f.widen());
    k.widen().fma(F::Wide::of(LN_2), s * (s * s).fma(series(s * s, &ATANH_TAIL, 0, 1, 6), two))
}

/// The logarithm of 2 in two parts, the first so short that its product with an exponent is exact.
const SHORT_LN_2: [f64; 2] = [0.693_147_180_559_890_3, 5.497_923_018_708_371e-14];
/// What rounding leaves out of 2/3.
const TWO_THIRDS_LOW: f64 = 3.700_743_415_417_188e-17;

/// The logarithm of a positive, finite `f64` to 64 bits. A power magnifies its error up to 745 times.
#[inline(always)]
pub(super) fn precise_log<F: Real>(x: F) -> Pair<F> {
    let two = F::of(2.0);
    let two_thirds = F::of(ATANH_TAIL[0]);
    let (k, f) = normalise(x);
    let divisor = Pair::ordered_sum(two, f);
    let inverse = F::of(1.0) / divisor.high;
    let s = f * inverse;
    let s_low = s.fma(-divisor.low, s.fma(-divisor.high, f)) * inverse;

    // ln(1 + f) = 2s + 2s³/3 + …, of which the first two terms need their rounding errors.
    let square = Pair::product(s, s);
    let cube = Pair::product(square.high, s);
    let second = Pair::product(cube.high, two_thirds);
    let second_low = cube.high.fma(F::of(TWO_THIRDS_LOW), square.low.fma(s, cube.low).fma(two_thirds, second.low));
    let slope = square.high.fma(square.high.fma(two, two), two);

    let first = Pair::ordered_sum(k * F::of(SHORT_LN_2[0]), two * s);
    let sum = Pair::ordered_sum(first.high, second.high);
    let low = k.fma(F::of(SHORT_LN_2[1]), s_low.fma(slope, first.low + sum.low + second_low));
    let later_terms = series(square.high, &ATANH_TAIL, 1, 1, ATANH_TAIL.len() - 1);
    Pair::ordered_sum(sum.high, (cube.high * square.high).fma(later_terms, low))
}
