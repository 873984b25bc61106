//! A complex matrix times a few vectors is one real matmul, which reads the matrix once and where it lies.
//!
//! ```text
//! before   re = a.re × v.re − a.im × v.im;  im = a.re × v.im + a.im × v.re      four matmuls, each with a stride of 2
//! after    [re, im] = a as [m, 2k] × [[v.re, −v.im], [v.im, v.re]] as [2, 2k]
//! ```
//!
//! If the matrix is not contiguous along the sum, its parts become columns instead, and each part of the vectors
//! multiplies them all. Either way the same products are summed, in another order.

use crate::graph::{MatmulOptions, Value};
use crate::lower::tensor::Tensor;
use crate::rewrite::Rewrite;

/// With more vectors than this the arithmetic outweighs reading the matrix.
const MOST_VECTORS: usize = 8;
/// A smaller matrix or a shorter sum is quicker in a fused kernel, which needs no copy of the vectors.
const LEAST_ELEMENTS: usize = 1 << 14;
const LEAST_TERMS: usize = 8;

/// The operands are as for [`Value::matmul`].
pub fn apply<'g>(lhs: Tensor<'g>, rhs: Tensor<'g>, kept: usize, options: MatmulOptions) -> Option<Tensor<'g>> {
    let (matrix, vectors) = if lhs.re.size() >= rhs.re.size() { (lhs, rhs) } else { (rhs, lhs) };
    let dims = matrix.dims();
    let count: usize = (0..kept).filter(|&d| dims[d] == 1).map(|d| vectors.dims()[d]).product();
    let terms: usize = dims[kept..].iter().product();
    let is_large = matrix.re.size() >= LEAST_ELEMENTS.max(2 * vectors.re.size()) && terms >= LEAST_TERMS;
    if !is_large || count > MOST_VECTORS || lhs.element != rhs.element {
        return None;
    }
    let pairs = matrix.re.as_pairs(matrix.im?)?;
    let minor = (0..dims.len()).find(|&d| dims[d] > 1 && pairs.stride(d) == 2)?;
    if !pairs.graph.allows(Rewrite::InterleavedMatmul) {
        return None;
    }
    let (re, im) = (vectors.re, vectors.imag());
    if minor >= kept {
        let rows = [[re, -im], [im, re]].map(|row| Value::stack(&row).with_unit(kept));
        let product = pairs.with_unit(kept).matmul(Value::concatenate(&rows, kept), kept + 1, options);
        return Some(Tensor::from_interleaved(product));
    }
    let parts = Value::concatenate(&[re.with_unit(0), im.with_unit(0)], 0).with_unit(kept + 1);
    let products = parts.matmul(pairs.move_last_to(kept).with_unit(0), kept + 2, options);
    let [by_re, by_im] = [0, 1].map(|part| Tensor::from_interleaved(products.pick(0, part)));
    Some(Tensor::complex(by_re.re - by_im.imag(), by_re.imag() + by_im.re))
}
