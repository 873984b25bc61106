//! The type of an array: an element type and dimensions.

use std::fmt;
use std::sync::Arc;

use crate::{ElementType, Error, Result};

/// An element type and dimensions whose size is known not to overflow. Cheap to clone.
///
/// It prints as in StableHLO text, without the `tensor<…>`: `2x3xf32`.
#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Shape {
    element: ElementType,
    dims: Arc<[usize]>,
}

#[derive(serde::Deserialize)]
struct Unchecked {
    element: ElementType,
    dims: Vec<usize>,
}

impl TryFrom<Unchecked> for Shape {
    type Error = Error;

    fn try_from(shape: Unchecked) -> Result<Self> {
        Self::new(shape.element, shape.dims)
    }
}

impl Shape {
    /// The most dimensions that an array may have.
    pub const MAX_RANK: usize = 64;

    /// Checks the rank, and that the size in bits fits an `isize` even with zero dimensions left out.
    pub fn new(element: ElementType, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        if dims.len() > Self::MAX_RANK {
            return Err(Error::invalid_argument(format!(
                "rank {} is over the limit of {}",
                dims.len(),
                Self::MAX_RANK
            )));
        }
        if element == ElementType::Token && !dims.is_empty() {
            return Err(Error::invalid_argument(format!("a token has no dimensions, but got {dims:?}")));
        }
        let shape = Self { element, dims: dims.into() };
        let bits = dims.iter().try_fold(element.host_bytes() * 8, |bits, &dim| bits.checked_mul(dim.max(1)));
        match bits {
            Some(bits) if isize::try_from(bits).is_ok() => Ok(shape),
            _ => Err(Error::invalid_argument(format!("the size of {shape} overflows"))),
        }
    }

    /// The shape of one element.
    pub fn scalar(element: ElementType) -> Self {
        Self { element, dims: Arc::default() }
    }

    /// The shape of a token.
    pub fn token() -> Self {
        Self::scalar(ElementType::Token)
    }

    /// The element type.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// The dimensions, the major one first.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The product of the dimensions.
    pub fn element_count(&self) -> usize {
        self.dims.iter().product()
    }

    /// The size of a dense array on the host, where a sub-byte element takes a byte.
    pub fn host_bytes(&self) -> usize {
        self.element_count() * self.element.host_bytes()
    }

    /// The size on a device, where sub-byte elements are packed.
    pub fn device_bytes(&self) -> usize {
        (self.element_count() * self.element.bits()).div_ceil(8)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dims.iter().try_for_each(|dim| write!(f, "{dim}x"))?;
        f.write_str(self.element.name())
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
