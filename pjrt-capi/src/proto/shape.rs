//! `ShapeProto`, in which compile options ask for a layout and a compiled HLO module tells one.

use pjrt_core::{Error, Result, Shape};
use prost::Message;

use super::decode;
use crate::convert::refuse_any;

/// The `PrimitiveType` of a tuple.
const TUPLE: i32 = 13;

#[derive(Clone, Message)]
pub(super) struct ShapeProto {
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub dimensions: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub tuple_shapes: Vec<ShapeProto>,
    #[prost(message, optional, tag = "5")]
    pub layout: Option<LayoutProto>,
    #[prost(bool, repeated, tag = "6")]
    pub is_dynamic_dimension: Vec<bool>,
}

/// The nested messages are kept as bytes, since only their presence matters.
#[derive(Clone, Message)]
pub(super) struct LayoutProto {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub tiles: Vec<Vec<u8>>,
    #[prost(int64, tag = "7")]
    pub element_size_in_bits: i64,
    #[prost(int64, tag = "8")]
    pub memory_space: i64,
    /// 0 is dense, and the others are sparse.
    #[prost(int32, repeated, tag = "9")]
    pub dim_level_types: Vec<i32>,
    #[prost(bytes = "vec", optional, tag = "10")]
    pub physical_shape: Option<Vec<u8>>,
    #[prost(int64, tag = "15")]
    pub dynamic_shape_metadata_prefix_bytes: i64,
    #[prost(int64, tag = "16")]
    pub tail_padding_alignment_in_elements: i64,
    #[prost(bytes = "vec", repeated, tag = "17")]
    pub split_configs: Vec<Vec<u8>>,
}

/// The arrays in these shapes, with tuples flattened.
pub(super) fn arrays(shapes: impl IntoIterator<Item = ShapeProto>) -> Vec<ShapeProto> {
    let flatten =
        |shape: ShapeProto| if shape.element_type == TUPLE { arrays(shape.tuple_shapes) } else { vec![shape] };
    shapes.into_iter().flat_map(flatten).collect()
}

impl ShapeProto {
    /// Refuses a layout other than the dense row-major one that executables take and give.
    pub fn check_layout(&self) -> Result<()> {
        if self.is_dynamic_dimension.contains(&true) {
            return Err(Error::unimplemented("a dynamic dimension is not supported"));
        }
        let Some(layout) = &self.layout else { return Ok(()) };
        let order = &layout.minor_to_major;
        // Without an order, the compiler may choose one.
        if !order.is_empty() && !order.iter().copied().eq((0..self.dimensions.len() as i64).rev()) {
            return Err(Error::unimplemented(format!("it must be row-major, but has minor-to-major {order:?}")));
        }
        refuse_any([
            ("tiles", !layout.tiles.is_empty()),
            ("memory_space", layout.memory_space != 0),
            ("dim_level_types", layout.dim_level_types.iter().any(|&level| level != 0)),
            ("physical_shape", layout.physical_shape.is_some()),
            ("dynamic_shape_metadata_prefix_bytes", layout.dynamic_shape_metadata_prefix_bytes != 0),
            ("tail_padding_alignment_in_elements", layout.tail_padding_alignment_in_elements > 1),
            ("split_configs", !layout.split_configs.is_empty()),
        ])
    }

    /// Rejects one that does not describe `shape`, which may be a partition's tile of the array.
    pub fn check_against(&self, shape: &Shape, is_tile: bool) -> Result<()> {
        let dims = &self.dimensions;
        let has_same_dims = dims.iter().copied().eq(shape.dims().iter().map(|&dim| dim as i64));
        if dims.len() != shape.rank() || !(is_tile || has_same_dims) {
            return Err(Error::invalid_argument(format!(
                "it has the dimensions {dims:?}, but the program has {shape}"
            )));
        }
        match self.layout.as_ref().map_or(0, |layout| layout.element_size_in_bits) {
            bits if bits == 0 || bits == shape.element().bits() as i64 => Ok(()),
            bits => {
                Err(Error::unimplemented(format!("an `element_size_in_bits` of {bits} is not supported for {shape}")))
            }
        }
    }
}

#[derive(Message)]
struct ModuleWithConfig {
    #[prost(message, optional, tag = "2")]
    config: Option<ModuleConfig>,
}

#[derive(Message)]
struct ModuleConfig {
    #[prost(message, optional, tag = "1")]
    entry_computation_layout: Option<ProgramShape>,
}

#[derive(Message)]
struct ProgramShape {
    #[prost(message, repeated, tag = "1")]
    parameters: Vec<ShapeProto>,
}

/// The minor-to-major order of each parameter of an `HloModuleProtoWithConfig`.
pub fn parameter_orders(bytes: &[u8]) -> Result<Vec<Vec<i64>>> {
    let module: ModuleWithConfig = decode(bytes, "HLO module")?;
    let signature = module.config.and_then(|config| config.entry_computation_layout).unwrap_or_default();
    Ok(arrays(signature.parameters).into_iter().map(|shape| shape.layout.unwrap_or_default().minor_to_major).collect())
}
