//! What a plan's text, a profile or a trace says of each step. It is put into words only if somebody asks.

use std::ops::Range;
use std::time::Instant;

use pjrt_compiler::plan::{Plan, Step, describe_kernel};
use pjrt_core::backend::KernelRecorder;
use pjrt_core::{Cost, KernelDescription};
use rustc_hash::FxHashMap;

use crate::engine::Engine;

/// Steps that run as one, by their place in a plan.
pub struct Label {
    /// The steps that they are inside, each with the number of its block.
    pub path: Vec<(usize, usize)>,
    pub steps: Range<usize>,
    pub engine: Engine,
    /// The numbers of the functions that were generated for them.
    pub functions: Range<usize>,
}

/// The text of a plan, with a line from `describe` under each step that is part of a label.
pub fn plan_text(plan: &Plan, labels: &[Label], describe: impl Fn(&Label) -> String) -> String {
    let mut label_of = FxHashMap::<*const Step, &Label>::default();
    for label in labels {
        // A scalar function takes in the steps inside its loops too.
        let mut blocks = vec![label.steps_in(plan)];
        while let Some(block) = blocks.pop() {
            for step in block {
                label_of.insert(step, label);
                blocks.extend(step.action.blocks());
            }
        }
    }
    plan.text_with(|step| label_of.get(&std::ptr::from_ref(step)).map(|label| describe(label)))
}

impl Label {
    fn steps_in<'a>(&self, plan: &'a Plan) -> &'a [Step] {
        let mut block = &plan.steps[..];
        for &(step, number) in &self.path {
            block = block[step].action.blocks()[number];
        }
        &block[self.steps.clone()]
    }

    pub fn engine_line(&self) -> String {
        format!("engine: {}", self.engine.name())
    }

    fn describe(&self, plan: &Plan) -> KernelDescription {
        let steps = self.steps_in(plan);
        let name = match steps {
            [only] => only.action.title(),
            _ => format!("{} tiny steps", steps.len()),
        };
        let work = plan.work_of_all(steps);
        describe_kernel(name, steps, Cost::new(work.operations as _, work.bytes as _)).with_engine(self.engine.name())
    }
}

#[derive(Clone, Copy)]
pub struct Timer<'a> {
    pub recorder: &'a KernelRecorder,
    pub plan: &'a Plan,
    pub labels: &'a [Label],
}

impl Timer<'_> {
    pub fn time<T>(self, label: usize, run: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = run();
        self.recorder.record(label, start..Instant::now(), || self.labels[label].describe(self.plan));
        outcome
    }
}
