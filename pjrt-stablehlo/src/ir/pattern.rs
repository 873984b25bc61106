//! Tensor types whose sizes may be left open.

use std::fmt;

use pjrt_core::{ElementType, Shape};

/// A tensor type in which sizes, or even the rank, may be dynamic. It prints as `?x3xf32` or `*xf32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShapePattern {
    element: ElementType,
    dims: Option<Vec<Option<usize>>>,
    /// The largest size of each dimension, or no entries at all.
    bounds: Vec<Option<usize>>,
}

impl ShapePattern {
    /// `None` stands for any size.
    pub fn ranked(element: ElementType, dims: &[Option<usize>]) -> Self {
        Self { element, dims: Some(dims.to_vec()), bounds: Vec::new() }
    }

    pub(crate) fn unranked(element: ElementType) -> Self {
        Self { element, dims: None, bounds: Vec::new() }
    }

    pub(crate) fn with_bounds(self, bounds: &[Option<usize>]) -> Self {
        Self { bounds: bounds.to_vec(), ..self }
    }

    /// The element type.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// The size of each dimension where it is fixed, unless the rank is open.
    pub fn dims(&self) -> Option<&[Option<usize>]> {
        self.dims.as_deref()
    }

    /// Whether an array of this shape has the type.
    pub fn admits(&self, shape: &Shape) -> bool {
        let has_size = |(fixed, size): (&Option<usize>, &usize)| fixed.is_none_or(|fixed| fixed == *size);
        let is_within = |(bound, size): (&Option<usize>, &usize)| bound.is_none_or(|bound| *size <= bound);
        let has_sizes = |dims: &[_]| dims.len() == shape.rank() && dims.iter().zip(shape.dims()).all(has_size);
        self.element == shape.element()
            && self.dims().is_none_or(has_sizes)
            && self.bounds.iter().zip(shape.dims()).all(is_within)
    }

    /// The one shape that it admits, if nothing is left open.
    pub fn to_shape(&self) -> Option<Shape> {
        let dims: Vec<usize> = self.dims()?.iter().copied().collect::<Option<_>>()?;
        Shape::new(self.element, dims).ok()
    }
}

impl From<&Shape> for ShapePattern {
    fn from(shape: &Shape) -> Self {
        Self {
            element: shape.element(),
            dims: Some(shape.dims().iter().copied().map(Some).collect()),
            bounds: Vec::new(),
        }
    }
}

impl fmt::Display for ShapePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = &self.dims else { return write!(f, "*x{}", self.element) };
        for (d, size) in dims.iter().enumerate() {
            match (size, self.bounds.get(d).copied().flatten()) {
                (Some(size), _) => write!(f, "{size}x")?,
                (None, Some(bound)) => write!(f, "(at most {bound})x")?,
                (None, None) => f.write_str("?x")?,
            }
        }
        self.element.fmt(f)
    }
}
