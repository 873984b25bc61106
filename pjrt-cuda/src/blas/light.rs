//! Matmuls with an epilogue, through cuBLASLt. It may decline any matmul.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtEpilogue_t as Epilogue, cublasLtMatmulDescAttributes_t as Operation,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasStatus_t, cudaDataType,
};
use pjrt_compiler::plan::Scalar;
use pjrt_core::{DevicePtr, Error, Result};

use super::probe::Probe;
use super::{WORKSPACE_BYTES, operation, scales};
use crate::driver::{Bound, Context, Handle, StreamRef};
use crate::render::{ALIGNMENT, Gemm, Matrix};

macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, status: cublasStatus_t) -> Result<()> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        status => Err(Error::internal(format!("{function} gave {status:?}"))),
    }
}

/// A descriptor, which lives on the host alone.
struct Descriptor<T>(*mut T, unsafe fn(*mut T) -> cublasStatus_t);

impl<T> Descriptor<T> {
    fn new(
        create: impl FnOnce(*mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T) -> cublasStatus_t,
    ) -> Result<Self> {
        Handle::create(create).map(|handle| Self(handle.0, destroy))
    }
}

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: this is its only owner, and the function is the one for its kind.
        unsafe { (self.1)(self.0) };
    }
}

pub(super) struct Light {
    context: Arc<Context>,
    handle: Handle<sys::cublasLtContext>,
    probe: Option<Probe>,
    keeps_nan: HashMap<Variant, bool>,
}

/// What may decide which kernel runs: an algorithm, the epilogue, and each matrix's type and whether it is transposed.
type Variant = ([u64; 8], u32, [(Scalar, bool); 3]);

/// The descriptors of a matmul and of its three matrices.
struct Described {
    operation: Descriptor<sys::cublasLtMatmulDescOpaque_t>,
    layouts: [Descriptor<sys::cublasLtMatrixLayoutOpaque_t>; 3],
}

impl Described {
    fn new(gemm: &Gemm, bias: DevicePtr) -> Result<Self> {
        let &Gemm { m, n, k, .. } = gemm;
        let layouts = [layout(&gemm.a, m, k)?, layout(&gemm.b, k, n)?, layout(&gemm.c, m, n)?];
        Ok(Self { operation: describe(gemm, bias.as_ptr().cast())?, layouts })
    }
}

fn bytes_of<T>(value: &T) -> (*const c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

impl Light {
    /// Nothing if the library is absent.
    pub fn new(bound: &Bound) -> Result<Option<Self>> {
        // SAFETY: NVIDIA's libraries ask nothing of whoever loads them, and the call writes one handle.
        let handle = unsafe { sys::is_culib_present().then(|| Handle::create(|out| call!(cublasLtCreate(out)))) };
        let light = |handle| Self { context: bound.context.clone(), handle, probe: None, keeps_nan: HashMap::new() };
        Ok(handle.transpose()?.map(light))
    }

    /// Gives false, having done nothing, if it has no algorithm that runs and gives the program's result.
    ///
    /// # Safety
    /// `addresses` are those of `a`, `b`, `c` and the bias. They and the workspace are valid until the matmul has ended.
    pub unsafe fn multiply(
        &mut self,
        stream: StreamRef,
        gemm: &Gemm,
        addresses: [DevicePtr; 4],
        workspace: DevicePtr,
    ) -> Result<bool> {
        let Some(algorithm) = self.choose(gemm, addresses)? else { return Ok(false) };
        let has_relu = gemm.epilogue.as_ref().is_some_and(|epilogue| epilogue.relu);
        if has_relu && !self.relu_keeps_nan(stream.bound, gemm, &algorithm) {
            return Ok(false);
        }
        // SAFETY: the caller's promise.
        unsafe { self.run(&algorithm, stream, gemm, addresses, (workspace, WORKSPACE_BYTES)) }
    }

    fn choose(&self, gemm: &Gemm, addresses: [DevicePtr; 4]) -> Result<Option<sys::cublasLtMatmulAlgo_t>> {
        let (Described { operation, layouts: [a, b, c] }, preference) =
            (Described::new(gemm, addresses[3])?, prefer(addresses)?);
        // SAFETY: the descriptors are live, and the result is plain data with room for one.
        unsafe {
            let (mut best, mut found) = (std::mem::zeroed::<sys::cublasLtMatmulHeuristicResult_t>(), 0);
            let asked = sys::cublasLtMatmulAlgoGetHeuristic(
                self.handle.0,
                operation.0,
                a.0,
                b.0,
                c.0,
                c.0,
                preference.0,
                1,
                &mut best,
                &mut found,
            );
            Ok((asked == cublasStatus_t::CUBLAS_STATUS_SUCCESS && found > 0).then_some(best.algo))
        }
    }

    /// An algorithm that cannot be tried is not trusted. If the device is at fault, the next call says so.
    fn relu_keeps_nan(&mut self, bound: &Bound, gemm: &Gemm, algorithm: &sys::cublasLtMatmulAlgo_t) -> bool {
        let matrices = [&gemm.a, &gemm.b, &gemm.c].map(|matrix| (matrix.scalar, matrix.is_transposed));
        let variant = (algorithm.data, epilogue(gemm) as u32, matrices);
        if let Some(&known) = self.keeps_nan.get(&variant) {
            return known;
        }
        self.probe = self.probe.take().or_else(|| Probe::new(bound).ok());
        let keeps_nan = self.probe.as_ref().is_some_and(|probe| {
            // SAFETY: the probe gives memory for each matmul that it asks for, and waits for its end.
            probe.keeps_nan(bound, gemm, |stream, tried, addresses, workspace| unsafe {
                self.run(algorithm, stream, tried, addresses, workspace)
            })
        });
        self.keeps_nan.insert(variant, keeps_nan);
        keeps_nan
    }

    /// Gives false if the algorithm declines the matmul, as even one that the heuristic chose for it may.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    unsafe fn run(
        &self,
        algorithm: &sys::cublasLtMatmulAlgo_t,
        stream: StreamRef,
        gemm: &Gemm,
        addresses: [DevicePtr; 4],
        (workspace, workspace_bytes): (DevicePtr, usize),
    ) -> Result<bool> {
        let (Described { operation, layouts: [a, b, c] }, [one, zero]) =
            (Described::new(gemm, addresses[3])?, scales(gemm));
        let [a_at, b_at, c_at, _] = addresses.map(|address| address.as_ptr().cast::<c_void>());
        // SAFETY: the caller's promise, and the descriptors are live.
        let status = unsafe {
            sys::cublasLtMatmul(
                self.handle.0,
                operation.0,
                one,
                a_at,
                a.0,
                b_at,
                b.0,
                zero,
                c_at,
                c.0,
                c_at,
                c.0,
                algorithm,
                workspace.as_ptr().cast(),
                workspace_bytes,
                stream.handle.cast(),
            )
        };
        match status {
            cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED => Ok(false),
            status => check("cublasLtMatmul", status).map(|()| true),
        }
    }
}

impl Drop for Light {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        self.context.release(|| unsafe { call!(cublasLtDestroy(self.handle.0)) });
    }
}

/// `rows` and `columns` are those after the operation, while a layout has them as stored.
fn layout(matrix: &Matrix, rows: i32, columns: i32) -> Result<Descriptor<sys::cublasLtMatrixLayoutOpaque_t>> {
    let (rows, columns) = if matrix.is_transposed { (columns, rows) } else { (rows, columns) };
    let element = match matrix.scalar {
        Scalar::F16 => cudaDataType::CUDA_R_16F,
        Scalar::BF16 => cudaDataType::CUDA_R_16BF,
        _ => cudaDataType::CUDA_R_32F,
    };
    // SAFETY: it writes one handle.
    let create = |out| unsafe {
        call!(cublasLtMatrixLayoutCreate(out, element, rows as u64, columns as u64, matrix.leading.into()))
    };
    Descriptor::new(create, sys::cublasLtMatrixLayoutDestroy)
}

fn epilogue(gemm: &Gemm) -> Epilogue {
    match (gemm.bias().is_some(), gemm.epilogue.as_ref().is_some_and(|epilogue| epilogue.relu)) {
        (false, false) => Epilogue::CUBLASLT_EPILOGUE_DEFAULT,
        (false, true) => Epilogue::CUBLASLT_EPILOGUE_RELU,
        (true, false) => Epilogue::CUBLASLT_EPILOGUE_BIAS,
        (true, true) => Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS,
    }
}

fn describe(gemm: &Gemm, bias: *mut c_void) -> Result<Descriptor<sys::cublasLtMatmulDescOpaque_t>> {
    let compute = match gemm.a.scalar {
        Scalar::F32 if gemm.may_round => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
    };
    // SAFETY: it writes one handle.
    let create = |out| unsafe { call!(cublasLtMatmulDescCreate(out, compute, cudaDataType::CUDA_R_32F)) };
    let description = Descriptor::new(create, sys::cublasLtMatmulDescDestroy)?;
    let (operations, epilogue) = ([operation(&gemm.a), operation(&gemm.b)], epilogue(gemm));
    let bias = if gemm.bias().is_some() { bias } else { std::ptr::null_mut() };
    for (attribute, (value, size)) in [
        (Operation::CUBLASLT_MATMUL_DESC_TRANSA, bytes_of(&operations[0])),
        (Operation::CUBLASLT_MATMUL_DESC_TRANSB, bytes_of(&operations[1])),
        (Operation::CUBLASLT_MATMUL_DESC_EPILOGUE, bytes_of(&epilogue)),
        (Operation::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bytes_of(&bias)),
    ] {
        // SAFETY: each value is live, and of its attribute's type.
        unsafe { call!(cublasLtMatmulDescSetAttribute(description.0, attribute, value, size)) }?;
    }
    Ok(description)
}

/// Unless it is told otherwise, cuBLASLt assumes no workspace and operands that are aligned to 256 bytes, and may add
/// the parts of a sum in the narrow type of its result.
fn prefer(addresses: [DevicePtr; 4]) -> Result<Descriptor<sys::cublasLtMatmulPreferenceOpaque_t>> {
    // SAFETY: it writes one handle.
    let create = |out| unsafe { call!(cublasLtMatmulPreferenceCreate(out)) };
    let preference = Descriptor::new(create, sys::cublasLtMatmulPreferenceDestroy)?;
    let [a, b, c, _] = addresses.map(|address| 1u32 << (address.addr() | ALIGNMENT).trailing_zeros());
    let workspace = WORKSPACE_BYTES as u64;
    let in_full = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    for (attribute, (value, size)) in [
        (Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes_of(&workspace)),
        (Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, bytes_of(&in_full)),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, bytes_of(&a)),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, bytes_of(&b)),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, bytes_of(&c)),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, bytes_of(&c)),
    ] {
        // SAFETY: each value is live, and of its attribute's type.
        unsafe { call!(cublasLtMatmulPreferenceSetAttribute(preference.0, attribute, value, size)) }?;
    }
    Ok(preference)
}
