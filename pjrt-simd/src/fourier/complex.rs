//! Complex arithmetic on vectors.

use std::ops::{Add, Sub};

use crate::target::Vector;

/// One is only ever made by a routine that has been entered for `V`. So its methods are safe.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<V> {
    re: V,
    im: V,
}

impl<V: Vector<Element: From<f32>>> Complex<V> {
    #[inline(always)]
    pub fn new(re: V, im: V) -> Self {
        Self { re, im }
    }

    #[inline(always)]
    pub fn real(re: V) -> Self {
        Self { re, im: re }.real_part()
    }

    #[inline(always)]
    pub fn re(self) -> V {
        self.re
    }

    #[inline(always)]
    pub fn im(self) -> V {
        self.im
    }

    /// With the parts `re + im` and `re - im`.
    #[inline(always)]
    pub fn butterfly(self) -> Self {
        let (sum, difference) = self.sum_and_difference();
        Self { re: sum.re, im: difference.re }
    }

    /// Adds each part of `other` times its own factor.
    #[inline(always)]
    pub fn plus_parts_scaled(self, other: Self, [for_re, for_im]: [V::Element; 2]) -> Self {
        Self { re: self.plus_scaled(other, for_re).re, im: self.plus_scaled(other, for_im).im }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> V {
        // SAFETY: `self` exists, so the processor has the vector.
        unsafe { V::splat(value.into()) }
    }

    /// `self + other × factor`.
    #[inline(always)]
    pub fn plus_scaled(self, other: Self, factor: V::Element) -> Self {
        // SAFETY: `self` exists, so the processor has the vector.
        unsafe {
            let factor = V::splat(factor);
            Self { re: self.re.add_product(other.re, factor), im: self.im.add_product(other.im, factor) }
        }
    }

    /// The zero that changes nothing when it is added, which is -0.
    #[inline(always)]
    pub fn zero(self) -> Self {
        Self { re: self.splat(-0.0), im: self.splat(-0.0) }
    }

    /// This compiles to plain multiplications.
    #[inline(always)]
    pub fn scaled(self, factor: V::Element) -> Self {
        self.zero().plus_scaled(self, factor)
    }

    #[inline(always)]
    pub fn real_part(self) -> Self {
        Self { im: self.splat(0.0), ..self }
    }

    /// `re + im` and `re - im`, as numbers whose imaginary part is +0 whatever the parts are.
    #[inline(always)]
    pub fn sum_and_difference(self) -> (Self, Self) {
        let swapped = Self { re: self.im, im: self.re };
        ((self + swapped).real_part(), (self - swapped).real_part())
    }

    #[inline(always)]
    pub fn conjugate(self) -> Self {
        Self { im: self.scaled((-1.0).into()).im, ..self }
    }

    #[inline(always)]
    pub fn times_i(self) -> Self {
        Self { re: self.conjugate().im, im: self.re }
    }

    #[inline(always)]
    pub fn times(self, [re, im]: [V::Element; 2]) -> Self {
        self.scaled(re).plus_scaled(self.times_i(), im)
    }
}

impl<V: Vector<Element: From<f32>>> Add for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.plus_scaled(other, 1.0.into())
    }
}

impl<V: Vector<Element: From<f32>>> Sub for Complex<V> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.plus_scaled(other, (-1.0).into())
    }
}
