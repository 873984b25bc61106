//! The steps that are not loop nests over independent elements. None of them is empty, and what they write shares no
//! memory with what they read, other than the old values that a scatter or an accumulating product updates.

use super::{BufferId, Function, Scalar};

/// A dense row-major array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    /// Where it is.
    pub buffer: BufferId,
    /// The type of its elements.
    pub scalar: Scalar,
}

/// `out[batch, m, n] = Σ lhs[batch, m, k] × rhs[batch, k, n]` over `k`, where each index may be several axes.
///
/// A convolution is a product whose `lhs` axes overlap. With [`Target::plain_products`](crate::Target) each list has
/// at most one axis, `out` is dense in the order above, and each operand is a matrix that BLAS takes: one of its two
/// strides is 1 and the other at least that axis's extent. An index with no axis has extent 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// A float type, the same as `rhs`'s. Narrow only with [`Target::narrow_products`](crate::Target).
    ///
    /// With [`Target::paired_products`](crate::Target) it may be `U32`: two `BF16` that are neighbours in the sum,
    /// which is then an `F32` and may lose subnormal numbers.
    ///
    /// With [`Target::widening_products`](crate::Target) either operand may be `BF16`, `F16`, `I8` or `U8` beside an `F32`.
    pub lhs: Array,
    /// See `lhs`.
    pub rhs: Array,
    /// Has the operands' wide type, in which the sum is formed. With
    /// [`Target::product_epilogues`](crate::Target) it may have their narrow type, to which the sum is then rounded.
    pub out: Array,
    /// `[n]` of `F32`, added to each row of an `out` of that type. Only with that option, and never with a batch.
    pub bias: Option<BufferId>,
    /// Whether `out` gets the `Max` of zero and that sum. Only with that option, and never with a batch.
    pub relu: bool,
    /// Whether each whole sum is added to what `out` holds. Only with
    /// [`Target::accumulating_products`](crate::Target), and only for short sums.
    pub accumulates: bool,
    /// The element of `lhs` and of `rhs` at position zero.
    pub offsets: [usize; 2],
    /// An `I64` to add to each offset, if any. Never with plain products.
    pub starts: [Option<BufferId>; 2],
    /// Axes of all three arrays.
    pub batch: Vec<ProductAxis>,
    /// Axes that `rhs` lacks.
    pub m: Vec<ProductAxis>,
    /// Axes that `lhs` lacks.
    pub n: Vec<ProductAxis>,
    /// Axes that `out` lacks.
    pub k: Vec<ProductAxis>,
    /// Whether the program's precision forbids rounding `F32` operands to fewer bits.
    pub full_precision: bool,
}

/// An axis of a [`Product`], with its stride in elements in each array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ProductAxis {
    pub extent: usize,
    pub lhs: i64,
    pub rhs: i64,
    pub out: i64,
}

impl ProductAxis {
    /// The product of the extents.
    pub fn count(axes: &[Self]) -> usize {
        axes.iter().map(|axis| axis.extent).product()
    }
}

/// Runs `state = combine(state…, element…)` along the middle dimension of `[outer, length, inner]` arrays.
///
/// `combine` may be taken as associative, but not as commutative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// One per part of the state.
    pub inputs: Vec<Array>,
    /// The first state: one element per input.
    pub initial: Vec<BufferId>,
    /// Every state, laid out as the inputs; or with `only_last`, the last one, as `[outer, inner]`.
    pub outputs: Vec<BufferId>,
    /// `[outer, length, inner]`.
    pub extents: [usize; 3],
    /// Whether this is a reduction.
    pub only_last: bool,
    /// From the state and an element to the next state.
    pub combine: Function,
}

/// For each of `count` windows: `target = combine(target…, update…)`, in place. Windows may coincide, but they do
/// not overlap otherwise. Backends apply them in order, unless `combine` is commutative and associative but for
/// rounding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// They already hold the old values.
    pub targets: Vec<Array>,
    /// The number of elements in each target.
    pub target_elements: usize,
    /// `[count]`, `I32` or `I64`: the element at which each window starts, or a negative number to skip it.
    pub starts: Array,
    /// One per target: `[count, window…]`.
    pub updates: Vec<BufferId>,
    /// The number of windows.
    pub count: usize,
    /// The extent of each window axis, and its stride in the targets.
    pub window: Vec<(usize, usize)>,
    /// Whether the program promises that no two windows coincide.
    pub unique: bool,
    /// From the old values and the updates to the new values.
    pub combine: Function,
}

/// The positions that put each row of `[rows, length]` arrays in order. Equal elements keep their order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    /// Without a comparator: one `U32` or `U64` array, to be put in ascending order.
    pub keys: Vec<Array>,
    /// Whether `a` goes before `b`, given `a` and `b` of the first key, then of the second, and so on. It may be
    /// inconsistent; the output is a permutation all the same.
    pub comparator: Option<Function>,
    /// `[rows, keep]`, `I32`.
    pub positions: BufferId,
    /// The number of rows.
    pub rows: usize,
    /// The length of a row, at most `i32::MAX`.
    pub length: usize,
    /// How many positions are wanted, from the start.
    pub keep: usize,
}

/// The forward Fourier transform along the middle dimension of `[outer, length, inner]`. Only with
/// [`Target::fourier_steps`](crate::Target).
///
/// One side may be real, if `length` is even. The other then has only `length / 2 + 1` rows, which the rest mirror.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fourier {
    /// The real parts, and the imaginary parts if there are any.
    pub inputs: Vec<BufferId>,
    /// Likewise.
    pub outputs: Vec<BufferId>,
    /// `[length, 2]`: the parts of `exp(-2πi × k / length)`. All the arrays have its type, `F32` or `F64`.
    pub roots: Array,
    /// `[outer, length, inner]`, with a `length` that it [takes](Self::takes).
    pub extents: [usize; 3],
}

impl Fourier {
    /// Whether `length` has no prime factor over 7.
    pub fn takes(mut length: usize) -> bool {
        while let Some(prime) = [2, 3, 5, 7].into_iter().find(|&prime| length > 1 && length.is_multiple_of(prime)) {
            length /= prime;
        }
        length == 1
    }

    /// Whether the input or the output is real.
    pub fn has_real_side(&self) -> bool {
        self.inputs.len() != self.outputs.len()
    }
}
