//! Finds the field of a packed element that some ops read, however they are spelt.
//!
//! Shifts and masks tell which bits of the element can matter. If those are one field, the ops are evaluated for each
//! of its values.

use pjrt_core::ElementType;
use pjrt_stablehlo::number::float_from_bits;
use rustc_hash::FxHashMap;

use super::simplify;
use crate::graph::builder::Value;
use crate::graph::node::Kind;
use crate::graph::range::IntegerRange;
use crate::plan::{Op, Scalar};

/// A code is the field, in two's complement if it is signed, less the bias.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoding {
    pub bits: usize,
    pub is_signed: bool,
    pub bias: i16,
}

impl Encoding {
    fn code(self, field: u64) -> i128 {
        let sign = if self.is_signed { 1 << (self.bits - 1) } else { 0 };
        (i128::from(field) ^ sign) - sign - i128::from(self.bias)
    }

    pub fn range(self) -> IntegerRange {
        let low = self.code(u64::from(self.is_signed) << (self.bits - 1));
        IntegerRange { low, high: low + (1 << self.bits) - 1 }
    }
}

pub struct Field {
    pub lowest_bit: usize,
    pub encoding: Encoding,
}

/// Operands are positions of earlier steps.
enum Action {
    Element,
    Constant(u64),
    Apply(Op, Vec<usize>),
}

struct Step {
    scalar: Scalar,
    action: Action,
}

/// For each bit of a value, the bits of the element that it may depend on.
type Sources = [u64; 64];

impl Field {
    /// The field of so many `bits` that `code` is made from. Its one leaf, apart from constants, must be `element`.
    pub fn of<'g>(code: Value<'g>, element: Value<'g>, bits: usize) -> Option<Self> {
        if element.as_splat().is_some() {
            return None;
        }
        let mut steps = Vec::new();
        list(code, element, &mut steps, &mut FxHashMap::default())?;
        let read = bits_read(&steps);
        let lowest_bit = read.trailing_zeros() as usize;
        if read == 0 || read >> lowest_bit >> bits != 0 || !lowest_bit.is_multiple_of(bits) {
            return None;
        }

        let mut values = Vec::new();
        let mut codes = Vec::new();
        for field in 0..1 << bits {
            codes.push(evaluate(&steps, field << lowest_bit, &mut values)?);
        }
        let is_signed = codes[1 << (bits - 1)] < codes[0];
        let encoding = Encoding { bits, is_signed, bias: i16::try_from(-codes[0]).ok()? };
        let is_linear = (0..).zip(codes).all(|(field, code)| encoding.code(field) == code);
        is_linear.then_some(Self { lowest_bit, encoding })
    }
}

/// Adds the steps that make `value`, and gives the position of its own.
fn list<'g>(
    value: Value<'g>,
    element: Value<'g>,
    steps: &mut Vec<Step>,
    listed: &mut FxHashMap<u32, usize>,
) -> Option<usize> {
    if let Some(&known) = listed.get(&value.id.0) {
        return Some(known);
    }
    let action = match value.kind() {
        _ if value.is(element) => Action::Element,
        Kind::Splat(bits) => Action::Constant(bits),
        Kind::Apply(op) => {
            let operands = value.operands().into_iter().map(|operand| list(operand, element, steps, listed));
            Action::Apply(op, operands.collect::<Option<_>>()?)
        }
        _ => return None,
    };
    steps.push(Step { scalar: value.scalar(), action });
    listed.insert(value.id.0, steps.len() - 1);
    Some(steps.len() - 1)
}

/// The bits of the element that the last step may depend on.
fn bits_read(steps: &[Step]) -> u64 {
    let any = |sources: &Sources| sources.iter().fold(0, |all, bits| all | bits);
    let constant = |step: usize| if let Action::Constant(bits) = steps[step].action { Some(bits) } else { None };
    let mut all = Vec::<Sources>::new();
    for step in steps {
        let width = step.scalar.bits() as usize;
        let mut own = [0; 64];
        match &step.action {
            Action::Element => own = std::array::from_fn(|bit| 1 << bit),
            Action::Constant(_) => {}
            Action::Apply(op, operands) => {
                let from = steps[operands[0]].scalar;
                let top = from.bits() as usize - 1;
                let extended =
                    |bit: usize| if bit <= top || from.is_signed() { all[operands[0]][bit.min(top)] } else { 0 };
                let is_integer = !from.is_float() && !step.scalar.is_float();
                let mask = operands.iter().find_map(|&operand| constant(operand));
                let shift = operands.get(1).and_then(|&count| constant(count)).map(|count| count.min(64) as usize);
                let whole = operands.iter().fold(0, |bits, &operand| bits | any(&all[operand]));
                for (bit, sources) in own[..width].iter_mut().enumerate() {
                    *sources = match (op, shift) {
                        (Op::Convert | Op::Bitcast, _) if is_integer => extended(bit),
                        (Op::Shl, Some(shift)) => bit.checked_sub(shift).map_or(0, extended),
                        (Op::Shr, Some(shift)) => extended(bit + shift),
                        (Op::And, _) if mask.is_some_and(|mask| mask >> bit & 1 == 0) => 0,
                        (Op::And | Op::Or | Op::Xor, _) => all[operands[0]][bit] | all[operands[1]][bit],
                        _ => whole,
                    };
                }
            }
        }
        own[width..].fill(0);
        all.push(own);
    }
    any(&all[all.len() - 1])
}

/// The last step, if all are whole numbers that no float rounds. `values` is working memory.
fn evaluate(steps: &[Step], element: u64, values: &mut Vec<i128>) -> Option<i128> {
    values.clear();
    for &Step { scalar, ref action } in steps {
        let exact = match action {
            Action::Element => i128::from(element),
            Action::Constant(bits) => whole(scalar, *bits)?,
            Action::Apply(Op::Select, operands) => values[operands[if values[operands[0]] == 1 { 1 } else { 2 }]],
            Action::Apply(op, operands) => {
                let from = steps[operands[0]].scalar;
                // These would give the bits of a float, or saturate.
                if from.is_float() && !scalar.is_float() && !op.is_comparison()
                    || scalar.is_float() && *op == Op::Bitcast
                {
                    return None;
                }
                apply(*op, from, values[operands[0]], values[operands[operands.len() - 1]])?
            }
        };
        if scalar.is_float() && !simplify::holds(scalar, IntegerRange { low: exact, high: exact }) {
            return None;
        }
        values.push(if scalar.is_float() { exact } else { scalar.integer(exact as u64 & scalar.mask()) });
    }
    values.last().copied()
}

/// `None` for a float that is not a whole number of moderate size.
fn whole(scalar: Scalar, bits: u64) -> Option<i128> {
    let number = match scalar {
        Scalar::BF16 => float_from_bits(ElementType::BF16, bits),
        Scalar::F16 => float_from_bits(ElementType::F16, bits),
        Scalar::F32 | Scalar::F64 => scalar.float(bits),
        _ => return Some(scalar.integer(bits)),
    };
    (f64::from(number as i32) == number).then_some(number as i128)
}

/// The result of an op on whole numbers of one type, before it wraps.
fn apply(op: Op, scalar: Scalar, a: i128, b: i128) -> Option<i128> {
    let is_shift = (0..i128::from(scalar.bits())).contains(&b);
    Some(match op {
        Op::Convert | Op::Bitcast => a,
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a.wrapping_mul(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Shl if is_shift => a << b,
        Op::Shr if is_shift => a >> b,
        Op::Eq => i128::from(a == b),
        Op::Ne => i128::from(a != b),
        Op::Lt => i128::from(a < b),
        Op::Le => i128::from(a <= b),
        _ => return None,
    })
}
