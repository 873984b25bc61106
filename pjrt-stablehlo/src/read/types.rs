//! The types that a program mentions, each stored once, including those that the IR cannot hold.
//!
//! An unsupported type is not an error until lowering, so a program that is also malformed is reported as such.

use std::fmt;

use pjrt_core::{ElementType, Error, Result, Shape};
use rustc_hash::FxHashMap;

use crate::fault::ensure;
use crate::ir::{Commas, ShapePattern, Type};
use crate::limits;

/// Equal types have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TypeId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Entry {
    Supported(Type),
    /// A tensor with sizes left open, or without a `pattern` a tuple that holds one.
    Dynamic {
        pattern: Option<ShapePattern>,
        text: String,
    },
    /// `feature` is a plural, such as "quantized types".
    Unsupported {
        feature: &'static str,
        text: String,
    },
}

impl Entry {
    /// Whether a value that is declared so may have this type.
    pub fn admits(&self, actual: &Type) -> bool {
        match (self, actual) {
            (Self::Supported(declared), _) => declared == actual,
            (Self::Dynamic { pattern: Some(pattern), .. }, Type::Tensor(shape)) => pattern.admits(shape),
            (Self::Dynamic { pattern: None, .. }, Type::Tuple(_)) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Supported(value_type) => value_type.fmt(f),
            Self::Dynamic { text, .. } | Self::Unsupported { text, .. } => f.write_str(text),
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
            Entry::Dynamic { text, .. } => Err(Error::unimplemented(format!(
                "dynamic shapes are not supported: {text} must follow from the shapes of the program's arguments"
            ))),
            Entry::Unsupported { feature, text } => {
                Err(Error::unimplemented(format!("{feature} are not supported: {text}")))
            }
        }
    }

    pub fn has_dynamic_shapes(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Entry::Dynamic { .. }))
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
        let text = format!("tensor<*x{element}>");
        match *element {
            Element::Supported(element) => {
                self.intern(Entry::Dynamic { pattern: Some(ShapePattern::unranked(element)), text })
            }
            _ => self.unsupported("dynamic shapes", text),
        }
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
        if let (Some(dims), &Element::Supported(element)) = (dims.iter().copied().collect::<Option<Vec<_>>>(), element)
        {
            return Ok(self.supported(Type::Tensor(Shape::new(element, dims)?)));
        }
        let show = |extent: &Extent| extent.map_or("?".to_owned(), |size| size.to_string());
        let sizes: String = dims.iter().map(|size| show(size) + "x").collect();
        let limits = bounds.map(|bounds| format!(", bounds = [{}]", Commas(bounds.iter().map(show))));
        let text = format!("tensor<{sizes}{element}{}>", limits.unwrap_or_default());
        Ok(match *element {
            Element::Quantized => self.unsupported("quantized types", text),
            Element::Other(_) => self.unsupported("elements of this type", text),
            Element::Supported(element) => {
                let pattern = ShapePattern::ranked(element, dims).with_bounds(bounds.unwrap_or_default());
                self.intern(Entry::Dynamic { pattern: Some(pattern), text })
            }
        })
    }

    /// A tuple with an unsupported or dynamic part is described by that part.
    pub fn tuple(&mut self, parts: &[TypeId]) -> Result<TypeId> {
        let mut resolved = Vec::with_capacity(parts.len());
        let mut dynamic = None;
        for &part in parts {
            match self.entry(part) {
                Entry::Supported(value_type) => resolved.push(value_type.clone()),
                Entry::Dynamic { .. } => dynamic = dynamic.or(Some(part)),
                Entry::Unsupported { .. } => return Ok(part),
            }
        }
        if let Some(part) = dynamic {
            return Ok(self.intern(Entry::Dynamic { pattern: None, text: self.entry(part).to_string() }));
        }
        let tuple = limits::tuple(resolved)?;
        self.tuple_parts.add(&tuple).map(|()| self.supported(tuple))
    }
}
