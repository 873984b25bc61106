//! A 3 by 3 convolution with stride 1 takes 16 multiplications for each 2 by 2 outputs, and not 36.
//!
//! ```text
//! before   y = matmul(windows(x), w)
//! after    y = Aᵀ (Σ over channels of (Bᵀ x B) × (G w Gᵀ)) A        for each tile of 4 by 4 inputs
//! ```
//!
//! This is Winograd's F(2 × 2, 3 × 3). It adds up inputs and weights before it multiplies them, so it rounds
//! differently, and is never used at the highest precision. Larger tiles would save more, but would mix into an output
//! the inputs from outside its window. The target must compute an output again in the plain way if it is not finite.

use crate::memory::Pending;
use crate::plan::{Action, Matmul};
use crate::target::Target;

pub fn apply(steps: &mut [Pending], target: &dyn Target) {
    for pending in steps {
        if let Action::Matmul(matmul) = &mut pending.step.action {
            matmul.is_winograd = is_allowed(matmul, target);
        }
    }
}

pub fn is_allowed(matmul: &Matmul, target: &dyn Target) -> bool {
    !matmul.full_precision && matmul.window_axes().is_some_and(|axes| target.takes_winograd(matmul, axes))
}
