//! The FFT kernel beside the CPU backend, since the reference evaluator is too slow at these lengths.
//! These also run on a GPU.

use pjrt_core::{Client, ClientOptions, ElementType, HostData, LoadedExecutable, Result};
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};

use crate::kit::open;
use crate::{Body, Outcome, Test};

/// The error allowed, in epsilons of the largest result.
const ROUNDING: f64 = 8.0;

/// A name, the op's kind and lengths, and its operand's and result's types.
const CASES: [[&str; 5]; 12] = [
    ["of_a_power_of_two", "FFT", "512", "5x512xcomplex<f32>", "5x512xcomplex<f32>"],
    ["inverse_with_each_radix", "IFFT", "840", "3x840xcomplex<f64>", "3x840xcomplex<f64>"],
    ["of_columns", "FFT", "36, 50", "3x36x50xcomplex<f32>", "3x36x50xcomplex<f32>"],
    ["real_of_odd_length", "RFFT", "45", "29x45xf32", "29x23xcomplex<f32>"],
    ["real_in_two_dimensions", "RFFT", "21, 32", "21x32xf64", "21x17xcomplex<f64>"],
    ["inverse_real_of_odd_length", "IRFFT", "27", "41x14xcomplex<f32>", "41x27xf32"],
    ["inverse_real_in_two_dimensions", "IRFFT", "20, 18", "2x20x10xcomplex<f64>", "2x20x18xf64"],
    ["of_a_whole_tile", "FFT", "2048", "2048xcomplex<f64>", "2048xcomplex<f64>"],
    ["longer_than_a_tile", "IFFT", "2160", "2160xcomplex<f64>", "2160xcomplex<f64>"],
    ["real_as_pairs", "RFFT", "36864", "36864xf32", "18433xcomplex<f32>"],
    ["inverse_real_as_pairs", "IRFFT", "36864", "18433xcomplex<f32>", "36864xf32"],
    ["of_a_large_prime", "FFT", "131", "2x131xcomplex<f32>", "2x131xcomplex<f32>"],
];

pub fn tests() -> Vec<Test> {
    CASES.map(|case| (format!("fourier::{}", case[0]), Body::Anywhere(Box::new(move || check(case))))).into()
}

fn check([_, kind, lengths, operand, result]: [&str; 5]) -> Outcome {
    let program = format!(
        "func.func @main(%x: tensor<{operand}>) -> tensor<{result}> {{
           %y = stablehlo.fft %x, type = {kind}, length = [{lengths}] : (tensor<{operand}>) -> tensor<{result}>
           return %y : tensor<{result}>
         }}"
    );
    let client = open(ClientOptions::new())?;
    let executable = client.compile_mlir(&program)?;
    let plan = executable.plan_text()?;
    assert!(plan.contains("Complex_") && !plan.contains("matmul f"), "the case no longer takes its path:\n{plan}");

    let is_double = operand.contains("f64");
    let part = if is_double { ElementType::F64 } else { ElementType::F32 };
    let shape = &executable.parameter_shapes()?[0];
    let mut bytes: Vec<u8> = Vec::new();
    for index in 0..shape.host_bytes() / part.host_bytes() {
        let number = xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as i64 as f64 / i64::MAX as f64;
        bytes.extend(&float_to_bits(part, number).to_le_bytes()[..part.host_bytes()]);
    }
    let transform = |client: &dyn Client, executable: &dyn LoadedExecutable| -> Result<Vec<f64>> {
        let argument = client.buffer_from_host(HostData::borrowed(&bytes), shape, &client.default_memory(), None)?;
        Ok(numbers(part, &executable.run(&[&*argument])?[0].to_bytes().wait()?))
    };
    let actual = transform(&*client, &*executable)?;
    let cpu = pjrt_cpu::client(&ClientOptions::new())?;
    let expected = transform(&*cpu, &*cpu.compile_mlir(&program)?)?;

    let epsilon = if is_double { f64::EPSILON } else { f32::EPSILON.into() };
    let allowed = ROUNDING * epsilon * expected.iter().fold(0.0, |largest: f64, x| x.abs().max(largest));
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert!((actual - expected).abs() <= allowed, "wrong result at {at}: {actual:e}, not {expected:e}");
    }
    Ok(())
}

fn numbers(part: ElementType, bytes: &[u8]) -> Vec<f64> {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(part.host_bytes()).map(|bytes| float_from_bits(part, bits(bytes))).collect()
}
