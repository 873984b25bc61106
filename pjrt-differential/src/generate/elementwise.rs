//! Steps that treat each element alone.

use pjrt_core::ElementKind::{Boolean, Float, Signed, Unsigned};
use pjrt_core::ElementType::{self, F32, F64, Pred};
use pjrt_stablehlo::ir::{BinaryOp, Direction, UnaryOp};

use super::data::{self, is_inexact, is_summable, lacks_nan, whole_limit};
use super::{Generator, Value};
use crate::agreement::Agreement::{Bits, Epsilons, Exact, Ulps, Whole};

impl<'b> Generator<'b> {
    /// Sums and products that do not round, so that they can be chained and fused in any way.
    pub(super) fn arithmetic(&self) -> Option<Vec<Value<'b>>> {
        let x = self.operand(is_summable);
        let y = self.shaped(&x.shape, true);
        let op = self.random.pick(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Subtract, BinaryOp::Multiply]);
        let half = whole_limit(x.element()) / 2.0;
        let [x, y] = [x, y].map(|value| self.whole(&value, if op == BinaryOp::Multiply { half.sqrt() } else { half }));
        let (a, b, terms) =
            (x.agreement.bound(), y.agreement.bound(), if x.element().is_complex() { 2.0 } else { 1.0 });
        let (x, y) = if self.random.percent(50) { (x, y) } else { (y, x) };
        self.one(x.tensor.binary(op, y.tensor), Whole(if op == BinaryOp::Multiply { terms * a * b } else { a + b }))
    }

    /// Ops that have one right answer for any operands.
    pub(super) fn exact_binary(&self) -> Option<Vec<Value<'b>>> {
        use BinaryOp::*;
        let x = self.settled(&self.any());
        let y = self.settled(&self.shaped(&x.shape, false));
        let op = self.random.pick(match x.element().kind() {
            Boolean => &[And, Or, Xor, Add, Multiply, Maximum, Minimum][..],
            Signed | Unsigned => &[
                And,
                Or,
                Xor,
                Divide,
                Remainder,
                Maximum,
                Minimum,
                Power,
                ShiftLeft,
                ShiftRightArithmetic,
                ShiftRightLogical,
            ],
            Float if lacks_nan(x.element()) => &[Add, Subtract, Multiply, Maximum, Minimum],
            Float if x.element().bits() == 8 => &[Add, Subtract, Multiply, Divide, Maximum, Minimum],
            Float => &[Add, Subtract, Multiply, Divide, Maximum, Minimum, Remainder, NextAfter],
            _ => &[Add, Subtract],
        });
        let result = x.tensor.binary(op, y.tensor);
        // A backend may fuse a product into a sum, and so round it less often.
        self.one(result, if op == Multiply { Ulps(0) } else { Exact })
    }

    pub(super) fn exact_unary(&self) -> Option<Vec<Value<'b>>> {
        use UnaryOp::*;
        let x = self.any();
        let op = self.random.pick(match x.element().kind() {
            Boolean => &[Not][..],
            Signed => &[Abs, Negate, Sign, Not, Popcnt, CountLeadingZeros],
            Unsigned => &[Negate, Not, Popcnt, CountLeadingZeros],
            Float if lacks_nan(x.element()) => &[Abs, Negate, Floor, Ceil, Sign],
            Float => &[Abs, Negate, Floor, Ceil, Sign, RoundNearestAfz, RoundNearestEven, IsFinite, Sqrt],
            _ => &[Negate, Conj],
        });
        if x.is_whole() && op != Sqrt {
            return self.one(x.tensor.unary(op), x.agreement);
        }
        let x = self.settled(&x);
        if matches!(x.element(), F32 | F64) && self.random.percent(15) {
            let (exponent, mantissa) = (self.random.between(2, 11) as u32, self.random.between(1, 24) as u32);
            return self.one(x.tensor.reduce_precision(exponent, mantissa), Exact);
        }
        if matches!(x.element(), F32 | F64) && self.random.percent(15) {
            let [y, z] = [(); 2].map(|()| self.settled(&self.shaped(&x.shape, false)).tensor);
            return self.one(x.tensor.mul_add(y, z), Exact);
        }
        self.one(x.tensor.unary(op), Exact)
    }

    pub(super) fn elementary(&self) -> Option<Vec<Value<'b>>> {
        use UnaryOp::*;
        let x = self.operand(|element| is_inexact(element) && !lacks_nan(element));
        if x.element().is_complex() {
            let op = self.random.pick(&[Abs, Exponential, Sqrt, Sine, Cosine, Tanh]);
            return self.one(self.settled(&self.whole(&x, 3.0)).tensor.unary(op), Epsilons(4.0));
        }
        // The evaluator's own `f64` results may be one unit off.
        let (x, agreement) = (self.settled(&x), Ulps(if x.element() == F64 { 4 } else { 3 }));
        if self.random.percent(15) {
            let y = self.settled(&self.shaped(&x.shape, false));
            return self
                .one(x.tensor.binary(self.random.pick(&[BinaryOp::Power, BinaryOp::Atan2]), y.tensor), agreement);
        }
        let op = self.random.pick(&[
            Cbrt,
            Cosine,
            Exp2,
            Exponential,
            ExponentialMinusOne,
            Log,
            Log2,
            LogPlusOne,
            Logistic,
            Rsqrt,
            Sine,
            Tan,
            Tanh,
            Erf,
            Erfc,
            Acos,
            Acosh,
            Asin,
            Asinh,
            Atan,
            Atanh,
            Cosh,
            Sinh,
        ]);
        self.one(x.tensor.unary(op), agreement)
    }

    pub(super) fn comparison(&self) -> Option<Vec<Value<'b>>> {
        self.one(self.compared(&self.any()).tensor, Bits)
    }

    fn compared(&self, x: &Value<'b>) -> Value<'b> {
        let y = self.beside(x, x.dims());
        let direction = self.random.pick(&Direction::ALL[..if x.element().is_complex() { 2 } else { 6 }]);
        let result = match x.element().is_float() && self.random.percent(20) {
            true => self.without_nan(x).tensor.compare_total_order(direction, self.without_nan(&y).tensor),
            false => x.tensor.compare(direction, y.tensor),
        };
        self.value(result, Bits)
    }

    pub(super) fn selection(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let other = || self.beside(&x, if self.random.percent(30) { &[] } else { x.dims() });
        if !x.element().is_complex() && self.random.percent(30) {
            let (parts, agreement) = self.mixed(&[x.clone(), other(), other()]);
            return self.one(parts[0].clamp(parts[1], parts[2]), agreement.after_choosing());
        }
        let predicate =
            if self.random.percent(50) { self.compared(&x) } else { self.shaped(&data::shape(Pred, x.dims()), false) };
        let (parts, agreement) = self.mixed(&[x.clone(), other()]);
        self.one(predicate.tensor.select(parts[0], parts[1]), agreement)
    }

    pub(super) fn conversion(&self) -> Option<Vec<Value<'b>>> {
        let element = if self.random.percent(50) { data::element(&self.random) } else { self.element(|_| true) };
        Some(vec![self.converted(&self.any(), element)])
    }

    /// Only to integers, because other bits might spell an unusual NaN.
    pub(super) fn bitcast(&self) -> Option<Vec<Value<'b>>> {
        let x = self.without_nan(&self.operand(|element| element != Pred && element.bits().is_power_of_two()));
        let element =
            std::iter::repeat_with(|| self.random.pick(ElementType::ALL)).find(|element| element.is_integer())?;
        let (from, to) = (x.element().bits(), element.bits());
        self.affordable(&[x.dims(), &[from / to]].concat())?;
        let x = if to > from { self.resized(&x, &[x.shape.element_count() * from / to, to / from]) } else { x };
        self.one(x.tensor.bitcast(element), Bits)
    }

    pub(super) fn complex_parts(&self) -> Option<Vec<Value<'b>>> {
        let x = self.operand(|element| matches!(element.real(), F32 | F64));
        if x.element().is_complex() {
            return self.one(x.tensor.unary(self.random.pick(&[UnaryOp::Real, UnaryOp::Imag])), x.agreement);
        }
        let (parts, agreement) = self.mixed(&[self.beside(&x, x.dims()), x]);
        self.one(parts[0].binary(BinaryOp::Complex, parts[1]), agreement)
    }
}
