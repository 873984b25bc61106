//! What the benchmarks share: timing a call, and asking Python for XLA's time.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 9;
const ROUND_TIME: Duration = Duration::from_millis(60);

/// The median time of each call, over rounds in which they take turns.
pub fn time<const N: usize>(mut calls: [&mut dyn FnMut() -> Result; N]) -> Result<[Duration; N]> {
    let mut rounds = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (call, times) in calls.iter_mut().zip(&mut rounds) {
            let (start, mut count) = (Instant::now(), 0);
            while start.elapsed() < ROUND_TIME {
                // Batches grow, so that reading the clock adds nothing to a short call.
                let batch = count / 8 + 1;
                (0..batch).try_for_each(|_| call())?;
                count += batch;
            }
            times.push(start.elapsed() / count);
        }
    }
    Ok(rounds.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1))
}

pub fn python_argument() -> Option<String> {
    std::env::args().skip(1).find(|argument| !argument.starts_with("--"))
}

/// The times that a script in `benchmarks/` prints, in seconds.
pub fn seconds_from(python: &str, script: &str) -> Result<Vec<Duration>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    // Cargo runs a benchmark in its crate's folder, but a relative path is meant from the repository's root.
    let program = if python.contains('/') { root.join(python) } else { python.into() };
    let output = Command::new(program).arg(root.join("benchmarks").join(script)).output();
    let output = output.map_err(|error| format!("cannot start {python}: {error}"))?;
    if !output.status.success() {
        return Err(format!("timing XLA failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    String::from_utf8(output.stdout)?
        .split_whitespace()
        .map(|word| Ok(Duration::from_secs_f64(word.parse()?)))
        .collect()
}
