//! The types of the `vhlo` and `builtin` dialects.

use std::rc::Rc;

use pjrt_core::Result;

use super::Decoder;
use super::bytes::Bytes;
use super::tables::Code::{self, Builtin, Foreign, Vhlo};
use crate::fault::invalid;
use crate::read::syntax::Signature;
use crate::read::types::{Element, Extent, TypeId};

#[derive(Clone)]
pub(super) enum Decoded {
    Value(TypeId),
    Element(Element),
    Function(Rc<Signature>),
}

/// The element types that are a code and nothing else, with their codes in `vhlo` and in `builtin`.
const ELEMENTS: [(&str, Option<u64>, Option<u64>); 33] = [
    ("i1", Some(0), None),
    ("i2", Some(31), None),
    ("i4", Some(10), None),
    ("i8", Some(11), None),
    ("i16", Some(12), None),
    ("i32", Some(13), None),
    ("i64", Some(14), None),
    ("ui2", Some(32), None),
    ("ui4", Some(15), None),
    ("ui8", Some(16), None),
    ("ui16", Some(17), None),
    ("ui32", Some(18), None),
    ("ui64", Some(19), None),
    ("index", Some(9), Some(1)),
    ("f4E2M1FN", Some(37), Some(29)),
    ("f6E2M3FN", Some(38), Some(30)),
    ("f6E3M2FN", Some(39), Some(31)),
    ("f8E3M4", Some(36), Some(28)),
    ("f8E4M3", Some(35), Some(23)),
    ("f8E4M3FN", Some(6), Some(24)),
    ("f8E4M3FNUZ", Some(27), Some(26)),
    ("f8E4M3B11FNUZ", Some(29), Some(27)),
    ("f8E5M2", Some(7), Some(22)),
    ("f8E5M2FNUZ", Some(28), Some(25)),
    ("f8E8M0FNU", Some(40), Some(32)),
    ("bf16", Some(2), Some(3)),
    ("f16", Some(3), Some(4)),
    ("tf32", Some(34), Some(21)),
    ("f32", Some(4), Some(5)),
    ("f64", Some(5), Some(6)),
    ("f80", None, Some(7)),
    ("f128", None, Some(8)),
    ("none", Some(33), Some(12)),
];

const BOUNDS_ATTRIBUTE: Code = Vhlo(18);
/// The size of a dimension that is not known.
const DYNAMIC: i64 = i64::MIN;

impl Decoder<'_, '_> {
    pub(super) fn any_type(&mut self, bytes: &mut Bytes) -> Result<Decoded> {
        let index = bytes.index(self.types.len(), "type")?;
        self.type_at(index)
    }

    pub(super) fn type_at(&mut self, index: usize) -> Result<Decoded> {
        if let Some(decoded) = &self.types[index] {
            return Ok(decoded.clone());
        }
        let decoded = self.nested(|decoder| decoder.decode_type(index))?;
        Ok(self.types[index].insert(decoded).clone())
    }

    pub(super) fn value_type(&mut self, bytes: &mut Bytes) -> Result<TypeId> {
        let decoded = self.any_type(bytes)?;
        self.as_value_type(decoded)
    }

    pub(super) fn as_value_type(&mut self, decoded: Decoded) -> Result<TypeId> {
        match decoded {
            Decoded::Value(id) => Ok(id),
            Decoded::Element(Element::Supported(element)) => Err(invalid!("a value cannot be a bare {element}")),
            Decoded::Element(other) => Ok(self.program.types.unsupported("values of this type", other.to_string())),
            Decoded::Function(_) => Err(invalid!("a value cannot be a function")),
        }
    }

    pub(super) fn element(&mut self, bytes: &mut Bytes) -> Result<Element> {
        match self.any_type(bytes)? {
            Decoded::Element(element) => Ok(element),
            _ => Err(bytes.corrupt("expected an element type")),
        }
    }

    fn value_types(&mut self, bytes: &mut Bytes) -> Result<Vec<TypeId>> {
        bytes.list(|bytes| self.value_type(bytes))
    }

    fn decode_type(&mut self, index: usize) -> Result<Decoded> {
        let (code, mut bytes) = self.tables.types[index].open()?;
        let bytes = &mut bytes;
        let id = match code {
            Vhlo(20) | Builtin(13) => self.tensor(bytes, None)?,
            Vhlo(21) | Builtin(14) => self.encoded_tensor(bytes)?,
            Vhlo(25) | Builtin(18) => self.element(bytes).map(|element| self.program.types.unranked(&element))?,
            Vhlo(23) | Builtin(15) => self.value_types(bytes).and_then(|parts| self.program.types.tuple(&parts))?,
            Vhlo(22) => self.program.types.token(),
            Vhlo(42) => self.value_types(bytes).map(|parts| self.program.types.future(&parts))?,
            Vhlo(41) | Builtin(10 | 11 | 16 | 17) => self.program.types.buffer(),
            Vhlo(8) | Builtin(2) => {
                let signature = Signature { parameters: self.value_types(bytes)?, results: self.value_types(bytes)? };
                return Ok(Decoded::Function(Rc::new(signature)));
            }
            Vhlo(24 | 30) => return Ok(Decoded::Element(Element::Quantized)),
            Vhlo(1) | Builtin(9) => return Element::complex(&self.element(bytes)?).map(Decoded::Element),
            // Shardy's ops take StableHLO's own token, whose code is 0.
            Foreign if self.tables.types[index].dialect == "stablehlo" && bytes.rest() == [1] => {
                self.program.types.token()
            }
            _ => {
                let name = self.element_name(index, code, bytes)?;
                return Ok(Decoded::Element(Element::named(&name).unwrap_or(Element::Other(name))));
            }
        };
        Ok(Decoded::Value(id))
    }

    fn element_name(&self, index: usize, code: Code, bytes: &mut Bytes) -> Result<String> {
        let has_code = |&&(_, vhlo, builtin): &&(&str, Option<u64>, Option<u64>)| {
            vhlo.map(Vhlo) == Some(code) || builtin.map(Builtin) == Some(code)
        };
        Ok(match (ELEMENTS.iter().find(has_code), code) {
            (Some((name, ..)), _) => (*name).to_owned(),
            (None, Builtin(0)) => {
                let width_and_sign = bytes.number()?;
                format!("{}{}", if width_and_sign & 3 == 2 { "ui" } else { "i" }, width_and_sign >> 2)
            }
            (None, Vhlo(code)) => format!("!vhlo.type_{code}"),
            // A name is copied at each use of the type.
            (None, _) => self.tables.types[index].text('!')?.chars().take(80).collect(),
        })
    }

    fn tensor(&mut self, bytes: &mut Bytes, bounds: Option<&[Extent]>) -> Result<TypeId> {
        let (dims, element) = (bytes.list(extent)?, self.element(bytes)?);
        self.program.types.tensor(&dims, &element, bounds)
    }

    fn encoded_tensor(&mut self, bytes: &mut Bytes) -> Result<TypeId> {
        match self.tables.attributes[self.tables.attribute_index(bytes)?].open()? {
            (BOUNDS_ATTRIBUTE, mut bounds) => self.tensor(bytes, Some(&bounds.list(extent)?)),
            _ => Ok(self.program.types.encoded_tensor()),
        }
    }
}

fn extent(bytes: &mut Bytes) -> Result<Extent> {
    match bytes.signed()? {
        DYNAMIC => Ok(None),
        size => usize::try_from(size).map(Some).map_err(|_| bytes.corrupt(format_args!("a dimension has size {size}"))),
    }
}
