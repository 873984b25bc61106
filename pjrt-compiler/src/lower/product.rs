//! `dot_general`, and what it shares with `convolution`: both are a product of two views.

use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::ir::{DotGeneral, Precision};

use super::convert::{narrow, wide, widen};
use super::tensor::Tensor;
use crate::graph::{Dims, ProductOptions, Value};

/// Brings the operands to one type whose wide type is the result's.
fn unify<'g>(lhs: Tensor<'g>, rhs: Tensor<'g>, result: ElementType) -> [Tensor<'g>; 2] {
    let is_ready = lhs.element == rhs.element && lhs.re.scalar().is_float() && wide(lhs.element) == wide(result);
    if is_ready && lhs.im.is_some() == result.is_complex() {
        return [lhs, rhs];
    }
    [lhs, rhs].map(|operand| match result {
        ElementType::F64 | ElementType::C64 | ElementType::C128 => operand.convert(result),
        _ if result.is_float() => operand.convert(ElementType::F32),
        _ => operand.convert(result).map(|part| widen(result, part)),
    })
}

/// Applies a real product to the parts of two tensors.
pub fn multiply<'g>(
    lhs: Tensor<'g>,
    rhs: Tensor<'g>,
    result: ElementType,
    product: impl Fn(Value<'g>, Value<'g>) -> Value<'g>,
) -> Tensor<'g> {
    let [lhs, rhs] = unify(lhs, rhs, result);
    if result.is_complex() {
        lhs.bilinear(rhs, product)
    } else {
        let sum = product(lhs.re, rhs.re);
        let written_narrow = if lhs.element == result { sum.narrow_product() } else { None };
        Tensor::real(result, written_narrow.unwrap_or_else(|| narrow(result, sum)))
    }
}

pub fn options(precision: [Precision; 2], as_kernel: bool) -> ProductOptions {
    ProductOptions { full_precision: precision != [Precision::Default; 2], as_kernel }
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
    multiply(lhs, rhs, result.element(), |lhs, rhs| {
        let rhs = align(rhs, &dot.rhs_batching, &dot.rhs_contracting, lhs.rank() - dot.lhs_contracting.len());
        align(lhs, &dot.lhs_batching, &dot.lhs_contracting, dot.lhs_batching.len()).product(
            rhs,
            kept,
            options(dot.precision, false),
        )
    })
}
