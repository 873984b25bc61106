//! How a broken rule is reported.

use std::fmt::{self, Display, Formatter};

use crate::plan::Step;

/// See the table in the [module's comment](super).
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Layout,
    Form,
    Types,
    Target,
    Range,
    ReadOnly,
    Aliasing,
    Liveness,
    Initialisation,
}

impl Rule {
    fn name(self) -> &'static str {
        match self {
            Self::Layout => "layout",
            Self::Form => "form",
            Self::Types => "types",
            Self::Target => "target",
            Self::Range => "range",
            Self::ReadOnly => "read-only",
            Self::Aliasing => "aliasing",
            Self::Liveness => "liveness",
            Self::Initialisation => "initialisation",
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub rule: Rule,
    pub detail: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "breaks the rule `{}`: {}", self.rule.name(), self.detail)
    }
}

pub type Checked<T = ()> = Result<T, Fault>;

/// A [`Fault`] with a rule and a formatted detail.
macro_rules! fault {
    ($rule:ident, $($detail:tt)+) => {
        $crate::verify::fault::Fault { rule: $crate::verify::fault::Rule::$rule, detail: format!($($detail)+) }
    };
}

/// Returns a [`Fault`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::verify::fault::fault!($rule, $($detail)+));
        }
    };
}

pub(super) use {fault, require};

/// The loops and branches around a step.
#[derive(Default)]
pub struct StepPath(Vec<Enclosing>);

struct Enclosing {
    step: usize,
    block: usize,
}

impl StepPath {
    /// Goes into one of the [blocks](crate::plan::Action::blocks) of a step.
    pub fn enter(&mut self, step: usize, block: usize) {
        self.0.push(Enclosing { step, block });
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    /// Such as `step 1 in block 0 of step 4 (kernel [8], from model.py:3:1)`. Steps count from 0.
    pub fn describe(&self, position: usize, step: &Step) -> String {
        let mut name = format!("step {position}");
        for Enclosing { step, block } in self.0.iter().rev() {
            name += &format!(" in block {block} of step {step}");
        }
        match step.origins.first() {
            Some(origin) => format!("{name} ({}, from {})", step.action.title(), origin.location),
            None => format!("{name} ({})", step.action.title()),
        }
    }
}
