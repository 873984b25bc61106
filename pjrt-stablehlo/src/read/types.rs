//! The types that a program mentions, each stored once, including those that the IR cannot hold.
//!
//! An unsupported type is not an error until lowering, so a program that is also malformed is reported as such.

use std::fmt;

use pjrt_core::{ElementType, Error, Result, Shape};
use rustc_hash::FxHashMap;

use crate::fault::ensure;
use crate::ir::{Commas, Type};
use crate::limits;

/// Equal types have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TypeId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Entry {
    Supported(Type),
    /// `feature` is a plural, such as "dynamic shapes".
    Unsupported {
        feature: &'static str,
        text: String,
    },
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Supported(value_type) => value_type.fmt(f),
            Self::Unsupported { text, .. } => f.write_str(text),
        }
    }
}

/// What a tensor holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Element {
    Supported(ElementType),
    Quantized,
    Other(String),
}

impl Element {
    /// The element type with this name in MLIR, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(&element) = ElementType::ALL.iter().find(|element| element.name() == name) {
            return (element != ElementType::Token).then_some(Self::Supported(element));
        }
        // Shapes are computed in `index`, which is 64 bits wide wherever we run.
        if name == "index" {
            return Some(Self::Supported(ElementType::S64));
        }
        let width = ["i", "ui", "si"].iter().find_map(|prefix| name.strip_prefix(prefix));
        let is_integer = width.is_some_and(|width| width.parse::<u16>().is_ok());
        let is_float = matches!(name, "tf32" | "f80" | "f128" | "f8E5M3FNU");
        (is_integer || is_float).then(|| Self::Other(name.to_owned()))
    }

    pub fn complex(part: &Self) -> Result<Self> {
        let may_be_float = match part {
            Self::Supported(element) => element.is_float(),
            Self::Quantized => false,
            // A type that is too new to have a name may be a float.
            Self::Other(name) => name.starts_with(['f', 't', '!']),
        };
        ensure!(may_be_float, "the parts of a complex number must be floats, but are {part}");
        Ok(match part {
            Self::Supported(ElementType::F32) => Self::Supported(ElementType::C64),
            Self::Supported(ElementType::F64) => Self::Supported(ElementType::C128),
            _ => Self::Other(format!("complex<{part}>")),
        })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Supported(element) => element.fmt(f),
            Self::Quantized => f.write_str("!quant.uniform<...>"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// The size of a dimension or its bound, if known.
pub(super) type Extent = Option<usize>;

#[derive(Default)]
pub(super) struct Types {
    pub entries: Vec<Entry>,
    ids: FxHashMap<Entry, TypeId>,
    tuple_parts: limits::TupleParts,
}

impl Types {
    pub fn entry(&self, id: TypeId) -> &Entry {
        &self.entries[id.0 as usize]
    }

    pub fn resolve(&self, id: TypeId) -> Result<&Type> {
        match self.entry(id) {
            Entry::Supported(value_type) => Ok(value_type),
            Entry::Unsupported { feature, text } => {
                Err(Error::unimplemented(format!("{feature} are not supported: {text}")))
            }
        }
    }

    /// The type of a constant.
    pub fn array(&self, id: TypeId) -> Result<&Shape> {
        let shape = self.resolve(id)?.shape().filter(|shape| shape.element() != ElementType::Token);
        shape.ok_or_else(|| Error::invalid_argument(format!("a constant must be a tensor, not {}", self.entry(id))))
    }

    fn intern(&mut self, entry: Entry) -> TypeId {
        *self.ids.entry(entry).or_insert_with_key(|entry| {
            self.entries.push(entry.clone());
            TypeId(self.entries.len() as u32 - 1)
        })
    }

    pub fn supported(&mut self, value_type: Type) -> TypeId {
        self.intern(Entry::Supported(value_type))
    }

    pub fn token(&mut self) -> TypeId {
        self.supported(Type::Tensor(Shape::token()))
    }

    pub fn unsupported(&mut self, feature: &'static str, text: String) -> TypeId {
        self.intern(Entry::Unsupported { feature, text })
    }

    /// An op that may run in the background runs where it is started, so a future is its value.
    pub fn future(&mut self, parts: &[TypeId]) -> TypeId {
        match *parts {
            [value] => value,
            _ => self.unsupported("futures of several values", "!stablehlo.future<...>".to_owned()),
        }
    }

    pub fn buffer(&mut self) -> TypeId {
        self.unsupported("buffer types", "memref<...>".to_owned())
    }

    pub fn unranked(&mut self, element: &Element) -> TypeId {
        self.unsupported("dynamic shapes", format!("tensor<*x{element}>"))
    }

    pub fn encoded_tensor(&mut self) -> TypeId {
        self.unsupported("tensor encodings", "tensor<..., #...>".to_owned())
    }

    pub fn tensor(&mut self, dims: &[Extent], element: &Element, bounds: Option<&[Extent]>) -> Result<TypeId> {
        ensure!(dims.len() <= Shape::MAX_RANK, "rank {} is over the limit of {}", dims.len(), Shape::MAX_RANK);
        if let Some(bounds) = bounds {
            ensure!(bounds.len() == dims.len(), "a tensor of rank {} has {} bounds", dims.len(), bounds.len());
            ensure!(
                dims.iter().zip(bounds).all(|(size, bound)| size.is_none() || bound.is_none()),
                "a dimension of known size cannot have a bound"
            );
        }
        let feature = match (dims.iter().copied().collect::<Option<Vec<_>>>(), element) {
            (Some(dims), &Element::Supported(element)) => {
                return Ok(self.supported(Type::Tensor(Shape::new(element, dims)?)));
            }
            (_, Element::Quantized) => "quantized types",
            (_, Element::Other(_)) => "elements of this type",
            (None, Element::Supported(_)) => "dynamic shapes",
        };
        let show = |extent: &Extent| extent.map_or("?".to_owned(), |size| size.to_string());
        let dims: String = dims.iter().map(|size| show(size) + "x").collect();
        let bounds = bounds.map(|bounds| format!(", bounds = [{}]", Commas(bounds.iter().map(show))));
        Ok(self.unsupported(feature, format!("tensor<{dims}{element}{}>", bounds.unwrap_or_default())))
    }

    /// A tuple with an unsupported part is represented by that part.
    pub fn tuple(&mut self, parts: &[TypeId]) -> Result<TypeId> {
        let mut resolved = Vec::with_capacity(parts.len());
        for &part in parts {
            let Entry::Supported(value_type) = self.entry(part) else { return Ok(part) };
            resolved.push(value_type.clone());
        }
        let tuple = limits::tuple(resolved)?;
        self.tuple_parts.add(&tuple).map(|()| self.supported(tuple))
    }
}
