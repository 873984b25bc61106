//! Control flow, tuples, tokens and checks.

use pjrt_core::{ElementType, Result, Shape};

use super::inputs::{Inputs, same_type, scalar};
use crate::fault::{ensure, invalid};
use crate::ir::{Check, Commas, Type};

fn without_tuples<'a>(types: impl Iterator<Item = &'a Type>) -> Result<Vec<Type>> {
    let check = |value: &Type| {
        ensure!(value.shape().is_some(), "expected a tensor or a token, but got {value}");
        Ok(value.clone())
    };
    types.map(check).collect()
}

/// The operands' types, for an op that gives them back.
pub(super) fn carried(op: &Inputs) -> Result<Vec<Type>> {
    without_tuples(op.operand_types())
}

pub(super) fn while_loop(op: &Inputs) -> Result<Vec<Type>> {
    let carried = carried(op)?;
    op.expect_signature(0, "the condition", &carried, &[scalar(ElementType::Pred)])?;
    op.expect_signature(1, "the body", &carried, &carried)?;
    Ok(carried)
}

/// `if` or `case`, which differ in the element type of the operand that chooses.
pub(super) fn branches(op: &Inputs, selector: ElementType) -> Result<Vec<Type>> {
    op.expect_types("the operands", op.operands, &[scalar(selector)])?;
    let first = op.regions.first().ok_or_else(|| invalid!("expected at least one branch"))?;
    let results = without_tuples(op.types_of(&first.results))?;
    (0..op.regions.len()).try_for_each(|i| op.expect_signature(i, &format!("branch {i}"), &[], &results))?;
    Ok(results)
}

pub(super) fn get_tuple_element(op: &Inputs, index: usize) -> Result<Vec<Type>> {
    let (1, Some(Type::Tuple(parts))) = (op.operands.len(), op.operand_types().next()) else {
        return Err(invalid!("expected one tuple, but got ({})", Commas(op.operand_types())));
    };
    ensure!(index < parts.len(), "index {index} is outside a tuple of {} elements", parts.len());
    Ok(vec![parts[index].clone()])
}

pub(super) fn after_all(op: &Inputs) -> Result<Shape> {
    let token = Shape::token();
    for operand in op.operand_types() {
        ensure!(operand.shape() == Some(&token), "expected a token, but got {operand}");
    }
    Ok(token)
}

pub(super) fn check(op: &Inputs, check: &Check) -> Result<Vec<Type>> {
    let [actual, expected] = op.arrays()?;
    same_type("the operands", actual, expected)?;
    match *check {
        Check::Equal => {}
        Check::AlmostEqual { tolerance } => ensure!(tolerance.is_sign_positive(), "the tolerance cannot be negative"),
        Check::Close { min_ulps, max_ulps } => {
            ensure!(min_ulps <= max_ulps, "min_ulp_difference cannot be over max_ulp_difference");
        }
    }
    Ok(Vec::new())
}
