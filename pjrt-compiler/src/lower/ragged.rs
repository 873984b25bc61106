//! A ragged product of real arrays. Its plain form is a whole matmul for each group, of which only the group's own part
//! is kept.

use crate::graph::{Dims, MatmulOptions, Value};
use crate::plan::{Op, Scalar};

/// All its arrays have a dimension for each of the op's axes, of extent 1 where they lack one.
/// The first is that of the groups.
pub struct Ragged<'g> {
    pub dims: Dims,
    /// The number of dimensions that are not contracted.
    pub kept: usize,
    pub ragged: usize,
    /// Where each group starts and ends along the ragged dimension, as `I64`s.
    pub starts: Value<'g>,
    pub ends: Value<'g>,
    pub options: MatmulOptions,
}

impl<'g> Ragged<'g> {
    pub fn is_contracting(&self) -> bool {
        self.ragged >= self.kept
    }

    /// Rows of other groups are dropped after the product. Zeroing them before it would spread an infinity as NaN.
    pub fn for_every_group(&self, lhs: Value<'g>, rhs: Value<'g>) -> Value<'g> {
        let is_own = self.is_within(self.dims[self.ragged], self.starts, self.ends);
        if self.is_contracting() {
            return zero_unless(is_own, lhs).matmul(zero_unless(is_own, rhs), self.kept, self.options);
        }
        let own = zero_unless(is_own.trailing_element(self.kept, 0), lhs.matmul(rhs, self.kept, self.options));
        own.move_to_end(&[0]).reduce(addition(own.scalar()), self.kept - 1)
    }

    /// For each of `length` positions along the ragged dimension, whether it is from `start` on and before `end`.
    pub fn is_within(&self, length: usize, start: Value<'g>, end: Value<'g>) -> Value<'g> {
        let mut dims = Dims::from_elem(1, self.dims.len());
        dims[self.ragged] = length;
        let position = start.graph.iota(Scalar::I64, &dims, self.ragged);
        start.le(position) & position.lt(end)
    }
}

pub fn zero_unless<'g>(condition: Value<'g>, value: Value<'g>) -> Value<'g> {
    condition.select(value, value.filled(0))
}

pub fn addition(scalar: Scalar) -> Op {
    if scalar == Scalar::Pred { Op::Or } else { Op::Add }
}
