//! All that the compiler knows of a library op.

use pjrt_scalar::Scalar;

/// The name, arrays and cost of a library op.
#[derive(Clone, Debug)]
pub struct Description {
    /// The op and its size in one line, for plans and profiles.
    pub title: String,
    /// What it reads.
    pub inputs: Vec<ArrayType>,
    /// What it writes.
    pub outputs: Vec<ArrayType>,
    /// An estimate of its scalar operations.
    pub operations: f64,
}

/// The type of a dense row-major array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayType {
    /// The type of its elements.
    pub scalar: Scalar,
    /// Its dimensions.
    pub dims: Vec<usize>,
}

impl ArrayType {
    /// An array of `dims` with elements of type `scalar`.
    pub fn new(scalar: Scalar, dims: &[usize]) -> Self {
        Self { scalar, dims: dims.to_vec() }
    }

    /// Its size. It saturates.
    pub fn bytes(&self) -> usize {
        self.dims.iter().fold(self.scalar.bytes(), |bytes, &dim| bytes.saturating_mul(dim))
    }
}
