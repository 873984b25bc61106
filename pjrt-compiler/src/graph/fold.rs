//! Exact simplifications of element-wise nodes. Only splats are folded, so no constant is ever walked.

use super::{Kind, Value};
use crate::plan::{Op, Scalar};

/// An op of this cost is worth applying before a gather that repeats elements, and storing.
const COSTLY: u32 = 8;
const KNOWN_DEPTH: usize = 6;

/// A simpler value with the same bits as `op(operands)`, if one is known.
pub fn simplify<'g>(op: Op, scalar: Scalar, operands: &[Value<'g>]) -> Option<Value<'g>> {
    let first = operands[0];
    let splat = |bits| first.graph.splat(scalar, bits, &first.dims());
    match (op, operands) {
        (Op::Select, &[condition, yes, no]) => match condition.as_splat() {
            Some(bit) => Some(if bit == 1 { yes } else { no }),
            None if yes.is(no) => Some(yes),
            None => floored(condition, yes, no),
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
            Kind::Apply(op @ (Op::Add | Op::Sub | Op::Mul))
                if scalar.wide() == first.scalar() && !scalar.is_float() =>
            {
                // The high bits of the operands do not reach the low ones of the result.
                let operands = [0, 1].map(|i| first.operand(i));
                let [a, b] = operands.map(|operand| before_wrapping(operand, scalar).unwrap_or(operand));
                (!a.is(operands[0]) || !b.is(operands[1])).then(|| a.binary(op, b).convert(scalar))
            }
            _ => None,
        },
        (_, [_]) if op.cost() >= COSTLY && first.repeats_its_source() => {
            Some(first.viewing(first.operand(0).unary(op)))
        }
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
        Op::Ne if bits == 0 && value.kind() == Kind::Apply(Op::Select) && !scalar.is_float() => {
            ([1, 2].map(|i| value.operand(i).as_splat()) == [Some(1), Some(0)]).then(|| value.operand(0))
        }
        Op::Pow if scalar.float(bits) == 2.0 => Some(value * value),
        _ => (op.identity(scalar) == Some(bits)).then_some(value),
    }
}

impl Value<'_> {
    /// A single element as a splat, if a few ops make it of known elements of other arrays. Otherwise itself.
    pub fn known_if_possible(self) -> Self {
        self.known(KNOWN_DEPTH).unwrap_or(self)
    }

    fn known(self, depth: usize) -> Option<Self> {
        let (source, map) = match self.kind() {
            Kind::Splat(_) => return Some(self),
            Kind::View(map) if map.is_static() => (self.operand(0), Some(map)),
            _ => (self, None),
        };
        let (Kind::Apply(op), count, depth) = (source.kind(), source.node().operands.len(), depth.checked_sub(1)?)
        else {
            return None;
        };
        let element = |i| map.clone().map_or(source.operand(i), |map| source.operand(i).view(&self.dims(), map));
        let operands = (0..count).map(|i| element(i).known(depth)).collect::<Option<Vec<_>>>()?;
        Some(Self::apply(op, self.scalar(), &operands)).filter(|value| value.as_splat().is_some())
    }
}

/// What was converted to `narrow` and back to give `value`.
fn before_wrapping(value: Value<'_>, narrow: Scalar) -> Option<Value<'_>> {
    let wrapped = operand_of(value, Op::Convert).filter(|wrapped| wrapped.scalar() == narrow)?;
    operand_of(wrapped, Op::Convert).filter(|before| before.scalar() == value.scalar())
}

/// The first operand, if `value` applies that op.
fn operand_of(value: Value<'_>, op: Op) -> Option<Value<'_>> {
    (value.kind() == Kind::Apply(op)).then(|| value.operand(0))
}

/// NumPy's quotient or remainder by a power of two, which corrects the one that rounds towards zero, as a shift or a
/// mask. Equal expressions are shared, so building the idiom gives the very nodes that the program does.
fn floored<'g>(condition: Value<'g>, corrected: Value<'g>, plain: Value<'g>) -> Option<Value<'g>> {
    if !plain.scalar().is_signed() || condition.kind() != Kind::Apply(Op::And) {
        return None;
    }
    let is_based = |op| operand_of(corrected, op).is_some_and(|first| first.is(plain));
    let amount = (is_based(Op::Add) || is_based(Op::Sub)).then(|| corrected.operand(1).as_splat()).flatten()?;
    let is_divisor = |divisor: u64| divisor.is_power_of_two() && plain.scalar().integer(divisor) > 1;
    if is_based(Op::Add) {
        let x = operand_of(plain, Op::Sub).filter(|_| is_divisor(amount))?;
        let is_idiom = plain.is(x.binary(Op::Rem, amount as i64)) && condition.is(plain.lt(0) & plain.ne(0));
        return is_idiom.then(|| x & (amount as i64 - 1));
    }
    let raised = operand_of(plain, Op::Shr).filter(|raised| amount == 1 && raised.kind() == Kind::Apply(Op::Select))?;
    let (x, shift) = (raised.operand(2), plain.operand(1).as_splat().filter(|&shift| shift < 63)?);
    let divisor = Some(1i64 << shift).filter(|&divisor| is_divisor(divisor as u64 & plain.scalar().mask()))?;
    let is_idiom = plain.is(x / divisor) && condition.is(x.max(-1).min(1).ne(1) & x.binary(Op::Rem, divisor).ne(0));
    is_idiom.then(|| x >> shift as i64)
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
