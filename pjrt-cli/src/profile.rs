//! Where the time of a run goes, by kernel.

use std::time::Duration;

use pjrt_core::{KernelProfile, Profile};
use serde_json::json;

use crate::output::duration;

/// One kernel's part in one run of the program.
struct Row {
    seen: KernelProfile,
    time: Duration,
    calls: f64,
}

impl Row {
    /// `amount` is what one call does.
    fn billions_per_second(&self, amount: u64) -> f64 {
        amount as f64 * self.seen.runs as f64 / self.seen.time.as_nanos().max(1) as f64
    }

    fn rates(&self) -> [f64; 2] {
        let cost = self.seen.kernel.cost;
        [cost.flops, cost.bytes_accessed].map(|amount| self.billions_per_second(amount))
    }
}

/// The kernels of a program, the slowest first.
pub(crate) struct KernelTable(Vec<Row>);

impl KernelTable {
    /// `profile` has seen `runs` runs of the program.
    pub fn new(profile: &Profile, runs: u32) -> Self {
        let row = |seen: KernelProfile| Row { time: seen.time / runs, calls: seen.runs as f64 / f64::from(runs), seen };
        let mut rows: Vec<_> = profile.kernels().into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.seen.time));
        Self(rows)
    }

    pub fn text(&self) -> String {
        if self.0.is_empty() {
            return "no kernel was timed: the program has none, or the backend does not report them".to_owned();
        }
        let total = self.0.iter().map(|row| row.seen.time).sum::<Duration>().max(Duration::from_nanos(1));
        let mut text = format!("{:>10} {:>6} {:>7} {:>8} {:>7}  kernel", "time", "share", "calls", "GFLOP/s", "GB/s");
        for row in &self.0 {
            let (time, share) = (duration(row.time), 100. * row.seen.time.div_duration_f64(total));
            let ([flops, bytes], calls, kernel) = (row.rates(), row.calls, &row.seen.kernel);
            text += &format!("\n{time:>10} {share:5.1}% {calls:7.0} {flops:8.1} {bytes:7.1}  {}", kernel.name);
            if let Some(engine) = &kernel.engine {
                text += &format!(" ({engine})");
            }
            if !kernel.ops.is_empty() {
                text += &format!(": {}", kernel.ops);
            }
        }
        text
    }

    pub fn json(&self) -> serde_json::Value {
        let describe = |row: &Row| {
            let ([flops, bytes], kernel) = (row.rates(), &row.seen.kernel);
            json!({
                "name": kernel.name,
                "engine": kernel.engine,
                "ops": kernel.ops,
                "names": kernel.names,
                "sources": kernel.sources,
                "calls": row.calls,
                "seconds": row.time.as_secs_f64(),
                "gflops_per_second": flops,
                "gigabytes_per_second": bytes,
            })
        };
        self.0.iter().map(describe).collect()
    }
}
