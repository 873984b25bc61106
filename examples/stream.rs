//! Trains the network of `train` in one launch: batches stream into its loop, and losses stream out as it runs.
//!
//! ```sh
//! cargo run --release --example stream
//! ```

use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use clap::Parser;
use futures::channel::mpsc;
use futures::executor::{block_on, block_on_stream};
use futures::{SinkExt, StreamExt, stream};
use pjrt_core::ElementType::{F32, S32};
use pjrt_core::{Buffer, Channel, Client, ExecuteOptions, HostArray, HostChannels, Result, Shape};
use pjrt_examples::Backend;
use pjrt_examples::spirals::{self, BATCH, COORDINATES, Random};
use pjrt_stablehlo::builder::Builder;
use pjrt_stablehlo::ir::Module;

/// How many arrays the loader may be ahead of the loop, and the loop ahead of the reader.
const AHEAD: usize = 8;

/// Trains a small network in one launch, which gets its batches and reports its losses as it runs.
#[derive(Parser)]
struct Options {
    /// Where to run
    #[arg(long, value_enum, default_value = "cpu")]
    backend: Backend,
    /// How many batches to train on
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(i32).range(1..))]
    steps: i32,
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

/// (steps, state) -> state. Each step takes points and labels from the infeed, and puts its loss on the outfeed.
fn loop_program() -> Result<Module> {
    let builder = Builder::new("train_loop");
    let (steps, state) = (builder.parameter(S32, []), spirals::state_parameters(&builder));
    let batch_shapes = [Shape::new(F32, [BATCH, COORDINATES])?, Shape::new(S32, [BATCH])?];
    let last = builder.while_loop(
        &[&[builder.scalar(0), builder.after_all(&[])], &state[..]].concat(),
        |carried| carried[0].lt(steps),
        |carried| {
            let (batch, token) = builder.recv(Channel::Feed, &batch_shapes, carried[1]);
            let ([loss, _accuracy], state) = spirals::step(batch[0], batch[1], &carried[2..]);
            [vec![carried[0] + 1, builder.send(Channel::Feed, &[loss], token)], state].concat()
        },
    );
    builder.finish(&last[2..])
}

/// Makes batches for as long as anybody takes them.
fn load(mut random: Random, mut batches: mpsc::Sender<Result<HostArray>>) {
    let arrays = std::iter::repeat_with(|| spirals::batch(&mut random))
        .flat_map(|(points, labels)| [HostArray::new(points, [BATCH, COORDINATES]), HostArray::new(labels, [BATCH])]);
    // This ends when the launch does, and drops the other end.
    let _ = block_on(batches.send_all(&mut stream::iter(arrays).map(Ok)));
}

/// Gives the loss at each step that it reports, and whether the launch was still running then.
fn train(client: &dyn Client, steps: i32) -> Result<Vec<(f32, bool)>> {
    let executable = client.compile_module(loop_program()?)?;
    let mut random = Random(1);
    let (count, state) = (client.upload(&[steps], [])?, spirals::initial_state(client, &mut random)?);
    let arguments: Vec<&dyn Buffer> = [&count].into_iter().chain(&state).map(|buffer| &**buffer).collect();

    let ((loader, batches), (reporter, losses)) = (mpsc::channel(AHEAD), mpsc::channel(AHEAD));
    thread::spawn(move || load(random, loader));
    let channels = HostChannels::new().recv_from(Channel::Feed, batches).send_to(Channel::Feed, reporter);
    let start = Instant::now();
    let outputs = executable.execute(&[&arguments], &ExecuteOptions::default().with_channels(channels))?.remove(0);

    // The launch has the only sender, so the losses end when it does, even if it fails.
    let mut history = Vec::new();
    println!(" step    loss  launch");
    for (loss, step) in block_on_stream(losses).zip(1..=steps) {
        if step == 1 || step % (steps / 10).max(1) == 0 || step == steps {
            let (loss, is_running) = (loss.as_slice::<f32>()?[0], !outputs.done.is_ready());
            println!("{step:5}  {loss:6.4}  {}", if is_running { "running" } else { "done" });
            history.push((loss, is_running));
        }
    }
    outputs.done.wait()?;
    println!("\n{:.0} steps per second", f64::from(steps) / start.elapsed().as_secs_f64());
    Ok(history)
}

#[test]
fn the_loss_falls_and_is_seen_while_the_launch_runs() {
    let history = train(&*Backend::Cpu.client().unwrap(), 500).unwrap();
    let (&(last_loss, _), earlier) = history.split_last().unwrap();
    assert!(history.len() == 11 && earlier[0].0 > 1.0 && last_loss < 0.1, "{history:?}");
    // Back-pressure keeps the loop from getting fifty steps ahead.
    assert!(earlier.iter().all(|&(_, is_running)| is_running), "{history:?}");
}
