//! The types of scalar expressions. [`Op`] documents what each op takes.

use super::fault::{Checked, require};
use crate::plan::{Expr, ExprKind, Function, Op, Scalar};

pub fn is_index(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::I32 | Scalar::I64)
}

fn is_integer(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::I32 | Scalar::U32 | Scalar::I64 | Scalar::U64)
}

fn is_wide_float(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::F32 | Scalar::F64)
}

fn is_number(scalar: Scalar) -> bool {
    is_integer(scalar) || is_wide_float(scalar)
}

/// Whether `op` takes these operands, and then gives `result`.
fn takes(op: Op, operands: &[Scalar], result: Scalar) -> bool {
    let are = |count: usize, scalar: Scalar| operands.len() == count && operands.iter().all(|&own| own == scalar);
    match op {
        Op::Convert => matches!(*operands, [from]
            if is_number(from) && is_number(result) || from.wide() == result || result.wide() == from),
        Op::Bitcast => matches!(*operands, [from]
            if from.bytes() == result.bytes() && from != Scalar::Pred && result != Scalar::Pred),
        Op::Neg => are(1, result) && is_number(result),
        Op::Abs => are(1, result) && (is_index(result) || is_wide_float(result)),
        Op::Popcnt | Op::Clz => are(1, result) && is_integer(result) && !result.is_signed(),
        Op::Floor | Op::Ceil | Op::RoundEven | Op::RoundAway | Op::Sqrt | Op::Rsqrt | Op::Cbrt => {
            are(1, result) && is_wide_float(result)
        }
        Op::Exp | Op::Exp2 | Op::Expm1 | Op::Log | Op::Log2 | Op::Log1p => are(1, result) && is_wide_float(result),
        Op::Sin | Op::Cos | Op::Tan | Op::Tanh | Op::Erf | Op::Erfc | Op::Lgamma => {
            are(1, result) && is_wide_float(result)
        }
        Op::Pow | Op::Atan2 => are(2, result) && is_wide_float(result),
        Op::Fma => are(3, result) && is_wide_float(result),
        Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Rem | Op::Max | Op::Min => are(2, result) && is_number(result),
        Op::And | Op::Or | Op::Xor => are(2, result) && (is_integer(result) || result == Scalar::Pred),
        Op::Shl | Op::Shr => are(2, result) && is_integer(result),
        Op::Eq | Op::Ne | Op::Lt | Op::Le => {
            matches!(*operands, [left, right] if left == right && is_number(left) && result == Scalar::Pred)
        }
        Op::Select => operands == [Scalar::Pred, result, result],
    }
}

/// Checks the expression at `position`, of a kernel or a function.
pub fn check_expr(exprs: &[Expr], position: usize) -> Checked {
    let Expr { kind, scalar, .. } = &exprs[position];
    let ids = kind.operands();
    require!(ids.iter().all(|id| id.index() < position), Form, "expression {position} uses a later one");
    let operands: smallvec::SmallVec<[Scalar; 3]> = ids.iter().map(|id| exprs[id.index()].scalar).collect();
    let is_well_typed = match kind {
        ExprKind::Constant(bits) => bits & !scalar.mask() == 0,
        ExprKind::Position(index) => is_index(*scalar) && index.terms.is_empty(),
        ExprKind::Load(_) => operands.iter().all(|&term| is_index(term)),
        ExprKind::Apply(op, _) => takes(*op, &operands, *scalar),
        ExprKind::Reduce(op, _) => takes(*op, &[operands[0]; 2], *scalar) && op.identity(*scalar).is_some(),
        ExprKind::Parameter(_) => true,
    };
    require!(is_well_typed, Types, "expression {position}, {kind:?} of {operands:?}, cannot give {scalar}");
    Ok(())
}

/// Checks the function of a scan, a scatter or an argsort against the signature that the step calls it with.
pub fn check_function(function: &Function, parameters: &[Scalar], results: &[Scalar]) -> Checked {
    for (position, expr) in function.exprs.iter().enumerate() {
        check_expr(&function.exprs, position)?;
        match expr.kind {
            ExprKind::Constant(_) | ExprKind::Apply(..) => {}
            ExprKind::Parameter(number) => require!(
                parameters.get(number) == Some(&expr.scalar),
                Types,
                "its function takes {} as parameter {number}, but is called with {parameters:?}",
                expr.scalar
            ),
            _ => require!(false, Form, "expression {position} of its function is not scalar arithmetic"),
        }
    }
    let returned = function.results.iter().map(|id| function.exprs.get(id.index()).map(|expr| expr.scalar));
    require!(returned.eq(results.iter().copied().map(Some)), Types, "its function does not return {results:?}");
    Ok(())
}
