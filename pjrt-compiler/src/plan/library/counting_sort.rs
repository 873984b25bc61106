//! A sort by narrow keys as a library op.

use pjrt_scalar::Scalar;

use super::description::{ArrayType, Description};

/// Counting a key, and moving an element.
const OPERATIONS: f64 = 4.0;

/// Puts each row of a `[rows, length]` array in the ascending order of its keys. Equal keys keep their order.
///
/// The inputs are the keys and the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CountingSort {
    /// The number of rows.
    pub rows: usize,
    /// The length of a row, at most `i32::MAX`.
    pub length: usize,
    /// `U8` or `U16`.
    pub key: Scalar,
    /// The type of the array.
    pub element: Scalar,
}

impl CountingSort {
    pub(super) fn describe(&self) -> Description {
        let dims = [self.rows, self.length];
        let array = ArrayType::new(self.element, &dims);
        Description {
            title: format!("counting sort {dims:?} by {}", self.key),
            inputs: vec![ArrayType::new(self.key, &dims), array.clone()],
            outputs: vec![array],
            operations: OPERATIONS * self.rows as f64 * self.length as f64,
        }
    }
}
