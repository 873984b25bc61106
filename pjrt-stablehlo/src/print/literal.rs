//! Constants as text, exact to the bit.

use std::fmt::{self, Display, Formatter};

use pjrt_core::{ElementKind, ElementType};

use crate::ir::{Commas, Literal};
use crate::number::float_from_bits;
use crate::read::dense::{little_endian, sign_extend};

/// Longer constants are printed as their bytes, which is shorter and far quicker.
const MOST_LISTED_ELEMENTS: usize = 100;

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "dense<{}> : tensor<{}>", Elements(self), self.shape())
    }
}

/// What stands between the brackets of `dense<…>`.
pub(super) struct Elements<'a>(pub &'a Literal);

impl Display for Elements<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shape = self.0.shape();
        match shape.element_count() {
            0 => Ok(()),
            _ if self.0.is_splat() => self.rows(f, &[], 0),
            // Versions of MLIR disagree on whether the bytes of booleans are packed.
            count if count <= MOST_LISTED_ELEMENTS || shape.element() == ElementType::Pred => {
                self.rows(f, shape.dims(), 0)
            }
            _ => hexadecimal(f, self.0.stored_bytes()),
        }
    }
}

impl Elements<'_> {
    /// The block of size `dims` that is at `position` among such blocks.
    fn rows(&self, f: &mut Formatter<'_>, dims: &[usize], position: usize) -> fmt::Result {
        if let Some((&size, inner)) = dims.split_first() {
            let rows = (0..size).map(|i| fmt::from_fn(move |f| self.rows(f, inner, position * size + i)));
            return write!(f, "[{}]", Commas(rows));
        }
        let (element, bytes) = (self.0.shape().element(), self.0.element_bytes(position));
        if element.is_complex() {
            let parts = bytes.chunks(bytes.len() / 2).map(|part| Real(element.real(), little_endian(part)));
            write!(f, "({})", Commas(parts))
        } else {
            Real(element, little_endian(bytes)).fmt(f)
        }
    }
}

fn hexadecimal(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'A' - 10 };
    let mut buffer = [[0; 2]; 1024];
    f.write_str("\"0x")?;
    for chunk in bytes.chunks(buffer.len()) {
        buffer.iter_mut().zip(chunk).for_each(|(pair, byte)| *pair = [digit(byte >> 4), digit(byte & 0xf)]);
        f.write_str(str::from_utf8(buffer[..chunk.len()].as_flattened()).map_err(|_| fmt::Error)?)?;
    }
    f.write_str("\"")
}

/// The bits of one element that is not complex.
#[derive(Clone, Copy)]
pub(super) struct Real(pub ElementType, pub u64);

impl Display for Real {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(element, bits) = *self;
        match element.kind() {
            ElementKind::Boolean => write!(f, "{}", bits != 0),
            ElementKind::Signed => write!(f, "{}", sign_extend(bits, element.bits())),
            ElementKind::Float => {
                let value = float_from_bits(element, bits);
                if !value.is_finite() {
                    return write!(f, "{bits:#X}");
                }
                let shortest =
                    if element == ElementType::F64 { format!("{value:?}") } else { format!("{:?}", value as f32) };
                // MLIR takes a number without a point for an integer.
                if shortest.contains('.') { f.write_str(&shortest) } else { f.write_str(&shortest.replace('e', ".0e")) }
            }
            _ => write!(f, "{bits}"),
        }
    }
}
