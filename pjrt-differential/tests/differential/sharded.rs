//! Random programs with random shardings, partitioned over several devices.

use std::ops::Range;

use libtest_mimic::{Completion, Failed};
use pjrt_core::{CompileOptions, Shape};
use pjrt_differential::Trial;
use pjrt_differential::selfcheck;
use pjrt_stablehlo::ir::{Attribute, Module};

use crate::subject::Runner;

/// The sizes of each mesh's axes, and the order of its devices.
const MESHES: [(&[usize], &str); 6] =
    [(&[2], ""), (&[3], ""), (&[2, 2], ""), (&[2, 3], ""), (&[2, 2, 2], ""), (&[2, 2], ", device_ids=[2, 0, 3, 1]")];

pub fn random_programs(runner: &Runner, seeds: Range<u64>) -> Result<Completion, Failed> {
    let (client, mut communicating) = (runner.0.as_deref().expect("a backend"), 0);
    for seed in seeds.clone() {
        let trial = Trial::generate(seed);
        let module = with_shardings(trial.module().clone(), seed);
        let results = selfcheck::run(client, &CompileOptions::default(), &module, trial.arguments());
        results.and_then(|results| trial.judge(&results)).map_err(|error| format!("seed {seed}: {error}\n{module}"))?;
        if seed % 10 == 0 {
            communicating += usize::from(client.compile_mlir(module.to_string())?.plan_text()?.contains("exchange"));
        }
    }
    match communicating > seeds.count() / 30 {
        true => Ok(Completion::Completed),
        false => Err(format!("of every tenth program, only {communicating} had a collective").into()),
    }
}

/// Gives every parameter a sharding, and half of the results.
fn with_shardings(mut module: Module, mut seed: u64) -> Module {
    let mut draw = |count: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % count
    };
    let (sizes, order) = MESHES[draw(MESHES.len())];
    let axes: Vec<_> = sizes.iter().enumerate().map(|(axis, size)| format!("\"{axis}\"={size}")).collect();
    let partitions = Attribute::Integer(sizes.iter().product::<usize>() as i64);
    module.attributes.0.push(("mhlo.num_partitions".to_owned(), partitions));

    let main = &mut module.functions[0];
    let parameters = main.body.parameters.iter().zip(&mut main.parameter_attributes).map(|pair| (pair, true));
    let results = main.body.results.iter().zip(&mut main.result_attributes).map(|pair| (pair, false));
    for ((value, attributes), is_parameter) in parameters.chain(results) {
        if !is_parameter && draw(2) == 0 {
            continue;
        }
        let mut left = main.types[value.index()].shape().map_or(&[][..], Shape::dims).to_vec();
        let (mut cuts, first) = (vec![Vec::new(); left.len()], draw(sizes.len()));
        for axis in (first..sizes.len()).chain(0..first) {
            let fitting: Vec<_> = (0..left.len()).filter(|&d| left[d].is_multiple_of(sizes[axis])).collect();
            if !fitting.is_empty() && draw(5) > 0 {
                let d = fitting[draw(fitting.len())];
                left[d] /= sizes[axis];
                cuts[d].push(format!("\"{axis}\""));
            }
        }
        let dims: Vec<_> = cuts.iter().map(|axes| format!("{{{}}}", axes.join(", "))).collect();
        let sharding = format!("#sdy.sharding<mesh<[{}]{order}>, [{}]>", axes.join(", "), dims.join(", "));
        attributes.0.push(("sdy.sharding".to_owned(), Attribute::Opaque(sharding)));
    }
    module
}
