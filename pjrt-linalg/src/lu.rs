//! The LU factorisation with partial pivoting, by recursive halving of the columns.

use num_traits::Float;

use crate::context::require;
use crate::matmul::COLUMN_UNIT;
use crate::matrix::Matrix;
use crate::trsm::{Triangular, halve};
use crate::{Context, Diagonal, Element, Result, Side, Triangle};

/// Panels up to this width are factored a column at a time.
const LEAF: usize = 16;
/// Up to so many rows, plain loops beat calls of the vector kernels.
const SCALAR: usize = 12;
/// Exchanging two elements takes about as long as so many multiply-adds of a matmul.
const SWAP_COST: usize = 24;

impl<T: Element> Context<'_, T> {
    /// See [`Lapack::getrf`](crate::Lapack::getrf).
    pub(crate) fn getrf(&self, m: usize, n: usize, a: &mut [T], pivots: &mut [i32]) -> Result<i32> {
        let a = Matrix::new(a, m, n)?;
        require(pivots.len() == m.min(n) && (n == 0 || i32::try_from(m).is_ok()))?;
        self.lu(a, pivots)?;
        for pivot in pivots {
            *pivot += 1;
        }
        Ok((0..m.min(n)).find(|&i| a.get(i, i).is_zero()).map_or(0, |i| i as i32 + 1))
    }

    /// The pivots count from 0.
    fn lu(&self, a: Matrix<T>, pivots: &mut [i32]) -> Result {
        if a.rows() <= SCALAR || a.is_empty() {
            lu_by_elements(a, pivots);
            return Ok(());
        }
        if a.columns() <= LEAF && a.columns() <= a.rows() {
            self.lu_panel(a, pivots);
            return Ok(());
        }
        self.check_stop()?;
        let cut = if a.columns() > a.rows() { a.rows() } else { halve(a.columns(), LEAF) };
        let (early, late) = pivots.split_at_mut(cut);
        self.lu(a.part(.., ..cut), early)?;
        self.exchange_rows(a.part(.., cut..), early)?;
        let lower =
            Triangular { matrix: a.part(..cut, ..cut).plain(), triangle: Triangle::Lower, diagonal: Diagonal::Unit };
        self.solve(Side::Left, lower, a.part(..cut, cut..))?;
        self.subtract_product(a.part(cut.., cut..), a.part(cut.., ..cut).plain(), a.part(..cut, cut..).plain())?;
        self.lu(a.part(cut.., cut..), late)?;
        self.exchange_rows(a.part(cut.., ..cut), late)?;
        for pivot in late {
            *pivot += cut as i32;
        }
        Ok(())
    }

    /// Crout's order: each step completes a column of `L` and a row of `U`, and writes nothing else.
    fn lu_panel(&self, a: Matrix<T>, pivots: &mut [i32]) {
        for (j, pivot) in pivots.iter_mut().enumerate() {
            let column = a.column(j.., j);
            self.kernels.gemv(-T::one(), a.part(j.., ..j), a.column(..j, j).plain(), column);
            let row = j + self.kernels.argmax(column);
            *pivot = row as i32;
            a.swap_rows(j, row);
            let pivot = column.at(0);
            if pivot.abs1() >= Float::min_positive_value() {
                self.kernels.scale(T::one().divide(pivot), column.slice(1..));
            } else if !pivot.is_zero() {
                column.slice(1..).update(|value| value.divide(pivot));
            }
            for later in j + 1..a.columns() {
                let mut sum = a.get(j, later);
                for k in 0..j {
                    sum -= a.get(j, k) * a.get(k, later);
                }
                a.set(j, later, sum);
            }
        }
    }

    fn exchange_rows(&self, a: Matrix<T>, pivots: &[i32]) -> Result {
        /// The columns that share one pass over the pivots.
        const GROUP: usize = 4;
        self.split(a.columns(), COLUMN_UNIT, SWAP_COST * pivots.len() * a.columns(), |_, columns| {
            let exchange = |group: Matrix<T>| {
                for (row, &pivot) in pivots.iter().enumerate() {
                    if row != pivot as usize {
                        group.swap_rows(row, pivot as usize);
                    }
                }
            };
            let mut first = columns.start;
            while first + GROUP <= columns.end {
                exchange(a.part(.., first..first + GROUP));
                first += GROUP;
            }
            exchange(a.part(.., first..columns.end));
            Ok(())
        })
    }
}

fn lu_by_elements<T: Element>(a: Matrix<T>, pivots: &mut [i32]) {
    for (j, pivot) in pivots.iter_mut().enumerate() {
        let mut row = j;
        for i in j + 1..a.rows() {
            if a.get(i, j).abs1() > a.get(row, j).abs1() {
                row = i;
            }
        }
        *pivot = row as i32;
        a.swap_rows(j, row);
        let pivot = a.get(j, j);
        for i in j + 1..a.rows() {
            let factor = if pivot.is_zero() { a.get(i, j) } else { a.get(i, j).divide(pivot) };
            a.set(i, j, factor);
            for later in j + 1..a.columns() {
                a.subtract(i, later, factor * a.get(j, later));
            }
        }
    }
}
