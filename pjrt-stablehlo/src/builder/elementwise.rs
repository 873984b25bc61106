//! Element-wise ops. Operands are broadcast as in NumPy, but element types are never promoted.

use pjrt_core::ElementType;

use super::Tensor;
use crate::evaluate::scalar::{Scalar, width};
use crate::ir::{BinaryOp, Direction, OpKind, UnaryOp};

/// A [`Tensor`], or a Rust number that takes the element type of the tensor beside it.
///
/// A number that an integer or boolean type cannot hold exactly is a mistake.
pub trait Operand<'b>: sealed::Operand<'b> {}

mod sealed {
    pub trait Operand<'b> {
        #[track_caller]
        fn beside(self, other: super::Tensor<'b>) -> super::Tensor<'b>;
    }
}

impl<'b> Operand<'b> for Tensor<'b> {}

impl<'b> sealed::Operand<'b> for Tensor<'b> {
    fn beside(self, _: Tensor<'b>) -> Tensor<'b> {
        self
    }
}

macro_rules! numbers {
    ($($rust:ty: $make:ident $read:ident $wide:ty,)*) => {$(
        impl Operand<'_> for $rust {}

        impl<'b> sealed::Operand<'b> for $rust {
            fn beside(self, other: Tensor<'b>) -> Tensor<'b> {
                let (element, value) = (other.element(), self as $wide);
                let scalar = Scalar::$make(element, value);
                if scalar.is_inexact() || scalar.$read() == value {
                    return other.builder.number(scalar);
                }
                other.builder.fail("constant", &[], format!("{self} is not a value of {element}"))
            }
        }
    )*};
}

numbers! {
    f32: from_float float f64, f64: from_float float f64,
    i32: from_integer integer i128, i64: from_integer integer i128,
    u32: from_integer integer i128, u64: from_integer integer i128, usize: from_integer integer i128,
}

macro_rules! unary_methods {
    ($($method:ident $op:ident,)*) => {$(
        #[doc = concat!("[`UnaryOp::", stringify!($op), "`] of each element.")]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($general:ident $kind:ident: $($method:ident $op:ident,)*) => {$(
        #[doc = concat!("[`", stringify!($kind), "::", stringify!($op), "`] of each pair of elements.")]
        #[track_caller]
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.$general($kind::$op, other)
        }
    )*};
}

impl<'b> Tensor<'b> {
    unary_methods! {
        abs Abs, cbrt Cbrt, ceil Ceil, cos Cosine, erf Erf, exp Exponential, expm1 ExponentialMinusOne, floor Floor,
        imag Imag, is_finite IsFinite, log Log, log1p LogPlusOne, logistic Logistic, real Real,
        round_ties_even RoundNearestEven, rsqrt Rsqrt, sign Sign, sin Sine, sqrt Sqrt, tan Tan, tanh Tanh,
    }
    binary_methods! { binary BinaryOp: atan2 Atan2, maximum Maximum, minimum Minimum, pow Power, }
    binary_methods! { compare Direction: eq Eq, ne Ne, ge Ge, gt Gt, le Le, lt Lt, }

    /// Any element-wise op with one operand.
    #[track_caller]
    pub fn unary(self, op: UnaryOp) -> Self {
        self.builder.emit(OpKind::Unary(op), &[self], &[])
    }

    /// Any element-wise op with two operands.
    #[track_caller]
    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Self {
        self.broadcasting(OpKind::Binary(op), &[self, other.beside(self)])
    }

    /// Any comparison. NaN is unordered.
    #[track_caller]
    pub fn compare(self, direction: Direction, other: impl Operand<'b>) -> Self {
        self.broadcasting(OpKind::Compare { direction, total_order: false }, &[self, other.beside(self)])
    }

    /// A comparison in which -NaN is least, -0 is below +0, and NaN is greatest. Other types compare as usual.
    #[track_caller]
    pub fn compare_total_order(self, direction: Direction, other: impl Operand<'b>) -> Self {
        let total_order = self.element().is_float();
        self.broadcasting(OpKind::Compare { direction, total_order }, &[self, other.beside(self)])
    }

    /// `on_true` where this is true, and `on_false` elsewhere.
    #[track_caller]
    pub fn select(self, on_true: Self, on_false: impl Operand<'b>) -> Self {
        self.broadcasting(OpKind::Select, &[self, on_true, on_false.beside(on_true)])
    }

    /// Each element limited to the range from `low` to `high`.
    #[track_caller]
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Self {
        self.broadcasting(OpKind::Clamp, &[low.beside(self), self, high.beside(self)])
    }

    /// `self * factor + addend`, rounded once.
    #[track_caller]
    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        self.broadcasting(OpKind::Fma, &[self, factor.beside(self), addend.beside(self)])
    }

    /// The nearest values in another element type. A float becomes an integer by truncating and saturating.
    #[track_caller]
    pub fn convert(self, element: ElementType) -> Self {
        self.builder.emit(OpKind::Convert, &[self], &[self.builder.tensor_type("convert", element, &[])])
    }

    /// The same bits as another element type. A narrower type adds a last dimension, and a wider one consumes it.
    #[track_caller]
    pub fn bitcast(self, element: ElementType) -> Self {
        let (from, to, mut dims) = (width(self.element()), width(element).max(1), self.dims());
        if to < from {
            dims.push(from / to);
        } else if to > from {
            dims.pop();
        }
        self.builder.emit(OpKind::BitcastConvert, &[self], &[self.builder.tensor_type("bitcast", element, &dims)])
    }

    /// Each element rounded to a narrower format and back.
    #[track_caller]
    pub fn reduce_precision(self, exponent_bits: u32, mantissa_bits: u32) -> Self {
        self.builder.emit(OpKind::ReducePrecision { exponent_bits, mantissa_bits }, &[self], &[])
    }

    #[track_caller]
    pub(super) fn operand(self, operand: impl Operand<'b>) -> Self {
        operand.beside(self)
    }

    #[track_caller]
    fn broadcasting(self, kind: OpKind, operands: &[Self]) -> Self {
        let Some(dims) = operands.iter().try_fold(Vec::new(), |dims, operand| common_dims(&dims, &operand.dims()))
        else {
            return self.builder.fail(kind.name(), operands, "these dimensions cannot be broadcast together");
        };
        let mut operands = operands.to_vec();
        for operand in &mut operands {
            *operand = operand.broadcast_to(&dims);
        }
        self.builder.emit(kind, &operands, &[])
    }
}

/// NumPy's rule: dimensions are matched from the last, and one of size 1 stretches.
pub(super) fn common_dims(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let size = |dims: &[usize], from_end: usize| dims.len().checked_sub(from_end).map_or(1, |d| dims[d]);
    let common = |from_end: usize| match (size(a, from_end), size(b, from_end)) {
        (1, size) | (size, 1) => Some(size),
        (left, right) => (left == right).then_some(left),
    };
    (1..=a.len().max(b.len())).rev().map(common).collect()
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident,)*) => {$(
        impl<'b, O: Operand<'b>> std::ops::$name<O> for Tensor<'b> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: O) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'b> std::ops::$name<Tensor<'b>> for f64 {
            type Output = Tensor<'b>;

            #[track_caller]
            fn $method(self, other: Tensor<'b>) -> Tensor<'b> {
                other.operand(self).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft,
}

/// Arithmetic for a signed type and logical for an unsigned one, as in Rust.
impl<'b, O: Operand<'b>> std::ops::Shr<O> for Tensor<'b> {
    type Output = Self;

    #[track_caller]
    fn shr(self, other: O) -> Self {
        let signed = self.element().kind() == pjrt_core::ElementKind::Signed;
        self.binary(if signed { BinaryOp::ShiftRightArithmetic } else { BinaryOp::ShiftRightLogical }, other)
    }
}

impl std::ops::Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl std::ops::Not for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
