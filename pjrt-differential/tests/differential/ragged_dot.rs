//! `chlo.ragged_dot` against exact values. An infinity in one group must not reach another.

use libtest_mimic::{Completion, Failed};
use pjrt_stablehlo::read;

use crate::subject::Runner;

const INF: f64 = f64::INFINITY;

/// Each operand is its elements and its type.
fn check(
    runner: &Runner,
    operands: [[&str; 2]; 3],
    numbers: &str,
    result: &str,
    expected: &[f64],
) -> Result<(), Failed> {
    let [[a, lhs], [b, rhs], [g, sizes]] = operands;
    let text = format!(
        "func.func @main() -> tensor<{result}> {{
           %a = stablehlo.constant dense<{a}> : tensor<{lhs}>
           %b = stablehlo.constant dense<{b}> : tensor<{rhs}>
           %g = stablehlo.constant dense<{g}> : tensor<{sizes}>
           %h = stablehlo.optimization_barrier %g : tensor<{sizes}>
           %p = \"chlo.ragged_dot\"(%a, %b, %h) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<{numbers}>}}
             : (tensor<{lhs}>, tensor<{rhs}>, tensor<{sizes}>) -> tensor<{result}>
           return %p : tensor<{result}>
         }}"
    );
    let results = runner.run(&read(text.replace("inf", "0x7FF0000000000000").as_bytes(), None)?, &[])?;
    let element = |index| f64::from_le_bytes(results[0].element_bytes(index).try_into().unwrap());
    let actual: Vec<f64> = (0..expected.len()).map(element).collect();
    if actual == expected { Ok(()) } else { Err(format!("{numbers} gave {actual:?}, not {expected:?}").into()) }
}

pub fn groups_stay_apart(runner: &Runner) -> Result<Completion, Failed> {
    // The last row is in no group.
    check(
        runner,
        [
            ["1.0", "4x2xf64"],
            ["[[[1.0, 2.0], [3.0, 4.0]], [[inf, 1.0], [1.0, 3.0]]]", "2x2x2xf64"],
            ["[2, 1]", "2xi32"],
        ],
        "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0],
         rhs_group_dimensions = [0]",
        "4x2xf64",
        &[4., 6., 4., 6., INF, 4., 0., 0.],
    )?;
    // Each batch element has its own groups.
    check(
        runner,
        [
            ["1.0", "2x3x1xf64"],
            ["[[[[1.0]], [[inf]]], [[[3.0]], [[4.0]]]]", "2x2x1x1xf64"],
            ["[[1, 2], [2, 0]]", "2x2xi32"],
        ],
        "lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2],
         rhs_contracting_dimensions = [2], lhs_ragged_dimensions = [1], rhs_group_dimensions = [1]",
        "2x3x1xf64",
        &[1., INF, INF, 3., 3., 0.],
    )?;
    // A ragged contraction gives a product for each group.
    check(
        runner,
        [["[[1.0, 2.0, inf]]", "1x3xf64"], ["[[3.0], [4.0], [inf]]", "3x1xf64"], ["[2, 1]", "2xi32"]],
        "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]",
        "2x1x1xf64",
        &[11., INF],
    )?;
    Ok(Completion::Completed)
}
