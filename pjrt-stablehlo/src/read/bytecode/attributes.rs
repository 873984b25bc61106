//! The attributes of the `vhlo` and `builtin` dialects.

use pjrt_core::{AlignedVec, ElementType, Error, Result};

use super::Decoder;
use super::bytes::Bytes;
use super::tables::Code::{Builtin, Foreign, Vhlo};
use super::types::Decoded;
use crate::ir::{Attribute, Attributes, Commas, Literal};
use crate::print::Quoted;
use crate::read::syntax::{Signature, check_distinct};
use crate::read::types::Element;
use crate::read::{dense, text};

/// VHLO's enumerations: the attribute's code, StableHLO's name for it, and the cases from 0.
const ENUMERATIONS: [(u64, &str, &[&str]); 7] = [
    (3, "comparison_direction", &["EQ", "NE", "GE", "GT", "LE", "LT"]),
    (4, "comparison_type", &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
    (7, "fft_type", &["FFT", "IFFT", "RFFT", "IRFFT"]),
    (11, "precision", &["DEFAULT", "HIGH", "HIGHEST"]),
    (12, "rng_algorithm", &["DEFAULT", "THREE_FRY", "PHILOX"]),
    (13, "rng_distribution", &["INVALID", "UNIFORM", "NORMAL"]),
    (16, "transpose", &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
];

/// The names of attributes, each with the index of its value.
pub(super) type Named<'a> = Vec<(&'a str, usize)>;

impl<'a> Decoder<'a, '_> {
    pub(super) fn attributes(&mut self, named: Named) -> Result<Attributes> {
        let mut attributes = Attributes(Vec::with_capacity(named.len()));
        for (name, index) in named {
            let outer = self.keeps_types;
            self.keeps_types |= Attribute::keeps_types(name);
            let value = self.attribute_at(index);
            self.keeps_types = outer;
            attributes.push(name, value?);
        }
        check_distinct(&attributes).map(|()| attributes)
    }

    /// The entries of an attribute that must be a dictionary.
    pub(super) fn dictionary(&mut self, index: usize) -> Result<Named<'a>> {
        let (code, mut bytes) = self.tables.attributes[index].open()?;
        if !matches!(code, Vhlo(6) | Builtin(1)) {
            return Err(bytes.corrupt("expected a dictionary"));
        }
        bytes.list(|bytes| Ok((self.name(bytes)?, self.tables.attribute_index(bytes)?)))
    }

    /// The contents of an attribute that must be a string.
    pub(super) fn string_at(&mut self, index: usize) -> Result<&'a [u8]> {
        let (code, mut bytes) = self.tables.attributes[index].open()?;
        if !matches!(code, Vhlo(14) | Builtin(2 | 3)) {
            return Err(bytes.corrupt("expected a string"));
        }
        let string = self.tables.string(&mut bytes)?;
        self.budget.spend(size_of::<String>() + string.len()).map(|()| string)
    }

    pub(super) fn name(&mut self, bytes: &mut Bytes) -> Result<&'a str> {
        let name = self.string_at(self.tables.attribute_index(bytes)?)?;
        str::from_utf8(name).map_err(|_| bytes.corrupt("a name is not UTF-8"))
    }

    /// An attribute that must be the type of a function.
    pub(super) fn signature_at(&mut self, index: usize) -> Result<Signature> {
        let (code, mut bytes) = self.tables.attributes[index].open()?;
        let decoded = matches!(code, Vhlo(17) | Builtin(6)).then(|| self.any_type(&mut bytes)).transpose()?;
        let Some(Decoded::Function(signature)) = decoded else { return Err(bytes.corrupt("expected a function type")) };
        self.budget.spend((signature.parameters.len() + signature.results.len()) * size_of::<Attributes>())?;
        Ok(Signature::clone(&signature))
    }

    fn attribute(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        self.attribute_at(self.tables.attribute_index(bytes)?)
    }

    pub(super) fn attribute_at(&mut self, index: usize) -> Result<Attribute> {
        self.budget.spend(size_of::<Attribute>())?;
        match self.tables.attributes[index].open()? {
            (Vhlo(1) | Builtin(0), mut bytes) => {
                self.nested(|decoder| bytes.list(|bytes| decoder.attribute(bytes))).map(Attribute::Array)
            }
            (Vhlo(6) | Builtin(1), _) => {
                let named = self.dictionary(index)?;
                self.nested(|decoder| decoder.attributes(named)).map(Attribute::Dictionary)
            }
            (Vhlo(code @ 21..=25), mut bytes) => self.nested(|decoder| decoder.mesh_attribute(code, &mut bytes)),
            _ => self.leaf_attribute(index),
        }
    }

    /// Not inlined, to keep its locals out of the frames of the recursion.
    #[inline(never)]
    fn leaf_attribute(&mut self, index: usize) -> Result<Attribute> {
        if let Some(sharding) = self.shardy_attribute(index)? {
            return Ok(sharding);
        }
        let entry = self.tables.attributes[index];
        let (code, mut bytes) = entry.open()?;
        let bytes = &mut bytes;
        Ok(match code {
            Vhlo(15) | Builtin(18) => Attribute::Dense(self.literal(index, bytes)?),
            Vhlo(14) | Builtin(2 | 3) => Attribute::String(self.string_at(index)?.to_vec()),
            Vhlo(8 | 9) | Builtin(8 | 9) => self.number(bytes)?,
            Vhlo(2) => Attribute::Bool(bytes.number()? != 0),
            // The version of a custom call's interface, which is a plain number in text.
            Vhlo(5) => Attribute::Integer(bytes.number()? as i64),
            Vhlo(10) => self.output_operand_alias(bytes)?,
            Vhlo(17) | Builtin(6) => text::attribute(&self.type_text(bytes)?),
            Vhlo(18) => Attribute::Opaque("#stablehlo.type_extensions".to_owned()),
            Vhlo(19) => accuracy_mode(bytes)?,
            Vhlo(20) => self.result_accuracy(bytes)?,
            Vhlo(code) => enumeration(code, bytes)?,
            Builtin(4) => Attribute::Symbol(self.name(bytes)?.to_owned()),
            Builtin(7) => Attribute::Unit,
            Builtin(17) => self.dense_array(bytes)?,
            Builtin(_) | Foreign => {
                self.budget.spend(bytes.rest().len())?;
                text::attribute(&entry.text('#')?)
            }
        })
    }

    fn literal(&mut self, index: usize, bytes: &mut Bytes) -> Result<Literal> {
        if let Some(literal) = self.literals.get(&index) {
            return Ok(literal.clone());
        }
        let id = self.value_type(bytes)?;
        let literal = dense::from_raw(self.program.types.array(id)?, AlignedVec::from_slice(bytes.blob()?.rest()))?;
        self.literals.insert(index, literal.clone());
        Ok(literal)
    }

    fn real_element(&mut self, bytes: &mut Bytes) -> Result<ElementType> {
        match self.element(bytes)? {
            Element::Supported(element) if !element.is_complex() => Ok(element),
            other => Err(Error::unimplemented(format!("attributes of type {other} are not supported"))),
        }
    }

    fn number(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        let element = self.real_element(bytes)?;
        let bits = bytes.bits(element.bits())?;
        if self.keeps_types {
            dense::typed_attribute(element, bits)
        } else {
            Ok(dense::scalar_attribute(element, bits))
        }
    }

    fn dense_array(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        let (element, count) = (self.real_element(bytes)?, bytes.count()?);
        let contents = bytes.blob()?.rest();
        if contents.len() != count * element.host_bytes() {
            return Err(bytes.corrupt("an array is not as long as declared"));
        }
        self.budget.spend(count * size_of::<Attribute>())?;
        let bits = |item| dense::little_endian(item) & u64::MAX >> (64 - element.bits());
        let items = contents.chunks(element.host_bytes()).map(bits);
        if self.keeps_types {
            return dense::typed_array(element, &items.collect::<Vec<_>>());
        }
        Ok(Attribute::Array(items.map(|bits| dense::scalar_attribute(element, bits)).collect()))
    }

    fn type_text(&mut self, bytes: &mut Bytes) -> Result<String> {
        let text = match self.any_type(bytes)? {
            Decoded::Value(id) => self.program.types.entry(id).to_string(),
            Decoded::Element(element) => element.to_string(),
            Decoded::Function(signature) => {
                self.budget.spend(signature.parameters.len() + signature.results.len())?;
                let mut list = |ids: &[_]| -> Result<String> {
                    let texts = ids.iter().map(|&id| {
                        let text = self.program.types.entry(id).to_string();
                        self.budget.spend(text.len()).map(|()| text)
                    });
                    Ok(texts.collect::<Result<Vec<_>>>()?.join(", "))
                };
                format!("({}) -> ({})", list(&signature.parameters)?, list(&signature.results)?)
            }
        };
        self.budget.spend(text.len()).map(|()| text)
    }

    fn output_operand_alias(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        self.budget.spend((bytes.rest().len() + 3) * size_of::<Attribute>())?;
        let mut fields = Attributes::default();
        fields.push("output_tuple_indices", Attribute::integers(bytes.list(Bytes::signed)?));
        fields.push("operand_index", Attribute::Integer(bytes.signed()?));
        fields.push("operand_tuple_indices", Attribute::integers(bytes.list(Bytes::signed)?));
        Ok(Attribute::record("output_operand_alias", fields))
    }

    fn result_accuracy(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        self.budget.spend(4 * size_of::<Attribute>())?;
        let mut fields = Attributes::default();
        fields.push("atol", Attribute::Float(f64::from_bits(bytes.bits(64)?)));
        fields.push("rtol", Attribute::Float(f64::from_bits(bytes.bits(64)?)));
        fields.push("ulps", Attribute::Integer(bytes.signed()?));
        let (Vhlo(19), mut mode) = self.tables.attributes[self.tables.attribute_index(bytes)?].open()? else {
            return Err(bytes.corrupt("expected the mode of an accuracy"));
        };
        fields.push("mode", accuracy_mode(&mut mode)?);
        Ok(Attribute::record("result_accuracy", fields))
    }

    /// Replica groups that are given as axes of a mesh, and their parts, which are kept as their text.
    #[inline(never)]
    fn mesh_attribute(&mut self, code: u64, bytes: &mut Bytes) -> Result<Attribute> {
        let text = match code {
            21 => format!("#stablehlo.sub_axis_info<({}){}>", bytes.signed()?, bytes.signed()?),
            22 => {
                let name = Quoted(self.name(bytes)?.as_bytes());
                let part = if bytes.number()? == 0 { None } else { Some(self.attribute(bytes)?) };
                let part = part.map(|part| format!(", sub_axis_info = {}", inside_brackets(&part))).unwrap_or_default();
                format!("#stablehlo.axis_ref<name = {name}{part}>")
            }
            23 => {
                let mut fields = Attributes::default();
                fields.push("mesh", super::vhlo::as_symbol(self.attribute(bytes)?));
                fields.push("axes", self.attribute(bytes)?);
                return Ok(Attribute::record("replica_group_mesh_axes", fields));
            }
            24 => {
                let (name, size) = (Quoted(self.name(bytes)?.as_bytes()), bytes.signed()?);
                format!("#stablehlo.mesh_axis<name = {name}, size = {size}>")
            }
            _ => {
                let Attribute::Array(axes) = self.attribute(bytes)? else { return Err(bytes.corrupt("expected axes")) };
                let devices = self.tables.optional_attribute_index(bytes)?.map(|index| self.attribute_at(index));
                let devices = devices.transpose()?.map(|ids| format!(", device_ids={ids}")).unwrap_or_default();
                format!(
                    "#stablehlo.mesh<axes=[{}]{devices}>",
                    Commas(axes.iter().map(|axis| format!("<{}>", inside_brackets(axis))))
                )
            }
        };
        self.budget.spend(text.len()).map(|()| text::attribute(&text))
    }
}

/// How an attribute is written as a part of another.
fn inside_brackets(part: &Attribute) -> &str {
    let Attribute::Opaque(text) = part else { return "" };
    text.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>')).unwrap_or_default()
}

fn accuracy_mode(bytes: &mut Bytes) -> Result<Attribute> {
    const MODES: [&str; 3] = ["DEFAULT", "HIGHEST", "TOLERANCE"];
    let mode = MODES[bytes.index(MODES.len(), "mode of an accuracy")?];
    Ok(Attribute::Opaque(format!("#stablehlo.result_accuracy_mode<{mode}>")))
}

fn enumeration(code: u64, bytes: &mut Bytes) -> Result<Attribute> {
    let Some((_, name, cases)) = ENUMERATIONS.iter().find(|(known, ..)| *known == code) else {
        return Err(Error::unimplemented(format!("VHLO's attribute {code} is not supported: it may be too new")));
    };
    Ok(Attribute::case(name, cases[bytes.index(cases.len(), name)?]))
}
