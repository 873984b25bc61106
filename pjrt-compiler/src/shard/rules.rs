//! Which dimensions of an op's operands and results run together, and so can be cut together.

use pjrt_stablehlo::ir::{
    BinaryOp, CollectiveKind, Convolution, DotGeneral, IndexDimensions, Literal, OpKind, RaggedDot, Region,
    WindowDimension,
};

use crate::linalg_target::LinalgTarget;
use crate::lower::elementwise_function;

/// Dimensions that run together. An op takes whole the dimensions that are in none.
pub(super) struct Factor {
    pub role: Role,
    /// Each is a position among the operands and then the results, and a dimension of that value.
    pub dimensions: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The op gives a tile of its results from the same tile of its operands.
    Parallel,
    /// Tiles of the operands give partial results, which this op combines.
    Reduced(BinaryOp),
    /// The op takes it whole, but a layout carries over to the other side.
    Whole,
}

/// For an op that passes on its one operand.
pub(super) fn identity(rank: usize) -> Vec<Factor> {
    (0..rank).map(|d| Factor { role: Role::Parallel, dimensions: vec![(0, d), (1, d)] }).collect()
}

/// `dims` are those of the operands and then of the results. `body` comes with operand 1, if that is a constant.
pub(super) fn factors(
    kind: &OpKind,
    dims: &[&[usize]],
    operand_count: usize,
    body: Option<(&Region, Option<&Literal>)>,
) -> Vec<Factor> {
    let mut rule = Rule { dims, result: operand_count, factors: Vec::new() };
    let rank = dims.first().map_or(0, |dims| dims.len());
    let is_unchanged = |d: usize| dims[0][d] == dims[operand_count][d];
    match kind {
        _ if is_elementwise(kind, dims) => rule.aligned(|_| true),
        // One side has a further last dimension if the widths differ.
        OpKind::BitcastConvert => rule.leading(rank.min(dims[1].len())),
        &OpKind::Iota { dimension } => rule.aligned(|d| d != dimension),
        OpKind::BroadcastInDim { dimensions } => {
            for d in 0..dims[1].len() {
                let source = dimensions.iter().position(|&to| to == d).filter(|&from| dims[0][from] == dims[1][d]);
                rule.tie(Role::Parallel, source.map(|from| (0, from)).into_iter().chain([(1, d)]));
            }
        }
        OpKind::Transpose { permutation } => {
            permutation.iter().enumerate().for_each(|(d, &from)| rule.tie(Role::Parallel, [(0, from), (1, d)]));
        }
        OpKind::Reshape => rule.reshape(),
        OpKind::Reverse { dimensions } => rule.aligned(|d| !dimensions.contains(&d)),
        OpKind::Slice { strides, .. } => rule.aligned(|d| is_unchanged(d) && strides[d] == 1),
        &OpKind::Concatenate { dimension } | &OpKind::Sort { dimension, .. } => rule.aligned(|d| d != dimension),
        OpKind::Pad { low, high, interior } => rule.aligned(|d| (low[d], high[d], interior[d]) == (0, 0, 0)),
        OpKind::DynamicSlice => {
            (0..rank).filter(|&d| is_unchanged(d)).for_each(|d| rule.tie(Role::Parallel, [(0, d), (operand_count, d)]));
        }
        OpKind::DynamicUpdateSlice => (0..rank).for_each(|d| match dims[0][d] == dims[1][d] {
            true => rule.tie(Role::Parallel, [(0, d), (1, d), (operand_count, d)]),
            false => rule.tie(Role::Whole, [(0, d), (operand_count, d)]),
        }),
        OpKind::Gather { dimensions, .. } => rule.indexed(dimensions, &[0], 1, &[2], Role::Parallel),
        OpKind::Scatter { dimensions, .. } => {
            let count = operand_count / 2;
            let targets: Vec<_> = (0..count).chain(operand_count..dims.len()).collect();
            let updates: Vec<_> = (count + 1..operand_count).collect();
            // Each partition can add its own updates, if summing the targets then moves less than gathering those.
            let size = |end: usize| dims[end].iter().fold(1_usize, |size, &along| size.saturating_mul(along));
            let adds = body.and_then(|(body, _)| body.as_binary()) == Some(BinaryOp::Add);
            let is_summed = count == 1 && adds && size(0) <= size(updates[0]);
            let role = if is_summed { Role::Reduced(BinaryOp::Add) } else { Role::Whole };
            rule.indexed(dimensions, &targets, count, &updates, role);
        }
        OpKind::Reduce { dimensions } => {
            rule.reduce(dimensions, body.and_then(|(body, initial)| combiner(body, initial)))
        }
        OpKind::ReduceWindow { window } | OpKind::SelectAndScatter { window } => {
            rule.aligned(|d| is_trivial(&window[d]))
        }
        OpKind::DotGeneral(dot) => rule.dot_general(dot),
        OpKind::RaggedDot(product) => rule.ragged_dot(product),
        OpKind::Convolution(convolution) => rule.convolution(convolution),
        OpKind::TopK => rule.leading(rank.saturating_sub(1)),
        OpKind::Fft { lengths, .. } => rule.leading(rank - lengths.len()),
        OpKind::Cholesky { .. } | OpKind::TriangularSolve { .. } => rule.leading(rank - 2),
        OpKind::CustomCall(call) => {
            if let Some(target) = LinalgTarget::parse(&call.target) {
                let batch = dims.first().map_or(&[][..], |first| &first[..target.batch_rank(rank)]);
                rule.leading(if dims.iter().all(|dims| dims.starts_with(batch)) { batch.len() } else { 0 });
            }
        }
        _ => {}
    }
    rule.factors
}

fn is_elementwise(kind: &OpKind, dims: &[&[usize]]) -> bool {
    use OpKind::*;
    let is_alike = matches!(dims, [operand, result] if operand == result);
    match kind {
        Unary(_) | Binary(_) | Compare { .. } | Select | Clamp | Fma | Convert | ReducePrecision { .. } | Map => true,
        // In a manual computation, where they run along other axes than those that cut their operands.
        Collective(collective) => {
            is_alike && matches!(collective.kind, CollectiveKind::AllReduce | CollectiveKind::Permute)
        }
        CustomCall(call) => is_alike && (call.is_annotation() || elementwise_function(&call.target).is_some()),
        _ => false,
    }
}

fn is_trivial(window: &WindowDimension) -> bool {
    (window.size, window.stride, window.base_dilation, window.padding_low, window.padding_high) == (1, 1, 1, 0, 0)
}

/// The op of a reduction, if its tiles can be reduced apart. Each starts from the initial value, which must not matter.
fn combiner(body: &Region, initial: Option<&Literal>) -> Option<BinaryOp> {
    let binary = body.as_binary()?;
    let starts_at_zero = initial.is_some_and(|initial| initial.stored_bytes().iter().all(|&byte| byte == 0));
    let is_sound = match binary {
        BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or => true,
        BinaryOp::Add | BinaryOp::Xor => starts_at_zero,
        _ => false,
    };
    is_sound.then_some(binary)
}

struct Rule<'a> {
    dims: &'a [&'a [usize]],
    /// The position of the first result.
    result: usize,
    factors: Vec<Factor>,
}

impl Rule<'_> {
    fn tie(&mut self, role: Role, dimensions: impl IntoIterator<Item = (usize, usize)>) {
        self.factors.push(Factor { role, dimensions: dimensions.into_iter().collect() });
    }

    /// Ties dimension `d` of all values that are no scalars.
    fn tie_all(&mut self, role: Role, d: usize) {
        let dims = self.dims;
        self.tie(role, (0..dims.len()).filter(|&end| d < dims[end].len()).map(|end| (end, d)));
    }

    /// For an op whose values are scalars or have one rank.
    fn aligned(&mut self, is_parallel: impl Fn(usize) -> bool) {
        for d in 0..self.dims[self.result].len() {
            self.tie_all(if is_parallel(d) { Role::Parallel } else { Role::Whole }, d);
        }
    }

    fn leading(&mut self, count: usize) {
        (0..count).for_each(|d| self.tie_all(Role::Parallel, d));
    }

    /// Ties the dimensions that have as many elements before them. Cutting either cuts the elements in the same way.
    fn reshape(&mut self) {
        let starts = |dims: &[usize]| -> Vec<(usize, usize)> {
            let before = |d: usize| dims[..d].iter().fold(1_usize, |count, &size| count.saturating_mul(size));
            (0..dims.len()).filter(|&d| dims[d] > 1 && !dims.contains(&0)).map(|d| (d, before(d))).collect()
        };
        let (old, new) = (starts(self.dims[0]), starts(self.dims[1]));
        for (from, before) in old {
            let to = new.iter().find(|start| start.1 == before);
            to.into_iter().for_each(|&(to, _)| self.tie(Role::Parallel, [(0, from), (1, to)]));
        }
    }

    fn reduce(&mut self, reduced: &[usize], combiner: Option<BinaryOp>) {
        let (inputs, results) = (0..self.result / 2, self.result..self.dims.len());
        for (to, from) in (0..self.dims[0].len()).filter(|d| !reduced.contains(d)).enumerate() {
            let kept = inputs.clone().map(|input| (input, from)).chain(results.clone().map(|result| (result, to)));
            self.tie(Role::Parallel, kept);
        }
        for &d in reduced {
            self.tie(combiner.map_or(Role::Whole, Role::Reduced), inputs.clone().map(|input| (input, d)));
        }
    }

    /// A gather reads `arrays` into `pieces`, and a scatter writes `pieces` into them. `role` is that of the
    /// dimensions that list the indices, unless `arrays` have them too.
    fn indexed(&mut self, numbers: &IndexDimensions, arrays: &[usize], indices: usize, pieces: &[usize], role: Role) {
        let (array, piece) = (self.dims[arrays[0]], self.dims[pieces[0]]);
        let all = |ends: &[usize], d: usize| ends.iter().map(|&end| (end, d)).collect::<Vec<_>>();
        let of_indices = (0..self.dims[indices].len()).filter(|&d| d != numbers.index_vector_dim);
        let mut is_tied = vec![false; array.len()];
        for (d, from) in (0..piece.len()).filter(|d| !numbers.window_dims.contains(d)).zip(of_indices) {
            let mut dimensions = [all(pieces, d), vec![(indices, from)]].concat();
            let batch = numbers.indices_batching_dims.iter().position(|&batching| batching == from);
            if let Some(along) = batch.map(|batch| numbers.operand_batching_dims[batch]) {
                is_tied[along] = true;
                dimensions.extend(all(arrays, along));
            }
            self.tie(if batch.is_some() { Role::Parallel } else { role }, dimensions);
        }
        let has_window = |d: &usize| !numbers.collapsed_dims.contains(d) && !numbers.operand_batching_dims.contains(d);
        for (&d, along) in numbers.window_dims.iter().zip((0..array.len()).filter(has_window)) {
            if piece[d] == array[along] && !numbers.index_map.contains(&along) {
                is_tied[along] = true;
                self.tie(Role::Parallel, [all(arrays, along), all(pieces, d)].concat());
            }
        }
        (0..array.len()).filter(|&d| !is_tied[d]).for_each(|d| self.tie(Role::Whole, all(arrays, d)));
    }

    /// Only the groups and the ragged dimension must stay whole.
    fn ragged_dot(&mut self, product: &RaggedDot) {
        let axes = product.axes([0, 1, 2].map(|operand| self.dims[operand].len()));
        for axis in axes[1..].iter().filter(|axis| axis.lhs != Some(product.ragged)) {
            let role = if axis.result.is_some() { Role::Parallel } else { Role::Reduced(BinaryOp::Add) };
            let dimensions = [axis.lhs, axis.rhs, axis.sizes, axis.result];
            self.tie(role, (0..).zip(dimensions).filter_map(|(end, d)| Some((end, d?))));
        }
    }

    fn dot_general(&mut self, dot: &DotGeneral) {
        for (d, (&lhs, &rhs)) in dot.lhs_batching.iter().zip(&dot.rhs_batching).enumerate() {
            self.tie(Role::Parallel, [(0, lhs), (1, rhs), (2, d)]);
        }
        let dims = self.dims;
        let free = |side: usize, batching: &[usize], contracting: &[usize]| -> Vec<_> {
            (0..dims[side].len())
                .filter(|d| !batching.contains(d) && !contracting.contains(d))
                .map(|d| (side, d))
                .collect()
        };
        let free = [free(0, &dot.lhs_batching, &dot.lhs_contracting), free(1, &dot.rhs_batching, &dot.rhs_contracting)];
        for (source, d) in free.concat().into_iter().zip(dot.lhs_batching.len()..) {
            self.tie(Role::Parallel, [source, (2, d)]);
        }
        for (&lhs, &rhs) in dot.lhs_contracting.iter().zip(&dot.rhs_contracting) {
            self.tie(Role::Reduced(BinaryOp::Add), [(0, lhs), (1, rhs)]);
        }
    }

    fn convolution(&mut self, conv: &Convolution) {
        let is_ungrouped = (conv.feature_group_count, conv.batch_group_count) == (1, 1);
        let role = |is_parallel| if is_parallel { Role::Parallel } else { Role::Whole };
        self.tie(role(conv.batch_group_count == 1), [(0, conv.input_batch), (2, conv.output_batch)]);
        self.tie(role(is_ungrouped), [(1, conv.kernel_output_feature), (2, conv.output_feature)]);
        for (&input, &output) in conv.input_spatial.iter().zip(&conv.output_spatial) {
            self.tie(Role::Whole, [(0, input), (2, output)]);
        }
        if is_ungrouped {
            self.tie(Role::Reduced(BinaryOp::Add), [(0, conv.input_feature), (1, conv.kernel_input_feature)]);
        }
    }
}
