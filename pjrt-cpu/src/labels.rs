//! What a profile or a trace says of each step. It is put into words only if somebody asks.

use std::ops::Range;
use std::time::Instant;

use pjrt_compiler::plan::{Plan, Step};
use pjrt_core::backend::KernelRecorder;
use pjrt_core::{Cost, KernelDescription};

/// Steps that run as one, by their place in a plan.
pub struct Label {
    /// The steps that they are inside, each with the number of its block.
    pub path: Vec<(usize, usize)>,
    pub steps: Range<usize>,
}

impl Label {
    fn describe(&self, plan: &Plan) -> KernelDescription {
        let block = self.path.iter().fold(&plan.steps[..], |steps, &(step, block)| steps[step].action.blocks()[block]);
        let steps = &block[self.steps.clone()];
        let name = match steps {
            [only] => only.action.title(),
            _ => format!("{} tiny steps", steps.len()),
        };
        let ops: Vec<String> = steps.iter().map(Step::fused_ops).filter(|ops| !ops.is_empty()).collect();
        let work = plan.work_of_all(steps);
        KernelDescription::new(name, ops.join("; "), Cost::new(work.operations as _, work.bytes as _))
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
