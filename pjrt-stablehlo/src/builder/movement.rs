//! Ops that rearrange elements.

use std::ops::Range;

use super::{Axis, Builder, Operand, Tensor};
use crate::ir::{IndexDimensions, OpKind};

impl Builder {
    /// The arrays joined along `dimension`.
    #[track_caller]
    pub fn concatenate<'b>(&'b self, parts: &[Tensor<'b>], dimension: impl Axis) -> Tensor<'b> {
        let dimension = match parts.first() {
            Some(first) => first.axis("concatenate", dimension),
            None => 0,
        };
        self.emit(OpKind::Concatenate { dimension }, parts, &[])
    }
}

impl<'b> Tensor<'b> {
    /// The same elements in row-major order, with other dimensions.
    #[track_caller]
    pub fn reshape(self, dims: impl AsRef<[usize]>) -> Self {
        self.with_dims(OpKind::Reshape, &[self], dims.as_ref())
    }

    /// Inserts a dimension of size 1.
    #[track_caller]
    pub fn expand_dims(self, dimension: impl Axis) -> Self {
        let mut dims = self.dims();
        let dimension = self.axis_among("expand_dims", dimension, dims.len() + 1);
        if dimension > dims.len() {
            return self.no_such_dimension("expand_dims", dimension);
        }
        dims.insert(dimension, 1);
        self.reshape(dims)
    }

    /// Stretches to `dims` as in NumPy, matching dimensions from the last.
    #[track_caller]
    pub fn broadcast_to(self, dims: impl AsRef<[usize]>) -> Self {
        let (dims, own) = (dims.as_ref(), self.dims());
        match dims.len().checked_sub(own.len()) {
            _ if dims == own => self,
            Some(first) => self.broadcast_in_dim(dims, (first..dims.len()).collect::<Vec<_>>()),
            None => self.builder.fail("broadcast_to", &[self], format!("{dims:?} has too few dimensions")),
        }
    }

    /// Stretches to `dims`, with dimension `i` becoming `dimensions[i]`.
    #[track_caller]
    pub fn broadcast_in_dim(self, dims: impl AsRef<[usize]>, dimensions: impl AsRef<[usize]>) -> Self {
        self.with_dims(OpKind::BroadcastInDim { dimensions: dimensions.as_ref().to_vec() }, &[self], dims.as_ref())
    }

    /// The result's dimension `i` is `permutation[i]` of this.
    #[track_caller]
    pub fn transpose<A: Axis>(self, permutation: impl AsRef<[A]>) -> Self {
        self.builder.emit(OpKind::Transpose { permutation: self.axes("transpose", permutation.as_ref()) }, &[self], &[])
    }

    /// Reverses the order along each of `dimensions`.
    #[track_caller]
    pub fn reverse<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.builder.emit(OpKind::Reverse { dimensions: self.axes("reverse", dimensions.as_ref()) }, &[self], &[])
    }

    /// A strided box, with one entry per dimension in each list.
    #[track_caller]
    pub fn slice(self, start: &[usize], limit: &[usize], strides: &[usize]) -> Self {
        let kind = OpKind::Slice { start: start.to_vec(), limit: limit.to_vec(), strides: strides.to_vec() };
        self.builder.emit(kind, &[self], &[])
    }

    /// A range of one dimension, and all of the others.
    #[track_caller]
    pub fn slice_in_dim(self, dimension: impl Axis, range: Range<usize>) -> Self {
        let dimension = self.axis("slice_in_dim", dimension);
        let mut limit = self.dims();
        if dimension >= limit.len() {
            return self.no_such_dimension("slice_in_dim", dimension);
        }
        let mut start = vec![0; limit.len()];
        (start[dimension], limit[dimension]) = (range.start, range.end);
        self.slice(&start, &limit, &vec![1; start.len()])
    }

    /// Adds `value` before, after and between the elements of each dimension. Negative edge padding removes elements.
    #[track_caller]
    pub fn pad(self, value: impl Operand<'b>, low: &[i64], high: &[i64], interior: &[usize]) -> Self {
        let kind = OpKind::Pad { low: low.to_vec(), high: high.to_vec(), interior: interior.to_vec() };
        self.builder.emit(kind, &[self, self.operand(value)], &[])
    }

    /// A box of `dims` that starts at one integer scalar per dimension, moved as needed to fit.
    #[track_caller]
    pub fn dynamic_slice(self, start: &[Self], dims: impl AsRef<[usize]>) -> Self {
        self.with_dims(OpKind::DynamicSlice, &[&[self], start].concat(), dims.as_ref())
    }

    /// This with a box replaced by `update`, which starts at one integer scalar per dimension, moved as needed to fit.
    #[track_caller]
    pub fn dynamic_update_slice(self, update: Self, start: &[Self]) -> Self {
        self.builder.emit(OpKind::DynamicUpdateSlice, &[&[self, update], start].concat(), &[])
    }

    /// The general `gather`.
    #[track_caller]
    pub fn gather(self, indices: Self, dimensions: IndexDimensions, slice_sizes: impl AsRef<[usize]>) -> Self {
        let (dimensions, slice_sizes) = (Box::new(dimensions), slice_sizes.as_ref().to_vec());
        self.builder.emit(OpKind::Gather { dimensions, slice_sizes, indices_are_sorted: false }, &[self, indices], &[])
    }

    /// Looks up entries along `dimension`, which the dimensions of `indices` replace. Indices are clamped to fit.
    #[track_caller]
    pub fn take(self, indices: Self, dimension: impl Axis) -> Self {
        let dimension = self.axis("take", dimension);
        let (mut sizes, added) = (self.dims(), indices.dims().len());
        let Some(size) = sizes.get_mut(dimension) else { return self.no_such_dimension("take", dimension) };
        *size = 1;
        let numbers = IndexDimensions {
            window_dims: (0..dimension).chain(dimension + added..sizes.len() - 1 + added).collect(),
            collapsed_dims: vec![dimension],
            index_map: vec![dimension],
            index_vector_dim: added,
            ..IndexDimensions::default()
        };
        self.gather(indices, numbers, sizes)
    }

    #[track_caller]
    fn with_dims(self, kind: OpKind, operands: &[Self], dims: &[usize]) -> Self {
        let wanted = self.builder.tensor_type(kind.name(), self.element(), dims);
        self.builder.emit(kind, operands, &[wanted])
    }

    #[track_caller]
    pub(super) fn no_such_dimension(self, op: &str, dimension: usize) -> Self {
        self.builder.fail(op, &[self], format!("there is no dimension {dimension}"))
    }
}
