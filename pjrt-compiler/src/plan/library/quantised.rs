//! The product of a few rows and a matrix of 4-bit or 8-bit weights as a library op.

use pjrt_scalar::Scalar;

use super::description::{ArrayType, Description};

/// Multiplies `[rows, depth]` floats by `[depth, columns]` weights, whose codes are the fields of 32-bit words.
///
/// The fields of a word, from the lowest on, are a row-major block of `word_columns` columns by
/// [`word_terms`](Self::word_terms) terms. The inputs are the floats; the array that holds the words; the position in it
/// of the first, as an `I64` count of its elements, which is clamped; the scales; and the [zeros](Zeros), if any.
/// Scales and zeros are `[depth / group, columns]`. All floats are `F32`, and all their arrays have a first
/// dimension for the `batch` of such products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct QuantisedMatmul {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// The terms that share a scale.
    pub group: usize,
    /// The type and the size of the array that holds the words.
    pub packed: Scalar,
    pub packed_size: usize,
    /// The width of a field.
    pub bits: usize,
    pub word_columns: usize,
    /// Whether neighbouring words hold neighbouring terms, and not columns. Scales and zeros are then transposed too.
    pub is_transposed: bool,
    /// The words from one row of words to the next.
    pub stride: usize,
    /// The words from one matrix to the next.
    pub batch_stride: usize,
    /// A code is its field, in two's complement if it is signed, less the bias.
    pub is_signed: bool,
    pub bias: i16,
    pub zeros: Zeros,
    /// The type that each weight is rounded to. If it has 16 bits, it holds each scale, and each code less its zero point
    /// is a whole number of at most 256 in magnitude.
    pub weight: Scalar,
}

/// How a weight is made from a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zeros {
    /// `code × scale`.
    None,
    /// `(code - zero) × scale`, where each zero is a whole number of at most 16 bits.
    Whole,
    /// The same for any zero.
    Any,
    /// `code × scale + zero`.
    Offsets,
}

impl QuantisedMatmul {
    /// The terms that a word has for each of its columns.
    pub fn word_terms(&self) -> usize {
        32 / self.bits / self.word_columns
    }

    pub(super) fn describe(&self) -> Description {
        let Self { batch, rows, depth, columns, group, bits, .. } = *self;
        let groups = depth / group;
        let scales = ArrayType::new(
            Scalar::F32,
            &if self.is_transposed { [batch, columns, groups] } else { [batch, groups, columns] },
        );
        let mut inputs = vec![
            ArrayType::new(Scalar::F32, &[batch, rows, depth]),
            ArrayType::new(self.packed, &[self.packed_size]),
            ArrayType::new(Scalar::I64, &[]),
            scales.clone(),
        ];
        if self.zeros != Zeros::None {
            inputs.push(scales);
        }
        Description {
            title: format!("quantised matmul batch={batch} m={rows} n={columns} k={depth} bits={bits} group={group}"),
            inputs,
            outputs: vec![ArrayType::new(Scalar::F32, &[batch, rows, columns])],
            operations: 2.0 * (batch * rows) as f64 * depth as f64 * columns as f64,
        }
    }
}
