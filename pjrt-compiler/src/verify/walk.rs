//! Applies every rule to each step, in the order in which the steps run.

use pjrt_core::{Error, Result};

use super::contents::{Contents, Outcome};
use super::fault::{Checked, Fault, StepPath};
use super::footprint::{Mode, Use};
use super::{accepted, aliasing, layout, steps};
use crate::plan::{Action, BufferId, Handover, Plan, Step};
use crate::target::Target;

/// Checks that a plan is safe to run. An error names the step and the rule, and is always a fault of the compiler.
pub fn verify(plan: &Plan, target: &dyn Target) -> Result<()> {
    layout::check_signature(plan).map_err(|fault| invalid("its signature", &fault))?;
    let mut is_donated = vec![false; plan.parameters.len()];
    for &(parameter, _) in &plan.aliases {
        is_donated[parameter] = true;
    }
    let mut walk = Walk { plan, target, is_donated, contents: Contents::new(plan), path: StepPath::default() };
    walk.steps(&plan.steps)?;
    for result in 0..plan.results.len() {
        if plan.buffers[result].bytes > 0 {
            let checked = walk.contents.check_whole(BufferId(result as u32));
            checked.map_err(|fault| invalid(&format!("result {result}"), &fault))?;
        }
    }
    Ok(())
}

fn invalid(culprit: &str, fault: &Fault) -> Error {
    Error::internal(format!("the compiler made an invalid plan: {culprit} {fault}"))
}

/// Why a step is refused.
enum Refusal {
    Own(Fault),
    /// One of the steps inside it is at fault, and has been named.
    Inner(Error),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Own(fault)
    }
}

struct Walk<'p> {
    plan: &'p Plan,
    target: &'p dyn Target,
    is_donated: Vec<bool>,
    contents: Contents<'p>,
    path: StepPath,
}

impl<'p> Walk<'p> {
    fn steps(&mut self, steps: &'p [Step]) -> Result<()> {
        for (position, step) in steps.iter().enumerate() {
            match self.step(position, step) {
                Ok(()) => {}
                Err(Refusal::Own(fault)) => return Err(invalid(&self.path.describe(position, step), &fault)),
                Err(Refusal::Inner(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn step(&mut self, position: usize, step: &'p Step) -> Result<(), Refusal> {
        self.check_buffers(step)?;
        let uses = steps::uses(self.plan, &step.action)?;
        aliasing::check(self.plan, &uses)?;
        accepted::check(self.target, &step.action)?;
        match &step.action {
            Action::Repeat { count, body } => {
                self.hand_over(&step.before)?;
                self.contents.begin_loop(usize::try_from(*count).unwrap_or(usize::MAX));
                self.block(position, 0, body)?;
                self.contents.end_loop()?;
            }
            Action::While { condition, body, .. } => {
                self.hand_over(&step.before)?;
                self.contents.begin_loop(usize::MAX);
                self.block(position, 0, condition)?;
                self.read(&uses, Mode::Read)?;
                let mark = self.contents.begin_branch();
                self.block(position, 1, body)?;
                self.contents.end_loop()?;
                let outcome = self.contents.undo_branch(mark);
                self.contents.join(vec![outcome], true);
            }
            Action::Case { branches, .. } => {
                self.read(&uses, Mode::Read)?;
                self.hand_over(&step.before)?;
                let mut outcomes = Vec::<Outcome>::new();
                for (number, branch) in branches.iter().enumerate() {
                    let mark = self.contents.begin_branch();
                    self.block(position, number, branch)?;
                    outcomes.push(self.contents.undo_branch(mark));
                }
                self.contents.join(outcomes, false);
            }
            &Action::Copy { from, to, bytes } if bytes > 0 && self.are_both_of_size(from, to, bytes) => {
                self.hand_over(&step.before)?;
                self.contents.copy(from, to)?;
            }
            _ => {
                // A kernel that updates an array in place loads it by its old name.
                self.read(&uses, Mode::Read)?;
                self.hand_over(&step.before)?;
                self.read(&uses, Mode::Update)?;
                for write in uses.iter().filter(|write| write.mode != Mode::Read) {
                    self.contents.write(write.buffer, &write.footprint);
                }
            }
        }
        Ok(self.hand_over(&step.after)?)
    }

    fn block(&mut self, position: usize, number: usize, steps: &'p [Step]) -> Result<(), Refusal> {
        self.path.enter(position, number);
        self.steps(steps).map_err(Refusal::Inner)?;
        self.path.leave();
        Ok(())
    }

    fn check_buffers(&self, step: &Step) -> Checked {
        let handovers = step.before.iter().chain(&step.after);
        let mut buffers: Vec<BufferId> = handovers.flat_map(|handover| [handover.from, handover.to]).collect();
        step.action.for_each_buffer(|buffer| buffers.push(buffer));
        buffers.into_iter().try_for_each(|buffer| layout::check_buffer(self.plan, buffer, &self.is_donated))
    }

    fn are_both_of_size(&self, one: BufferId, other: BufferId, bytes: usize) -> bool {
        self.plan.buffers[one.index()].bytes == bytes && self.plan.buffers[other.index()].bytes == bytes
    }

    fn read(&mut self, uses: &[Use], mode: Mode) -> Checked {
        for read in uses.iter().filter(|read| read.mode == mode) {
            self.contents.read(read.buffer, &read.footprint)?;
        }
        Ok(())
    }

    fn hand_over(&mut self, handovers: &[Handover]) -> Checked {
        handovers.iter().try_for_each(|&handover| self.contents.hand_over(handover))
    }
}
