//! One value of a literal. A number is rounded to its type, but never becomes one of another kind, such as infinity.

use pjrt_core::{ElementKind, ElementType, Error, Result};
use pjrt_stablehlo::number::{FloatFormat, Specials};

fn not_a_value(text: &str, element: ElementType) -> Error {
    Error::invalid_argument(format!("`{text}` is not a value of {element}"))
}

/// Appends the bytes of one element. A complex one is written as in Python: `1+2j`, `2j` or `1`.
pub(super) fn append(element: ElementType, text: &str, bytes: &mut Vec<u8>) -> Result<()> {
    if element.is_complex() {
        let compact = text.replace(' ', "");
        let (real, imaginary) = complex_parts(&compact);
        append(element.real(), real, bytes)?;
        return append(element.real(), imaginary, bytes);
    }
    let bits = match FloatFormat::of(element) {
        Some(format) => float(element, format, text)?,
        None => integer(element, text).ok_or_else(|| not_a_value(text, element))?,
    };
    bytes.extend(&bits.to_le_bytes()[..element.host_bytes()]);
    Ok(())
}

fn complex_parts(text: &str) -> (&str, &str) {
    let Some(both) = text.strip_suffix(['j', 'J']) else { return (text, "0") };
    let starts_a_part = |at: &usize| *at > 0 && !both[..*at].ends_with(['e', 'E']);
    match both.rmatch_indices(['+', '-']).map(|(at, _)| at).find(starts_a_part) {
        Some(at) => both.split_at(at),
        None => ("0", both),
    }
}

fn float(element: ElementType, format: FloatFormat, text: &str) -> Result<u64> {
    let value: f64 = text.parse().map_err(|_| not_a_value(text, element))?;
    let bits = format.encode(value);
    let rounded = format.decode(bits);
    // `1e999` also parses as infinity.
    let is_number = text.contains(|letter: char| letter.is_ascii_digit());
    if !is_number {
        let is_kept = if value.is_nan() { rounded.is_nan() } else { rounded == value };
        return if is_kept { Ok(bits) } else { Err(not_a_value(text, element)) };
    }
    if !format.signed && value <= 0.0 {
        return Err(Error::invalid_argument(format!("`{text}` is not a value of {element}, which is always positive")));
    }
    // A format without infinity and NaN saturates, so overflow shows only as an error of half a step or more.
    let largest = format.decode(format.max_finite_bits());
    let step = largest - format.decode(format.max_finite_bits() - 1);
    let saturates = format.specials == Specials::FiniteOnly && value.abs() >= largest + step / 2.0;
    if saturates || !rounded.is_finite() {
        return Err(Error::invalid_argument(format!(
            "`{text}` overflows {element}, whose largest value is {largest:?}"
        )));
    }
    Ok(bits)
}

fn integer(element: ElementType, text: &str) -> Option<u64> {
    let bits = element.bits();
    let range = match element.kind() {
        ElementKind::Boolean if text.eq_ignore_ascii_case("true") || text == "np.True_" => return Some(1),
        ElementKind::Boolean if text.eq_ignore_ascii_case("false") || text == "np.False_" => return Some(0),
        ElementKind::Boolean => 0..2,
        ElementKind::Signed => -1 << (bits - 1)..1 << (bits - 1),
        ElementKind::Unsigned => 0..1 << bits,
        _ => return None,
    };
    let value: i128 = text.parse().ok().filter(|value| range.contains(value))?;
    Some((value & ((1 << bits) - 1)) as u64)
}
