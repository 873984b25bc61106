//! Constants from the raw bytes that MLIR stores.

use pjrt_core::{AlignedVec, ElementKind, ElementType, Result, Shape};

use crate::fault::ensure;
use crate::ir::{Attribute, Literal};
use crate::number::float_from_bits;

/// An array from the bytes of all its elements or of one. Booleans may also be packed eight to a byte.
pub(super) fn from_raw(shape: &Shape, mut bytes: AlignedVec<u8>) -> Result<Literal> {
    let (element, count) = (shape.element(), shape.element_count());
    if element == ElementType::Pred {
        // A byte of all ones is a splat, however many elements there are.
        if *bytes != [0xff] && bytes.len() != count && bytes.len() == count.div_ceil(8) {
            let packed = std::mem::replace(&mut bytes, AlignedVec::zeroed(count));
            for (i, byte) in bytes.iter_mut().enumerate() {
                *byte = packed[i / 8] >> (i % 8) & 1;
            }
        }
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if element.is_sub_byte() {
        bytes.iter_mut().for_each(|byte| *byte &= (1 << element.bits()) - 1);
    }
    ensure!(
        bytes.len() == shape.host_bytes() || bytes.len() == element.host_bytes(),
        "a constant of type {shape} needs {} bytes, but has {}",
        shape.host_bytes(),
        bytes.len()
    );
    from_aligned(shape, bytes)
}

/// An array from all its elements or one, stored in the same way however it was written.
pub(crate) fn from_elements(shape: &Shape, bytes: Vec<u8>) -> Result<Literal> {
    from_aligned(shape, AlignedVec::from_slice(&bytes))
}

fn from_aligned(shape: &Shape, bytes: AlignedVec<u8>) -> Result<Literal> {
    let size = shape.element().host_bytes();
    if shape.element_count() == 0 {
        Literal::new(shape.clone(), Vec::new())
    } else if bytes.len() == size {
        Literal::splat(shape.clone(), bytes.to_vec())
    } else if bytes[size..] == bytes[..bytes.len() - size] {
        Literal::splat(shape.clone(), bytes[..size].to_vec())
    } else {
        Literal::from_aligned(shape.clone(), bytes)
    }
}

/// The elements of a boolean or integer array, if there are at most `limit` and all fit an `i64`.
pub(crate) fn integers(literal: &Literal, limit: usize) -> Option<Vec<i64>> {
    let (element, count) = (literal.shape().element(), literal.shape().element_count());
    if count > limit || !(element.is_integer() || element == ElementType::Pred) {
        return None;
    }
    let value = |index| {
        let bits = little_endian(literal.element_bytes(index));
        match element.kind() {
            ElementKind::Signed => Some(sign_extend(bits, element.bits())),
            _ => i64::try_from(bits).ok(),
        }
    };
    (0..count).map(value).collect()
}

/// A single real number from its bits.
pub(crate) fn scalar_attribute(element: ElementType, bits: u64) -> Attribute {
    match element.kind() {
        ElementKind::Boolean => Attribute::Bool(bits != 0),
        ElementKind::Signed => Attribute::Integer(sign_extend(bits, element.bits())),
        ElementKind::Float => Attribute::Float(float_from_bits(element, bits)),
        _ => Attribute::Integer(bits as i64),
    }
}

/// The same, keeping a type that [`scalar_attribute`] would lose.
pub(super) fn typed_attribute(element: ElementType, bits: u64) -> Result<Attribute> {
    if matches!(element, ElementType::Pred | ElementType::S64 | ElementType::F64) {
        return Ok(scalar_attribute(element, bits));
    }
    Literal::new(Shape::scalar(element), bits.to_le_bytes()[..element.host_bytes()].to_vec()).map(Attribute::Number)
}

/// An `array<…>` with its type, from the bits of its items.
pub(super) fn typed_array(element: ElementType, items: &[u64]) -> Result<Attribute> {
    let bytes = items.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(element.host_bytes())).collect();
    from_elements(&Shape::new(element, [items.len()])?, bytes).map(Attribute::Dense)
}

/// At most eight bytes as a number.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

pub(crate) fn sign_extend(bits: u64, width: usize) -> i64 {
    (bits << (64 - width)) as i64 >> (64 - width)
}

/// The `padding` attribute with these rows.
pub(crate) fn padding_table(pairs: &[Vec<i64>]) -> Result<Attribute> {
    ensure!(pairs.iter().all(|pair| pair.len() == 2), "each dimension's padding must be a low and a high amount");
    let bytes = pairs.iter().flatten().flat_map(|amount| amount.to_le_bytes()).collect();
    from_elements(&Shape::new(ElementType::S64, [pairs.len(), 2])?, bytes).map(Attribute::Dense)
}
