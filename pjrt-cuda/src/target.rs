//! What a GPU tells the compiler about itself. None of these numbers has been measured on one.

use pjrt_compiler::plan::Matmul;
use pjrt_compiler::{Costs, MatmulForm, MatmulQuery, OperandTypes, Target};

use crate::epilogue::BiasAndRelu;

/// The alignment of temporaries and constants, at which cuBLAS uses its fastest kernels.
pub(crate) const ALIGNMENT: usize = 256;
/// With no more multiplications than this in each matrix, a matmul is better off fused with its neighbours.
const TINY_WORK: usize = 512;

/// It has no library steps, and the renderer cuts long reductions into pieces itself.
pub(crate) struct Cuda;

impl Target for Cuda {
    fn costs(&self) -> Costs {
        // A GPU does some tens of additions in the time that it moves one element.
        Costs {
            alignment: ALIGNMENT,
            cached_access: 20.0,
            uncached_access: 120.0,
            cached_elements: 4_000_000,
            kernel_start: 4096.0,
            longest_serial_row: 1 << 16,
            parallel_rows: 8,
        }
    }

    fn matmul_form(&self, &MatmulQuery { m, n, k, .. }: &MatmulQuery) -> MatmulForm {
        if m.saturating_mul(n).saturating_mul(k) <= TINY_WORK {
            return MatmulForm::Kernel;
        }
        MatmulForm::Step { operands: OperandTypes::Unchanged, wants_contiguous_rhs: false }
    }

    fn takes_epilogue(&self, matmul: &Matmul) -> bool {
        BiasAndRelu::of(matmul).is_some()
    }
}
