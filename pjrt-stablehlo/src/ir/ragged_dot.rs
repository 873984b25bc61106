//! `chlo.ragged_dot`: a `dot_general` with one dimension cut into groups, whose sizes are the third operand.

use super::DotGeneral;

/// Negative sizes count as zero, and groups end where the ragged dimension does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RaggedDot {
    /// Its other dimensions, and its precision.
    pub dot: DotGeneral,
    /// The dimension of `lhs` that is cut into groups. It is no batch dimension.
    pub ragged: usize,
    /// If `ragged` is free: the dimension of `rhs` that has each group's matrix. Rows in no group give zeros.
    /// Otherwise `ragged` is contracted, and the result has a first dimension over the groups.
    pub group: Option<usize>,
}

/// Dimensions of a [`RaggedDot`]'s arrays that run together.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct RaggedAxis {
    pub lhs: Option<usize>,
    pub rhs: Option<usize>,
    pub sizes: Option<usize>,
    pub result: Option<usize>,
}

impl RaggedDot {
    /// From its fields.
    pub fn new(dot: DotGeneral, ragged: usize, group: Option<usize>) -> Self {
        Self { dot, ragged, group }
    }

    /// Those of the attribute `ragged_dot_dimension_numbers` that follow [`DotGeneral`]'s.
    pub(crate) const FIELDS: [&str; 2] = ["lhs_ragged_dimensions", "rhs_group_dimensions"];

    /// The axis of the groups, then the result's others in order, then the contracted ones. The ranks are those of the
    /// three operands. Sizes of more than one dimension have a list for each position along the axes of the batch, and
    /// along those of the ragged one's kind that come before it.
    pub fn axes(&self, [lhs_rank, rhs_rank, sizes_rank]: [usize; 3]) -> Vec<RaggedAxis> {
        let dot = &self.dot;
        let none = RaggedAxis::default();
        let shared = |(&lhs, &rhs): (&usize, &usize)| RaggedAxis { lhs: Some(lhs), rhs: Some(rhs), ..none };
        let mut axes = vec![RaggedAxis { rhs: self.group, sizes: sizes_rank.checked_sub(1), ..none }];
        axes.extend(dot.lhs_batching.iter().zip(&dot.rhs_batching).map(shared));
        let batch_end = axes.len();
        for d in (0..lhs_rank).filter(|d| !dot.lhs_batching.contains(d) && !dot.lhs_contracting.contains(d)) {
            axes.push(RaggedAxis { lhs: Some(d), ..none });
        }
        for d in (0..rhs_rank).filter(|d| !dot.rhs_batching.contains(d) && !dot.rhs_contracting.contains(d)) {
            if self.group != Some(d) {
                axes.push(RaggedAxis { rhs: Some(d), ..none });
            }
        }
        for (d, axis) in axes.iter_mut().skip(usize::from(self.group.is_some())).enumerate() {
            axis.result = Some(d);
        }
        let first_of_its_kind = if self.group.is_some() { batch_end } else { axes.len() };
        axes.extend(dot.lhs_contracting.iter().zip(&dot.rhs_contracting).map(shared));
        if sizes_rank > 1 {
            for (d, axis) in (1..batch_end).chain(first_of_its_kind..self.ragged_axis(&axes)).enumerate() {
                axes[axis].sizes = Some(d);
            }
        }
        axes
    }

    /// The position of the ragged dimension among its [`axes`](Self::axes).
    ///
    /// # Panics
    /// If `lhs` lacks that dimension.
    pub fn ragged_axis(&self, axes: &[RaggedAxis]) -> usize {
        axes.iter().position(|axis| axis.lhs == Some(self.ragged)).expect("a dimension of lhs")
    }
}
