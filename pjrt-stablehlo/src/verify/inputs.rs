//! What an op's rule sees, and the checks that many rules share.

use pjrt_core::{ElementKind, ElementType, Result, Shape};

use crate::fault::{ensure, invalid};
use crate::ir::{Commas, Region, Type, ValueId};

/// The operands, regions and requested result types of one op.
pub(super) struct Inputs<'a> {
    pub types: &'a [Type],
    pub operands: &'a [ValueId],
    pub regions: &'a [Region],
    pub wanted: &'a [Type],
}

impl<'a> Inputs<'a> {
    pub fn types_of(&self, values: &'a [ValueId]) -> impl Iterator<Item = &'a Type> + Clone + use<'a> {
        let types = self.types;
        values.iter().map(move |value| &types[value.index()])
    }

    pub fn operand_types(&self) -> impl Iterator<Item = &'a Type> + Clone + use<'a> {
        self.types_of(self.operands)
    }

    /// The operands, which must be exactly `N` arrays.
    pub fn arrays<const N: usize>(&self) -> Result<[&'a Shape; N]> {
        ensure!(self.operands.len() == N, "expected {N} operands, but got {}", self.operands.len());
        let mut shapes = [None; N];
        for (shape, operand) in shapes.iter_mut().zip(self.operand_types()) {
            *shape = Some(array_type(operand)?);
        }
        Ok(shapes.map(|shape| shape.expect("there are N operands")))
    }

    /// The operands, which must be at least `least` arrays.
    pub fn at_least(&self, least: usize) -> Result<Vec<&'a Shape>> {
        ensure!(self.operands.len() >= least, "expected at least {least} operands, but got {}", self.operands.len());
        self.operand_types().map(array_type).collect()
    }

    /// The array type requested for a result.
    pub fn wanted(&self, index: usize) -> Result<&'a Shape> {
        array_type(self.wanted.get(index).ok_or_else(|| invalid!("the type of result {index} is missing"))?)
    }

    /// Checks that `values`, called `what` in the error, have these types.
    pub fn expect_types(&self, what: &str, values: &'a [ValueId], expected: &[Type]) -> Result<()> {
        ensure!(
            self.types_of(values).eq(expected),
            "{what} must be ({}), but are ({})",
            Commas(expected.iter()),
            Commas(self.types_of(values))
        );
        Ok(())
    }

    /// Checks the parameters and results of a region.
    pub fn expect_signature(&self, index: usize, name: &str, parameters: &[Type], results: &[Type]) -> Result<()> {
        let region = &self.regions[index];
        self.expect_types("its parameters", &region.parameters, parameters)
            .and_then(|()| self.expect_types("its results", &region.results, results))
            .map_err(|error| error.context(name))
    }
}

pub(super) fn array(shape: &Shape) -> Result<&Shape> {
    ensure!(shape.element() != ElementType::Token, "expected a tensor, but got a token");
    Ok(shape)
}

pub(super) fn array_type(value_type: &Type) -> Result<&Shape> {
    array(value_type.shape().ok_or_else(|| invalid!("expected a tensor, but got {value_type}"))?)
}

pub(super) fn scalar(element: ElementType) -> Type {
    Type::Tensor(Shape::scalar(element))
}

pub(super) fn with_element(shape: &Shape, element: ElementType) -> Result<Shape> {
    if shape.element() == element { Ok(shape.clone()) } else { Shape::new(element, shape.dims()) }
}

/// A set of element types that an op accepts.
#[derive(Clone, Copy)]
pub(super) struct Accepted(&'static str, &'static [ElementKind]);

impl Accepted {
    pub const INTEGER: Self = Self("integer", &[ElementKind::Signed, ElementKind::Unsigned]);
    pub const BITS: Self =
        Self("boolean or integer", &[ElementKind::Boolean, ElementKind::Signed, ElementKind::Unsigned]);
    pub const FLOAT: Self = Self("floating-point", &[ElementKind::Float]);
    pub const COMPLEX: Self = Self("complex", &[ElementKind::Complex]);
    pub const INEXACT: Self = Self("floating-point or complex", &[ElementKind::Float, ElementKind::Complex]);
    pub const REAL: Self =
        Self("integer or floating-point", &[ElementKind::Signed, ElementKind::Unsigned, ElementKind::Float]);
    pub const SIGNED: Self = Self(
        "signed integer, floating-point or complex",
        &[ElementKind::Signed, ElementKind::Float, ElementKind::Complex],
    );
    pub const NUMBER: Self = Self(
        "integer, floating-point or complex",
        &[ElementKind::Signed, ElementKind::Unsigned, ElementKind::Float, ElementKind::Complex],
    );

    pub fn check(self, what: &str, shape: &Shape) -> Result<()> {
        ensure!(self.1.contains(&shape.element().kind()), "{what} must have {} elements, but is {shape}", self.0);
        Ok(())
    }
}

pub(super) fn same_type(what: &str, a: &Shape, b: &Shape) -> Result<()> {
    ensure!(a == b, "{what} must have the same type, but are {a} and {b}");
    Ok(())
}

pub(super) fn same_element(what: &str, a: &Shape, b: &Shape) -> Result<()> {
    ensure!(a.element() == b.element(), "{what} must have the same element type, but are {a} and {b}");
    Ok(())
}

/// Checks that all of `shapes`, of which there is at least one, have the same dimensions.
pub(super) fn same_dims(what: &str, shapes: &[&Shape]) -> Result<()> {
    for shape in shapes {
        ensure!(shape.dims() == shapes[0].dims(), "{what} must have the same shape, but are {} and {shape}", shapes[0]);
    }
    Ok(())
}

pub(super) fn check_length<T>(name: &str, list: &[T], expected: usize) -> Result<()> {
    ensure!(list.len() == expected, "{name} must have {expected} entries, but has {}", list.len());
    Ok(())
}

pub(super) fn check_dimension(name: &str, dimension: usize, rank: usize) -> Result<()> {
    ensure!(dimension < rank, "{name} names dimension {dimension}, but the rank is {rank}");
    Ok(())
}

/// Distinct dimensions of one array.
#[derive(Clone, Copy)]
pub(super) struct DimensionSet {
    members: u64,
    rank: usize,
}

impl DimensionSet {
    /// Checks that the lists together name only dimensions below `rank`, and none twice.
    pub fn new(name: &str, lists: &[&[usize]], rank: usize) -> Result<Self> {
        ensure!(rank <= Shape::MAX_RANK, "rank {rank} is over the limit of {}", Shape::MAX_RANK);
        let mut members = 0u64;
        for &dimension in lists.iter().copied().flatten() {
            check_dimension(name, dimension, rank)?;
            ensure!(members >> dimension & 1 == 0, "{name} names dimension {dimension} twice");
            members |= 1 << dimension;
        }
        Ok(Self { members, rank })
    }

    /// The other dimensions, in order.
    pub fn others(self) -> impl Iterator<Item = usize> {
        (0..self.rank).filter(move |dimension| self.members >> dimension & 1 == 0)
    }
}

/// The extent of `size` elements set `dilation` apart and then padded, which may be negative.
///
/// Every partial sum is checked to fit an `i64`, so that a backend's index arithmetic cannot overflow.
pub(super) fn padded_size(size: usize, dilation: usize, low: i64, high: i64) -> Result<i64> {
    let dilated = if size == 0 { 0 } else { (size as u128 - 1) * dilation as u128 + 1 };
    let reach = dilated + u128::from(low.unsigned_abs()) + u128::from(high.unsigned_abs());
    ensure!(reach <= i64::MAX as u128, "the size of a dilated and padded dimension overflows");
    Ok(dilated as i64 + low + high)
}
