//! Generates the call of a precompiled routine. Operands and results pass through the frame.

use pjrt_compiler::plan::{ExprId, Op};
use pjrt_core::{Error, Result};

use super::builder::{Builder, Vectors};
use super::routine::{Routine, enter};
use super::x86::{Address, Instruction, Spacing};

/// A routine takes fewer elements than this one at a time.
const ROUTINE_LANES: usize = 16;
/// An op of this cost takes them one at a time anyway.
const SCALAR_COST: u32 = 60;

impl Builder<'_> {
    pub fn call(&mut self, id: ExprId, op: Op, operands: &[ExprId]) -> Result<Vectors> {
        let (expr, operand) = (self.expr(id), self.expr(operands[operands.len() - 1]).scalar);
        let missing = || Error::internal(format!("no routine for {op:?} from {operand} to {}", expr.scalar));
        let map = pjrt_simd::elementwise(self.isa, op, operand, expr.scalar).ok_or_else(missing)?.map;
        let count = if self.layout.is_vector(expr.axes) { self.count } else { 1 };
        let lanes = self.layout.lanes();
        let columns =
            if count > 2 && op.cost() < SCALAR_COST { count.next_multiple_of(lanes).max(ROUTINE_LANES) } else { count };
        let spacing = |frame: usize, scalar: pjrt_compiler::plan::Scalar, first: usize| {
            Spacing::dense(Address::Frame(frame + first * scalar.bytes()), scalar, lanes.min(columns - first))
        };

        let mut inputs = [0; 3];
        for (input, &operand) in inputs.iter_mut().zip(operands) {
            let scalar = self.expr(operand).scalar;
            *input = self.function.reserve(columns * scalar.bytes());
            for first in (0..columns).step_by(lanes) {
                self.function.store(scalar, self.vector(operand, first / lanes), spacing(*input, scalar, first));
            }
        }
        let out = self.function.reserve(columns * expr.scalar.bytes());
        let routine = Box::new(Routine { map, inputs, out, columns });
        let (function, argument) =
            ((enter as *const ()).expose_provenance(), (&raw const *routine).expose_provenance());
        self.function.push(Instruction::Call { function, argument });
        self.routines.push(routine);
        let result = |first| self.function.load(expr.scalar, spacing(out, expr.scalar, first));
        Ok((0..count).step_by(lanes).map(result).collect())
    }
}
