//! What ops and their fields are called.

use super::{Check, Convolution, DotGeneral, IndexDimensions, OpKind};

impl OpKind {
    /// The op's name with its dialect, such as `stablehlo.add`.
    pub fn name(&self) -> &str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Constant(_) => "stablehlo.constant",
            Self::Iota { .. } => "stablehlo.iota",
            Self::Compare { .. } => "stablehlo.compare",
            Self::Select => "stablehlo.select",
            Self::Clamp => "stablehlo.clamp",
            Self::Fma => "stablehlo.fma",
            Self::Convert => "stablehlo.convert",
            Self::BitcastConvert => "stablehlo.bitcast_convert",
            Self::ReducePrecision { .. } => "stablehlo.reduce_precision",
            Self::Map => "stablehlo.map",
            Self::BroadcastInDim { .. } => "stablehlo.broadcast_in_dim",
            Self::Reshape => "stablehlo.reshape",
            Self::Transpose { .. } => "stablehlo.transpose",
            Self::Reverse { .. } => "stablehlo.reverse",
            Self::Slice { .. } => "stablehlo.slice",
            Self::Concatenate { .. } => "stablehlo.concatenate",
            Self::Pad { .. } => "stablehlo.pad",
            Self::DynamicSlice => "stablehlo.dynamic_slice",
            Self::DynamicUpdateSlice => "stablehlo.dynamic_update_slice",
            Self::Gather { .. } => "stablehlo.gather",
            Self::Scatter { .. } => "stablehlo.scatter",
            Self::GetDimensionSize { .. } => "stablehlo.get_dimension_size",
            Self::Reduce { .. } => "stablehlo.reduce",
            Self::ReduceWindow { .. } => "stablehlo.reduce_window",
            Self::SelectAndScatter { .. } => "stablehlo.select_and_scatter",
            Self::Sort { .. } => "stablehlo.sort",
            Self::DotGeneral(_) => "stablehlo.dot_general",
            Self::Convolution(_) => "stablehlo.convolution",
            Self::Fft { .. } => "stablehlo.fft",
            Self::Cholesky { .. } => "stablehlo.cholesky",
            Self::TriangularSolve { .. } => "stablehlo.triangular_solve",
            Self::BatchNormInference { .. } => "stablehlo.batch_norm_inference",
            Self::BatchNormTraining { .. } => "stablehlo.batch_norm_training",
            Self::BatchNormGrad { .. } => "stablehlo.batch_norm_grad",
            Self::RngBitGenerator { .. } => "stablehlo.rng_bit_generator",
            Self::While => "stablehlo.while",
            Self::If => "stablehlo.if",
            Self::Case => "stablehlo.case",
            Self::Composite { .. } => "stablehlo.composite",
            Self::CustomCall(_) => "stablehlo.custom_call",
            Self::OptimizationBarrier => "stablehlo.optimization_barrier",
            Self::Tuple => "stablehlo.tuple",
            Self::GetTupleElement { .. } => "stablehlo.get_tuple_element",
            Self::AfterAll => "stablehlo.after_all",
            Self::ReplicaId => "stablehlo.replica_id",
            Self::PartitionId => "stablehlo.partition_id",
            Self::Collective(collective) => collective.kind.name(),
            Self::HostTransfer(transfer) => transfer.name(),
            Self::ShardingConstraint(_) => "sdy.sharding_constraint",
            Self::ManualComputation(_) => "sdy.manual_computation",
            Self::RaggedDot(_) => "chlo.ragged_dot",
            Self::TopK => "chlo.top_k",
            Self::Call { .. } => "func.call",
            Self::Check(Check::Equal) => "check.expect_eq",
            Self::Check(Check::AlmostEqual { .. }) => "check.expect_almost_eq",
            Self::Check(Check::Close { .. }) => "check.expect_close",
            Self::Other { name, .. } => name,
        }
    }
}

/// The names of the fields in StableHLO text, in the order of their declaration here.
impl IndexDimensions {
    pub(crate) const GATHER_FIELDS: [&str; 6] = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
        "index_vector_dim",
    ];
    pub(crate) const SCATTER_FIELDS: [&str; 6] = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
        "index_vector_dim",
    ];
}

impl DotGeneral {
    pub(crate) const FIELDS: [&str; 4] = [
        "lhs_batching_dimensions",
        "rhs_batching_dimensions",
        "lhs_contracting_dimensions",
        "rhs_contracting_dimensions",
    ];
}

impl Convolution {
    /// For the input, the kernel and the output: two single dimensions, then the spatial ones.
    pub(crate) const FIELDS: [[&str; 3]; 3] = [
        ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
        ["kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"],
        ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
    ];
}

/// The attributes that list one number or flag per dimension, written `array<…>` now and `dense<…>` formerly.
pub(crate) const INTEGER_LISTS: [&str; 21] = [
    "base_dilations",
    "broadcast_dimensions",
    "broadcast_sizes",
    "dimensions",
    "edge_padding_high",
    "edge_padding_low",
    "fft_length",
    "interior_padding",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
    "lhs_dilation",
    "limit_indices",
    "permutation",
    "rhs_dilation",
    "slice_sizes",
    "start_indices",
    "strides",
    "window_dilations",
    "window_dimensions",
    "window_reversal",
    "window_strides",
];
