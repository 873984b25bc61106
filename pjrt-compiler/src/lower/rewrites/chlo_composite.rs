//! A composite that stands for a CHLO op, which is how JAX sends those, is lowered as that op.
//!
//! ```text
//! before   composite "chlo.top_k" = slice(sort(x, iota))
//! after    top_k(x)
//! ```
//!
//! A composite means the same as its decomposition, and our own lowering of these is shorter. It is used only if the
//! name, the attributes and all types are the op's. Elementary functions keep the bounds of `docs/lowering.md`.

use pjrt_stablehlo::ir::{Function, Op, OpKind};
use pjrt_stablehlo::op_of_composite;

use crate::lower::tensor::Tensor;
use crate::lower::{elementwise, ragged_dot, sort};
use crate::rewrite::Rewrite;

/// The results of a composite of `function`, or `None` if its decomposition is to be inlined.
pub fn native<'g>(function: &Function, composite: &Op, operands: &[Tensor<'g>]) -> Option<Vec<Tensor<'g>>> {
    if !operands.first()?.re.graph.allows(Rewrite::ChloComposite) {
        return None;
    }
    match (op_of_composite(function, composite)?, operands) {
        (OpKind::TopK, &[x]) => {
            let values = function.type_of(composite.results[0]).shape()?;
            if values.element_count() == 0 { None } else { sort::top_k(x, *values.dims().last()?).ok() }
        }
        (OpKind::RaggedDot(product), &[lhs, rhs, sizes]) => {
            let result = function.type_of(composite.results[0]).shape()?;
            Some(vec![ragged_dot::ragged_dot([lhs, rhs, sizes], &product, result).ok()?])
        }
        (OpKind::Binary(op), &[x, y]) => Some(vec![elementwise::binary(op, x, y).ok()?]),
        (OpKind::Unary(op), &[x]) => Some(vec![elementwise::unary(op, x).ok()?]),
        _ => None,
    }
}
