//! Operands as the batches of matrices that BLAS takes, with the dimensions `[batch…, m, n, k]`.

use crate::graph::builder::Value;
use crate::graph::dims::{Dims, size_of};
use crate::graph::index::{Coordinate, IndexMap};
use crate::graph::matmul::{Groups, MatmulOptions};
use crate::graph::node::Kind;
use crate::plan::Scalar;

/// Tensor cores run at full speed only if every row starts at a multiple of this.
pub(super) const ALIGNMENT_BYTES: usize = 16;
/// Padding copies an operand, which is cheap only beside a matmul whose every side is at least this long.
const SHORTEST_PADDED_SIDE: usize = 256;
/// The position of `k` among the dimensions of a batch with one batch dimension.
const K: usize = 3;

impl Value<'_> {
    pub(in crate::graph) fn blas_matmul(
        self,
        other: Self,
        groups: &Groups,
        sums: Scalar,
        options: MatmulOptions,
    ) -> Self {
        if let Some(product) = self.thin_matmul(other, groups, sums, options) {
            return product;
        }
        let lhs = self.as_matrices(&[&groups.batch, &groups.m, &[], &groups.k]);
        let rhs = other.as_matrices(&[&groups.batch, &[], &groups.n, &groups.k]);
        let [batch, m, n, k] = [&groups.batch, &groups.m, &groups.n, &groups.k].map(|group| groups.count(group));
        let [long_m, long_n, long_k] = lhs.padded_sides(rhs, [m, n, k], options);
        let operands = [lhs.padded_to([batch, long_m, 1, long_k]), rhs.padded_to([batch, 1, long_n, long_k])];
        let kind = Kind::Matmul { full_precision: options.full_precision };
        let matrices = self.graph.add(kind, &operands, sums, &[batch, long_m, long_n]);
        matrices.slice(1, 0, m).slice(2, 0, n).as_result(groups)
    }

    /// From `[batch…, m, n]` to the dimensions that the program has.
    pub(super) fn as_result(self, groups: &Groups) -> Self {
        let order: Dims = groups.batch.iter().chain(&groups.m).chain(&groups.n).copied().collect();
        self.reshape(&groups.extents(&order)).broadcast(&groups.dims[..groups.kept], &order)
    }

    /// Merges each group of dimensions into one, copying unless BLAS can read it in place.
    pub(super) fn as_matrices(self, groups: &[&[usize]]) -> Self {
        self.matrices_in_place(groups).unwrap_or_else(|| self.copied_as_matrices(groups))
    }

    pub(super) fn matrices_in_place(self, groups: &[&[usize]]) -> Option<Self> {
        let dims = self.dims();
        let (base, linear) = self.layout();
        let merged = merged_extents(&dims, groups);
        let stride = |group: &&[usize]| {
            let axes: Dims = group.iter().copied().filter(|&d| dims[d] > 1).collect();
            let merges =
                axes.windows(2).all(|pair| linear.stride(pair[0]) == linear.stride(pair[1]) * dims[pair[1]] as i64);
            merges.then(|| axes.last().map_or(0, |&d| linear.stride(d)))
        };
        let strides = groups.iter().map(stride).collect::<Option<Vec<i64>>>()?;
        let (batch, &[m, n, k]) = strides.split_last_chunk()?;
        let [m_extent, n_extent, k_extent] = merged.last_chunk()?.map(|extent| extent as i64);

        // An operand has only one of `m` and `n`.
        let free = m + n;
        let free_extent = m_extent * n_extent;
        let is_k_minor = k == 1 && (free_extent == 1 || free >= k_extent);
        let is_free_minor = (free == 1 || free_extent == 1) && k >= free_extent;
        if batch.iter().any(|&stride| stride < 0) || !(is_k_minor || is_free_minor) {
            return None;
        }
        let mut position = Coordinate::constant(linear.offset);
        for (d, &stride) in strides.iter().enumerate() {
            position = position.plus_axis(d, stride);
        }
        let flat = self.graph.add(Kind::Reshape, &[base], base.scalar(), &[base.size()]);
        Some(self.graph.add(Kind::View(IndexMap(vec![position])), &[flat], base.scalar(), &merged))
    }

    /// The copy keeps the contiguous side contiguous, since BLAS takes either and a transposition is slower.
    pub(super) fn copied_as_matrices(self, groups: &[&[usize]]) -> Self {
        let merged = merged_extents(&self.dims(), groups);
        let k = groups.len() - 1;
        let mut order: Dims = (0..groups.len()).collect();
        if self.is_contiguous_along(groups[k - 2]) || self.is_contiguous_along(groups[k - 1]) {
            order[k - 2..].rotate_right(1);
        }
        let dimensions: Dims = order.iter().flat_map(|&group| groups[group]).copied().collect();
        self.move_to_end(&dimensions).copied().stored_as(&merged, &order)
    }

    pub(super) fn is_contiguous_along(self, group: &[usize]) -> bool {
        let linear = self.layout().1;
        group.last().is_some_and(|&d| linear.stride(d) == 1)
    }

    /// An array of `dims` over this one, whose elements are those of its dimensions in `order`.
    fn stored_as(self, dims: &[usize], order: &[usize]) -> Self {
        let stored: Dims = order.iter().map(|&d| dims[d]).collect();
        // Views look through a copy, but not through a reshape.
        self.graph.add(Kind::Reshape, &[self], self.scalar(), &stored).broadcast(dims, order)
    }

    /// `[m, n, k]`, with those rounded up that are the length of a row in memory. Bytes need it of all three.
    fn padded_sides(self, other: Self, [m, n, k]: [usize; 3], options: MatmulOptions) -> [usize; 3] {
        let scalar = self.scalar();
        let multiple = ALIGNMENT_BYTES / scalar.bytes();
        let padded = |side: usize, is_row: bool| if is_row { side.next_multiple_of(multiple) } else { side };
        if scalar == Scalar::I8 {
            return [m, n, k].map(|side| padded(side, true));
        }
        let uses_tensor_cores = scalar.bytes() == 2 || (scalar == Scalar::F32 && !options.full_precision);
        if !uses_tensor_cores
            || !self.graph.config.target.blas().has_tensor_cores
            || m.min(n).min(k) < SHORTEST_PADDED_SIDE
        {
            return [m, n, k];
        }
        let [is_lhs_along_k, is_rhs_along_k] = [self, other].map(|operand| operand.is_contiguous_along(&[K]));
        [padded(m, !is_lhs_along_k), padded(n, true), padded(k, is_lhs_along_k || is_rhs_along_k)]
    }

    /// With zeros after each row and column. Bytes also get aligned rows along `k`, the only layout for which tensor
    /// cores have instructions.
    fn padded_to(self, dims: [usize; 4]) -> Self {
        let is_along_k = self.is_contiguous_along(&[K]);
        let is_bytes = self.scalar() == Scalar::I8;
        let is_ready = !is_bytes || (is_along_k && self.is_aligned(0..K));
        if is_ready && self.dims()[..] == dims {
            return self;
        }
        let order = if is_along_k || is_bytes { [0, 1, 2, K] } else { [0, K, 1, 2] };
        let ordered = self.transpose(&order);
        let stored = if self.size() == size_of(&dims) {
            ordered.copied()
        } else {
            ordered.pad(self.graph.splat(self.scalar(), 0, &[]), &order.map(|d| dims[d]), &[0; 4], &[1; 4])
        };
        stored.stored_as(&dims, &order)
    }

    /// Whether the first element is aligned, and so is each step along `dimensions`.
    pub(super) fn is_aligned(self, dimensions: std::ops::Range<usize>) -> bool {
        let linear = self.layout().1;
        let multiple = (ALIGNMENT_BYTES / self.scalar().bytes()) as i64;
        dimensions.map(|d| linear.stride(d)).chain([linear.offset]).all(|elements| elements % multiple == 0)
    }
}

fn merged_extents(dims: &[usize], groups: &[&[usize]]) -> Dims {
    groups.iter().map(|group| group.iter().map(|&d| dims[d]).product()).collect()
}
