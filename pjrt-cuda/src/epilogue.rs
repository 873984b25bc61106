//! The epilogues that cuBLAS and cuBLASLt have: `round(max(sum + bias, 0))`, in which each op may be absent.

use pjrt_compiler::plan::{
    BufferId, Epilogue, EpilogueInput, ExprId, ExprKind, Function, Matmul, MatmulAxis, Op, Scalar,
};

/// What cuBLASLt must do beyond a matmul. Rounding needs only the type of the result.
#[derive(Clone, Copy, Default)]
pub(crate) struct BiasAndRelu {
    /// One `f32` for each column of the result.
    pub bias: Option<BufferId>,
    pub relu: bool,
}

impl BiasAndRelu {
    /// `None` if the matmul's epilogue is not one of these. Only an `f32` result takes a bias, and a batch neither.
    pub fn of(matmul: &Matmul) -> Option<Self> {
        let Some(Epilogue { function, inputs }) = &matmul.epilogue else { return Some(Self::default()) };
        let is_rounded = matmul.out.scalar != Scalar::F32;
        let mut value = function.results[0];
        if is_rounded {
            value = converted(function, value).filter(|_| matmul.out.scalar == matmul.lhs.scalar)?;
        }
        if function.exprs[value.index()].scalar != Scalar::F32 || matmul.lhs.scalar.wide() != Scalar::F32 {
            return None;
        }

        let is_zero = |id| function.exprs[converted(function, id).unwrap_or(id).index()].kind == ExprKind::Constant(0);
        let rectified = other_operand(function, value, Op::Max, is_zero);
        value = rectified.unwrap_or(value);
        // A ReLU gives the same before and after rounding, so a sum that was rounded already may be widened for it.
        if is_rounded
            && let Some(rounded) = converted(function, value)
            && function.exprs[rounded.index()].scalar == matmul.out.scalar
        {
            value = converted(function, rounded)?;
        }

        let is_parameter = |id: ExprId, index| function.exprs[id.index()].kind == ExprKind::Parameter(index);
        let bias = match &inputs[..] {
            [] => None,
            [bias] if !is_rounded && is_row(bias, matmul) => {
                value = other_operand(function, value, Op::Add, |id| is_parameter(id, 1))?;
                Some(bias.array.buffer)
            }
            _ => return None,
        };
        let found = Self { bias, relu: rectified.is_some() };
        (is_parameter(value, 0) && (matmul.batch.is_empty() || !found.needs_cublaslt())).then_some(found)
    }

    pub fn needs_cublaslt(self) -> bool {
        self.bias.is_some() || self.relu
    }
}

/// Whether the input is a vector of its own, with one element for each column of the result.
fn is_row(input: &EpilogueInput, matmul: &Matmul) -> bool {
    let Some((&along_row, across_rows)) = input.strides.split_last() else { return false };
    MatmulAxis::count(&matmul.n) > 1
        && input.array.buffer != matmul.out.buffer
        && input.offset == 0
        && along_row == 1
        && across_rows.iter().all(|&stride| stride == 0)
}

/// The operand, if `id` is a conversion.
fn converted(function: &Function, id: ExprId) -> Option<ExprId> {
    match &function.exprs[id.index()].kind {
        ExprKind::Apply(Op::Convert, operands) => Some(operands[0]),
        _ => None,
    }
}

/// If `id` applies the commutative `op`, and one operand `is_known`: the other.
fn other_operand(function: &Function, id: ExprId, op: Op, is_known: impl Fn(ExprId) -> bool) -> Option<ExprId> {
    match &function.exprs[id.index()].kind {
        ExprKind::Apply(own, operands) if *own == op => {
            let known = operands.iter().position(|&operand| is_known(operand))?;
            Some(operands[1 - known])
        }
        _ => None,
    }
}
