//! Ops that generated code leaves to a precompiled routine.

use pjrt_compiler::plan::{Expr, ExprKind, Kernel, Op, Scalar};
use pjrt_simd::formula::{FUNCTIONS, elementary};
use pjrt_simd::{Entry, Input, Map, Rows};

use super::x86::has_instructions;

/// An op, and the type of its last operand.
fn op_of(kernel: &Kernel, expr: &Expr) -> Option<(Op, Scalar)> {
    let ExprKind::Apply(op, operands) = &expr.kind else { return None };
    Some((*op, kernel.exprs[operands[operands.len() - 1].index()].scalar))
}

pub fn is_long_division(op: Op, operand: Scalar) -> bool {
    matches!(op, Op::Div | Op::Rem) && operand == Scalar::I64
}

/// Whether the routine is called for all operands, and not only for rare ones.
pub fn is_call(kernel: &Kernel, expr: &Expr) -> bool {
    op_of(kernel, expr).is_some_and(|(op, operand)| {
        !(has_instructions(op, operand, expr.scalar) || FUNCTIONS.contains(&op) || is_long_division(op, operand))
    })
}

/// Whether the routine is called for any operands.
pub fn may_call(kernel: &Kernel, expr: &Expr) -> bool {
    let has_rare_operands = |(op, operand)| {
        is_long_division(op, operand) || elementary(op, operand).is_some_and(|function| function.rare.is_some())
    };
    is_call(kernel, expr) || op_of(kernel, expr).is_some_and(has_rare_operands)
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
