//! Element-wise ops that work on the bits of their operands.

use pjrt_stablehlo::number::{FloatFormat, Specials};

use super::convert::{extend, narrow};
use super::tensor::Tensor;
use crate::graph::Value;
use crate::plan::Scalar;

impl<'g> Tensor<'g> {
    /// The format of a float, and its bits as a wide unsigned integer.
    fn encoding(self) -> (FloatFormat, Value<'g>) {
        (FloatFormat::of(self.element).expect("a float"), extend(self.element, self.re, false))
    }

    fn with_encoding(self, bits: Value<'g>) -> Self {
        self.map(|part| bits.convert(part.scalar().unsigned()).bitcast(part.scalar()))
    }
}

pub fn reduce_precision(tensor: Tensor<'_>, exponent_bits: u32, mantissa_bits: u32) -> Tensor<'_> {
    let ((format, bits), x) = (tensor.encoding(), tensor.wide());
    let mut magnitude = bits & format.magnitude_mask() as i64;
    if mantissa_bits < format.mantissa_bits {
        let dropped = i64::from(format.mantissa_bits - mantissa_bits);
        magnitude = (magnitude + ((1 << (dropped - 1)) - 1) + ((magnitude >> dropped) & 1)) & (-1 << dropped);
    }
    let mut size = tensor.with_encoding(magnitude).wide();
    size = magnitude.gt(format.max_finite_bits() as i64).select(f64::INFINITY, size);
    if exponent_bits < format.exponent_bits {
        // The narrower format has no subnormals.
        let bias = (1 << (exponent_bits - 1)) - 1;
        size = size.ge(2f64.powi(bias + 1)).select(f64::INFINITY, size.lt(2f64.powi(1 - bias)).select(0, size));
    }
    if mantissa_bits == 0 {
        // A format with no mantissa has no NaN.
        return tensor.narrowed(x.is_nan().select(f64::INFINITY, size.copysign(x)));
    }
    tensor.map(|part| x.is_nan().select(part, narrow(tensor.element, size.copysign(x))))
}

pub fn next_after<'g>(from: Tensor<'g>, toward: Tensor<'g>) -> Tensor<'g> {
    let ((format, bits), x, y) = (from.encoding(), from.wide(), toward.wide());
    let sign = format.sign_mask() as i64;
    let mut next = (x.lt(y) ^ x.lt(0)).select(bits + 1, bits - 1);
    next = x.eq(0).select(y.lt(0).select(sign | 1, bits.like(1)), next);
    if format.specials == Specials::NanNegativeZero {
        next = next.eq(sign).select(0, next);
    }
    next = x.eq(y).select(toward.encoding().1, next);
    from.with_encoding((x.is_nan() | y.is_nan()).select(format.encode(f64::NAN) as i64, next))
}

/// The upper half of the product of two integers of `bits` bits, given in their wide type.
pub fn multiply_high<'g>(x: Value<'g>, y: Value<'g>, bits: usize) -> Value<'g> {
    let (scalar, is_signed) = (x.scalar(), x.scalar().is_signed());
    if bits < 64 {
        let double = if is_signed { Scalar::I64 } else { Scalar::U64 };
        return ((x.convert(double) * y.convert(double)) >> bits as i64).convert(scalar);
    }
    let [(x_high, x_low), (y_high, y_low)] = [x, y].map(|whole| (whole.bits() >> 32, whole.bits() & 0xFFFF_FFFF));
    let middle = x_high * y_low + ((x_low * y_low) >> 32);
    let other_middle = x_low * y_high + (middle & 0xFFFF_FFFF);
    let high = (x_high * y_high + (middle >> 32) + (other_middle >> 32)).bitcast(scalar);
    if is_signed { high - ((x >> 63) & y) - ((y >> 63) & x) } else { high }
}
