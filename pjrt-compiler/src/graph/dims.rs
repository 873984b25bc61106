//! The dimensions of an array.

use smallvec::SmallVec;

use crate::plan::Scalar;

pub type Dims = SmallVec<[usize; 4]>;

/// The number of elements. It saturates, since a broadcast that is never stored may be of any size.
pub fn size_of(dims: &[usize]) -> usize {
    dims.iter().fold(1, |size, &dim| size.saturating_mul(dim))
}

/// The type that can count `size` elements, with room to add two such counts.
pub fn position_type(size: usize) -> Scalar {
    if size < 1 << 30 { Scalar::I32 } else { Scalar::I64 }
}

/// The greatest common divisor. Every number divides 0.
pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
