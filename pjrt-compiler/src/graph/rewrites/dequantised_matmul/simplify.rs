//! Drops the steps of an unpacking that cannot change a value, since each would be paid for every weight.

use rustc_hash::FxHashSet;

use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::graph::range::IntegerRange;
use crate::plan::{Op, Scalar};

/// The integers up to this magnitude are exact in `BF16` and in `F16`.
const EXACT_IN_16_BITS: i128 = 256;
/// The bits of an `F32`'s significand that `BF16` and `F16` lack.
const DROPPED_BY_BF16: i32 = 16;
const DROPPED_BY_F16: i32 = 13;
/// Products with a smaller scale than this cannot overflow while they are rounded.
const HUGE_SCALE: f64 = 1e30;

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

/// If all `weights` are products with the same float, which changes only along the first `kept` dimensions, leaves their
/// other factors and returns that one.
pub fn take_common_scale<'g>(weights: &mut [Value<'g>], kept: usize) -> Option<Value<'g>> {
    let first = weights[0];
    if weights.len() < 2 || !first.scalar().is_float() || first.kind() != Kind::Apply(Op::Mul) {
        return None;
    }
    let is_shared = |&side: &usize| {
        weights
            .iter()
            .all(|weight| weight.kind() == Kind::Apply(Op::Mul) && weight.operand(side).is(first.operand(side)))
    };
    let side = [1, 0].into_iter().find(|side| is_shared(side) && !may_change_after(first.operand(*side), kept))?;
    for weight in weights {
        *weight = weight.operand(1 - side);
    }
    Some(first.operand(side))
}

/// Whether a value that a formula has built may change along a dimension after the first `kept`.
fn may_change_after(value: Value<'_>, kept: usize) -> bool {
    let mut seen = FxHashSet::default();
    let mut waiting = vec![value];
    while let Some(value) = waiting.pop() {
        match value.kind() {
            _ if !seen.insert(value.id) => {}
            Kind::Splat(_) => {}
            Kind::Apply(_) => waiting.extend(value.operands()),
            Kind::View(map) if map.0.iter().flat_map(|coordinate| &coordinate.axes).all(|term| term.0 < kept) => {
                waiting.extend(&value.operands()[1..]);
            }
            _ if kept < value.rank() => return true,
            _ => {}
        }
    }
    false
}

fn converted(value: Value<'_>, to: Scalar) -> Option<Value<'_>> {
    let from = value.scalar();
    if matches!(from, Scalar::BF16 | Scalar::F16) {
        let wide = value.first_operand_of(Op::Convert)?;
        return if is_small_integer(wide) { Some(wide) } else { rounded_product(wide, from) };
    }
    // Small integers need not be wrapped on their way, and signed ones convert to floats most quickly.
    let is_small = !from.is_float() && from != Scalar::Pred && value.integer_range().fits(Scalar::I32);
    (is_small && to == to.wide() && to != Scalar::Pred).then(|| value.as_i32().convert(to))
}

/// Whether a type has all the whole numbers in a range.
pub fn holds(scalar: Scalar, range: IntegerRange) -> bool {
    match scalar {
        Scalar::BF16 | Scalar::F16 => range.magnitude() <= EXACT_IN_16_BITS,
        Scalar::F32 | Scalar::F64 => range.magnitude() <= 1 << f32::MANTISSA_DIGITS,
        _ => range.fits(scalar),
    }
}

/// Whether this float is a whole number that `BF16` and `F16` hold.
fn is_small_integer(value: Value<'_>) -> bool {
    whole_numbers(value).is_some_and(|range| range.magnitude() <= EXACT_IN_16_BITS)
}

/// The range of a float that is an integer, or a code less its zero point.
pub fn whole_numbers(value: Value<'_>) -> Option<IntegerRange> {
    let range = |value: Value<'_>| match value.kind() {
        Kind::Apply(Op::Convert) if !value.operand(0).scalar().is_float() => Some(value.operand(0).integer_range()),
        Kind::Splat(bits) => {
            let number = value.scalar().float(bits);
            let whole = i128::from(number as i16);
            (whole as f64 == number).then_some(IntegerRange { low: whole, high: whole })
        }
        _ => None,
    };
    let is_exact = |range: &IntegerRange| range.fits(Scalar::I16);
    let sign = match value.kind() {
        Kind::Apply(Op::Add) => 1,
        Kind::Apply(Op::Sub) => -1,
        _ => return range(value),
    };
    let code = range(value.operand(0)).filter(is_exact)?;
    let offset = range(value.operand(1)).filter(is_exact)?;
    let ends = [sign * offset.low, sign * offset.high];
    Some(IntegerRange { low: code.low + ends[0].min(ends[1]), high: code.high + ends[0].max(ends[1]) })
}

/// A small integer times a `narrow` scale, rounded to that type in two instructions and not nine.
///
/// `code × scale × (2ᵈ + 1)` drops the last `d` bits of the product when it is rounded to `F32`, with ties to even, and
/// `code × scale × 2ᵈ` is then subtracted exactly. A product that would overflow the narrow type stays finite, and one
/// with a huge scale is not rounded.
fn rounded_product(product: Value<'_>, narrow: Scalar) -> Option<Value<'_>> {
    let factors = [product.first_operand_of(Op::Mul)?, product.operand(1)];
    let [code, scale] = if is_small_integer(factors[0]) { factors } else { [factors[1], factors[0]] };
    if !is_small_integer(code) || scale.first_operand_of(Op::Convert)?.scalar() != narrow {
        return None;
    }
    let dropped = if narrow == Scalar::BF16 { DROPPED_BY_BF16 } else { DROPPED_BY_F16 };
    let lowered = scale.abs().lt(HUGE_SCALE).select(scale * -(2f64.powi(dropped)), scale.like(0));
    Some(code.fma(lowered, code * (scale - lowered)))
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
