//! How soon a cancelled launch leaves its cores.
//!
//! `cargo bench -p pjrt-cpu --bench cancel`. It fails if any launch takes longer than the goal.

#[path = "../tests/api/endless.rs"]
mod endless;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use endless::Endless;
use pjrt_core::{CancelHandle, ClientOptions, ErrorCode, Result};

const GOAL: Duration = Duration::from_millis(50);
const ROUNDS: u32 = 11;
/// How long a launch runs before it is cancelled.
const RUNNING: Duration = Duration::from_millis(200);
/// For how long the process is watched after the launch has ended.
const WATCHED: Duration = Duration::from_millis(100);

/// The name, the program and the number of devices.
const CASES: [(&str, &str, usize); 6] = [
    ("scalar loop", endless::SCALAR_LOOP, 1),
    ("loop of large kernels", endless::LOOP_OF_LARGE_KERNELS, 1),
    ("four devices, scalar loops", endless::SCALAR_LOOP, 4),
    ("four devices, all_reduce", endless::LOOP_OF_COLLECTIVES, 4),
    ("one huge kernel", endless::HUGE_KERNEL, 1),
    ("one huge convolution", endless::HUGE_CONVOLUTION, 1),
];

fn main() -> Result<ExitCode> {
    println!("{:28}{:>14}{:>14}   most CPU time in the next {WATCHED:?}", "", "median to end", "longest");
    let mut status = ExitCode::SUCCESS;
    for (name, body, devices) in CASES {
        let endless = Endless::new(body, devices, ClientOptions::new())?;
        let mut delays = Vec::new();
        let mut busiest = Duration::ZERO;
        for _ in 0..ROUNDS {
            delays.push(time_to_end(&endless)?);
            let before = processor_time();
            sleep(WATCHED);
            busiest = busiest.max(processor_time() - before);
        }
        delays.sort();
        let median = delays[delays.len() / 2];
        let longest = delays[delays.len() - 1];
        println!("{name:28}{median:>14.2?}{longest:>14.2?}   {busiest:.2?}");
        if longest + busiest > GOAL {
            println!("  over the goal of {GOAL:?}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// From the cancellation until the launch has ended on every device.
fn time_to_end(endless: &Endless) -> Result<Duration> {
    let handle = CancelHandle::new();
    let outputs = endless.launch(&handle)?;
    sleep(RUNNING);
    let start = Instant::now();
    handle.cancel();
    for own in outputs {
        assert_eq!(own.done.wait().map_err(|error| error.code()), Err(ErrorCode::Cancelled));
    }
    Ok(start.elapsed())
}

/// Of all threads of the process.
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
