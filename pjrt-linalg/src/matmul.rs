//! Products of matrices and vectors, cut into tasks.

use pjrt_simd::matrix::MAX_ROWS;

use crate::context::share;
use crate::kernels::{Product, Update};
use crate::matrix::{Matrix, Operand};
use crate::scratch::scratch;
use crate::{Context, Element, Result, Transpose};

/// The bytes of a column of a packed block. At full depth the block then fills 256 KB of the second cache.
const BLOCK_BYTES: usize = 1024;
/// The fewest columns that repay packing a block once more.
const TASK_COLUMNS: usize = 4 * MAX_ROWS;
/// A multiply-add of a matrix with a vector takes about as long as so many of a matmul.
pub const LEVEL2_COST: usize = 4;
/// A multiple of every group of columns that the vector kernels take, so that a cut there changes no sum.
pub const COLUMN_UNIT: usize = 12;
/// Rows are cut at whole cache lines.
pub const ROW_UNIT: usize = 16;

impl<T: Element> Context<'_, T> {
    /// Writes or adds `alpha A B` to `C`.
    pub(crate) fn gemm(&self, update: Update, c: Matrix<T>, alpha: T, a: Operand<T>, b: Operand<T>) -> Result {
        if c.is_empty() {
            return Ok(());
        }
        let is_gemv = c.columns() == 1 && !a.is_transposed();
        if is_gemv || a.columns() == 0 {
            if update == Update::Overwrite {
                c.fill(T::zero());
            }
            return if is_gemv { self.gemv(alpha, a.stored, b, c) } else { Ok(()) };
        }
        if c.columns() == 1 && !b.is_transposed() && (a.transpose == Transpose::Adjoint || !T::IS_COMPLEX) {
            scratch!(product: T, c.rows(), 1);
            self.gemv_adjoint(a.stored, b.stored, product)?;
            for i in 0..c.rows() {
                c.put(i, alpha * product.at(i) + if update == Update::Overwrite { T::zero() } else { c.at(i) });
            }
            return Ok(());
        }

        let product = Product { alpha, a, b, c, update };
        let work = (c.rows() * c.columns()).saturating_mul(a.columns());
        let workers = self.workers(work);
        let panel = self.kernels.panel_rows();
        let mut row_parts = c.rows().div_ceil(BLOCK_BYTES / size_of::<T>());
        if row_parts == 1 && workers == 1 {
            return self.kernels.multiply_block(&product, 0..c.rows(), 0..c.columns());
        }
        let mut column_parts = 1;
        if workers > 1 {
            let panels = (c.rows() / panel).max(1);
            // The rows of a triangle differ in length, so it needs more tasks to come out even.
            let tasks = if update == Update::AddToLower { 3 * workers } else { workers };
            if c.rows() >= c.columns() || row_parts >= 2 * workers {
                row_parts = row_parts.next_multiple_of(tasks).min(panels);
            }
            if row_parts < 2 * workers && !row_parts.is_multiple_of(workers) {
                column_parts = workers.min(c.columns() / TASK_COLUMNS).max(1);
            }
        }
        self.run(row_parts * column_parts, work, &|context, task| {
            context.check_stop()?;
            let rows = share(c.rows(), panel, row_parts, row_parts - 1 - task % row_parts);
            let mut columns = share(c.columns(), MAX_ROWS, column_parts, task / row_parts);
            if update == Update::AddToLower {
                columns.end = columns.end.min(rows.end);
            }
            if rows.is_empty() || columns.is_empty() {
                return Ok(());
            }
            context.kernels.multiply_block(&product, rows, columns)
        })
    }

    /// `C = Aᴴ`.
    pub(crate) fn copy_adjoint(&self, c: Matrix<T>, a: Matrix<T>) {
        if T::IS_COMPLEX { c.adjoint_from(a) } else { self.kernels.transpose(c, a) }
    }

    /// `C = A B`.
    pub(crate) fn multiply(&self, c: Matrix<T>, a: Operand<T>, b: Operand<T>) -> Result {
        self.gemm(Update::Overwrite, c, T::one(), a, b)
    }

    /// `C -= A B`.
    pub(crate) fn subtract_product(&self, c: Matrix<T>, a: Operand<T>, b: Operand<T>) -> Result {
        self.gemm(Update::Add, c, -T::one(), a, b)
    }

    /// `y += alpha A x`.
    pub(crate) fn gemv(&self, alpha: T, a: Matrix<T>, x: Operand<T>, y: Matrix<T>) -> Result {
        self.split(a.rows(), ROW_UNIT, LEVEL2_COST * a.rows() * a.columns(), |context, rows| {
            context.kernels.gemv(alpha, a.slice(rows.clone()), x, y.slice(rows));
            Ok(())
        })
    }

    /// `y = Aᴴ x`.
    pub(crate) fn gemv_adjoint(&self, a: Matrix<T>, x: Matrix<T>, y: Matrix<T>) -> Result {
        self.split(a.columns(), COLUMN_UNIT, LEVEL2_COST * a.rows() * a.columns(), |context, columns| {
            context.kernels.gemv_adjoint(a.part(.., columns.clone()), x, y.slice(columns));
            Ok(())
        })
    }
}
