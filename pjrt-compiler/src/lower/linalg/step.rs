//! A routine as a library step, whose arrays are column-major and have the parts of a complex number side by side.

use crate::graph::{Builder, Value};
use crate::lower::tensor::Tensor;
use crate::plan::{LibraryOp, Linalg, Routine, Scalar, Slot, TriangularSystem};

/// The tensor in an array that is laid out as the step has it.
fn from_array(array: Value<'_>) -> Tensor<'_> {
    let columns = match array.rank() {
        4 => Tensor::complex(array.pick(3, 0), array.pick(3, 1)),
        _ if array.scalar() == Scalar::I32 => Tensor::integers(array),
        _ => Tensor::of(array, None),
    };
    columns.transposed()
}

pub fn zeros(graph: &Builder, op: Linalg, slot: Slot) -> Tensor<'_> {
    let array = op.array(slot);
    from_array(graph.splat(array.scalar, 0, &array.dims))
}

/// `None` if the backend declines.
pub fn step<'g>(op: Linalg, operands: &[Tensor<'g>]) -> Option<Vec<Tensor<'g>>> {
    let Routine::TriangularSolve(system) = op.routine else { return column_major_step(op, operands) };
    // A solve can cost less than transposing its matrix. Row-major arrays are the column-major ones of this system.
    let routine = Routine::TriangularSolve(TriangularSystem { left: !system.left, lower: !system.lower, ..system });
    let transposed = Linalg { routine, rows: op.columns, columns: op.rows, ..op };
    let results = column_major_step(transposed, &[operands[0].transposed(), operands[1].transposed()])?;
    Some(vec![results[0].transposed()])
}

fn column_major_step<'g>(op: Linalg, operands: &[Tensor<'g>]) -> Option<Vec<Tensor<'g>>> {
    let graph = operands[0].re.graph;
    if !graph.has_library_step(&LibraryOp::Linalg(op)) {
        return None;
    }
    let mut inputs = Vec::new();
    for operand in operands {
        if operand.re.size() > 0 {
            let columns = operand.transposed();
            inputs.push(columns.im.map_or(columns.re, |im| Value::stack(&[columns.re, im])));
        }
    }
    let mut outputs = graph.library_step(LibraryOp::Linalg(op), &inputs).into_iter();
    let result = |slot: Slot| match slot.is_empty() {
        true => zeros(graph, op, slot),
        false => from_array(outputs.next().expect("an output for each slot that is not empty")),
    };
    Some(op.results().into_iter().map(result).collect())
}
