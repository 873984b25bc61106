//! `pjrt conformance`.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use pjrt_conformance::{Case, Outcome, Report, Subject, Summary};
use pjrt_core::{Error, Result};
use serde_json::{Value, json};

use crate::{Context, Status, output};

/// Hold a backend or plugin to the contract, each case in a process of its own
#[derive(clap::Args)]
pub(crate) struct Conformance {
    /// A group (H), a rule (H1), `ours`, or part of a case's name [default: every case]
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Leave out the cases that match this filter
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Make every call cross the C API, within the process
    #[arg(long)]
    through_c_api: bool,
    /// Name the cases without running them
    #[arg(long)]
    list: bool,
    /// How many cases run at once [default: the number of cores, at most 4]
    #[arg(long, short, value_name = "COUNT")]
    jobs: Option<NonZeroUsize>,
}

impl Conformance {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let subject = context.backend.subject()?;
        let subject = if self.through_c_api { subject.through_c_api() } else { subject };
        subject.serve_child();
        subject.check()?;
        let cases = self.select(subject.cases())?;
        if self.list {
            let names: Vec<_> = cases.iter().map(Case::name).collect();
            let describe = |case: &Case| json!({"rule": case.rule(), "case": case.name(), "ours": case.is_ours()});
            context.output.report(names.join("\n"), cases.iter().map(describe).collect::<Value>())?;
            return Ok(Status::Success);
        }
        // A missing device is one error, and not a failure of every case.
        drop(context.backend.open()?);
        let reports = self.run_all(&subject, &cases);
        context.output.report(Summary(&reports).to_string().trim_end(), json!(reports))?;
        let has_failed = reports.iter().any(|report| report.outcome() == Outcome::Failed);
        Ok(if has_failed { Status::Failed } else { Status::Success })
    }

    fn select(&self, mut cases: Vec<Case>) -> Result<Vec<Case>> {
        let matches_none = |filter: &&String| !cases.iter().any(|case| case.matches(filter));
        if let Some(filter) = self.filters.iter().chain(&self.skip).find(matches_none) {
            return Err(Error::invalid_argument(format!("no case matches `{filter}`; `--list` names them all")));
        }
        let matches = |case: &Case, filters: &[String]| filters.iter().any(|filter| case.matches(filter));
        cases.retain(|case| (self.filters.is_empty() || matches(case, &self.filters)) && !matches(case, &self.skip));
        if cases.is_empty() { Err(Error::invalid_argument("`--skip` leaves no case")) } else { Ok(cases) }
    }

    fn run_all(&self, subject: &Subject, cases: &[Case]) -> Vec<Report> {
        let jobs = self.jobs.map_or_else(|| thread::available_parallelism().map_or(1, usize::from).min(4), usize::from);
        let (bar, next) = (output::progress(cases.len() as u64, false), AtomicUsize::new(0));
        let work: Vec<_> = cases.iter().map(|case| (case, OnceLock::new())).collect();
        thread::scope(|scope| {
            for _ in 0..jobs.min(cases.len()) {
                scope.spawn(|| {
                    while let Some((case, report)) = work.get(next.fetch_add(1, Ordering::Relaxed)) {
                        bar.set_message(case.name().to_owned());
                        report.get_or_init(|| subject.run(case));
                        bar.inc(1);
                    }
                });
            }
        });
        bar.finish_and_clear();
        work.into_iter().filter_map(|(_, report)| report.into_inner()).collect()
    }
}
