//! Turns each step of a plan into one that is ready to run.

use std::ops::Range;

use pjrt_compiler::plan::{self, Action};
use pjrt_core::Result;

use crate::compiler::Compiler;
use crate::labels::Label;
use crate::leaf::Leaf;
use crate::matmul::kept;
use crate::step::Step;
use crate::{argsort, choice, copy, effect, library, matmul, scan, scatter};

/// The steps of the compiler's plan, and the labels that they refer to.
pub fn plan(compiler: &mut Compiler) -> Result<(Vec<Step>, Vec<Label>)> {
    let plan = compiler.plan;
    let mut walk = Walk { compiler, labels: Vec::new(), path: Vec::new() };
    let steps = walk.block(&plan.steps, 1.0)?;
    Ok((steps, walk.labels))
}

struct Walk<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    labels: Vec<Label>,
    /// Where the steps being compiled are; see [`Label::path`].
    path: Vec<(usize, usize)>,
}

impl Walk<'_, '_> {
    /// Compiles steps that are expected to run `runs` times in a launch.
    fn block(&mut self, steps: &[plan::Step], runs: f64) -> Result<Vec<Step>> {
        let mut compiled = Vec::new();
        let mut at = 0;
        while at < steps.len() {
            let tiny = at..at + choice::scalar_jit_steps(&steps[at..], runs, self.compiler.settings);
            if tiny.is_empty() {
                compiled.push(self.step(&steps[at].action, at, runs)?);
                at += 1;
            } else {
                let Compiler { plan, generator, code, .. } = self.compiler;
                let function = generator.steps(plan, &steps[tiny.clone()], code)?;
                at = tiny.end;
                compiled.push(self.leaf(Box::new(function), tiny));
            }
        }
        Ok(compiled)
    }

    /// Compiles the step at `at` in the current block.
    fn step(&mut self, action: &Action, at: usize, runs: f64) -> Result<Step> {
        let Some(own) = kept::Loop::of(action, self.compiler.plan) else { return self.action(action, at, runs) };
        let outer = self.compiler.keeper.innermost.replace(own);
        let step = self.action(action, at, runs)?;
        let slots = std::mem::replace(&mut self.compiler.keeper.innermost, outer).map_or(0, |own| own.slots());
        Ok(if slots > 0 { Step::Keeping { slots, inner: Box::new(step) } } else { step })
    }

    fn action(&mut self, action: &Action, at: usize, runs: f64) -> Result<Step> {
        let mut blocks = Vec::new();
        for (number, block) in action.blocks().into_iter().enumerate() {
            self.path.push((at, number));
            blocks.push(self.block(block, runs * action.expected_trips())?);
            self.path.pop();
        }
        let compiler = &mut *self.compiler;
        let leaf: Box<dyn Leaf> = match action {
            Action::Kernel(kernel) => choice::kernel(kernel, compiler)?,
            Action::Matmul(matmul) => matmul::compile(matmul, compiler)?,
            Action::Scan(scan) => Box::new(scan::compile(scan, compiler)?),
            Action::Scatter(scatter) => Box::new(scatter::compile(scatter, compiler)?),
            Action::Argsort(order) => Box::new(argsort::compile(order, compiler)?),
            Action::Library(call) => library::compile(call, compiler)?,
            &Action::Copy { from, to, bytes } => Box::new(copy::compile(from, to, bytes, compiler)),
            Action::Effect(source) => Box::new(effect::compile(source, compiler)),
            &Action::Repeat { count, .. } => return Ok(Step::Repeat { count, body: blocks.remove(0) }),
            &Action::While { flag, .. } => {
                let condition = blocks.remove(0);
                return Ok(Step::While { condition, flag: compiler.location(flag), body: blocks.remove(0) });
            }
            &Action::Case { selector, .. } => {
                return Ok(Step::Case { selector: compiler.location(selector), branches: blocks });
            }
        };
        Ok(self.leaf(leaf, at..at + 1))
    }

    fn leaf(&mut self, leaf: Box<dyn Leaf>, steps: Range<usize>) -> Step {
        let first_function = self.labels.last().map_or(0, |label| label.functions.end);
        let functions = first_function..self.compiler.code.function_count();
        self.labels.push(Label { path: self.path.clone(), steps, engine: leaf.engine(), functions });
        Step::Leaf { shortcut: leaf.shortcut(), leaf, label: self.labels.len() - 1 }
    }
}
