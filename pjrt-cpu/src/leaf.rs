//! What every engine and every library routine makes of a step.

use pjrt_core::Result;

use crate::code::Entry;
use crate::engine::Engine;
use crate::memory::{Context, Location};
use crate::scratch::Line;

/// The working memory of a generated function that needs little.
pub type SmallFrame = [Line; 56];

/// All that a short step does. A loop over small arrays would otherwise spend most of its time starting its steps.
#[derive(Clone, Copy)]
pub enum Shortcut {
    /// A generated function of the bases and a [`SmallFrame`], which may hold anything.
    Call(Entry),
    Copy {
        from: Location,
        to: Location,
        bytes: usize,
    },
}

/// A step that has no steps inside.
pub trait Leaf: Send + Sync {
    fn engine(&self) -> Engine {
        Engine::Library
    }

    /// What can stand for [`run`](Self::run) while this leaf lives.
    fn shortcut(&self) -> Option<Shortcut> {
        None
    }

    /// After an error the step's outputs may be half written, so no later step may run.
    ///
    /// # Safety
    /// The context holds the memory and the code of the plan that the step is from.
    unsafe fn run(&self, context: &Context) -> Result<()>;
}
