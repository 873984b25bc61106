//! Attributes.

use pjrt_core::{ElementKind, ElementType, Result};

use super::{Parser, numbers};
use crate::fault::{Located, invalid};
use crate::ir::{Attribute, Attributes};
use crate::read::dense::{scalar_attribute, typed_array, typed_attribute};
use crate::read::syntax::check_distinct;
use crate::read::types::Element;

impl<'a> Parser<'a> {
    pub(super) fn attribute(&mut self) -> Located<Attribute> {
        match self.at.peek() {
            b'"' => self.at.string().map(Attribute::String),
            b'@' => self.symbol_reference(),
            b'0'..=b'9' | b'-' => self.typed_number(),
            b'[' => self.nested(|parser| parser.list("[", "]", Self::attribute)).map(Attribute::Array),
            b'{' => self.nested(|parser| parser.entries("{", "}")).map(Attribute::Dictionary),
            b'#' => self.nested(Self::dialect_attribute),
            _ => self.keyword_attribute(),
        }
    }

    /// Adds the entries of a dictionary to `attributes`, if one is next.
    pub(super) fn optional_dictionary(&mut self, attributes: &mut Attributes) -> Located<()> {
        if self.at.peek() != b'{' {
            return Ok(());
        }
        let start = self.at;
        self.each("{", "}", |parser| parser.entry().map(|entry| attributes.0.push(entry)))?;
        check_distinct(attributes).map_err(|error| start.fault(error))
    }

    /// `attributes {…}`, if that is next.
    pub(super) fn keyword_dictionary(&mut self) -> Located<Attributes> {
        if self.at.eat_word("attributes") { self.entries("{", "}") } else { Ok(Attributes::default()) }
    }

    pub(super) fn entries(&mut self, open: &str, close: &str) -> Located<Attributes> {
        let start = self.at;
        let attributes = Attributes(self.list(open, close, Self::entry)?);
        check_distinct(&attributes).map_err(|error| start.fault(error))?;
        Ok(attributes)
    }

    pub(super) fn entry(&mut self) -> Located<(String, Attribute)> {
        let name = self.at.name("an attribute's name")?.into_owned();
        let outer = self.keeps_types;
        self.keeps_types |= Attribute::keeps_types(&name);
        let value = if self.at.eat("=") { self.attribute() } else { Ok(Attribute::Unit) };
        self.keeps_types = outer;
        Ok((name, value?))
    }

    fn symbol_reference(&mut self) -> Located<Attribute> {
        let start = self.at;
        let symbol = self.at.symbol()?;
        if self.at.peek() != b':' || !self.at.rest().starts_with(b"::") {
            return Ok(Attribute::Symbol(symbol));
        }
        while self.at.eat("::") {
            self.at.symbol()?;
        }
        Ok(Attribute::Opaque(self.at.since(&start).to_owned()))
    }

    fn typed_number(&mut self) -> Located<Attribute> {
        let start = self.at;
        let token = self.at.number()?;
        let value = match if self.at.eat(":") { Some(self.element_type()?) } else { None } {
            None => untyped(token),
            Some(Element::Supported(element)) if self.keeps_types => {
                real_bits(token, element).and_then(|bits| typed_attribute(element, bits))
            }
            Some(Element::Supported(element)) => typed(token, element),
            Some(_) => Ok(Attribute::Opaque(self.at.since(&start).to_owned())),
        };
        value.map_err(|error| start.fault(error))
    }

    /// A number that no type follows, even if a colon does.
    pub(super) fn untyped_number(&mut self) -> Located<Attribute> {
        let start = self.at;
        untyped(self.at.number()?).map_err(|error| start.fault(error))
    }

    pub(super) fn integer(&mut self) -> Located<i64> {
        let start = self.at;
        let value = numbers::integer(self.at.number()?).and_then(|value| i64::try_from(value).ok());
        value.ok_or_else(|| start.expected("a 64-bit integer"))
    }

    pub(super) fn integers(&mut self) -> Located<Attribute> {
        self.list("[", "]", |parser| parser.integer().map(Attribute::Integer)).map(Attribute::Array)
    }

    pub(super) fn boolean(&mut self) -> Option<Attribute> {
        let value = self.at.eat_word("true");
        (value || self.at.eat_word("false")).then_some(Attribute::Bool(value))
    }

    fn keyword_attribute(&mut self) -> Located<Attribute> {
        if self.at.eat_word("dense") {
            self.dense().map(Attribute::Dense)
        } else if self.at.eat_word("dense_resource") {
            self.dense_resource().map(Attribute::Dense)
        } else if self.at.eat_word("array") {
            self.dense_array()
        } else if self.at.eat_word("unit") {
            Ok(Attribute::Unit)
        } else {
            self.boolean().map_or_else(|| self.opaque(), Ok)
        }
    }

    /// `<i64: 1, 2>`.
    fn dense_array(&mut self) -> Located<Attribute> {
        self.at.expect("<")?;
        let start = self.at;
        let Element::Supported(element) = self.element_type()? else {
            return Err(start.expected("an array's element type"));
        };
        let item = |parser: &mut Self| match (element == ElementType::Pred).then(|| parser.boolean()).flatten() {
            Some(value) => Ok(u64::from(value == Attribute::Bool(true))),
            None => {
                let start = parser.at;
                real_bits(parser.at.number()?, element).map_err(|error| start.fault(error))
            }
        };
        let items = if self.at.eat(">") { Vec::new() } else { self.list(":", ">", item)? };
        if self.keeps_types {
            return typed_array(element, &items).map_err(|error| start.fault(error));
        }
        Ok(Attribute::Array(items.into_iter().map(|bits| scalar_attribute(element, bits)).collect()))
    }

    /// A type, a location, or another of MLIR's own attributes that mean nothing to StableHLO.
    fn opaque(&mut self) -> Located<Attribute> {
        let start = self.at;
        match self.at.peek() {
            b'(' => drop(self.nested(Self::signature)?),
            b'!' => drop(self.value_type()?),
            _ => match self.at.word("an attribute")? {
                "loc" | "tensor" | "tuple" | "complex" | "memref" | "vector" | "affine_map" | "strided" => {
                    self.at.skip_group()?;
                }
                word if word == "none" || Element::named(word).is_some() => {}
                _ => return Err(start.expected("an attribute")),
            },
        }
        Ok(Attribute::Opaque(self.at.since(&start).to_owned()))
    }

    fn dialect_attribute(&mut self) -> Located<Attribute> {
        let start = self.at;
        let name = self.at.prefixed(b'#', "an attribute")?;
        match name.strip_prefix("#stablehlo") {
            Some("") => self.enumeration(),
            None if name == "#chlo" => self.enumeration(),
            None if name == "#chlo.ragged_dot" => {
                self.record_fields().map(|fields| Attribute::record("ragged_dot", fields))
            }
            Some(".conv") => self.convolution_attribute(),
            Some(
                record @ (".dot"
                | ".dot_algorithm"
                | ".gather"
                | ".scatter"
                | ".channel_handle"
                | ".output_operand_alias"
                | ".result_accuracy"
                | ".replica_group_mesh_axes"),
            ) => self.record_fields().map(|fields| Attribute::record(&record[1..], fields)),
            _ if self.at.peek() == b'<' => {
                self.at.skip_group().map(|()| Attribute::Opaque(self.at.since(&start).to_owned()))
            }
            _ if name.contains('.') => Ok(Attribute::Opaque(name.to_owned())),
            _ => {
                let value =
                    self.attribute_aliases.get(name).ok_or_else(|| start.fault(invalid!("{name} is not defined")))?;
                self.attribute_at(*value)
            }
        }
    }

    /// `<a = 1, b = 2>`, where a last comma is allowed.
    pub(super) fn record_fields(&mut self) -> Located<Attributes> {
        self.at.expect("<")?;
        self.fields_to_close()
    }

    pub(super) fn fields_to_close(&mut self) -> Located<Attributes> {
        let start = self.at;
        let mut fields = Attributes::default();
        while self.at.peek() != b'>' {
            fields.0.push(self.entry()?);
            if !self.at.eat(",") {
                break;
            }
        }
        self.at.expect(">")?;
        check_distinct(&fields).map_err(|error| start.fault(error))?;
        Ok(fields)
    }

    fn enumeration(&mut self) -> Located<Attribute> {
        self.at.expect("<")?;
        let value = Attribute::case(self.at.word("an enumeration")?, self.at.word("a case")?);
        self.at.expect(">").map(|()| value)
    }

    fn attribute_at(&mut self, value: super::Cursor<'a>) -> Located<Attribute> {
        let resume = std::mem::replace(&mut self.at, value);
        let attribute = self.attribute()?;
        self.budget.spend(value.rest().len() - self.at.rest().len()).map_err(|error| resume.fault(error))?;
        self.at = resume;
        Ok(attribute)
    }
}

fn untyped(token: &str) -> Result<Attribute> {
    let is_float = !token.contains('x') && token.contains(['.', 'e', 'E']);
    typed(token, if is_float { ElementType::F64 } else { ElementType::S64 })
}

fn typed(token: &str, element: ElementType) -> Result<Attribute> {
    Ok(scalar_attribute(element, real_bits(token, element)?))
}

fn real_bits(token: &str, element: ElementType) -> Result<u64> {
    if element.kind() == ElementKind::Complex {
        return Err(invalid!("a single number cannot be of type {element}"));
    }
    numbers::element_bits(token, element)
}
