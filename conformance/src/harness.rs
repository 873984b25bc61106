//! The suite under `cargo test`.

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::{Case, Outcome, Subject};

/// Defines `main` so that each case of each [`Subject`] is a named test.
///
/// The target needs `harness = false` in `Cargo.toml`; without it, one failing test says so.
#[macro_export]
macro_rules! conformance_tests {
    ($($subject:expr),+ $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $crate::test_main([$($subject),+])
        }

        // Only the standard harness compiles this, and it would never call `main`.
        #[test]
        fn the_conformance_suite_runs() {
            ::std::panic!("set `harness = false` for this target in Cargo.toml");
        }
    };
}

/// What [`conformance_tests!`] calls. With several subjects, a test is named `subject::case`.
#[doc(hidden)]
pub fn test_main(subjects: impl IntoIterator<Item = Subject>) -> ExitCode {
    let subjects: Vec<_> = subjects.into_iter().map(Arc::new).collect();
    subjects.iter().for_each(|subject| subject.serve_child());
    if let Err(error) = subjects.iter().try_for_each(|subject| subject.check()) {
        eprintln!("error: {error}");
        return ExitCode::from(2);
    }
    let mut trials = Vec::new();
    for subject in &subjects {
        let prefix = if subjects.len() > 1 { format!("{}::", subject.name()) } else { String::new() };
        trials.extend(subject.cases().into_iter().map(|case| trial(&prefix, subject.clone(), case)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(prefix: &str, subject: Arc<Subject>, case: Case) -> Trial {
    Trial::ignorable_test(format!("{prefix}{}", case.name()), move || {
        let report = subject.run(&case);
        match report.outcome() {
            Outcome::Failed => Err(report.into()),
            Outcome::Skipped => Ok(Completion::ignored_with(report.detail())),
            Outcome::Passed => {
                if !report.detail().is_empty() {
                    eprintln!("note: {report}");
                }
                Ok(Completion::Completed)
            }
        }
    })
}
