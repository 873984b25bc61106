//! Trains a small network to tell three spirals apart, donating the weights at each step.
//!
//! ```sh
//! cargo run --release --example train
//! ```

use std::f32::consts::TAU;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use pjrt_core::ElementType::{F32, S32};
use pjrt_core::{Buffer, Client, Result};
use pjrt_examples::Backend;
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::Module;

const CLASSES: usize = 3;
const WIDTHS: [usize; 4] = [2, 64, 64, CLASSES];
const BATCH: usize = 256;
const LEARNING_RATE: f32 = 0.05;
const MOMENTUM: f32 = 0.9;

/// Trains a small network to tell three spirals apart.
#[derive(Parser)]
struct Options {
    /// Where to run
    #[arg(long, value_enum, default_value = "cpu")]
    backend: Backend,
    /// How many batches to train on
    #[arg(long, default_value_t = 1000)]
    steps: usize,
}

fn main() -> ExitCode {
    let options = Options::parse();
    match options.backend.client().and_then(|client| train(&*client, options.steps)) {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The dimensions of each layer's matrix and bias, in the order in which the program takes them.
fn weight_dims() -> impl Iterator<Item = Vec<usize>> {
    WIDTHS.windows(2).flat_map(|layer| [layer.to_vec(), vec![layer[1]]])
}

/// (points, labels, weights, velocities) -> (loss, accuracy, weights, velocities)
fn step_program() -> Result<Module> {
    let builder = Builder::new("train_step");
    let points = builder.parameter(F32, [BATCH, WIDTHS[0]]);
    let labels = builder.parameter(S32, [BATCH]);
    let weights: Vec<Tensor> = weight_dims().map(|dims| builder.parameter(F32, dims)).collect();
    let velocities: Vec<Tensor> = weight_dims().map(|dims| builder.parameter(F32, dims)).collect();

    let (mut layer_inputs, mut input, mut logits) = (Vec::new(), points, points);
    for layer in weights.chunks(2) {
        layer_inputs.push(input);
        logits = input.matmul(layer[0]) + layer[1];
        input = logits.maximum(0.0);
    }
    let targets = builder.iota(S32, [BATCH, CLASSES], 1).eq(labels.expand_dims(1)).convert(F32);
    let loss = -(logits.log_softmax(1) * targets).sum([1]).mean([0]);
    let accuracy = logits.argmax(1).eq(labels).convert(F32).mean([0]);

    // Backpropagation, written out: the builder records ops and does not differentiate them.
    let (mut upstream, mut gradients) = ((logits.softmax(1) - targets) / BATCH, Vec::new());
    for (layer, input) in weights.chunks(2).zip(layer_inputs).rev() {
        gradients.extend([upstream.sum([0]), input.transpose([1, 0]).matmul(upstream)]);
        upstream = input.gt(0.0).select(upstream.matmul(layer[0].transpose([1, 0])), 0.0);
    }
    gradients.reverse();

    let new_velocities: Vec<Tensor> = velocities.iter().zip(gradients).map(|(&v, g)| v * MOMENTUM + g).collect();
    let new_weights: Vec<Tensor> = weights.iter().zip(&new_velocities).map(|(&w, &v)| w - v * LEARNING_RATE).collect();
    let new_state = [new_weights, new_velocities].concat();
    for (old, &new) in [weights, velocities].concat().into_iter().zip(&new_state) {
        builder.donate(old, new);
    }
    builder.finish(&[vec![loss, accuracy], new_state].concat())
}

/// Gives the loss and the bytes in use at each step that it reports.
fn train(client: &dyn Client, steps: usize) -> Result<Vec<(f32, usize)>> {
    let start = Instant::now();
    let executable = client.compile_mlir(step_program()?.to_string())?;
    println!("compiled for {} in {:.1?}\n", client.devices()[0].kind(), start.elapsed());

    let mut random = Random(1);
    let mut state = initial_state(client, &mut random)?;
    let (start, mut history) = (Instant::now(), Vec::new());
    println!(" step    loss  accuracy  bytes in use");
    for step in 1..=steps {
        let (points, labels) = spirals(&mut random);
        let batch = [client.upload(&points, [BATCH, WIDTHS[0]])?, client.upload(&labels, [BATCH])?];
        let arguments: Vec<&dyn Buffer> = batch.iter().chain(&state).map(|buffer| &**buffer).collect();
        let mut results = executable.run(&arguments)?;
        // The old state was donated: its handles are now empty, and the new state has its memory.
        state = results.split_off(2);

        if step == 1 || step.is_multiple_of(steps.div_ceil(10)) || step == steps {
            let (loss, accuracy) = (results[0].to_vec::<f32>().wait()?[0], results[1].to_vec::<f32>().wait()?[0]);
            let bytes = client.memory_stats(&client.default_memory())?.bytes_in_use;
            println!("{step:5}  {loss:6.4}  {:7.1}%  {bytes:12}", 100.0 * accuracy);
            history.push((loss, bytes));
        }
    }
    println!("\n{:.0} steps per second", steps as f64 / start.elapsed().as_secs_f64());
    Ok(history)
}

/// Random weights, then velocities of zero.
fn initial_state(client: &dyn Client, random: &mut Random) -> Result<Vec<Box<dyn Buffer>>> {
    let mut state = Vec::new();
    for dims in weight_dims() {
        let bound = if dims.len() == 2 { (6.0 / dims[0] as f32).sqrt() } else { 0.1 };
        let values: Vec<f32> = (0..dims.iter().product()).map(|_| (2.0 * random.uniform() - 1.0) * bound).collect();
        state.push(client.upload(&values, dims)?);
    }
    for index in 0..state.len() {
        state.push(client.zeros(state[index].shape(), &client.default_memory())?);
    }
    Ok(state)
}

/// A fresh batch of points, and the spiral that each lies near.
fn spirals(random: &mut Random) -> (Vec<f32>, Vec<i32>) {
    let labels: Vec<i32> = (0..BATCH).map(|index| (index % CLASSES) as i32).collect();
    let point = |&label: &i32| {
        let radius = 0.1 + 0.9 * random.uniform();
        let angle = TAU * (label as f32 / CLASSES as f32 + radius + 0.2 * random.uniform());
        [radius * angle.cos(), radius * angle.sin()]
    };
    (labels.iter().flat_map(point).collect(), labels)
}

/// A linear congruential generator, so that every run sees the same data.
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }
}

#[test]
fn the_loss_falls_and_memory_stays_flat() {
    let history = train(&*Backend::Cpu.client().unwrap(), 500).unwrap();
    let ((first_loss, first_bytes), (last_loss, _)) = (history[0], history[history.len() - 1]);
    assert!(first_loss > 1.0 && last_loss < 0.1, "{history:?}");
    assert!(history.iter().all(|&(_, bytes)| bytes == first_bytes), "{history:?}");
}
