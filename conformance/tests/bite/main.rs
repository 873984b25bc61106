//! Proof that the suite bites: each planted defect is caught by a named case, which passes without it.

mod broken_backend;
mod broken_channels;
mod broken_client;
mod defect;
#[path = "../../examples/interpreter/backend.rs"]
mod interpreter;
mod reporting;

use std::collections::BTreeSet;
use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};
use pjrt_conformance::{Outcome, Report, Subject};
use pjrt_core::backend::create_client;

use self::broken_backend::BrokenBackend;
use self::broken_client::BrokenClient;
use self::defect::{CATCHES, Defect};

fn subject(defect: Defect) -> Subject {
    let good = if defect.needs_the_cpu() { pjrt_cpu::backend } else { interpreter::backend };
    let backend = move |options: &_| Ok(BrokenBackend::under_the_probe(good(options)?, defect));
    let subject = Subject::backend(format!("{defect:?}"), backend).with_runtime(move |backend, options| {
        let options = if defect == Defect::IgnoredMemoryLimit { &Default::default() } else { options };
        let inner = create_client(BrokenBackend::over_the_probe(backend, defect), options)?;
        Ok(Arc::new(BrokenClient { inner, defect }))
    });
    if !defect.is_found_by_waiting() {
        return subject;
    }
    let this_test = env::current_exe().expect("a test knows its own path");
    subject.with_command(["env".into(), "PJRT_CONFORMANCE_PATIENCE=1".into(), this_test.into_os_string()])
}

/// Runs a case, and checks its outcome and that its detail has these words.
fn expect(subject: &Subject, case: &str, outcome: Outcome, says: &str) -> Result<Report, Failed> {
    let case = subject.cases().into_iter().find(|each| each.name() == case).ok_or("there is no such case")?;
    let report = subject.run(&case);
    if report.outcome() == outcome && report.detail().contains(says) {
        return Ok(report);
    }
    Err(format!("expected {outcome:?} with `{says}`, but got: {report}").into())
}

fn main() -> ExitCode {
    CATCHES
        .iter()
        .map(|(defect, ..)| *defect)
        .chain([Defect::Nothing, Defect::NothingOnTheCpu])
        .for_each(|defect| subject(defect).serve_child());
    reporting::serve_child();

    let caught = CATCHES.iter().map(|&(defect, case, says)| {
        let check = move || expect(&subject(defect), case, Outcome::Failed, says).map(drop);
        Trial::test(format!("caught::{defect:?}::{case}"), check)
    });
    let catching_cases: BTreeSet<_> = CATCHES.iter().map(|&(defect, case, _)| (defect.control(), case)).collect();
    let controls = catching_cases.into_iter().map(|(control, case)| {
        let check = move || expect(&subject(control), case, Outcome::Passed, "").map(drop);
        Trial::test(format!("passes_without_a_defect::{control:?}::{case}"), check)
    });
    libtest_mimic::run(&Arguments::from_args(), caught.chain(controls).chain(reporting::trials()).collect()).exit_code()
}
