//! Generates the call of a precompiled routine. Operands and results pass through the frame.

use pjrt_compiler::plan::{ExprId, Op, Scalar};
use pjrt_core::{Error, Result};
use smallvec::SmallVec;

use super::builder::{Builder, Vectors};
use super::routine::{Routine, enter, is_call};
use super::x86::{Address, Call, Function, Instruction, Spacing};

/// A routine takes fewer elements than this one at a time.
const ROUTINE_LANES: usize = 16;
/// An op of this cost takes them one at a time anyway.
const SCALAR_COST: u32 = 60;

/// A routine whose operands are in the frame.
struct Prepared {
    call: Call,
    /// Where it writes each vector of its result.
    results: SmallVec<[Spacing; 4]>,
}

impl Builder<'_> {
    pub fn call(&mut self, id: ExprId, op: Op, operands: &[ExprId]) -> Result<Vectors> {
        let Prepared { call, results } = self.prepare(id, op, operands)?;
        self.function.push(Instruction::Call(call));
        let scalar = self.expr(id).scalar;
        Ok(results.into_iter().map(|result| self.function.load(scalar, result)).collect())
    }

    /// The routine's result if the byte at `flag` in the frame is set, and otherwise `usual`.
    pub fn call_if(
        &mut self,
        flag: usize,
        id: ExprId,
        op: Op,
        operands: &[ExprId],
        usual: &Vectors,
    ) -> Result<Vectors> {
        let Prepared { call, results } = self.prepare(id, op, operands)?;
        let scalar = self.expr(id).scalar;
        for (vector, &result) in results.iter().enumerate() {
            self.function.store(scalar, usual[vector.min(usual.len() - 1)], result);
        }
        self.function.push(Instruction::RareCall { flag, call });
        Ok(results.into_iter().map(|result| self.function.load(scalar, result)).collect())
    }

    /// Sets a byte in the frame if a truth holds in any lane that counts, and returns its place.
    pub fn flag(&mut self, id: ExprId, truths: &Vectors) -> usize {
        let either = |function: &mut Function, a, b| function.apply(Op::Or, Scalar::Pred, Scalar::Pred, &[a, b]);
        let never = self.function.constant(Scalar::Pred, 0);
        let is_vector = self.layout.is_vector(self.expr(id).axes);
        let mut any = None;
        for (&truth, lanes) in truths.iter().zip(self.lanes()) {
            let truth = if is_vector { self.function.first_lanes(Scalar::Pred, truth, lanes, never) } else { truth };
            any = Some(any.map_or(truth, |earlier| either(&mut self.function, earlier, truth)));
        }
        let any = self.function.fold(Scalar::Pred, any.expect("a value has a vector"), either);
        let flag = self.function.reserve(1);
        self.function.store(Scalar::Pred, any, Spacing::dense(Address::Frame(flag), Scalar::Pred, 1));
        flag
    }

    fn prepare(&mut self, id: ExprId, op: Op, operands: &[ExprId]) -> Result<Prepared> {
        let (expr, operand) = (self.expr(id), self.expr(operands[operands.len() - 1]).scalar);
        let missing = || Error::internal(format!("no routine for {op:?} from {operand} to {}", expr.scalar));
        let map = pjrt_simd::elementwise(self.isa, op, operand, expr.scalar).ok_or_else(missing)?.map;
        let count = if self.layout.is_vector(expr.axes) { self.count } else { 1 };
        let lanes = self.layout.lanes();
        let columns = if count <= 2 || op.cost() >= SCALAR_COST {
            count
        } else if is_call(self.kernel, expr) {
            count.next_multiple_of(lanes).max(ROUTINE_LANES)
        } else {
            count.next_multiple_of(lanes)
        };
        let spacing = |frame: usize, scalar: Scalar, first: usize| {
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
        let call = Call {
            function: (enter as *const ()).expose_provenance(),
            argument: (&raw const *routine).expose_provenance(),
        };
        self.routines.push(routine);
        Ok(Prepared {
            call,
            results: (0..count).step_by(lanes).map(|first| spacing(out, expr.scalar, first)).collect(),
        })
    }
}
