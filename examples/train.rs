//! Trains a small network to tell three spirals apart, donating the weights at each step.
//!
//! ```sh
//! cargo run --release --example train
//! ```

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use pjrt_core::ElementType::{F32, S32};
use pjrt_core::{Buffer, Client, Result};
use pjrt_examples::Backend;
use pjrt_examples::spirals::{self, BATCH, COORDINATES, Random};
use pjrt_stablehlo::builder::Builder;
use pjrt_stablehlo::ir::Module;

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

/// (points, labels, weights, velocities) -> (loss, accuracy, weights, velocities)
fn step_program() -> Result<Module> {
    let builder = Builder::new("train_step");
    let points = builder.parameter(F32, [BATCH, COORDINATES]);
    let labels = builder.parameter(S32, [BATCH]);
    let state = spirals::state_parameters(&builder);
    let (scores, new_state) = spirals::step(points, labels, &state);
    for (&old, &new) in state.iter().zip(&new_state) {
        builder.donate(old, new);
    }
    builder.finish(&[&scores[..], &new_state].concat())
}

/// Gives the loss and the bytes in use at each step that it reports.
fn train(client: &dyn Client, steps: usize) -> Result<Vec<(f32, usize)>> {
    let start = Instant::now();
    let executable = client.compile_module(step_program()?)?;
    println!("compiled for {} in {:.1?}\n", client.devices()[0].kind(), start.elapsed());

    let mut random = Random(1);
    let mut state = spirals::initial_state(client, &mut random)?;
    let (start, mut history) = (Instant::now(), Vec::new());
    println!(" step    loss  accuracy  bytes in use");
    for step in 1..=steps {
        let (points, labels) = spirals::batch(&mut random);
        let batch = [client.upload(&points, [BATCH, COORDINATES])?, client.upload(&labels, [BATCH])?];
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

#[test]
fn the_loss_falls_and_memory_stays_flat() {
    let history = train(&*Backend::Cpu.client().unwrap(), 500).unwrap();
    let ((first_loss, first_bytes), (last_loss, _)) = (history[0], history[history.len() - 1]);
    assert!(first_loss > 1.0 && last_loss < 0.1, "{history:?}");
    assert!(history.iter().all(|&(_, bytes)| bytes == first_bytes), "{history:?}");
}
