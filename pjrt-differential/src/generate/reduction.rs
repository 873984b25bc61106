//! Steps that combine or order elements. The order of a reduction is open, so none of them depends on it.

use pjrt_core::ElementKind::{Boolean, Complex, Float, Signed, Unsigned};
use pjrt_core::ElementType::{self, S32};
use pjrt_stablehlo::builder::Tensor;
use pjrt_stablehlo::ir::BinaryOp::{self, Add, And, Maximum, Minimum, Multiply, Or, Subtract, Xor};
use pjrt_stablehlo::ir::{Direction, WindowDimension};

use super::data::{self, is_summable, is_wide_inexact, whole_limit};
use super::{Generator, Value, others, pick};
use crate::agreement::Agreement::{self, Bits, Whole};

/// An input, its initial value, the op that combines them, and the agreement of the result.
type Fold<'b> = (Tensor<'b>, Tensor<'b>, BinaryOp, Agreement);

impl<'b> Generator<'b> {
    /// An associative and commutative op.
    pub(super) fn combiner(&self, element: ElementType) -> Option<BinaryOp> {
        Some(self.random.pick(match element.kind() {
            Boolean => &[And, Or, Xor][..],
            Signed | Unsigned => &[Add, Add, Add, Multiply, Maximum, Minimum, And, Or, Xor],
            Float if is_wide_inexact(element) => &[Add, Add, Add, Maximum, Minimum],
            Float => &[Maximum, Minimum],
            Complex => &[Add],
            _ => return None,
        }))
    }

    /// A value made from `x` of which any `count` elements have an exact sum.
    pub(super) fn summands(&self, x: &Value<'b>, count: usize) -> Option<Value<'b>> {
        let limit = whole_limit(x.element()) / count.max(1) as f64;
        (limit >= 1.0).then(|| self.whole(x, limit))
    }

    /// The initial value may be used any number of times, so using it twice must change nothing.
    fn fold(&self, x: &Value<'b>, count: usize) -> Option<Fold<'b>> {
        let op = self.combiner(x.element())?;
        let constant = |value: f64| self.builder.full(x.element(), [], value);
        Some(match op {
            Add => {
                let x = self.summands(x, count)?;
                (x.tensor, constant(0.0), op, Whole(x.agreement.bound() * count as f64))
            }
            Multiply => (x.tensor, constant(1.0), op, Bits),
            Xor => (x.tensor, constant(0.0), op, Bits),
            Maximum | Minimum if (count > 0 && is_wide_inexact(x.element())) && self.random.percent(70) => {
                let extreme = if op == Maximum { f64::NEG_INFINITY } else { f64::INFINITY };
                (self.settled(x).tensor, constant(extreme), op, Agreement::Exact)
            }
            _ => {
                let (parts, agreement) = self.mixed(&[x.clone(), self.beside(x, &[])]);
                (parts[0], parts[1], op, agreement.after_choosing())
            }
        })
    }

    /// One input, or now and then two.
    fn folds(&self, x: &Value<'b>, count: usize) -> Option<Vec<Fold<'b>>> {
        let second = self.random.percent(12).then(|| self.shaped(&data::shape(self.element(|_| true), x.dims()), true));
        [x].into_iter().chain(&second).map(|input| self.fold(input, count)).collect()
    }

    fn reduced(&self, x: &Value<'b>, dimensions: &[usize]) -> Option<Vec<Value<'b>>> {
        let folds = self.folds(x, pick(x.dims(), dimensions).iter().product())?;
        let (inputs, initial): (Vec<_>, Vec<_>) = folds.iter().map(|fold| (fold.0, fold.1)).unzip();
        let results = self.builder.reduce(&inputs, &initial, dimensions, |a, b| self.combine(&folds, a, b));
        Some(results.into_iter().zip(&folds).map(|(result, fold)| self.value(result, fold.3)).collect())
    }

    fn combine(&self, folds: &[Fold<'b>], a: &[Tensor<'b>], b: &[Tensor<'b>]) -> Vec<Tensor<'b>> {
        let (a, b) = if self.random.percent(85) { (a, b) } else { (b, a) };
        folds.iter().enumerate().map(|(i, fold)| a[i].binary(fold.2, b[i])).collect()
    }

    pub(super) fn reduce(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let rank = x.shape.rank();
        if rank > 0 && !x.element().is_complex() && self.random.percent(15) {
            return self.one(x.tensor.argmax(self.random.between(0, rank - 1)), Bits);
        }
        let count = if self.random.percent(50) { rank.min(1) } else { self.random.between(0, rank) };
        self.reduced(&x, &self.random.permutation(rank)[..count])
    }

    /// A reduction that is combined with its own input again, as in softmax and layer norm.
    pub(super) fn reduce_and_spread(&self) -> Option<Vec<Value<'b>>> {
        let x = self.operand(is_summable);
        let (rank, half) = (x.shape.rank(), whole_limit(x.element()) / 2.0);
        let dimensions = if self.random.percent(60) { vec![rank.checked_sub(1)?] } else { self.random.subset(rank) };
        let mut x = self.whole(&x, half);
        for _ in 0..self.random.between(1, 2) {
            let total = self.whole(&self.reduced(&x, &dimensions)?[0], half / 2.0);
            let (own, spread) =
                (self.whole(&x, half / 2.0), total.tensor.broadcast_in_dim(x.dims(), others(rank, &dimensions)));
            x = self.value(own.tensor.binary(Subtract, spread), Whole(own.agreement.bound() + total.agreement.bound()));
        }
        Some(vec![x])
    }

    /// A window along a dimension of `size`, and how many positions it takes.
    pub(super) fn window(&self, size: usize, dilated: bool) -> (WindowDimension, usize) {
        let random = &self.random;
        let edge = || random.pick(&[0, 0, 0, 0, 1, 1, 2, if dilated && size > 2 { -1 } else { 0 }]);
        let dilation = || if dilated { random.pick(&[1, 1, 1, 1, 1, 2, 3]) } else { 1 };
        let mut window =
            WindowDimension::new(random.between(1, 3), random.pick(&[1, 1, 1, 2, 2, 3])).padded(edge(), edge());
        (window.base_dilation, window.window_dilation) = (dilation(), dilation());
        let padded = (size.saturating_sub(1) * window.base_dilation + size.min(1)) as i64
            + window.padding_low
            + window.padding_high;
        let room = usize::try_from(padded - ((window.size - 1) * window.window_dilation + 1) as i64);
        (window, room.map_or(0, |room| room / window.stride + 1))
    }

    fn windows_over(&self, dims: &[usize], dilated: bool) -> (Vec<WindowDimension>, Vec<usize>) {
        let moving = self.random.positions(self.random.between(1, 2).min(dims.len()), dims.len());
        let window = |(d, &size): (usize, &usize)| match moving.contains(&d) {
            true => self.window(size, dilated),
            false => (WindowDimension::new(1, 1), size),
        };
        dims.iter().enumerate().map(window).unzip()
    }

    pub(super) fn reduce_window(&self) -> Option<Vec<Value<'b>>> {
        let x = self.any();
        let (mut window, dims) = self.windows_over(x.dims(), true);
        self.affordable(&dims)?;
        let d = self.random.between(0, x.shape.rank().checked_sub(1)?);
        let length = x.dims()[d];
        if length > 0 && length * x.shape.element_count() <= 30 * self.budget && self.random.percent(35) {
            // A running total, from either end.
            let (low, high) = self.random.pick(&[(length as i64 - 1, 0), (0, length as i64 - 1)]);
            window.fill(WindowDimension::new(1, 1));
            window[d] = WindowDimension::new(length, 1).padded(low, high);
        }
        let folds = self.folds(&x, window.iter().map(|dimension| dimension.size).product())?;
        let (inputs, initial): (Vec<_>, Vec<_>) = folds.iter().map(|fold| (fold.0, fold.1)).unzip();
        let results = self.builder.reduce_window(&inputs, &initial, &window, |a, b| self.combine(&folds, a, b));
        Some(results.into_iter().zip(&folds).map(|(result, fold)| self.value(result, fold.3)).collect())
    }

    pub(super) fn select_and_scatter(&self) -> Option<Vec<Value<'b>>> {
        let x = self.operand(|element| is_summable(element) && !element.is_complex());
        let (window, dims) = self.windows_over(x.dims(), false);
        self.affordable(&dims)?;
        let taps = window.iter().map(|dimension| dimension.size).product();
        let (x, source) = (self.whole(&x, 100.0), self.summands(&self.beside(&x, &dims), taps)?);
        let (zero, direction) =
            (self.builder.full(x.element(), [], 0.0), self.random.pick(&[Direction::Ge, Direction::Le]));
        let result =
            x.tensor.select_and_scatter(source.tensor, zero, &window, |a, b| a.compare(direction, b), |a, b| a + b);
        self.one(result, Whole(source.agreement.bound() * taps as f64))
    }

    /// `sort`, by one key or two, and `top_k`.
    pub(super) fn ordering(&self) -> Option<Vec<Value<'b>>> {
        let x = self.operand(|element| !element.is_complex());
        let last = x.shape.rank().checked_sub(1)?;
        let is_total = x.element().is_float() && !x.is_whole();
        if self.random.percent(25) {
            let x = self.without_nan(&x);
            let (values, positions) = x.tensor.top_k(self.part_of(x.dims())[last]);
            return Some(vec![self.value(values, Bits), self.value(positions, Bits)]);
        }
        let mut inputs = vec![if is_total { self.without_nan(&x) } else { x.clone() }];
        for element in [S32, self.element(|_| true)].into_iter().take(self.random.between(0, 2)) {
            inputs.push(self.shaped(&data::shape(element, x.dims()), true));
        }
        let (direction, two_keys) =
            (self.random.pick(&[Direction::Lt, Direction::Gt]), inputs.len() > 1 && self.random.percent(40));
        let compare = |a: Tensor<'b>, direction, b| {
            if is_total { a.compare_total_order(direction, b) } else { a.compare(direction, b) }
        };
        let tensors: Vec<Tensor> = inputs.iter().map(|input| input.tensor).collect();
        let results = self.builder.sort(&tensors, self.random.between(0, last), |a, b| match two_keys {
            true => compare(a[0], direction, b[0]) | (compare(a[0], Direction::Eq, b[0]) & a[1].lt(b[1])),
            false => compare(a[0], direction, b[0]),
        });
        Some(results.into_iter().zip(inputs).map(|(result, input)| self.value(result, input.agreement)).collect())
    }
}
