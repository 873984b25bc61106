//! The arithmetic that the elementary functions are written in. It has no branches, so it can be traced as well as run.

use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use crate::number::Number;

pub trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// The signed integer of the same size.
    type Bits: Bits;
    type Truth: Copy;
    const MANTISSA_BITS: u32;
    const IS_DOUBLE: bool = Self::MANTISSA_BITS > 23;

    fn of(value: f64) -> Self;
    fn bits(self) -> Self::Bits;
    fn with_bits(bits: Self::Bits) -> Self;
    fn fma(self, factor: Self, addend: Self) -> Self;
    fn size(self) -> Self;
    /// For a number that is not negative.
    fn with_sign_of(self, other: Self) -> Self;
    /// The lesser of this and a limit that is not zero. Keeps a NaN.
    fn capped(self, limit: Self) -> Self;
    fn is_below(self, other: Self) -> Self::Truth;
    fn is_at_most(self, other: Self) -> Self::Truth;
    fn equals(self, other: Self) -> Self::Truth;
    fn choose(truth: Self::Truth, yes: Self, no: Self) -> Self;
}

pub trait Bits: Copy + Shl<u32, Output = Self> + Shr<u32, Output = Self> {
    fn integer(value: i64) -> Self;
    fn sum(self, other: Self) -> Self;
    fn difference(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
}

/// A real number at hand, which code may branch on.
pub trait Plain:
    Real<Truth = bool, Bits: PartialEq + BitAnd<Output = Self::Bits> + BitXor<Output = Self::Bits>> + Number
{
}

macro_rules! reals {
    ($($float:ident $bits:ident),*) => {$(
        impl Plain for $float {}

        impl Real for $float {
            type Bits = $bits;
            type Truth = bool;
            const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS - 1;

            #[inline(always)] fn of(value: f64) -> Self { value as Self }
            #[inline(always)] fn bits(self) -> $bits { self.to_bits() as $bits }
            #[inline(always)] fn with_bits(bits: $bits) -> Self { Self::from_bits(bits as _) }
            #[inline(always)] fn fma(self, factor: Self, addend: Self) -> Self { self.mul_add(factor, addend) }
            #[inline(always)] fn size(self) -> Self { self.abs() }
            #[inline(always)] fn with_sign_of(self, other: Self) -> Self { self.copysign(other) }
            #[inline(always)] fn capped(self, limit: Self) -> Self { if limit < self { limit } else { self } }
            #[inline(always)] fn is_below(self, other: Self) -> bool { self < other }
            #[inline(always)] fn is_at_most(self, other: Self) -> bool { self <= other }
            #[inline(always)] fn equals(self, other: Self) -> bool { self == other }
            #[inline(always)] fn choose(truth: bool, yes: Self, no: Self) -> Self { if truth { yes } else { no } }
        }

        impl Bits for $bits {
            #[inline(always)] fn integer(value: i64) -> Self { value as Self }
            #[inline(always)] fn sum(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)] fn difference(self, other: Self) -> Self { self.wrapping_sub(other) }
            #[inline(always)] fn and(self, other: Self) -> Self { self & other }
            #[inline(always)] fn xor(self, other: Self) -> Self { self ^ other }
        }
    )*};
}

reals!(f32 i32, f64 i64);
