//! Matmuls through cuBLAS.

mod light;
mod probe;

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublas::sys::{self, cublasComputeType_t, cublasOperation_t, cublasStatus_t, cudaDataType};
use light::Light;
use pjrt_compiler::plan::Scalar;
use pjrt_core::{DevicePtr, Error, ErrorCode, Result};

use crate::driver::{Allocation, Bound, Context, Handle, Space, StreamRef};
use crate::render::{Gemm, Matrix};

/// What NVIDIA advises for Hopper and later.
const WORKSPACE_BYTES: usize = 32 << 20;

macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, status: cublasStatus_t) -> Result<()> {
    let code = match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => return Ok(()),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => ErrorCode::ResourceExhausted,
        _ => ErrorCode::Internal,
    };
    Err(Error::new(code, format!("{} gave {status:?}", function.trim_end_matches("_v2"))))
}

pub(crate) fn major_version() -> Result<i32> {
    let mut major = 0;
    // SAFETY: it writes one integer.
    unsafe { call!(cublasGetProperty(sys::libraryPropertyType::MAJOR_VERSION, &mut major)) }.map(|()| major)
}

/// A handle and its workspace. All of its matmuls must run on one stream, directly or in graphs.
pub(crate) struct Blas {
    context: Arc<Context>,
    handle: Handle<sys::cublasContext>,
    light: Option<Light>,
    workspace: Allocation,
    /// The stream that the handle is set to.
    stream: Option<usize>,
}

impl Blas {
    pub fn new(bound: &Bound) -> Result<Self> {
        let workspace = Allocation::new(bound, Space::Device, WORKSPACE_BYTES)?;
        // SAFETY: it writes one handle.
        let handle = Handle::create(|out| unsafe { call!(cublasCreate_v2(out)) })?;
        let mut blas = Self { context: bound.context.clone(), handle, light: None, workspace, stream: None };
        // Otherwise the parts of a sum may be added in the narrow type of its result.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        unsafe { call!(cublasSetMathMode(blas.handle.0, mode)) }?;
        blas.light = Light::new(bound)?;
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

    /// Gives false, having done nothing, if the epilogue must be done apart.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply), and the bias, if there is one, is valid as long.
    pub unsafe fn multiply_with_epilogue(
        &mut self,
        stream: StreamRef,
        gemm: &Gemm,
        [a, b, c]: [DevicePtr; 3],
        bias: DevicePtr,
    ) -> Result<bool> {
        // SAFETY: the caller's promise, and the workspace outlives all work on the device.
        self.light.as_mut().map_or(Ok(false), |light| unsafe {
            light.multiply(stream, gemm, [a, b, c, bias], self.workspace.address())
        })
    }

    /// Leaves out the epilogue.
    ///
    /// # Safety
    /// `addresses` are those of `a`, `b` and `c`, which are valid until the matmul has ended.
    pub unsafe fn multiply(&mut self, stream: StreamRef, gemm: &Gemm, addresses: [DevicePtr; 3]) -> Result<()> {
        self.use_stream(stream)?;
        let Gemm { m, n, k, batch, a, b, c, .. } = gemm;
        let [a_address, b_address, c_address] = addresses.map(|address| address.as_ptr().cast::<c_void>());
        let [one, zero] = scales(gemm);
        // SAFETY: the caller's promise. The scales are read before the call returns.
        unsafe {
            call!(cublasGemmStridedBatchedEx(
                self.handle.0,
                operation(a),
                operation(b),
                *m,
                *n,
                *k,
                one,
                a_address,
                data_type(a),
                a.leading,
                a.batch_stride,
                b_address,
                data_type(b),
                b.leading,
                b.batch_stride,
                zero,
                c_address,
                data_type(c),
                c.leading,
                c.batch_stride,
                *batch,
                compute_type(gemm),
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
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
        _ => cudaDataType::CUDA_R_32F,
    }
}

fn compute_type(gemm: &Gemm) -> cublasComputeType_t {
    match gemm.a.scalar {
        Scalar::F64 => cublasComputeType_t::CUBLAS_COMPUTE_64F,
        Scalar::F32 if gemm.may_round => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
    }
}
