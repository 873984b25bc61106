//! Factorisations and triangular systems, as loops around matrix products.
//!
//! The algorithms take `[batch, rows, columns]` tensors with `F32` or `F64` parts and no empty dimension.

mod householder;
mod jacobi;
mod matrix;
mod panels;
mod triangular;

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::Transposition;

use super::tensor::Tensor;
use crate::graph::{position_type, size_of};
use crate::plan::Scalar;

/// Runs `algorithm` on the operands as batches of wide matrices, and gives its results their `shapes`.
fn on_matrices<'g, const N: usize, const M: usize>(
    operands: [Tensor<'g>; N],
    shapes: [&Shape; M],
    algorithm: impl FnOnce([Tensor<'g>; N]) -> Result<[Tensor<'g>; M]>,
) -> Result<Vec<Tensor<'g>>> {
    if shapes[0].element_count() == 0 {
        return Ok(shapes.map(|shape| Tensor::zero(operands[0].re.graph, shape)).to_vec());
    }
    let batch = shapes[0].rank() - 2;
    if shapes[0].dims()[batch..].iter().any(|&extent| position_type(extent) != Scalar::I32) {
        return Err(Error::unimplemented(format!("{} is over the limit of 2^30 rows or columns", shapes[0])));
    }
    let matrices = operands.map(|operand| {
        let dims = operand.dims();
        let dims = [size_of(&dims[..batch]), dims[batch], size_of(&dims[batch + 1..])];
        Tensor::of(operand.wide(), operand.im).map(|part| part.reshape(&dims))
    });
    let restore =
        |(result, shape): (Tensor<'g>, &Shape)| result.map(|part| part.reshape(shape.dims())).convert(shape.element());
    Ok(algorithm(matrices)?.into_iter().zip(shapes).map(restore).collect())
}

pub fn cholesky<'g>(a: Tensor<'g>, lower: bool, result: &Shape) -> Result<Vec<Tensor<'g>>> {
    on_matrices([a], [result], |[a]| Ok([triangular::cholesky(a.transposed_if(lower))?.transposed_if(lower)]))
}

/// Which system `triangular_solve` poses.
pub struct System {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose_a: Transposition,
}

pub fn triangular_solve<'g>(a: Tensor<'g>, b: Tensor<'g>, system: System, result: &Shape) -> Result<Vec<Tensor<'g>>> {
    on_matrices([a, b], [result], |[a, b]| {
        // A system with the matrix on the right is the transpose of one with it on the left, and an upper triangle
        // is a lower one read backwards.
        let transposed = (system.transpose_a != Transposition::None) == system.left_side;
        let flip = |x: Tensor<'g>, dims: &[usize]| {
            x.map(|part| if system.lower == transposed { part.reverse(dims) } else { part })
        };
        let a = if system.transpose_a == Transposition::Adjoint { a.conj() } else { a }.transposed_if(transposed);
        let x =
            triangular::solve(flip(a, &[1, 2]), flip(b.transposed_if(!system.left_side), &[1]), system.unit_diagonal)?;
        Ok([flip(x, &[1]).transposed_if(!system.left_side)])
    })
}

/// LAPACK's `geqrf`: R with the reflectors beneath it, and their scales.
pub fn qr<'g>(a: Tensor<'g>, results: [&Shape; 2]) -> Result<Vec<Tensor<'g>>> {
    on_matrices([a], results, |[a]| {
        let [packed, scales] = householder::factor(a.transposed(), a.position(0))?;
        Ok([packed.transposed(), scales])
    })
}

/// LAPACK's `orgqr`: the first columns of the product of the reflectors.
pub fn reflector_product<'g>(packed: Tensor<'g>, scales: Tensor<'g>, result: &Shape) -> Result<Vec<Tensor<'g>>> {
    on_matrices([packed, scales], [result], |[packed, scales]| {
        Ok([householder::expand(packed.transposed(), scales)?.transposed()])
    })
}

/// The eigenvectors, as columns, and the eigenvalues of the Hermitian matrices that one triangle gives.
pub fn eigh<'g>(a: Tensor<'g>, lower: bool, sort: bool, results: [&Shape; 2]) -> Result<Vec<Tensor<'g>>> {
    on_matrices([a], results, |[a]| jacobi::eigh(if lower { a } else { a.adjoint() }, sort))
}
