//! Ops that generated code leaves to a precompiled routine.

use pjrt_compiler::plan::{Expr, ExprKind, Kernel, Op};
use pjrt_simd::formula::formula;
use pjrt_simd::{Entry, Input, Map, Rows};

use super::x86::has_instructions;

/// Whether the routine is called for all operands, and not only for rare ones.
pub fn is_call(kernel: &Kernel, expr: &Expr) -> bool {
    let ExprKind::Apply(op, operands) = &expr.kind else { return false };
    let operand = kernel.exprs[operands[operands.len() - 1].index()].scalar;
    let is_expanded = matches!(op, Op::Sin | Op::Cos) || formula(*op, operand).is_some();
    !has_instructions(*op, operand, expr.scalar) && !is_expanded
}

/// A routine, and where in the frame it reads and writes.
pub struct Routine {
    pub map: Entry<Map>,
    pub inputs: [usize; 3],
    pub out: usize,
    pub columns: usize,
}

/// What generated code calls.
///
/// # Safety
/// `frame` is that of the function that the routine was made for.
pub unsafe extern "C" fn enter(routine: &Routine, frame: *mut u8) {
    let at = |offset: usize| Rows { start: frame.wrapping_add(offset), stride: 0 };
    let inputs = routine.inputs.map(|input| Input { rows: at(input), repeats: false });
    // SAFETY: the generated code has written that many columns of each input, and has room for the result.
    unsafe { (routine.map)(&Map { out: at(routine.out), inputs, rows: 1, columns: routine.columns }) }
}
