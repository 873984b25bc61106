//! The attributes of each op's generic form.

use pjrt_core::ElementType;

use super::communication;
use super::literal::Real;
use crate::ir::{
    Attribute, Attributes, Check, Commas, Convolution, CustomCall, DotGeneral, IndexDimensions, OpKind, Precision,
    RaggedDot, WindowDimension,
};
use crate::read::dense::padding_table;

type Entries = Vec<(&'static str, Attribute)>;

/// `result` is the shape of the first result, from which some attributes follow.
pub(super) fn attributes(kind: &OpKind, result: &[usize]) -> Attributes {
    use Attribute::Bool;
    let entries = match kind {
        OpKind::ReducePrecision { exponent_bits, mantissa_bits } => vec![
            ("exponent_bits", Attribute::Integer((*exponent_bits).into())),
            ("mantissa_bits", Attribute::Integer((*mantissa_bits).into())),
        ],
        OpKind::Map => vec![("dimensions", Attribute::integers(0..result.len() as i64))],
        OpKind::Reverse { dimensions } | OpKind::Reduce { dimensions } => vec![("dimensions", sizes(dimensions))],
        OpKind::Slice { start, limit, strides } => {
            vec![("start_indices", sizes(start)), ("limit_indices", sizes(limit)), ("strides", sizes(strides))]
        }
        OpKind::Concatenate { dimension } | OpKind::GetDimensionSize { dimension } => {
            vec![("dimension", size(*dimension))]
        }
        OpKind::Pad { low, high, interior } => vec![
            ("edge_padding_low", Attribute::integers(low.iter().copied())),
            ("edge_padding_high", Attribute::integers(high.iter().copied())),
            ("interior_padding", sizes(interior)),
        ],
        OpKind::DynamicSlice => vec![("slice_sizes", sizes(result))],
        OpKind::Gather { dimensions, slice_sizes, indices_are_sorted } => vec![
            ("dimension_numbers", index_dimensions("gather", IndexDimensions::GATHER_FIELDS, dimensions)),
            ("slice_sizes", sizes(slice_sizes)),
            ("indices_are_sorted", Bool(*indices_are_sorted)),
        ],
        OpKind::Scatter { dimensions, indices_are_sorted, unique_indices } => vec![
            ("scatter_dimension_numbers", index_dimensions("scatter", IndexDimensions::SCATTER_FIELDS, dimensions)),
            ("indices_are_sorted", Bool(*indices_are_sorted)),
            ("unique_indices", Bool(*unique_indices)),
        ],
        OpKind::ReduceWindow { window: dimensions } | OpKind::SelectAndScatter { window: dimensions } => {
            let extents = Attribute::Array(dimensions.iter().map(|dimension| size(dimension.size)).collect());
            [vec![("window_dimensions", extents)], window(dimensions, ["base_dilations", "window_dilations"])].concat()
        }
        OpKind::Sort { dimension, is_stable } => vec![("dimension", size(*dimension)), ("is_stable", Bool(*is_stable))],
        OpKind::TopK => vec![("k", size(result.last().copied().unwrap_or(0)))],
        OpKind::DotGeneral(dot) => dot_general(dot),
        OpKind::RaggedDot(product) => ragged_dot(product),
        OpKind::Convolution(conv) => convolution(conv),
        OpKind::Fft { kind, lengths } => {
            vec![("fft_type", Attribute::case("fft_type", kind.name())), ("fft_length", sizes(lengths))]
        }
        OpKind::Cholesky { lower } => vec![("lower", Bool(*lower))],
        OpKind::TriangularSolve { left_side, lower, unit_diagonal, transpose_a } => vec![
            ("left_side", Bool(*left_side)),
            ("lower", Bool(*lower)),
            ("unit_diagonal", Bool(*unit_diagonal)),
            ("transpose_a", Attribute::case("transpose", transpose_a.name())),
        ],
        OpKind::BatchNormInference { epsilon, feature_index }
        | OpKind::BatchNormTraining { epsilon, feature_index }
        | OpKind::BatchNormGrad { epsilon, feature_index } => vec![
            ("epsilon", Attribute::Opaque(format!("{} : f32", Real(ElementType::F32, epsilon.to_bits().into())))),
            ("feature_index", size(*feature_index)),
        ],
        OpKind::RngBitGenerator { algorithm } => {
            vec![("rng_algorithm", Attribute::case("rng_algorithm", algorithm.name()))]
        }
        OpKind::Composite { name, decomposition, attributes } => vec![
            ("name", Attribute::String(name.clone().into_bytes())),
            ("decomposition", Attribute::Symbol(decomposition.clone())),
            ("composite_attributes", Attribute::Dictionary(attributes.clone())),
        ],
        OpKind::GetTupleElement { index } => vec![("index", size(*index))],
        OpKind::Check(Check::AlmostEqual { tolerance }) => vec![("tolerance", Attribute::Float(*tolerance))],
        OpKind::Check(Check::Close { min_ulps, max_ulps }) => vec![
            ("min_ulp_difference", Attribute::Opaque(format!("{min_ulps} : ui64"))),
            ("max_ulp_difference", Attribute::Opaque(format!("{max_ulps} : ui64"))),
        ],
        OpKind::CustomCall(call) => return custom_call(call),
        OpKind::Collective(collective) => return communication::collective(collective),
        OpKind::HostTransfer(transfer) => return communication::host_transfer(transfer),
        OpKind::ShardingConstraint(constraint) => return constraint.written.clone(),
        OpKind::ManualComputation(manual) => return manual.written.clone(),
        OpKind::Other { attributes, .. } => return attributes.clone(),
        // These have a pretty form.
        OpKind::Constant(_) | OpKind::Iota { .. } | OpKind::Compare { .. } | OpKind::Call { .. } => Vec::new(),
        OpKind::BroadcastInDim { .. } | OpKind::Transpose { .. } => Vec::new(),
        // These have no attributes.
        OpKind::Unary(_) | OpKind::Binary(_) | OpKind::Select | OpKind::Clamp | OpKind::Fma => Vec::new(),
        OpKind::Convert | OpKind::BitcastConvert | OpKind::Reshape | OpKind::DynamicUpdateSlice => Vec::new(),
        OpKind::While | OpKind::If | OpKind::Case | OpKind::OptimizationBarrier | OpKind::Tuple => Vec::new(),
        OpKind::AfterAll | OpKind::ReplicaId | OpKind::PartitionId | OpKind::Check(Check::Equal) => Vec::new(),
    };
    named(entries)
}

fn named(entries: impl IntoIterator<Item = (&'static str, Attribute)>) -> Attributes {
    Attributes(entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn size(size: usize) -> Attribute {
    Attribute::Integer(size as i64)
}

fn sizes(sizes: &[usize]) -> Attribute {
    Attribute::Array(sizes.iter().copied().map(size).collect())
}

/// The lists that are not empty, each with its name.
fn lists<const N: usize>(names: &[&'static str], lists: [&Vec<usize>; N]) -> Entries {
    names.iter().zip(lists).filter(|(_, list)| !list.is_empty()).map(|(&name, list)| (name, sizes(list))).collect()
}

fn index_dimensions(kind: &str, names: [&'static str; 6], dimensions: &IndexDimensions) -> Attribute {
    let IndexDimensions {
        window_dims, collapsed_dims, operand_batching_dims, indices_batching_dims, index_map, ..
    } = dimensions;
    let mut fields =
        lists(&names, [window_dims, collapsed_dims, operand_batching_dims, indices_batching_dims, index_map]);
    fields.push((names[5], size(dimensions.index_vector_dim)));
    Attribute::record(kind, named(fields))
}

/// The attributes of a window, apart from its size, that differ from their defaults.
fn window(window: &[WindowDimension], dilations: [&'static str; 2]) -> Entries {
    let unless_ones = |name, field: fn(&WindowDimension) -> usize| {
        let list: Vec<usize> = window.iter().map(field).collect();
        list.iter().any(|&entry| entry != 1).then(|| (name, sizes(&list)))
    };
    let pairs: Vec<Vec<i64>> = window.iter().map(|d| vec![d.padding_low, d.padding_high]).collect();
    let padding = padding_table(&pairs).ok().filter(|_| pairs.iter().flatten().any(|&amount| amount != 0));
    let reversal = Attribute::Array(window.iter().map(|d| Attribute::Bool(d.reversed)).collect());
    let entries = [
        unless_ones("window_strides", |d| d.stride),
        padding.map(|table| ("padding", table)),
        unless_ones(dilations[0], |d| d.base_dilation),
        unless_ones(dilations[1], |d| d.window_dilation),
        window.iter().any(|d| d.reversed).then_some(("window_reversal", reversal)),
    ];
    entries.into_iter().flatten().collect()
}

fn precision(precision: [Precision; 2]) -> Option<(&'static str, Attribute)> {
    let cases = precision.map(|precision| Attribute::case("precision", precision.name()));
    (precision != [Precision::Default; 2]).then(|| ("precision_config", Attribute::Array(cases.into())))
}

fn dot_general(dot: &DotGeneral) -> Entries {
    let fields =
        lists(&DotGeneral::FIELDS, [&dot.lhs_batching, &dot.rhs_batching, &dot.lhs_contracting, &dot.rhs_contracting]);
    let mut entries = vec![("dot_dimension_numbers", Attribute::record("dot", named(fields)))];
    entries.extend(precision(dot.precision));
    entries
}

fn ragged_dot(RaggedDot { dot, ragged, group }: &RaggedDot) -> Entries {
    let mut fields =
        lists(&DotGeneral::FIELDS, [&dot.lhs_batching, &dot.rhs_batching, &dot.lhs_contracting, &dot.rhs_contracting]);
    fields.extend(lists(&RaggedDot::FIELDS, [&vec![*ragged], &group.as_slice().to_vec()]));
    let fields = Commas(fields.iter().map(|(name, list)| format!("{name} = {list}")));
    let cases = Commas(dot.precision.iter().map(|precision| format!("#chlo<precision {}>", precision.name())));
    vec![
        ("ragged_dot_dimension_numbers", Attribute::Opaque(format!("#chlo.ragged_dot<{fields}>"))),
        ("precision_config", Attribute::Opaque(format!("[{cases}]"))),
    ]
}

fn convolution(conv: &Convolution) -> Entries {
    let layout = |letters: [(&str, usize); 2], spatial: &[usize]| {
        let label = |position| match letters.iter().find(|(_, at)| *at == position) {
            Some((letter, _)) => (*letter).to_owned(),
            None => spatial.iter().position(|&at| at == position).map_or("?".to_owned(), |i| i.to_string()),
        };
        format!("[{}]", Commas((0..spatial.len() + 2).map(label)))
    };
    let layouts = format!(
        "#stablehlo.conv<{}x{}->{}>",
        layout([("b", conv.input_batch), ("f", conv.input_feature)], &conv.input_spatial),
        layout([("i", conv.kernel_input_feature), ("o", conv.kernel_output_feature)], &conv.kernel_spatial),
        layout([("b", conv.output_batch), ("f", conv.output_feature)], &conv.output_spatial),
    );
    let mut entries = vec![("dimension_numbers", Attribute::Opaque(layouts))];
    entries.extend(window(&conv.window, ["lhs_dilation", "rhs_dilation"]));
    entries.push(("feature_group_count", size(conv.feature_group_count)));
    entries.push(("batch_group_count", size(conv.batch_group_count)));
    entries.extend(precision(conv.precision));
    entries
}

fn custom_call(call: &CustomCall) -> Attributes {
    let mut attributes = named([("call_target_name", Attribute::String(call.target.clone().into_bytes()))]);
    if call.has_side_effect {
        attributes.push("has_side_effect", Attribute::Bool(true));
    }
    if !call.called_computations.is_empty() {
        let symbols = call.called_computations.iter().cloned().map(Attribute::Symbol);
        attributes.push("called_computations", Attribute::Array(symbols.collect()));
    }
    attributes.0.extend_from_slice(&call.attributes.0);
    attributes
}
