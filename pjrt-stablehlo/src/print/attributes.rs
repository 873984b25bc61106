//! Attributes as text.

use std::fmt::{self, Display, Formatter, Write};

use pjrt_core::ElementType;

use super::literal::{Elements, Real};
use crate::ir::{Attribute, Attributes, Commas, INTEGER_LISTS};

/// The IR does not keep the widths of numbers, but MLIR insists on these.
const I32_NAMES: [&str; 7] = [
    "api_version",
    "exponent_bits",
    "mantissa_bits",
    "index",
    "mhlo.num_partitions",
    "mhlo.num_replicas",
    "tf.aliasing_output",
];
const INDEX_NAMES: [&str; 3] = ["operand_layouts", "result_layouts", "result_tilings"];

/// Bytes as a string literal.
pub(crate) struct Quoted<'a>(pub &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte.into()),
            _ => write!(f, "\\{byte:02X}"),
        })?;
        f.write_char('"')
    }
}

/// A name, in quotes unless it is an identifier.
struct Name<'a>(&'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let starts_well = self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if starts_well && self.0.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)) {
            f.write_str(self.0)
        } else {
            Quoted(self.0.as_bytes()).fmt(f)
        }
    }
}

pub(crate) struct Symbol<'a>(pub &'a str);

impl Display for Symbol<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", Name(self.0))
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("unit"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{} : f64", Real(ElementType::F64, value.to_bits())),
            Self::Number(literal) => write!(f, "{} : {}", Elements(literal), literal.shape().element()),
            Self::String(bytes) => Quoted(bytes).fmt(f),
            Self::Symbol(name) => Symbol(name).fmt(f),
            Self::Dense(literal) => literal.fmt(f),
            Self::Array(items) => write!(f, "[{}]", Commas(items.iter())),
            Self::Dictionary(entries) => entries.fmt(f),
            Self::Record { name, fields } => {
                let fields =
                    fields.0.iter().map(|(name, value)| fmt::from_fn(move |f| write!(f, "{} = {value}", Name(name))));
                write!(f, "#stablehlo.{name}<{}{}>", if name == "conv" { "raw " } else { "" }, Commas(fields))
            }
            Self::Enum { name, case } => write!(f, "#stablehlo<{name} {case}>"),
            Self::Opaque(text) => f.write_str(text),
        }
    }
}

impl Display for Attributes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", Commas(self.0.iter().map(|(name, value)| fmt::from_fn(move |f| entry(f, name, value)))))
    }
}

/// Within a `backend_config` a name says nothing about its value's type.
fn typed(f: &mut Formatter<'_>, value: &Attribute) -> fmt::Result {
    let Attribute::Dictionary(entries) = value else { return value.fmt(f) };
    f.write_char('{')?;
    for (position, (name, value)) in entries.0.iter().enumerate() {
        write!(f, "{}{} = ", if position > 0 { ", " } else { "" }, Name(name))?;
        typed(f, value)?;
    }
    f.write_char('}')
}

fn entry(f: &mut Formatter<'_>, name: &str, value: &Attribute) -> fmt::Result {
    Name(name).fmt(f)?;
    match value {
        Attribute::Unit => Ok(()),
        _ if Attribute::keeps_types(name) => write!(f, " = {}", fmt::from_fn(|f| typed(f, value))),
        &Attribute::Integer(value) if I32_NAMES.contains(&name) && i32::try_from(value).is_ok() => {
            write!(f, " = {value} : i32")
        }
        Attribute::Array(items) if INTEGER_LISTS.contains(&name) => match dense_array_element(name, items) {
            Some(element) if items.is_empty() => write!(f, " = array<{element}>"),
            Some(element) => write!(f, " = array<{element}: {}>", Commas(items.iter())),
            None => write!(f, " = {value}"),
        },
        _ if INDEX_NAMES.contains(&name) => write!(f, " = {}", fmt::from_fn(|f| with_index_elements(f, value))),
        _ => write!(f, " = {value}"),
    }
}

fn dense_array_element(name: &str, items: &[Attribute]) -> Option<ElementType> {
    if name == "window_reversal" {
        items.iter().all(|item| matches!(item, Attribute::Bool(_))).then_some(ElementType::Pred)
    } else {
        items.iter().all(|item| matches!(item, Attribute::Integer(_))).then_some(ElementType::S64)
    }
}

fn with_index_elements(f: &mut Formatter<'_>, value: &Attribute) -> fmt::Result {
    match value {
        Attribute::Array(items) => {
            write!(f, "[{}]", Commas(items.iter().map(|item| fmt::from_fn(move |f| with_index_elements(f, item)))))
        }
        Attribute::Dense(literal) if literal.shape().element() == ElementType::S64 && literal.shape().rank() == 1 => {
            write!(f, "dense<{}> : tensor<{}xindex>", Elements(literal), literal.shape().element_count())
        }
        _ => value.fmt(f),
    }
}
