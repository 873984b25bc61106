//! Matmuls, in the form that the target asks for.

use super::builder::Value;
use super::dims::{Dims, size_of};
use super::node::Kind;
use crate::plan::{Op, Scalar};
use crate::target::{MatmulForm, MatmulLayout, MatmulOperand, MatmulQuery, OperandTypes};

/// What a caller knows of a matmul beyond its operands.
#[derive(Clone, Copy)]
pub struct MatmulOptions {
    pub full_precision: bool,
    /// Set when the operands are contiguous along the batch, as in a depthwise convolution.
    pub as_kernel: bool,
}

/// The dimensions of a matmul, sorted by which arrays have them.
pub(super) struct Groups {
    /// The extent of every dimension: those of the result, then the summed ones.
    pub dims: Dims,
    /// How many belong to the result.
    pub kept: usize,
    pub batch: Dims,
    pub m: Dims,
    pub n: Dims,
    pub k: Dims,
}

impl Groups {
    pub fn new(lhs: &[usize], rhs: &[usize], kept: usize) -> Self {
        let group = |in_lhs, in_rhs| (0..kept).filter(|&d| (lhs[d] > 1) == in_lhs && (rhs[d] > 1) == in_rhs).collect();
        Self {
            dims: lhs.iter().zip(rhs).map(|(&lhs, &rhs)| if lhs == 1 { rhs } else { lhs }).collect(),
            kept,
            batch: group(true, true),
            m: group(true, false),
            n: group(false, true),
            k: (kept..lhs.len()).collect(),
        }
    }

    pub fn extents(&self, group: &[usize]) -> Dims {
        group.iter().map(|&d| self.dims[d]).collect()
    }

    pub fn count(&self, group: &[usize]) -> usize {
        size_of(&self.extents(group))
    }
}

impl Value<'_> {
    /// Sums `self × other` over the dimensions after the first `kept`, in the operands' wide type. The operands have
    /// one type and rank, and extent 1 in the dimensions that they lack.
    pub fn matmul(self, other: Self, kept: usize, options: MatmulOptions) -> Self {
        let groups = Groups::new(&self.dims(), &other.dims(), kept);
        self.dequantised_matmul(other, &groups, options).unwrap_or_else(|| self.grouped_matmul(other, &groups, options))
    }

    /// The same, with both operands taken as they are.
    pub(super) fn plain_matmul(self, other: Self, kept: usize, options: MatmulOptions) -> Self {
        self.grouped_matmul(other, &Groups::new(&self.dims(), &other.dims(), kept), options)
    }

    fn grouped_matmul(self, other: Self, groups: &Groups, options: MatmulOptions) -> Self {
        let [m, n, k] = [&groups.m, &groups.n, &groups.k].map(|group| groups.count(group));
        // Without a sum, or without an element that is used twice, there is nothing for a matmul step to do well.
        if groups.dims.contains(&0) || k == 1 || (m == 1 && n == 1) {
            return self.multiply_and_reduce(other, groups);
        }
        let last_summed = groups.k.iter().copied().rfind(|&d| groups.dims[d] > 1).expect("the sum has terms");
        let [lhs, rhs] = [self, other].map(|operand| operand.as_matmul_operand(last_summed));
        let query = MatmulQuery { m, n, k, scalar: self.scalar(), lhs, rhs };
        let MatmulForm::Step { operands, wants_contiguous_rhs } = self.graph.matmul_form(&query, options.as_kernel)
        else {
            if options.as_kernel
                && let Some(sums) = self.with_taps_written_out(other, groups)
            {
                return sums;
            }
            let lhs = if n == 1 { self.with_results_adjacent(&groups.m) } else { self };
            let rhs = if m == 1 { other.with_results_adjacent(&groups.n) } else { other };
            return lhs.multiply_and_reduce(rhs, groups);
        };
        if let Some(product) = self.widening_matmul(other, groups) {
            return product;
        }
        if let Some([lhs, rhs]) = self.bytes_for_tensor_cores(other, &query) {
            return lhs.blas_matmul(rhs, groups, Scalar::I32, options);
        }
        if !self.scalar().is_float() {
            return self
                .integer_matmul(other, groups, &query, operands)
                .unwrap_or_else(|| self.multiply_and_reduce(other, groups));
        }

        let [lhs, rhs] = self.matmul_operands(other, operands, last_summed);
        let sums = self.scalar().wide();
        let result = match self.graph.config.target.matmul_layout() {
            MatmulLayout::Blas => lhs.blas_matmul(rhs, groups, sums, options),
            MatmulLayout::Strided { .. } => {
                let rhs = if wants_contiguous_rhs { rhs.with_weight_layout(&groups.n) } else { rhs };
                lhs.strided_matmul(rhs, groups, sums, options)
            }
        };
        self.graph.note_product(result, [self, other], options);
        result
    }

    fn as_matmul_operand(self, last_summed: usize) -> MatmulOperand {
        let is_wide = self.scalar() == self.scalar().wide();
        let is_arithmetic = matches!(self.layout().0.kind(), Kind::Apply(_));
        MatmulOperand {
            elements: self.size(),
            is_computed: !self.repeats_elements() && (!is_wide || is_arithmetic),
            has_low_precision_source: self.low_precision_source().is_some(),
            has_pairs: self.has_pairs(last_summed),
        }
    }

    /// Whether this is a view that is larger than its source, as a broadcast or overlapping windows are.
    pub fn repeats_elements(self) -> bool {
        self.layout().0.size() < self.size()
    }

    pub(super) fn multiply_and_reduce(self, other: Self, groups: &Groups) -> Self {
        let wide = self.scalar().wide();
        let (multiply, add) = if wide == Scalar::Pred { (Op::And, Op::Or) } else { (Op::Mul, Op::Add) };
        let [lhs, rhs] = [self, other].map(|operand| operand.convert(wide).spread(&groups.dims));
        // A sum starts from +0, so it is never -0.
        lhs.binary(multiply, rhs).reduce(add, groups.kept).binary(add, 0)
    }

    /// `self × factor + sum`, rounded once, as in any matmul.
    pub(super) fn times_plus(self, factor: Self, sum: Option<Self>) -> Self {
        match sum {
            Some(sum) if sum.scalar().is_float() => self.fma(factor, sum),
            Some(sum) => sum + self * factor,
            None => self * factor,
        }
    }

    fn matmul_operands(self, other: Self, types: OperandTypes, last_summed: usize) -> [Self; 2] {
        self.low_precision_operands(other, types, last_summed).unwrap_or_else(|| [self.widened(), other.widened()])
    }

    /// Converts to the wide type beneath any view, which may repeat elements many times.
    pub(super) fn widened(self) -> Self {
        let wide = self.scalar().wide();
        match self.kind() {
            Kind::View(map) if map.is_static() && self.operand(0).size() <= self.size() => {
                self.operand(0).convert(wide).view(&self.dims(), map)
            }
            _ => self.convert(wide),
        }
    }

    pub(super) fn strided_matmul(self, other: Self, groups: &Groups, sums: Scalar, options: MatmulOptions) -> Self {
        let operands = [self, other].map(|operand| match operand.as_moved_slice() {
            Some(slice) => slice.first.moved_by(slice.distance),
            None => operand,
        });
        let kind = Kind::Matmul { full_precision: options.full_precision };
        self.graph.add(kind, &operands, sums, &groups.dims[..groups.kept])
    }
}
