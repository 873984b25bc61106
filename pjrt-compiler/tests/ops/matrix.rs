//! Plain matrices, with which a factorisation is multiplied back.

use num_complex::Complex64 as C;
use pjrt_core::ElementType;
use pjrt_stablehlo::ir::Literal;

use crate::support::{assert_near, epsilon, numbers};

#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub elements: Vec<C>,
}

impl Matrix {
    pub fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> C) -> Self {
        Self { rows, columns, elements: (0..rows * columns).map(|i| element(i / columns, i % columns)).collect() }
    }

    /// One of a batch. A vector is one column.
    pub fn of(batch: &Literal, index: usize) -> Self {
        let rows = batch.shape().dims()[1];
        let columns = batch.shape().dims().get(2).copied().unwrap_or(1);
        let all = numbers(batch);
        Self::new(rows, columns, |i, j| all[(index * rows + i) * columns + j])
    }

    pub fn at(&self, row: usize, column: usize) -> C {
        self.elements[row * self.columns + column]
    }

    /// Each column times its element of `factors`, which is one column.
    pub fn scaled(&self, factors: &Self) -> Self {
        Self::new(self.rows, self.columns, |i, j| self.at(i, j) * factors.at(j, 0))
    }

    pub fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    pub fn times(&self, other: &Self) -> Self {
        let other = other.adjoint();
        let row = |matrix: &'_ Self, i: usize| i * matrix.columns..(i + 1) * matrix.columns;
        let dot = |i, j| {
            self.elements[row(self, i)].iter().zip(&other.elements[row(&other, j)]).map(|(x, y)| x * y.conj()).sum()
        };
        Self::new(self.rows, other.rows, dot)
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self, element: ElementType) {
        let bound = 4.0 * (self.rows.max(self.columns) as f64 + 4.0).sqrt() * 4.0 * epsilon(element);
        assert_near(&self.elements, &expected.elements, bound, &format!("{}x{} of {element}", self.rows, self.columns));
    }

    #[track_caller]
    pub fn assert_orthonormal(&self, element: ElementType) {
        self.adjoint()
            .times(self)
            .assert_is(&Self::new(self.columns, self.columns, |i, j| f64::from(i == j).into()), element);
    }
}
