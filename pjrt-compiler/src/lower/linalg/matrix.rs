//! Tensors as batches of matrices, `[batch, rows, columns]`. Positions are `I32` scalars.

use pjrt_core::ElementType;

use crate::graph::{Coordinate, IndexMap, MatmulOptions, Value};
use crate::lower::tensor::Tensor;
use crate::plan::{Op, Scalar};

impl<'g> Tensor<'g> {
    pub(super) fn integers(values: Value<'g>) -> Self {
        Self::real(ElementType::S32, values)
    }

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

    /// Whether each element is in the other triangle. There may be any number of batch dimensions.
    pub(super) fn is_outside_triangle(self, lower: bool) -> Value<'g> {
        let dims = self.dims();
        let rows = self.re.graph.iota(Scalar::I32, &dims, dims.len() - 2);
        let columns = self.re.graph.iota(Scalar::I32, &dims, dims.len() - 1);
        if lower { rows.lt(columns) } else { rows.gt(columns) }
    }

    /// `|re| + |im|`, by which LAPACK chooses pivots.
    pub(super) fn sum_of_parts(self) -> Value<'g> {
        self.im.map_or(self.re.abs(), |im| self.re.abs() + im.abs())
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

    /// As a column.
    pub(super) fn diagonal(self) -> Self {
        let [batch, rows, columns] = self.extents();
        let map: IndexMap = [0, 1, 1].into_iter().map(Coordinate::axis).collect();
        self.map(|part| part.view(&[batch, rows.min(columns), 1], map.clone()))
    }

    pub(super) fn row(self, row: Value<'g>) -> Self {
        self.block([row, self.position(0)], [1, self.extents()[2]])
    }

    /// The rows (`dimension` 1) or columns (2) at `positions`.
    pub(super) fn take(self, dimension: usize, positions: Value<'g>) -> Self {
        let mut dims = self.dims();
        dims[dimension] = positions.dims()[dimension];
        let mut map = IndexMap::identity(3);
        map.0[dimension] = Coordinate::default();
        self.map(|part| part.view_at(&dims, map.clone(), &[(dimension, positions)]))
    }

    pub(super) fn block(self, [row, column]: [Value<'g>; 2], [rows, columns]: [usize; 2]) -> Self {
        let dims = [self.extents()[0], rows, columns];
        self.map(|part| part.view_at(&dims, IndexMap::identity(3), &[(1, row), (2, column)]))
    }

    pub(super) fn with_block(self, [row, column]: [Value<'g>; 2], block: Self) -> Self {
        let write = |part: Value<'g>, piece| part.update(piece, IndexMap::identity(3), &[(1, row), (2, column)]);
        Self { re: write(self.re, block.re), im: self.im.map(|im| write(im, block.imag())), ..self }
    }

    pub(super) fn times(self, other: Self) -> Self {
        let options = MatmulOptions { full_precision: true, as_kernel: false };
        self.bilinear(other, |lhs, rhs| lhs.with_unit(2).matmul(rhs.transpose(&[0, 2, 1]).with_unit(1), 3, options))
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

/// LAPACK's `info`: the first row of a column, counted from 1, in which `condition` holds, or else 0.
pub fn first_where(condition: Value<'_>) -> Tensor<'_> {
    let dims = condition.dims();
    let rows = condition.graph.iota(Scalar::I32, &dims, 1);
    let first = over_matrix(condition.select(rows, rows.like(dims[1] as i64)), Op::Min);
    Tensor::integers(first.eq(dims[1] as i64).select(0, first + 1))
}

/// The gap between 1 and the next number of this array's type.
pub fn epsilon(example: Value) -> f64 {
    if example.scalar() == Scalar::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}
