//! Ops that make a value from nothing, and tuples and tokens.

use pjrt_core::{Element, ElementType, Shape};

use super::{Builder, Tensor};
use crate::evaluate::scalar::Scalar;
use crate::ir::{Literal, OpKind};

impl Builder {
    /// An array that is part of the program, given in row-major order. Pass large arrays as parameters instead.
    #[track_caller]
    pub fn constant<T: Element>(&self, elements: &[T], dims: impl AsRef<[usize]>) -> Tensor<'_> {
        match self.keep("constant", &[], Literal::from_elements(elements, dims)) {
            Some(literal) => self.literal(literal),
            None => Tensor { builder: self, id: None },
        }
    }

    /// A constant with no dimensions.
    #[track_caller]
    pub fn scalar<T: Element>(&self, value: T) -> Tensor<'_> {
        self.constant(&[value], [])
    }

    /// A constant of any element type.
    #[track_caller]
    pub fn literal(&self, literal: Literal) -> Tensor<'_> {
        self.emit(OpKind::Constant(literal), &[], &[])
    }

    /// An array with `value` everywhere, converted as by [`Tensor::convert`].
    #[track_caller]
    pub fn full(&self, element: ElementType, dims: impl AsRef<[usize]>, value: f64) -> Tensor<'_> {
        self.number(Scalar::from_float(element, value)).broadcast_to(dims)
    }

    #[track_caller]
    pub(super) fn number(&self, value: Scalar) -> Tensor<'_> {
        let bytes = value.bits.to_le_bytes()[..value.element.host_bytes()].to_vec();
        self.literal(Literal::new(Shape::scalar(value.element), bytes).expect("these are the bytes of one element"))
    }

    /// An array whose elements count up from zero along `dimension`.
    #[track_caller]
    pub fn iota(&self, element: ElementType, dims: impl AsRef<[usize]>, dimension: usize) -> Tensor<'_> {
        self.emit(OpKind::Iota { dimension }, &[], &[self.tensor_type("iota", element, dims.as_ref())])
    }

    /// Which replica is running, as a `ui32`.
    #[track_caller]
    pub fn replica_id(&self) -> Tensor<'_> {
        self.emit(OpKind::ReplicaId, &[], &[])
    }

    /// Which partition is running, as a `ui32`.
    #[track_caller]
    pub fn partition_id(&self) -> Tensor<'_> {
        self.emit(OpKind::PartitionId, &[], &[])
    }

    /// A token that follows all of `tokens`, of which there may be none.
    #[track_caller]
    pub fn after_all<'b>(&'b self, tokens: &[Tensor<'b>]) -> Tensor<'b> {
        self.emit(OpKind::AfterAll, tokens, &[])
    }

    /// Several values as one.
    #[track_caller]
    pub fn tuple<'b>(&'b self, parts: &[Tensor<'b>]) -> Tensor<'b> {
        self.emit(OpKind::Tuple, parts, &[])
    }
}

impl Tensor<'_> {
    /// One part of a tuple.
    #[track_caller]
    pub fn tuple_element(self, index: usize) -> Self {
        self.builder.emit(OpKind::GetTupleElement { index }, &[self], &[])
    }

    /// The size of a dimension, as an `i32` of the program.
    #[track_caller]
    pub fn dimension_size(self, dimension: usize) -> Self {
        self.builder.emit(OpKind::GetDimensionSize { dimension }, &[self], &[])
    }
}
