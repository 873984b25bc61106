//! `pjrt bench`.

use std::time::{Duration, Instant};

use pjrt_core::{ExecuteOptions, Profile, Result};
use serde_json::json;

use crate::callbacks::Callbacks;
use crate::input::Need;
use crate::output::{bytes, duration};
use crate::profile::KernelTable;
use crate::program::ProgramFile;
use crate::{Context, Status};

const MAX_RUNS: u32 = 10_000_000;
const MAX_PROFILED_RUNS: usize = 100;

/// Measure a program's compile time, run time and peak memory
#[derive(clap::Args)]
pub(crate) struct Bench {
    #[command(flatten)]
    program: ProgramFile,
    /// How long to keep repeating the run
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Repeat the run this many times instead
    #[arg(long, conflicts_with = "seconds", value_parser = clap::value_parser!(u32).range(1..=MAX_RUNS as i64))]
    runs: Option<u32>,
    /// Also list the time, GFLOP/s and GB/s of each kernel, from further runs
    #[arg(long)]
    profile: bool,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("expected a time such as 0.5")
}

impl Bench {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let code = self.program.read()?;
        let client = context.backend.open()?;
        let callbacks = Callbacks::default();
        callbacks.register(&*client)?;
        let compiled = self.program.compile_on(client, &code, context, Need::Values)?;
        let mut options = ExecuteOptions::default();
        if let Some(channels) = callbacks.channels(&code) {
            options = options.with_channels(channels);
        }
        let (client, memory) = (&*compiled.client, compiled.memory()?);
        let inputs = &compiled.inputs;
        let mut arguments = inputs.iter().map(|input| input.upload(client, &memory)).collect::<Result<Vec<_>>>()?;
        let mut time_one_run = |options: ExecuteOptions| -> Result<Duration> {
            // A run consumes its donated arguments. Replacing them is not part of its time.
            for (argument, input) in arguments.iter_mut().zip(inputs).filter(|(argument, _)| argument.is_deleted()) {
                *argument = input.upload(client, &memory)?;
            }
            let start = Instant::now();
            drop(compiled.run_with(&arguments, options)?);
            Ok(start.elapsed())
        };

        let first = time_one_run(options.clone())?;
        let served = callbacks.served();
        let (start, mut times) = (Instant::now(), vec![time_one_run(options.clone())?]);
        while times.len() < self.runs.unwrap_or(MAX_RUNS) as usize
            && (self.runs.is_some() || start.elapsed() < self.seconds)
        {
            times.push(time_one_run(options.clone())?);
        }
        times.sort();
        let (runs, median, fastest) = (times.len(), times[times.len() / 2], times[0]);
        let peak = client.memory_stats(&memory).ok().map(|stats| stats.peak_bytes_in_use);

        let mut text = vec![
            format!("compile      {}", duration(compiled.compile_time)),
            format!("first run    {}", duration(first)),
            format!("run          {} (median of {runs}; fastest {})", duration(median), duration(fastest)),
            format!("peak memory  {}", peak.map_or_else(|| "not reported".to_owned(), bytes)),
        ];
        let mut report = json!({
            "compile_seconds": compiled.compile_time.as_secs_f64(),
            "first_run_seconds": first.as_secs_f64(),
            "run_seconds": median.as_secs_f64(),
            "fastest_run_seconds": fastest.as_secs_f64(),
            "runs": runs,
            "peak_bytes": peak,
            "host_calls": served,
        });
        if served > 0 {
            text.push(format!("host calls   {served} in a run, answered with zeros"));
        }
        if self.profile {
            let (profile, runs) = (Profile::new(), runs.min(MAX_PROFILED_RUNS) as u32);
            for _ in 0..runs {
                time_one_run(options.clone().with_profile(&profile))?;
            }
            let kernels = KernelTable::new(&profile, runs);
            text.push(format!("\n{}", kernels.text()));
            report["kernels"] = kernels.json();
        }
        context.output.report(text.join("\n"), report)?;
        Ok(Status::Success)
    }
}
