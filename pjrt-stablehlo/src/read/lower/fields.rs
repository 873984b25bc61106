//! Typed access to an op's attributes, with errors that name the attribute.

use pjrt_core::{Error, Result, Shape};

use crate::fault::{ensure, invalid};
use crate::ir::{Attribute, Attributes, Commas, Literal};
use crate::limits::MAX_CONSTANT_BYTES;
use crate::read::dense;

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Attributes);

pub(super) fn missing(name: &str) -> Error {
    invalid!("the attribute `{name}` is missing")
}

pub(super) fn non_negative(name: &str, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid!("`{name}` cannot be negative, but has {value}"))
}

pub(super) fn all_non_negative(name: &str, values: Vec<i64>) -> Result<Vec<usize>> {
    values.into_iter().map(|value| non_negative(name, value)).collect()
}

impl<'a> Fields<'a> {
    /// The attribute, if present, as `convert` sees it. `what` describes those that it accepts.
    fn optional<T>(
        self,
        name: &str,
        what: &str,
        convert: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        self.0.get(name).map(|value| convert(value).ok_or_else(|| invalid!("`{name}` must be {what}"))).transpose()
    }

    pub fn optional_integer(self, name: &str) -> Result<Option<i64>> {
        self.optional(
            name,
            "an integer",
            |value| if let &Attribute::Integer(value) = value { Some(value) } else { None },
        )
    }

    pub fn size(self, name: &str) -> Result<usize> {
        non_negative(name, self.optional_integer(name)?.ok_or_else(|| missing(name))?)
    }

    pub fn size_or(self, name: &str, default: usize) -> Result<usize> {
        self.optional_integer(name)?.map_or(Ok(default), |value| non_negative(name, value))
    }

    pub fn optional_float(self, name: &str) -> Result<Option<f64>> {
        self.optional(name, "a floating-point number", |value| match *value {
            Attribute::Float(value) if !value.is_nan() => Some(value),
            _ => None,
        })
    }

    pub fn optional_flag(self, name: &str) -> Result<Option<bool>> {
        self.optional(name, "true or false", |value| match *value {
            Attribute::Bool(value) => Some(value),
            Attribute::Unit => Some(true),
            _ => None,
        })
    }

    /// A flag that is false unless given.
    pub fn flag(self, name: &str) -> Result<bool> {
        Ok(self.optional_flag(name)?.unwrap_or(false))
    }

    /// Older programs write these as `dense<…>`.
    pub fn optional_integers(self, name: &str) -> Result<Option<Vec<i64>>> {
        let item = |item: &Attribute| match *item {
            Attribute::Integer(value) => Some(value),
            Attribute::Bool(value) => Some(value.into()),
            _ => None,
        };
        self.optional(name, "a list of at most 64 integers", |value| match value {
            Attribute::Array(items) if items.len() <= Shape::MAX_RANK => items.iter().map(item).collect(),
            Attribute::Dense(literal) if literal.shape().rank() <= 1 => dense::integers(literal, Shape::MAX_RANK),
            _ => None,
        })
    }

    pub fn integers(self, name: &str) -> Result<Vec<i64>> {
        self.optional_integers(name)?.ok_or_else(|| missing(name))
    }

    pub fn sizes(self, name: &str) -> Result<Vec<usize>> {
        all_non_negative(name, self.integers(name)?)
    }

    pub fn sizes_or_empty(self, name: &str) -> Result<Vec<usize>> {
        all_non_negative(name, self.optional_integers(name)?.unwrap_or_default())
    }

    pub fn optional_literal(self, name: &str) -> Result<Option<&'a Literal>> {
        self.optional(
            name,
            "`dense<...>`",
            |value| if let Attribute::Dense(literal) = value { Some(literal) } else { None },
        )
    }

    pub fn literal(self, name: &str) -> Result<Literal> {
        let literal = self.optional_literal(name)?.ok_or_else(|| missing(name))?;
        let bytes = literal.shape().host_bytes() as u64;
        ensure!(bytes <= MAX_CONSTANT_BYTES, "a constant of {bytes} bytes is over the limit of 256 GiB");
        Ok(literal.clone())
    }

    pub fn text(self, name: &str) -> Result<&'a str> {
        let text = self.optional(name, "a UTF-8 string", |value| match value {
            Attribute::String(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        });
        text?.ok_or_else(|| missing(name))
    }

    pub fn symbol(self, name: &str) -> Result<String> {
        self.optional(name, "a symbol", as_symbol)?.ok_or_else(|| missing(name))
    }

    pub fn symbols(self, name: &str) -> Result<Vec<String>> {
        self.items(name)?
            .iter()
            .map(|item| as_symbol(item).ok_or_else(|| invalid!("`{name}` must hold symbols")))
            .collect()
    }

    /// The items of an array that is empty unless given.
    pub fn items(self, name: &str) -> Result<&'a [Attribute]> {
        let items = self.optional(name, "an array", |value| match value {
            Attribute::Array(items) => Some(&items[..]),
            _ => None,
        });
        Ok(items?.unwrap_or_default())
    }

    /// The fields of `#stablehlo.kind<…>`, all of which must be among `known`.
    pub fn record(self, name: &str, kind: &str, known: &[&str]) -> Result<Self> {
        match self.0.get(name).ok_or_else(|| missing(name))? {
            Attribute::Record { name: found, fields } if found == kind => {
                for (field, _) in &fields.0 {
                    ensure!(known.contains(&field.as_str()), "#stablehlo.{kind} has no field `{field}`");
                }
                Ok(Self(fields))
            }
            _ => Err(invalid!("`{name}` must be a #stablehlo.{kind}<...>")),
        }
    }

    pub fn case<T: Copy>(self, name: &str, cases: &[T], spelling: fn(T) -> &'static str) -> Result<T> {
        case_of(name, self.0.get(name).ok_or_else(|| missing(name))?, cases, spelling)
    }
}

fn as_symbol(value: &Attribute) -> Option<String> {
    if let Attribute::Symbol(symbol) = value { Some(symbol.clone()) } else { None }
}

pub(super) fn case_of<T: Copy>(
    name: &str,
    value: &Attribute,
    cases: &[T],
    spelling: fn(T) -> &'static str,
) -> Result<T> {
    let found = match value {
        Attribute::Enum { case, .. } => cases.iter().copied().find(|&candidate| spelling(candidate) == case),
        _ => None,
    };
    found.ok_or_else(|| invalid!("`{name}` must be one of {}", Commas(cases.iter().copied().map(spelling))))
}
