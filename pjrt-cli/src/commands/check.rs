//! `pjrt check`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use pjrt_core::{Client, CompileOptions, Error, ErrorCode, Result};
use pjrt_differential::selfcheck;
use serde_json::{Value, json};

use crate::backend::BackendOptions;
use crate::{Context, Status, output, program};

/// Run self-checking programs, with their constant inputs passed as arguments
#[derive(clap::Args)]
pub(crate) struct Check {
    /// Programs, or folders to search for .mlir and .mlirbc files
    #[arg(required = true, value_name = "FILE_OR_FOLDER")]
    paths: Vec<PathBuf>,
    /// Name each case on standard error before it runs
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Failed,
    Invalid,
    Unsupported,
    Skipped,
}

impl Outcome {
    const ALL: [Self; 5] = [Self::Passed, Self::Failed, Self::Invalid, Self::Unsupported, Self::Skipped];

    fn name(self) -> &'static str {
        ["passed", "failed", "invalid", "unsupported", "skipped"][self as usize]
    }
}

struct Verdict {
    case: String,
    outcome: Outcome,
    detail: String,
}

impl Verdict {
    /// `otherwise` is the outcome of any error but a lack of support.
    fn new(case: String, result: Result<()>, otherwise: Outcome) -> Self {
        let (outcome, detail) = match result {
            Ok(()) => (Outcome::Passed, String::new()),
            Err(error) if error.code() == ErrorCode::Unimplemented => (Outcome::Unsupported, error.to_string()),
            Err(error) => (otherwise, error.to_string()),
        };
        Self { case, outcome, detail }
    }

    fn line(&self) -> String {
        format!("{:<12}{}: {}", self.outcome.name(), self.case, self.detail.lines().next().unwrap_or_default())
    }
}

struct Runner<'a> {
    backend: &'a BackendOptions,
    client: &'a dyn Client,
    options: CompileOptions,
    verbose: bool,
}

impl Check {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let mut files = Vec::new();
        self.paths.iter().try_for_each(|path| program::find_programs(path, &mut files))?;
        let client = context.backend.open()?;
        let runner = Runner {
            backend: &context.backend,
            options: context.backend.compile_options(&*client)?,
            client: &*client,
            verbose: self.verbose,
        };
        let bar = output::progress(files.len() as u64, self.verbose);

        let mut verdicts = Vec::new();
        for file in &files {
            bar.set_message(file.display().to_string());
            for verdict in runner.check_file(file) {
                if verdict.outcome != Outcome::Passed && !context.output.json {
                    bar.suspend(|| output::print(verdict.line()))?;
                }
                verdicts.push(verdict);
            }
            bar.inc(1);
        }
        bar.finish_and_clear();
        summarize(&verdicts, context)
    }
}

fn summarize(verdicts: &[Verdict], context: &Context) -> Result<Status> {
    let count = |outcome: Outcome| verdicts.iter().filter(|verdict| verdict.outcome == outcome).count();
    let text = Outcome::ALL.map(|outcome| format!("{} {}", count(outcome), outcome.name())).join(", ");
    let mut report: Value = Outcome::ALL.iter().map(|&outcome| (outcome.name(), count(outcome))).collect();
    report["cases"] =
        verdicts.iter().map(|v| json!({"case": v.case, "outcome": v.outcome.name(), "detail": v.detail})).collect();
    context.output.report(text, report)?;
    let by_priority = [
        (Outcome::Failed, Status::Failed),
        (Outcome::Invalid, Status::Invalid),
        (Outcome::Unsupported, Status::Unsupported),
        (Outcome::Passed, Status::Success),
    ];
    let status = by_priority.into_iter().find(|&(outcome, _)| count(outcome) > 0).map(|(_, status)| status);
    status.ok_or_else(|| Error::invalid_argument("found no self-checking program"))
}

impl Runner<'_> {
    fn check_file(&self, path: &Path) -> Vec<Verdict> {
        let name = path.display().to_string();
        match program::read(path) {
            Ok(code) => {
                selfcheck::split(&code).flat_map(|(line, code)| self.check_program(&name, line, &code)).collect()
            }
            Err(error) => vec![Verdict::new(name, Err(error), Outcome::Invalid)],
        }
    }

    fn check_program(&self, file: &str, line: usize, code: &[u8]) -> Vec<Verdict> {
        let case = format!("{file}:{line}");
        match pjrt_stablehlo::read(code, Some(file)).and_then(|module| selfcheck::cases(&module)) {
            Err(error) => vec![Verdict::new(case, Err(error), Outcome::Invalid)],
            Ok(cases) if cases.is_empty() => {
                vec![Verdict { case, outcome: Outcome::Skipped, detail: "it makes no checks".to_owned() }]
            }
            Ok(cases) => cases.iter().map(|case| self.check_case(format!("{file}@{}", case.name()), case)).collect(),
        }
    }

    fn check_case(&self, name: String, case: &selfcheck::Case) -> Verdict {
        if self.verbose {
            output::note(&name);
        }
        let lacking = case.parallel_devices().filter(|&count| count > self.client.devices().len());
        let result =
            catch_unwind(AssertUnwindSafe(|| match lacking.and_then(|count| self.backend.open_with_devices(count)) {
                Some(larger) => case.run(&*larger?, &self.options),
                None => case.run(self.client, &self.options),
            }));
        Verdict::new(name, result.unwrap_or_else(|_| Err(Error::internal("the backend panicked"))), Outcome::Failed)
    }
}
