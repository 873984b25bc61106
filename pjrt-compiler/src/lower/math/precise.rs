//! `F64` numbers that carry an estimate of their own rounding error, which gives them some ten more bits.
//!
//! A part of a `complex<f64>` result is a formula of several real functions, whose errors would add up to 7 ULPs. The
//! value is always what plain arithmetic gives, so infinities, NaN and signed zeros need no care: an estimate that is
//! not finite is dropped at the end.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::graph::{Operand, Value};
use crate::plan::{Op, Scalar};

/// Constants as sums of `f64`s.
pub const LN_2_PARTS: [f64; 2] = [LN_2, 2.3190468138462996e-17];
const HALF_PI_PARTS: [f64; 3] = [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];

/// Below this, the rounding errors of a number are subnormal, and so are themselves inexact.
pub const TINY: f64 = 1e-290;
/// The largest angle that three parts of π/2 reduce.
const LARGEST_ANGLE: f64 = 1e14;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// No estimates. This is ample for a result with `F32` parts.
    Plain,
    Compensated,
}

impl Precision {
    /// A number that has no error yet.
    pub fn of(self, value: Value<'_>) -> Precise<'_> {
        Precise { value, error: None, precision: self }
    }
}

#[derive(Clone, Copy)]
pub struct Precise<'g> {
    pub value: Value<'g>,
    /// What the value lacks.
    error: Option<Value<'g>>,
    pub precision: Precision,
}

/// A rounded sum and its exact error.
pub fn two_sum<'g>(a: Value<'g>, b: Value<'g>) -> (Value<'g>, Value<'g>) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl<'g> Precise<'g> {
    /// An exact number of this one's precision.
    pub fn like(self, number: impl Operand<'g>) -> Self {
        self.precision.of(self.value.like(number))
    }

    pub fn constant(self, [value, error]: [f64; 2]) -> Self {
        self.like(value).lacking(|| self.value.like(error))
    }

    /// The same value, with another error.
    pub fn lacking(self, error: impl FnOnce() -> Value<'g>) -> Self {
        Self { error: (self.precision == Precision::Compensated).then(error), ..self }
    }

    pub fn error(self) -> Value<'g> {
        self.error.unwrap_or_else(|| self.value.like(0))
    }

    pub fn rounded(self) -> Value<'g> {
        let is_usable = |error: Value<'g>| error.abs().gt(0) & error.abs().lt(f64::INFINITY);
        self.error.map_or(self.value, |error| is_usable(error).select(self.value + error, self.value))
    }

    /// The same number with the best value, which cancellation may have left far from it.
    pub fn normalised(self) -> Self {
        let best = self.rounded();
        self.like(best).lacking(|| two_sum(self.value, self.error()).1)
    }

    /// The product with a power of two or its negative, which is exact.
    pub fn scaled(self, factor: impl Operand<'g> + Copy) -> Self {
        Self { value: self.value * factor, error: self.error.map(|error| error * factor), ..self }
    }

    /// This number, but `other` where `condition` holds.
    pub fn except(self, condition: Value<'g>, other: Self) -> Self {
        let error = self.error.or(other.error).map(|_| condition.select(other.error(), self.error()));
        Self { value: condition.select(other.value, self.value), error, ..self }
    }

    /// A primitive's `value`, lacking what `better` has over it where that `is_valid`.
    fn corrected(self, value: Value<'g>, is_valid: Value<'g>, better: Self) -> Self {
        self.like(value).lacking(|| is_valid.select(better.value - value + better.error(), value.like(0)))
    }

    /// The sum of `selfᵏ / (first + k × step)!` for `k` below `count`. Only the leading terms need their errors.
    fn series(self, first: usize, step: usize, count: usize) -> Self {
        const LEADING: usize = 3;
        let coefficient = |k: usize| {
            let factorial: f64 = (1..=first + k * step).map(|factor| factor as f64).product();
            self.constant([factorial.recip(), (-factorial.recip()).mul_add(factorial, 1.0) / factorial])
        };
        let tail = super::real::polynomial(self.value, (LEADING..count).rev().map(|k| coefficient(k).value));
        (0..LEADING).rev().fold(self.like(tail), |sum, k| sum * self + coefficient(k))
    }

    /// A power of two `p` and a small `m` such that the exponential is `p × (1 + m)`, and whether `p` is in range.
    fn exponential_parts(self) -> (Value<'g>, Self, Value<'g>) {
        let twos = (self.value * LOG2_E).unary(Op::RoundEven);
        let rest = (self - self.like(twos) * self.constant(LN_2_PARTS)).normalised();
        let power = ((twos.convert(Scalar::I64) + 1023) << 52).bitcast(Scalar::F64);
        (power, rest * rest.series(1, 1, 16), self.value.abs().le(708))
    }

    pub fn exp(self) -> Self {
        if self.precision == Precision::Plain {
            return self.like(self.value.exp());
        }
        let (power, excess, is_valid) = self.exponential_parts();
        self.corrected(self.value.exp(), is_valid, (excess + self.like(1)).scaled(power))
    }

    pub fn exp_m1(self) -> Self {
        if self.precision == Precision::Plain {
            return self.like(self.value.exp_m1());
        }
        let (power, excess, is_valid) = self.exponential_parts();
        self.corrected(self.value.exp_m1(), is_valid, excess.scaled(power) + (self.like(power) - self.like(1)))
    }

    pub fn sin_cos(self) -> (Self, Self) {
        if self.precision == Precision::Plain {
            return (self.like(self.value.sin()), self.like(self.value.cos()));
        }
        let [first, second, third] = HALF_PI_PARTS;
        let quarters = (self.value * FRAC_2_PI).unary(Op::RoundEven);
        let rough = Self { value: quarters.fma(-first, self.value), ..self };
        let rest = (rough - self.like(quarters) * self.constant([second, third])).normalised();
        let square = -(rest * rest);
        let (sine, cosine) = (rest * square.series(1, 2, 11), square.series(0, 2, 11));
        let has_bit = |offset: i64, bit: i64| ((quarters.convert(Scalar::I64) + offset) & bit).ne(0);
        let turned = |offset: i64, value: Value<'g>| {
            let size = sine.except(has_bit(offset, 1), cosine);
            self.corrected(value, self.value.abs().lt(LARGEST_ANGLE), size.except(has_bit(offset, 2), -size))
        };
        (turned(0, self.value.sin()), turned(1, self.value.cos()))
    }

    // The inverse functions take one step of Newton's method from the primitive's value.

    pub fn ln(self) -> Self {
        let guess = self.like(self.value.ln());
        guess.lacking(|| (self - guess.exp()).rounded() / self.value)
    }

    pub fn ln_1p(self) -> Self {
        let guess = self.like(self.value.ln_1p());
        guess.lacking(|| (self - guess.exp_m1()).rounded() / (self.value + 1))
    }

    pub fn atan2(self, adjacent: Self) -> Self {
        let guess = self.like(self.value.atan2(adjacent.value));
        guess.lacking(|| {
            let (sine, cosine) = guess.sin_cos();
            let across = (self * cosine - adjacent * sine).rounded();
            let along = self.value.fma(sine.value, adjacent.value * cosine.value);
            self.value.abs().gt(TINY).select(across / along, along.like(0))
        })
    }
}

impl Neg for Precise<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self { value: -self.value, error: self.error.map(Neg::neg), ..self }
    }
}

impl Add for Precise<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let inherited = self.error.into_iter().chain(other.error);
        self.like(self.value + other.value).lacking(|| inherited.fold(two_sum(self.value, other.value).1, Add::add))
    }
}

impl Sub for Precise<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Precise<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let product = self.value * other.value;
        let inherited = [(self.error, other.value), (other.error, self.value)].into_iter();
        self.like(product).lacking(|| {
            let own = self.value.fma(other.value, -product);
            inherited.fold(own, |sum, (error, factor)| error.map_or(sum, |error| error.fma(factor, sum)))
        })
    }
}

impl Div for Precise<'_> {
    type Output = Self;

    #[expect(clippy::suspicious_arithmetic_impl, reason = "errors add")]
    fn div(self, divisor: Self) -> Self {
        let quotient = self.value / divisor.value;
        self.like(quotient).lacking(|| {
            let left = (-quotient).fma(divisor.value, self.value) + self.error();
            (-quotient).fma(divisor.error(), left) / divisor.value
        })
    }
}
