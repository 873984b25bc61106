//! Products whose result has another type than their operands, or that name an `algorithm`, against exact values.

use std::fmt::Write;

use libtest_mimic::{Completion, Failed};
use pjrt_core::ErrorCode;
use pjrt_stablehlo::ir::{Literal, Rules};
use pjrt_stablehlo::{read, read_by_rules};

use crate::subject::Runner;

/// A sum of two products. The elements are written as in MLIR, and `expected` is the real part of the result.
struct Case {
    types: [&'static str; 3],
    lhs: &'static str,
    rhs: &'static str,
    algorithm: String,
    expected: f64,
}

fn typed(types: [&'static str; 3], lhs: &'static str, rhs: &'static str, expected: f64) -> Case {
    Case { types, lhs, rhs, algorithm: String::new(), expected }
}

fn algorithm([lhs, rhs, accumulation]: [&str; 3], components: usize, products: usize) -> String {
    format!(
        ", algorithm = <lhs_precision_type = {lhs}, rhs_precision_type = {rhs}, accumulation_type = {accumulation},
         lhs_component_count = {components}, rhs_component_count = {components}, num_primitive_operations = {products},
         allow_imprecise_accumulation = false>"
    )
}

#[derive(Clone, Copy, Debug)]
enum Form {
    /// Small enough to be a fused kernel.
    Vectors,
    Matrices,
    Convolution,
    Ragged,
}

/// Checks the cases in one program, since compiling for CUDA is slow.
fn check(runner: &Runner, cases: &[Case], form: Form) -> Result<(), Failed> {
    // The two elements of an operand are padded with zeros to a row of this length.
    const SIDE: usize = 16;
    let mut body = "%groups = stablehlo.constant dense<[16]> : tensor<1xi32>\n".to_owned();
    for (i, Case { types: [left, right, result], lhs, rhs, algorithm, .. }) in cases.iter().enumerate() {
        let rows = if matches!(form, Form::Vectors) { 1 } else { SIDE };
        for (name, element, values) in [("a", left, lhs), ("b", right, rhs)] {
            writeln!(
                body,
                "%{name}{i}_0 = stablehlo.constant dense<[{values}]> : tensor<2x{element}>
                 %{name}{i}_1 = stablehlo.optimization_barrier %{name}{i}_0 : tensor<2x{element}>
                 %{name}{i}_z = stablehlo.constant dense<0> : tensor<i32>
                 %{name}{i}_2 = stablehlo.convert %{name}{i}_z : (tensor<i32>) -> tensor<{element}>
                 %{name}{i}_3 = stablehlo.pad %{name}{i}_1, %{name}{i}_2, low = [0], high = [14], interior = [0]
                   : (tensor<2x{element}>, tensor<{element}>) -> tensor<{SIDE}x{element}>
                 %{name}{i} = stablehlo.broadcast_in_dim %{name}{i}_3, dims = [1]
                   : (tensor<{SIDE}x{element}>) -> tensor<{rows}x{SIDE}x{element}>"
            )?;
        }
        let [a, b] = [left, right].map(|element| format!("tensor<{rows}x{SIDE}x{element}>"));
        let sums = format!("tensor<{rows}x{rows}x{result}>");
        let product = match form {
            Form::Vectors | Form::Matrices => format!(
                "%p{i} = stablehlo.dot_general %a{i}, %b{i}, contracting_dims = [1] x [1]{algorithm} : ({a}, {b}) -> {sums}"
            ),
            Form::Convolution => format!(
                "%p{i} = stablehlo.convolution(%a{i}, %b{i}) dim_numbers = [b, f]x[o, i]->[b, f], window = {{}}
                   {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : ({a}, {b}) -> {sums}"
            ),
            Form::Ragged => format!(
                "%g{i} = stablehlo.reshape %b{i} : ({b}) -> tensor<1x{rows}x{SIDE}x{right}>
                 %p{i} = \"chlo.ragged_dot\"(%a{i}, %g{i}, %groups) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<
                   lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [2], lhs_ragged_dimensions = [0],
                   rhs_group_dimensions = [0]>}} : ({a}, tensor<1x{rows}x{SIDE}x{right}>, tensor<1xi32>) -> {sums}"
            ),
        };
        writeln!(
            body,
            "{product}
             %s{i} = stablehlo.slice %p{i} [0:1, 0:1] : ({sums}) -> tensor<1x1x{result}>
             %r{i} = stablehlo.convert %s{i} : (tensor<1x1x{result}>) -> tensor<1x1xf64>"
        )?;
    }
    let names: Vec<String> = (0..cases.len()).map(|i| format!("%r{i}")).collect();
    let types = vec!["tensor<1x1xf64>"; cases.len()].join(", ");
    let text = format!("func.func @main() -> ({types}) {{\n{body}return {} : {types}\n}}", names.join(", "));
    for (case, result) in cases.iter().zip(runner.run(&read(text.as_bytes(), None)?, &[])?) {
        let Case { types, algorithm, expected, .. } = case;
        let actual = number(&result);
        if actual != *expected {
            return Err(format!("{form:?} of {types:?}{algorithm} gave {actual}, not {expected}").into());
        }
    }
    Ok(())
}

fn number(literal: &Literal) -> f64 {
    f64::from_le_bytes(literal.element_bytes(0).try_into().unwrap())
}

pub fn result_types(runner: &Runner) -> Result<Completion, Failed> {
    const C64: &str = "complex<f32>";
    const C128: &str = "complex<f64>";
    let alike = [
        typed(["f64", "f64", "f32"], "1.0e60, 0.0", "1.0e-60, 0.0", 1.0),
        typed(["f64", "f64", "bf16"], "1000000001.0, -1.0e9", "1.0, 1.0", 1.0),
        typed(["f64", "f64", C64], "1000000001.0, -1.0e9", "1.0, 1.0", 1.0),
        typed(["f32", "f32", "f16"], "1048577.0, -1048576.0", "1.0, 1.0", 1.0),
        typed(["f32", "f32", "f64"], "16777216.0, 1.0", "1.0, 1.0", 16_777_217.0),
        typed(["f32", "f32", "i32"], "0.5, 0.75", "2.0, 4.0", 4.0),
        typed(["f32", "f32", "i1"], "1.0, -1.0", "1.0, 1.0", 0.0),
        typed([C128, C128, C64], "(0.0, 1000000001.0), (1.0e9, 0.0)", "(0.0, 1.0), (1.0, 0.0)", -1.0),
        typed([C64, C64, "f32"], "(1.0, 2.0), (0.0, 0.0)", "(3.0, 4.0), (0.0, 0.0)", -5.0),
        typed(["i32", "i32", "f32"], "1000000001, -1000000000", "1, 1", 1.0),
        typed(["i32", "i32", "i8"], "1000, 1", "1, 1", -23.0),
        typed(["i8", "i8", "i32"], "-128, -128", "-128, -128", 32768.0),
        typed(["i8", "i8", "i1"], "1, -1", "1, 1", 0.0),
        typed(["i1", "i1", "i32"], "true, true", "true, true", 2.0),
    ];
    for form in [Form::Vectors, Form::Matrices, Form::Convolution, Form::Ragged] {
        check(runner, &alike, form)?;
    }
    let mixed = [
        typed(["f64", "f32", "f32"], "1000000001.0, -1.0e9", "1.0, 1.0", 1.0),
        typed(["i32", "f32", "f32"], "1000000001, -1000000000", "1.0, 1.0", 1.0),
        typed(["i16", "bf16", "bf16"], "1001, -1000", "1.0, 1.0", 1.0),
        typed(["f32", "i8", "i32"], "0.5, 0.75", "2, 4", 4.0),
        typed(["f64", C64, C64], "1000000001.0, -1.0e9", "(1.0, 0.0), (1.0, 0.0)", 1.0),
        typed(["ui8", "i8", "i32"], "255, 0", "-1, 0", -255.0),
    ];
    check(runner, &mixed, Form::Matrices)?;
    Ok(Completion::Completed)
}

pub fn algorithms(runner: &Runner) -> Result<Completion, Failed> {
    let power = |exponent| 2f64.powi(exponent);
    // 1 + 2⁻³ + 2⁻⁷ + 2⁻¹⁰ + 2⁻²³ + 2⁻⁴⁰, of which each format keeps one more term.
    const ONE_AND_BITS: &str = "1.133789181710199, 0.0";
    const BITS: [i32; 5] = [-3, -7, -10, -23, -40];
    let kept = |terms: usize| 1.0 + BITS[..terms].iter().map(|&exponent| power(exponent)).sum::<f64>();
    let rounding = |types: [&str; 3], components, products, expected| Case {
        algorithm: algorithm(types, components, products),
        ..typed(["f64", "f64", "f64"], ONE_AND_BITS, "1.0, 0.0", expected)
    };
    let summing = |element, types: [&str; 3], expected| Case {
        algorithm: algorithm(types, 1, 1),
        ..typed([element; 3], "4096.0, 1.0", "1.0, 1.0", expected)
    };
    let cases = [
        rounding(["f8E5M2", "f8E4M3FN", "f32"], 1, 1, 1.25),
        rounding(["f8E4M3FN", "f8E5M2", "f32"], 1, 1, kept(1)),
        rounding(["bf16", "bf16", "f32"], 1, 1, kept(2)),
        rounding(["f16", "f16", "f32"], 1, 1, kept(3)),
        rounding(["tf32", "tf32", "f32"], 1, 1, kept(3)),
        rounding(["f32", "f32", "f32"], 1, 1, kept(4)),
        rounding(["f64", "f64", "f64"], 1, 1, kept(5)),
        rounding(["bf16", "bf16", "f32"], 1, 3, kept(4)),
        rounding(["bf16", "bf16", "f32"], 3, 6, kept(4)),
        rounding(["bf16", "bf16", "f32"], 1, 9, kept(4)),
        rounding(["tf32", "tf32", "f32"], 1, 3, kept(4)),
        rounding(["f8E4M3FN", "f8E4M3FN", "f32"], 1, 4, kept(4)),
        summing("f32", ["bf16", "bf16", "bf16"], 4096.0),
        summing("f32", ["f16", "f16", "f16"], 4096.0),
        summing("f32", ["bf16", "bf16", "f32"], 4097.0),
        // In `f32` the first product would lose its last bit.
        Case { algorithm: algorithm(["f64"; 3], 1, 1), ..typed(["f32"; 3], "4097.0, -16785408.0", "4097.0, 1.0", 1.0) },
    ];
    check(runner, &cases, Form::Vectors)?;
    check(runner, &cases, Form::Matrices)?;
    Ok(Completion::Completed)
}

pub fn other_algorithms_are_refused() -> Result<(), Failed> {
    use ErrorCode::{InvalidArgument, Unimplemented};
    let plain = algorithm(["f32"; 3], 1, 1);
    for (element, attribute, code, phrase) in [
        ("f32", algorithm(["i32", "f32", "f32"], 1, 1), InvalidArgument, "`lhs_precision_type` must be a floating"),
        ("f32", algorithm(["f32", "f32", "7"], 1, 1), InvalidArgument, "`accumulation_type` must be a floating"),
        ("f32", algorithm(["f32"; 3], 1, 0), InvalidArgument, "`num_primitive_operations` must be positive"),
        ("f32", plain.replace("rhs_precision_type = f32,", ""), InvalidArgument, "`rhs_precision_type` is missing"),
        ("f32", plain.replace("false", "3"), InvalidArgument, "`allow_imprecise_accumulation` must be"),
        ("f32", plain.replace("false", "false, speed = 1"), InvalidArgument, "speed"),
        ("f32", format!(", precision = [HIGH, HIGH]{plain}"), InvalidArgument, "must be DEFAULT"),
        ("f32", algorithm(["f32", "f32", "f128"], 1, 1), Unimplemented, "`accumulation_type` is f128"),
        ("f32", algorithm(["bf16", "bf16", "f32"], 1, 5), Unimplemented, "`num_primitive_operations` = 5"),
        ("f32", algorithm(["f32"; 3], 2, 1), Unimplemented, "component counts [2, 2]"),
        ("complex<f32>", algorithm(["bf16", "bf16", "f32"], 1, 1), Unimplemented, "complex operands"),
    ] {
        let text = format!(
            "!t = tensor<2x2x{element}>
             func.func @main(%x: !t) -> !t {{
               %r = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]{attribute} : (!t, !t) -> !t
               return %r : !t
             }}"
        );
        let error = read(text.as_bytes(), None).err().ok_or_else(|| format!("accepted{attribute}"))?;
        assert!(error.code() == code && error.message().contains(phrase), "{phrase}: {error}");
        // Release 0.1.0 may have serialised it.
        if code == Unimplemented {
            read_by_rules(text.as_bytes(), None, Rules::FirstRelease)?;
        }
    }
    Ok(())
}

/// Each device has one of two terms that nearly cancel.
pub fn partial_sums_are_not_narrowed(runner: &Runner) -> Result<Completion, Failed> {
    let text = r#"module attributes {mhlo.num_partitions = 2 : i32} {
      sdy.mesh @m = <["x"=2]>
      func.func @main() -> tensor<f64> {
        %0 = stablehlo.constant dense<[1000000001.0, -1.0e9]> : tensor<2xf64>
        %1 = stablehlo.constant dense<1.0> : tensor<2xf64>
        %a = sdy.sharding_constraint %0 <@m, [{"x"}]> : tensor<2xf64>
        %b = sdy.sharding_constraint %1 <@m, [{"x"}]> : tensor<2xf64>
        %p = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (tensor<2xf64>, tensor<2xf64>) -> tensor<f32>
        %r = stablehlo.convert %p : (tensor<f32>) -> tensor<f64>
        return %r : tensor<f64>
      }
    }"#;
    assert_eq!(number(&runner.run(&read(text.as_bytes(), None)?, &[])?[0]), 1.0);
    Ok(Completion::Completed)
}
