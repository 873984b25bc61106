//! Triangular solves: halve the triangle until it is small, with a matmul between the halves.

use crate::context::blocks;
use crate::matmul::ROW_UNIT;
use crate::matrix::{Matrix, Operand};
use crate::scratch::scratch;
use crate::{Context, Diagonal, Element, Result, Side, Transpose, Triangle};

/// Triangles up to this order are solved by substitution.
const LEAF: usize = 32;
/// The right-hand sides that are copied at a time.
const STRIP: usize = 96;
/// With at most so many multiply-adds, plain loops finish before the vector kernel is set up.
const SCALAR_WORK: usize = 256;

/// Where to cut a range of more than `unit` in two, so that the first part is whole panels of a matmul.
pub fn halve(n: usize, unit: usize) -> usize {
    (n / 2).next_multiple_of(unit)
}

/// A triangular matrix, as it is applied.
#[derive(Clone, Copy)]
pub struct Triangular<'a, T: Element> {
    pub matrix: Operand<'a, T>,
    /// After any transposition.
    pub triangle: Triangle,
    pub diagonal: Diagonal,
}

impl<T: Element> Triangular<'_, T> {
    /// Whether the first unknown is found first.
    fn is_forward(self, side: Side) -> bool {
        (side == Side::Left) == (self.triangle == Triangle::Lower)
    }

    /// The weight of unknown `k` in equation `j`.
    #[inline(always)]
    fn weight(self, side: Side, k: usize, j: usize) -> T {
        if side == Side::Left { self.matrix.get(j, k) } else { self.matrix.get(k, j) }
    }
}

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::trsm`](crate::Lapack::trsm).
    #[allow(clippy::too_many_arguments)]
    pub(crate) fn trsm(
        &self,
        side: Side,
        triangle: Triangle,
        transpose: Transpose,
        diagonal: Diagonal,
        m: usize,
        n: usize,
        a: &[T],
        b: &mut [T],
    ) -> Result {
        let order = if side == Side::Left { m } else { n };
        let matrix = Matrix::read_only(a, order, order)?.read_as(transpose);
        let is_lower = (triangle == Triangle::Lower) == (transpose == Transpose::No);
        let triangle = if is_lower { Triangle::Lower } else { Triangle::Upper };
        self.solve(side, Triangular { matrix, triangle, diagonal }, Matrix::new(b, m, n)?)
    }

    pub(crate) fn solve(&self, side: Side, a: Triangular<T>, b: Matrix<T>) -> Result {
        if b.is_empty() {
            return Ok(());
        }
        let work = (b.rows() * b.columns()).saturating_mul(a.matrix.rows());
        if work <= SCALAR_WORK {
            solve_by_elements(side, a, b);
            return Ok(());
        }
        match side {
            Side::Left => {
                self.split(b.columns(), ROW_UNIT, work, |context, part| context.recurse(side, a, b.part(.., part)))
            }
            Side::Right => {
                self.split(b.rows(), ROW_UNIT, work, |context, part| context.recurse(side, a, b.slice(part)))
            }
        }
    }

    fn recurse(&self, side: Side, a: Triangular<T>, b: Matrix<T>) -> Result {
        let n = a.matrix.rows();
        if n <= LEAF {
            return self.solve_leaf(side, a, b);
        }
        self.check_stop()?;
        let cut = halve(n, LEAF / 2);
        let [first, second] = if a.is_forward(side) { [0..cut, cut..n] } else { [cut..n, 0..cut] };
        let [known, unknown] = [&first, &second]
            .map(|part| if side == Side::Left { b.slice(part.clone()) } else { b.part(.., part.clone()) });
        self.recurse(side, Triangular { matrix: a.matrix.part(first.clone(), first.clone()), ..a }, known)?;
        match side {
            Side::Left => self.subtract_product(unknown, a.matrix.part(second.clone(), first), known.plain())?,
            Side::Right => self.subtract_product(unknown, known.plain(), a.matrix.part(first, second.clone()))?,
        }
        self.recurse(side, Triangular { matrix: a.matrix.part(second.clone(), second), ..a }, unknown)
    }

    fn solve_leaf(&self, side: Side, a: Triangular<T>, b: Matrix<T>) -> Result {
        if side == Side::Left && b.columns() == 1 {
            solve_by_elements(side, a, b);
            return Ok(());
        }
        let n = a.matrix.rows();
        let is_forward = a.is_forward(side);
        scratch!(weights: T, n, n);
        for j in 0..n {
            for k in if is_forward { 0..j } else { j + 1..n } {
                weights.set(k, j, -a.weight(side, k, j));
            }
            weights.set(
                j,
                j,
                if a.diagonal == Diagonal::Unit { T::one() } else { T::one().divide(a.matrix.get(j, j)) },
            );
        }
        if side == Side::Right && !b.is_crowded() {
            self.kernels.substitute(weights, is_forward, b);
            return Ok(());
        }
        scratch!(strip: T, STRIP, n);
        if side == Side::Right {
            for rows in blocks(0..b.rows(), STRIP) {
                let strip = strip.slice(..rows.len());
                strip.copy_from(b.slice(rows.clone()));
                self.kernels.substitute(weights, is_forward, strip);
                b.slice(rows).copy_from(strip);
            }
            return Ok(());
        }
        // The kernel's lanes are different right-hand sides, so they must lie along a column.
        for columns in blocks(0..b.columns(), STRIP) {
            let b = b.part(.., columns);
            // Rows of zeros make up whole registers, since masked stores are slow.
            let padded = strip.slice(..b.columns().next_multiple_of(self.kernels.register_length()));
            padded.slice(b.columns()..).fill(T::zero());
            self.kernels.transpose(strip.slice(..b.columns()), b);
            self.kernels.substitute(weights, is_forward, padded);
            self.kernels.transpose(b, strip.slice(..b.columns()));
        }
        Ok(())
    }
}

fn solve_by_elements<T: Element>(side: Side, a: Triangular<T>, b: Matrix<T>) {
    let n = a.matrix.rows();
    let is_forward = a.is_forward(side);
    for step in 0..n {
        let k = if is_forward { step } else { n - 1 - step };
        let later = if is_forward { k + 1..n } else { 0..k };
        let pivot = a.matrix.get(k, k);
        let divided = |value: T| if a.diagonal == Diagonal::Unit { value } else { value.divide(pivot) };
        if side == Side::Left {
            for column in 0..b.columns() {
                let x = divided(b.get(k, column));
                b.set(k, column, x);
                for j in later.clone() {
                    b.subtract(j, column, x * a.matrix.get(j, k));
                }
            }
        } else {
            for row in 0..b.rows() {
                let x = divided(b.get(row, k));
                b.set(row, k, x);
                for j in later.clone() {
                    b.subtract(row, j, x * a.matrix.get(k, j));
                }
            }
        }
    }
}
