//! The statuses of NVIDIA's libraries as errors that name the function.

use std::ffi::{CStr, c_char};
use std::fmt::Debug;

use cudarc::cublas::sys::cublasStatus_t::*;
use cudarc::cusolver::sys::cusolverStatus_t::*;
use cudarc::driver::sys::CUresult;
use cudarc::nvrtc::sys::nvrtcResult::*;
use pjrt_core::{Error, ErrorCode, Result};

use super::library::{Function, Library, Status};

pub(crate) static DRIVER: Library = Library::new("the CUDA driver", "cuda", "cuDriverGetVersion");
pub(crate) static NVRTC: Library = Library::new("NVRTC", "nvrtc", "nvrtcVersion");
pub(crate) static CUBLAS: Library = Library::new("cuBLAS", "cublas", "cublasGetProperty");
/// cuBLAS is built on it.
pub(crate) static CUBLAS_LT: Library = Library::new("cuBLASLt", "cublasLt", "cublasLtGetProperty");
pub(crate) static CUSOLVER: Library = Library::new("cuSOLVER", "cusolver", "cusolverGetProperty");

const SUCCESS: Status = 0;

pub(crate) fn check_driver(function: &str, status: Result<Status>) -> Result<()> {
    static NAME: Function = Function::new(&DRIVER, "cuGetErrorName");
    static MEANING: Function = Function::new(&DRIVER, "cuGetErrorString");
    let status = status?;
    if status == SUCCESS {
        return Ok(());
    }
    let [name, meaning] = [&NAME, &MEANING].map(|function| {
        // These two take the status as a number, which cudarc's enum may not be able to hold.
        let binding: unsafe fn(Status, *mut *const c_char) = |_, _| ();
        let mut text = std::ptr::null();
        // SAFETY: both functions have this signature, and leave a static string or null.
        unsafe {
            let _ = function.call(binding, |function| function(status, &mut text));
            if text.is_null() { status.to_string() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
        }
    });
    let is_exhausted = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status;
    let code = if is_exhausted { ErrorCode::ResourceExhausted } else { ErrorCode::Internal };
    Err(Error::new(code, format!("{} gave {name} ({meaning})", function.trim_end_matches("_v2"))))
}

pub(crate) fn check_nvrtc(function: &str, status: Result<Status>) -> Result<()> {
    let known = [
        (NVRTC_ERROR_OUT_OF_MEMORY, ErrorCode::ResourceExhausted),
        // The only option that can be wrong is the architecture.
        (NVRTC_ERROR_INVALID_OPTION, ErrorCode::Unimplemented),
        (NVRTC_ERROR_COMPILATION, ErrorCode::Internal),
        (NVRTC_ERROR_BUILTIN_OPERATION_FAILURE, ErrorCode::Internal),
        (NVRTC_ERROR_INTERNAL_ERROR, ErrorCode::Internal),
    ];
    check(function, status?, &known, |status| status as Status)
}

pub(crate) fn check_cublas(function: &str, status: Result<Status>) -> Result<()> {
    let known = [
        (CUBLAS_STATUS_ALLOC_FAILED, ErrorCode::ResourceExhausted),
        (CUBLAS_STATUS_NOT_INITIALIZED, ErrorCode::Internal),
        (CUBLAS_STATUS_INVALID_VALUE, ErrorCode::Internal),
        (CUBLAS_STATUS_ARCH_MISMATCH, ErrorCode::Internal),
        (CUBLAS_STATUS_EXECUTION_FAILED, ErrorCode::Internal),
        (CUBLAS_STATUS_INTERNAL_ERROR, ErrorCode::Internal),
        (CUBLAS_STATUS_NOT_SUPPORTED, ErrorCode::Internal),
    ];
    check(function, status?, &known, |status| status as Status)
}

pub(crate) fn check_cusolver(function: &str, status: Result<Status>) -> Result<()> {
    let known = [
        (CUSOLVER_STATUS_ALLOC_FAILED, ErrorCode::ResourceExhausted),
        (CUSOLVER_STATUS_NOT_INITIALIZED, ErrorCode::Internal),
        (CUSOLVER_STATUS_INVALID_VALUE, ErrorCode::Internal),
        (CUSOLVER_STATUS_ARCH_MISMATCH, ErrorCode::Internal),
        (CUSOLVER_STATUS_EXECUTION_FAILED, ErrorCode::Internal),
        (CUSOLVER_STATUS_INTERNAL_ERROR, ErrorCode::Internal),
        (CUSOLVER_STATUS_NOT_SUPPORTED, ErrorCode::Internal),
    ];
    check(function, status?, &known, |status| status as Status)
}

fn check<T: Copy + Debug>(
    function: &str,
    status: Status,
    known: &[(T, ErrorCode)],
    number: fn(T) -> Status,
) -> Result<()> {
    if status == SUCCESS {
        return Ok(());
    }
    let function = function.trim_end_matches("_v2");
    Err(match known.iter().find(|(name, _)| number(*name) == status) {
        Some((name, code)) => Error::new(*code, format!("{function} gave {name:?}")),
        None => Error::internal(format!("{function} gave the status {status}")),
    })
}

/// Each calls a function of its library, and gives a `Result<()>`.
macro_rules! driver_call {
    ($function:ident $arguments:tt) => {
        $crate::libraries::check_driver(
            stringify!($function),
            $crate::libraries::status_of!($crate::libraries::DRIVER, cudarc::driver::sys, $function $arguments),
        )
    };
}

macro_rules! nvrtc_call {
    ($function:ident $arguments:tt) => {
        $crate::libraries::check_nvrtc(
            stringify!($function),
            $crate::libraries::status_of!($crate::libraries::NVRTC, cudarc::nvrtc::sys, $function $arguments),
        )
    };
}

macro_rules! cublas_call {
    ($function:ident $arguments:tt) => {
        $crate::libraries::check_cublas(
            stringify!($function),
            $crate::libraries::status_of!($crate::libraries::CUBLAS, cudarc::cublas::sys, $function $arguments),
        )
    };
}

macro_rules! cusolver_call {
    ($function:ident $arguments:tt) => {
        $crate::libraries::check_cusolver(
            stringify!($function),
            $crate::libraries::status_of!($crate::libraries::CUSOLVER, cudarc::cusolver::sys, $function $arguments),
        )
    };
}
pub(crate) use {cublas_call, cusolver_call, driver_call, nvrtc_call};
