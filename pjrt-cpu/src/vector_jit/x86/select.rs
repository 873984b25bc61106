//! The instructions for each op.

use pjrt_compiler::plan::{Op, Scalar};

use super::function::{Function, Source, Third, Value};
use super::opcodes as x86;

/// Whether [`Function::apply`] takes an op, given the types of its last operand and of its result.
pub fn has_instructions(op: Op, operand: Scalar, result: Scalar) -> bool {
    use Op::*;
    use Scalar::*;
    match (op, operand) {
        (Convert, F32) => result != U64,
        (Convert, F64) => matches!(result, F32 | I32 | U32 | I64),
        (Convert, I64 | U64) => !result.is_float() || result == F64,
        (Convert | Bitcast | Select | Add | Sub | Mul | Neg | Abs | Max | Min | And | Or | Xor | Shl | Shr, _) => true,
        (Div | Sqrt | Rsqrt | Fma | Floor | Ceil | RoundEven, F32 | F64) => true,
        (Div | Rem, I32 | U32) => true,
        _ => op.is_comparison(),
    }
}

impl Function {
    /// `scalar` is the type of the last operand.
    pub fn apply(&mut self, op: Op, scalar: Scalar, result: Scalar, operands: &[Value]) -> Value {
        let is_64_bit = scalar.bytes() == 8;
        let mut operands = [0, 1, 2].map(|i| operands[i.min(operands.len() - 1)]);
        match op {
            Op::Bitcast => return operands[0],
            Op::Convert => return self.convert(scalar, result, operands[0]),
            Op::Select if is_64_bit => operands[0] = self.long_mask(operands[0][0]),
            _ => {}
        }
        let mut on_half = |half: usize| match (op, operands.map(|operand| operand[half])) {
            (Op::Select, [mask, yes, no]) if self.is_zero(yes) => self.binary(x86::AND_NOT, mask, no),
            (Op::Select, [mask, yes, no]) if self.is_zero(no) => self.binary(x86::AND, mask, yes),
            (Op::Select, [mask, yes, no]) => self.blend(mask, yes, no),
            (_, sources) if scalar.is_float() => self.float(op, scalar, sources),
            (_, [a, b, _]) => self.integer(op, scalar, a, b),
        };
        let low = on_half(0);
        let value = [low, if is_64_bit && operands.iter().any(|[low, high]| low != high) { on_half(1) } else { low }];
        if is_64_bit && op.is_comparison() {
            let mask = self.truncate(value);
            self.note_long_mask(mask, value);
            return [mask; 2];
        }
        if scalar == Scalar::Pred && matches!(op, Op::And | Op::Or | Op::Xor) {
            self.combine_long_masks(op, low, [operands[0][0], operands[1][0]]);
        }
        value
    }

    /// A `Pred` as a mask of 64-bit lanes. It is best taken from the comparison that made it, and the narrow mask may then
    /// have no reader left.
    fn long_mask(&mut self, mask: Source) -> Value {
        self.known_long_mask(mask).unwrap_or_else(|| self.widen(x86::WIDEN_TO_64[1], mask))
    }

    fn known_long_mask(&self, mask: Source) -> Option<Value> {
        match mask {
            Source::Constant(_) => Some([mask; 2]),
            Source::Virtual(index) if self.virtuals[index].piece == self.current => {
                self.long_masks.get(&index).copied()
            }
            _ => None,
        }
    }

    fn note_long_mask(&mut self, mask: Source, long: Value) {
        if let Source::Virtual(index) = mask {
            self.long_masks.insert(index, long);
        }
    }

    fn combine_long_masks(&mut self, op: Op, result: Source, operands: [Source; 2]) {
        if let [Some(a), Some(b)] = operands.map(|mask| self.known_long_mask(mask)) {
            let long = self.apply(op, Scalar::U64, Scalar::U64, &[a, b]);
            self.note_long_mask(result, long);
        }
    }

    fn is_zero(&self, source: Source) -> bool {
        matches!(source, Source::Constant(index) if self.constants[index] == [0; 8])
    }

    pub(super) fn float(&mut self, op: Op, scalar: Scalar, [a, b, c]: [Source; 3]) -> Source {
        let (is_64_bit, sign) = (scalar == Scalar::F64, 1 << (scalar.bits() - 1));
        let sized = |opcode: x86::Opcode| opcode.sized(is_64_bit);
        let (opcode, first, second) = match op {
            Op::Add => (sized(x86::ADD), Some(a), b),
            Op::Sub => (sized(x86::SUB), Some(a), b),
            Op::Mul => (sized(x86::MUL), Some(a), b),
            Op::Div => (sized(x86::DIV), Some(a), b),
            Op::Eq => (sized(x86::EQUAL), Some(a), b),
            Op::Ne => (sized(x86::NOT_EQUAL), Some(a), b),
            Op::Lt => (sized(x86::LESS), Some(a), b),
            Op::Le => (sized(x86::LESS_OR_EQUAL), Some(a), b),
            Op::Sqrt => (sized(x86::SQRT), None, a),
            Op::Floor => (sized(x86::FLOOR), None, a),
            Op::Ceil => (sized(x86::CEIL), None, a),
            Op::RoundEven => (sized(x86::ROUND_EVEN), None, a),
            Op::Neg => (x86::XOR, Some(a), self.constant(scalar, sign)),
            Op::Abs => (x86::AND, Some(a), self.constant(scalar, sign - 1)),
            Op::Rsqrt => {
                (sized(x86::DIV), Some(self.constant(scalar, scalar.float_bits(1.0))), self.unary(sized(x86::SQRT), a))
            }
            Op::Fma if matches!(self.local(c), Source::Virtual(_)) => {
                return self.emit(sized(x86::ADD_PRODUCT), Some(a), b, Third::Overwritten(c));
            }
            Op::Fma => {
                // The factor that has to be loaded anyway is the one to overwrite.
                let [a, b] = if matches!(self.local(b), Source::Virtual(_)) { [a, b] } else { [b, a] };
                return self.emit(sized(x86::MULTIPLY_THEN_ADD), Some(b), c, Third::Overwritten(a));
            }
            Op::Max | Op::Min => return self.extremum(op, scalar, a, b),
            _ => unreachable!("{op:?} on {scalar} has no instructions"),
        };
        self.emit(opcode, first, second, Third::None)
    }

    fn extremum(&mut self, op: Op, scalar: Scalar, a: Source, b: Source) -> Source {
        let is_64_bit = scalar == Scalar::F64;
        let (choose, merge_zeros) =
            if op == Op::Max { (x86::MAX.sized(is_64_bit), x86::AND) } else { (x86::MIN.sized(is_64_bit), x86::OR) };
        for (bound, value) in [(a, b), (b, a)] {
            let Source::Constant(index) = bound else { continue };
            let bits = self.constants[index][0] & scalar.mask();
            if scalar.float(bits).abs() > 0.0 {
                return self.binary(choose, bound, value);
            } else if bits == 0 && op == Op::Max {
                let chosen = self.binary(choose, bound, value);
                return self.binary(x86::ADD.sized(is_64_bit), chosen, bound);
            }
        }
        let (one_way, other_way) = (self.binary(choose, a, b), self.binary(choose, b, a));
        let ordered = self.binary(merge_zeros, one_way, other_way);
        let (is_nan, nan) =
            (self.binary(x86::UNORDERED.sized(is_64_bit), a, b), self.binary(x86::ADD.sized(is_64_bit), a, b));
        self.blend(is_nan, nan, ordered)
    }

    /// `Min` in three instructions, for when the bits of a NaN do not matter.
    pub fn quick_minimum(&mut self, scalar: Scalar, a: Value, b: Value) -> Value {
        let choose = x86::MIN.sized(scalar == Scalar::F64);
        let mut on_half = |half: usize| {
            let (one_way, other_way) = (self.binary(choose, a[half], b[half]), self.binary(choose, b[half], a[half]));
            self.binary(x86::OR, one_way, other_way)
        };
        let low = on_half(0);
        [low, if a[0] == a[1] && b[0] == b[1] { low } else { on_half(1) }]
    }

    /// Of 32-bit integers, through `F64`, whose quotient truncates to the right value.
    fn quotient(&mut self, scalar: Scalar, a: Source, b: Source) -> Source {
        let known = match b {
            Source::Constant(index) => {
                Some(scalar.integer(self.constants[index][0] & scalar.mask())).filter(|&b| b != 0)
            }
            _ => None,
        };
        let (opcode, divisors) = match known {
            // A quotient that is not whole is at least one part in 2³² short of the next that is.
            Some(b) => (x86::MUL, [self.constant(Scalar::F64, ((1.0 + 0.5f64.powi(40)) / b as f64).to_bits()); 2]),
            None => (x86::DIV, self.widen_to_f64(scalar, b)),
        };
        let dividends = self.widen_to_f64(scalar, a);
        let exact = [0, 1].map(|half| self.binary(opcode.sized(true), dividends[half], divisors[half]));
        let quotient = if scalar.is_signed() {
            let [low, high] = exact.map(|half| self.unary(x86::F64_TO_I32, half));
            self.join(low, high)
        } else {
            self.floor_to_u32(exact)
        };
        if known.is_some() {
            return quotient;
        }
        let by_zero = self.with_word(x86::INTEGER_EQUAL[0], b, 0);
        self.binary(x86::OR, quotient, by_zero)
    }

    /// What AVX2 lacks for 64-bit integers.
    fn long_integer(&mut self, op: Op, a: Source, b: Source) -> Source {
        let [zero, half] = [0, 32].map(|bits| self.constant(Scalar::U64, bits));
        let (shift_right, add) = (x86::SHIFT_RIGHT.sized(true), x86::INTEGER_ADD[1]);
        if op == Op::Mul {
            let [one, other] = [(a, b), (b, a)].map(|(high, low)| {
                let high = self.binary(shift_right, high, half);
                self.binary(x86::MUL_HALVES, high, low)
            });
            let crossed = self.binary(add, one, other);
            let (high, low) =
                (self.binary(x86::SHIFT_LEFT.sized(true), crossed, half), self.binary(x86::MUL_HALVES, a, b));
            return self.binary(add, high, low);
        }
        let sign = self.binary(x86::INTEGER_GREATER[1], zero, a);
        let flipped = self.binary(x86::XOR, a, sign);
        if op == Op::Abs {
            return self.binary(x86::INTEGER_SUB[1], flipped, sign);
        }
        let shifted = self.binary(shift_right, flipped, b);
        self.binary(x86::XOR, shifted, sign)
    }

    fn integer(&mut self, op: Op, scalar: Scalar, a: Source, b: Source) -> Source {
        let (is_64_bit, signed) = (scalar.bytes() == 8, usize::from(scalar.is_signed()));
        let size = usize::from(is_64_bit);
        let (opcode, first, second) = match op {
            Op::Add => (x86::INTEGER_ADD[size], a, b),
            Op::Sub => (x86::INTEGER_SUB[size], a, b),
            Op::Neg => (x86::INTEGER_SUB[size], self.constant(scalar, 0), a),
            Op::Mul | Op::Abs if is_64_bit => return self.long_integer(op, a, b),
            Op::Shr if scalar == Scalar::I64 => return self.long_integer(op, a, b),
            Op::Div => return self.quotient(scalar, a, b),
            Op::Rem => {
                let quotient = self.quotient(scalar, a, b);
                (x86::INTEGER_SUB[0], a, self.binary(x86::INTEGER_MUL, quotient, b))
            }
            Op::Mul => (x86::INTEGER_MUL, a, b),
            Op::Abs => return self.unary(x86::INTEGER_ABS, a),
            Op::And => (x86::AND, a, b),
            Op::Or => (x86::OR, a, b),
            Op::Xor => (x86::XOR, a, b),
            Op::Shl => (x86::SHIFT_LEFT.sized(is_64_bit), a, b),
            Op::Shr if scalar.is_signed() => (x86::SHIFT_RIGHT_SIGNED, a, b),
            Op::Shr => (x86::SHIFT_RIGHT.sized(is_64_bit), a, b),
            Op::Eq => (x86::INTEGER_EQUAL[size], a, b),
            Op::Ne => (x86::XOR, self.integer(Op::Eq, scalar, a, b), self.constant(Scalar::Pred, 1)),
            Op::Le => (x86::XOR, self.integer(Op::Lt, scalar, b, a), self.constant(Scalar::Pred, 1)),
            Op::Lt if scalar.is_signed() => (x86::INTEGER_GREATER[size], b, a),
            Op::Lt => {
                let sign = self.constant(scalar, 1 << (scalar.bits() - 1));
                (x86::INTEGER_GREATER[size], self.binary(x86::XOR, b, sign), self.binary(x86::XOR, a, sign))
            }
            Op::Max | Op::Min if is_64_bit => {
                let is_less = self.integer(Op::Lt, scalar, a, b);
                return if op == Op::Max { self.blend(is_less, b, a) } else { self.blend(is_less, a, b) };
            }
            Op::Max => (x86::INTEGER_MAX[signed], a, b),
            Op::Min => (x86::INTEGER_MIN[signed], a, b),
            _ => unreachable!("{op:?} on {scalar} has no instructions"),
        };
        self.binary(opcode, first, second)
    }
}
