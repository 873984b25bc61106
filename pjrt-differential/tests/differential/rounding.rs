//! The rounding error of long scans and sums grows slowly, along any axis. The expected values come from formulas.

use libtest_mimic::{Completion, Failed};
use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::ir::Literal;
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};
use pjrt_stablehlo::read;

use crate::subject::Runner;

const ADD: &str = "%s = stablehlo.add %p, %q : !s";
const MULTIPLY: &str = "%s = stablehlo.multiply %p, %q : !s";
/// The root of the sum of squares, which is no single op.
const HYPOT: &str = "%pp = stablehlo.multiply %p, %p : !s
                     %qq = stablehlo.multiply %q, %q : !s
                     %sum = stablehlo.add %pp, %qq : !s
                     %s = stablehlo.sqrt %sum : !s";
/// A prime, so that the last block of any size is cut short.
const LONG: usize = 50_021;
/// In units of the type's epsilon. A plain loop over [`LONG`] elements is off by thousands.
const MOST_ERROR: f64 = 64.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outputs {
    Prefixes,
    Suffixes,
    Total,
}

fn array(element: ElementType, dims: &[usize], value: impl Fn(usize) -> f64) -> Literal {
    let shape = Shape::new(element, dims).unwrap();
    let mut bytes = Vec::with_capacity(shape.host_bytes());
    for i in 0..shape.element_count() {
        bytes.extend_from_slice(&float_to_bits(element, value(i)).to_le_bytes()[..element.host_bytes()]);
    }
    Literal::new(shape, bytes).unwrap()
}

fn number(literal: &Literal, position: usize) -> f64 {
    let bits = literal.element_bytes(position).iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    float_from_bits(literal.shape().element(), bits)
}

fn rounded(element: ElementType, value: f64) -> f64 {
    float_from_bits(element, float_to_bits(element, value))
}

fn epsilon(element: ElementType) -> f64 {
    float_from_bits(element, float_to_bits(element, 1.0) + 1) - 1.0
}

/// Combines the middle dimension of `input`.
fn scan(runner: &Runner, input: Literal, body: &str, outputs: Outputs) -> Result<Literal, Failed> {
    let &[outer, length, inner] = input.shape().dims() else { unreachable!("three dimensions") };
    let element = input.shape().element();
    let initial = if body == MULTIPLY { "1.0" } else { "0.0" };
    let (op, attributes, result) = if outputs == Outputs::Total {
        ("reduce", "dimensions = array<i64: 1>".to_owned(), format!("tensor<{outer}x{inner}x{element}>"))
    } else {
        let padding = if outputs == Outputs::Prefixes { [length - 1, 0] } else { [0, length - 1] };
        let window = format!(
            "window_dimensions = array<i64: 1, {length}, 1>, padding = dense<[[0, 0], {padding:?}, [0, 0]]> : tensor<3x2xi64>"
        );
        ("reduce_window", window, "!x".to_owned())
    };
    let text = format!(
        "!s = tensor<{element}>\n!x = tensor<{}>
         func.func @main(%x: !x) -> {result} {{
           %z = stablehlo.constant dense<{initial}> : !s
           %r = \"stablehlo.{op}\"(%x, %z) ({{ ^bb0(%p: !s, %q: !s): {body}\n stablehlo.return %s : !s }})
             {{{attributes}}} : (!x, !s) -> {result}
           return %r : {result}
         }}",
        input.shape()
    );
    Ok(runner.run(&read(text.as_bytes(), None)?, &[input])?.remove(0))
}

pub fn scans(runner: &Runner) -> Result<Completion, Failed> {
    use ElementType::{BF16, F16, F32, F64};
    use Outputs::{Prefixes, Suffixes, Total};
    for (element, dims, body, outputs) in [
        (F32, [2, LONG, 1], ADD, Prefixes),
        (F32, [1, LONG, 3], ADD, Suffixes),
        (F32, [1, LONG / 8, 17], ADD, Prefixes),
        (F64, [1, LONG, 1], ADD, Suffixes),
        (F64, [1, LONG / 8, 17], ADD, Prefixes),
        (F32, [1, LONG, 1], HYPOT, Prefixes),
        (F64, [1, LONG, 2], HYPOT, Suffixes),
        (F32, [2, LONG, 1], HYPOT, Total),
        (BF16, [1, LONG, 1], HYPOT, Prefixes),
        (F16, [1, LONG, 2], HYPOT, Total),
    ] {
        let [_, length, inner] = dims;
        let term = rounded(element, 0.1);
        let result = scan(runner, array(element, &dims, |_| term), body, outputs)?;
        // A 16-bit float is rounded once.
        let bound = epsilon(element) * if element.bits() == 16 { 1.0 } else { MOST_ERROR };
        for at in 0..result.shape().element_count() {
            let count = match outputs {
                Prefixes => at / inner % length + 1,
                Suffixes => length - at / inner % length,
                Total => length,
            };
            let expected = term * if body == ADD { count as f64 } else { (count as f64).sqrt() };
            let actual = number(&result, at);
            let is_near = (actual - expected).abs() <= bound * expected;
            assert!(is_near, "{outputs:?} of {dims:?} {element}: {actual}, not {expected}, at {at} by {body}");
        }
    }

    // Each factor moves the product by less than two units in its last place, so a plain loop rounds one way.
    let factor = 1.0 + epsilon(F32);
    let first = 1.25;
    let input = array(F32, &[1, LONG, 1], |i| if i == 0 { first } else { factor });
    let error = number(&scan(runner, input, MULTIPLY, Prefixes)?, LONG - 1) / (first * factor.powi(LONG as i32 - 1));
    assert!((error - 1.0).abs() <= MOST_ERROR * epsilon(F32), "a running product is off by a factor of {error}");
    Ok(Completion::Completed)
}

/// `searchsorted` relies on it. Most terms are zeros, after which any change of rounding would show.
pub fn running_sums_never_decrease(runner: &Runner) -> Result<Completion, Failed> {
    let weight = |i: usize| {
        let bits = xxhash_rust::xxh3::xxh3_64(&i.to_le_bytes());
        if bits.is_multiple_of(4) { bits as f64 / u64::MAX as f64 } else { 0.0 }
    };
    for element in [ElementType::F32, ElementType::F64] {
        for inner in [1, 2] {
            let sums = scan(runner, array(element, &[1, LONG, inner], weight), ADD, Outputs::Prefixes)?;
            for at in inner..LONG * inner {
                assert!(number(&sums, at) >= number(&sums, at - inner), "{element}, {inner} columns, at {at}");
            }
        }
    }
    Ok(Completion::Completed)
}

pub fn running_sums_keep_special_values(runner: &Runner) -> Result<Completion, Failed> {
    const LENGTH: usize = 3000;
    let term = |i| match i {
        1000 => f64::INFINITY,
        2000 => f64::NEG_INFINITY,
        _ => 1.0,
    };
    for element in [ElementType::F32, ElementType::F64] {
        let sums = scan(runner, array(element, &[1, LENGTH, 1], term), ADD, Outputs::Prefixes)?;
        let mut expected = 0.0;
        for at in 0..LENGTH {
            expected += term(at);
            let actual = number(&sums, at);
            assert!(actual == expected || actual.is_nan() && expected.is_nan(), "{element}: {actual} at {at}");
        }
    }
    Ok(Completion::Completed)
}

/// Few rows times a matrix that is contiguous along the sum, which is one run of memory or many.
pub fn long_inner_products(runner: &Runner) -> Result<Completion, Failed> {
    for [runs, run] in [[1, 4 * LONG], [401, 100], [3, LONG]] {
        let text = format!(
            "!a = tensor<2x{runs}x{run}xf32>\n!b = tensor<{runs}x5x{run}xf32>
             func.func @main(%a: !a, %b: !b) -> tensor<2x5xf32> {{
               %r = stablehlo.dot_general %a, %b, contracting_dims = [1, 2] x [0, 2] : (!a, !b) -> tensor<2x5xf32>
               return %r : tensor<2x5xf32>
             }}"
        );
        // Each term differs from its neighbours and from that of another block, so a misplaced one would show.
        let term = |k: usize| rounded(ElementType::F32, if k.is_multiple_of(7) { 0.3 } else { 0.1 });
        let factor = |k: usize| if k.is_multiple_of(7) { 2.0 } else { 1.0 };
        let lhs = array(ElementType::F32, &[2, runs, run], |i| term(i % (runs * run)));
        let rhs = array(ElementType::F32, &[runs, 5, run], |i| factor(i / (5 * run) * run + i % run));
        let sums = runner.run(&read(text.as_bytes(), None)?, &[lhs, rhs])?.remove(0);
        let expected: f64 = (0..runs * run).map(|k| term(k) * factor(k)).sum();
        for at in 0..10 {
            let error = (number(&sums, at) / expected - 1.0).abs() / epsilon(ElementType::F32);
            assert!(error <= MOST_ERROR, "{runs} runs of {run} are off by {error} epsilons");
        }
    }
    Ok(Completion::Completed)
}
