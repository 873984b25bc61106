//! The names and types of the options that XLA takes as `env_option_overrides`, and their values.

use std::fmt;

use pjrt_core::{Error, Result};
use prost::{Message, Oneof};

const TABLE: &str = include_str!("xla_options.txt");

/// `OptionOverrideProto`.
#[derive(PartialEq, Message)]
pub(super) struct Override {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4")]
    pub value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Flag(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(double, tag = "4")]
    Float(f64),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Int(int) => int.fmt(f),
            Self::Float(float) => float.fmt(f),
        }
    }
}

/// The table's paragraph for one type.
struct Type {
    name: &'static str,
    /// Its options and enumerators.
    words: &'static str,
}

impl Type {
    fn of(option: &str) -> Option<Self> {
        let name = option.strip_prefix("xla_").filter(|name| !is_enumerator(name))?;
        let paragraphs = TABLE.split("\n\n").filter(|paragraph| !paragraph.starts_with('#'));
        let mut types = paragraphs.filter_map(|text| text.split_once(' ')).map(|(name, words)| Self { name, words });
        types.find(|known| known.lists(name))
    }

    fn lists(&self, word: &str) -> bool {
        self.words.split_whitespace().any(|listed| listed == word)
    }

    /// As in XLA, any value may be given as text, but no number stands for a switch, nor an integer for a float.
    fn takes(&self, value: &Value) -> bool {
        let names_a_value = |text: &str| (is_enumerator(text) && self.lists(text)) || text.parse::<i32>().is_ok();
        match (self.name, value) {
            ("bool", Value::Flag(_)) | ("int64" | "enum" | "enums", Value::Int(_)) => true,
            ("float", Value::Float(_)) | ("string", Value::Text(_)) => true,
            ("bool", Value::Text(text)) => text == "True" || text == "False",
            ("int32", Value::Int(int)) => i32::try_from(*int).is_ok(),
            ("int32", Value::Text(text)) => text.parse::<i32>().is_ok(),
            ("int64", Value::Text(text)) => text.parse::<i64>().is_ok(),
            ("float", Value::Text(text)) => text.parse::<f64>().is_ok(),
            ("enum", Value::Text(text)) => names_a_value(text),
            ("enums", Value::Text(text)) => text.split_terminator(',').all(names_a_value),
            _ => false,
        }
    }
}

fn is_enumerator(word: &str) -> bool {
    word.starts_with(|letter: char| letter.is_ascii_uppercase())
}

/// Rejects what XLA rejects, in the words by which programs recognise its errors.
pub(super) fn check(option: &str, value: &Value) -> Result<()> {
    let Some(known) = Type::of(option) else {
        return Err(Error::invalid_argument(format!("No such compile option: '{option}'")));
    };
    if known.takes(value) {
        return Ok(());
    }
    let name = if known.name == "enums" { "enum" } else { known.name };
    Err(Error::invalid_argument(format!("While setting option {option}, '{value}' is not a valid {name} value.")))
}

/// A setting as XLA takes it, which is as text unless it is one of its switches.
pub(super) fn typed(option: &str, text: &str) -> Value {
    let is_switch = Type::of(option).is_some_and(|known| known.name == "bool");
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" if is_switch => Value::Flag(true),
        "0" | "false" | "off" | "no" if is_switch => Value::Flag(false),
        _ => Value::Text(text.to_owned()),
    }
}
