//! The elementary functions beside the CPU backend's. These also run on a GPU.

use pjrt_core::ElementType::{F32, F64};
use pjrt_core::{Client, ClientOptions, ElementType, HostData, Result, Shape};
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};

use crate::kit::open;
use crate::{Body, Outcome, Test};

const COUNT: usize = 20_000;
const OPS: [&str; 9] =
    ["exponential", "exponential_minus_one", "log", "log_plus_one", "tanh", "logistic", "rsqrt", "sine", "cosine"];
/// Beyond this the CPU too leaves an `f32` angle to a library.
const LARGEST_ANGLE: f64 = 1e5;

pub fn tests() -> Vec<Test> {
    vec![("functions::have_the_bits_of_the_cpus".to_owned(), Body::Anywhere(Box::new(have_the_bits_of_the_cpus)))]
}

/// The special numbers, and then by turns any bits and a number of moderate size.
fn arguments(element: ElementType) -> Vec<u64> {
    let special = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut all = special.map(|number| float_to_bits(element, number)).to_vec();
    for index in all.len()..COUNT {
        let noise = xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes());
        let moderate = noise as i64 as f64 / i64::MAX as f64 * [2.0, 100.0][index / 2 % 2];
        all.push(if index % 2 == 0 { noise >> (64 - element.bits()) } else { float_to_bits(element, moderate) });
    }
    all
}

fn apply(client: &dyn Client, op: &str, element: ElementType, arguments: &[u64]) -> Result<Vec<f64>> {
    let shape = Shape::new(element, [COUNT])?;
    let program = client.compile_mlir(format!(
        "func.func @main(%x: tensor<{shape}>) -> tensor<{shape}> {{
           %y = stablehlo.{op} %x : tensor<{shape}>
           return %y : tensor<{shape}>
         }}"
    ))?;
    let bytes: Vec<u8> =
        arguments.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(element.host_bytes())).collect();
    let argument = client.buffer_from_host(HostData::borrowed(&bytes), &shape, &client.default_memory(), None)?;
    let result = program.run(&[&*argument])?[0].to_bytes().wait()?;
    let number =
        |bytes: &[u8]| float_from_bits(element, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    Ok(result.chunks(element.host_bytes()).map(number).collect())
}

fn have_the_bits_of_the_cpus() -> Outcome {
    let cuda = open(ClientOptions::new())?;
    let cpu = pjrt_cpu::client(&ClientOptions::new())?;
    for element in [F32, F64] {
        let arguments = arguments(element);
        for op in OPS {
            let ours = apply(&*cuda, op, element, &arguments)?;
            let cpus = apply(&*cpu, op, element, &arguments)?;
            for ((&bits, ours), cpus) in arguments.iter().zip(ours).zip(cpus) {
                let x = float_from_bits(element, bits);
                let is_huge_angle = op.ends_with("sine") && x.abs() > LARGEST_ANGLE;
                let is_same = ours.to_bits() == cpus.to_bits() || (ours.is_nan() && cpus.is_nan());
                let is_near = (ours - cpus).abs() <= f32::EPSILON.into();
                assert!(
                    is_same || (is_huge_angle && is_near),
                    "wrong result: {op}({x:e}) in {element} is {ours:e}, not {cpus:e}"
                );
            }
        }
    }
    Ok(())
}
