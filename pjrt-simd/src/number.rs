//! The Rust types of elements, with the arithmetic that the plan's ops prescribe.

use std::ops::{BitAnd, BitOr, BitXor, Shl, Shr};

/// An element, or `()` for an operand that is not there. A `Pred` is a `u8`, true unless zero.
pub trait Lane: Copy + Default {
    fn from_word(word: u64) -> Self;
    fn to_word(self) -> u64;
}

pub trait Number: Lane + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn quotient(self, other: Self) -> Self;
    fn remainder(self, other: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
}

pub trait Integer:
    Number
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    fn shifted_left(self, count: Self) -> Self;
    fn shifted_right(self, count: Self) -> Self;
}

impl Lane for () {
    fn from_word(_: u64) {}

    fn to_word(self) -> u64 {
        0
    }
}

macro_rules! integers {
    ($($integer:ident $unsigned:ident),*) => {$(
        impl Lane for $integer {
            #[inline(always)] fn from_word(word: u64) -> Self { word as Self }
            #[inline(always)] fn to_word(self) -> u64 { self as $unsigned as u64 }
        }

        impl Number for $integer {
            #[inline(always)] fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)] fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            #[inline(always)] fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
            #[inline(always)] fn quotient(self, other: Self) -> Self { if other == 0 { !0 } else { self.wrapping_div(other) } }
            #[inline(always)] fn remainder(self, other: Self) -> Self { if other == 0 { self } else { self.wrapping_rem(other) } }
            #[inline(always)] fn negated(self) -> Self { self.wrapping_neg() }
            #[inline(always)] fn magnitude(self) -> Self { self.abs_diff(0) as Self }
            #[inline(always)] fn larger(self, other: Self) -> Self { self.max(other) }
            #[inline(always)] fn smaller(self, other: Self) -> Self { self.min(other) }
        }

        impl Integer for $integer {
            #[inline(always)]
            fn shifted_left(self, count: Self) -> Self {
                if count.to_word() < u64::from(Self::BITS) { self << count } else { 0 }
            }

            #[inline(always)]
            fn shifted_right(self, count: Self) -> Self {
                if count.to_word() < u64::from(Self::BITS) { self >> count } else { self >> (Self::BITS - 1) >> 1 }
            }
        }
    )*};
}

integers!(i8 u8, u8 u8, i16 u16, u16 u16, i32 u32, u32 u32, i64 u64, u64 u64);

macro_rules! floats {
    ($($float:ident),*) => {$(
        impl Lane for $float {
            #[inline(always)] fn from_word(word: u64) -> Self { Self::from_bits(word as _) }
            #[inline(always)] fn to_word(self) -> u64 { self.to_bits().into() }
        }

        impl Number for $float {
            #[inline(always)] fn plus(self, other: Self) -> Self { self + other }
            #[inline(always)] fn minus(self, other: Self) -> Self { self - other }
            #[inline(always)] fn times(self, other: Self) -> Self { self * other }
            #[inline(always)] fn quotient(self, other: Self) -> Self { self / other }
            #[inline(always)] fn remainder(self, other: Self) -> Self { self % other }
            #[inline(always)] fn negated(self) -> Self { -self }
            #[inline(always)] fn magnitude(self) -> Self { self.abs() }

            // The two choices differ only for NaNs and for zeros, whose signs are then merged.
            #[inline(always)]
            fn larger(self, other: Self) -> Self {
                let (first, second) = (if self > other { self } else { other }, if other > self { other } else { self });
                if self.is_nan() | other.is_nan() { self + other } else { Self::from_bits(first.to_bits() & second.to_bits()) }
            }

            #[inline(always)]
            fn smaller(self, other: Self) -> Self {
                let (first, second) = (if self < other { self } else { other }, if other < self { other } else { self });
                if self.is_nan() | other.is_nan() { self + other } else { Self::from_bits(first.to_bits() | second.to_bits()) }
            }
        }
    )*};
}

floats!(f32, f64);
