//! `dot_general`, and what it shares with `convolution`: both are a product of two views.

use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::ir::{DotGeneral, Precision, accumulation_type};

use super::convert::{narrow, wide};
use super::rewrites::interleaved_matmul;
use super::tensor::Tensor;
use crate::graph::{Dims, MatmulOptions, Value};
use crate::plan::Scalar;

/// Applies a real product to the parts of two tensors of one type, and converts its sums to `result`.
pub fn multiply<'g>(
    lhs: Tensor<'g>,
    rhs: Tensor<'g>,
    result: ElementType,
    product: impl Fn(Value<'g>, Value<'g>) -> Value<'g>,
) -> Tensor<'g> {
    let working = accumulation_type(&[lhs.element], result);
    if working.is_complex() {
        return lhs.convert(working).bilinear(rhs.convert(working), product).convert(result);
    }
    // A product widens 16-bit floats itself, and may do so as it reads them.
    let is_ready = lhs.re.scalar().is_float() && wide(lhs.element) == wide(working);
    let prepare = |operand: Tensor<'g>| if is_ready { operand.re } else { operand.convert(working).wide() };
    // Every float of 8 bits or fewer is also a `BF16`.
    let is_minifloat = lhs.element.is_float() && lhs.element.bits() <= 8 && wide(working) == Scalar::F32;
    let sum = if is_minifloat && lhs.re.graph.config.target.blas().has_tensor_cores {
        product(lhs.wide().convert(Scalar::BF16), rhs.wide().convert(Scalar::BF16))
    } else {
        product(prepare(lhs), prepare(rhs))
    };
    if is_ready
        && lhs.element == result
        && let Some(written_narrow) = sum.narrow_matmul()
    {
        return Tensor::real(result, written_narrow);
    }
    Tensor::real(working, narrow(working, sum)).convert(result)
}

pub fn options(precision: [Precision; 2], as_kernel: bool) -> MatmulOptions {
    MatmulOptions { full_precision: precision.contains(&Precision::Highest), as_kernel }
}

pub fn dot_general<'g>(lhs: Tensor<'g>, rhs: Tensor<'g>, dot: &DotGeneral, result: &Shape) -> Tensor<'g> {
    let kept = result.rank();
    // Places an operand's dimensions among the result's and then the contracted ones.
    let align = |operand: Value<'g>, batching: &[usize], contracting: &[usize], first_free: usize| {
        let (own, mut free) = (operand.dims(), first_free..);
        let find = |list: &[usize], d| list.iter().position(|&other| other == d);
        let place = |d| find(batching, d).or(find(contracting, d).map(|i| kept + i)).or_else(|| free.next());
        let positions: Dims = (0..own.len()).filter_map(place).collect();
        let mut dims = Dims::from_elem(1, kept + contracting.len());
        positions.iter().zip(&own).for_each(|(&position, &dim)| dims[position] = dim);
        operand.broadcast(&dims, &positions)
    };
    let first_of_rhs = lhs.re.rank() - dot.lhs_contracting.len();
    let align_lhs = |part| align(part, &dot.lhs_batching, &dot.lhs_contracting, dot.lhs_batching.len());
    let align_rhs = |part| align(part, &dot.rhs_batching, &dot.rhs_contracting, first_of_rhs);
    let options = options(dot.precision, false);
    if lhs.element.is_complex()
        && lhs.element == result.element()
        && let Some(product) = interleaved_matmul::apply(lhs.map(align_lhs), rhs.map(align_rhs), kept, options)
    {
        return product;
    }
    multiply(lhs, rhs, result.element(), |lhs, rhs| {
        let rhs = align_rhs(rhs);
        align_lhs(lhs).matmul(rhs, kept, options)
    })
}
