//! Each way of rendering a step, at sizes that take it, against the reference evaluator.
//!
//! A case in `programs/` starts with `// case NAME`, and may go on with `$A=… $B=…` to fill in the text below it, and
//! with client options as `name=value`; several cases can share one text. After `|`, each phrase must be in the CUDA C, or with `!` must not be. The data are small
//! whole numbers, so sums are exact in any order and results must be equal.

use pjrt_core::{ClientOptions, ElementKind, HostData, MemoryKind, Result, Shape};
use pjrt_stablehlo::ir::Literal;
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};

use crate::kit::open;
use crate::{Body, Outcome, Test, child, finish};

const FILES: [&str; 6] = [
    include_str!("../../programs/control.mlir"),
    include_str!("../../programs/elementwise.mlir"),
    include_str!("../../programs/layers.mlir"),
    include_str!("../../programs/library.mlir"),
    include_str!("../../programs/products.mlir"),
    include_str!("../../programs/reductions.mlir"),
];
/// The later ones replay graphs.
const LAUNCHES: usize = 3;

pub fn tests() -> Vec<Test> {
    let mut tests =
        vec![("kernels::precision_is_honoured".to_owned(), Body::Anywhere(Box::new(precision_is_honoured)))];
    tests.extend(crate::on_stand_in![a_gpu_before_ampere_gets_other_helpers]);
    for text in FILES.iter().flat_map(|file| file.split("// -----")) {
        for header in text.lines().filter_map(|line| line.strip_prefix("// case ")) {
            let mut parts = header.split(" | ");
            let mut words = parts.next().unwrap_or_default().split_whitespace();
            let name = format!("kernels::{}", words.next().unwrap_or_default());
            let (values, options): (Vec<_>, Vec<_>) =
                words.filter_map(|word| word.split_once('=')).partition(|(name, _)| name.starts_with('$'));
            let program = values.iter().fold(text.to_owned(), |text, (variable, value)| text.replace(variable, value));
            let phrases: Vec<_> = parts.collect();
            tests.push((name, Body::Anywhere(Box::new(move || check(&program, &options, &phrases)))));
        }
    }
    tests
}

fn data(shape: &Shape, seed: u64) -> Result<Literal> {
    let (element, size) = (shape.element(), shape.host_bytes() / shape.element_count());
    let bits = |index: usize| {
        let number = (xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed) % 9) as i64;
        match element.kind() {
            ElementKind::Float => float_to_bits(element, (number - 4) as f64),
            ElementKind::Signed => (number - 4) as u64 & (u64::MAX >> (64 - element.bits())),
            ElementKind::Boolean => number as u64 % 2,
            _ => number as u64,
        }
    };
    Literal::new(
        shape.clone(),
        (0..shape.element_count()).flat_map(|i| bits(i).to_le_bytes().into_iter().take(size)).collect(),
    )
}

fn check(program: &str, options: &[(&str, &str)], phrases: &[&str]) -> Outcome {
    let client = open(options.iter().fold(ClientOptions::new(), |all, &(name, value)| all.with(name, value)))?;
    let executable = client.compile_mlir(program)?;
    let text = executable.plan_text()?;
    for phrase in phrases {
        let is_met = phrase.strip_prefix('!').map_or(text.contains(phrase), |absent| !text.contains(absent));
        assert!(is_met, "the case no longer takes its path, `{phrase}`:\n{text}");
    }
    let shapes = executable.parameter_shapes()?.iter().zip(0..);
    let inputs = shapes.map(|(shape, seed)| data(shape, seed)).collect::<Result<Vec<_>>>()?;
    let expected = pjrt_stablehlo::evaluate(&pjrt_stablehlo::read(program.as_bytes(), None)?, "main", &inputs)?;
    let (device, pinned) = (client.default_memory(), client.devices()[0].memory(&MemoryKind::PINNED_HOST)?);
    for memory in [&device; LAUNCHES].into_iter().chain([&pinned]) {
        let upload = |input: &Literal| {
            client.buffer_from_host(HostData::borrowed(input.stored_bytes()), input.shape(), memory, None)
        };
        let arguments = inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let results = executable.run(&arguments.iter().map(|buffer| &**buffer).collect::<Vec<_>>())?;
        for (index, (result, expected)) in results.iter().zip(&expected).enumerate() {
            let actual = Literal::new(result.shape().clone(), result.to_bytes().wait()?)?;
            if let Some(at) = (0..actual.shape().element_count()).find(|&at| !is_equal(&actual, expected, at)) {
                let (actual, expected) = (actual.element_bytes(at), expected.element_bytes(at));
                return Err(format!("wrong result {index} at {at}: {actual:x?}, not {expected:x?}").into());
            }
        }
    }
    Ok(())
}

/// The sign of a sum of zeros depends on its order.
fn is_equal(a: &Literal, b: &Literal, at: usize) -> bool {
    let element = a.shape().element();
    let [a, b] =
        [a, b].map(|side| side.element_bytes(at).iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    a == b || (element.kind() == ElementKind::Float && float_from_bits(element, a) == float_from_bits(element, b))
}

fn a_gpu_before_ampere_gets_other_helpers(_: cuda_checks::stand_in::StandIn) -> Outcome {
    for case in ["kernels::vectors_of_bf16", "kernels::scatter_of_float_maxima", "kernels::scatter_of_bf16_sums"] {
        finish(child(case).env("STAND_IN_ARCHITECTURE", "75"))?;
    }
    Ok(())
}

/// TF32 would round 1 + 2⁻¹⁵ to 1.
fn precision_is_honoured() -> Outcome {
    const SIDE: usize = 256;
    let (client, matrix) = (open(ClientOptions::new())?, format!("tensor<{SIDE}x{SIDE}xf32>"));
    let value = 1.0 + 0.5f32.powi(15);
    let [a, b] = [value, 1.0].map(|value| client.upload(&vec![value; SIDE * SIDE], [SIDE, SIDE]).unwrap());
    let algorithm = |of: &str, components: usize, operations: usize| {
        format!(
            "algorithm = <lhs_precision_type = {of}, rhs_precision_type = {of}, accumulation_type = f32,
             lhs_component_count = {components}, rhs_component_count = {components},
             num_primitive_operations = {operations}, allow_imprecise_accumulation = false>"
        )
    };
    for (precision, least) in [
        ("precision = [HIGHEST, HIGHEST]".to_owned(), value),
        ("precision = [HIGH, HIGHEST]".to_owned(), value),
        ("precision = [HIGH, HIGH]".to_owned(), 1.0),
        ("precision = [DEFAULT, DEFAULT]".to_owned(), 1.0),
        (algorithm("f32", 1, 1), value),
        (algorithm("tf32", 1, 3), value),
        (algorithm("bf16", 3, 6), value),
        (algorithm("tf32", 1, 1), 1.0),
    ] {
        let program = format!(
            "func.func @main(%a: {matrix}, %b: {matrix}) -> {matrix} {{
               %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], {precision}
                 : ({matrix}, {matrix}) -> {matrix}
               return %c : {matrix}
             }}"
        );
        let sums = client.compile_mlir(program)?.run(&[&*a, &*b])?[0].to_vec::<f32>().wait()?;
        // A GPU may always keep more bits; the stand-in never does.
        let most = if cuda_checks::stand_in::StandIn::find().is_some() { least } else { value };
        assert!(sums.iter().all(|sum| (least..=most).contains(&(sum / SIDE as f32))), "{precision}: {}", sums[0]);
    }
    Ok(())
}
