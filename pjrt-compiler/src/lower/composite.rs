//! Composites that stand for CHLO ops, which is how JAX sends those. Our own lowering is shorter than their
//! decomposition: that of `top_k` is a whole sort.

use pjrt_core::Shape;
use pjrt_stablehlo::ir::{BinaryOp, UnaryOp};

use super::tensor::Tensor;
use super::{elementwise, sort};

/// The results, if `name` is an op that we have and the signature is that op's.
pub fn native<'g>(name: &str, operands: &[Tensor<'g>], results: &[&Shape]) -> Option<Vec<Tensor<'g>>> {
    let tensors = match (name, operands) {
        ("chlo.top_k", &[x]) => {
            let count =
                results.first()?.dims().last().filter(|&count| (1..=*x.dims().last().unwrap_or(&0)).contains(count))?;
            sort::top_k(x, *count).ok().filter(|_| x.re.size() > 0)?
        }
        ("chlo.mulhi", &[x, y]) if x.element.is_integer() && (x.element, x.dims()) == (y.element, y.dims()) => {
            vec![elementwise::binary(BinaryOp::MulHi, x, y).ok()?]
        }
        (_, &[x]) if name.starts_with("chlo.") && (x.element.is_float() || x.element.is_complex()) => {
            vec![elementwise::unary(*UnaryOp::ALL.iter().find(|op| op.name() == name)?, x).ok()?]
        }
        _ => return None,
    };
    let fits =
        |(tensor, shape): (&Tensor, &&Shape)| tensor.element == shape.element() && tensor.dims()[..] == *shape.dims();
    (tensors.len() == results.len() && tensors.iter().zip(results).all(fits)).then_some(tensors)
}
