//! Work on the weights alone, which is done once and shared by the executables for all shapes.
//!
//! A value is folded if it takes arithmetic to compute and is no larger than the weights that it comes from. That
//! covers merged adapters, normalisation folded into filters, and factorisations. Moving, broadcasting or widening a
//! weight stays in the program, where it fuses with its user and saves memory traffic.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::Specialised;
use pjrt_stablehlo::ir::{Function, Module, Op, OpKind, Region, ValueId};

/// Numbers computations, so that the same one gets the same number in the programs for different shapes.
#[derive(Default)]
pub(super) struct Numbering(HashMap<String, usize>);

impl Numbering {
    pub fn number(&mut self, description: String) -> usize {
        let next = self.0.len();
        *self.0.entry(description).or_insert(next)
    }
}

/// A value that is the same in every call.
#[derive(Clone, Copy)]
struct Fixed {
    /// The position of the op that gives it. A weight has none.
    op: Option<usize>,
    /// The size of the weights that it comes from.
    source_bytes: usize,
    takes_arithmetic: bool,
}

/// The values of the entry function that depend only on weights and constants.
pub(super) struct Analysis(HashMap<ValueId, Fixed>);

impl Analysis {
    pub fn new(specialised: &Specialised, weights: impl Iterator<Item = ValueId>) -> Self {
        let function = &specialised.module.functions[0];
        let mut fixed = HashMap::new();
        for weight in weights {
            let source_bytes = array(function, weight).map_or(0, Shape::device_bytes);
            fixed.insert(weight, Fixed { op: None, source_bytes, takes_arithmetic: false });
        }
        for (position, op) in function.body.ops.iter().enumerate() {
            let is_stable = |&result: &ValueId| !specialised.varies(result) && array(function, result).is_some();
            if !op.operands.iter().all(|operand| fixed.contains_key(operand)) || !op.results.iter().all(is_stable) {
                continue;
            }
            let Some(is_arithmetic) = classify(function, op) else { continue };
            let mut own = Fixed { op: Some(position), source_bytes: 0, takes_arithmetic: false };
            for operand in op.operands.iter().map(|operand| fixed[operand]) {
                own.source_bytes = own.source_bytes.saturating_add(operand.source_bytes);
                own.takes_arithmetic |= operand.takes_arithmetic || is_arithmetic;
            }
            // A value that is used twice must not count twice.
            let result_bytes = op.results.iter().filter_map(|&result| array(function, result)).map(Shape::device_bytes);
            let largest = op.operands.iter().map(|operand| fixed[operand].source_bytes).max().unwrap_or(0);
            if !matches!(op.kind, OpKind::Concatenate { .. }) || result_bytes.sum::<usize>() > own.source_bytes {
                own.source_bytes = largest;
            }
            fixed.extend(op.results.iter().map(|&result| (result, own)));
        }
        Self(fixed)
    }

    /// The last values on the way from the weights to the rest of the program that are worth storing.
    pub fn values_to_fold(&self, function: &Function) -> Vec<ValueId> {
        let mut is_needed = vec![false; function.types.len()];
        mark(&function.body.results, &mut is_needed);
        let mut chosen = Vec::new();
        for op in function.body.ops.iter().rev() {
            let mut stays = !op.results.first().is_some_and(|result| self.0.contains_key(result));
            for &result in op.results.iter().filter(|result| is_needed[result.index()]) {
                if self.is_worth_folding(function, op, result) {
                    chosen.push(result);
                } else {
                    stays = true;
                }
            }
            if stays {
                mark_uses(op, &mut is_needed);
            }
        }
        chosen.reverse();
        chosen
    }

    fn is_worth_folding(&self, function: &Function, op: &Op, value: ValueId) -> bool {
        let (Some(fixed), Some(shape)) = (self.0.get(&value), array(function, value)) else { return false };
        let is_broadcast = matches!(op.kind, OpKind::BroadcastInDim { .. });
        fixed.takes_arithmetic && !is_broadcast && (1..=fixed.source_bytes).contains(&shape.device_bytes())
    }

    /// The ops that lead to `values`, by position.
    fn ancestors<'a>(&self, function: &'a Function, values: &[ValueId]) -> BTreeMap<usize, &'a Op> {
        let mut found = BTreeMap::new();
        let mut unvisited = values.to_vec();
        while let Some(value) = unvisited.pop() {
            if let Some(position) = self.0[&value].op
                && found.insert(position, &function.body.ops[position]).is_none()
            {
                unvisited.extend(&function.body.ops[position].operands);
            }
        }
        found
    }

    /// Adds the numbers of `values` to `numbers`, which has those of the weights.
    pub fn number(
        &self,
        function: &Function,
        values: &[ValueId],
        numbers: &mut HashMap<ValueId, usize>,
        numbering: &mut Numbering,
    ) {
        for op in self.ancestors(function, values).into_values() {
            let mut description = format!("{:?} {:?}", op.kind, op.regions.first().and_then(Region::as_binary));
            for operand in &op.operands {
                let _ = write!(description, " {}", numbers[operand]);
            }
            for (index, &result) in op.results.iter().enumerate() {
                numbers.insert(result, numbering.number(format!("{description} {index} {}", function.type_of(result))));
            }
        }
    }

    /// A program that computes `values` from some of the weights.
    pub fn extract(&self, module: &Module, values: &[ValueId]) -> Module {
        let whole = &module.functions[0];
        let ops: Vec<Op> = self.ancestors(whole, values).into_values().cloned().collect();
        let mut parameters: Vec<ValueId> = ops.iter().flat_map(|op| &op.operands).copied().collect();
        parameters.retain(|value| self.0[value].op.is_none());
        parameters.sort();
        parameters.dedup();
        let mut function = Function::default();
        function.name = "main".to_owned();
        function.public = true;
        function.types = whole.types.clone();
        function.body = Region::new(parameters, ops, values.to_vec());
        let mut extracted = Module::default();
        extracted.name = Some("fold_weights".to_owned());
        extracted.functions.push(function);
        extracted
    }
}

/// Makes `value` a further parameter. The op that gave it is left without a user.
pub(super) fn turn_into_parameter(function: &mut Function, analysis: &Analysis, value: ValueId) {
    let unused = function.add_value(function.type_of(value).clone());
    if let Some(position) = analysis.0[&value].op {
        for result in function.body.ops[position].results.iter_mut().filter(|result| **result == value) {
            *result = unused;
        }
    }
    function.body.parameters.push(value);
    function.parameter_attributes.push(Default::default());
}

/// Whether the op does arithmetic, if it is one that can run ahead of time.
fn classify(function: &Function, op: &Op) -> Option<bool> {
    let bits = |values: &[ValueId]| Some(array(function, *values.first()?)?.element().bits());
    match &op.kind {
        OpKind::Constant(_)
        | OpKind::Iota { .. }
        | OpKind::BroadcastInDim { .. }
        | OpKind::Reshape
        | OpKind::Transpose { .. }
        | OpKind::Reverse { .. }
        | OpKind::Slice { .. }
        | OpKind::BitcastConvert => Some(false),
        OpKind::Convert => Some(bits(&op.results)? < bits(&op.operands)?),
        OpKind::Unary(_)
        | OpKind::Binary(_)
        | OpKind::Compare { .. }
        | OpKind::Select
        | OpKind::Clamp
        | OpKind::Fma
        | OpKind::ReducePrecision { .. }
        | OpKind::Concatenate { .. }
        | OpKind::Pad { .. }
        | OpKind::Gather { .. }
        | OpKind::DotGeneral(_)
        | OpKind::Convolution(_)
        | OpKind::Fft { .. }
        | OpKind::Cholesky { .. }
        | OpKind::TriangularSolve { .. } => Some(true),
        // Any other body could use a value from outside, and is harder to compare.
        OpKind::Reduce { .. } => op.regions.first()?.as_binary().map(|_| true),
        OpKind::CustomCall(call) => {
            let is_linear_algebra = ["lapack_", "cusolver_"].iter().any(|prefix| call.target.starts_with(prefix));
            (is_linear_algebra && !call.has_side_effect && call.called_computations.is_empty()).then_some(true)
        }
        _ => None,
    }
}

fn array(function: &Function, value: ValueId) -> Option<&Shape> {
    function.type_of(value).shape().filter(|shape| shape.element() != ElementType::Token)
}

fn mark(values: &[ValueId], is_needed: &mut [bool]) {
    for value in values {
        is_needed[value.index()] = true;
    }
}

fn mark_uses(op: &Op, is_needed: &mut [bool]) {
    mark(&op.operands, is_needed);
    for region in &op.regions {
        mark(&region.results, is_needed);
        for inner in &region.ops {
            mark_uses(inner, is_needed);
        }
    }
}
