//! Composites that stand for CHLO ops, which is how JAX sends those. Our own lowering is shorter than their
//! decomposition: that of `top_k` is a whole sort.

use pjrt_stablehlo::ir::{Function, Op, OpKind};
use pjrt_stablehlo::op_of_composite;

use super::tensor::Tensor;
use super::{elementwise, sort};

/// The results of a composite of `function`, or `None` if its decomposition is to be inlined.
pub fn native<'g>(function: &Function, composite: &Op, operands: &[Tensor<'g>]) -> Option<Vec<Tensor<'g>>> {
    match (op_of_composite(function, composite)?, operands) {
        (OpKind::TopK, &[x]) => {
            let values = function.type_of(composite.results[0]).shape()?;
            if values.element_count() == 0 { None } else { sort::top_k(x, *values.dims().last()?).ok() }
        }
        (OpKind::Binary(op), &[x, y]) => Some(vec![elementwise::binary(op, x, y).ok()?]),
        (OpKind::Unary(op), &[x]) => Some(vec![elementwise::unary(op, x).ok()?]),
        _ => None,
    }
}
