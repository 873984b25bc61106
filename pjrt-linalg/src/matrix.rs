//! A view of a column-major matrix.
//!
//! Factorisations read and write overlapping parts of one matrix, so a view is like a slice of `Cell`s: it can be
//! copied, any copy can write, and it hands out no references. Every access is checked against its bounds. Two rules
//! are left to this crate, which alone has views: tasks that run together write disjoint parts and do not read each
//! other's, and nothing writes through a view made by [`Matrix::read_only`].

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use crate::context::{blocks, require};
use crate::{Element, Result, Transpose};

/// A transposition copies squares of this side, to use whole cache lines on both sides.
const TILE: usize = 16;
/// A quarter of the bytes after which the first cache's sets repeat.
const CROWDED_STRIDE: usize = 1024;

/// A vector is a matrix of one column.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    start: *mut T,
    rows: usize,
    columns: usize,
    /// The elements from one column to the next.
    stride: usize,
    borrow: PhantomData<&'a Cell<T>>,
}

// SAFETY: tasks keep to disjoint parts, as the module's comment says.
unsafe impl<T: Element> Sync for Matrix<'_, T> {}

#[inline(always)]
fn resolve(range: impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    assert!(start <= end && end <= length);
    start..end
}

impl<'a, T: Element> Matrix<'a, T> {
    #[inline(always)]
    pub fn new(elements: &'a mut [T], rows: usize, columns: usize) -> Result<Self> {
        require(rows.checked_mul(columns) == Some(elements.len()))?;
        Ok(Self { start: elements.as_mut_ptr(), rows, columns, stride: rows, borrow: PhantomData })
    }

    #[inline(always)]
    pub fn read_only(elements: &'a [T], rows: usize, columns: usize) -> Result<Self> {
        require(rows.checked_mul(columns) == Some(elements.len()))?;
        Ok(Self { start: elements.as_ptr().cast_mut(), rows, columns, stride: rows, borrow: PhantomData })
    }

    #[inline(always)]
    pub fn vector(elements: &'a mut [T]) -> Self {
        let rows = elements.len();
        Self { start: elements.as_mut_ptr(), rows, columns: 1, stride: rows, borrow: PhantomData }
    }

    /// A matrix with no rows, which stands for vectors that are not wanted.
    pub fn absent(columns: usize) -> Self {
        Self { start: std::ptr::dangling_mut(), rows: 0, columns, stride: 0, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn stride(self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// Whether the elements of a row all fall in a few sets of the first cache, and so push each other out.
    pub fn is_crowded(self) -> bool {
        (self.stride * size_of::<T>()).is_multiple_of(CROWDED_STRIDE)
    }

    /// Where an element is, or would be.
    #[inline(always)]
    pub fn address(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row + column * self.stride)
    }

    #[inline(always)]
    pub fn part(self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let rows = resolve(rows, self.rows);
        let columns = resolve(columns, self.columns);
        Self { start: self.address(rows.start, columns.start), rows: rows.len(), columns: columns.len(), ..self }
    }

    #[inline(always)]
    pub fn column(self, rows: impl RangeBounds<usize>, column: usize) -> Self {
        self.part(rows, column..column + 1)
    }

    #[inline(always)]
    pub fn row(self, row: usize, columns: impl RangeBounds<usize>) -> Self {
        self.part(row..row + 1, columns)
    }

    /// Some of the rows.
    #[inline(always)]
    pub fn slice(self, rows: impl RangeBounds<usize>) -> Self {
        self.part(rows, ..)
    }

    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: it is within the view.
        unsafe { self.address(row, column).read() }
    }

    #[inline(always)]
    pub fn set(self, row: usize, column: usize, value: T) {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: it is within the view, and there are no references to it.
        unsafe { self.address(row, column).write(value) }
    }

    /// An element of a vector.
    #[inline(always)]
    pub fn at(self, index: usize) -> T {
        self.get(index, 0)
    }

    /// Sets an element of a vector.
    #[inline(always)]
    pub fn put(self, index: usize, value: T) {
        self.set(index, 0, value);
    }

    #[inline(always)]
    pub fn subtract(self, row: usize, column: usize, value: T) {
        self.set(row, column, self.get(row, column) - value);
    }

    /// Sets each element to a function of the one at the same place in `source`.
    #[inline(always)]
    pub fn map_from<S: Element>(self, source: Matrix<S>, function: impl Fn(S) -> T) {
        assert!(self.rows == source.rows && self.columns == source.columns);
        for column in 0..self.columns {
            for row in 0..self.rows {
                self.set(row, column, function(source.get(row, column)));
            }
        }
    }

    #[inline(always)]
    pub fn update(self, function: impl Fn(T) -> T) {
        self.map_from(self, function);
    }

    #[inline]
    pub fn copy_from(self, source: Self) {
        self.map_from(source, |value| value);
    }

    /// Adds one vector to another.
    #[inline(always)]
    pub fn add_from(self, source: Self) {
        assert!(self.rows == source.rows && self.columns == 1 && source.columns == 1);
        for row in 0..self.rows {
            self.put(row, self.at(row) + source.at(row));
        }
    }

    #[inline]
    pub fn fill(self, value: T) {
        self.update(|_| value);
    }

    pub fn set_identity(self) {
        self.fill(T::zero());
        for index in 0..self.rows.min(self.columns) {
            self.set(index, index, T::one());
        }
    }

    /// Zeroes what lies more than `bandwidth` below the diagonal.
    pub fn clear_below(self, bandwidth: usize) {
        for column in 0..self.columns.min(self.rows.saturating_sub(bandwidth)) {
            self.column(column + bandwidth + 1.., column).fill(T::zero());
        }
    }

    /// Sets each element to a function of the one at the transposed place in `source`.
    #[inline(always)]
    pub fn transpose_from(self, source: Self, function: impl Fn(T) -> T) {
        assert!(self.rows == source.columns && self.columns == source.rows);
        for rows in blocks(0..self.rows, TILE) {
            for column in 0..self.columns {
                for row in rows.clone() {
                    // SAFETY: the shapes were checked.
                    unsafe { self.address(row, column).write(function(source.address(column, row).read())) }
                }
            }
        }
    }

    pub fn adjoint_from(self, source: Self) {
        self.transpose_from(source, T::conj);
    }

    /// Exchanges the elements of two views.
    #[inline(always)]
    pub fn swap_with(self, other: Self) {
        assert!(self.rows == other.rows && self.columns == other.columns);
        for column in 0..self.columns {
            for row in 0..self.rows {
                let value = self.get(row, column);
                self.set(row, column, other.get(row, column));
                other.set(row, column, value);
            }
        }
    }

    #[inline]
    pub fn swap_rows(self, first: usize, second: usize) {
        self.row(first, ..).swap_with(self.row(second, ..));
    }

    #[inline]
    pub fn swap_columns(self, first: usize, second: usize) {
        self.column(.., first).swap_with(self.column(.., second));
    }

    pub fn reverse_rows(self) {
        for row in 0..self.rows / 2 {
            self.swap_rows(row, self.rows - 1 - row);
        }
    }

    pub fn reverse_columns(self) {
        for column in 0..self.columns / 2 {
            self.swap_columns(column, self.columns - 1 - column);
        }
    }

    /// As a factor of a product.
    #[inline(always)]
    pub fn read_as(self, transpose: Transpose) -> Operand<'a, T> {
        Operand { stored: self, transpose }
    }

    #[inline(always)]
    pub fn plain(self) -> Operand<'a, T> {
        self.read_as(Transpose::No)
    }

    #[inline(always)]
    pub fn adjoint(self) -> Operand<'a, T> {
        self.read_as(Transpose::Adjoint)
    }
}

/// A matrix that is read as it is, transposed or as its adjoint.
#[derive(Clone, Copy)]
pub struct Operand<'a, T: Element> {
    pub stored: Matrix<'a, T>,
    pub transpose: Transpose,
}

impl<T: Element> Operand<'_, T> {
    #[inline(always)]
    pub fn is_transposed(self) -> bool {
        self.transpose != Transpose::No
    }

    #[inline(always)]
    pub fn is_conjugated(self) -> bool {
        T::IS_COMPLEX && self.transpose == Transpose::Adjoint
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        if self.is_transposed() { self.stored.columns } else { self.stored.rows }
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        if self.is_transposed() { self.stored.rows } else { self.stored.columns }
    }

    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        let value = if self.is_transposed() { self.stored.get(column, row) } else { self.stored.get(row, column) };
        if self.is_conjugated() { value.conj() } else { value }
    }

    #[inline(always)]
    pub fn part(self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let stored =
            if self.is_transposed() { self.stored.part(columns, rows) } else { self.stored.part(rows, columns) };
        Self { stored, ..self }
    }
}
