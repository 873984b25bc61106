//! A rewrite's cases give the reference evaluator's results, with it and without it, and without any other.

use libtest_mimic::Failed;
use pjrt_compiler::Rewrite;
use pjrt_core::{CompileOptions, ElementType, Shape};
use pjrt_differential::selfcheck;
use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{Check, Literal};
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};

use crate::case::Case;

/// Arguments are whole numbers from `-SPREAD` to `SPREAD`, so that sums are exact in any order.
const SPREAD: i64 = 4;

pub fn check(rewrite: Rewrite) -> Result<(), Failed> {
    for case in Case::all(rewrite)? {
        let plain = case.explain("cpu", None)?;
        let mut variants = vec![None, Some("all")];
        for other in Rewrite::ALL {
            if case.explain("cpu", Some(other.name()))? != plain {
                variants.push(Some(other.name()));
            }
        }
        // Two sets of arguments, so that a boolean takes both branches.
        for seed in 0..2 {
            let arguments = arguments(&case, seed)?;
            let expected = evaluate(&case.module, "main", &arguments)?;
            for &disabled in &variants {
                let client = pjrt_cpu::client(&case.options(disabled))?;
                let results = selfcheck::run(&*client, &CompileOptions::default(), &case.module, &arguments)?;
                assert_eq!(results.len(), expected.len());
                for (actual, expected) in results.iter().zip(&expected) {
                    compare(actual, expected, case.rounding)
                        .map_err(|error| format!("{} With {disabled:?} off: {error}", case.title()))?;
                }
            }
        }
    }
    Ok(())
}

fn arguments(case: &Case, seed: u64) -> Result<Vec<Literal>, Failed> {
    let main = case.module.entry().ok_or("a case has a main function")?;
    let shapes = main.body.parameters.iter().flat_map(|&parameter| main.type_of(parameter).leaves());
    (0..).zip(shapes).map(|(position, shape)| whole_numbers(shape, seed + 2 * position)).collect()
}

fn whole_numbers(shape: &Shape, seed: u64) -> Result<Literal, Failed> {
    let part = shape.element().real();
    let mut state = seed + 1;
    let mut bytes = Vec::new();
    while bytes.len() < shape.host_bytes() {
        state = (state ^ state >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let number = (state >> 40) as i64 % (2 * SPREAD + 1) - SPREAD;
        let bits = match part {
            ElementType::Pred => seed % 2,
            _ if part.is_float() => float_to_bits(part, number as f64),
            _ => number as u64,
        };
        bytes.extend(&bits.to_le_bytes()[..part.host_bytes()]);
    }
    Ok(Literal::new(shape.clone(), bytes)?)
}

fn compare(actual: &Literal, expected: &Literal, rounding: Option<f64>) -> Result<(), String> {
    let part = expected.shape().element().real();
    let Some(units) = rounding.filter(|_| part.is_float()) else {
        return selfcheck::compare(Check::Equal, actual, expected).map_err(|error| error.to_string());
    };
    let expected = floats(expected);
    let epsilon = float_from_bits(part, float_to_bits(part, 1.0) + 1) - 1.0;
    let bound = units * epsilon * expected.iter().fold(0.0, |largest, number| number.abs().max(largest));
    let is_near = |(actual, expected): &(f64, f64)| (actual - expected).abs() <= bound;
    match floats(actual).into_iter().zip(expected).find(|pair| !is_near(pair)) {
        Some((actual, expected)) => Err(format!("{actual} is not within {bound:e} of {expected}")),
        None => Ok(()),
    }
}

/// Every real and imaginary part.
fn floats(literal: &Literal) -> Vec<f64> {
    let part = literal.shape().element().real();
    let parts = (0..literal.shape().element_count()).flat_map(|i| literal.element_bytes(i).chunks(part.host_bytes()));
    parts
        .map(|bytes| float_from_bits(part, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))))
        .collect()
}
