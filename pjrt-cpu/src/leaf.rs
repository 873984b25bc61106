//! What every engine and every library routine makes of a step.

use pjrt_core::Result;

use crate::engine::Engine;
use crate::memory::Context;

/// A step that has no steps inside.
pub trait Leaf: Send + Sync {
    fn engine(&self) -> Engine {
        Engine::Library
    }

    /// After an error the step's outputs may be half written, so no later step may run.
    ///
    /// # Safety
    /// The context holds the memory and the code of the plan that the step is from.
    unsafe fn run(&self, context: &Context) -> Result<()>;
}
