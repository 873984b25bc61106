//! A matmul of 8- or 16-bit integers runs on the target's float matmul.
//!
//! ```text
//! before   y = reduce add of i32(a) × i32(b)
//! after    y = i32(matmul(f32(a), f32(b)))
//! ```
//!
//! It is exact. The float type is chosen so that its mantissa holds every partial sum, whatever the order of the terms:
//! the bits of both operands, plus those of the number of terms.
//!
//! Tensor cores multiply signed bytes as they are.

use crate::graph::builder::Value;
use crate::graph::index::IndexMap;
use crate::graph::node::Kind;
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;
use crate::target::MatmulQuery;

/// An element must be used more often than this to pay for its conversion.
const FEW_USES: usize = 4;
/// The shortest side of a matmul of bytes that is worth its padding.
const SHORTEST_SIDE_OF_BYTES: usize = 17;
/// No longer sum of products of bytes is sure to fit an `I32`, and BLAS does not promise to wrap.
const LONGEST_SUM_OF_BYTES: usize = (1 << 17) - 1;

/// An operand before it was widened for the matmul.
struct Source<'g> {
    integers: Value<'g>,
    /// The view of it that the operand is, if any.
    map: Option<IndexMap>,
    /// Those of its largest magnitude.
    bits: u32,
}

impl<'g> Value<'g> {
    /// `matmul(self, other)` through floats, if that is exact and pays.
    pub(in crate::graph) fn integer_matmul(
        self,
        other: Self,
        query: &MatmulQuery,
        matmul: impl FnOnce(Self, Self) -> Self,
    ) -> Option<Self> {
        if !self.graph.allows(Rewrite::IntegerMatmul) || query.m.min(query.n) <= FEW_USES {
            return None;
        }
        let lhs = self.narrow_integers()?;
        let rhs = other.narrow_integers()?;
        let (float, integer) = match lhs.bits + rhs.bits + query.k.next_power_of_two().ilog2() {
            ..=f32::MANTISSA_DIGITS => (Scalar::F32, Scalar::I32),
            bits if bits <= f64::MANTISSA_DIGITS => (Scalar::F64, Scalar::I64),
            _ => return None,
        };
        let as_floats = |source: Source<'g>, operand: Self| {
            let whole = source.integers.convert(float);
            source.map.map_or(whole, |map| whole.view(&operand.dims(), map))
        };
        Some(matmul(as_floats(lhs, self), as_floats(rhs, other)).convert(integer).convert(self.scalar().wide()))
    }

    /// The operands as `I8`, if they were widened from it and the target multiplies that.
    pub(in crate::graph) fn bytes_for_tensor_cores(self, other: Self, query: &MatmulQuery) -> Option<[Self; 2]> {
        let &MatmulQuery { m, n, k, scalar, .. } = query;
        let suits = scalar == Scalar::I32 && m.min(n).min(k) >= SHORTEST_SIDE_OF_BYTES && k <= LONGEST_SUM_OF_BYTES;
        if !suits || !self.graph.config.target.blas().has_tensor_cores || !self.graph.allows(Rewrite::IntegerMatmul) {
            return None;
        }
        let bytes = |operand: Self| {
            let Source { integers, map, .. } = operand.narrow_integers()?;
            (integers.scalar() == Scalar::I8).then(|| map.map_or(integers, |map| integers.view(&operand.dims(), map)))
        };
        Some([bytes(self)?, bytes(other)?])
    }

    fn narrow_integers(self) -> Option<Source<'g>> {
        let (whole, map) = self.under_static_view();
        // Only a conversion from the narrow type itself is sure to keep its value.
        if whole.kind() != Kind::Apply(Op::Convert) {
            return None;
        }
        let integers = whole.operand(0);
        let scalar = integers.scalar();
        let bits = scalar.bits() - u32::from(scalar.is_signed());
        (!scalar.is_float() && scalar.bytes() <= 2).then_some(Source { integers, map, bits })
    }
}
