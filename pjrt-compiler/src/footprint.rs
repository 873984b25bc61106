//! Checks that a backend could get the memory to turn a plan into code.

use pjrt_core::Result;
use pjrt_stablehlo::size::check_memory;

use crate::plan::{Action, Step};

/// These are upper bounds on what a backend takes. To measure them again, watch the size of the address space under
/// `pjrt explain` of a long chain of small matmuls (many steps), and of one of `bf16` functions (long kernels).
const BYTES_PER_STEP: usize = 4 << 10;
const BYTES_PER_EXPRESSION: usize = 1 << 10;

pub fn check(steps: &[Step]) -> Result<()> {
    check_memory(bytes_to_compile(steps))
}

fn bytes_to_compile(steps: &[Step]) -> usize {
    let mut bytes = steps.len() * BYTES_PER_STEP;
    for step in steps {
        if let Action::Kernel(kernel) = &step.action {
            bytes += kernel.exprs.len() * BYTES_PER_EXPRESSION;
        }
        bytes += step.action.blocks().into_iter().map(bytes_to_compile).sum::<usize>();
    }
    bytes
}
