//! A library op becomes one step of the backend's, and not its expansion into other primitives.
//!
//! ```text
//! before   y = matmul(dft_matrix, x), twiddles, matmul…
//! after    y = fft(roots, x)
//! ```
//!
//! The target must say that it takes the op, with these very types and sizes. The step and the expansion compute the
//! same function, each with its own rounding errors.

use crate::graph::builder::{Builder, Value};
use crate::graph::node::CompoundKind;
use crate::plan::LibraryOp;
use crate::rewrite::Rewrite;

impl Builder {
    /// Whether `op` is to be a step, and not be expanded.
    pub fn has_library_step(&self, op: &LibraryOp) -> bool {
        self.allows(Rewrite::LibraryStep) && self.config.target.takes_library_op(op)
    }

    /// The outputs of an op that [has a step](Self::has_library_step). The inputs are those that it describes, in any
    /// shape of the same size.
    pub fn library_step<'g>(&'g self, op: LibraryOp, inputs: &[Value<'g>]) -> Vec<Value<'g>> {
        let description = op.describe();
        let given = inputs.iter().map(|input| (input.scalar(), input.node().bytes()));
        let described = description.inputs.iter().map(|input| (input.scalar, input.bytes()));
        assert!(given.eq(described), "the inputs of `{}` are not those that it describes", description.title);
        let outputs = description.outputs.iter().map(|output| (output.scalar, output.dims[..].into())).collect();
        self.compound(CompoundKind::Library(op), inputs, outputs)
    }
}
