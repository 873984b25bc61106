//! The encodings of every floating-point type, and exact conversions to and from `f64`.

use pjrt_core::ElementType;

/// Which bit patterns of a format are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// The largest exponent holds the infinities and NaNs. Overflow gives an infinity.
    Ieee,
    /// No infinities; exponent and mantissa of all ones are NaN. Overflow gives NaN.
    NanAllOnes,
    /// No infinities and no negative zero, whose pattern is the only NaN. Overflow gives NaN.
    NanNegativeZero,
    /// Every pattern is finite. Overflow saturates, and NaN becomes a zero of the opposite sign, as in `ml_dtypes`.
    FiniteOnly,
}

/// The layout of a floating-point type: from the top, a sign bit if any, the exponent, the mantissa.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    /// The width of the exponent.
    pub exponent_bits: u32,
    /// The width of the mantissa, without its implicit leading bit.
    pub mantissa_bits: u32,
    /// What is added to an exponent to store it.
    pub bias: i32,
    /// Whether there is a sign bit. The one format without it, `f8E8M0FNU`, also has no zero and no subnormals.
    pub signed: bool,
    /// How infinities, NaN and negative zero are encoded.
    pub specials: Specials,
}

impl FloatFormat {
    /// The format of a real floating-point type, or `None` for any other type.
    pub const fn of(element: ElementType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match element {
            ElementType::F4E2M1FN => (2, 1, 1, Specials::FiniteOnly),
            ElementType::F6E2M3FN => (2, 3, 1, Specials::FiniteOnly),
            ElementType::F6E3M2FN => (3, 2, 3, Specials::FiniteOnly),
            ElementType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            ElementType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            ElementType::F8E4M3FN => (4, 3, 7, Specials::NanAllOnes),
            ElementType::F8E4M3FNUZ => (4, 3, 8, Specials::NanNegativeZero),
            ElementType::F8E4M3B11FNUZ => (4, 3, 11, Specials::NanNegativeZero),
            ElementType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            ElementType::F8E5M2FNUZ => (5, 2, 16, Specials::NanNegativeZero),
            ElementType::F8E8M0FNU => (8, 0, 127, Specials::NanAllOnes),
            ElementType::BF16 => (8, 7, 127, Specials::Ieee),
            ElementType::F16 => (5, 10, 15, Specials::Ieee),
            ElementType::F32 => (8, 23, 127, Specials::Ieee),
            ElementType::F64 => (11, 52, 1023, Specials::Ieee),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, signed: !matches!(element, ElementType::F8E8M0FNU), specials })
    }

    /// The sign bit, or 0 if there is none.
    pub const fn sign_mask(self) -> u64 {
        if self.signed { self.magnitude_mask() + 1 } else { 0 }
    }

    /// The exponent and mantissa bits.
    pub const fn magnitude_mask(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    /// The bits of the largest finite value.
    pub const fn max_finite_bits(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            Specials::NanAllOnes => self.magnitude_mask() - 1,
            Specials::NanNegativeZero | Specials::FiniteOnly => self.magnitude_mask(),
        }
    }

    /// The bits of the value nearest to `value`, with ties to even.
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign_mask() } else { 0 };
        if value.is_nan() || (!self.signed && value <= 0.0) {
            return self.nan(sign);
        }
        match (self.round_magnitude(value.abs()), self.specials) {
            (Some(0), Specials::NanNegativeZero) => 0,
            (Some(magnitude), _) => sign | magnitude,
            (None, Specials::Ieee) => sign | (self.max_finite_bits() + 1),
            (None, Specials::FiniteOnly) => sign | self.max_finite_bits(),
            (None, _) => self.nan(sign),
        }
    }

    /// The exact value of a bit pattern. A NaN keeps its sign but not its payload.
    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let (negative, magnitude) = (bits & self.sign_mask() != 0, bits & self.magnitude_mask());
        let (stored, mantissa) = (magnitude >> self.mantissa_bits, magnitude & ((1 << self.mantissa_bits) - 1));
        let value = if magnitude > self.max_finite_bits() {
            if self.specials == Specials::Ieee && mantissa == 0 { f64::INFINITY } else { f64::NAN }
        } else if self.specials == Specials::NanNegativeZero && negative && magnitude == 0 {
            f64::NAN
        } else if stored == 0 && self.signed {
            mantissa as f64 * power_of_two(self.min_exponent() - self.mantissa_bits as i32)
        } else {
            let significand = mantissa | (1 << self.mantissa_bits);
            significand as f64 * power_of_two(stored as i32 - self.bias - self.mantissa_bits as i32)
        };
        value.copysign(if negative { -1.0 } else { 1.0 })
    }

    /// The exponent of the smallest normal value.
    const fn min_exponent(self) -> i32 {
        self.signed as i32 - self.bias
    }

    fn nan(self, sign: u64) -> u64 {
        match self.specials {
            Specials::Ieee => sign | (self.max_finite_bits() + 1) | (1 << (self.mantissa_bits - 1)),
            Specials::NanAllOnes => sign | self.magnitude_mask(),
            Specials::NanNegativeZero => self.sign_mask(),
            Specials::FiniteOnly => sign ^ self.sign_mask(),
        }
    }

    /// The exponent and mantissa bits nearest to a magnitude, or `None` on overflow.
    fn round_magnitude(self, magnitude: f64) -> Option<u64> {
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        if exponent > 1 << self.exponent_bits {
            return None;
        }
        let significand = (magnitude * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even() as i64;
        // Adding lets the leading bit, and any carry out of the mantissa, complete the exponent.
        let bits = ((i64::from(exponent + self.bias - 1) << self.mantissa_bits) + significand).max(0) as u64;
        (bits <= self.max_finite_bits()).then_some(bits)
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The bits of the value of a real floating-point type nearest to `value`. Panics for any other type.
pub fn float_to_bits(element: ElementType, value: f64) -> u64 {
    FloatFormat::of(element).expect("a real floating-point type").encode(value)
}

/// The exact value of the bits of a real floating-point type. Panics for any other type.
pub fn float_from_bits(element: ElementType, bits: u64) -> f64 {
    FloatFormat::of(element).expect("a real floating-point type").decode(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_patterns_round_trip_and_ties_go_to_even() {
        for &element in ElementType::ALL.iter().filter(|element| element.is_float() && element.bits() <= 16) {
            let format = FloatFormat::of(element).unwrap();
            for bits in 0..1 << element.bits() {
                let value = format.decode(bits);
                let again = format.encode(value);
                assert!(again == bits || (value.is_nan() && format.decode(again).is_nan()), "{element} {bits:#x}");
                if bits < format.max_finite_bits() && format.signed {
                    let middle = (value + format.decode(bits + 1)) / 2.0;
                    assert_eq!(format.encode(middle), (bits + 1) & !1, "{element} {middle}");
                    assert_eq!(format.encode(middle.next_down()), bits);
                    assert_eq!(format.encode(middle.next_up()), bits + 1);
                }
            }
        }
    }

    #[test]
    fn f32_agrees_with_the_processor() {
        for step in 0..200_000u64 {
            let value = f64::from_bits(step.wrapping_mul(0x9E37_79B9_7F4A_7C15));
            if !value.is_nan() {
                let bits = float_to_bits(ElementType::F32, value);
                assert_eq!(bits, u64::from((value as f32).to_bits()));
                assert_eq!(float_from_bits(ElementType::F32, bits), f64::from(value as f32));
            }
        }
    }

    #[test]
    fn special_values_follow_each_format() {
        let values = [f64::NAN, f64::NEG_INFINITY, 1e300, -0.0, 1e-50, 3.0];
        for (element, expected) in [
            (ElementType::F4E2M1FN, [8, 15, 7, 8, 0, 5]),
            (ElementType::F8E4M3FN, [0x7f, 0xff, 0x7f, 0x80, 0, 0x44]),
            (ElementType::F8E5M2, [0x7e, 0xfc, 0x7c, 0x80, 0, 0x42]),
            (ElementType::F8E5M2FNUZ, [0x80, 0x80, 0x80, 0, 0, 0x46]),
            (ElementType::F8E8M0FNU, [0xff, 0xff, 0xff, 0xff, 0, 129]),
        ] {
            assert_eq!(values.map(|value| float_to_bits(element, value)), expected, "{element}");
        }
    }
}
