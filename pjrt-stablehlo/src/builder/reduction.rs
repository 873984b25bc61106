//! Ops that combine or order elements. Each closure is called once, on scalars, to build the op's region.

use pjrt_core::ElementType;

use super::{Axis, Builder, Tensor};
use crate::ir::{Direction, IndexDimensions, OpKind, Region, Type, WindowDimension};
use crate::number::{FloatFormat, Specials};

fn scalar_types(tensors: &[Tensor<'_>]) -> Vec<Type> {
    tensors.iter().map(|tensor| tensor.scalar_type()).collect()
}

impl Builder {
    /// Folds `dimensions` of all inputs together. `combine` takes one running value and one element per input.
    #[track_caller]
    pub fn reduce<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        initial: &[Tensor<'b>],
        dimensions: impl AsRef<[usize]>,
        combine: impl FnOnce(&[Tensor<'b>], &[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let kind = OpKind::Reduce { dimensions: dimensions.as_ref().to_vec() };
        self.emit_many(kind, &[inputs, initial].concat(), vec![self.combiner(inputs, combine)], &[], inputs.len())
    }

    /// As [`reduce`](Self::reduce), over each position of a window.
    #[track_caller]
    pub fn reduce_window<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        initial: &[Tensor<'b>],
        window: &[WindowDimension],
        combine: impl FnOnce(&[Tensor<'b>], &[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let kind = OpKind::ReduceWindow { window: window.to_vec() };
        self.emit_many(kind, &[inputs, initial].concat(), vec![self.combiner(inputs, combine)], &[], inputs.len())
    }

    /// The general `scatter`. `combine` takes the old elements and the updates. A window that is partly or wholly
    /// out of range is dropped whole.
    #[track_caller]
    pub fn scatter<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        indices: Tensor<'b>,
        updates: &[Tensor<'b>],
        dimensions: IndexDimensions,
        combine: impl FnOnce(&[Tensor<'b>], &[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let kind =
            OpKind::Scatter { dimensions: Box::new(dimensions), indices_are_sorted: false, unique_indices: false };
        let operands = [inputs, &[indices], updates].concat();
        self.emit_many(kind, &operands, vec![self.combiner(inputs, combine)], &[], inputs.len())
    }

    /// Sorts all inputs together, stably. `precedes` takes the elements at two positions, one per input.
    #[track_caller]
    pub fn sort<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        dimension: usize,
        precedes: impl FnOnce(&[Tensor<'b>], &[Tensor<'b>]) -> Tensor<'b>,
    ) -> Vec<Tensor<'b>> {
        let types: Vec<Type> = inputs.iter().flat_map(|input| [input.scalar_type(), input.scalar_type()]).collect();
        let comparator = self.region(&types, |pairs| {
            let (left, right): (Vec<_>, Vec<_>) = pairs.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
            vec![precedes(&left, &right)]
        });
        self.emit_many(OpKind::Sort { dimension, is_stable: true }, inputs, vec![comparator], &[], inputs.len())
    }

    /// Applies a function of scalars, one per input, at every position.
    #[track_caller]
    pub fn map<'b>(&'b self, inputs: &[Tensor<'b>], function: impl FnOnce(&[Tensor<'b>]) -> Tensor<'b>) -> Tensor<'b> {
        let body = self.region(&scalar_types(inputs), |elements| vec![function(elements)]);
        self.emit_many(OpKind::Map, inputs, vec![body], &[], 1)[0]
    }

    #[track_caller]
    fn combiner<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        combine: impl FnOnce(&[Tensor<'b>], &[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Region {
        let types = [scalar_types(inputs), scalar_types(inputs)].concat();
        self.region(&types, |values| combine(&values[..inputs.len()], &values[inputs.len()..]))
    }
}

impl<'b> Tensor<'b> {
    /// The sum over `dimensions`, which are removed.
    #[track_caller]
    pub fn sum<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.fold(0.0, &self.axes("sum", dimensions.as_ref()), |a, b| a + b)
    }

    /// The product over `dimensions`, which are removed.
    #[track_caller]
    pub fn product<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.fold(1.0, &self.axes("product", dimensions.as_ref()), |a, b| a * b)
    }

    /// The largest element over `dimensions`, which are removed.
    #[track_caller]
    pub fn max<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.fold(self.extremes().0, &self.axes("max", dimensions.as_ref()), Self::maximum)
    }

    /// The smallest element over `dimensions`, which are removed.
    #[track_caller]
    pub fn min<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.fold(self.extremes().1, &self.axes("min", dimensions.as_ref()), Self::minimum)
    }

    /// The average over `dimensions`, which are removed.
    #[track_caller]
    pub fn mean<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        let dimensions = self.axes("mean", dimensions.as_ref());
        let dims = self.dims();
        let count: f64 = dimensions.iter().flat_map(|&d| dims.get(d)).map(|&size| size as f64).product();
        self.sum(dimensions) / count
    }

    /// As [`sum`](Self::sum), but `dimensions` stay, with a size of 1.
    #[track_caller]
    pub fn sum_keepdims<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.sum(dimensions.as_ref()).reshape(self.dims_kept(dimensions.as_ref()))
    }

    /// As [`product`](Self::product), but `dimensions` stay, with a size of 1.
    #[track_caller]
    pub fn product_keepdims<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.product(dimensions.as_ref()).reshape(self.dims_kept(dimensions.as_ref()))
    }

    /// As [`max`](Self::max), but `dimensions` stay, with a size of 1.
    #[track_caller]
    pub fn max_keepdims<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.max(dimensions.as_ref()).reshape(self.dims_kept(dimensions.as_ref()))
    }

    /// As [`min`](Self::min), but `dimensions` stay, with a size of 1.
    #[track_caller]
    pub fn min_keepdims<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.min(dimensions.as_ref()).reshape(self.dims_kept(dimensions.as_ref()))
    }

    /// As [`mean`](Self::mean), but `dimensions` stay, with a size of 1.
    #[track_caller]
    pub fn mean_keepdims<A: Axis>(self, dimensions: impl AsRef<[A]>) -> Self {
        self.mean(dimensions.as_ref()).reshape(self.dims_kept(dimensions.as_ref()))
    }

    /// The position of the first largest element along `dimension`, as an `i32`. NaN counts as largest.
    #[track_caller]
    pub fn argmax(self, dimension: impl Axis) -> Self {
        let dimension = self.axis("argmax", dimension);
        let builder = self.builder;
        let positions = builder.iota(ElementType::S32, self.dims(), dimension);
        let initial = [builder.full(self.element(), [], self.extremes().0), builder.scalar(i32::MAX)];
        builder.reduce(&[self, positions], &initial, [dimension], |best, next| {
            let (best_is_nan, next_is_nan) = (best[0].ne(best[0]), next[0].ne(next[0]));
            let tied = best[0].eq(next[0]) | (best_is_nan & next_is_nan);
            let stays = tied.select(best[1].lt(next[1]), best[0].gt(next[0]) | best_is_nan);
            vec![stays.select(best[0], next[0]), stays.select(best[1], next[1])]
        })[1]
    }

    /// Exponentials that sum to one along `dimension`, computed without overflow.
    #[track_caller]
    pub fn softmax(self, dimension: impl Axis) -> Self {
        let dimension = self.axis("softmax", dimension);
        let weights = (self - self.max([dimension]).expand_dims(dimension)).exp();
        weights / weights.sum([dimension]).expand_dims(dimension)
    }

    /// The logarithm of [`softmax`](Self::softmax), computed without underflow.
    #[track_caller]
    pub fn log_softmax(self, dimension: impl Axis) -> Self {
        let dimension = self.axis("log_softmax", dimension);
        let shifted = self - self.max([dimension]).expand_dims(dimension);
        shifted - shifted.exp().sum([dimension]).log().expand_dims(dimension)
    }

    /// The elements in ascending total order along `dimension`.
    #[track_caller]
    pub fn sorted(self, dimension: impl Axis) -> Self {
        let dimension = self.axis("sorted", dimension);
        self.builder.sort(&[self], dimension, |a, b| a[0].compare_total_order(Direction::Lt, b[0]))[0]
    }

    /// The `k` largest elements along the last dimension, descending, and their positions as `i32`.
    #[track_caller]
    pub fn top_k(self, k: usize) -> (Self, Self) {
        let mut dims = self.dims();
        dims.pop();
        dims.push(k);
        let wanted = self.builder.tensor_type("top_k", self.element(), &dims);
        let results = self.builder.emit_many(OpKind::TopK, &[self], Vec::new(), &[wanted], 2);
        (results[0], results[1])
    }

    /// Adds each element of `source` at the position that `select` prefers in its window, as in the gradient of pooling.
    /// `select` says whether to keep its first argument, and `combine` does the adding.
    #[track_caller]
    pub fn select_and_scatter(
        self,
        source: Self,
        initial: Self,
        window: &[WindowDimension],
        select: impl FnOnce(Self, Self) -> Self,
        combine: impl FnOnce(Self, Self) -> Self,
    ) -> Self {
        let select = self.builder.combiner(&[self], |a, b| vec![select(a[0], b[0])]);
        let combine = self.builder.combiner(&[self], |a, b| vec![combine(a[0], b[0])]);
        let kind = OpKind::SelectAndScatter { window: window.to_vec() };
        self.builder.emit_many(kind, &[self, source, initial], vec![select, combine], &[], 1)[0]
    }

    #[track_caller]
    fn fold(self, initial: f64, dimensions: &[usize], combine: fn(Self, Self) -> Self) -> Self {
        let initial = self.builder.full(self.element(), [], initial);
        self.builder.reduce(&[self], &[initial], dimensions, |a, b| vec![combine(a[0], b[0])])[0]
    }

    /// Its dimensions, with a size of 1 for each that is `reduced`.
    #[track_caller]
    fn dims_kept(self, reduced: &[impl Axis]) -> Vec<usize> {
        let reduced = self.axes("keepdims", reduced);
        self.dims().into_iter().enumerate().map(|(d, size)| if reduced.contains(&d) { 1 } else { size }).collect()
    }

    /// Numbers that convert to the lowest and the highest value of the element type.
    fn extremes(self) -> (f64, f64) {
        match FloatFormat::of(self.element()) {
            Some(format) if format.specials != Specials::Ieee => {
                let highest = format.decode(format.max_finite_bits());
                (if format.signed { -highest } else { format.decode(0) }, highest)
            }
            _ if self.element() == ElementType::Pred => (0.0, 1.0),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        }
    }
}
