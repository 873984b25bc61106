//! Matmuls and triangular solves through cuBLAS.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasDiagType_t, cublasFillMode_t, cublasOperation_t, cublasSideMode_t, cudaDataType,
};
use pjrt_compiler::plan::{Linalg, Scalar, TriangularSystem};
use pjrt_core::{DevicePtr, Result};

use crate::driver::{Allocation, Bound, Context, Handle, Space, StreamRef};
use crate::libraries::cublas_call as call;
use crate::render::{Gemm, Matrix};
use crate::solver::by_type;

/// What NVIDIA advises for Hopper and later.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A handle and its workspace. All of its matmuls must run on one stream, directly or in graphs.
pub(crate) struct Blas {
    context: Arc<Context>,
    handle: Handle<sys::cublasContext>,
    workspace: Allocation,
    /// The stream that the handle is set to.
    stream: Option<usize>,
}

impl Blas {
    pub fn new(bound: &Bound) -> Result<Self> {
        let workspace = Allocation::new(bound, Space::Device, WORKSPACE_BYTES)?;
        // SAFETY: it writes one handle.
        let handle = Handle::create(|out| unsafe { call!(cublasCreate_v2(out)) })?;
        let blas = Self { context: bound.context.clone(), handle, workspace, stream: None };
        // Otherwise the parts of a sum may be added in the narrow type of its result.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        unsafe { call!(cublasSetMathMode(blas.handle.0, mode)) }?;
        Ok(blas)
    }

    /// Must follow the destruction of a stream that it has used, whose handle another stream may get.
    pub fn forget_stream(&mut self) {
        self.stream = None;
    }

    fn use_stream(&mut self, stream: StreamRef) -> Result<()> {
        if self.stream != Some(stream.handle.addr()) {
            self.stream = None;
            let workspace = self.workspace.address().as_ptr().cast();
            // SAFETY: the stream and the workspace are live. Setting the first discards the second.
            unsafe {
                call!(cublasSetStream_v2(self.handle.0, stream.handle.cast()))?;
                call!(cublasSetWorkspace_v2(self.handle.0, workspace, WORKSPACE_BYTES))?;
            }
            self.stream = Some(stream.handle.addr());
        }
        Ok(())
    }

    /// Overwrites `b` with the solution of one system.
    ///
    /// # Safety
    /// `a` and `b` are the matrices of one problem of `op`, whose sizes fit an `i32`. They are valid until it has ended.
    #[rustfmt::skip]
    pub unsafe fn solve(
        &mut self,
        stream: StreamRef,
        op: &Linalg,
        system: TriangularSystem,
        [a, b]: [DevicePtr; 2],
    ) -> Result<()> {
        use cublasDiagType_t::{CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT};
        use cublasFillMode_t::{CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER};
        use cublasSideMode_t::{CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT};
        static SINGLE_ONE: sys::cuComplex = sys::cuComplex { x: 1.0, y: 0.0 };
        static DOUBLE_ONE: sys::cuDoubleComplex = sys::cuDoubleComplex { x: 1.0, y: 0.0 };

        self.use_stream(stream)?;
        let side = if system.left { CUBLAS_SIDE_LEFT } else { CUBLAS_SIDE_RIGHT };
        let triangle = if system.lower { CUBLAS_FILL_MODE_LOWER } else { CUBLAS_FILL_MODE_UPPER };
        let diagonal = if system.unit_diagonal { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT };
        let operation = match (system.transposes, system.conjugates) {
            (false, _) => cublasOperation_t::CUBLAS_OP_N,
            (true, false) => cublasOperation_t::CUBLAS_OP_T,
            (true, true) => cublasOperation_t::CUBLAS_OP_C,
        };
        // A real routine reads only the real part.
        let one: *const c_void =
            if op.scalar == Scalar::F32 { (&raw const SINGLE_ONE).cast() } else { (&raw const DOUBLE_ONE).cast() };
        let [m, n, order] = [op.rows, op.columns, op.order()].map(|size| size as i32);
        // SAFETY: the caller's promise.
        unsafe {
            by_type!(call, op, [cublasStrsm_v2, cublasDtrsm_v2, cublasCtrsm_v2, cublasZtrsm_v2]
                (self.handle.0, side, triangle, operation, diagonal, m, n, one.cast(),
                 a.as_ptr().cast(), order, b.as_ptr().cast(), m))
        }
    }

    /// # Safety
    /// `addresses` are those of `a`, `b` and `c`, which are valid until the matmul has ended.
    #[rustfmt::skip]
    pub unsafe fn multiply(&mut self, stream: StreamRef, gemm: &Gemm, addresses: [DevicePtr; 3]) -> Result<()> {
        self.use_stream(stream)?;
        let Gemm { m, n, k, batch, a, b, c, .. } = gemm;
        let [a_address, b_address, c_address] = addresses.map(|address| address.as_ptr().cast::<c_void>());
        let [one, zero] = scales(gemm);
        let algorithm = sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;
        // SAFETY: the caller's promise. The scales are read before the call returns.
        unsafe {
            if gemm.has_tables {
                return call!(cublasGemmBatchedEx(
                    self.handle.0, operation(a), operation(b), *m, *n, *k, one,
                    a_address.cast(), data_type(a), a.leading,
                    b_address.cast(), data_type(b), b.leading, zero,
                    c_address.cast(), data_type(c), c.leading,
                    *batch, compute_type(gemm), algorithm,
                ));
            }
            call!(cublasGemmStridedBatchedEx(
                self.handle.0, operation(a), operation(b), *m, *n, *k, one,
                a_address, data_type(a), a.leading, a.batch_stride,
                b_address, data_type(b), b.leading, b.batch_stride, zero,
                c_address, data_type(c), c.leading, c.batch_stride,
                *batch, compute_type(gemm), algorithm,
            ))
        }
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        self.context.release(|| unsafe { call!(cublasDestroy_v2(self.handle.0)) });
    }
}

/// One and zero, of the type in which the sum is formed.
fn scales(gemm: &Gemm) -> [*const c_void; 2] {
    match gemm.c.scalar {
        Scalar::F64 => [&1f64, &0f64].map(|scale: &'static f64| std::ptr::from_ref(scale).cast()),
        Scalar::I32 => [&1i32, &0i32].map(|scale: &'static i32| std::ptr::from_ref(scale).cast()),
        _ => [&1f32, &0f32].map(|scale: &'static f32| std::ptr::from_ref(scale).cast()),
    }
}

fn operation(matrix: &Matrix) -> cublasOperation_t {
    if matrix.is_transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

fn data_type(matrix: &Matrix) -> cudaDataType {
    match matrix.scalar {
        Scalar::F16 => cudaDataType::CUDA_R_16F,
        Scalar::BF16 => cudaDataType::CUDA_R_16BF,
        Scalar::F64 => cudaDataType::CUDA_R_64F,
        Scalar::I8 => cudaDataType::CUDA_R_8I,
        Scalar::I32 => cudaDataType::CUDA_R_32I,
        _ => cudaDataType::CUDA_R_32F,
    }
}

fn compute_type(gemm: &Gemm) -> cublasComputeType_t {
    match gemm.a.scalar {
        Scalar::F64 => cublasComputeType_t::CUBLAS_COMPUTE_64F,
        Scalar::I8 => cublasComputeType_t::CUBLAS_COMPUTE_32I,
        Scalar::F32 if gemm.may_round => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
    }
}
