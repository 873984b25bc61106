//! Matmuls that are too large for the reference evaluator, and programs that are cut for NVRTC.

use cuda_checks::stand_in::StandIn;
use pjrt_core::ClientOptions;
use pjrt_core::ElementType::{BF16, F32};
use pjrt_stablehlo::builder::Builder;

use crate::kit::{LENGTH, apply, assert_holds, open, ramp};
use crate::{Outcome, Test, on_stand_in};

pub fn tests() -> Vec<Test> {
    on_stand_in![odd_rows_are_padded, a_long_batch_is_cut, a_long_program_compiles_in_parts]
}

/// With one 1 in each row of the left operand, the product is rows of the right one.
fn odd_rows_are_padded(stand_in: StandIn) -> Outcome {
    let [m, k, n] = [259, 257, 261];
    let client = open(ClientOptions::new())?;
    let element = |row: usize, column: usize| ((row * 7 + column) % 200) as f32;
    let array = |rows: usize, columns: usize, at: &dyn Fn(usize, usize) -> f32| -> Vec<f32> {
        (0..rows * columns).map(|index| at(index / columns, index % columns)).collect()
    };
    let left = client.upload(&array(k, m, &|column, row| f32::from(column == row % k)), [k, m])?;
    let right = client.upload(&array(k, n, &element), [k, n])?;
    for operands in [F32, BF16] {
        let builder = Builder::new("odd");
        let [a, b] = [[k, m], [k, n]].map(|dims| builder.parameter(F32, dims).convert(operands));
        let product = a.transpose([1, 0]).matmul(b);
        let squares = product.matmul(product.transpose([1, 0]));
        let program = client.compile_mlir(builder.finish(&[product.convert(F32), squares])?.to_string())?;
        assert_holds(&*program.run(&[&*left, &*right])?[0], &array(m, n, &|row, column| element(row % k, column)));
    }
    assert_eq!(["products run", "products with odd rows"].map(|counter| stand_in.count(counter)), [4, 0]);
    Ok(())
}

fn a_long_batch_is_cut(stand_in: StandIn) -> Outcome {
    const BATCH: usize = 65_540;
    const SIDE: usize = 9;
    let client = open(ClientOptions::new())?;
    let builder = Builder::new("batch");
    let numbers = builder.iota(F32, [BATCH, SIDE, SIDE], 0);
    let ones = builder.parameter(F32, [BATCH, SIDE, SIDE]);
    let program = client.compile_mlir(builder.finish(&[numbers.matmul(ones)])?.to_string())?;
    let product = apply(&*program, &*client.upload(&vec![1f32; BATCH * SIDE * SIDE], [BATCH, SIDE, SIDE])?)?;
    let expected: Vec<f32> = (0..BATCH * SIDE * SIDE).map(|index| (index / (SIDE * SIDE) * SIDE) as f32).collect();
    assert_holds(&*product, &expected);
    assert_eq!(stand_in.count("products run"), 2);
    Ok(())
}

fn a_long_program_compiles_in_parts(stand_in: StandIn) -> Outcome {
    const STEPS: usize = 150;
    let client = open(ClientOptions::new().with("fusion", false).with("cuda_cache", false))?;
    let builder = Builder::new("long");
    let last = (1..=STEPS).fold(builder.parameter(F32, [LENGTH]), |sum, step| sum + step as f64);
    let program = client.compile_mlir(builder.finish(&[last])?.to_string())?;
    assert_holds(&*apply(&*program, &*client.upload(&ramp(0), [LENGTH])?)?, &ramp(STEPS * (STEPS + 1) / 2));
    let [programs, modules] = ["nvrtcCompileProgram", "cuModuleLoadData"].map(|function| stand_in.count(function));
    assert!(programs > 1 && modules == programs, "{programs} programs and {modules} modules");
    Ok(())
}
