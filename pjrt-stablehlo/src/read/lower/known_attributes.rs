//! The attributes that each op has. Any other may be a misspelling of one, so ignoring it could give a wrong result.

use pjrt_core::{Error, Result};

use crate::ir::Attributes;

/// XLA puts these on any op that it exports. They give the layout in which it would store the result.
const LAYOUT_HINTS: &str = "xla_shape result_layout source_layout";

/// Refuses an attribute that the op does not have. One of another dialect, such as `mhlo.sharding`, is not the op's own,
/// and nor is one that TensorFlow marks as private with a leading underscore.
pub(super) fn check(dialect: &str, op: &str, attributes: &Attributes) -> Result<()> {
    for (name, _) in &attributes.0 {
        let is_among = |names: &str| names.split_ascii_whitespace().any(|known| known == name);
        if !(is_among(names(dialect, op)) || is_among(LAYOUT_HINTS) || name.contains('.') || name.starts_with('_')) {
            return Err(Error::unimplemented(format!("the attribute `{name}` is not supported on this op")));
        }
    }
    Ok(())
}

fn names(dialect: &str, op: &str) -> &'static str {
    match (dialect, op) {
        (_, "constant") | ("chlo", "constant_like") => "value",
        ("stablehlo", _) => of_stablehlo(op),
        ("func", "call") => "callee no_inline arg_attrs res_attrs",
        ("check", _) => "value tolerance min_ulp_difference max_ulp_difference",
        ("chlo", "broadcast_compare") => "broadcast_dimensions comparison_direction compare_type",
        ("chlo", _) if op.starts_with("broadcast_") => "broadcast_dimensions",
        ("chlo", "ragged_dot") => "ragged_dot_dimension_numbers precision_config",
        ("chlo", "scan") => "dimension scan_dim_size is_reverse is_associative operandSegmentSizes resultSegmentSizes",
        ("chlo", "top_k") => "k is_stable",
        ("sdy", _) => "sharding in_shardings out_shardings manual_axes",
        _ => "",
    }
}

fn of_stablehlo(op: &str) -> &'static str {
    match op {
        "all_gather" => "all_gather_dim replica_groups channel_handle use_global_device_ids",
        "all_reduce" => "replica_groups channel_handle use_global_device_ids",
        "all_to_all" => "split_dimension concat_dimension split_count replica_groups channel_handle",
        "batch_norm_grad" | "batch_norm_inference" | "batch_norm_training" => "epsilon feature_index",
        "broadcast" => "broadcast_sizes",
        "broadcast_in_dim" => "broadcast_dimensions",
        "cbrt"
        | "cosine"
        | "exp2"
        | "exponential"
        | "exponential_minus_one"
        | "log"
        | "log2"
        | "log_plus_one"
        | "logistic"
        | "rsqrt"
        | "sine"
        | "sqrt"
        | "tan"
        | "tanh" => "result_accuracy",
        "cholesky" => "lower",
        "collective_broadcast" => "replica_groups channel_handle has_dynamic_root",
        "collective_permute" => "source_target_pairs channel_handle",
        "collective_reduce" => "replica_groups channel_handle has_dynamic_root use_global_device_ids",
        "compare" => "comparison_direction compare_type",
        "composite" => "name composite_attributes decomposition version",
        "concatenate" | "get_dimension_size" | "set_dimension_size" => "dimension",
        // The first version of `dynamic_conv` has a `padding` beside the operand that replaces it.
        "convolution" | "dynamic_conv" => {
            "dimension_numbers window_strides padding lhs_dilation rhs_dilation window_reversal feature_group_count
             batch_group_count precision_config"
        }
        "cross-replica-sum" => "replica_groups",
        "dot" => "precision_config",
        // Bytecode has the fields of the algorithm among the op's attributes.
        "dot_general" => {
            "dot_dimension_numbers precision_config algorithm lhs_precision_type rhs_precision_type accumulation_type
             lhs_component_count rhs_component_count num_primitive_operations allow_imprecise_accumulation"
        }
        "dynamic_broadcast_in_dim" => "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
        "dynamic_gather" => "dimension_numbers indices_are_sorted",
        "dynamic_iota" | "iota" => "iota_dimension",
        "dynamic_slice" => "slice_sizes",
        "einsum" | "unary_einsum" => "einsum_config",
        "fft" => "fft_type fft_length",
        "gather" => "dimension_numbers slice_sizes indices_are_sorted",
        "get_tuple_element" => "index",
        "infeed" => "infeed_config layout",
        "map" | "reduce" | "reverse" => "dimensions",
        "outfeed" => "outfeed_config",
        "pad" => "edge_padding_low edge_padding_high interior_padding",
        "recv" | "send" => "channel_handle is_host_transfer source_target_pairs",
        "reduce_precision" => "exponent_bits mantissa_bits",
        "reduce_scatter" => "scatter_dimension replica_groups channel_handle use_global_device_ids",
        "reduce_window" => "window_dimensions window_strides base_dilations window_dilations padding",
        "rng" => "rng_distribution",
        "rng_bit_generator" => "rng_algorithm",
        "scatter" => "scatter_dimension_numbers indices_are_sorted unique_indices",
        "select_and_scatter" => "window_dimensions window_strides padding",
        "slice" => "start_indices limit_indices strides",
        "sort" => "dimension is_stable",
        "torch_index_select" => "dim batch_dims",
        "transpose" => "permutation",
        "triangular_solve" => "left_side lower unit_diagonal transpose_a",
        _ => "",
    }
}
