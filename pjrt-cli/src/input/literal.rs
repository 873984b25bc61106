//! Arrays written on the command line, such as `2x2xf32=1,2,3,4`.

use pjrt_core::{ElementKind, ElementType, Error, Result, Shape};
use pjrt_stablehlo::number::float_to_bits;

use super::HostArray;

/// One value fills the whole array. A complex value is two numbers, usually written `(1,2)`.
pub(super) fn parse(shape: &str, values: &str) -> Result<HostArray> {
    let shape = parse_shape(shape)?;
    let element = shape.element();
    let mut bytes = Vec::new();
    for text in values.split(',').filter(|_| !values.trim().is_empty()) {
        let text = text.trim_matches(|c: char| c.is_whitespace() || "[]()".contains(c));
        let bits = parse_value(element.real(), text);
        let bits =
            bits.ok_or_else(|| Error::invalid_argument(format!("`{text}` is not a value of {}", element.real())))?;
        bytes.extend(&bits.to_le_bytes()[..element.real().host_bytes()]);
    }
    if bytes.len() == shape.host_bytes() {
        Ok(HostArray::row_major(&shape, bytes))
    } else if bytes.len() == element.host_bytes() {
        Ok(HostArray { strides: vec![0; shape.rank()], shape, bytes })
    } else {
        let [wanted, given] = [shape.host_bytes(), bytes.len()].map(|size| size / element.real().host_bytes());
        Err(Error::invalid_argument(format!("{shape} needs {wanted} numbers, but got {given}")))
    }
}

fn parse_shape(text: &str) -> Result<Shape> {
    let (mut rest, mut dims) = (text.trim(), Vec::new());
    while let Some((Ok(size), after)) = rest.split_once('x').map(|(size, after)| (size.parse(), after)) {
        dims.push(size);
        rest = after;
    }
    let hint = |error: Error| error.context(format!("`{text}` is not a type such as 2x3xf32"));
    Shape::new(rest.parse().map_err(hint)?, dims)
}

fn parse_value(element: ElementType, text: &str) -> Option<u64> {
    let bits = element.bits();
    let range = match element.kind() {
        ElementKind::Float => return Some(float_to_bits(element, text.parse().ok()?)),
        ElementKind::Boolean if text == "true" || text == "false" => return Some((text == "true").into()),
        ElementKind::Boolean => 0..2,
        ElementKind::Signed => -1 << (bits - 1)..1 << (bits - 1),
        ElementKind::Unsigned => 0..1 << bits,
        _ => return None,
    };
    let value: i128 = text.parse().ok().filter(|value| range.contains(value))?;
    Some((value & ((1 << bits) - 1)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_each_kind() {
        for (shape, values, bytes) in [
            ("2xi1", "true,0", &[1, 0][..]),
            ("2xi4", "-8, 7", &[8, 7]),
            ("ui64", "18446744073709551615", &[255; 8]),
            ("1x2xbf16", "[[1,-inf]]", &[0x80, 0x3f, 0x80, 0xff]),
            ("complex<f32>", "(0,2)", &[0, 0, 0, 0, 0, 0, 0, 0x40]),
            ("0xf32", "", &[]),
        ] {
            assert_eq!(parse(shape, values).unwrap().bytes, bytes, "{shape}");
        }
        assert_eq!(parse("2x3xi8", "5").unwrap().strides, [0, 0]);
    }

    #[test]
    fn mistakes_are_named() {
        for (shape, values, message) in [
            ("2xi8", "1,128", "`128` is not a value of i8"),
            ("2xi32", "1.5,2", "`1.5` is not a value of i32"),
            ("3xf32", "1,2", "3xf32 needs 3 numbers, but got 2"),
            ("2xfloat", "1", "unknown element type `float`"),
            ("99999999999x99999999999xf32", "1", "overflows"),
            ("token", "1", "not a value of token"),
        ] {
            let error = parse(shape, values).unwrap_err();
            assert!(error.message().contains(message), "{error}");
        }
    }
}
