//! Arrays of [`Scalar`]s, and multi-dimensional indices.

use std::rc::Rc;

use pjrt_core::{Error, Result, Shape};
use smallvec::{SmallVec, smallvec};

use super::scalar::Scalar;
use crate::ir::Literal;

/// One coordinate per dimension.
pub(super) type Index = SmallVec<[usize; 6]>;

/// A dense row-major array. Cheap to clone.
#[derive(Clone)]
pub(super) struct Array {
    pub shape: Shape,
    bits: Rc<Vec<u128>>,
}

impl Array {
    pub fn scalar(value: Scalar) -> Self {
        Self { shape: Shape::scalar(value.element), bits: Rc::new(vec![value.bits]) }
    }

    /// Computes each element from its row-major position.
    pub fn from_positions(shape: &Shape, mut element: impl FnMut(usize) -> Scalar) -> Result<Self> {
        let mut bits = Vec::new();
        bits.try_reserve_exact(shape.element_count())
            .map_err(|_| Error::resource_exhausted(format!("the reference evaluator has no memory for {shape}")))?;
        bits.extend((0..shape.element_count()).map(|position| element(position).bits));
        Ok(Self { shape: shape.clone(), bits: Rc::new(bits) })
    }

    /// Computes each element from its index.
    pub fn from_indices(shape: &Shape, mut element: impl FnMut(&[usize]) -> Scalar) -> Result<Self> {
        Self::from_positions(shape, |position| element(&index_at(position, shape.dims())))
    }

    pub fn filled(shape: &Shape, value: Scalar) -> Result<Self> {
        let value = value.convert(shape.element());
        Self::from_positions(shape, |_| value)
    }

    pub fn from_literal(literal: &Literal) -> Result<Self> {
        Self::from_positions(literal.shape(), |position| Scalar::from_literal(literal, position))
    }

    pub fn to_literal(&self) -> Result<Literal> {
        let size = self.shape.element().host_bytes();
        Literal::new(
            self.shape.clone(),
            self.bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect(),
        )
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub fn at(&self, position: usize) -> Scalar {
        Scalar { element: self.shape.element(), bits: self.bits[position] }
    }

    pub fn get(&self, index: &[usize]) -> Scalar {
        self.at(position_of(index, self.dims()))
    }

    pub fn set(&mut self, index: &[usize], value: Scalar) {
        let position = position_of(index, self.dims());
        Rc::make_mut(&mut self.bits)[position] = value.bits;
    }
}

pub(super) fn position_of(index: &[usize], dims: &[usize]) -> usize {
    index.iter().zip(dims).fold(0, |position, (coordinate, size)| position * size + coordinate)
}

pub(super) fn index_at(mut position: usize, dims: &[usize]) -> Index {
    let mut index: Index = smallvec![0; dims.len()];
    for (coordinate, size) in index.iter_mut().zip(dims).rev() {
        (position, *coordinate) = (position / size, position % size);
    }
    index
}

/// Every index within `dims`, in row-major order.
pub(super) fn indices(dims: &[usize]) -> impl Iterator<Item = Index> {
    (0..dims.iter().product()).map(|position| index_at(position, dims))
}

/// The entries of `values` at `dimensions`.
pub(super) fn pick(values: &[usize], dimensions: &[usize]) -> Index {
    dimensions.iter().map(|&dimension| values[dimension]).collect()
}

/// Writes `values` into `index` at `dimensions`.
pub(super) fn place(index: &mut [usize], dimensions: &[usize], values: &[usize]) {
    for (&dimension, &value) in dimensions.iter().zip(values) {
        index[dimension] = value;
    }
}

/// `index` with one coordinate changed.
pub(super) fn with(index: &[usize], dimension: usize, coordinate: usize) -> Index {
    let mut index = Index::from_slice(index);
    index[dimension] = coordinate;
    index
}

/// The dimensions below `rank` that are in none of the lists, ascending.
pub(super) fn other_dimensions(rank: usize, lists: &[&[usize]]) -> Index {
    (0..rank).filter(|dimension| !lists.iter().any(|list| list.contains(dimension))).collect()
}

pub(super) fn origin(rank: usize) -> Index {
    smallvec![0; rank]
}
