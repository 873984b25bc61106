//! What can run a program.

use std::sync::Arc;

use pjrt_core::{Client, CompileOptions, Result};
use pjrt_stablehlo::ir::{Literal, Module};
use pjrt_stablehlo::{evaluate, selfcheck};

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Evaluator,
}

/// `None` stands for the reference evaluator.
pub struct Runner(pub Option<Arc<dyn Client>>);

impl Subject {
    pub fn all() -> Vec<Self> {
        vec![Self::Evaluator]
    }

    pub fn name(self) -> String {
        "evaluator".to_owned()
    }

    /// One in this many files is run.
    pub fn stride(self) -> usize {
        1
    }

    /// An error says why this machine cannot run it.
    pub fn open(self) -> Result<Runner> {
        Ok(Runner(None))
    }
}

impl Runner {
    pub fn run(&self, module: &Module, arguments: &[Literal]) -> Result<Vec<Literal>> {
        match &self.0 {
            Some(client) => selfcheck::run(&**client, &CompileOptions::default(), module, arguments),
            None => evaluate(module, "main", arguments),
        }
    }
}
