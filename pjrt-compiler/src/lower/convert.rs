//! Conversions between element types. Arithmetic is done in a *wide* type: `Pred`, or 32 or 64 bits.

use pjrt_core::{ElementKind, ElementType};
use pjrt_stablehlo::number::FloatFormat;

use super::minifloat;
use super::tensor::{Tensor, storage};
use crate::graph::Value;
use crate::plan::Scalar;

/// The type in which arithmetic on (the parts of) `element` is done.
pub fn wide(element: ElementType) -> Scalar {
    match (element.kind(), storage(element)) {
        (ElementKind::Float, Scalar::U8) => Scalar::F32,
        (ElementKind::Signed, Scalar::U8) => Scalar::I32,
        (_, stored) => stored.wide(),
    }
}

/// The value of stored parts of `element`, in its wide type.
pub fn widen(element: ElementType, stored: Value<'_>) -> Value<'_> {
    match (FloatFormat::of(element), stored.scalar()) {
        (Some(format), Scalar::U8) => minifloat::decode(format, stored),
        _ if element.is_integer() => extend(element, stored, element.kind() == ElementKind::Signed),
        (_, scalar) => stored.convert(scalar.wide()),
    }
}

/// The bits of a number as a wide integer, read as signed or not whatever its type is.
pub fn extend(element: ElementType, stored: Value<'_>, signed: bool) -> Value<'_> {
    let scalar = if signed { stored.scalar().signed() } else { stored.scalar().unsigned() };
    if signed && element.is_sub_byte() {
        let spare = 32 - element.bits() as i64;
        return (stored.convert(Scalar::I32) << spare) >> spare;
    }
    stored.bitcast(scalar).convert(scalar.wide())
}

/// Stores a wide value as (a part of) `element`. Integers wrap; a float must be going to a float.
pub fn narrow(element: ElementType, value: Value<'_>) -> Value<'_> {
    let stored = storage(element);
    match FloatFormat::of(element) {
        Some(format) if stored == Scalar::U8 => minifloat::encode(format, value).convert(stored),
        Some(_) if stored.bytes() == 2 && value.scalar() == Scalar::F64 => rounded_to_odd(value).convert(stored),
        None if element.is_sub_byte() => (value & ((1 << element.bits()) - 1)).convert(stored),
        _ => value.convert(stored),
    }
}

/// An `F64` as the neighbouring `F32` whose last bit is set, unless one equals it. Rounding that to fewer bits gives what
/// rounding the `F64` would, which the nearest `F32` does not if it is a tie.
fn rounded_to_odd(value: Value<'_>) -> Value<'_> {
    let nearest = value.convert(Scalar::F32);
    let widened = nearest.convert(Scalar::F64);
    let bits = nearest.bits();
    let truncated = widened.abs().gt(value.abs()).select(bits - 1, bits);
    widened.eq(value).select(bits, truncated | 1).bitcast(Scalar::F32)
}

fn convert_part(from: ElementType, to: ElementType, stored: Value<'_>) -> Value<'_> {
    if from == to {
        return stored;
    }
    let value = widen(from, stored);
    let ready = match (from.is_float(), to.kind()) {
        (_, ElementKind::Boolean) | (true, ElementKind::Float) => value,
        (true, _) if to.bits() >= 32 => value.convert(wide(to)),
        (true, ElementKind::Signed) => {
            value.convert(wide(to)).max(-1 << (to.bits() - 1)).min((1 << (to.bits() - 1)) - 1)
        }
        (true, _) => value.convert(wide(to)).min((1 << to.bits()) - 1),
        // These reach integers that `F32` would already have rounded.
        (false, _) if from.bits() >= 32 && matches!(to, ElementType::BF16 | ElementType::F8E8M0FNU) => {
            value.convert(Scalar::F64)
        }
        (false, _) => value.convert(wide(to)),
    };
    narrow(to, ready)
}

impl<'g> Tensor<'g> {
    /// The elements, or their real parts, in the wide type.
    pub fn wide(self) -> Value<'g> {
        widen(self.element, self.re)
    }

    /// A real tensor of the same element type as this one, from a wide value.
    pub fn narrowed(self, value: Value<'g>) -> Self {
        Self::real(self.element, narrow(self.element, value))
    }

    pub fn convert(self, element: ElementType) -> Self {
        let part = |part| convert_part(self.element.real(), element.real(), part);
        let re = part(self.re);
        Self { element, re, im: element.is_complex().then(|| self.im.map_or_else(|| re.filled(0), part)) }
    }
}
