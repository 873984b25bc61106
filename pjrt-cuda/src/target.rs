//! What a GPU tells the compiler about itself. None of these numbers has been measured on one.

use pjrt_compiler::plan::{Epilogue, ExprKind, LibraryOp, Linalg, Matmul, Op, Routine, Scalar};
use pjrt_compiler::{Blas, Costs, MatmulForm, MatmulQuery, OperandTypes, Rewrite, Target};
use pjrt_core::backend::Reduction;

use crate::libraries::{Libraries, Search};
use crate::{fft_limits, nccl};

/// The alignment of temporaries and constants, at which cuBLAS uses its fastest kernels.
pub(crate) const ALIGNMENT: usize = 256;
/// With no more multiplications than this in each matrix, a matmul is better off fused with its neighbours.
const TINY_WORK: usize = 512;
/// The host waits for the device before each tile of a `ragged_dot`. This many multiplications take longer.
const LEAST_RAGGED_WORK: usize = 1 << 31;
/// Up to this order the expansion of a factorisation is a few small kernels, and spares loading cuSOLVER.
const LARGEST_FUSED_ORDER: usize = 8;
/// Jacobi's methods move the whole batch through memory for each row in each sweep, which beyond this order is slower
/// than a call for each matrix.
const LARGEST_JACOBI_ORDER: usize = 32;
/// A kernel does two ops for each row and element. With more rows that takes longer than a copy and cuBLAS.
const MOST_ROWS_OF_KERNEL: usize = 16;
/// With more rows a copy is cheap beside the matmul, and lets cuBLAS choose among all of its kernels.
const MOST_ROWS_WITH_TABLE: usize = 256;

/// The renderer cuts long reductions into pieces itself.
pub(crate) struct Cuda {
    /// Where cuSOLVER is looked for. Without this, plans are made as if it were installed.
    pub search: Option<Search>,
    /// The most bytes of a convolution's patches.
    pub patch_limit: usize,
}

impl Cuda {
    fn has_cusolver(&self) -> bool {
        self.search.clone().is_none_or(|search| Libraries::new(search).and_then(|found| found.cusolver()).is_ok())
    }

    fn takes_linalg(&self, op: &Linalg) -> bool {
        // Most of NVIDIA's routines count a matrix's elements in an `int`.
        let slots = [op.operands(), op.results()].concat();
        if slots.iter().any(|slot| slot.rows.saturating_mul(slot.columns) >= i32::MAX as usize) {
            return false;
        }
        // A library takes one matrix at a time, and an expansion one column of all matrices at a time.
        let beats_expansion = |steps: usize| steps > LARGEST_FUSED_ORDER && op.batch <= steps;
        let diagonal = op.rows.min(op.columns);
        match op.routine {
            Routine::Permutation { size } => op.rows > 0 && size > LARGEST_FUSED_ORDER,
            Routine::TriangularSolve(_) => beats_expansion(op.order()),
            Routine::Cholesky { .. } | Routine::Lu | Routine::Qr => beats_expansion(diagonal) && self.has_cusolver(),
            Routine::FormQ { reflectors } | Routine::ApplyQ { reflectors, .. } => {
                beats_expansion(reflectors) && self.has_cusolver()
            }
            Routine::Svd(_) if op.rows < op.columns => false,
            Routine::Eigh { .. } | Routine::Svd(_) => {
                (beats_expansion(diagonal) || diagonal > LARGEST_JACOBI_ORDER) && self.has_cusolver()
            }
            // These have no expansion. If cuSOLVER is missing, compiling the step says so, and how to install it.
            Routine::Eig { left: false, .. } | Routine::Tridiagonal { .. } => true,
            _ => false,
        }
    }
}

impl Target for Cuda {
    fn costs(&self) -> Costs {
        // A GPU does some tens of additions in the time that it moves one element.
        Costs {
            alignment: ALIGNMENT,
            cached_access: 20.0,
            uncached_access: 120.0,
            cached_elements: 4_000_000,
            kernel_start: 4096.0,
            dearest_repeated_op: u32::MAX,
            longest_serial_row: 1 << 16,
            parallel_rows: 8,
            tile_bytes: 128 << 20,
            least_tile_bytes: 128 << 20,
        }
    }

    fn takes_library_op(&self, op: &LibraryOp) -> bool {
        match op {
            LibraryOp::Fft(fft) => fft_limits::fits(fft),
            LibraryOp::Linalg(op) => self.takes_linalg(op),
            _ => false,
        }
    }

    fn fft_factor(&self, _length: usize, _lines: usize) -> Option<usize> {
        Some(fft_limits::FACTOR)
    }

    fn takes_reduction(&self, reduction: Reduction, scalar: Scalar) -> bool {
        nccl::takes_reduction(reduction, scalar)
    }

    fn linalg_needs_guards(&self) -> bool {
        true
    }

    fn matmul_form(&self, &MatmulQuery { m, n, k, .. }: &MatmulQuery) -> MatmulForm {
        if m.saturating_mul(n).saturating_mul(k) <= TINY_WORK {
            return MatmulForm::Kernel;
        }
        MatmulForm::Step { operands: OperandTypes::Unchanged, wants_contiguous_rhs: false }
    }

    fn blas(&self) -> Blas {
        Blas {
            largest_patches: self.patch_limit,
            most_rows_of_kernel: MOST_ROWS_OF_KERNEL,
            most_rows_with_table: MOST_ROWS_WITH_TABLE,
            has_tensor_cores: true,
        }
    }

    fn extra_steps_pay(&self, rewrite: Rewrite, elements: usize) -> bool {
        rewrite == Rewrite::RaggedTiles && elements >= LEAST_RAGGED_WORK
    }

    fn takes_epilogue(&self, matmul: &Matmul) -> bool {
        cublas_has_epilogue(matmul)
    }
}

/// cuBLAS has one epilogue: it rounds the `f32` sums of 16-bit operands to their type.
pub(crate) fn cublas_has_epilogue(matmul: &Matmul) -> bool {
    let Some(Epilogue { function, inputs }) = &matmul.epilogue else { return true };
    let ExprKind::Apply(Op::Convert, operands) = &function.exprs[function.results[0].index()].kind else {
        return false;
    };
    inputs.is_empty()
        && function.exprs[operands[0].index()].kind == ExprKind::Parameter(0)
        && matches!(matmul.lhs.scalar, Scalar::F16 | Scalar::BF16)
        && matmul.out.scalar == matmul.lhs.scalar
}
