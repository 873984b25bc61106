//! The verifier. A module that passes has:
//!
//! - values that are declared, defined once, and used only after their definition and within its region;
//! - ops that meet the specification's constraints, with the result types that it implies;
//! - functions with distinct names, and calls that match their callees and never recur;
//! - a size and a depth that stay within the limits when every call is inlined.

mod calls;
mod collective;
mod control;
mod elementwise;
mod indexing;
mod inputs;
mod linear_algebra;
mod movement;
mod ragged_dot;
mod reduction;

use pjrt_core::{ElementType, Result};

use crate::fault::{Fault, Located, ensure};
use crate::ir::{BinaryOp, Commas, Function, Location, Module, Op, OpKind, Region, Type, UnaryOp, ValueId};
use crate::limits::{self, MAX_NESTING};
use inputs::{Inputs, scalar};
pub(crate) use reduction::is_promotable;

/// Checks a module against the specification and the limits. The error says which constraint failed, and where.
pub fn verify(module: &Module) -> Result<()> {
    verify_located(module).map_err(|fault| fault.into_error())
}

pub(crate) fn verify_located(module: &Module) -> Located<()> {
    module.functions.iter().try_for_each(verify_function)?;
    calls::check(module)
}

/// Checks everything about a function but what it calls.
pub(crate) fn verify_function(function: &Function) -> Located<()> {
    check_attribute_counts(function).map_err(|error| Fault::new(error, &function.location))?;
    let mut walk = Walk { function, states: vec![State::Undefined; function.types.len()], declared: Vec::new() };
    walk.region(&function.body, &function.location, 0)
}

/// Checks an op's constraints and gives its result types.
///
/// `wanted` supplies what the operands leave open: the result types of ops such as `reshape` and `call`, or just the
/// element type for `convert` and, optionally, the products. All values must be in `types`.
pub(crate) fn infer(
    types: &[Type],
    kind: &OpKind,
    operands: &[ValueId],
    regions: &[Region],
    wanted: &[Type],
) -> Result<Vec<Type>> {
    if let Some(count) = region_count(kind) {
        ensure!(regions.len() == count, "expected {count} regions, but got {}", regions.len());
    }
    let op = &Inputs { types, operands, regions, wanted };
    let shape = match kind {
        OpKind::Constant(literal) => op.arrays::<0>().and_then(|_| inputs::array(literal.shape()).cloned()),
        OpKind::Iota { dimension } => movement::iota(op, *dimension),
        OpKind::Unary(unary) => elementwise::unary(op, *unary),
        OpKind::Binary(binary) => elementwise::binary(op, *binary),
        OpKind::Compare { total_order, .. } => elementwise::compare(op, *total_order),
        OpKind::Select => elementwise::select(op),
        OpKind::Clamp => elementwise::clamp(op),
        OpKind::Fma => elementwise::fma(op),
        OpKind::Convert => elementwise::convert(op),
        OpKind::BitcastConvert => elementwise::bitcast_convert(op),
        OpKind::ReducePrecision { exponent_bits, .. } => elementwise::reduce_precision(op, *exponent_bits),
        OpKind::Map => elementwise::map(op),
        OpKind::BroadcastInDim { dimensions } => movement::broadcast_in_dim(op, dimensions),
        OpKind::Reshape => movement::reshape(op),
        OpKind::Transpose { permutation } => movement::transpose(op, permutation),
        OpKind::Reverse { dimensions } => movement::reverse(op, dimensions),
        OpKind::Slice { start, limit, strides } => movement::slice(op, start, limit, strides),
        OpKind::Concatenate { dimension } => movement::concatenate(op, *dimension),
        OpKind::Pad { low, high, interior } => movement::pad(op, low, high, interior),
        OpKind::GetDimensionSize { dimension } => movement::get_dimension_size(op, *dimension),
        OpKind::DynamicSlice => indexing::dynamic_slice(op),
        OpKind::DynamicUpdateSlice => indexing::dynamic_update_slice(op),
        OpKind::Gather { dimensions, slice_sizes, .. } => indexing::gather(op, dimensions, slice_sizes),
        OpKind::Scatter { dimensions, .. } => return indexing::scatter(op, dimensions),
        OpKind::Reduce { dimensions } => return reduction::reduce(op, dimensions),
        OpKind::ReduceWindow { window } => return reduction::reduce_window(op, window),
        OpKind::SelectAndScatter { window } => reduction::select_and_scatter(op, window),
        OpKind::Sort { dimension, .. } => return reduction::sort(op, *dimension),
        OpKind::TopK => return reduction::top_k(op),
        OpKind::BatchNormInference { feature_index, .. } => reduction::batch_norm_inference(op, *feature_index),
        OpKind::BatchNormTraining { feature_index, .. } => return reduction::batch_norm_training(op, *feature_index),
        OpKind::BatchNormGrad { feature_index, .. } => return reduction::batch_norm_grad(op, *feature_index),
        OpKind::DotGeneral(dot) => linear_algebra::dot_general(op, dot),
        OpKind::RaggedDot(product) => ragged_dot::ragged_dot(op, product),
        OpKind::Convolution(convolution) => linear_algebra::convolution(op, convolution),
        OpKind::Fft { kind, lengths } => linear_algebra::fft(op, *kind, lengths),
        OpKind::Cholesky { .. } => linear_algebra::cholesky(op),
        OpKind::TriangularSolve { left_side, .. } => linear_algebra::triangular_solve(op, *left_side),
        OpKind::RngBitGenerator { algorithm } => return elementwise::rng_bit_generator(op, *algorithm),
        OpKind::While => return control::while_loop(op),
        OpKind::If => return control::branches(op, ElementType::Pred),
        OpKind::Case => return control::branches(op, ElementType::S32),
        OpKind::OptimizationBarrier => return control::carried(op),
        OpKind::Tuple => return Ok(vec![limits::tuple(op.operand_types().cloned().collect())?]),
        OpKind::GetTupleElement { index } => return control::get_tuple_element(op, *index),
        OpKind::AfterAll => control::after_all(op),
        OpKind::ReplicaId | OpKind::PartitionId => return op.arrays::<0>().map(|_| vec![scalar(ElementType::U32)]),
        OpKind::Check(check) => return control::check(op, check),
        OpKind::Collective(known) => return collective::collective(op, known),
        OpKind::HostTransfer(transfer) => return collective::host_transfer(op, transfer),
        OpKind::ShardingConstraint(_) => return collective::sharding_constraint(op),
        OpKind::ManualComputation(manual) => return collective::manual_computation(op, manual),
        OpKind::Call { .. } | OpKind::Composite { .. } | OpKind::CustomCall(_) | OpKind::Other { .. } => {
            return Ok(wanted.to_vec());
        }
    };
    Ok(vec![Type::Tensor(shape?)])
}

/// The CHLO op that a composite of `function` is named after, if it has that op's signature and no attribute that the op
/// lacks. That is how JAX sends CHLO ops. Any other composite means only what its decomposition does.
pub fn op_of_composite(function: &Function, composite: &Op) -> Option<OpKind> {
    let OpKind::Composite { name, attributes, .. } = &composite.kind else { return None };
    let (kind, known_attributes): (_, &[&str]) = match name.as_str() {
        "chlo.top_k" => (OpKind::TopK, &["k", "is_stable"]),
        "chlo.ragged_dot" => (
            OpKind::RaggedDot(Box::new(ragged_dot::of_composite(attributes)?)),
            &["ragged_dot_dimension_numbers", "precision_config"],
        ),
        "chlo.mulhi" => (OpKind::Binary(BinaryOp::MulHi), &[]),
        "chlo.polygamma" => (OpKind::Binary(BinaryOp::Polygamma), &[]),
        "chlo.zeta" => (OpKind::Binary(BinaryOp::Zeta), &[]),
        _ if name.starts_with("chlo.") => (OpKind::Unary(*UnaryOp::ALL.iter().find(|op| op.name() == name)?), &[]),
        _ => return None,
    };
    if !attributes.0.iter().all(|(name, _)| known_attributes.contains(&name.as_str())) {
        return None;
    }
    let results: Vec<Type> = composite.results.iter().map(|&result| function.type_of(result).clone()).collect();
    let inferred = infer(&function.types, &kind, &composite.operands, &[], &results).ok()?;
    (inferred == results).then_some(kind)
}

/// How many regions an op has, if that is fixed.
fn region_count(kind: &OpKind) -> Option<usize> {
    use OpKind::*;
    match kind {
        Case | Collective(_) | Other { .. } => None,
        While | If | SelectAndScatter { .. } => Some(2),
        Map | Scatter { .. } | Reduce { .. } | ReduceWindow { .. } | Sort { .. } | ManualComputation(_) => Some(1),
        _ => Some(0),
    }
}

fn check_attribute_counts(function: &Function) -> Result<()> {
    ensure!(
        function.parameter_attributes.len() == function.body.parameters.len()
            && function.result_attributes.len() == function.body.results.len(),
        "@{} must have one set of attributes for each parameter and each result",
        function.name
    );
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    OutOfScope,
}

/// One pass over a function, in the order in which it runs.
struct Walk<'a> {
    function: &'a Function,
    states: Vec<State>,
    /// The result types of the op being checked, kept to reuse its allocation.
    declared: Vec<Type>,
}

impl Walk<'_> {
    fn region(&mut self, region: &Region, owner: &Location, depth: usize) -> Located<()> {
        if depth > MAX_NESTING {
            return Err(Fault::new(limits::too_deep(), owner));
        }
        self.define(&region.parameters).map_err(|error| Fault::new(error, owner))?;
        for op in &region.ops {
            for inner in &op.regions {
                self.region(inner, &op.location, depth + 1)?;
            }
            self.op(op).map_err(|error| Fault::new(error.context(op.kind.name()), &op.location))?;
        }
        self.check_visible(&region.results).map_err(|error| Fault::new(error.context("return"), owner))?;
        for value in region.parameters.iter().chain(region.ops.iter().flat_map(|op| &op.results)) {
            self.states[value.index()] = State::OutOfScope;
        }
        Ok(())
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        self.check_visible(&op.operands)?;
        self.define(&op.results)?;
        self.declared.clear();
        self.declared.extend(op.results.iter().map(|&value| self.function.type_of(value).clone()));
        let inferred = infer(&self.function.types, &op.kind, &op.operands, &op.regions, &self.declared)?;
        ensure!(
            inferred == self.declared,
            "the result must be ({}), but is declared as ({})",
            Commas(inferred.iter()),
            Commas(self.declared.iter())
        );
        Ok(())
    }

    fn define(&mut self, values: &[ValueId]) -> Result<()> {
        for value in values.iter().map(|value| value.index()) {
            ensure!(value < self.states.len(), "value {value} does not belong to this function");
            ensure!(self.states[value] == State::Undefined, "value {value} is defined twice");
            self.states[value] = State::Visible;
        }
        Ok(())
    }

    fn check_visible(&self, values: &[ValueId]) -> Result<()> {
        for value in values.iter().map(|value| value.index()) {
            ensure!(
                self.states.get(value) == Some(&State::Visible),
                "value {value} is used before its definition or outside its region"
            );
        }
        Ok(())
    }
}
