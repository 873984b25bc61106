//! Dimension numbers and windows.

use pjrt_core::{ElementType, Result, Shape};

use super::fields::{Fields, case_of, non_negative};
use crate::fault::{ensure, invalid};
use crate::ir::{Convolution, DotGeneral, IndexDimensions, Literal, OpKind, Precision, WindowDimension};
use crate::read::dense;

fn index_dimensions(record: Fields, names: [&str; 6]) -> Result<Box<IndexDimensions>> {
    Ok(Box::new(IndexDimensions {
        window_dims: record.sizes_or_empty(names[0])?,
        collapsed_dims: record.sizes_or_empty(names[1])?,
        operand_batching_dims: record.sizes_or_empty(names[2])?,
        indices_batching_dims: record.sizes_or_empty(names[3])?,
        index_map: record.sizes_or_empty(names[4])?,
        index_vector_dim: record.size_or(names[5], 0)?,
    }))
}

pub(super) fn gather(fields: Fields, slice_sizes: Vec<usize>) -> Result<OpKind> {
    let names = IndexDimensions::GATHER_FIELDS;
    let dimensions = index_dimensions(fields.record("dimension_numbers", "gather", &names)?, names)?;
    Ok(OpKind::Gather { dimensions, slice_sizes, indices_are_sorted: fields.flag("indices_are_sorted")? })
}

pub(super) fn scatter(fields: Fields) -> Result<OpKind> {
    let names = IndexDimensions::SCATTER_FIELDS;
    Ok(OpKind::Scatter {
        dimensions: index_dimensions(fields.record("scatter_dimension_numbers", "scatter", &names)?, names)?,
        indices_are_sorted: fields.flag("indices_are_sorted")?,
        unique_indices: fields.flag("unique_indices")?,
    })
}

pub(super) fn precision(fields: Fields) -> Result<[Precision; 2]> {
    let items = fields.items("precision_config")?;
    ensure!(items.len() <= 2, "`precision_config` has {} entries for 2 operands", items.len());
    let mut precision = [Precision::Default; 2];
    for (slot, item) in precision.iter_mut().zip(items) {
        *slot = case_of("precision_config", item, Precision::ALL, Precision::name)?;
    }
    Ok(precision)
}

pub(super) fn dot_general(fields: Fields) -> Result<OpKind> {
    product(fields.record("dot_dimension_numbers", "dot", &DotGeneral::FIELDS)?, fields).map(OpKind::DotGeneral)
}

/// From the `record` of its dimension numbers and the op's other `fields`.
pub(super) fn product(record: Fields, fields: Fields) -> Result<Box<DotGeneral>> {
    let names = DotGeneral::FIELDS;
    Ok(Box::new(DotGeneral {
        lhs_batching: record.sizes_or_empty(names[0])?,
        rhs_batching: record.sizes_or_empty(names[1])?,
        lhs_contracting: record.sizes_or_empty(names[2])?,
        rhs_contracting: record.sizes_or_empty(names[3])?,
        precision: precision(fields)?,
    }))
}

pub(super) fn convolution(fields: Fields, kernel: &Shape, padding: Option<&Literal>) -> Result<OpKind> {
    let record = fields.record("dimension_numbers", "conv", Convolution::FIELDS.as_flattened())?;
    let layout = |[first, second, spatial]: [&str; 3]| -> Result<_> {
        Ok((record.size_or(first, 0)?, record.size_or(second, 0)?, record.sizes_or_empty(spatial)?))
    };
    let (input_batch, input_feature, input_spatial) = layout(Convolution::FIELDS[0])?;
    let (kernel_input_feature, kernel_output_feature, kernel_spatial) = layout(Convolution::FIELDS[1])?;
    let (output_batch, output_feature, output_spatial) = layout(Convolution::FIELDS[2])?;
    let extent = |&d: &usize| kernel.dims().get(d).copied().ok_or_else(|| invalid!("{kernel} has no dimension {d}"));
    let sizes = kernel_spatial.iter().map(extent).collect::<Result<Vec<_>>>()?;
    Ok(OpKind::Convolution(Box::new(Convolution {
        input_batch,
        input_feature,
        input_spatial,
        kernel_input_feature,
        kernel_output_feature,
        kernel_spatial,
        output_batch,
        output_feature,
        output_spatial,
        window: window(fields, &sizes, ["lhs_dilation", "rhs_dilation"], padding)?,
        feature_group_count: fields.size("feature_group_count")?,
        batch_group_count: fields.size("batch_group_count")?,
        precision: precision(fields)?,
    })))
}

pub(super) fn reduction_window(fields: Fields) -> Result<Vec<WindowDimension>> {
    let sizes = fields.sizes_or_empty("window_dimensions")?;
    window(fields, &sizes, ["base_dilations", "window_dilations"], padding(fields)?)
}

/// The attribute. Only `dynamic_conv`'s operand may have other integers.
pub(super) fn padding<'a>(fields: Fields<'a>) -> Result<Option<&'a Literal>> {
    let table = fields.optional_literal("padding")?;
    if let Some(shape) = table.map(Literal::shape) {
        ensure!(shape.element() == ElementType::S64, "`padding` must have i64 elements, but is {shape}");
    }
    Ok(table)
}

fn window(
    fields: Fields,
    sizes: &[usize],
    dilations: [&str; 2],
    padding: Option<&Literal>,
) -> Result<Vec<WindowDimension>> {
    let rank = sizes.len();
    let list = |name: &str, default: i64| {
        let list =
            fields.optional_integers(name)?.filter(|list| !list.is_empty()).unwrap_or_else(|| vec![default; rank]);
        ensure!(list.len() == rank, "`{name}` must have {rank} entries, but has {}", list.len());
        Ok(list)
    };
    let (strides, reversal) = (list("window_strides", 1)?, list("window_reversal", 0)?);
    let (base, window) = (list(dilations[0], 1)?, list(dilations[1], 1)?);
    let padding = match padding {
        None => vec![0; 2 * rank],
        Some(table) => dense::integers(table, 2 * rank)
            .filter(|_| table.shape().dims() == [rank, 2])
            .ok_or_else(|| invalid!("the padding must be {rank}x2 integers, but is {}", table.shape()))?,
    };
    let dimension = |i: usize| {
        Ok(WindowDimension {
            size: sizes[i],
            stride: non_negative("window_strides", strides[i])?,
            padding_low: padding[2 * i],
            padding_high: padding[2 * i + 1],
            base_dilation: non_negative(dilations[0], base[i])?,
            window_dilation: non_negative(dilations[1], window[i])?,
            reversed: reversal[i] != 0,
        })
    };
    (0..rank).map(dimension).collect()
}
