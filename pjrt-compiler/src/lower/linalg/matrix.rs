//! Tensors as batches of matrices, `[batch, rows, columns]`. Positions are `I32` scalars.

use crate::graph::{Coordinate, IndexMap, ProductOptions, Value};
use crate::lower::tensor::Tensor;
use crate::plan::{Op, Scalar};

impl<'g> Tensor<'g> {
    pub(super) fn extents(self) -> [usize; 3] {
        self.dims()[..].try_into().expect("a batch of matrices")
    }

    pub(super) fn position(self, position: usize) -> Value<'g> {
        self.re.graph.splat(Scalar::I32, position as u64, &[])
    }

    /// The row of each element.
    pub(super) fn rows(self) -> Value<'g> {
        self.re.graph.iota(Scalar::I32, &self.dims(), 1)
    }

    /// The column of each element.
    pub(super) fn columns(self) -> Value<'g> {
        self.re.graph.iota(Scalar::I32, &self.dims(), 2)
    }

    pub(super) fn zeros(self) -> Self {
        self.map(|part| part.filled(0))
    }

    pub(super) fn identity(self) -> Self {
        self.zeros().except(self.rows().eq(self.columns()), Self::of(self.re.like(1), None))
    }

    pub(super) fn transposed(self) -> Self {
        self.map(|part| part.transpose(&[0, 2, 1]))
    }

    pub(super) fn transposed_if(self, condition: bool) -> Self {
        if condition { self.transposed() } else { self }
    }

    pub(super) fn adjoint(self) -> Self {
        self.conj().transposed()
    }

    /// The real parts of the diagonal, as a column.
    pub(super) fn diagonal(self) -> Value<'g> {
        let [batch, order, _] = self.extents();
        self.re.view(&[batch, order, 1], [0, 1, 1].into_iter().map(Coordinate::axis).collect())
    }

    pub(super) fn block(self, [row, column]: [Value<'g>; 2], [rows, columns]: [usize; 2]) -> Self {
        let dims = [self.extents()[0], rows, columns];
        self.map(|part| part.view_at(&dims, IndexMap::identity(3), &[(1, row), (2, column)]))
    }

    pub(super) fn with_block(self, [row, column]: [Value<'g>; 2], block: Self) -> Self {
        let write = |part: Value<'g>, piece| part.update(piece, IndexMap::identity(3), &[(1, row), (2, column)]);
        Self::of(write(self.re, block.re), self.im.map(|im| write(im, block.imag())))
    }

    pub(super) fn times(self, other: Self) -> Self {
        let options = ProductOptions { full_precision: true, as_kernel: false };
        self.bilinear(other, |lhs, rhs| lhs.with_unit(2).product(rhs.transpose(&[0, 2, 1]).with_unit(1), 3, options))
    }
}

/// Combines all elements of each matrix, giving `[batch, 1, 1]`.
pub fn over_matrix(elements: Value<'_>, op: Op) -> Value<'_> {
    elements.reduce(op, 1).reshape(&[elements.dims()[0], 1, 1])
}

/// Per matrix, a power of two near its largest magnitude. Dividing by it is exact, and makes squares safe.
pub fn magnitude(a: Tensor<'_>) -> Value<'_> {
    let largest = over_matrix(a.largest_part(), Op::Max);
    let exponent = largest.bits() & largest.like(f64::INFINITY).bits();
    exponent.eq(0).select(1, exponent.bitcast(largest.scalar()))
}
