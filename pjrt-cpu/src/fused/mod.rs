//! Generates AVX2 code for a run of cheap element-wise ops, so that the values between them stay in registers.
//!
//! It takes microseconds: there is one pass to choose instructions and one to allocate registers and encode.

mod assembler;
mod lanes;
mod loops;
mod opcodes;
mod registers;
mod select;

pub use loops::generate;
use pjrt_compiler::plan::{Expr, ExprKind, Kernel, Op, Scalar};
use smallvec::SmallVec;

pub enum Node {
    Constant(u64),
    /// A tile in memory. One that repeats has one element in each row.
    Input {
        slot: usize,
        repeats: bool,
    },
    /// An op on earlier nodes.
    Apply(Op, SmallVec<[usize; 3]>),
}

#[derive(Default)]
pub struct Run {
    pub nodes: Vec<(Node, Scalar)>,
    /// Nodes, each with the slot that it is written to.
    pub outputs: Vec<(usize, usize)>,
    /// Outputs that may overwrite inputs, and so wait until those are all read.
    pub last_outputs: Vec<(usize, usize)>,
}

impl Run {
    /// Every slot that is read or written, whether it repeats, and its type.
    pub fn streams(&self) -> impl Iterator<Item = (usize, bool, Scalar)> {
        let inputs = self.nodes.iter().filter_map(|(node, scalar)| match *node {
            Node::Input { slot, repeats } => Some((slot, repeats, *scalar)),
            _ => None,
        });
        inputs
            .chain(self.outputs.iter().chain(&self.last_outputs).map(|&(node, slot)| (slot, false, self.nodes[node].1)))
    }
}

/// Whether generated code can compute an expression.
pub fn can_fuse(kernel: &Kernel, expr: &Expr) -> bool {
    use Op::*;
    use Scalar::*;
    let ExprKind::Apply(op, operands) = &expr.kind else { return false };
    let operand = kernel.exprs[operands[operands.len() - 1].index()].scalar;
    match (op, operand) {
        (Convert, F32) => !matches!(expr.scalar, U32 | I64 | U64),
        (Convert, F64) => expr.scalar == F32,
        (Convert, I64 | U64) => !expr.scalar.is_float(),
        (Convert, U32) => expr.scalar != F64,
        (Convert | Bitcast | Select | Add | Sub | Neg | Max | Min | And | Or | Xor | Shl | Eq | Ne | Lt | Le, _) => {
            true
        }
        (Mul, _) => !matches!(operand, I64 | U64),
        (Abs | Shr, _) => operand != I64,
        (Div | Sqrt | Rsqrt | Fma | Floor | Ceil | RoundEven, F32 | F64) => true,
        _ => false,
    }
}
