//! The steps of a plan, ready to run.

use std::mem::MaybeUninit;

use pjrt_core::Result;

use crate::leaf::{Leaf, Shortcut, SmallFrame};
use crate::memory::{Context, Location};
use crate::scratch::Slot;

pub enum Step {
    Leaf { leaf: Box<dyn Leaf>, shortcut: Option<Shortcut>, label: usize },
    Repeat { count: u64, body: Vec<Step> },
    While { condition: Vec<Step>, flag: Location, body: Vec<Step> },
    Case { selector: Location, branches: Vec<Vec<Step>> },
    // A loop whose matmuls keep so many packed weights until it ends.
    Keeping { slots: usize, inner: Box<Step> },
}

/// Runs steps in order, until one fails or the launch is to stop.
///
/// # Safety
/// As for [`Leaf::run`].
pub unsafe fn run(steps: &[Step], context: &Context) -> Result<()> {
    let mut frame = MaybeUninit::<SmallFrame>::uninit();
    // SAFETY: the caller makes the same promise.
    unsafe { Runner { context, frame: frame.as_mut_ptr() }.block(steps) }
}

struct Runner<'a> {
    context: &'a Context<'a>,
    /// All shortcuts use it in turn.
    frame: *mut SmallFrame,
}

impl Runner<'_> {
    #[inline(always)]
    unsafe fn block(&self, steps: &[Step]) -> Result<()> {
        let context = self.context;
        for step in steps {
            context.check_stop()?;
            // SAFETY: the caller makes the same promise, and the buffers of a copy are apart.
            unsafe {
                match *step {
                    Step::Leaf { shortcut: Some(shortcut), .. } if context.timer.is_none() => match shortcut {
                        Shortcut::Call(entry) => {
                            context.call(entry, context.bases.as_ptr(), [self.frame.expose_provenance(), 0, 0]);
                        }
                        Shortcut::Copy { from, to, bytes } => {
                            context.address::<u8>(to).copy_from_nonoverlapping(context.address(from), bytes);
                        }
                    },
                    _ => self.step(step)?,
                }
            }
        }
        Ok(())
    }

    unsafe fn step(&self, step: &Step) -> Result<()> {
        let context = self.context;
        // SAFETY: the caller makes the same promise, and the plan writes a flag or selector before it is read.
        unsafe {
            match step {
                Step::Leaf { leaf, label, .. } => match context.timer {
                    None => leaf.run(context),
                    Some(timer) => timer.time(*label, || leaf.run(context)),
                },
                Step::Repeat { count, body } => {
                    for _ in 0..*count {
                        // A loop may have no steps.
                        context.check_stop()?;
                        self.block(body)?;
                    }
                    Ok(())
                }
                Step::While { condition, flag, body } => loop {
                    context.check_stop()?;
                    self.block(condition)?;
                    if context.address::<u8>(*flag).read() == 0 {
                        return Ok(());
                    }
                    self.block(body)?;
                },
                Step::Keeping { slots, inner } => {
                    let kept: Vec<Slot> = (0..*slots).map(|_| Slot::new()).collect();
                    run(std::slice::from_ref(inner), &Context { kept: &kept, ..*context })
                }
                Step::Case { selector, branches } => {
                    let index = context.address::<u32>(*selector).read() as usize;
                    self.block(&branches[index.min(branches.len() - 1)])
                }
            }
        }
    }
}
