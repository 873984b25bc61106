//! `pjrt verify`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use pjrt_compiler::Config;
use pjrt_core::{ClientOptions, CompileOptions, Error, ErrorCode, Result};
use pjrt_differential::{Trial, selfcheck};
use pjrt_stablehlo::ir::Module;
use serde_json::json;

use crate::{Context, Status, output, program};

/// Compile programs for the CPU and for CUDA, and verify each plan; nothing runs, so it needs no GPU
#[derive(clap::Args)]
pub(crate) struct Verify {
    /// Programs, or folders to search for .mlir and .mlirbc files
    #[arg(value_name = "FILE_OR_FOLDER", required_unless_present_any = ["random", "large"])]
    paths: Vec<PathBuf>,
    /// How many of `pjrt fuzz`'s random programs to verify
    #[arg(long, value_name = "COUNT")]
    random: Option<u64>,
    /// How many of those of `pjrt fuzz --large`
    #[arg(long, value_name = "COUNT")]
    large: Option<u64>,
    /// The seed of the first random program of each kind
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Verify {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let mut files = Vec::new();
        for path in &self.paths {
            program::find_programs(path, &mut files)?;
        }
        let options = ClientOptions::new().with("verify", true);
        let targets = [("cpu", pjrt_cpu::compiler_config(&options)?), ("cuda", pjrt_cuda::compiler_config(&options)?)];
        let mut tally = Tally { targets, verified: 0, refusals: Vec::new(), failures: Vec::new() };

        let random = self.random.unwrap_or(0);
        let large = self.large.unwrap_or(0);
        let bar = output::progress((files.len() as u64).saturating_add(random).saturating_add(large), false);
        for file in &files {
            tally.add_file(file)?;
            bar.inc(1);
        }
        for seed in (0..random).map(|index| self.seed.wrapping_add(index)) {
            tally.add(&format!("seed {seed}"), Trial::generate(seed).module());
            bar.inc(1);
        }
        for seed in (0..large).map(|index| self.seed.wrapping_add(index)) {
            tally.add(&format!("large seed {seed}"), Trial::generate_large(seed).module());
            bar.inc(1);
        }
        bar.finish_and_clear();
        tally.report(context)
    }
}

struct Tally {
    targets: [(&'static str, Config); 2],
    verified: usize,
    /// Programs that are invalid or unsupported, and so have no plan.
    refusals: Vec<String>,
    failures: Vec<String>,
}

impl Tally {
    /// A self-checking program is compiled as `pjrt check` compiles it, and any other as it is.
    fn add_file(&mut self, path: &Path) -> Result<()> {
        let file = path.display().to_string();
        for (line, code) in selfcheck::split(&program::read(path)?) {
            let read = pjrt_stablehlo::read(&code, Some(&file));
            match read.and_then(|module| Ok((selfcheck::cases(&module)?, module))) {
                Err(error) => self.refusals.push(format!("{file}:{line}: {error}")),
                Ok((cases, module)) if cases.is_empty() => self.add(&format!("{file}:{line}"), &module),
                Ok((cases, _)) => {
                    for case in &cases {
                        self.add(&format!("{file}@{}", case.name()), case.module());
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, module: &Module) {
        for (backend, config) in &self.targets {
            let verify = || pjrt_compiler::compile(module, &CompileOptions::default(), config).map(drop);
            let outcome = catch_unwind(AssertUnwindSafe(verify));
            match outcome.unwrap_or_else(|_| Err(Error::internal("the compiler panicked"))) {
                Ok(()) => self.verified += 1,
                Err(error) if error.code() == ErrorCode::Internal => {
                    self.failures.push(format!("{name}, for {backend}: {error}"));
                }
                Err(error) => self.refusals.push(format!("{name}, for {backend}: {error}")),
            }
        }
    }

    fn report(&self, context: &Context) -> Result<Status> {
        let Self { verified, refusals, failures, .. } = self;
        let mut lines = Vec::new();
        for (outcome, messages) in [("refused", refusals), ("failed", failures)] {
            lines.extend(
                messages.iter().map(|text| format!("{outcome:<12}{}", text.lines().next().unwrap_or_default())),
            );
        }
        lines.push(format!("{verified} plans verified, {} failed, {} refused", failures.len(), refusals.len()));
        let report = json!({"verified": verified, "failures": failures, "refusals": refusals});
        context.output.report(lines.join("\n"), report)?;
        if !failures.is_empty() {
            return Ok(Status::Failed);
        }
        if *verified == 0 {
            Err(Error::invalid_argument("found no program that compiles"))
        } else {
            Ok(Status::Success)
        }
    }
}
