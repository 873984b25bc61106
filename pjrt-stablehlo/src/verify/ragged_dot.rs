//! `chlo.ragged_dot`, as an op and as the composite in which JAX sends it.

use pjrt_core::{ElementType, Result, Shape};

use super::inputs::{DimensionSet, Inputs};
use super::linear_algebra::{check_pairs, product_element};
use crate::fault::ensure;
use crate::ir::{Attribute, Attributes, DotGeneral, Precision, RaggedDot};

pub(super) fn ragged_dot(op: &Inputs, product: &RaggedDot) -> Result<Shape> {
    let [lhs, rhs, sizes] = op.arrays()?;
    let RaggedDot { dot, ragged, group } = product;
    let [ragged_name, group_name] = RaggedDot::FIELDS;
    ensure!(sizes.rank() > 0 && sizes.element().is_integer(), "the group sizes must list integers, but are {sizes}");
    DimensionSet::new("lhs", &[&dot.lhs_batching, &dot.lhs_contracting], lhs.rank())?;
    DimensionSet::new("rhs", &[&dot.rhs_batching, &dot.rhs_contracting, group.as_slice()], rhs.rank())?;
    check_pairs(lhs, rhs, dot)?;
    ensure!(*ragged < lhs.rank(), "`{ragged_name}` must name one dimension of the left operand");
    let is_free = !dot.lhs_batching.contains(ragged) && !dot.lhs_contracting.contains(ragged);
    ensure!(
        if group.is_some() { is_free } else { dot.lhs_contracting.contains(ragged) },
        "`{group_name}` must name a dimension if the ragged one is free, and else be empty"
    );

    let axes = product.axes([lhs.rank(), rhs.rank(), sizes.rank()]);
    let groups = sizes.dims()[sizes.rank() - 1];
    ensure!(group.is_none_or(|d| rhs.dims()[d] == groups), "{rhs} must have a matrix for each of {groups} groups");
    let outer: Vec<usize> = axes.iter().filter(|axis| axis.sizes.is_some()).filter_map(|axis| axis.lhs).collect();
    ensure!(
        sizes.dims()[..sizes.rank() - 1].iter().copied().eq(outer.iter().map(|&d| lhs.dims()[d])),
        "the group sizes are {sizes}, which is not a list per position in the dimensions {outer:?} of {lhs}"
    );
    let mut dims = Vec::new();
    for axis in axes.iter().filter(|axis| axis.result.is_some()) {
        dims.push(axis.lhs.map(|d| lhs.dims()[d]).or(axis.rhs.map(|d| rhs.dims()[d])).unwrap_or(groups));
    }
    Shape::new(product_element(op, lhs, rhs)?, dims)
}

/// A composite has the six lists of dimensions as constants, and its precisions as strings.
pub(super) fn of_composite(attributes: &Attributes) -> Option<RaggedDot> {
    let Attribute::Array(lists) = attributes.get("ragged_dot_dimension_numbers")? else { return None };
    let lists: Vec<Vec<usize>> = lists.iter().map(dimensions).collect::<Option<_>>()?;
    let [lhs_batching, rhs_batching, lhs_contracting, rhs_contracting, ragged, group] = lists.try_into().ok()?;
    let precision = match attributes.get("precision_config") {
        None => [Precision::Default; 2],
        Some(Attribute::Array(names)) => names.iter().map(precision).collect::<Option<Vec<_>>>()?.try_into().ok()?,
        Some(_) => return None,
    };
    let dot = DotGeneral { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting, precision };
    (ragged.len() == 1 && group.len() <= 1).then(|| RaggedDot { dot, ragged: ragged[0], group: group.first().copied() })
}

fn dimensions(list: &Attribute) -> Option<Vec<usize>> {
    let Attribute::Dense(list) = list else { return None };
    let count = list.shape().element_count();
    if list.shape().element() != ElementType::S64 || count > Shape::MAX_RANK {
        return None;
    }
    (0..count).map(|index| i64::from_le_bytes(list.element_bytes(index).try_into().ok()?).try_into().ok()).collect()
}

fn precision(name: &Attribute) -> Option<Precision> {
    let Attribute::String(name) = name else { return None };
    Precision::ALL.iter().copied().find(|precision| precision.name().as_bytes() == name)
}
