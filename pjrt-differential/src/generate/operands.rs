//! Finding the operands of a step, and making them fit.

use pjrt_core::ElementType::{self, S32};
use pjrt_core::Shape;
use pjrt_stablehlo::builder::Tensor;
use pjrt_stablehlo::ir::{BinaryOp, Literal};

use super::data::{self, is_inexact, is_wide_inexact, lacks_nan, whole_limit};
use super::{Generator, Value, pick};
use crate::agreement::Agreement::{self, Bits, Exact, Whole};

impl<'b> Generator<'b> {
    /// A value in scope that is `accepted`, most likely the latest.
    pub(super) fn find(&self, accepted: impl Fn(&Value) -> bool) -> Option<Value<'b>> {
        let mut pool = self.pool.borrow_mut();
        let mut candidates = pool.iter_mut().rev().filter(|(value, _)| accepted(value));
        let (value, taken) = candidates.find(|_| self.random.percent(70))?;
        *taken = true;
        Some(value.clone())
    }

    /// A value with no error in it, of an `accepted` type.
    pub(super) fn operand(&self, accepted: impl Fn(ElementType) -> bool) -> Value<'b> {
        if let Some(found) = self.find(|value| !value.agreement.is_approximate() && accepted(value.element())) {
            return found;
        }
        let element = self.element(accepted);
        match self.find(|value| !value.agreement.is_approximate()) {
            Some(found) => self.converted(&found, element),
            None => {
                let fresh = self.fresh(&data::shape(element, &self.dims()), self.random.percent(50));
                self.pool.borrow_mut().push((fresh.clone(), true));
                fresh
            }
        }
    }

    pub(super) fn any(&self) -> Value<'b> {
        self.operand(|_| true)
    }

    /// A value to go with `model`: of its type, and likely to be whole if it is.
    pub(super) fn beside(&self, model: &Value, dims: &[usize]) -> Value<'b> {
        self.shaped(&data::shape(model.element(), dims), model.is_whole())
    }

    /// A value of this shape with no error in it.
    pub(super) fn shaped(&self, shape: &Shape, whole: bool) -> Value<'b> {
        let (element, dims) = (shape.element(), shape.dims());
        let usable = |value: &Value| !value.agreement.is_approximate();
        let found = match self.random.between(0, 9) {
            0..4 => self.find(|value| usable(value) && value.shape == *shape),
            4 => self.find(|value| usable(value) && value.dims() == dims),
            5 => self.find(usable),
            6 | 7 if !dims.is_empty() => {
                let kept = self.random.positions(self.random.between(0, dims.len() - 1), dims.len());
                let smaller = self.shaped(&data::shape(element, &pick(dims, &kept)), whole);
                Some(self.value(smaller.tensor.broadcast_in_dim(dims, kept), smaller.agreement))
            }
            8 if !dims.is_empty() && data::is_summable(element) => self.iota(shape),
            _ => None,
        };
        found.map_or_else(|| self.fresh(shape, whole), |found| self.resized(&self.converted(&found, element), dims))
    }

    fn iota(&self, shape: &Shape) -> Option<Value<'b>> {
        let dimension = self.random.between(0, shape.rank() - 1);
        let bound = shape.dims()[dimension] as f64;
        let iota = || self.builder.iota(shape.element(), shape.dims(), dimension);
        (bound <= whole_limit(shape.element())).then(|| self.value(iota(), Whole(bound)))
    }

    /// A new parameter or constant.
    pub(super) fn fresh(&self, shape: &Shape, whole: bool) -> Value<'b> {
        if self.random.percent(8) {
            let (element, agreement) = self.contents(&Shape::scalar(shape.element()), whole);
            let splat = Literal::splat(shape.clone(), element.stored_bytes().to_vec()).expect("it is one element");
            return self.value(self.builder.literal(splat), agreement);
        }
        let (contents, agreement) = self.contents(shape, whole);
        self.value(self.data(contents), agreement)
    }

    pub(super) fn data(&self, contents: Literal) -> Tensor<'b> {
        let shape = contents.shape();
        if shape.element_count() <= 64 && self.random.percent(if shape.rank() == 0 { 45 } else { 15 }) {
            return self.builder.literal(contents);
        }
        let parameter = self.builder.parameter(shape.element(), shape.dims());
        self.parameters.borrow_mut().push((parameter, contents));
        parameter
    }

    /// The leading elements under other dimensions, followed by ones if there are too few.
    pub(super) fn resized(&self, x: &Value<'b>, dims: &[usize]) -> Value<'b> {
        if x.dims() == dims {
            return x.clone();
        }
        let (have, want) = (x.shape.element_count(), dims.iter().product::<usize>());
        let flat = x.tensor.reshape([have]);
        let flat =
            if want <= have { flat.slice_in_dim(0, 0..want) } else { flat.pad(1, &[0], &[(want - have) as i64], &[0]) };
        self.value(flat.reshape(dims), if x.is_whole() { Whole(x.agreement.bound().max(1.0)) } else { x.agreement })
    }

    pub(super) fn converted(&self, x: &Value<'b>, element: ElementType) -> Value<'b> {
        if x.element() == element {
            return x.clone();
        }
        // The specification and XLA differ on whether an imaginary number is true.
        if x.element().is_complex() && element == ElementType::Pred {
            return self.value(x.tensor.real().convert(element), Bits);
        }
        let bound = match x.agreement {
            Whole(bound) => bound,
            _ if is_inexact(x.element()) => f64::INFINITY,
            _ => 2f64.powi(x.element().bits() as i32),
        };
        if !is_inexact(element) || (is_wide_inexact(element) && bound <= whole_limit(element)) {
            return self.value(x.tensor.convert(element), Whole(bound));
        }
        let source = if lacks_nan(element) { self.without_nan(x) } else { self.settled(x) };
        self.value(source.tensor.convert(element), Exact)
    }

    /// A value made from `x` that is whole and at most `limit`, which is at least 1. Integers stay as they are.
    pub(super) fn whole(&self, x: &Value<'b>, limit: f64) -> Value<'b> {
        if !is_inexact(x.element()) || (x.is_whole() && x.agreement.bound() <= limit) {
            return x.clone();
        }
        let bound = limit.min(self.random.pick(&[3.0, 9.0, 100.0])).floor();
        let tame = |part: Tensor<'b>| match x.agreement {
            Whole(_) if self.random.percent(50) => part.clamp(-bound, bound),
            Whole(_) => part % (bound + 1.0),
            _ => (part.convert(S32) % (bound + 1.0)).convert(x.element().real()),
        };
        let tensor = match x.element().is_complex() {
            true => tame(x.tensor.real()).binary(BinaryOp::Complex, tame(x.tensor.imag())),
            false => tame(x.tensor),
        };
        self.value(tensor, Whole(bound))
    }

    /// The same numbers with the sign of each zero fixed.
    pub(super) fn settled(&self, x: &Value<'b>) -> Value<'b> {
        if x.is_whole() { self.value(x.tensor + 0, Exact) } else { x.clone() }
    }

    /// A value made from `x` whose every bit is fixed. Of a complex number it keeps the real part.
    pub(super) fn without_nan(&self, x: &Value<'b>) -> Value<'b> {
        let x = self.settled(x);
        let real = if x.element().is_complex() { x.tensor.real() } else { x.tensor };
        self.value(if x.agreement == Bits { real } else { real.eq(real).select(real, 1) }, Bits)
    }

    /// Prepares values whose elements are to be mixed in one array, and gives the agreement of that array.
    pub(super) fn mixed(&self, values: &[Value<'b>]) -> (Vec<Tensor<'b>>, Agreement) {
        if values.iter().all(Value::is_whole) {
            let bound = values.iter().map(|value| value.agreement.bound()).fold(0.0, f64::max);
            return (values.iter().map(|value| value.tensor).collect(), Whole(bound));
        }
        let agreement = if values.iter().all(|value| value.agreement == Bits) { Bits } else { Exact };
        (values.iter().map(|value| self.settled(value).tensor).collect(), agreement)
    }
}
