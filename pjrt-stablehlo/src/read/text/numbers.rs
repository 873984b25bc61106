//! Number literals as the bits of an element.

use std::cmp::Ordering;

use pjrt_core::{AlignedVec, ElementKind, ElementType, Result};

use crate::fault::{ensure, invalid};
use crate::number::float_to_bits;

/// The bits of a real element, from a token that [`super::cursor::Cursor::number`] gave.
pub(super) fn element_bits(token: &str, element: ElementType) -> Result<u64> {
    if element.is_float() && !token.contains('x') {
        return decimal_float(token, element).ok_or_else(|| invalid!("`{token}` is not a number"));
    }
    let width = if element == ElementType::Pred { 1 } else { element.bits() };
    let value = integer(token).ok_or_else(|| invalid!("`{token}` is not a value of type {element}"))?;
    // MLIR's integers have no sign of their own, so it lets them take either reading's range.
    let least = match element.kind() {
        ElementKind::Signed | ElementKind::Boolean => -(1i128 << (width - 1)),
        _ => 0,
    };
    ensure!((least..1 << width).contains(&value), "`{token}` is out of range for {element}");
    Ok((value & ((1 << width) - 1)) as u64)
}

pub(super) fn integer(token: &str) -> Option<i128> {
    let digits = token.strip_prefix('-').unwrap_or(token);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    magnitude.ok().map(|magnitude| i128::from(magnitude) * if digits.len() < token.len() { -1 } else { 1 })
}

fn decimal_float(token: &str, element: ElementType) -> Option<u64> {
    if element == ElementType::F32 {
        return Some(token.parse::<f32>().ok()?.to_bits().into());
    }
    let value: f64 = token.parse().ok()?;
    if element == ElementType::F64 {
        return Some(value.to_bits());
    }
    // Rounding twice errs only when the first rounding lands on a tie of the second. Ties have few significant bits.
    let (outward, inward) = (value.to_bits() + 1, value.to_bits().wrapping_sub(1));
    let narrow = |bits| float_to_bits(element, f64::from_bits(bits));
    if !value.is_normal() || value.to_bits() as u32 != 0 || narrow(outward) == narrow(inward) {
        return Some(narrow(value.to_bits()));
    }
    // No tie of these types has more than 100 significant decimal digits, so this prints it exactly.
    Some(match magnitude(token)?.cmp(&magnitude(&format!("{value:.120e}"))?) {
        Ordering::Greater => narrow(outward),
        Ordering::Less => narrow(inward),
        Ordering::Equal => narrow(value.to_bits()),
    })
}

/// A decimal's exponent and significant digits, which order nonzero magnitudes exactly.
fn magnitude(token: &str) -> Option<(i64, String)> {
    let token = token.trim_start_matches('-');
    let (mantissa, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_start_matches('0');
    let exponent = exponent.parse::<i64>().ok()?.checked_add(significant.len() as i64 - fraction.len() as i64)?;
    Some((exponent, significant.trim_end_matches('0').to_owned()))
}

/// The bytes that `0x…` spells, after the first `skipped`.
pub(super) fn hex_bytes(text: &str, skipped: usize) -> Result<AlignedVec<u8>> {
    let digits = text.strip_prefix("0x").unwrap_or("?").as_bytes();
    // Checking and decoding in two loops without branches lets both be vectorised.
    let valid = digits.iter().fold(true, |valid, digit| valid & digit.is_ascii_hexdigit());
    ensure!(valid && digits.len().is_multiple_of(2), "expected `0x` and an even number of hexadecimal digits");
    let nibble = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    let pairs = digits.as_chunks().0.get(skipped..).unwrap_or_default();
    let mut bytes = AlignedVec::zeroed(pairs.len());
    for (byte, &[high, low]) in bytes.iter_mut().zip(pairs) {
        *byte = nibble(high) << 4 | nibble(low);
    }
    Ok(bytes)
}
