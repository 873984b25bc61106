//! The instructions for conversions between types.

use pjrt_compiler::plan::{Op, Scalar};

use super::function::{Function, Source, Value};
use super::opcodes as x86;

const SIGN_BIT: u32 = 1 << 31;
const TWO_TO_32: f64 = (1u64 << 32) as f64;
/// Added to this, a whole number from 0 to 2³² stands in the low bits of an `f64`.
const ROUNDER: f64 = (1u64 << 52) as f64;

impl Function {
    pub(super) fn convert(&mut self, from: Scalar, to: Scalar, value: Value) -> Value {
        use Scalar::*;
        let lanes = value[0];
        let converted = match (from, to) {
            _ if from == to => return value,
            (F32, F64) => return self.widen(x86::F32_TO_F64, lanes),
            (I32 | U32, F64) => return self.widen_to_f64(from, lanes),
            (I32 | U32, I64 | U64) => return self.widen(x86::WIDEN_TO_64[usize::from(from.is_signed())], lanes),
            (I64 | U64, I64 | U64) | (I32 | U32 | U8 | U16, I32 | U32) => return value,
            (I64 | U64, F64) => return self.on_halves(value, |function, half| function.long_to_f64(from, half)),
            (I64 | U64, _) => self.truncate(value),
            (F32, U32 | I64) => {
                let wide = self.widen(x86::F32_TO_F64, lanes);
                return self.convert(F64, to, wide);
            }
            (F64, I64) => return self.on_halves(value, Self::saturate_to_i64),
            (F64, I32) => {
                let [low, high] = self.on_halves(value, Self::f64_to_i32);
                self.join(low, high)
            }
            (F64, U32) => {
                let [least, most] = [0, u32::MAX].map(|bound| self.f64_constant(bound.into()));
                let clamped = self.on_halves(value, |function, half| {
                    // A NaN gives the second operand.
                    let raised = function.binary(x86::MAX.sized(true), half, least);
                    function.binary(x86::MIN.sized(true), raised, most)
                });
                self.floor_to_u32(clamped)
            }
            (F64, _) => {
                let [low, high] = value.map(|half| self.unary(x86::F64_TO_F32, half));
                self.join(low, high)
            }
            (I8 | I16, _) => {
                let raised = self.with_word(x86::SHIFT_LEFT, lanes, 32 - from.bits());
                self.with_word(x86::SHIFT_RIGHT_SIGNED, raised, 32 - from.bits())
            }
            (I32, F32) => self.unary(x86::I32_TO_F32, lanes),
            (U32, F32) => {
                let halves = [self.with_word(x86::SHIFT_RIGHT, lanes, 16), self.with_word(x86::AND, lanes, 0xffff)];
                let [high, low] = halves.map(|half| self.unary(x86::I32_TO_F32, half));
                let weight = self.constant(F32, F32.float_bits(65536.0));
                self.float(Op::Fma, F32, [high, weight, low])
            }
            (I32 | U32, _) => self.with_word(x86::AND, lanes, to.mask() as u32),
            (BF16, _) => self.with_word(x86::SHIFT_LEFT, lanes, 16),
            (F16, _) => {
                let words = self.pack_to_words(lanes);
                self.unary(x86::F16_TO_F32, words)
            }
            (_, F16) => {
                let words = self.unary(x86::F32_TO_F16, lanes);
                self.widen_words(words)
            }
            (_, BF16) => self.round_to_bfloat(lanes),
            _ => self.saturate_to_i32(lanes),
        };
        [converted; 2]
    }

    fn round_to_bfloat(&mut self, lanes: Source) -> Source {
        let high = self.with_word(x86::SHIFT_RIGHT, lanes, 16);
        let (odd, nearly) = (self.with_word(x86::AND, high, 1), self.with_word(x86::INTEGER_ADD[0], lanes, 0x7fff));
        let carried = self.binary(x86::INTEGER_ADD[0], nearly, odd);
        let (rounded, quiet) = (self.with_word(x86::SHIFT_RIGHT, carried, 16), self.with_word(x86::OR, high, 0x40));
        let is_nan = self.binary(x86::UNORDERED, lanes, lanes);
        self.blend(is_nan, quiet, rounded)
    }

    fn saturate_to_i32(&mut self, lanes: Source) -> Source {
        let limit = self.constant(Scalar::F32, Scalar::F32.float_bits(2_147_483_648.0));
        let (truncated, is_large) = (self.unary(x86::F32_TO_I32, lanes), self.binary(x86::LESS_OR_EQUAL, limit, lanes));
        let (saturated, is_nan) =
            (self.binary(x86::XOR, truncated, is_large), self.binary(x86::UNORDERED, lanes, lanes));
        self.binary(x86::AND_NOT, is_nan, saturated)
    }

    /// Of 32-bit integers, exactly.
    pub(super) fn widen_to_f64(&mut self, scalar: Scalar, lanes: Source) -> Value {
        if scalar.is_signed() {
            return self.widen(x86::I32_TO_F64, lanes);
        }
        let lowered = self.with_word(x86::XOR, lanes, SIGN_BIT);
        let offset = self.f64_constant(SIGN_BIT.into());
        self.widen(x86::I32_TO_F64, lowered).map(|half| self.binary(x86::ADD.sized(true), half, offset))
    }

    fn f64_constant(&mut self, number: f64) -> Source {
        self.constant(Scalar::F64, number.to_bits())
    }

    fn on_halves(&mut self, [low, high]: Value, mut op: impl FnMut(&mut Self, Source) -> Source) -> Value {
        let first = op(self, low);
        [first, if high == low { first } else { op(self, high) }]
    }

    /// Of `F64`s from 0 to below 2³².
    pub(super) fn floor_to_u32(&mut self, value: Value) -> Source {
        let rounder = self.f64_constant(ROUNDER);
        let shifted = self.on_halves(value, |function, half| {
            let whole = function.unary(x86::FLOOR.sized(true), half);
            function.binary(x86::ADD.sized(true), whole, rounder)
        });
        self.truncate(shifted)
    }

    /// Each half of the integer becomes the mantissa of a float. Only their sum rounds.
    fn long_to_f64(&mut self, from: Scalar, integer: Source) -> Source {
        let bias = if from.is_signed() { SIGN_BIT } else { 0 };
        let high_rounder = ROUNDER * TWO_TO_32;
        let [shift, low_bits, exponent] = [32, u32::MAX.into(), high_rounder.to_bits() | u64::from(bias)]
            .map(|bits| self.constant(Scalar::U64, bits));
        let [rounder, offsets] =
            [ROUNDER, high_rounder + f64::from(bias) * TWO_TO_32 + ROUNDER].map(|number| self.f64_constant(number));

        let high = self.binary(x86::SHIFT_RIGHT.sized(true), integer, shift);
        let high = self.binary(x86::XOR, high, exponent);
        let high = self.binary(x86::SUB.sized(true), high, offsets);
        let low = self.binary(x86::AND, integer, low_bits);
        let low = self.binary(x86::OR, low, rounder);
        self.binary(x86::ADD.sized(true), high, low)
    }

    /// Zero for a NaN.
    fn without_nan(&mut self, doubles: Source) -> Source {
        let is_nan = self.binary(x86::UNORDERED.sized(true), doubles, doubles);
        self.binary(x86::AND_NOT, is_nan, doubles)
    }

    /// Half a register. The instruction itself saturates downwards.
    fn f64_to_i32(&mut self, doubles: Source) -> Source {
        let most = self.f64_constant(i32::MAX.into());
        let number = self.without_nan(doubles);
        let capped = self.binary(x86::MIN.sized(true), number, most);
        self.unary(x86::F64_TO_I32, capped)
    }

    /// The two halves of the integer are found as floats.
    fn saturate_to_i64(&mut self, doubles: Source) -> Source {
        let [least, limit, down, up, rounder, signed_rounder] =
            [i64::MIN as f64, -(i64::MIN as f64), TWO_TO_32.recip(), -TWO_TO_32, ROUNDER, 1.5 * ROUNDER]
                .map(|number| self.f64_constant(number));
        let [shift, most] = [32, i64::MAX as u64].map(|bits| self.constant(Scalar::U64, bits));

        let number = self.without_nan(doubles);
        let number = self.binary(x86::MAX.sized(true), number, least);
        let whole = self.unary(x86::TRUNCATE.sized(true), number);
        let high = self.binary(x86::MUL.sized(true), whole, down);
        let high = self.unary(x86::FLOOR.sized(true), high);
        let low = self.float(Op::Fma, Scalar::F64, [high, up, whole]);

        let high = self.binary(x86::ADD.sized(true), high, signed_rounder);
        let high = self.binary(x86::SHIFT_LEFT.sized(true), high, shift);
        let low = self.binary(x86::ADD.sized(true), low, rounder);
        let low = self.binary(x86::XOR, low, rounder);
        let integer = self.binary(x86::OR, high, low);
        let is_large = self.binary(x86::LESS_OR_EQUAL.sized(true), limit, doubles);
        self.blend(is_large, most, integer)
    }
}
