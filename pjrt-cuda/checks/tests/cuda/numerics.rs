//! Values on which NVIDIA's short cuts differ from the program. These also run on a GPU.

use pjrt_core::{ClientOptions, CompileOptions, Program};

use crate::kit::{assert_holds, open};
use crate::{Body, Outcome, Test};

pub fn tests() -> Vec<Test> {
    let tests = [
        ("relu_keeps_nan", relu_keeps_nan as fn() -> Outcome),
        ("short_sums_are_in_order", short_sums_are_in_order),
        ("scattered_sums_keep_subnormals", scattered_sums_keep_subnormals),
        ("scattered_sums_can_be_in_order", scattered_sums_can_be_in_order),
    ];
    tests.map(|(name, test)| (format!("numerics::{name}"), Body::Anywhere(Box::new(test)))).into()
}

fn relu_keeps_nan() -> Outcome {
    const SIDE: usize = 64;
    let client = open(ClientOptions::new())?;
    let rows = |values: [f32; 4]| -> Vec<f32> { (0..SIDE * SIDE).map(|at| values[at / SIDE % 4]).collect() };
    let x = client.upload(&rows([f32::NAN, -1.0, 1.0, f32::NEG_INFINITY]), [SIDE, SIDE])?;
    let ones = client.upload(&rows([1.0; 4]), [SIDE, SIDE])?;
    for (element, contracted) in [("f32", 0), ("bf16", 1), ("f16", 0)] {
        let [wide, own] = ["f32", element].map(|element| format!("tensor<{SIDE}x{SIDE}x{element}>"));
        let program = client.compile_mlir(format!(
            "func.func @main(%x: {wide}, %w: {wide}) -> {own} {{
               %0 = stablehlo.convert %x : ({wide}) -> {own}
               %1 = stablehlo.convert %w : ({wide}) -> {own}
               %2 = stablehlo.dot_general %0, %1, contracting_dims = [1] x [{contracted}] : ({own}, {own}) -> {own}
               %zero = stablehlo.constant dense<0.0> : {own}
               %3 = stablehlo.maximum %2, %zero : {own}
               return %3 : {own}
             }}"
        ))?;
        let widen = client.compile_mlir(format!(
            "func.func @main(%x: {own}) -> {wide} {{
               %0 = stablehlo.convert %x : ({own}) -> {wide}
               return %0 : {wide}
             }}"
        ))?;
        let actual = widen.run(&[&*program.run(&[&*x, &*ones])?[0]])?[0].to_vec::<f32>().wait()?;
        let mut pairs = actual.iter().zip(rows([f32::NAN, 0.0, SIDE as f32, 0.0]));
        let is_right = pairs.all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()));
        assert!(is_right, "wrong result for {element}, contracting {contracted}");
    }
    Ok(())
}

/// Only the ones that come before the large number count.
fn short_sums_are_in_order() -> Outcome {
    let (client, large) = (open(ClientOptions::new())?, 2f32.powi(25));
    let program = client.compile_mlir(
        "func.func @main(%x: tensor<16xf32>) -> tensor<f32> {
           %zero = stablehlo.constant dense<0.0> : tensor<f32>
           %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<16xf32>, tensor<f32>) -> tensor<f32>
           return %0 : tensor<f32>
         }",
    )?;
    let terms: Vec<f32> = (0..16).map(|at| if at == 4 { large } else { 1.0 }).collect();
    assert_holds(&*program.run(&[&*client.upload(&terms, [16])?])?[0], &[large + 4.0]);
    Ok(())
}

/// Adds update `i` to element `i % 4` of `target`.
fn scattered_sums(
    options: ClientOptions,
    compile_options: &CompileOptions,
    target: [f32; 4],
    updates: &[f32],
    expected: [f32; 4],
) -> Outcome {
    let (client, count) = (open(options)?, updates.len());
    let text = format!(
        r#"func.func @main(%target: tensor<4xf32>, %at: tensor<{count}x1xi32>, %updates: tensor<{count}xf32>) -> tensor<4xf32> {{
             %0 = "stablehlo.scatter"(%target, %at, %updates) ({{
             ^bb0(%old: tensor<f32>, %update: tensor<f32>):
               %new = stablehlo.add %old, %update : tensor<f32>
               stablehlo.return %new : tensor<f32>
             }}) {{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}
               : (tensor<4xf32>, tensor<{count}x1xi32>, tensor<{count}xf32>) -> tensor<4xf32>
             return %0 : tensor<4xf32>
           }}"#
    );
    let program = client.compile(Program::mlir(&text), compile_options)?;
    let at = client.upload(&(0..count as i32).map(|i| i % 4).collect::<Vec<_>>(), [count, 1])?;
    let (target, updates) = (client.upload(&target, [4])?, client.upload(updates, [count])?);
    assert_holds(&*program.run(&[&*target, &*at, &*updates])?[0], &expected);
    Ok(())
}

fn scattered_sums_keep_subnormals() -> Outcome {
    let (least, normal) = (f32::from_bits(1), f32::MIN_POSITIVE);
    let updates = [least, 0.0, -normal, 1.0].repeat(100);
    let target = [0.0, least, 100.5 * normal, least];
    scattered_sums(
        ClientOptions::new(),
        &CompileOptions::default(),
        target,
        &updates,
        [100.0 * least, least, normal / 2.0, 100.0],
    )
}

/// As above, the ones after the large number are lost.
fn scattered_sums_can_be_in_order() -> Outcome {
    let (large, mut updates) = (2f32.powi(25), vec![1.0; 400]);
    updates[32..36].fill(large);
    let expected = [large + 8.0; 4];
    for setting in ["xla_gpu_deterministic_ops", "xla_gpu_exclude_nondeterministic_ops"] {
        let options = CompileOptions::default().with_setting(setting, true);
        scattered_sums(ClientOptions::new(), &options, [0.0; 4], &updates, expected)?;
    }
    let options = ClientOptions::new().with("cuda_deterministic", true);
    scattered_sums(options, &CompileOptions::default(), [0.0; 4], &updates, expected)
}
