//! `pjrt fuzz`.

use std::path::{Path, PathBuf};

use pjrt_core::{ClientOptions, Error, ErrorCode, Result};
use pjrt_differential::Trial;
use pjrt_rust::npy;
use serde_json::json;

use crate::{Context, Status, output};

/// Compare a backend with the reference evaluator on random programs
#[derive(clap::Args)]
pub(crate) struct Fuzz {
    /// How many programs to run
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// The seed of the first program; each later one takes the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Make programs of 4,096 to over 131,072 elements: stencils, scans, gradients and matmuls
    #[arg(long)]
    large: bool,
    /// Stop after this many failures
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_failures: u64,
    /// Write each failing program, its arguments and the right results to DIR/SEED
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Name each seed on standard error before it runs
    #[arg(long, short)]
    verbose: bool,
}

impl Fuzz {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let client = context.backend.open_with(&ClientOptions::new().with("verify", true))?;
        let options = context.backend.compile_options(&*client)?;
        let (bar, mut passed, mut failures) = (output::progress(self.count, self.verbose), 0, Vec::new());
        for seed in (0..self.count).map(|index| self.seed.wrapping_add(index)) {
            if self.verbose {
                output::note(format_args!("seed {seed}"));
            }
            let trial = if self.large { Trial::generate_large(seed) } else { Trial::generate(seed) };
            bar.inc(1);
            let Err(error) = trial.check(&*client, &options) else {
                passed += 1;
                continue;
            };
            // After a fault that ruins the device every program fails, so this one can be neither shrunk nor followed.
            let is_usable = client.upload(&[0u8], [1]).and_then(|buffer| buffer.to_bytes().wait()).is_ok();
            let trial = if is_usable { trial.shrink(&*client, &options) } else { trial };
            let error = is_usable.then(|| trial.check(&*client, &options).err()).flatten().unwrap_or(error);
            let program = trial.module().to_string();
            if !context.output.json {
                bar.suspend(|| output::print(format_args!("seed {seed}: {error}\n{program}")))?;
            }
            self.out.iter().try_for_each(|folder| save(&trial, &folder.join(seed.to_string())))?;
            failures.push(json!({"seed": seed, "detail": error.message(), "program": program}));
            if failures.len() as u64 == self.max_failures || !is_usable {
                break;
            }
        }
        bar.finish_and_clear();
        let failed = failures.len();
        let report = json!({"passed": passed, "failed": failed, "failures": failures});
        context.output.report(format!("{passed} passed, {failed} failed"), report)?;
        Ok(if failed == 0 { Status::Success } else { Status::Failed })
    }
}

fn save(trial: &Trial, folder: &Path) -> Result<()> {
    let program = folder.join("program.mlir");
    let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&program, trial.module().to_string()));
    written.map_err(|error| Error::new(ErrorCode::DataLoss, format!("cannot write {}: {error}", program.display())))?;
    for (prefix, arrays) in [("in", trial.arguments()), ("out", &trial.expected()?)] {
        arrays.iter().enumerate().try_for_each(|(index, array)| npy::save(array, folder, prefix, index).map(drop))?;
    }
    Ok(())
}
