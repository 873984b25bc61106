//! Costly ops become cheap ones.
//!
//! ```text
//! before   x / 4.0         after   x × 0.25
//! before   n / 8           after   select(n < 0, n + 7, n) >> 3, and likewise n % 8
//! before   pow(x, 1.5)     after   √x × x, and likewise other small powers
//! before   i8(i32(i8(a + b)) + c)       after   i8(a + b + c)
//! before   u32(u64(i) × 9 + u64(j))     after   u32(i) × 9 + u32(j), as for the counters of random numbers
//! before   n >> 32, of a small n        after   0
//! ```
//!
//! All but the powers give the same bits: the reciprocal of a power of two is exact, and the high bits of an integer do
//! not reach the low bits of a sum or a product. A power stays within the 3 ULPs of `pow`, and is exact where that is.

use std::ops::Range;

use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;

/// Divisors whose reciprocals are normal numbers in every wide float type.
const SAFE_DIVISORS: Range<f64> = 1e-30..1e30;
/// The bits of an `f64` above its mantissa.
const SIGN_AND_EXPONENT_BITS: u32 = 12;
/// The most ops, one within another, that are computed again in 32 bits.
const NARROWED_DEPTH: usize = 6;

/// `op(value, constant)`, where the constant has these `bits`.
pub fn with_constant(op: Op, value: Value<'_>, bits: u64) -> Option<Value<'_>> {
    if !value.graph.allows(Rewrite::StrengthReduction) {
        return None;
    }
    let scalar = value.scalar();
    match op {
        Op::Div if scalar.is_float() => {
            let divisor = scalar.float(bits);
            let is_power_of_two = divisor.to_bits() << SIGN_AND_EXPONENT_BITS == 0;
            (is_power_of_two && SAFE_DIVISORS.contains(&divisor.abs())).then(|| value * divisor.recip())
        }
        Op::Div | Op::Rem if !scalar.is_float() && bits.is_power_of_two() && scalar.integer(bits) > 0 => {
            // Rounding towards zero means rounding a negative number up.
            let low_bits = (bits - 1) as i64;
            let raised = if scalar.is_signed() { value.lt(0).select(value + low_bits, value) } else { value };
            Some(if op == Op::Div { raised >> i64::from(bits.ilog2()) } else { value - (raised & !low_bits) })
        }
        Op::Shr if scalar.bytes() == 8 && bits < 64 => {
            let range = value.integer_range();
            (range.low >= 0 && range.high >> bits == 0).then(|| value.filled(0))
        }
        Op::Pow => power(value, scalar.float(bits)),
        _ => None,
    }
}

/// `x` to a small whole or half power, with at most three roundings. No part overflows unless the result does.
fn power(x: Value<'_>, exponent: f64) -> Option<Value<'_>> {
    // For a half power, C's `pow` takes -0 and -∞ as +0 and +∞.
    let base = || x.eq(f64::NEG_INFINITY).select(x.like(f64::INFINITY), x + 0.0);
    let reciprocal = |value| x.like(1) / value;
    Some(match exponent {
        -2.0 => reciprocal(x) * reciprocal(x),
        -1.5 => reciprocal(base().sqrt()) / base(),
        -1.0 => reciprocal(x),
        -0.5 => reciprocal(base().sqrt()),
        0.5 => base().sqrt(),
        1.0 => x,
        1.5 => base().sqrt() * base(),
        2.0 => x * x,
        3.0 => x * x * x,
        4.0 => (x * x) * (x * x),
        _ => return None,
    })
}

/// `value` converted to the integer type `narrow`, if its operands need not have been wrapped to that type.
pub fn wrapped_once(value: Value<'_>, narrow: Scalar) -> Option<Value<'_>> {
    if narrow.is_float() || value.scalar().is_float() || !value.graph.allows(Rewrite::StrengthReduction) {
        return None;
    }
    if narrow.wide() != value.scalar() {
        let is_halved = narrow.bytes() == 4 && value.scalar().bytes() == 8;
        return if is_halved { low_half(value, narrow, NARROWED_DEPTH) } else { None };
    }
    let Kind::Apply(op @ (Op::Add | Op::Sub | Op::Mul)) = value.kind() else { return None };
    let operands = [value.operand(0), value.operand(1)];
    let [a, b] = operands.map(|operand| before_wrapping(operand, narrow).unwrap_or(operand));
    (!a.is(operands[0]) || !b.is(operands[1])).then(|| a.binary(op, b).convert(narrow))
}

/// The low 32 bits of a 64-bit integer, if it is made of 32-bit ones by sums and products.
fn low_half(value: Value<'_>, narrow: Scalar, depth: usize) -> Option<Value<'_>> {
    match value.kind() {
        Kind::Splat(_) => Some(value.convert(narrow)),
        Kind::Apply(Op::Convert) if matches!(value.operand(0).scalar(), Scalar::I32 | Scalar::U32) => {
            Some(value.operand(0).convert(narrow))
        }
        Kind::Apply(op @ (Op::Add | Op::Sub | Op::Mul)) => {
            let operand = |index| low_half(value.operand(index), narrow, depth.checked_sub(1)?);
            Some(operand(0)?.binary(op, operand(1)?))
        }
        _ => None,
    }
}

/// What was converted to `narrow` and back to give `value`.
fn before_wrapping(value: Value<'_>, narrow: Scalar) -> Option<Value<'_>> {
    let wrapped = value.first_operand_of(Op::Convert)?;
    let before = wrapped.first_operand_of(Op::Convert)?;
    (wrapped.scalar() == narrow && before.scalar() == value.scalar()).then_some(before)
}
