//! The reference evaluator and each backend, on StableHLO's own tests and on random programs.

mod corpus;
mod generator;
mod subject;

use libtest_mimic::{Arguments, Trial};

use crate::subject::Subject;

type Outcome = Result<(), libtest_mimic::Failed>;

fn main() -> std::process::ExitCode {
    let mut tests = vec![
        Trial::test("generator::a_seed_gives_one_program", generator::a_seed_gives_one_program),
        Trial::test("generator::covers_the_language", generator::covers_the_language),
        Trial::test("generator::notices_a_wrong_result", generator::notices_a_wrong_result),
    ];
    for subject in Subject::all() {
        tests.extend(corpus::tests(subject));
    }
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}
