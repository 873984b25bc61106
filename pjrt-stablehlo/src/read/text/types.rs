//! Types.

use super::Parser;
use crate::fault::{Located, invalid};
use crate::read::syntax::Signature;
use crate::read::types::{Element, Extent, TypeId};

impl Parser<'_> {
    pub(super) fn value_type(&mut self) -> Located<TypeId> {
        let rest = self.at.rest();
        if !rest.starts_with(b"tensor<") {
            return self.uncached_type();
        }
        let spelling = &rest[..rest.len().min(self.at.span(7, |byte| byte != b'>' && byte != b'\n') + 1)];
        if let Some(&id) = self.spellings.get(spelling) {
            self.at.advance(spelling.len());
            return Ok(id);
        }
        let id = self.uncached_type()?;
        // With brackets or a comment inside, the type does not end at the first `>`.
        if spelling.ends_with(b">") && !spelling[7..].iter().any(|byte| b"</,!".contains(byte)) {
            self.spellings.insert(spelling, id);
        }
        Ok(id)
    }

    fn uncached_type(&mut self) -> Located<TypeId> {
        let start = self.at;
        if self.at.eat_word("tensor") {
            self.tensor_type()
        } else if self.at.eat_word("tuple") {
            let parts = self.nested(|parser| parser.list("<", ">", Self::value_type))?;
            self.program.types.tuple(&parts).map_err(|error| start.fault(error))
        } else if self.at.eat_word("memref") {
            self.at.skip_group().map(|()| self.program.types.buffer())
        } else {
            self.dialect_type()
        }
    }

    fn dialect_type(&mut self) -> Located<TypeId> {
        let start = self.at;
        let name = self.at.prefixed(b'!', "a tensor, token or tuple type")?;
        if !name.contains('.') {
            return self.type_aliases.get(name).copied().ok_or_else(|| start.fault(invalid!("{name} is not defined")));
        }
        if name == "!stablehlo.token" {
            return Ok(self.program.types.token());
        }
        if name == "!stablehlo.future" {
            let parts = self.nested(|parser| parser.list("<", ">", Self::value_type))?;
            return Ok(self.program.types.future(&parts));
        }
        if self.at.peek() == b'<' {
            self.at.skip_group()?;
        }
        Ok(match name {
            "!quant.uniform" => self.program.types.unsupported("quantized types", Element::Quantized.to_string()),
            _ => self.program.types.unsupported("types of other dialects", name.to_owned()),
        })
    }

    fn tensor_type(&mut self) -> Located<TypeId> {
        let start = self.at;
        self.at.expect("<")?;
        if self.at.eat("*") {
            self.at.expect("x")?;
            let element = self.element_type()?;
            return self.at.expect(">").map(|()| self.program.types.unranked(&element));
        }
        let mut dims = Vec::new();
        while matches!(self.at.peek(), b'0'..=b'9' | b'?') {
            dims.push(self.extent()?);
            self.at.expect("x")?;
        }
        let element = self.element_type()?;
        let mut bounds = None;
        if self.at.eat(",") {
            bounds = self.bounds()?;
            if bounds.is_none() {
                self.nested(Self::attribute)?;
                return self.at.expect(">").map(|()| self.program.types.encoded_tensor());
            }
        }
        self.at.expect(">")?;
        self.program.types.tensor(&dims, &element, bounds.as_deref()).map_err(|error| start.fault(error))
    }

    fn extent(&mut self) -> Located<Extent> {
        if self.at.eat("?") { Ok(None) } else { self.at.size().map(Some) }
    }

    /// The bounds of a tensor's dynamic dimensions, if they are next.
    fn bounds(&mut self) -> Located<Option<Vec<Extent>>> {
        if self.at.eat_word("#stablehlo.bounds") {
            return self.list("<", ">", Self::extent).map(Some);
        }
        if !self.at.eat_word("#stablehlo.type_extensions") {
            return Ok(None);
        }
        self.at.expect("<")?;
        self.at.expect_key("bounds")?;
        let bounds = self.list("[", "]", Self::extent)?;
        self.at.expect(">").map(|()| Some(bounds))
    }

    pub(super) fn element_type(&mut self) -> Located<Element> {
        if self.at.peek() == b'!' {
            let start = self.at;
            let id = self.dialect_type()?;
            let name = self.program.types.entry(id).to_string();
            return match self.program.types.resolve(id) {
                Ok(_) => Err(start.fault(invalid!("a tensor cannot hold {name}"))),
                Err(_) if name.starts_with("!quant.") => Ok(Element::Quantized),
                Err(_) => Ok(Element::Other(name)),
            };
        }
        if !self.at.eat_word("complex") {
            return self.scalar_type();
        }
        self.at.expect("<")?;
        let (start, part) = (self.at, self.scalar_type()?);
        self.at.expect(">")?;
        Element::complex(&part).map_err(|error| start.fault(error))
    }

    fn scalar_type(&mut self) -> Located<Element> {
        let start = self.at;
        Element::named(self.at.word("an element type")?).ok_or_else(|| start.expected("an element type"))
    }

    /// One or more types with commas between them.
    pub(super) fn value_types(&mut self) -> Located<Vec<TypeId>> {
        let mut types = vec![self.value_type()?];
        while self.at.eat(",") {
            types.push(self.value_type()?);
        }
        Ok(types)
    }

    /// What follows `->`.
    pub(super) fn result_types(&mut self) -> Located<Vec<TypeId>> {
        if self.at.peek() == b'(' { self.list("(", ")", Self::value_type) } else { Ok(vec![self.value_type()?]) }
    }

    /// `(…) -> …`.
    pub(super) fn signature(&mut self) -> Located<Signature> {
        let parameters = self.list("(", ")", Self::value_type)?;
        self.at.expect("->")?;
        Ok(Signature { parameters, results: self.result_types()? })
    }
}
