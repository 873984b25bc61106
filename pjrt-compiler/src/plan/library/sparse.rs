//! The product of a sparse matrix and a dense one as a library op.

use pjrt_scalar::Scalar;

use super::description::{ArrayType, Description};

/// Multiplies a `[rows, depth]` matrix in compressed sparse row (CSR) form by a dense `[depth, columns]` one.
///
/// The inputs are the entries, the `rows + 1` offsets of the rows among them, each entry's column, and the dense
/// matrix. Offsets are clamped to the entries. An entry whose column is out of range is padding, and is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct SparseMatmul {
    /// `F32`, `F64`, `I32` or `I64`.
    pub scalar: Scalar,
    /// `I32` or `I64`.
    pub index: Scalar,
    pub entries: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

impl SparseMatmul {
    pub(super) fn describe(&self) -> Description {
        let Self { scalar, index, entries, rows, depth, columns } = *self;
        Description {
            title: format!("sparse matmul m={rows} n={columns} k={depth} entries={entries}"),
            inputs: vec![
                ArrayType::new(scalar, &[entries]),
                ArrayType::new(index, &[rows + 1]),
                ArrayType::new(index, &[entries]),
                ArrayType::new(scalar, &[depth, columns]),
            ],
            outputs: vec![ArrayType::new(scalar, &[rows, columns])],
            operations: (2.0 * entries as f64 + rows as f64) * columns as f64,
        }
    }
}
