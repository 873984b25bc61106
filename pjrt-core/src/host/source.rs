//! The element type of the source of an upload, and whether it suits a shape.

use std::any::TypeId;

use crate::{ElementType, Error, Result, Shape};

/// The element type that a source of `T` holds. `None` for `u8`, which stands for the bytes of any type, and for a
/// type that we do not know, such as a caller's own struct.
pub(super) fn element_of<T: 'static>() -> Option<ElementType> {
    use ElementType::*;
    let known = [
        (TypeId::of::<bool>(), Pred),
        (TypeId::of::<i8>(), S8),
        (TypeId::of::<i16>(), S16),
        (TypeId::of::<i32>(), S32),
        (TypeId::of::<i64>(), S64),
        (TypeId::of::<isize>(), if isize::BITS == 64 { S64 } else { S32 }),
        (TypeId::of::<u16>(), U16),
        (TypeId::of::<u32>(), U32),
        (TypeId::of::<u64>(), U64),
        (TypeId::of::<usize>(), if usize::BITS == 64 { U64 } else { U32 }),
        (TypeId::of::<half::bf16>(), BF16),
        (TypeId::of::<half::f16>(), F16),
        (TypeId::of::<f32>(), F32),
        (TypeId::of::<f64>(), F64),
        (TypeId::of::<num_complex::Complex32>(), C64),
        (TypeId::of::<num_complex::Complex64>(), C128),
    ];
    known.into_iter().find(|(id, _)| *id == TypeId::of::<T>()).map(|(_, element)| element)
}

/// Rejects elements whose bits would mean other values in an array of `shape`.
pub(super) fn check_type(given: ElementType, shape: &Shape) -> Result<()> {
    let wanted = shape.element();
    let is_small_integer = given == ElementType::S8 && matches!(wanted, ElementType::S2 | ElementType::S4);
    // A complex number may be given as its two parts.
    if given == wanted || given == wanted.real() || is_small_integer || wanted == ElementType::Token {
        return Ok(());
    }
    Err(Error::invalid_argument(format!(
        "the source holds {given}, but the array is {shape}; convert the values, or pass bytes to reinterpret them"
    )))
}
