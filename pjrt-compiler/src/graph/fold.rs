//! Exact simplifications of element-wise nodes. Only splats are folded, so no constant is ever walked.

use super::builder::Value;
use super::node::Kind;
use super::rewrites::{floor_division, strength_reduction};
use crate::plan::{Op, Scalar};

/// How many ops are searched for the known elements that a value is made of.
const KNOWN_DEPTH: usize = 6;

/// A simpler value with the same bits as `op(operands)`, if one is known.
pub fn simplify<'g>(op: Op, scalar: Scalar, operands: &[Value<'g>]) -> Option<Value<'g>> {
    let first = operands[0];
    let splat = |bits| first.graph.splat(scalar, bits, &first.dims());
    match (op, operands) {
        (Op::Select, &[condition, yes, no]) => match condition.as_splat() {
            Some(bit) => Some(if bit == 1 { yes } else { no }),
            None if yes.is(no) => Some(yes),
            None => floor_division::apply(condition, yes, no),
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
            _ => strength_reduction::wrapped_once(first, scalar),
        },
        (_, [_]) => first.with_function_before_gather(op),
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
        Op::Ne if bits == 0 && value.kind() == Kind::Apply(Op::Select) && !scalar.is_float() => {
            ([1, 2].map(|i| value.operand(i).as_splat()) == [Some(1), Some(0)]).then(|| value.operand(0))
        }
        Op::Div | Op::Rem | Op::Pow | Op::Shr => strength_reduction::with_constant(op, value, bits),
        _ => (op.identity(scalar) == Some(bits)).then_some(value),
    }
}

impl Value<'_> {
    /// A single element as a splat, if a few ops make it of known elements of other arrays. Otherwise itself.
    pub fn known_if_possible(self) -> Self {
        self.known(KNOWN_DEPTH).unwrap_or(self)
    }

    /// Whether every element of this integer or boolean is certain to be a number that the `narrow` type has.
    pub fn fits(self, narrow: Scalar) -> bool {
        self.fits_within(narrow, KNOWN_DEPTH)
    }

    fn fits_within(self, narrow: Scalar, depth: usize) -> bool {
        let scalar = self.scalar();
        let fits = |operand: usize| depth > 0 && self.operand(operand).fits_within(narrow, depth - 1);
        match self.kind() {
            _ if scalar == Scalar::Pred || scalar == narrow => true,
            _ if scalar.is_float() => false,
            Kind::Splat(bits) => narrow.integer(bits & narrow.mask()) == scalar.integer(bits),
            Kind::Apply(Op::Convert) => self.operand(0).scalar().wide() == scalar && fits(0),
            Kind::Apply(Op::Shr) => fits(0),
            Kind::Apply(Op::And | Op::Or | Op::Xor | Op::Max | Op::Min) => fits(0) && fits(1),
            Kind::Apply(Op::Select) => fits(1) && fits(2),
            _ => false,
        }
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
        Op::Shl if (0..i128::from(scalar.bits())).contains(&b) => a << b,
        Op::Eq => i128::from(a == b),
        Op::Ne => i128::from(a != b),
        Op::Lt => i128::from(a < b),
        Op::Le => i128::from(a <= b),
        _ => return None,
    };
    Some(result as u64)
}
