//! `dense<…>` and `dense_resource<…>`.

use pjrt_core::{ElementType, Error, Shape};
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::{Parser, numbers};
use crate::fault::{Located, invalid};
use crate::ir::Literal;
use crate::read::dense;

/// The blobs of the `{-# … #-}` section, by key.
pub(super) type Resources<'a> = FxHashMap<String, Resource<'a>>;

pub(super) struct Resource<'a> {
    hex: &'a str,
    /// Kept so that all uses share the bytes.
    decoded: Option<Literal>,
}

impl<'a> Parser<'a> {
    /// What follows `dense`.
    pub(super) fn dense(&mut self) -> Located<Literal> {
        self.at.expect("<")?;
        // The elements come before the type that says how to read them.
        let mut elements = self.at;
        let hex = if self.at.peek() == b'"' { Some(self.at.raw_string()?) } else { None };
        if hex.is_none() {
            self.at.skip_to([b'>', b':']);
        }
        self.at.expect(">")?;
        let shape = self.constant_type()?;
        let start = elements;
        let literal = match hex {
            Some(hex) => numbers::hex_bytes(hex, 0).and_then(|bytes| dense::from_raw(&shape, bytes)),
            None => dense::from_elements(&shape, all_elements(&mut elements, &shape)?),
        };
        literal.map_err(|error| start.fault(error))
    }

    fn constant_type(&mut self) -> Located<Shape> {
        self.at.expect(":")?;
        let start = self.at;
        let id = self.value_type()?;
        self.program.types.array(id).cloned().map_err(|error| start.fault(error))
    }

    /// What follows `dense_resource`.
    pub(super) fn dense_resource(&mut self) -> Located<Literal> {
        self.at.expect("<")?;
        let start = self.at;
        let key = self.at.name("a resource's name")?;
        self.at.expect(">")?;
        if &*key == "__elided__" {
            let advice = "print the program again without a limit on the size of constants, or use its bytecode";
            return Err(start.fault(invalid!("this constant was elided when the program was printed: {advice}")));
        }
        let shape = self.constant_type()?;
        if self.resources.is_none() {
            self.resources = Some(self.look_ahead_for_resources()?);
        }
        let resource = self.resources.as_mut().and_then(|resources| resources.get_mut(&*key));
        let resource =
            resource.ok_or_else(|| start.fault(invalid!("the program has no data for the resource `{key}`")))?;
        if let Some(literal) = resource.decoded.as_ref().filter(|literal| *literal.shape() == shape) {
            return Ok(literal.clone());
        }
        let fault = |error: Error| start.fault(error.context(format_args!("resource `{key}`")));
        self.budget.spend(resource.hex.len()).map_err(fault)?;
        // A blob starts with its alignment.
        let bytes = numbers::hex_bytes(resource.hex, size_of::<u32>()).map_err(fault)?;
        Ok(resource.decoded.insert(dense::from_raw(&shape, bytes).map_err(fault)?).clone())
    }

    fn look_ahead_for_resources(&mut self) -> Located<Resources<'a>> {
        let resume = self.at;
        loop {
            self.at.skip_to([b'{', b'"']);
            if self.at.at_end() || self.at.rest().starts_with(b"{-#") {
                break;
            } else if !self.at.eat("{") {
                self.at.raw_string()?;
            }
        }
        let resources = if self.at.at_end() { Resources::default() } else { self.resource_section()? };
        self.at = resume;
        Ok(resources)
    }

    pub(super) fn resource_section(&mut self) -> Located<Resources<'a>> {
        let mut resources = Resources::default();
        self.each("{-#", "#-}", |parser| {
            parser.resource_key()?;
            parser.each("{", "}", |parser| {
                if parser.resource_key()? != "builtin" {
                    return parser.at.skip_group();
                }
                parser.each("{", "}", |parser| {
                    resources.insert(parser.resource_key()?, Resource { hex: parser.at.raw_string()?, decoded: None });
                    Ok(())
                })
            })
        })?;
        Ok(resources)
    }

    fn resource_key(&mut self) -> Located<String> {
        let key = self.at.name("a name")?.into_owned();
        self.at.expect(":").map(|()| key)
    }
}

/// The bytes of all elements, or of one for a splat, up to the closing `>`.
fn all_elements(at: &mut Cursor, shape: &Shape) -> Located<Vec<u8>> {
    // Nothing is reserved: the shape may claim more than the text holds.
    let mut bytes = Vec::new();
    match at.peek() {
        b'>' if shape.element_count() == 0 => {}
        b'[' => rows(at, shape, 0, &mut bytes)?,
        _ => element(at, shape.element(), &mut bytes)?,
    }
    at.expect(">").map(|()| bytes)
}

fn rows(at: &mut Cursor, shape: &Shape, dimension: usize, bytes: &mut Vec<u8>) -> Located<()> {
    let Some(&size) = shape.dims().get(dimension) else {
        return element(at, shape.element(), bytes);
    };
    let start = *at;
    at.expect("[")?;
    let mut count = 0;
    while !at.eat("]") {
        if count > 0 && !at.eat(",") {
            return Err(at.expected("`,` or `]`"));
        }
        rows(at, shape, dimension + 1, bytes)?;
        count += 1;
    }
    if count != size {
        return Err(
            start.fault(invalid!("dimension {dimension} of {shape} has {size} elements, but this list has {count}"))
        );
    }
    Ok(())
}

fn element(at: &mut Cursor, element: ElementType, bytes: &mut Vec<u8>) -> Located<()> {
    if !element.is_complex() {
        return real_element(at, element, bytes);
    }
    at.expect("(")?;
    real_element(at, element.real(), bytes)?;
    at.expect(",")?;
    real_element(at, element.real(), bytes)?;
    at.expect(")")
}

fn real_element(at: &mut Cursor, element: ElementType, bytes: &mut Vec<u8>) -> Located<()> {
    let start = *at;
    let bits = match element {
        ElementType::Pred if at.eat_word("true") => 1,
        ElementType::Pred if at.eat_word("false") => 0,
        _ => numbers::element_bits(at.number()?, element).map_err(|error| start.fault(error))?,
    };
    bytes.extend_from_slice(&bits.to_le_bytes()[..element.host_bytes()]);
    Ok(())
}
