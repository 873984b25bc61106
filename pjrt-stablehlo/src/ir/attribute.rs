//! Attributes that the specification leaves open: those of modules, parameters, composites and custom calls.

use super::Literal;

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
    /// A quoted string, which need not be UTF-8.
    String(Vec<u8>),
    /// `@name`.
    Symbol(String),
    /// `dense<…>`.
    Dense(Literal),
    /// `[…]` or `array<…>`.
    Array(Vec<Attribute>),
    /// `{…}`.
    Dictionary(Attributes),
    /// Anything else, as its text.
    Opaque(String),
}

/// Named attributes, in source order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(pub Vec<(String, Attribute)>);

impl Attributes {
    /// The attribute with this name.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }
}
