//! Random sequences of operations, checked against a simple model.
//!
//! A [`Scenario`] says in advance how each of its gates will end. So the model knows what a buffer must come to hold
//! as soon as it is made, however long the work stays pending and in whatever order it is released.

mod bench;
mod expectation;
mod machine;
mod scenario;
mod stoppable;

use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestError, TestRng, TestRunner};

use self::bench::Benches;
use self::scenario::Scenario;
use crate::probe::{Call, Failure};
use crate::{Case, Context, Stop, Verdict, settings};

pub fn cases() -> Vec<Case> {
    let extra_time = Duration::from_millis(20).saturating_mul(settings::operations().try_into().unwrap_or(u32::MAX));
    let cases = [
        Case::new("l1_random_operations_match_the_model", without_faults),
        Case::new("l1_random_operations_survive_each_fault", with_each_fault),
    ];
    cases.into_iter().map(|case| case.ours().with_extra_time(extra_time)).collect()
}

fn without_faults(context: &Context) -> Verdict {
    explore(context, scenario::LONGEST, |benches, scenario| benches.run(scenario, None).map(|run| run.operations))
}

/// Runs each scenario once for every allocation, copy and launch in it, and for every way in which that can fail.
fn with_each_fault(context: &Context) -> Verdict {
    context.require_probe()?;
    explore(context, 24, |benches, scenario| {
        let scenario = Scenario { is_last_user: false, ..scenario.clone() };
        let mut operations = 0;
        for call in [Call::Allocate, Call::Copy, Call::Launch] {
            for failure in Failure::ALL {
                for skipped in 0.. {
                    let fault = Fault { call, skipped, failure };
                    let run =
                        benches.run(&scenario, Some(fault)).map_err(|stop| stop.during(format_args!("{fault:?}")))?;
                    if !run.was_struck {
                        break;
                    }
                    operations += run.operations;
                }
            }
        }
        Ok(operations)
    })
}

/// The failure of one call of the backend, after `skipped` others of its kind.
#[derive(Clone, Copy, Debug)]
struct Fault {
    call: Call,
    skipped: usize,
    failure: Failure,
}

/// Checks scenarios until `check` has made the set number of operations, and shrinks the first that fails.
fn explore(context: &Context, longest: usize, check: impl Fn(&mut Benches, &Scenario) -> Verdict<usize>) -> Verdict {
    let mut seed = [0; 32];
    seed[..8].copy_from_slice(&settings::seed().to_le_bytes());
    let max_shrink_time = (settings::patience() / 4).as_millis().try_into().unwrap_or(u32::MAX);
    let config = Config { failure_persistence: None, max_shrink_time, max_shrink_iters: 4096, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
    let (benches, made, strategy) = (RefCell::new(Benches::new(context)?), Cell::new(0), Scenario::strategy(longest));
    let first_seen = OnceCell::new();
    while made.get() < settings::operations() {
        let tree = strategy.new_tree(&mut runner).map_err(Stop::failed)?;
        let result = runner.run_one(tree, |scenario| {
            let operations = check(&mut benches.borrow_mut(), &scenario);
            let operations = operations.inspect_err(|stop| _ = first_seen.set(stop.to_string()));
            made.set(made.get() + operations.map_err(|stop| TestCaseError::fail(stop.to_string()))?);
            Ok(())
        });
        match result {
            Ok(_) => {}
            Err(TestError::Fail(seen, scenario)) => {
                let (first, seed) = (first_seen.into_inner().unwrap_or_default(), settings::seed());
                return Err(Stop::Failed(format!("{first}\nwith seed {seed}; once shrunk, {seen}\nin {scenario}")));
            }
            Err(TestError::Abort(reason)) => return Err(Stop::failed(reason)),
        }
    }
    Ok(())
}
