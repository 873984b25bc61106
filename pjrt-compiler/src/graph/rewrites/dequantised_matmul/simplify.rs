//! Drops the steps of an unpacking that cannot change a value, since each would be paid for every weight.

use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};

/// The integers up to this magnitude are exact in `BF16` and in `F16`.
const EXACT_IN_16_BITS: i128 = 256;

/// A value with the bits of `op(operands)`.
pub fn apply<'g>(op: Op, scalar: Scalar, operands: &[Value<'g>]) -> Value<'g> {
    let simpler = match op {
        Op::Convert => converted(operands[0], scalar),
        Op::Shr => sign_extended(operands[0], operands[1]),
        _ => None,
    };
    simpler.unwrap_or_else(|| Value::apply(op, scalar, operands))
}

/// The value in its wide type.
pub fn widened(value: Value<'_>) -> Value<'_> {
    let wide = value.scalar().wide();
    if value.scalar() == wide { value } else { apply(Op::Convert, wide, &[value]) }
}

/// If all `weights` are products with the same float, leaves their other factors and returns that one.
pub fn take_common_scale<'g>(weights: &mut [Value<'g>]) -> Option<Value<'g>> {
    let first = weights[0];
    if weights.len() < 2 || !first.scalar().is_float() || first.kind() != Kind::Apply(Op::Mul) {
        return None;
    }
    let is_shared = |&side: &usize| {
        weights
            .iter()
            .all(|weight| weight.kind() == Kind::Apply(Op::Mul) && weight.operand(side).is(first.operand(side)))
    };
    let side = [1, 0].into_iter().find(is_shared)?;
    for weight in weights {
        *weight = weight.operand(1 - side);
    }
    Some(first.operand(side))
}

fn converted(value: Value<'_>, to: Scalar) -> Option<Value<'_>> {
    let from = value.scalar();
    if matches!(from, Scalar::BF16 | Scalar::F16) {
        let wide = value.first_operand_of(Op::Convert)?;
        let integers = wide.first_operand_of(Op::Convert).filter(|before| !before.scalar().is_float())?;
        return (integers.integer_range().magnitude() <= EXACT_IN_16_BITS).then_some(wide);
    }
    // Small integers need not be wrapped on their way, and signed ones convert to floats most quickly.
    let is_small = !from.is_float() && from != Scalar::Pred && value.integer_range().fits(Scalar::I32);
    (is_small && to == to.wide() && to != Scalar::Pred).then(|| value.as_i32().convert(to))
}

/// `((word >> shift) << shift) >> shift` is `word >> shift`, whatever the sign of the first shift.
fn sign_extended<'g>(value: Value<'g>, shift: Value<'g>) -> Option<Value<'g>> {
    let bits = shift.as_splat()?;
    let shifted = |value: Value<'g>, op| {
        (value.kind() == Kind::Apply(op) && value.operand(1).as_splat() == Some(bits)).then(|| value.operand(0))
    };
    let field = shifted(value, Op::Shl)?;
    let word = shifted(field.first_operand_of(Op::Convert).unwrap_or(field), Op::Shr)?;
    (value.scalar() == Scalar::I32 && word.scalar().bytes() == 4).then(|| word.bitcast(Scalar::I32) >> shift)
}
