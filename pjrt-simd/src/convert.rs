//! Conversions between element types.

use pjrt_scalar::Scalar;

use crate::map::{Elementwise, function};
use crate::target::Target;

macro_rules! cast {
    ($from:ty, $to:ty) => {
        function!(|a: $from| -> $to { a as $to })
    };
}

macro_rules! from_float {
    ($from:ty, $to:ident) => {
        match $to {
            Scalar::I32 => cast!($from, i32),
            Scalar::U32 => cast!($from, u32),
            Scalar::I64 => cast!($from, i64),
            Scalar::U64 => cast!($from, u64),
            _ => return None,
        }
    };
}

pub fn conversion<T: Target>(from: Scalar, to: Scalar) -> Option<Elementwise> {
    use Scalar::*;
    Some(match (from, to) {
        (F16, F32) => function!(|a: u16| -> f32 { from_half(a) }),
        (F32, F16) => function!(|a: f32| -> u16 { to_half(a) }),
        (BF16, F32) => function!(|a: u16| -> f32 { from_bfloat(a) }),
        (F32, BF16) => function!(|a: f32| -> u16 { to_bfloat(a) }),
        (F32, F64) => cast!(f32, f64),
        (F64, F32) => cast!(f64, f32),
        (F32, _) => from_float!(f32, to),
        (F64, _) => from_float!(f64, to),
        (I32, F32) => cast!(i32, f32),
        (U32, F32) => cast!(u32, f32),
        (I64, F32) => cast!(i64, f32),
        (U64, F32) => cast!(u64, f32),
        (I32, F64) => cast!(i32, f64),
        (U32, F64) => cast!(u32, f64),
        (I64, F64) => cast!(i64, f64),
        (U64, F64) => cast!(u64, f64),
        (I8, I32) => cast!(i8, i32),
        (U8, U32) => cast!(u8, u32),
        (I16, I32) => cast!(i16, i32),
        (U16, U32) => cast!(u16, u32),
        (I32 | U32, I8 | U8) => cast!(u32, u8),
        (I32 | U32, I16 | U16) => cast!(u32, u16),
        (I32 | U32, I32 | U32) => cast!(i32, u32),
        (I32, I64 | U64) => cast!(i32, i64),
        (U32, I64 | U64) => cast!(u32, u64),
        (I64 | U64, I32 | U32) => cast!(u64, u32),
        (I64 | U64, I64 | U64) => cast!(i64, u64),
        _ => return None,
    })
}

/// The difference between the exponent biases of `f32` and `f16`, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
const HALF_INFINITY: u32 = 0x7c00;
const HALF_SMALLEST_NORMAL: u32 = 0x0400;
/// The value of the last bit of a subnormal `f16`.
const HALF_STEP: f32 = 1.0 / (1 << 24) as f32;

#[inline(always)]
pub fn from_bfloat(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

#[inline(always)]
pub fn from_half(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let normal = (magnitude << 13) + if magnitude >= HALF_INFINITY { 2 * REBIAS } else { REBIAS };
    let small = (magnitude as i32 as f32 * HALF_STEP).to_bits();
    f32::from_bits(sign | if magnitude < HALF_SMALLEST_NORMAL { small } else { normal })
}

#[inline(always)]
fn to_half(value: f32) -> u16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    let normal = (round_off(magnitude.wrapping_sub(REBIAS), 13)).min(HALF_INFINITY);
    // Beside one half, the last bit of an `f32` is worth one step, so the addition does the rounding.
    let small = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let finite = if magnitude < REBIAS + (HALF_SMALLEST_NORMAL << 13) { small } else { normal };
    (sign | if value.is_nan() { 0x7e00 | (magnitude >> 13 & 0x3ff) } else { finite }) as u16
}

#[inline(always)]
fn to_bfloat(value: f32) -> u16 {
    (if value.is_nan() { value.to_bits() >> 16 | 0x40 } else { round_off(value.to_bits(), 16) }) as u16
}

/// Drops the low `count` bits, rounding to nearest even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn sixteen_bit_floats_agree_with_the_half_crate() {
        for bits in 0..=u16::MAX {
            let (ours, theirs) = (from_half(bits), f16::from_bits(bits).to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{bits:#x}");
        }
        for high in 0..1u32 << 20 {
            for value in [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low)) {
                assert_eq!(to_half(value), f16::from_f32(value).to_bits(), "{value:e}");
                assert_eq!(to_bfloat(value), bf16::from_f32(value).to_bits(), "{value:e}");
            }
        }
    }
}
