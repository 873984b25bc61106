//! Reduces a failing trial to the few ops that matter.

use std::collections::HashSet;

use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{Attributes, Function, OpKind, Region, ValueId};

use crate::Trial;

pub(crate) fn shrink(mut trial: Trial, fails: impl Fn(&Trial) -> bool) -> Trial {
    let attempt = |trial: &mut Trial, smaller: Option<Trial>| {
        smaller.filter(|smaller| fails(smaller)).map(|smaller| *trial = smaller).is_some()
    };
    // The earliest value that is wrong on its own, or else as few of the results as will do.
    let values: Vec<ValueId> = main(&trial).body.ops.iter().flat_map(|op| op.results.clone()).collect();
    let whole = trial.clone();
    let alone = |value: ValueId| whole.agreements[value.index()].map(|_| returning(&whole, vec![value]));
    if !values.into_iter().any(|value| attempt(&mut trial, alone(value))) {
        for index in (0..main(&trial).body.results.len()).rev() {
            let smaller = without_result(&trial, index);
            attempt(&mut trial, smaller);
        }
    }
    // The latest ops first, since cutting one of those removes the most.
    let firsts: Vec<ValueId> = main(&trial).body.ops.iter().filter_map(|op| op.results.first().copied()).collect();
    for value in firsts.into_iter().rev() {
        let smaller = with_arguments_for_op(&trial, value);
        attempt(&mut trial, smaller);
    }
    trial
}

fn main(trial: &Trial) -> &Function {
    &trial.module.functions[0]
}

fn without_result(trial: &Trial, index: usize) -> Option<Trial> {
    let mut results = main(trial).body.results.clone();
    results.remove(index);
    (!results.is_empty()).then(|| returning(trial, results))
}

/// The trial with other results, and without what they do not need. A donation stays if its result does.
fn returning(trial: &Trial, results: Vec<ValueId>) -> Trial {
    let mut trial = trial.clone();
    let function = &mut trial.module.functions[0];
    let old_results = std::mem::replace(&mut function.body.results, results);
    let mut needed = HashSet::new();
    prune(&mut function.body, &mut needed);

    let parameters = function.body.parameters.iter().zip(&function.parameter_attributes).zip(&trial.arguments);
    let kept = parameters.filter(|((parameter, _), _)| needed.contains(*parameter)).map(
        |((&parameter, attributes), argument)| {
            ((parameter, redirected(attributes, &old_results, &function.body.results)), argument.clone())
        },
    );
    let ((parameters, attributes), arguments) = kept.collect();
    (function.body.parameters, function.parameter_attributes, trial.arguments) = (parameters, attributes, arguments);
    function.result_attributes = vec![Attributes::default(); function.body.results.len()];
    if !function.body.ops.iter().any(|op| matches!(op.kind, OpKind::Call { .. }) || !op.regions.is_empty()) {
        trial.module.functions.truncate(1);
    }
    trial
}

fn redirected(attributes: &Attributes, old_results: &[ValueId], results: &[ValueId]) -> Attributes {
    use pjrt_stablehlo::ir::Attribute::Integer;
    let follow = |(name, alias): &(String, _)| {
        let Integer(old) = alias else { return None };
        let new = results.iter().position(|result| *result == old_results[*old as usize])?;
        Some((name.clone(), Integer(new as i64)))
    };
    Attributes(attributes.0.iter().filter_map(follow).collect())
}

/// Removes the ops whose results nothing uses, and adds what the others use to `needed`.
fn prune(region: &mut Region, needed: &mut HashSet<ValueId>) {
    needed.extend(&region.results);
    region.ops.reverse();
    region.ops.retain_mut(|op| {
        let is_needed = op.results.iter().any(|result| needed.contains(result));
        if is_needed {
            needed.extend(&op.operands);
            op.regions.iter_mut().for_each(|inner| prune(inner, needed));
        }
        is_needed
    });
    region.ops.reverse();
}

/// The trial with the results of the op that defines `value` passed in as arguments.
fn with_arguments_for_op(trial: &Trial, value: ValueId) -> Option<Trial> {
    let position = main(trial).body.ops.iter().position(|op| op.results.contains(&value))?;
    let results = main(trial).body.ops[position].results.clone();
    results.iter().try_for_each(|&result| main(trial).type_of(result).shape().map(drop))?;
    let probe = returning(trial, results.clone());
    let arguments = evaluate(&probe.module, "main", &probe.arguments).ok()?;

    let mut trial = trial.clone();
    let function = &mut trial.module.functions[0];
    function.body.ops.remove(position);
    function.parameter_attributes.extend(results.iter().map(|_| Attributes::default()));
    function.body.parameters.extend(results);
    trial.arguments.extend(arguments);
    Some(returning(&trial, main(&trial).body.results.clone()))
}
