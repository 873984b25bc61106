//! What a profile or a trace says of each step.

use std::time::Instant;

use pjrt_compiler::plan::{Plan, Step};
use pjrt_core::backend::KernelRecorder;
use pjrt_core::{Cost, KernelDescription};

#[derive(Default)]
pub struct Labels(Vec<KernelDescription>);

impl Labels {
    /// Describes steps that run as one. Returns what [`time`](Self::time) takes.
    pub fn add(&mut self, plan: &Plan, steps: &[Step]) -> usize {
        let name = match steps {
            [only] => only.action.title(),
            _ => format!("{} tiny steps", steps.len()),
        };
        let (work, ops) = (plan.work_of_all(steps), steps.iter().map(Step::fused_ops).collect::<Vec<_>>().join("; "));
        self.0.push(KernelDescription::new(name, ops, Cost::new(work.operations as _, work.bytes as _)));
        self.0.len() - 1
    }

    pub fn time<T>(&self, recorder: &KernelRecorder, label: usize, run: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = run();
        recorder.record(label, start..Instant::now(), || self.0[label].clone());
        outcome
    }
}
