//! The four element types.

use std::fmt::Debug;
use std::ops::Neg;

use bytemuck::Pod;
use num_complex::Complex;
use num_traits::{Float, NumAssign, One, Zero};
use pjrt_scalar::Scalar;
use pjrt_simd::matrix::Kernels;
use pjrt_simd::{Isa, Target, Vector};

/// Keeps other types out: the kernels rely on an element being one or two floats.
pub trait Sealed {}

/// `f32`, `f64`, `Complex<f32>` or `Complex<f64>`.
pub trait Element: Sealed + Pod + Debug + NumAssign + Neg<Output = Self> + Send + Sync {
    /// The type of its parts.
    type Real: Real;
    /// Whether it has an imaginary part.
    const IS_COMPLEX: bool;
    /// The floats in an element.
    const PARTS: usize = if Self::IS_COMPLEX { 2 } else { 1 };

    /// A real type drops `im`.
    fn from_parts(re: Self::Real, im: Self::Real) -> Self;
    /// The real part.
    fn re(self) -> Self::Real;
    /// The imaginary part.
    fn im(self) -> Self::Real;

    /// With no imaginary part.
    #[inline(always)]
    fn from_real(re: Self::Real) -> Self {
        Self::from_parts(re, Zero::zero())
    }

    /// As a complex number.
    #[inline(always)]
    fn to_complex(self) -> Complex<Self::Real> {
        Complex::new(self.re(), self.im())
    }

    /// The complex conjugate.
    #[inline(always)]
    fn conj(self) -> Self {
        Self::from_parts(self.re(), -self.im())
    }

    /// The product with a real number.
    #[inline(always)]
    fn times(self, factor: Self::Real) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    /// The quotient by a real number.
    #[inline(always)]
    fn over(self, divisor: Self::Real) -> Self {
        Self::from_parts(self.re() / divisor, self.im() / divisor)
    }

    /// `|re| + |im|`, which LAPACK takes as a cheap measure of size.
    #[inline(always)]
    fn abs1(self) -> Self::Real {
        if Self::IS_COMPLEX { self.re().abs() + self.im().abs() } else { self.re().abs() }
    }

    /// The square of the modulus.
    #[inline(always)]
    fn abs2(self) -> Self::Real {
        if Self::IS_COMPLEX { self.re() * self.re() + self.im() * self.im() } else { self.re() * self.re() }
    }

    /// The absolute value.
    #[inline(always)]
    fn modulus(self) -> Self::Real {
        if Self::IS_COMPLEX { hypot(self.re(), self.im()) } else { self.re().abs() }
    }

    /// The quotient, by Smith's method: `/` squares a complex divisor, which can overflow.
    #[inline(always)]
    fn divide(self, divisor: Self) -> Self {
        if !Self::IS_COMPLEX {
            return self / divisor;
        }
        let one = Self::Real::one();
        if divisor.re().abs() >= divisor.im().abs() {
            let ratio = divisor.im() / divisor.re();
            (self * Self::from_parts(one, -ratio)).over(divisor.re() + divisor.im() * ratio)
        } else {
            let ratio = divisor.re() / divisor.im();
            (self * Self::from_parts(ratio, -one)).over(divisor.im() + divisor.re() * ratio)
        }
    }
}

/// `f32` or `f64`.
pub trait Real: Element<Real = Self> + Float + Default {
    #[doc(hidden)]
    type Vector<A: Target>: Vector<Element = Self>;

    #[doc(hidden)]
    fn matmul_kernels(isa: Isa) -> Kernels<Self>;
    /// The nearest value.
    fn of(value: f64) -> Self;
    /// The same value.
    fn wide(self) -> f64;

    /// The least number that can be multiplied by ε without underflow.
    #[inline(always)]
    fn tiny() -> Self {
        Self::min_positive_value() / Self::epsilon()
    }
}

/// `√(a² + b²)`. The library's function is slow, so it is called only when a square leaves the range.
#[inline(always)]
pub fn hypot<R: Real>(a: R, b: R) -> R {
    let square = a * a + b * b;
    if square > R::tiny() && square < R::infinity() { square.sqrt() } else { a.hypot(b) }
}

macro_rules! real {
    ($type:ty, $vector:ident, $kernels:expr) => {
        impl Sealed for $type {}

        impl Element for $type {
            type Real = Self;
            const IS_COMPLEX: bool = false;

            #[inline(always)]
            fn from_parts(re: Self, _: Self) -> Self {
                re
            }

            #[inline(always)]
            fn re(self) -> Self {
                self
            }

            #[inline(always)]
            fn im(self) -> Self {
                0.0
            }
        }

        impl Real for $type {
            type Vector<A: Target> = A::$vector;

            fn matmul_kernels(isa: Isa) -> Kernels<Self> {
                $kernels(isa)
            }

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }
        }
    };
}

real!(f32, F32, |isa| Kernels::single(isa, Scalar::F32));
real!(f64, F64, Kernels::double);

impl<R: Real> Sealed for Complex<R> {}

impl<R: Real> Element for Complex<R> {
    type Real = R;
    const IS_COMPLEX: bool = true;

    #[inline(always)]
    fn from_parts(re: R, im: R) -> Self {
        Self { re, im }
    }

    #[inline(always)]
    fn re(self) -> R {
        self.re
    }

    #[inline(always)]
    fn im(self) -> R {
        self.im
    }
}
