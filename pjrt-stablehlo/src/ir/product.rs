//! The type in which `dot_general` and `convolution` compute.

use pjrt_core::ElementType::{self, C64, C128, F32, F64, Pred, S64};

/// The type in which operands of these types are multiplied and summed, before the sum is converted to `result`.
///
/// A result type that is narrower than the operands must not round them first: `1e60 × 1e-60` is 1 in `f32` too.
#[doc(hidden)]
pub fn accumulation_type(operands: &[ElementType], result: ElementType) -> ElementType {
    let is_inexact = |element: &ElementType| element.is_float() || element.is_complex();
    if !is_inexact(&result) && !operands.iter().any(is_inexact) {
        // Integer arithmetic wraps, so its low bits are the same in any type. Only a test for zero needs them all.
        let is_logical = operands.iter().all(|&operand| operand == Pred);
        return if result == Pred && !is_logical { S64 } else { result };
    }
    let exceeds_f32 = |operand: &ElementType| operand.real() == F64 || operand.is_integer() && operand.bits() >= 32;
    let is_double = result.real() == F64 || operands.iter().any(exceeds_f32);
    match (operands.iter().any(|operand| operand.is_complex()), is_double) {
        (false, false) => F32,
        (false, true) => F64,
        (true, false) => C64,
        (true, true) => C128,
    }
}
