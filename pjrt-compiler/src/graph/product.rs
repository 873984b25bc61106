//! Products, as a step of the backend's or as a fused kernel.

use super::reduction::UNROLLED_LENGTH;
use super::{Dims, Kind, Value, size_of};
use crate::plan::{Op, Scalar};

/// A product with no more multiplications than this per batch element is a fused kernel.
const TINY_PRODUCT: usize = 512;
/// The same for a matrix and a vector, where no element is used twice.
const TINY_MATRIX: usize = 1 << 18;
/// So is one of many rows with a matrix of at most this many elements and rows, as when points are rotated.
const TINY_FACTOR: (usize, usize) = (128, 12);
/// A smaller product gains less from pairs than it takes to make them.
const LEAST_PAIRED: usize = 1 << 19;
/// A matrix of a short type with this many elements is widened as it is read, if at most so many rows multiply it.
const SHORT_MATRIX: (usize, usize) = (1 << 17, 128);
/// With no more rows than this, that is quicker than pairs too.
const UNPAIRED_ROWS: usize = 12;
/// With more rows than this, a product wants its other operand to be contiguous along the result's rows.
const FEW_ROWS: usize = 4;

/// What a caller knows of a product beyond its operands.
#[derive(Clone, Copy)]
pub struct ProductOptions {
    pub full_precision: bool,
    /// Set when the operands are contiguous along the batch, as in a depthwise convolution.
    pub as_kernel: bool,
}

impl Value<'_> {
    /// Sums `self × other` over the dimensions after the first `kept`, in the operands' wide type. The operands have
    /// one type and rank, and extent 1 in the dimensions that they lack.
    pub fn product(self, other: Self, kept: usize, options: ProductOptions) -> Self {
        let (lhs, rhs, wide) = (self.dims(), other.dims(), self.scalar().wide());
        let dims: Dims = lhs.iter().zip(&rhs).map(|(&a, &b)| if a == 1 { b } else { a }).collect();
        let group =
            |has_lhs, has_rhs| (0..kept).filter(|&d| (lhs[d] > 1, rhs[d] > 1) == (has_lhs, has_rhs)).collect::<Dims>();
        let groups = [group(true, true), group(true, false), group(false, true), (kept..dims.len()).collect()];
        let [_, m, n, k] = groups.each_ref().map(|group| size_of(&group.iter().map(|&d| dims[d]).collect::<Dims>()));
        let as_kernel = options.as_kernel || dims.contains(&0) || self.suits_a_kernel(other, [m, n, k]);
        if !as_kernel
            && !wide.is_float()
            && m.min(n) > FEW_ROWS
            && let Some([lhs, rhs]) = self.as_exact_floats(other, k)
        {
            let sum = lhs.product(rhs, kept, ProductOptions { full_precision: true, ..options });
            return sum.convert(if sum.scalar() == Scalar::F32 { Scalar::I32 } else { Scalar::I64 }).convert(wide);
        }
        if as_kernel || !wide.is_float() {
            let (multiply, add) = if wide == Scalar::Pred { (Op::And, Op::Or) } else { (Op::Mul, Op::Add) };
            let sum =
                self.convert(wide).spread(&dims).binary(multiply, other.convert(wide).spread(&dims)).reduce(add, kept);
            return sum.binary(add, 0);
        }
        let target = &self.graph.target;
        let is_paired = target.paired_products
            && self.scalar() == Scalar::BF16
            && size_of(&[m, n, k]) >= LEAST_PAIRED
            && m.min(n) > 1;
        let last = groups[3].iter().copied().rfind(|&d| dims[d] > 1).expect("the sum has terms");
        let may_stay_short =
            target.widening_products && m.min(n) <= if is_paired { UNPAIRED_ROWS } else { SHORT_MATRIX.1 };
        let short =
            Some(if m > n { self } else { other }).filter(|matrix| may_stay_short && matrix.size() >= SHORT_MATRIX.0);
        let [lhs, rhs] = match ([self, other], short.and_then(Self::before_widening)) {
            (_, Some(short)) if m > n => [short, other.widened()],
            (_, Some(short)) => [self.widened(), short],
            (both, _) if is_paired && both.iter().all(|own| own.has_pairs(last)) => both.map(|own| own.pairs(last)),
            (both, _) if target.narrow_products => both,
            (both, _) => both.map(Self::widened),
        };
        let kind = |is_moved| Kind::Product { full_precision: options.full_precision, is_moved };
        if !target.plain_products {
            let rhs = if m > FEW_ROWS && rhs.is_loop_invariant() { rhs.contiguous_along(&groups[2]) } else { rhs };
            let [(lhs, lhs_start), (rhs, rhs_start)] =
                [lhs, rhs].map(|own| own.at_first_slice().unwrap_or((own, None)));
            let operands: Vec<Self> = [lhs, rhs].into_iter().chain(lhs_start).chain(rhs_start).collect();
            return self.graph.add(kind([lhs_start.is_some(), rhs_start.is_some()]), &operands, wide, &dims[..kept]);
        }
        let [batch, m_dims, n_dims, k_dims] = &groups;
        let operands = [lhs.as_matrices([batch, m_dims, &[], k_dims]), rhs.as_matrices([batch, &[], n_dims, k_dims])];
        let order: Dims = batch.iter().chain(m_dims).chain(n_dims).copied().collect();
        let product = self.graph.add(kind([false; 2]), &operands, wide, &[operands[0].dims()[0], m, n]);
        product.reshape(&order.iter().map(|&d| dims[d]).collect::<Dims>()).broadcast(&dims[..kept], &order)
    }

    fn suits_a_kernel(self, other: Self, [m, n, k]: [usize; 3]) -> bool {
        let (work, matrix) = (size_of(&[m, n, k]), if m == 1 { other } else { self });
        if k <= 1 || (m, n) == (1, 1) || work <= TINY_PRODUCT {
            return true;
        }
        // Each element of the matrix is used once, so storing it for the product would only add to the traffic.
        let streams = m.min(n) == 1 && (work <= TINY_MATRIX || k <= UNROLLED_LENGTH || matrix.is_computed());
        let is_thin = m >= n && n.saturating_mul(k) <= TINY_FACTOR.0 && k <= TINY_FACTOR.1;
        self.graph.target.cheap_steps && (streams || is_thin)
    }

    /// If this only rearranges a product of narrow operands that the target can round itself: the same in that type.
    pub fn narrow_product(self) -> Option<Self> {
        let (operands, scalar) = match self.kind() {
            Kind::Product { .. } if self.graph.target.product_epilogues => {
                (vec![self.operand(0), self.operand(1)], self.operand(0).scalar())
            }
            Kind::View(map) if !map.is_static() => return None,
            Kind::View(_) | Kind::Reshape => self.operand(0).narrow_product().map(|of| (vec![of], of.scalar()))?,
            _ => return None,
        };
        (scalar != self.scalar()).then(|| self.graph.add(self.kind(), &operands, scalar, &self.dims()))
    }
}
