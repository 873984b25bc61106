//! The places of a value's lanes in memory.

use pjrt_compiler::plan::Scalar;

use super::function::{Address, Source, Width};

/// Only AVX2 moves lanes that are not adjacent straight between memory and a register.
pub(super) const LANES: usize = Width::Avx2.lanes();
pub(super) const VECTOR_BYTES: usize = Width::Avx2.bytes();

/// Where the lanes of a value lie in memory.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub first: Address,
    /// The bytes from one lane to the next, apart from an address's terms.
    pub step: i32,
    /// The lanes that count.
    pub lanes: usize,
}

impl Spacing {
    pub fn dense(first: Address, scalar: Scalar, lanes: usize) -> Self {
        Self { first, step: scalar.bytes() as i32, lanes }
    }

    pub(super) fn lane(self, lane: usize) -> Source {
        Source::Memory(match self.first.plus(self.step * lane as i32) {
            Address::Indexed(cell, bytes, terms, _) => Address::Indexed(cell, bytes, terms, lane as u8),
            address => address,
        })
    }

    /// The elements from one lane to the next, if no terms get in between.
    pub(super) fn stride(self, scalar: Scalar) -> Option<i32> {
        (!matches!(self.first, Address::Indexed(..))).then_some(self.step / scalar.bytes() as i32)
    }

    /// Cuts the lanes of one register into runs that one instruction can move, each as its first lane and its length.
    pub(super) fn runs(self, scalar: Scalar, half: usize) -> impl Iterator<Item = (usize, usize)> {
        let per_register = VECTOR_BYTES / scalar.bytes().max(4);
        let (mut lane, end) = (half * per_register, self.lanes.min((half + 1) * per_register));
        let is_joined = self.stride(scalar) == Some(1) && scalar.bytes() >= 4;
        std::iter::from_fn(move || {
            let left = end.checked_sub(lane).filter(|&left| left > 0)?;
            let length = if is_joined { 1 << left.ilog2() } else { 1 };
            lane += length;
            Some((lane - length, length))
        })
    }
}
