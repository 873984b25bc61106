//! What a send and a receive of eight floats cost together, by each way of serving them.
//!
//! `cargo bench -p pjrt-cpu --bench host [-- PYTHON]`. Given a Python that has JAX, it also times `io_callback` on
//! XLA:CPU.

mod timing;

use std::sync::{Arc, Mutex};
use std::thread;

use futures::StreamExt;
use futures::channel::mpsc;
use futures::executor::block_on;
use pjrt_core::ElementType::F32;
use pjrt_core::{ClientOptions, Error, ExecuteOptions, ExecutionMode, HostChannels, Rendezvous, Shape};
use pjrt_stablehlo::builder::Builder;
use timing::{Result, python_argument, seconds_from, time};

const TRIPS: u32 = 200;

/// So many times: adds 1, sends the sum on channel 1, and goes on with what it receives on channel 2.
fn program(trips: u32) -> Result<String> {
    let (builder, shape) = (Builder::new("round_trips"), Shape::new(F32, [8])?);
    let start = [builder.scalar(0u32), builder.parameter(F32, [8]), builder.after_all(&[])];
    let end = builder.while_loop(
        &start,
        |carried| carried[0].lt(trips),
        |carried| {
            let (answer, token) = builder.recv(2, &[shape], builder.send(1, &[carried[1] + 1.0], carried[2]));
            vec![carried[0] + 1, answer[0], token]
        },
    );
    Ok(builder.finish(&[end[1]])?.to_string())
}

fn callbacks() -> HostChannels {
    let last = Arc::new(Mutex::new(None));
    let kept = last.clone();
    let keep = move |array| {
        *kept.lock().unwrap() = Some(array);
        Ok(())
    };
    HostChannels::new().on_send(1, keep).on_recv(2, move |stream| {
        stream.fill(last.lock().unwrap().take().ok_or_else(|| Error::internal("nothing was sent"))?)
    })
}

fn another_thread_by_streams() -> HostChannels {
    let ((sink, questions), (answers, stream)) = (mpsc::channel(1), mpsc::channel(1));
    thread::spawn(move || block_on(questions.map(Ok).forward(answers)));
    HostChannels::new().send_to(1, sink).recv_from(2, stream)
}

fn another_thread_by_rendezvous() -> HostChannels {
    let rendezvous = Rendezvous::new();
    let channels = HostChannels::new().with_rendezvous(&rendezvous, [(1, "question"), (2, "answer")]);
    let answer = move || rendezvous.send("answer", rendezvous.recv("question").wait()?);
    thread::spawn(move || while answer().is_ok() {});
    channels
}

fn main() -> Result {
    let client = pjrt_cpu::client(&ClientOptions::new())?;
    let xla = python_argument().map(|python| seconds_from(&python, "callbacks.py")).transpose()?;
    let (zeros, with) = (client.upload(&[0f32; 8], [8])?, |channels| ExecuteOptions::default().with_channels(channels));
    let ways = [
        ("callbacks", with(callbacks())),
        ("callbacks, on the caller's thread", with(callbacks()).with_mode(ExecutionMode::Synchronous)),
        ("a sink and a stream, to a thread", with(another_thread_by_streams())),
        ("a rendezvous, with a thread", with(another_thread_by_rendezvous())),
    ];
    for (index, (title, trips)) in [("one per launch", 1), ("in a loop", TRIPS)].into_iter().enumerate() {
        let (executable, xla) = (client.compile_mlir(program(trips)?)?, xla.as_ref().map(|times| times[index]));
        match xla {
            Some(xla) => println!("{title}; io_callback on XLA:CPU takes {xla:.2?}"),
            None => println!("{title}; XLA:CPU is skipped, since no Python was given"),
        }
        for (name, options) in &ways {
            let launch = || Ok::<_, Error>(executable.execute(&[&[&zeros]], options)?.remove(0));
            assert_eq!(launch()?.buffers[0].to_vec::<f32>().wait()?, [trips as f32; 8]);
            let [each] = time([&mut || Ok(launch()?.done.wait()?)])?.map(|all| all / trips);
            let share = xla.map(|xla| format!(": {:.3} of XLA's", each.div_duration_f64(xla)));
            println!("  {name:36}{each:.2?}{}", share.unwrap_or_default());
        }
    }
    Ok(())
}
