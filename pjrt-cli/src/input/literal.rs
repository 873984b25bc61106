//! Arrays written on the command line, such as `2x2xf32=1,2,3,4`.

use pjrt_core::{ElementType, Error, Result, Shape};

use super::nesting::{self, Item};
use super::{StridedArray, value};

/// The values are one that fills the array, a flat list of all in row-major order, or lists nested as the array is.
pub(super) fn parse(shape: &str, values: &str) -> Result<StridedArray> {
    let shape = parse_shape(shape)?;
    let mut reader = Reader { element: shape.element(), bytes: Vec::new() };
    let given = nesting::parse(values)?;
    let mut items = &given[..];
    if let [only] = items {
        match reader.members(only) {
            Some(members) => items = members,
            None => {
                reader.read(only, &[], &mut Vec::new())?;
                return Ok(StridedArray { strides: vec![0; shape.rank()], shape, bytes: reader.bytes });
            }
        }
    }
    if items.iter().any(|item| reader.members(item).is_some()) {
        let context = |error: Error| error.context(format!("the values of {shape}"));
        reader.read_list(items, shape.dims(), &mut Vec::new()).map_err(context)?;
    } else if items.len() == shape.element_count() {
        reader.read_list(items, &[items.len()], &mut Vec::new())?;
    } else {
        let wanted = shape.element_count();
        return Err(Error::invalid_argument(format!("{shape} needs {wanted} numbers, but got {}", items.len())));
    }
    Ok(StridedArray::row_major(&shape, reader.bytes))
}

struct Reader {
    element: ElementType,
    bytes: Vec<u8>,
}

/// Names a list by its index in each of the lists around it.
fn place(index: &[usize]) -> String {
    if index.is_empty() { "the outer list".to_owned() } else { format!("item {index:?}") }
}

impl Reader {
    /// The two words of a complex number such as `(1, 2)`.
    fn parts<'a>(&self, item: &Item<'a>) -> Option<[&'a str; 2]> {
        let Item::Tuple(members) = item else { return None };
        let &[Item::Word(real), Item::Word(imaginary)] = &members[..] else { return None };
        let is_real = |word: &str| !word.ends_with(['j', 'J']);
        (self.element.is_complex() && is_real(real) && is_real(imaginary)).then_some([real, imaginary])
    }

    /// A value in one word. Python puts round brackets around a complex one, as in `(1+2j)`.
    fn word<'a>(&self, item: &Item<'a>) -> Option<&'a str> {
        match item {
            Item::Word(word) => Some(word),
            Item::Tuple(members) if self.element.is_complex() => match members[..] {
                [Item::Word(word)] => Some(word),
                _ => None,
            },
            _ => None,
        }
    }

    /// `None` if the item is one value.
    fn members<'i, 'a>(&self, item: &'i Item<'a>) -> Option<&'i [Item<'a>]> {
        match item {
            Item::List(members) | Item::Tuple(members) if self.word(item).is_none() && self.parts(item).is_none() => {
                Some(members)
            }
            _ => None,
        }
    }

    fn read(&mut self, item: &Item, dims: &[usize], index: &mut Vec<usize>) -> Result<()> {
        if let Some(members) = self.members(item) {
            return self.read_list(members, dims, index);
        }
        if let Some(wanted) = dims.first() {
            return Err(Error::invalid_argument(format!("{} is a number, not a list of {wanted}", place(index))));
        }
        if let Some(word) = self.word(item) {
            return value::append(self.element, word, &mut self.bytes);
        }
        for part in self.parts(item).into_iter().flatten() {
            value::append(self.element.real(), part, &mut self.bytes)?;
        }
        Ok(())
    }

    fn read_list(&mut self, items: &[Item], dims: &[usize], index: &mut Vec<usize>) -> Result<()> {
        let Some((&wanted, inner_dims)) = dims.split_first() else {
            return Err(Error::invalid_argument(format!("{} is a list, not a number", place(index))));
        };
        if items.len() != wanted {
            return Err(Error::invalid_argument(format!("{} has {} items, not {wanted}", place(index), items.len())));
        }
        for (position, item) in items.iter().enumerate() {
            index.push(position);
            self.read(item, inner_dims, index)?;
            index.pop();
        }
        Ok(())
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

    /// The texts are what Python 3, NumPy 2 and JAX print.
    #[test]
    fn printed_arrays_are_read() {
        for (shape, printed, plain) in [
            ("2x2xf32", "[[1. 2.]\n [3. 4.]]", "1,2,3,4"),
            ("2x2xf32", "array([[1., 2.],\r\n       [3., 4.]], dtype=float32)", "1,2,3,4"),
            ("2x2xi32", "((1, 2), (3, 4))", "1,2,3,4"),
            ("2x2xi32", "[1,2],[3,4]", "1,2,3,4"),
            ("2x2xi32", "[1, 2, 3, 4]", "1,2,3,4"),
            ("1xi32", "(7,)", "7"),
            ("f32", "Array(2., dtype=float32, weak_type=True)", "2"),
            ("2xf32", "[np.float32(1.5), np.float32(-inf)]", "1.5,-inf"),
            ("3xf64", "[ 1.e+10 -2.e-03     nan]", "1e10,-0.002,NaN"),
            ("4xi1", "[True, False, np.True_, np.False_]", "1,0,1,0"),
            ("2xi1", "[ True False]", "1,0"),
            ("2xcomplex<f32>", "[ 1.5+2.j 10. -4.j]", "(1.5,2),(10,-4)"),
            ("3xcomplex<f64>", "[(1+2j), 3j, 4]", "(1,2),(0,3),(4,0)"),
            ("2xcomplex<f64>", "(1.e+10-2.e-03j, inf+nanj)", "(1e10,-0.002),(inf,nan)"),
            ("2x0xf32", "[[], []]", ""),
            ("0x3xf64", "array([], shape=(0, 3), dtype=float64)", ""),
        ] {
            assert_eq!(parse(shape, printed).unwrap().bytes, parse(shape, plain).unwrap().bytes, "{printed}");
        }
        let expected = [1.5f32, 2., 10., -4.].map(f32::to_le_bytes).concat();
        assert_eq!(parse("2xcomplex<f32>", "(1.5,2),(10,-4)").unwrap().bytes, expected);
    }

    /// The largest values are those of `ml_dtypes.finfo`.
    #[test]
    fn no_float_overflows() {
        for (element, largest, rounds_to_it, too_large) in [
            ("f4E2M1FN", "6", "6.9", "7"),
            ("f6E2M3FN", "7.5", "7.7", "7.75"),
            ("f6E3M2FN", "28", "29", "30"),
            ("f8E3M4", "15.5", "15.7", "15.75"),
            ("f8E4M3", "240", "247", "248"),
            ("f8E4M3FN", "448", "464", "465"),
            ("f8E4M3FNUZ", "240", "247", "248"),
            ("f8E4M3B11FNUZ", "30", "30.9", "31"),
            ("f8E5M2", "57344", "61439", "61440"),
            ("f8E5M2FNUZ", "57344", "61439", "61440"),
            ("f8E8M0FNU", "1.7014118346046923e38", "2e38", "3e38"),
            ("bf16", "3.3895313892515355e38", "3.39e38", "3.4e38"),
            ("f16", "65504", "65519", "65520"),
            ("f32", "3.4028234663852886e38", "3.4028235e38", "3.5e38"),
            ("f64", "1.7976931348623157e308", "1.7976931348623158e308", "1e309"),
            ("complex<f32>", "3.4028234663852886e38j", "3.4028235e38j", "3.5e38j"),
        ] {
            assert_eq!(parse(element, rounds_to_it).unwrap(), parse(element, largest).unwrap(), "{element}");
            assert!(parse(element, too_large).unwrap_err().message().contains("overflows"), "{element}");
            assert!(parse(element, &format!("-{too_large}")).is_err(), "{element}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (shape, values, message) in [
            ("2xi8", "1,128", "`128` is not a value of i8"),
            ("2xi32", "1.5,2", "`1.5` is not a value of i32"),
            ("3xf32", "1,2", "3xf32 needs 3 numbers, but got 2"),
            ("2x3xf32", "[[1,2],[3,4],[5,6]]", "the values of 2x3xf32: the outer list has 3 items, not 2"),
            ("2x2xf32", "[[1,2,3],[4]]", "item [0] has 3 items, not 2"),
            ("2x2xf32", "[[1,2],3]", "item [1] is a number, not a list of 2"),
            ("2xf32", "[[1],[2]]", "item [0] is a list, not a number"),
            ("2xf32", "[1]", "needs 2 numbers, but got 1"),
            ("2xf32", "[1,2", "expected `]`, but found the end"),
            ("2xf32", "[1,2)", "expected `]`, but found `)`"),
            ("2xf32", "1,2]", "but found `]`"),
            ("2xf32", "1,,2", "expected a value"),
            ("4xf32", "1,5 2,5", "only commas or only spaces"),
            ("3xf32", "[1 ... 3]", "were not printed"),
            ("f32", &"[".repeat(100_000), "nested more than"),
            ("f8E4M3FN", "inf", "`inf` is not a value of f8E4M3FN"),
            ("f4E2M1FN", "nan", "`nan` is not a value of f4E2M1FN"),
            ("f8E8M0FNU", "0", "always positive"),
            ("ui2", "4", "`4` is not a value of ui2"),
            ("i1", "2", "`2` is not a value of i1"),
            ("f32", "1+2j", "`1+2j` is not a value of f32"),
            ("2xcomplex<f32>", "(1,2,3),(4)", "item [0] is a list"),
            ("2xfloat", "1", "unknown element type `float`"),
            ("99999999999x99999999999xf32", "1", "overflows"),
            ("token", "1", "not a value of token"),
        ] {
            let error = parse(shape, values).unwrap_err();
            assert!(error.message().contains(message), "{error}");
        }
    }
}
