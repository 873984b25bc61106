//! Floats that backends do not know, as integer arithmetic on their bits.

use pjrt_stablehlo::number::{FloatFormat, Specials};

use crate::graph::Value;
use crate::plan::{Op, Scalar};

/// The `F32` that each byte stands for.
pub fn decode(format: FloatFormat, stored: Value<'_>) -> Value<'_> {
    let bits = stored.convert(Scalar::I32);
    let (magnitude, mantissa_bits) = (bits & format.magnitude_mask() as i64, i64::from(format.mantissa_bits));
    let normal = ((magnitude << (23 - mantissa_bits)) + (i64::from(127 - format.bias) << 23)).bitcast(Scalar::F32);
    let small =
        if format.signed { magnitude.convert(Scalar::F32) * format.decode(1) } else { normal.like(format.decode(0)) };
    let mut value = magnitude.lt(1 << mantissa_bits).select(small, normal);
    let largest = format.max_finite_bits() as i64;
    match format.specials {
        Specials::Ieee => {
            value = magnitude.gt(largest + 1).select(f64::NAN, magnitude.gt(largest).select(f64::INFINITY, value))
        }
        Specials::NanAllOnes => value = magnitude.gt(largest).select(f64::NAN, value),
        Specials::NanNegativeZero => value = bits.eq(format.sign_mask() as i64).select(f64::NAN, value),
        Specials::FiniteOnly => {}
    }
    (bits & format.sign_mask() as i64).ne(0).select(-value, value)
}

/// The bits, as a wide integer, of the value nearest to an `F32` or `F64`.
pub fn encode(format: FloatFormat, value: Value<'_>) -> Value<'_> {
    if !format.signed {
        return encode_exponent(format, value.convert(Scalar::F64));
    }
    let (own_mantissa, own_bias) = if value.scalar() == Scalar::F32 { (23, 127) } else { (52, 1023) };
    let (mantissa_bits, integer) = (i64::from(format.mantissa_bits), value.scalar().signed());
    let (bits, dropped) = (value.abs().bitcast(integer), own_mantissa - mantissa_bits);
    let rounded = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
    let normal = rounded - (i64::from(own_bias - format.bias) << mantissa_bits);
    let small = (value.abs() * format.decode(1).recip()).unary(Op::RoundEven).convert(integer);
    let magnitude = value.abs().lt(format.decode(1 << mantissa_bits)).select(small, normal);

    let negative = value.bitcast(integer).lt(0);
    let by_sign =
        |special: f64| negative.select(format.encode(-special) as i64, magnitude.filled(format.encode(special)));
    let has_sign = if format.specials == Specials::NanNegativeZero { negative & magnitude.ne(0) } else { negative };
    let finite = has_sign.select(magnitude | format.sign_mask() as i64, magnitude);
    value
        .is_nan()
        .select(by_sign(f64::NAN), magnitude.gt(format.max_finite_bits() as i64).select(by_sign(f64::INFINITY), finite))
}

/// For the format that is only an exponent.
fn encode_exponent(format: FloatFormat, value: Value<'_>) -> Value<'_> {
    let exponent = ((value.bitcast(Scalar::I64) + (1 << 51)) >> 52) - i64::from(1023 - format.bias);
    let nan = exponent.filled(format.encode(f64::NAN));
    value.gt(0).select(exponent.max(0).min(nan), nan)
}
