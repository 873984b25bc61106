//! Powers and the cube root.

use std::f64::consts::{LN_2, LOG2_E};

use super::exponential::scaled_exp;
use super::logarithm::{normalise, precise_log, short_log};
use super::pair::Pair;
use super::{
    Bits, INVERSE_FACTORIALS, Real, is_infinite, is_positive_and_finite, nearest, per_type, power_of_two, rounder,
    series,
};

/// Logarithms beyond these give zero and infinity.
const LEAST_LOG: f64 = -750.0;
const MOST_LOG: f64 = 715.0;

/// Chebyshev fits of `∛(1 + f)`, for `1 + f` within `√2` of 1.
const CBRT_SINGLE: [f64; 5] =
    [1.0000068895179226, 0.3332432123089716, -0.11172969285296756, 0.06534528287830144, -0.03600019208330247];
const CBRT_DOUBLE: [f64; 8] = [
    1.0000000045614825,
    0.3333338701645935,
    -0.11111290599263927,
    0.0616838004267269,
    -0.04103037399866113,
    0.03106090722819967,
    -0.02606849767141076,
    0.015118422408565774,
];
const CBRT_2: f64 = 1.259_921_049_894_873_2;

/// Beyond this, a logarithm gives an `f32` of zero or infinity.
const SINGLE_LOG_LIMIT: f64 = 110.0;

/// The exponential of an `f64`, to the 32 bits that an `f32` result needs.
#[inline(always)]
fn short_exp<F: Real>(x: F) -> F {
    let bounded = (-(-x).capped(F::of(SINGLE_LOG_LIMIT))).capped(F::of(SINGLE_LOG_LIMIT));
    let (whole, exponent) = nearest(bounded, LOG2_E);
    series(whole.fma(F::of(-LN_2), bounded), &INVERSE_FACTORIALS, 0, 1, 9) * power_of_two::<F>(exponent)
}

/// For a positive, finite base.
#[inline(always)]
fn positive_power<F: Real>(base: F, exponent: F) -> F {
    if !F::IS_DOUBLE {
        return F::narrow(short_exp(short_log(base) * exponent.widen()));
    }
    let log = precise_log(base);
    let Pair { high, low } = Pair::product(log.high, exponent);
    let bounded = (-(-high).capped(F::of(-LEAST_LOG))).capped(F::of(MOST_LOG));
    scaled_exp(bounded, F::choose(bounded.equals(high), log.low.fma(exponent, low), F::of(0.0)), F::of(1.0))
}

/// Whether [`pow`] cannot take these.
#[inline(always)]
pub fn is_special_power<F: Real>(base: F, exponent: F) -> F::Truth {
    !(is_positive_and_finite(base.size()) & exponent.size().is_below(per_type(1e6, 1e15)))
}

#[inline(always)]
pub fn pow<F: Real>(base: F, exponent: F) -> F {
    let size = positive_power(base.size(), exponent);
    let shifted = exponent + rounder();
    let lowest_bit_to_sign = if F::IS_DOUBLE { 63 } else { 31 };
    let signed = F::with_bits(size.bits().xor(shifted.bits() << lowest_bit_to_sign));
    let of_negative = F::choose((shifted - rounder()).equals(exponent), signed, F::of(f64::NAN));
    F::choose(base.is_below(F::of(0.0)), of_negative, size)
}

/// The cases are those of C's `pow`.
#[inline(always)]
pub fn pow_of_special<F: Real>(base: F, exponent: F) -> F {
    let zero = F::of(0.0);
    let one = F::of(1.0);
    let size = base.size();
    let grows = (one.is_below(size) & zero.is_below(exponent)) | (size.is_below(one) & exponent.is_below(zero));
    let mut power = F::choose(size.equals(one), one, F::choose(grows, F::of(f64::INFINITY), zero));
    let is_ordinary = is_positive_and_finite(size) & !is_infinite(exponent);
    if F::may_hold(is_ordinary) {
        power = F::choose(is_ordinary, positive_power(size, exponent), power);
    }

    let is_whole = exponent.rounded().equals(exponent);
    let half = exponent * F::of(0.5);
    let signed = F::choose(is_whole & !half.rounded().equals(half), power.with_sign_of(base), power);
    let is_nan = !(base.equals(base) & exponent.equals(exponent)) | (is_positive_and_finite(-base) & !is_whole);
    F::choose(exponent.equals(zero) | base.equals(one), one, F::choose(is_nan, F::of(f64::NAN), signed))
}

/// A root that the type can hold is exact.
#[inline(always)]
pub fn cbrt<F: Real>(x: F) -> F {
    let (k, f) = normalise(x.size());
    let (thirds, exponent) = nearest(k, 1.0 / 3.0);
    // What is left of the exponent is -1, 0 or 1.
    let left = thirds.fma(F::of(-3.0), k);
    let is_halved = left.is_below(F::of(0.0));
    let is_doubled = F::of(0.0).is_below(left);
    let factor = F::choose(is_halved, F::of(0.5), F::choose(is_doubled, F::of(2.0), F::of(1.0)));
    let root_of_factor = F::choose(is_halved, F::of(1.0 / CBRT_2), F::choose(is_doubled, F::of(CBRT_2), F::of(1.0)));
    let cube = f.fma(factor, factor);
    let coefficients: &[f64] = if F::IS_DOUBLE { &CBRT_DOUBLE } else { &CBRT_SINGLE };
    let rough = series(f, coefficients, 0, 1, coefficients.len()) * root_of_factor;

    // One step of Halley's method trebles the digits.
    let square = Pair::product(rough, rough);
    let residual = square.low.fma(-rough, square.high.fma(-rough, cube));
    let root = rough.fma(residual / residual.fma(F::of(-2.0), F::of(3.0) * cube), rough);
    F::choose(is_positive_and_finite(x.size()), (root * power_of_two(exponent)).with_sign_of(x), x)
}
