//! Exact simplifications of element-wise nodes. Only splats are folded, so no constant is ever walked.

use super::{Kind, Value};
use crate::plan::{Op, Scalar};

/// A simpler value with the same bits as `op(operands)`, if one is known.
pub fn simplify<'g>(op: Op, scalar: Scalar, operands: &[Value<'g>]) -> Option<Value<'g>> {
    let first = operands[0];
    let splat = |bits| first.graph.splat(scalar, bits, &first.dims());
    match (op, operands) {
        (Op::Select, &[condition, yes, no]) => match condition.as_splat() {
            Some(bit) => Some(if bit == 1 { yes } else { no }),
            None => yes.is(no).then_some(yes),
        },
        (Op::Bitcast, _) => match first.kind() {
            Kind::Splat(bits) => Some(splat(bits)),
            Kind::Apply(Op::Bitcast) => Some(first.operand(0).bitcast(scalar)),
            _ => None,
        },
        (Op::Convert, _) => match first.kind() {
            Kind::Splat(bits) => convert(first.scalar(), scalar, bits).map(splat),
            Kind::Apply(Op::Convert) if scalar.wide() == first.scalar() => {
                Some(first.operand(0)).filter(|narrow| narrow.scalar() == scalar)
            }
            _ => None,
        },
        (_, &[a, b]) => match (a.as_splat(), b.as_splat()) {
            (Some(x), Some(y)) => binary(op, a.scalar(), x, y).map(splat),
            (Some(x), None) => (op.identity(scalar) == Some(x)).then_some(b),
            (None, Some(y)) => with_constant(op, a, y),
            (None, None) => None,
        },
        _ => None,
    }
}

fn with_constant(op: Op, value: Value<'_>, bits: u64) -> Option<Value<'_>> {
    let scalar = value.scalar();
    match op {
        Op::Sub | Op::Shl | Op::Shr if bits == 0 => Some(value),
        Op::Div if scalar.is_float() => {
            // The reciprocal of a power of two is exact.
            let divisor = scalar.float(bits);
            (divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs())).then(|| value * divisor.recip())
        }
        Op::Div | Op::Rem if !scalar.is_float() && bits.is_power_of_two() && scalar.integer(bits) > 0 => {
            // Rounding towards zero means rounding a negative number up.
            let below = bits as i64 - 1;
            let raised = if scalar.is_signed() { value.lt(0).select(value + below, value) } else { value };
            Some(if op == Op::Div { raised >> i64::from(bits.ilog2()) } else { value - (raised & !below) })
        }
        Op::Pow if scalar.float(bits) == 2.0 => Some(value * value),
        _ => (op.identity(scalar) == Some(bits)).then_some(value),
    }
}

fn convert(from: Scalar, to: Scalar, bits: u64) -> Option<u64> {
    match (from, to) {
        (Scalar::F32, Scalar::F64) | (Scalar::F64, Scalar::F32) => Some(to.float_bits(from.float(bits))),
        _ if from.is_float() => None,
        (_, Scalar::F32) => Some(u64::from((from.integer(bits) as f32).to_bits())),
        (_, Scalar::F64) => Some((from.integer(bits) as f64).to_bits()),
        _ => Some(from.integer(bits) as u64),
    }
}

/// Folds the integer ops that index arithmetic is made of.
fn binary(op: Op, scalar: Scalar, a: u64, b: u64) -> Option<u64> {
    if scalar.is_float() {
        return None;
    }
    let (a, b) = (scalar.integer(a), scalar.integer(b));
    let result = match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a.wrapping_mul(b),
        Op::Max => a.max(b),
        Op::Min => a.min(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Eq => i128::from(a == b),
        Op::Ne => i128::from(a != b),
        Op::Lt => i128::from(a < b),
        Op::Le => i128::from(a <= b),
        _ => return None,
    };
    Some(result as u64)
}
