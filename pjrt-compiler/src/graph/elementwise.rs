//! Element-wise nodes, written as ordinary arithmetic.

use std::ops;

use smallvec::SmallVec;

use super::builder::Value;
use super::fold;
use super::node::Kind;
use crate::plan::{ExprKind, Function, Op, Scalar};

/// An operand: a value, or a number that takes the other operand's type and dimensions.
pub trait Operand<'g> {
    fn beside(self, other: Value<'g>) -> Value<'g>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn beside(self, _: Value<'g>) -> Value<'g> {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn beside(self, other: Value<'g>) -> Value<'g> {
        other.filled(other.scalar().float_bits(self))
    }
}

impl<'g> Operand<'g> for i64 {
    fn beside(self, other: Value<'g>) -> Value<'g> {
        if other.scalar().is_float() { (self as f64).beside(other) } else { other.filled(self as u64) }
    }
}

impl<'g> Value<'g> {
    /// An array like this one with `bits` everywhere.
    pub fn filled(self, bits: u64) -> Self {
        self.graph.splat(self.scalar(), bits, &self.dims())
    }

    /// An array like this one with `number` everywhere.
    pub fn like(self, number: impl Operand<'g>) -> Self {
        number.beside(self)
    }

    /// Applies an op to operands that are scalars or have one rank. Dimensions of extent 1 are repeated.
    pub fn apply(op: Op, scalar: Scalar, operands: &[Self]) -> Self {
        let mut dims =
            operands.iter().find(|operand| operand.rank() > 0).map(|operand| operand.dims()).unwrap_or_default();
        for operand in operands {
            dims.iter_mut().zip(&operand.node().dims).filter(|pair| *pair.0 == 1).for_each(|(dim, &own)| *dim = own);
        }
        let operands: SmallVec<[Self; 3]> = operands.iter().map(|operand| operand.spread(&dims)).collect();
        fold::simplify(op, scalar, &operands)
            .unwrap_or_else(|| operands[0].graph.add(Kind::Apply(op), &operands, scalar, &dims))
    }

    /// Applies a scalar function to each element of the arguments.
    pub fn call(function: &Function, arguments: &[Self]) -> Vec<Self> {
        let mut values: Vec<Self> = Vec::with_capacity(function.exprs.len());
        let (graph, dims) = (arguments[0].graph, arguments[0].dims());
        for expr in &function.exprs {
            values.push(match &expr.kind {
                ExprKind::Parameter(index) => arguments[*index],
                ExprKind::Constant(bits) => graph.splat(expr.scalar, *bits, &dims),
                ExprKind::Apply(op, operands) => {
                    let operands: Vec<Self> = operands.iter().map(|operand| values[operand.index()]).collect();
                    Self::apply(*op, expr.scalar, &operands)
                }
                _ => unreachable!("a function only applies ops"),
            });
        }
        function.results.iter().map(|result| values[result.index()]).collect()
    }

    pub fn unary(self, op: Op) -> Self {
        Self::apply(op, self.scalar(), &[self])
    }

    pub fn binary(self, op: Op, other: impl Operand<'g>) -> Self {
        let scalar = if op.is_comparison() { Scalar::Pred } else { self.scalar() };
        Self::apply(op, scalar, &[self, other.beside(self)])
    }

    /// Converts between any two types, through their wide types.
    pub fn convert(self, to: Scalar) -> Self {
        let from = self.scalar();
        let step =
            |value: Self, to: Scalar| if value.scalar() == to { value } else { Self::apply(Op::Convert, to, &[value]) };
        if from == to {
            self
        } else if to == Scalar::Pred {
            step(self, from.wide()).ne(0)
        } else if from == Scalar::Pred {
            let zero = self.graph.splat(to.wide(), 0, &self.dims());
            step(self.select(zero.like(1), zero), to)
        } else {
            step(step(step(self, from.wide()), to.wide()), to)
        }
    }

    pub fn bitcast(self, to: Scalar) -> Self {
        if self.scalar() == to { self } else { Self::apply(Op::Bitcast, to, &[self]) }
    }

    /// The bits as an unsigned integer of the same size.
    pub fn bits(self) -> Self {
        self.bitcast(self.scalar().unsigned())
    }

    /// `yes` where this is true, otherwise `no`.
    pub fn select(self, yes: impl Operand<'g>, no: Self) -> Self {
        Self::apply(Op::Select, no.scalar(), &[self, yes.beside(no), no])
    }

    pub fn fma(self, factor: impl Operand<'g>, addend: impl Operand<'g>) -> Self {
        Self::apply(Op::Fma, self.scalar(), &[self, factor.beside(self), addend.beside(self)])
    }

    pub fn gt(self, other: impl Operand<'g>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'g>) -> Self {
        other.beside(self).le(self)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// This float's magnitude with the sign of `sign`.
    pub fn copysign(self, sign: Self) -> Self {
        let sign_bit = 1i64 << (self.scalar().bits() - 1);
        ((self.bits() & !sign_bit) | (sign.bits() & sign_bit)).bitcast(self.scalar())
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        impl<'g> Value<'g> {
            $(pub fn $unary(self) -> Self {
                self.unary(Op::$unary_op)
            })*

            $(pub fn $binary(self, other: impl Operand<'g>) -> Self {
                self.binary(Op::$binary_op, other)
            })*
        }
    };
}

methods! {
    unary: abs Abs, floor Floor, sqrt Sqrt, exp Exp, exp_m1 Expm1, ln Log, ln_1p Log1p, sin Sin, cos Cos;
    binary: max Max, min Min, atan2 Atan2, eq Eq, ne Ne, lt Lt, le Le
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {
        $(impl<'g, T: Operand<'g>> ops::$operator<T> for Value<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Op::$op, other)
            }
        })*
    };
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor,
    Shl shl Shl, Shr shr Shr
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Op::Neg)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.binary(Op::Xor, -1)
    }
}
