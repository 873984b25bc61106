//! The few element types and operations that a backend has to know.
//!
//! Complex numbers, sub-byte types and 8-bit floats are rewritten in terms of these.
//!
//! This crate serves the others of this workspace, and changes with them: it is not a stable interface.

#![forbid(unsafe_code)]

use std::fmt;

/// An element type in a plan.
///
/// The 8- and 16-bit types are *narrow*: they are only loaded, stored, selected, bitcast, and converted to and from
/// their [`wide`](Self::wide) type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    /// One byte in memory, stored as 0 or 1. Any byte but 0 loads as true.
    Pred,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

impl Scalar {
    /// The size in memory.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Pred | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The size in memory, in bits.
    pub const fn bits(self) -> u32 {
        self.bytes() as u32 * 8
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The type that arithmetic on this one is done in.
    pub const fn wide(self) -> Self {
        match self {
            Self::I8 | Self::I16 => Self::I32,
            Self::U8 | Self::U16 => Self::U32,
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// The unsigned integer type of the same size.
    pub const fn unsigned(self) -> Self {
        match self.bytes() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    /// The signed integer type of the same size.
    pub const fn signed(self) -> Self {
        match self.bytes() {
            1 => Self::I8,
            2 => Self::I16,
            4 => Self::I32,
            _ => Self::I64,
        }
    }

    /// All bits that a value of this type may have set.
    pub const fn mask(self) -> u64 {
        if matches!(self, Self::Pred) { 1 } else { u64::MAX >> (64 - self.bits()) }
    }

    /// The integer that `bits` stand for.
    pub const fn integer(self, bits: u64) -> i128 {
        let spare = 64 - self.bits();
        if self.is_signed() { ((bits << spare) as i64 >> spare) as i128 } else { bits as i128 }
    }

    /// The bits of `number` as an `F32` or `F64`.
    pub fn float_bits(self, number: f64) -> u64 {
        debug_assert!(matches!(self, Self::F32 | Self::F64));
        if self == Self::F32 { u64::from((number as f32).to_bits()) } else { number.to_bits() }
    }

    /// The `F32` or `F64` that `bits` stand for.
    pub fn float(self, bits: u64) -> f64 {
        if self == Self::F32 { f64::from(f32::from_bits(bits as u32)) } else { f64::from_bits(bits) }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// An operation on scalars. It never traps, and integer arithmetic wraps.
///
/// *Integer* means `I32`, `U32`, `I64` or `U64`, *float* `F32` or `F64`, and *number* either. Operands have one type,
/// which is the result's, unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Op {
    /// Between two number types, or a narrow type and its wide one. Rounds to nearest even; a float becomes an
    /// integer by truncation, saturating, with 0 for NaN; integers wrap.
    Convert,
    /// Between two types of one size, neither of them `Pred`.
    Bitcast,
    /// Numbers.
    Neg,
    /// Signed integers and floats.
    Abs,
    /// Unsigned integers.
    Popcnt,
    /// Unsigned integers. The width for 0.
    Clz,

    // Floats, with the special values of the C functions.
    Floor,
    Ceil,
    RoundEven,
    RoundAway,
    Sqrt,
    Rsqrt,
    Cbrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log1p,
    Sin,
    Cos,
    Tan,
    Tanh,
    Erf,
    Erfc,
    Lgamma,
    Pow,
    Atan2,
    /// `a * b + c`, rounded once.
    Fma,

    // Numbers.
    Add,
    Sub,
    Mul,
    /// For integers `x / 0` is all ones and `MIN / -1` is `MIN`.
    Div,
    /// Has the dividend's sign. For integers `x % 0` is `x` and `MIN % -1` is 0.
    Rem,
    /// NaN if either is NaN; +0 is above -0.
    Max,
    /// NaN if either is NaN; -0 is below +0.
    Min,

    // Integers and `Pred`.
    And,
    Or,
    Xor,

    /// Integers. The count is read as unsigned, and one of the width or more gives 0.
    Shl,
    /// Integers; arithmetic if signed. A count of the width or more gives 0 or the sign.
    Shr,

    // Numbers, giving `Pred`. Only `Ne` is true of a NaN.
    Eq,
    Ne,
    Lt,
    Le,

    /// A `Pred`, the value if true and the value if false, of any type.
    Select,
}

impl Op {
    /// Whether the operands are numbers and the result a `Pred`.
    pub const fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// The bits of the `x` for which `op(x, y)` is always `y`, if this op can reduce: it is associative and
    /// commutative, rounding aside.
    pub fn identity(self, scalar: Scalar) -> Option<u64> {
        let sign = 1 << (scalar.bits() - 1);
        Some(match self {
            Self::Add if scalar.is_float() => sign,
            Self::Mul if scalar.is_float() => scalar.float_bits(1.0),
            Self::Max if scalar.is_float() => scalar.float_bits(f64::NEG_INFINITY),
            Self::Min if scalar.is_float() => scalar.float_bits(f64::INFINITY),
            Self::Max if scalar.is_signed() => sign,
            Self::Min if scalar.is_signed() => sign - 1,
            Self::Add | Self::Max | Self::Or | Self::Xor => 0,
            Self::Mul => 1,
            Self::Min | Self::And => scalar.mask(),
            _ => return None,
        })
    }

    /// A rough cost per element, where an addition is 1.
    pub const fn cost(self) -> u32 {
        match self {
            Self::Bitcast => 0,
            Self::Div | Self::Sqrt => 3,
            Self::Rsqrt => 6,
            Self::Exp | Self::Exp2 | Self::Log | Self::Log2 => 8,
            Self::Expm1 | Self::Log1p | Self::Tanh | Self::Erf => 12,
            Self::Sin | Self::Cos | Self::Rem => 24,
            Self::Erfc | Self::Lgamma | Self::Pow | Self::Atan2 => 48,
            Self::Cbrt | Self::Tan => 60,
            _ => 1,
        }
    }
}
