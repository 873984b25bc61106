//! Complex numbers whose parts are [`Precise`].

use std::ops::{Mul, Neg, Sub};

use super::precise::{Precise, Precision, TINY};
use crate::graph::Value;
use crate::lower::tensor::Tensor;

#[derive(Clone, Copy)]
pub struct Pair<'g> {
    pub re: Precise<'g>,
    pub im: Precise<'g>,
}

impl<'g> Pair<'g> {
    pub fn new(z: Tensor<'g>, precision: Precision) -> Self {
        Self { re: precision.of(z.re), im: precision.of(z.imag()) }
    }

    pub fn map(self, change: impl Fn(Precise<'g>) -> Precise<'g>) -> Self {
        Self { re: change(self.re), im: change(self.im) }
    }

    /// The values, without their errors.
    pub fn plain(self) -> Tensor<'g> {
        Tensor::complex(self.re.value, self.im.value)
    }

    pub fn rounded(self) -> Tensor<'g> {
        Tensor::complex(self.re.rounded(), self.im.rounded())
    }

    pub fn conj(self) -> Self {
        Self { im: -self.im, ..self }
    }

    /// With the two parts exchanged.
    pub fn swap(self) -> Self {
        Self { re: self.im, im: self.re }
    }

    pub fn plus_one(self) -> Self {
        Self { re: (self.re + self.re.like(1)).normalised(), ..self }
    }

    /// This number, but `other` where `condition` holds.
    pub fn except(self, condition: Value<'g>, other: Self) -> Self {
        Self { re: self.re.except(condition, other.re), im: self.im.except(condition, other.im) }
    }

    /// A `guess` at a function of this number, lacking the `step` that Newton's method takes from there.
    fn improved(self, guess: Tensor<'g>, step: impl FnOnce(Self) -> Tensor<'g>) -> Self {
        let guess = Self::new(guess, self.re.precision);
        let is_tiny = |part: Precise<'g>| part.value.abs().lt(TINY) & part.value.ne(0);
        let step = step(guess).zero_where(is_tiny(self.re) | is_tiny(self.im));
        Self { re: guess.re.lacking(|| step.re), im: guess.im.lacking(|| step.imag()) }
    }

    /// The root of this `degree` that `guess` is near.
    pub fn root(self, degree: usize, guess: Tensor<'g>) -> Self {
        self.improved(guess, |guess| {
            let lower = (2..degree).fold(guess, |power, _| power * guess);
            let size = lower.plain().largest_part();
            let slope = lower.plain().map(|part| part / size);
            let step = (self - lower * guess).rounded().map(|part| part / size) * slope.conj();
            step.map(|part| part / (slope.norm_squared() * degree as i64))
        })
    }

    pub fn reciprocal(self) -> Self {
        let one = Tensor::of(self.re.value.like(1), None);
        self.improved(one / self.plain(), |guess| guess.plain() * (-(guess * self)).plus_one().rounded())
    }
}

impl Neg for Pair<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Neg::neg)
    }
}

impl Sub for Pair<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}
