//! Linear algebra as calls of cuSOLVER and cuBLAS, with kernels for what those leave undone.

use pjrt_compiler::plan::{Action, BufferId, Entries, LibraryCall, Linalg, Place, Routine, Scalar, Slot};
use pjrt_core::Result;

use super::source::{Signature, emit};
use super::{ALIGNMENT, Command, Renderer, index_type};

/// A routine of NVIDIA's for each problem of a batch. It works in place on the first result.
#[derive(Clone, Debug)]
pub(crate) struct Solve {
    pub op: Linalg,
    pub operands: Vec<Batch>,
    pub results: Vec<Batch>,
    /// Scratch for what a routine writes and the step does not give.
    pub unused: Place,
}

/// An array with a share for each problem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub place: Place,
    pub bytes_each: usize,
}

impl Renderer<'_> {
    pub(super) fn linalg(&mut self, op: &Linalg, call: &LibraryCall) -> Result<()> {
        let unused = self.scratch(ALIGNMENT, 1)?;
        let operands = self.batches(op, op.operands(), &call.inputs, unused);
        let mut results = self.batches(op, op.results(), &call.outputs, unused);
        if let Routine::Permutation { size } = op.routine {
            return self.permutation(op, operands[0].place, 0, results[0].place, size);
        }

        let bytes = op.batch * results[0].bytes_each;
        self.as_kernel(&Action::Copy { from: call.inputs[op.routine.subject()], to: call.outputs[0], bytes })?;
        let wanted = results.clone();
        let packs_vectors = matches!(op.routine, Routine::Eig { right: true, .. }) && !op.is_complex;
        if packs_vectors {
            results[3] = Batch { place: self.scratch(bytes, 1)?, bytes_each: results[0].bytes_each };
        }
        self.commands.push(Command::Solve(Solve { op: *op, operands, results: results.clone(), unused }));

        if packs_vectors {
            self.unpack_eigenvectors(op, results[1].place, results[3].place, wanted[3].place)?;
        } else if op.routine == Routine::Lu {
            self.permutation(op, results[1].place, 1, results[2].place, op.rows)?;
        }
        Ok(())
    }

    /// One for each slot. An empty slot has no buffer, but NVIDIA's routines may refuse a null pointer.
    fn batches(&self, op: &Linalg, slots: Vec<Slot>, buffers: &[BufferId], unused: Place) -> Vec<Batch> {
        let mut places = buffers.iter().map(|&buffer| self.place(buffer));
        let batch = |slot: Slot| Batch {
            place: if slot.is_empty() {
                unused
            } else {
                places.next().expect("a buffer for each slot that is not empty")
            },
            bytes_each: op.array(slot).bytes() / op.batch,
        };
        slots.into_iter().map(batch).collect()
    }

    /// A thread makes the row exchanges of one problem in turn. `first` is the number of the first row in `pivots`.
    fn permutation(&mut self, op: &Linalg, pivots: Place, first: u32, permutation: Place, size: usize) -> Result<()> {
        let slots = if op.routine == Routine::Lu { op.results() } else { op.operands() };
        let count = slots.iter().find(|slot| slot.entries == Entries::Integer).map_or(0, |slot| slot.rows);
        let mut signature = Signature::default();
        let pivots = signature.pointer(pivots, "u32", false);
        let permutation = signature.pointer(permutation, "u32", true);
        let mut body = String::new();
        emit!(body, "u32* const rows = {permutation} + i * {size};");
        emit!(body, "for (u32 row = 0; row < {size}; row++) rows[row] = row;");
        emit!(body, "for (u32 row = 0; row < {count}; row++) {{");
        emit!(body, "const u32 other = {pivots}[i * {count} + row] - {first};");
        emit!(body, "if (other >= {size}) continue;");
        emit!(body, "const u32 own = rows[row];\nrows[row] = rows[other];\nrows[other] = own;\n}}");
        self.launch_each(signature, index_type(op.batch * size), op.batch, &body)
    }

    /// The two columns of a conjugate pair hold the real and the imaginary part of the first one's vector. That is the
    /// one whose eigenvalue has a positive imaginary part.
    fn unpack_eigenvectors(&mut self, op: &Linalg, values: Place, packed: Place, vectors: Place) -> Result<()> {
        let scalar: Scalar = op.scalar;
        let n = op.rows;
        let count = op.batch * n * n;
        let mut signature = Signature::default();
        let mut body = String::new();
        emit!(body, "const {scalar} sign = {};", signature.load(values, scalar, &format!("i / {n} * 2 + 1")));
        // After a failure the values are not specified, so they must not lead outside the matrix.
        emit!(body, "const bool is_first = sign > 0 && i / {n} % {n} + 1 < {n};");
        emit!(body, "const bool is_second = sign < 0 && i / {n} % {n} > 0;");
        let partner = format!("is_first ? i + {n} : is_second ? i - {n} : i");
        emit!(body, "const {scalar} own = {};", signature.load(packed, scalar, "i"));
        emit!(body, "const {scalar} other = {};", signature.load(packed, scalar, &partner));
        emit!(body, "const {scalar} re = is_second ? other : own;");
        emit!(body, "const {scalar} im = is_first ? other : is_second ? -own : 0;");
        emit!(body, "{}", signature.store(vectors, scalar, "2 * i", "re"));
        emit!(body, "{}", signature.store(vectors, scalar, "2 * i + 1", "im"));
        self.launch_each(signature, index_type(2 * count), count, &body)
    }
}
