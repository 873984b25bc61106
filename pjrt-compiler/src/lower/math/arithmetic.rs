//! Arithmetic on tensors with `F32` or `F64` parts. Real and complex operands mix.

use std::ops::{Add, Div, Mul, Neg, Sub};

use pjrt_core::ElementType;

use crate::graph::Value;
use crate::lower::tensor::Tensor;
use crate::plan::Scalar;

impl<'g> Tensor<'g> {
    pub fn of(re: Value<'g>, im: Option<Value<'g>>) -> Self {
        let real = if re.scalar() == Scalar::F32 { ElementType::F32 } else { ElementType::F64 };
        im.map_or(Self::real(real, re), |im| Self::complex(re, im))
    }

    /// The imaginary parts, which are zero for a real tensor.
    pub fn imag(self) -> Value<'g> {
        self.im.unwrap_or_else(|| self.re.filled(0))
    }

    pub fn conj(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    /// With the two parts exchanged.
    pub fn swap(self) -> Self {
        Self::complex(self.imag(), self.re)
    }

    pub fn norm_squared(self) -> Value<'g> {
        self.im.map_or(self.re * self.re, |im| im.fma(im, self.re * self.re))
    }

    /// The larger magnitude of the two parts.
    pub fn largest_part(self) -> Value<'g> {
        self.im.map_or(self.re.abs(), |im| im.abs().max(self.re.abs()))
    }

    pub fn scale(self, factor: Value<'g>) -> Self {
        self.map(|part| part * factor)
    }

    /// This tensor, but `other` where `condition` holds.
    pub fn except(self, condition: Value<'g>, other: Self) -> Self {
        let im = self.im.or(other.im).map(|_| condition.select(other.imag(), self.imag()));
        Self::of(condition.select(other.re, self.re), im)
    }

    /// This tensor, but zero where `condition` holds.
    pub fn zero_where(self, condition: Value<'g>) -> Self {
        self.map(|part| condition.select(0, part))
    }

    /// Applies a function that is linear in each of two real arrays to tensors that may be complex.
    pub fn bilinear(self, other: Self, times: impl Fn(Value<'g>, Value<'g>) -> Value<'g>) -> Self {
        match (self.im, other.im) {
            (Some(im), Some(other_im)) => Self::complex(
                times(self.re, other.re) - times(im, other_im),
                times(self.re, other_im) + times(im, other.re),
            ),
            (None, _) => Self::of(times(self.re, other.re), other.im.map(|im| times(self.re, im))),
            (_, None) => self.map(|part| times(part, other.re)),
        }
    }
}

impl Add for Tensor<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let re = self.re + other.re;
        let im = self.im.into_iter().chain(other.im).reduce(Add::add);
        Self::of(re, im.map(|im| im.spread(&re.dims())))
    }
}

impl Sub for Tensor<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let re = self.re - other.re;
        Self::of(re, self.im.or(other.im).map(|_| self.imag() - other.imag()))
    }
}

impl Neg for Tensor<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Neg::neg)
    }
}

impl Mul for Tensor<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.bilinear(other, Mul::mul)
    }
}

impl Div for Tensor<'_> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        if divisor.im.is_none() {
            return self.map(|part| part / divisor.re);
        }
        divide(self, divisor)
    }
}

fn divide<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    with_limits(smith(x, y), x, y)
}

/// The quotient of `F32` parts. In `F64` their products are exact and in range, so the plain formula serves.
pub fn divide_single<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    let [wide_x, wide_y] = [x, y].map(|z| z.convert(ElementType::C128));
    let quotient = (wide_x * wide_y.conj()).scale(wide_y.re.like(1) / wide_y.norm_squared());
    with_limits(quotient.convert(ElementType::C64), x, y)
}

fn with_limits<'g>(quotient: Tensor<'g>, x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    quotient.except(quotient.re.is_nan() & quotient.imag().is_nan(), limit_of_quotient(x, y))
}

/// Smith's division, which squares nothing.
fn smith<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    // Multiplying both by i brings the divisor's larger part to the real axis.
    let is_steep = y.re.abs().lt(y.imag().abs());
    let [x, y] = [x, y].map(|z| z.except(is_steep, Tensor::complex(-z.imag(), z.re)));
    let ratio = y.imag() / y.re;
    let size = y.imag().fma(ratio, y.re);
    Tensor::complex(x.imag().fma(ratio, x.re) / size, x.re.fma(-ratio, x.imag()) / size)
}

/// What C99 gives for zero and infinite operands.
fn limit_of_quotient<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    let direction = |z: Tensor<'g>| z.map(|part| part.is_infinite().convert(part.scalar()).copysign(part));
    let is_infinite = |z: Tensor<'g>| z.re.is_infinite() | z.imag().is_infinite();
    let is_finite = |z: Tensor<'g>| z.re.abs().lt(f64::INFINITY) & z.imag().abs().lt(f64::INFINITY);
    let infinity = y.re.like(f64::INFINITY);
    y.map(|part| part.like(f64::NAN))
        .except(is_infinite(y) & is_finite(x), (x * direction(y).conj()).map(|part| part.like(0).copysign(part)))
        .except(is_infinite(x) & is_finite(y), (direction(x) * y.conj()).scale(infinity))
        .except(y.re.eq(0) & y.imag().eq(0), Tensor::complex(x.re, x.imag()).scale(infinity.copysign(y.re)))
}
