//! Compares a backend with the reference evaluator on seeded random programs.
//!
//! ```no_run
//! # fn test(client: &dyn pjrt_core::Client) -> pjrt_core::Result<()> {
//! let options = pjrt_core::CompileOptions::default();
//! for seed in 0..1000 {
//!     let trial = pjrt_differential::Trial::generate(seed);
//!     if let Err(error) = trial.check(client, &options) {
//!         panic!("seed {seed}: {error}\n{}", trial.shrink(client, &options).module());
//!     }
//! }
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod agreement;
mod generate;
mod random;
pub mod selfcheck;
mod shrink;

use std::panic::{AssertUnwindSafe, catch_unwind};

use pjrt_core::{Client, CompileOptions, Error, Result};
use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{Literal, Module};

use crate::agreement::Agreement;
use crate::generate::Size;

/// A valid program with its arguments.
#[derive(Clone, Debug)]
pub struct Trial {
    module: Module,
    arguments: Vec<Literal>,
    /// For each value of the entry function that may be made a result, by its index.
    agreements: Vec<Option<Agreement>>,
}

impl Trial {
    /// The program that this release makes of a seed, on any machine.
    pub fn generate(seed: u64) -> Self {
        generate::trial(seed, Size::Ordinary)
    }

    /// Likewise, but with arrays of 4,096 to over 131,072 elements, in the patterns that compilers rewrite: stencils,
    /// scans and their gradients, and matmuls with what follows them. Such a trial takes far longer to check.
    pub fn generate_large(seed: u64) -> Self {
        generate::trial(seed, Size::Large)
    }

    /// The program. Its entry function is `main`.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// What it runs on.
    pub fn arguments(&self) -> &[Literal] {
        &self.arguments
    }

    /// The reference evaluator's results.
    pub fn expected(&self) -> Result<Vec<Literal>> {
        evaluate(&self.module, "main", &self.arguments)
    }

    /// Runs the program on a backend and compares every element of every result. Blocks.
    ///
    /// A difference is an error with the code `FailedPrecondition`.
    pub fn check(&self, client: &dyn Client, options: &CompileOptions) -> Result<()> {
        let run = AssertUnwindSafe(|| selfcheck::run(client, options, &self.module, &self.arguments));
        self.judge(&catch_unwind(run).unwrap_or_else(|_| Err(Error::internal("the backend panicked")))?)
    }

    /// Compares results that came from anywhere with the reference evaluator's.
    pub fn judge(&self, results: &[Literal]) -> Result<()> {
        let (expected, values) = (self.expected()?, &self.module.functions[0].body.results);
        if results.len() != expected.len() {
            return Err(Error::failed_precondition(format!(
                "expected {} results, but got {}",
                expected.len(),
                results.len()
            )));
        }
        values.iter().enumerate().try_for_each(|(index, value)| {
            let agreement = self.agreements[value.index()].expect("each result has an agreement");
            agreement.check(&results[index], &expected[index]).map_err(|error| error.context(format!("result {index}")))
        })
    }

    /// A trial with fewer ops on which the backend fails with the same code. One that passes is returned as it is.
    #[must_use]
    pub fn shrink(&self, client: &dyn Client, options: &CompileOptions) -> Self {
        let failure = |trial: &Self| trial.check(client, options).err().map(|error| error.code());
        match failure(self) {
            Some(code) => shrink::shrink(self.clone(), |trial| failure(trial) == Some(code)),
            None => self.clone(),
        }
    }
}
