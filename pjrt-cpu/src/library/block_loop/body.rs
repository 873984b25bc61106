//! The plan of one block, compiled for one thread.

use std::sync::Arc;

use pjrt_compiler::plan::Plan;
use pjrt_core::Result;
use smallvec::SmallVec;

use crate::code::Code;
use crate::memory::Context;
use crate::step::{self, Step};
use crate::temporaries::Temporary;

pub struct Body {
    pub plan: Arc<Plan>,
    steps: Vec<Step>,
    code: Code,
}

impl Body {
    pub fn new(plan: Arc<Plan>, steps: Vec<Step>, code: Code) -> Self {
        Self { plan, steps, code }
    }

    /// # Safety
    /// `arena` and `arrays`, which are the arguments and then the results, are the memory that the plan asks for.
    pub unsafe fn run(&self, outer: &Context, arena: *mut u8, arrays: &[*mut u8]) -> Result<()> {
        // The order is that of `Location`, and the second is the launch's ids.
        let mut bases = SmallVec::<[*mut u8; 24]>::from_slice(&[arena, outer.bases[1]]);
        bases.extend_from_slice(arrays);
        bases.extend(self.plan.constants.iter().map(|constant| constant.as_ptr().cast_mut()));
        let temporaries = Temporary::allocate_all(&self.plan)?;
        bases.extend(temporaries.iter().map(Temporary::address));
        let context = Context { bases: &bases, code: &self.code, timer: None, ..*outer };
        // SAFETY: the caller passes the memory that the plan asks for.
        unsafe { step::run(&self.steps, &context) }
    }
}
