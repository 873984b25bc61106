//! The steps of a plan, ready to run.

use pjrt_compiler::plan::{self, Action, BufferId, Plan};
use pjrt_core::Result;

use crate::code::{CodeBuilder, Entry};
use crate::effect::{self, Effect};
use crate::labels::Labels;
use crate::memory::{Context, Location};
use crate::native::{self, Generator};
use crate::pool::task_count;
use crate::settings::Settings;
use crate::{kernel, nest, order, product, scan, scatter};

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
    pub labels: Labels,
}

impl Compiler<'_> {
    pub fn location(&self, buffer: BufferId) -> Location {
        Location::of(self.plan, buffer)
    }

    pub fn tasks(&self, count: usize, cycles: f64) -> usize {
        task_count(self.settings.threads, count, cycles)
    }

    /// Compiles steps that are expected to run `runs` times in a launch.
    pub fn steps(&mut self, mut steps: &[plan::Step], runs: f64) -> Result<Vec<Step>> {
        let mut compiled = Vec::new();
        while let Some(first) = steps.first() {
            let is_hot = self.settings.jit && runs * first.action.expected_trips() >= HOT_RUNS;
            let tiny = if is_hot { native::tiny_prefix(if runs < HOT_RUNS { &steps[..1] } else { steps }) } else { 0 };
            let (sources, rest) = steps.split_at(tiny.max(1));
            compiled.push(if tiny > 0 {
                let entry = self.generator.steps(self.plan, sources, &mut self.code)?;
                self.leaf(sources, Box::new(Native(entry)))
            } else {
                self.step(first, runs * first.action.expected_trips())?
            });
            steps = rest;
        }
        Ok(compiled)
    }

    fn leaf(&mut self, sources: &[plan::Step], leaf: Box<dyn Leaf>) -> Step {
        Step::Leaf { leaf, label: self.labels.add(self.plan, sources) }
    }

    fn step(&mut self, step: &plan::Step, inner_runs: f64) -> Result<Step> {
        let leaf: Box<dyn Leaf> = match &step.action {
            Action::Kernel(kernel) => match nest::compile(kernel, self)? {
                Some(nest) => Box::new(nest),
                None => Box::new(kernel::compile(kernel, self)?),
            },
            Action::Product(product) => product::compile(product, self),
            Action::Scan(scan) => Box::new(scan::compile(scan, self)?),
            Action::Scatter(scatter) => Box::new(scatter::compile(scatter, self)?),
            Action::Order(order) => Box::new(order::compile(order, self)?),
            &Action::Copy { from, to, bytes } => {
                let tasks = self.tasks(bytes, bytes as f64 / 16.0);
                Box::new(Copy { from: self.location(from), to: self.location(to), bytes, tasks })
            }
            Action::Effect(source) => {
                let label = self.labels.add(self.plan, std::slice::from_ref(step));
                return Ok(Step::Effect { effect: Box::new(effect::compile(source, self)), label });
            }
            Action::Repeat { count, body } => {
                return Ok(Step::Repeat { count: *count, body: self.steps(body, inner_runs)? });
            }
            Action::While { condition, flag, body } => {
                let (condition, body) = (self.steps(condition, inner_runs)?, self.steps(body, inner_runs)?);
                return Ok(Step::While { condition, flag: self.location(*flag), body });
            }
            Action::Case { selector, branches } => {
                let branches = branches.iter().map(|branch| self.steps(branch, inner_runs)).collect::<Result<_>>()?;
                return Ok(Step::Case { selector: self.location(*selector), branches });
            }
        };
        Ok(self.leaf(std::slice::from_ref(step), leaf))
    }
}

/// # Safety
/// As for [`Leaf::run`].
pub unsafe fn run(steps: &[Step], context: &Context) -> Result<()> {
    for step in steps {
        // SAFETY: the caller makes the same promise, and the plan writes a flag or selector before it is read.
        unsafe {
            match step {
                Step::Leaf { leaf, label } => match context.recorder {
                    None => leaf.run(context),
                    Some((recorder, labels)) => labels.time(recorder, *label, || leaf.run(context)),
                },
                Step::Effect { effect, label } => match context.recorder {
                    None => effect.run(context)?,
                    Some((recorder, labels)) => labels.time(recorder, *label, || effect.run(context))?,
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
