//! The steps of a plan, ready to run.

use pjrt_core::Result;

use crate::leaf::Leaf;
use crate::memory::{Context, Location};

pub enum Step {
    Leaf { leaf: Box<dyn Leaf>, label: usize },
    Repeat { count: u64, body: Vec<Step> },
    While { condition: Vec<Step>, flag: Location, body: Vec<Step> },
    Case { selector: Location, branches: Vec<Vec<Step>> },
}

/// Runs steps in order, until one fails or the launch is to stop.
///
/// # Safety
/// As for [`Leaf::run`].
pub unsafe fn run(steps: &[Step], context: &Context) -> Result<()> {
    for step in steps {
        context.check_stop()?;
        // SAFETY: the caller makes the same promise, and the plan writes a flag or selector before it is read.
        unsafe {
            match step {
                Step::Leaf { leaf, label } => match context.timer {
                    None => leaf.run(context)?,
                    Some(timer) => timer.time(*label, || leaf.run(context))?,
                },
                Step::Repeat { count, body } => {
                    for _ in 0..*count {
                        // A loop may have no steps.
                        context.check_stop()?;
                        run(body, context)?;
                    }
                }
                Step::While { condition, flag, body } => loop {
                    context.check_stop()?;
                    run(condition, context)?;
                    if context.address::<u8>(*flag).read() == 0 {
                        break;
                    }
                    run(body, context)?;
                },
                Step::Case { selector, branches } => {
                    let index = context.address::<u32>(*selector).read() as usize;
                    run(&branches[index.min(branches.len() - 1)], context)?;
                }
            }
        }
    }
    Ok(())
}
