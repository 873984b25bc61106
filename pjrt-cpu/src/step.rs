//! The steps of a plan, ready to run.

use std::ops::Range;

use pjrt_compiler::plan::{self, Action, BufferId, Plan};
use pjrt_core::Result;

use crate::code::{CodeBuilder, Entry};
use crate::effect::{self, Effect};
use crate::labels::Label;
use crate::memory::{Context, Location};
use crate::native::{self, Generator};
use crate::pool::task_count;
use crate::settings::Settings;
use crate::{fourier, kernel, nest, order, product, scan, scatter};

/// Steps that run fewer times in a launch are not worth compiling as a whole.
const HOT_RUNS: f64 = 16.0;

/// A step that has no steps inside.
pub trait Leaf: Send + Sync {
    /// # Safety
    /// The context holds the memory and the code of the plan that the step is from.
    unsafe fn run(&self, context: &Context);
}

pub enum Step {
    Leaf { leaf: Box<dyn Leaf>, label: usize },
    Effect { effect: Box<Effect>, label: usize },
    Repeat { count: u64, body: Vec<Step> },
    While { condition: Vec<Step>, flag: Location, body: Vec<Step> },
    Case { selector: Location, branches: Vec<Vec<Step>> },
}

/// What compiling the steps of one plan shares.
pub struct Compiler<'a> {
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    pub code: CodeBuilder,
    pub generator: Generator,
    pub labels: Vec<Label>,
    /// Where the steps being compiled are; see [`Label::path`].
    pub path: Vec<(usize, usize)>,
}

impl Compiler<'_> {
    pub fn location(&self, buffer: BufferId) -> Location {
        Location::of(self.plan, buffer)
    }

    pub fn tasks(&self, count: usize, cycles: f64) -> usize {
        task_count(self.settings.threads, count, cycles)
    }

    /// Compiles steps that are expected to run `runs` times in a launch.
    pub fn steps(&mut self, steps: &[plan::Step], runs: f64) -> Result<Vec<Step>> {
        let (mut compiled, mut at) = (Vec::new(), 0);
        while let rest @ [first, ..] = &steps[at..] {
            let is_hot = self.settings.jit && runs * first.action.expected_trips() >= HOT_RUNS;
            let tiny = if is_hot { native::tiny_prefix(if runs < HOT_RUNS { &rest[..1] } else { rest }) } else { 0 };
            compiled.push(if tiny > 0 {
                let entry = self.generator.steps(self.plan, &rest[..tiny], &mut self.code)?;
                Step::Leaf { leaf: Box::new(Native(entry)), label: self.label(at..at + tiny) }
            } else {
                self.step(first, at, runs * first.action.expected_trips())?
            });
            at += tiny.max(1);
        }
        Ok(compiled)
    }

    fn label(&mut self, steps: Range<usize>) -> usize {
        self.labels.push(Label { path: self.path.clone(), steps });
        self.labels.len() - 1
    }

    /// Compiles the blocks inside the step at `at`.
    fn blocks(&mut self, action: &Action, at: usize, runs: f64) -> Result<Vec<Vec<Step>>> {
        let compile = |(number, block)| {
            self.path.push((at, number));
            let compiled = self.steps(block, runs);
            self.path.pop();
            compiled
        };
        action.blocks().into_iter().enumerate().map(compile).collect()
    }

    fn step(&mut self, step: &plan::Step, at: usize, inner_runs: f64) -> Result<Step> {
        let mut blocks = self.blocks(&step.action, at, inner_runs)?;
        let leaf: Box<dyn Leaf> = match &step.action {
            Action::Kernel(kernel) => match nest::compile(kernel, self)? {
                Some(nest) => Box::new(nest),
                None => Box::new(kernel::compile(kernel, self)?),
            },
            Action::Product(product) => product::compile(product, self),
            Action::Scan(scan) => Box::new(scan::compile(scan, self)?),
            Action::Scatter(scatter) => Box::new(scatter::compile(scatter, self)?),
            Action::Order(order) => Box::new(order::compile(order, self)?),
            Action::Fourier(source) => fourier::compile(source, self),
            &Action::Copy { from, to, bytes } => {
                let tasks = self.tasks(bytes, bytes as f64 / 16.0);
                Box::new(Copy { from: self.location(from), to: self.location(to), bytes, tasks })
            }
            Action::Effect(source) => {
                return Ok(Step::Effect {
                    effect: Box::new(effect::compile(source, self)),
                    label: self.label(at..at + 1),
                });
            }
            &Action::Repeat { count, .. } => return Ok(Step::Repeat { count, body: blocks.remove(0) }),
            &Action::While { flag, .. } => {
                return Ok(Step::While {
                    condition: blocks.remove(0),
                    flag: self.location(flag),
                    body: blocks.remove(0),
                });
            }
            &Action::Case { selector, .. } => {
                return Ok(Step::Case { selector: self.location(selector), branches: blocks });
            }
        };
        Ok(Step::Leaf { leaf, label: self.label(at..at + 1) })
    }
}

/// # Safety
/// As for [`Leaf::run`].
pub unsafe fn run(steps: &[Step], context: &Context) -> Result<()> {
    for step in steps {
        // SAFETY: the caller makes the same promise, and the plan writes a flag or selector before it is read.
        unsafe {
            match step {
                Step::Leaf { leaf, label } => match context.timer {
                    None => leaf.run(context),
                    Some(timer) => timer.time(*label, || leaf.run(context)),
                },
                Step::Effect { effect, label } => match context.timer {
                    None => effect.run(context)?,
                    Some(timer) => timer.time(*label, || effect.run(context))?,
                },
                Step::Repeat { count, body } => (0..*count).try_for_each(|_| run(body, context))?,
                Step::While { condition, flag, body } => loop {
                    run(condition, context)?;
                    if context.address::<u8>(*flag).read() == 0 {
                        break;
                    }
                    run(body, context)?;
                },
                Step::Case { selector, branches } => {
                    run(
                        &branches[(context.address::<u32>(*selector).read() as usize).min(branches.len() - 1)],
                        context,
                    )?;
                }
            }
        }
    }
    Ok(())
}

/// Several tiny steps, or a loop of them, as one function.
struct Native(Entry);

impl Leaf for Native {
    unsafe fn run(&self, context: &Context) {
        // SAFETY: the function was generated for these bases.
        unsafe { context.call(self.0, context.bases.as_ptr(), [0; 3]) };
    }
}

struct Copy {
    from: Location,
    to: Location,
    bytes: usize,
    tasks: usize,
}

impl Leaf for Copy {
    unsafe fn run(&self, context: &Context) {
        context.pool.split(self.bytes, self.tasks, |part| {
            let (from, to) = (context.address::<u8>(self.from), context.address::<u8>(self.to));
            // SAFETY: both buffers have `bytes` bytes, and they are apart.
            unsafe { to.add(part.start).copy_from_nonoverlapping(from.add(part.start), part.len()) }
        });
    }
}
