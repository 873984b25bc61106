//! A matmul of integers that fit 16 bits runs on the target's integer instructions, or else on its float matmul.
//!
//! ```text
//! before   y = reduce add of i32(a) × i32(b)
//! after    y = matmul(pairs(i16(a)), pairs(i16(b)))
//! or       y = i32(matmul(f32(a), f32(b)))
//! ```
//!
//! Both are exact. Pairs are summed in 32 bits, which wrap as a result of that size does, and must hold a wider result
//! whole. The float type is chosen so that its mantissa holds every partial sum, whatever the order of the terms.
//!
//! Tensor cores multiply signed bytes as they are.

use crate::graph::builder::Value;
use crate::graph::dims::Dims;
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::matmul::{Groups, MatmulOptions};
use crate::plan::{Op, Scalar};
use crate::rewrite::Rewrite;
use crate::target::{MatmulQuery, OperandTypes};

/// An element must be used more often than this to pay for its conversion.
const FEW_USES: usize = 4;
/// The shortest side of a matmul of bytes that is worth its padding.
const SHORTEST_SIDE_OF_BYTES: usize = 17;
/// No longer sum of products of bytes is sure to fit an `I32`, and BLAS does not promise to wrap.
const LONGEST_SUM_OF_BYTES: usize = (1 << 17) - 1;

impl Value<'_> {
    /// `matmul(self, other)` as a step, if that is exact and pays. The target has asked for these `types`.
    pub(in crate::graph) fn integer_matmul(
        self,
        other: Self,
        groups: &Groups,
        query: &MatmulQuery,
        types: OperandTypes,
    ) -> Option<Self> {
        let is_integer = self.scalar() != Scalar::Pred;
        if !self.graph.allows(Rewrite::IntegerMatmul) || !is_integer || query.m.min(query.n) <= FEW_USES {
            return None;
        }
        let ranges = [self, other].map(Self::integer_range);
        if !ranges.iter().all(|range| range.fits(Scalar::I32)) {
            return None;
        }
        let largest_sum = (ranges[0].magnitude() * ranges[1].magnitude()).saturating_mul(query.k as i128);
        let result = self.scalar().wide();
        let options = MatmulOptions { full_precision: true, as_kernel: false };

        let holds_sums = result.bytes() == 4 || largest_sum <= i128::from(i32::MAX);
        if types == OperandTypes::IntegerPairs && holds_sums && ranges.iter().all(|range| range.fits(Scalar::I16)) {
            // An odd extent is padded, so an even one is better.
            let mut summed: Dims = groups.k.iter().rev().copied().filter(|&d| groups.dims[d] > 1).collect();
            summed.sort_by_key(|&d| groups.dims[d] % 2);
            for along in summed {
                if let Some(lhs) = self.integer_pairs(along)
                    && let Some(rhs) = other.integer_pairs(along)
                {
                    return Some(lhs.strided_matmul(rhs, groups, Scalar::I32, options).convert(result));
                }
            }
        }

        let (float, integer) = if largest_sum <= 1 << f32::MANTISSA_DIGITS {
            (Scalar::F32, Scalar::I32)
        } else if largest_sum <= 1 << f64::MANTISSA_DIGITS {
            (Scalar::F64, Scalar::I64)
        } else {
            return None;
        };
        let [lhs, rhs] = [self, other].map(|operand| operand.beneath_view(|whole| whole.as_i32().convert(float)));
        Some(lhs.plain_matmul(rhs, groups.kept, options).convert(integer).convert(result))
    }

    /// The operands as `I8`, if they were widened from it and the target multiplies that.
    pub(in crate::graph) fn bytes_for_tensor_cores(self, other: Self, query: &MatmulQuery) -> Option<[Self; 2]> {
        let &MatmulQuery { m, n, k, scalar, .. } = query;
        let suits = scalar == Scalar::I32 && m.min(n).min(k) >= SHORTEST_SIDE_OF_BYTES && k <= LONGEST_SUM_OF_BYTES;
        if !suits || !self.graph.config.target.blas().has_tensor_cores || !self.graph.allows(Rewrite::IntegerMatmul) {
            return None;
        }
        let bytes = |operand: Self| {
            let (whole, map) = operand.under_static_view();
            let integers = whole.first_operand_of(Op::Convert).filter(|integers| integers.scalar() == Scalar::I8)?;
            Some(map.map_or(integers, |map| integers.view(&operand.dims(), map)))
        };
        Some([bytes(self)?, bytes(other)?])
    }

    /// Applies an element-wise function beneath any view, which may repeat elements many times.
    fn beneath_view(self, function: impl FnOnce(Self) -> Self) -> Self {
        match self.under_static_view() {
            (whole, Some(map)) if whole.size() <= self.size() => function(whole).view(&self.dims(), map),
            _ => function(self),
        }
    }

    /// Each two neighbours along a dimension as two `I16` in one `I32`. An odd extent gets a zero at its end.
    fn integer_pairs(self, along: usize) -> Option<Self> {
        let narrowed = |value: Self| value.as_i32().convert(Scalar::I16);
        let mut dims = self.dims();
        let (whole, map) = self.under_static_view();
        let map = map.unwrap_or_else(|| IndexMap::identity(dims.len()));
        // If the dimension is one of the array under the view, as a convolution's channels are, that array is paired.
        let users: Dims = (0..map.0.len()).filter(|&d| map.0[d].stride(along) != 0).collect();
        if let [d] = users[..]
            && map.0[d] == Coordinate::axis(along)
            && whole.dims()[d] == dims[along]
            && whole.size() <= self.size()
            && dims[along] > 2
        {
            let mut even = whole.dims();
            even[d] = even[d].next_multiple_of(2);
            let zero = self.graph.splat(Scalar::I16, 0, &[]);
            let padded = narrowed(whole).pad(zero, &even, &vec![0; even.len()], &vec![1; even.len()]);
            dims[along] = even[d] / 2;
            return Some(padded.paired_along(d, Scalar::I32).view(&dims, map));
        }
        self.can_be_paired(along).then(|| self.beneath_view(narrowed).pairs(along, Scalar::I32))
    }
}
