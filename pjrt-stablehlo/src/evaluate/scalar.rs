//! One element of any type, and conversions between types.

use std::fmt;

use num_complex::Complex64;
use pjrt_core::{ElementKind, ElementType};

use crate::ir::Literal;
use crate::number::{FloatFormat, float_from_bits, float_to_bits};

/// An element as its bit pattern, so that moving it changes nothing, not even a NaN's payload.
#[derive(Clone, Copy)]
pub(crate) struct Scalar {
    pub element: ElementType,
    /// Bits above the type's width are zero. A complex number has its real part in the low half.
    pub bits: u128,
}

/// The bits of a type as the specification counts them, where a boolean has one.
pub(crate) fn width(element: ElementType) -> usize {
    if element == ElementType::Pred { 1 } else { element.bits() }
}

impl Scalar {
    /// Keeps the low bits that the type has room for.
    pub fn from_bits(element: ElementType, bits: u128) -> Self {
        Self { element, bits: bits & u128::MAX.unbounded_shr(128 - width(element) as u32) }
    }

    pub fn from_literal(literal: &Literal, position: usize) -> Self {
        let (element, bytes) = (literal.shape().element(), literal.element_bytes(position));
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        if element == ElementType::Pred { Self::from_bool(bits != 0) } else { Self::from_bits(element, bits) }
    }

    pub fn from_bool(value: bool) -> Self {
        Self { element: ElementType::Pred, bits: value.into() }
    }

    /// Wraps around for an integer type, and rounds for a float.
    pub fn from_integer(element: ElementType, value: i128) -> Self {
        match element.kind() {
            ElementKind::Boolean => Self::from_bool(value != 0),
            ElementKind::Float | ElementKind::Complex if element.real() == ElementType::F64 => {
                Self::from_float(element, value as f64)
            }
            ElementKind::Float | ElementKind::Complex => {
                let nearest = value as f64;
                Self::from_float(element, round_to_odd(nearest, (value - nearest as i128) as f64))
            }
            _ => Self::from_bits(element, value as u128),
        }
    }

    /// Rounds for a float type; truncates and saturates for an integer, with NaN as zero.
    pub fn from_float(element: ElementType, value: f64) -> Self {
        let bits = width(element);
        match element.kind() {
            ElementKind::Float => Self { element, bits: float_to_bits(element, value).into() },
            ElementKind::Complex => Self::from_complex(element, value.into()),
            ElementKind::Signed => {
                Self::from_integer(element, (value as i128).clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1))
            }
            ElementKind::Unsigned => Self::from_integer(element, (value as i128).clamp(0, (1 << bits) - 1)),
            _ => Self::from_bits(element, (value != 0.0).into()),
        }
    }

    /// Drops the imaginary part for a type that has none.
    pub fn from_complex(element: ElementType, value: Complex64) -> Self {
        if !element.is_complex() {
            return Self::from_float(element, value.re);
        }
        Self::from_parts(element, [value.re, value.im].map(|part| Self::from_float(element.real(), part)))
    }

    pub fn from_parts(element: ElementType, [real, imaginary]: [Self; 2]) -> Self {
        Self { element, bits: real.bits | imaginary.bits << real.element.bits() }
    }

    /// The real and imaginary parts of a float or a complex number.
    pub fn parts(self) -> [Self; 2] {
        let real = self.element.real();
        [Self::from_bits(real, self.bits), Self::from_bits(real, self.bits >> real.bits())]
    }

    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    /// The value of an integer or a boolean.
    pub fn integer(self) -> i128 {
        if self.element.kind() == ElementKind::Signed { self.sign_extended() } else { self.bits as i128 }
    }

    pub fn sign_extended(self) -> i128 {
        let spare = 128 - width(self.element);
        (self.bits << spare) as i128 >> spare
    }

    /// The value, or its real part.
    pub fn float(self) -> f64 {
        match self.element.kind() {
            ElementKind::Float => float_from_bits(self.element, self.bits as u64),
            ElementKind::Complex => self.parts()[0].float(),
            _ => self.integer() as f64,
        }
    }

    pub fn complex(self) -> Complex64 {
        Complex64::new(self.float(), if self.element.is_complex() { self.parts()[1].float() } else { 0.0 })
    }

    /// Whether this is a float or a complex number.
    pub fn is_inexact(self) -> bool {
        self.element.is_float() || self.element.is_complex()
    }

    /// The layout of a real float.
    pub fn format(self) -> FloatFormat {
        FloatFormat::of(self.element).expect("the verifier requires a float here")
    }

    /// How many representable values a float lies from zero, with its sign.
    pub fn steps_from_zero(self) -> i128 {
        let magnitude = i128::from(self.bits as u64 & self.format().magnitude_mask());
        if self.has_sign_bit() { -magnitude } else { magnitude }
    }

    pub fn has_sign_bit(self) -> bool {
        self.bits as u64 & self.format().sign_mask() != 0
    }

    pub fn convert(self, element: ElementType) -> Self {
        if element == self.element {
            self
        } else if self.is_inexact() {
            Self::from_complex(element, self.complex())
        } else {
            Self::from_integer(element, self.integer())
        }
    }
}

/// Makes the last bit of `nearest` record that it is off by `error`, so that rounding it again is as good as rounding once.
pub(super) fn round_to_odd(nearest: f64, error: f64) -> f64 {
    match nearest.to_bits() & 1 {
        0 if error > 0.0 => nearest.next_up(),
        0 if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element.kind() {
            ElementKind::Boolean => write!(f, "{}", self.is_true()),
            ElementKind::Float if self.element == ElementType::F64 => write!(f, "{:?}", self.float()),
            ElementKind::Float => write!(f, "{:?}", self.float() as f32),
            ElementKind::Complex => write!(f, "({}, {})", self.parts()[0], self.parts()[1]),
            ElementKind::Token => f.write_str("token"),
            _ => write!(f, "{}", self.integer()),
        }
    }
}
