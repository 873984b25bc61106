//! Attributes that the specification leaves open: those of modules, parameters, composites and custom calls.

use std::borrow::Cow;

use pjrt_core::Shape;

use super::Literal;
use crate::read::dense;

/// A value of any form.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// A name given without a value.
    Unit,
    /// `true` or `false`.
    Bool(bool),
    /// An integer of any width.
    Integer(i64),
    /// A float of any width.
    Float(f64),
    /// In a `backend_config`, a number that is neither an `i64` nor an `f64`, as a scalar. FFI handlers check its type.
    Number(Literal),
    /// A quoted string, which need not be UTF-8.
    String(Vec<u8>),
    /// `@name`.
    Symbol(String),
    /// `dense<…>`, and in a `backend_config` also `array<…>`.
    Dense(Literal),
    /// `[…]` or `array<…>`.
    Array(Vec<Attribute>),
    /// `{…}`.
    Dictionary(Attributes),
    /// A StableHLO attribute with named fields, such as `#stablehlo.channel_handle<handle = 1, type = 0>`.
    Record {
        /// What follows `#stablehlo.`.
        name: String,
        /// What is between the angle brackets.
        fields: Attributes,
    },
    /// A case of a StableHLO enumeration, such as `#stablehlo<precision HIGH>`.
    Enum {
        /// The enumeration.
        name: String,
        /// The case.
        case: String,
    },
    /// Anything else, as its text.
    Opaque(String),
}

impl Attribute {
    /// Whether the numbers within an attribute of this name keep their types.
    pub(crate) fn keeps_types(name: &str) -> bool {
        matches!(name, "backend_config" | "mhlo.backend_config")
    }

    /// A [`Number`](Self::Number) as an [`Integer`](Self::Integer) or a [`Float`](Self::Float), and any other as it is.
    pub fn widened(&self) -> Cow<'_, Self> {
        let Self::Number(literal) = self else { return Cow::Borrowed(self) };
        Cow::Owned(dense::scalar_attribute(literal.shape().element(), dense::little_endian(literal.stored_bytes())))
    }

    /// An integer of any type.
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(value) = *self.widened() { Some(value) } else { None }
    }

    /// The items of an array of integers, or of a `dense<…>` vector of them. A splat may have at most 64.
    pub fn as_integers(&self) -> Option<Vec<i64>> {
        match self {
            Self::Array(items) => items.iter().map(Self::as_integer).collect(),
            Self::Dense(literal) if literal.shape().rank() == 1 && literal.shape().element().is_integer() => {
                dense::integers(literal, literal.stored_bytes().len().max(Shape::MAX_RANK))
            }
            _ => None,
        }
    }

    pub(crate) fn integers(values: impl IntoIterator<Item = i64>) -> Self {
        Self::Array(values.into_iter().map(Self::Integer).collect())
    }

    pub(crate) fn record(name: &str, fields: Attributes) -> Self {
        Self::Record { name: name.to_owned(), fields }
    }

    /// The name of the mesh, if these are replica groups that are axes of a named one.
    pub(crate) fn replica_mesh(&self) -> Option<&str> {
        let Self::Record { fields, .. } = self else { return None };
        if let Self::Symbol(mesh) = fields.get("mesh")? { Some(mesh) } else { None }
    }

    pub(crate) fn case(name: &str, case: &str) -> Self {
        Self::Enum { name: name.to_owned(), case: case.to_owned() }
    }
}

/// Named attributes, in source order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(pub Vec<(String, Attribute)>);

impl Attributes {
    /// The attribute with this name.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Adds an attribute, whose name must be new.
    pub fn push(&mut self, name: &str, value: Attribute) {
        // Most ops that have attributes have one, and a long program holds them all at once.
        if self.0.capacity() == 0 {
            self.0.reserve_exact(1);
        }
        self.0.push((name.to_owned(), value));
    }

    /// Removes the attribute with this name.
    pub fn take(&mut self, name: &str) -> Option<Attribute> {
        let position = self.0.iter().position(|(key, _)| key == name)?;
        Some(self.0.remove(position).1)
    }
}
