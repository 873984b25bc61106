//! NumPy's `//` and `%` of signed integers by a power of two become a shift and a mask.
//!
//! ```text
//! before   q = x / 8;  y = select(sign(x) != 1 and x % 8 != 0, q - 1, q)       after   y = x >> 3
//! before   r = x % 8;  y = select(r < 0 and r != 0, r + 8, r)                  after   y = x & 7
//! ```
//!
//! StableHLO's division rounds towards zero, and frameworks correct it with a `select`. In two's complement, an
//! arithmetic shift and a mask are exactly the quotient and the remainder that round down.
//!
//! Equal expressions are shared, so the match builds the idiom and checks that it gets the program's own nodes.

use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::plan::Op;
use crate::rewrite::Rewrite;

/// `select(condition, corrected, plain)`, if it is one of the two idioms.
pub fn apply<'g>(condition: Value<'g>, corrected: Value<'g>, plain: Value<'g>) -> Option<Value<'g>> {
    let may_match = plain.scalar().is_signed() && condition.kind() == Kind::Apply(Op::And);
    if !may_match || !plain.graph.allows(Rewrite::FloorDivision) {
        return None;
    }
    let Kind::Apply(correction @ (Op::Add | Op::Sub)) = corrected.kind() else { return None };
    if !corrected.operand(0).is(plain) {
        return None;
    }
    match (correction, corrected.operand(1).as_splat()?) {
        (Op::Add, divisor) => remainder(condition, plain, divisor),
        (_, 1) => quotient(condition, plain),
        _ => None,
    }
}

/// `strength_reduction` has made `x - (… & mask)` of the remainder that rounds towards zero.
fn remainder<'g>(condition: Value<'g>, plain: Value<'g>, divisor: u64) -> Option<Value<'g>> {
    let x = plain.first_operand_of(Op::Sub)?;
    let is_idiom = is_divisor(plain, divisor)
        && plain.is(x.binary(Op::Rem, divisor as i64))
        && condition.is(plain.lt(0) & plain.ne(0));
    is_idiom.then(|| x & (divisor as i64 - 1))
}

/// `strength_reduction` has made `select(x < 0, x + …, x) >> shift` of the quotient that rounds towards zero.
fn quotient<'g>(condition: Value<'g>, plain: Value<'g>) -> Option<Value<'g>> {
    let raised = plain.first_operand_of(Op::Shr)?;
    let shift = plain.operand(1).as_splat()?;
    if raised.kind() != Kind::Apply(Op::Select) || shift >= u64::from(i64::BITS - 1) {
        return None;
    }
    let x = raised.operand(2);
    let divisor = 1i64 << shift;
    let is_idiom = is_divisor(plain, divisor as u64 & plain.scalar().mask())
        && plain.is(x / divisor)
        && condition.is(x.max(-1).min(1).ne(1) & x.binary(Op::Rem, divisor).ne(0));
    is_idiom.then(|| x >> shift as i64)
}

fn is_divisor(like: Value<'_>, bits: u64) -> bool {
    bits.is_power_of_two() && like.scalar().integer(bits) > 1
}
