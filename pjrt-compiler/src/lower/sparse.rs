//! The custom call by which JAX multiplies a matrix in compressed sparse row form on the CPU. It has no expansion.

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::CustomCall;

use super::tensor::{Tensor, storage};
use crate::graph::Value;
use crate::layouts::is_row_major;
use crate::plan::{LibraryOp, SparseMatmul};

pub fn matmul<'g>(
    call: &CustomCall,
    operands: &[Tensor<'g>],
    shapes: &[&Shape],
    results: &[&Shape],
) -> Result<Tensor<'g>> {
    let (Some(op), &[entries, offsets, columns, dense]) = (read(shapes, results), operands) else {
        return Err(Error::invalid_argument(
            "expected the entries, row offsets and columns of a sparse matrix, a dense vector or matrix of the \
             entries' type, and their product",
        ));
    };
    for name in ["operand_layouts", "result_layouts"] {
        if !call.attributes.get(name).is_none_or(is_row_major) {
            return Err(Error::unimplemented(format!("its `{name}` must be row-major")));
        }
    }
    let graph = entries.re.graph;
    let result = results[0];
    if [op.entries, op.rows, op.depth, op.columns].contains(&0) {
        return Ok(Tensor::zero(graph, result));
    }
    if !graph.has_library_step(&LibraryOp::SparseMatmul(op)) {
        return Err(Error::unimplemented("this backend has no routine for it"));
    }
    let multiply = |entries: Value<'g>, dense: Value<'g>| {
        let inputs = [entries, offsets.re, columns.re, dense];
        graph.library_step(LibraryOp::SparseMatmul(op), &inputs)[0].reshape(result.dims())
    };
    let Some((entries_im, dense_im)) = entries.im.zip(dense.im) else {
        return Ok(Tensor::real(result.element(), multiply(entries.re, dense.re)));
    };
    let re = multiply(entries.re, dense.re) - multiply(entries_im, dense_im);
    let im = multiply(entries.re, dense_im) + multiply(entries_im, dense.re);
    Ok(Tensor::complex(re, im))
}

/// The op, if the call has its signature.
fn read(shapes: &[&Shape], results: &[&Shape]) -> Option<SparseMatmul> {
    use ElementType::{F32, F64, S32, S64};
    let (&[entries, offsets, indices, dense], &[result]) = (shapes, results) else { return None };
    let (rows, depth, columns) = match (dense.dims(), result.dims()) {
        (&[depth], &[rows]) => (rows, depth, 1),
        (&[depth, columns], &[rows, same]) if columns == same => (rows, depth, columns),
        _ => return None,
    };
    let element = result.element();
    let has_types = matches!(element.real(), F32 | F64 | S32 | S64)
        && [entries.element(), dense.element()] == [element; 2]
        && matches!(indices.element(), S32 | S64)
        && offsets.element() == indices.element();
    let has_sizes = entries.rank() == 1 && indices.dims() == entries.dims() && offsets.dims() == [rows.checked_add(1)?];
    (has_types && has_sizes).then(|| SparseMatmul {
        scalar: storage(element),
        index: storage(indices.element()),
        entries: entries.dims()[0],
        rows,
        depth,
        columns,
    })
}
