//! A matmul of a few rows with a large array takes as long as reading that array, so a copy of it would treble the time.
//!
//! BLAS cannot read in place a slice with a run-time start, such as one layer's weights in a scan, nor a batch of two
//! dimensions that do not merge, such as the sequences and heads of a cache. Those go through a table with the address
//! of each matrix. Failing that, the fewest rows become a fused kernel.

use std::slice;

use super::matrices::ALIGNMENT_BYTES;
use crate::graph::builder::Value;
use crate::graph::dims::Dims;
use crate::graph::matmul::{Groups, MatmulOptions};
use crate::graph::node::Kind;
use crate::plan::Scalar;
use crate::rewrite::Rewrite;

/// Copying a smaller array takes no longer than a launch.
const FEWEST_ELEMENTS: usize = 1 << 16;
/// The large operand has at least this many times the elements of the other.
const LEAST_RATIO: usize = 4;

/// The operands of a thin matmul.
#[derive(Clone, Copy)]
pub(super) struct Thin<'g> {
    pub large: Value<'g>,
    pub small: Value<'g>,
    is_large_first: bool,
    /// How often each element of the large operand is used.
    rows: usize,
}

impl<'g> Thin<'g> {
    pub fn of(lhs: Value<'g>, rhs: Value<'g>, groups: &Groups) -> Option<Self> {
        let is_large_first = lhs.size() > rhs.size();
        let [large, small] = if is_large_first { [lhs, rhs] } else { [rhs, lhs] };
        let rows = groups.count(if is_large_first { &groups.n } else { &groups.m });
        let is_thin = large.size() >= FEWEST_ELEMENTS && large.size() / LEAST_RATIO >= small.size();
        (is_thin && !large.repeats_elements()).then_some(Self { large, small, is_large_first, rows })
    }

    pub fn suits_a_kernel(self) -> bool {
        let graph = self.large.graph;
        self.rows <= graph.config.target.blas().most_rows_of_kernel && graph.allows(Rewrite::MatmulAsKernel)
    }

    /// An operand's `m`, `n` and `k`.
    fn sides(self, groups: &Groups, of_large: bool) -> [&[usize]; 3] {
        if of_large == self.is_large_first { [&groups.m, &[], &groups.k] } else { [&[], &groups.n, &groups.k] }
    }

    fn is_copied(self, groups: &Groups) -> bool {
        match self.large.layout().0.kind() {
            Kind::View(_) => true,
            // The kernel that computes it can store it in any order.
            Kind::Apply(_) => false,
            _ => {
                self.large.matrices_in_place(&[&[&groups.batch[..]][..], &self.sides(groups, true)].concat()).is_none()
            }
        }
    }

    /// `None` unless every matrix is aligned: BLAS cannot see the addresses in a table, and assumes that they are.
    fn through_table(self, groups: &Groups, sums: Scalar, options: MatmulOptions) -> Option<Value<'g>> {
        let graph = self.large.graph;
        if self.rows > graph.config.target.blas().most_rows_with_table || !graph.allows(Rewrite::SlicedMatmul) {
            return None;
        }
        let batch: Vec<&[usize]> = groups.batch.iter().map(slice::from_ref).collect();
        let [large_groups, small_groups] =
            [true, false].map(|of_large| [&batch[..], &self.sides(groups, of_large)].concat());
        let is_aligned = |matrices: &Value| matrices.is_aligned(0..batch.len());

        let slice = self.large.as_moved_slice();
        let multiple = (ALIGNMENT_BYTES / self.large.scalar().bytes()) as i64;
        let large = match &slice {
            Some(slice) if slice.stride % multiple == 0 => slice.first,
            _ if matches!(self.large.layout().0.kind(), Kind::View(_)) => return None,
            _ => self.large,
        };
        let large = large.matrices_in_place(&large_groups).filter(is_aligned)?;
        let small = self.small.matrices_in_place(&small_groups).filter(is_aligned);
        let small = small.unwrap_or_else(|| self.small.copied_as_matrices(&small_groups));
        let [m, n] = [&groups.m, &groups.n].map(|group| groups.count(group));
        // The sums may later be stored in the operands' type.
        if !is_aligned(&small) || (!batch.is_empty() && (m * n) as i64 % multiple != 0) {
            return None;
        }

        let large = slice.map_or(large, |slice| large.moved_by(slice.distance));
        let operands = if self.is_large_first { [large, small] } else { [small, large] };
        let dims: Dims = groups.extents(&groups.batch).into_iter().chain([m, n]).collect();
        let kind = Kind::Matmul { full_precision: options.full_precision };
        Some(graph.add(kind, &operands, sums, &dims).as_result(groups))
    }
}

impl Value<'_> {
    /// `None` if the matmul is not thin, or plain BLAS copies nothing large, or there is no other way.
    pub(super) fn thin_matmul(
        self,
        other: Self,
        groups: &Groups,
        sums: Scalar,
        options: MatmulOptions,
    ) -> Option<Self> {
        let thin = Thin::of(self, other, groups).filter(|thin| self.scalar().is_float() && thin.is_copied(groups))?;
        let as_kernel = || thin.suits_a_kernel().then(|| self.multiply_and_reduce(other, groups));
        thin.through_table(groups, sums, options).or_else(as_kernel)
    }
}
