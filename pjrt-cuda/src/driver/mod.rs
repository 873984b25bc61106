//! Owners for the driver's objects.
//!
//! cudarc's safe layer tracks every buffer with events of its own, which core already does, so this builds on its raw
//! bindings. A method that takes a [`Bound`] needs its object's context to be the current one.

mod context;
mod graph;
mod memory;
mod module;
mod stream;

use std::ffi::CStr;

pub(crate) use context::{Bound, Context, Description};
pub(crate) use cudarc::driver::sys;
pub(crate) use graph::Graph;
pub(crate) use memory::{Allocation, Space};
pub(crate) use module::Module;
use pjrt_core::{Error, ErrorCode, Result};
pub(crate) use stream::{Mark, Stream, StreamRef};
use sys::CUresult;

/// Calls a function of the driver, and turns its status into a [`Result`] that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), $crate::driver::sys::$function($($argument),*))
    };
}
pub(crate) use call;

pub(crate) fn check(function: &str, status: CUresult) -> Result<()> {
    let code = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorCode::ResourceExhausted,
        _ => ErrorCode::Internal,
    };
    let (mut name, mut meaning) = (std::ptr::null(), std::ptr::null());
    // SAFETY: each call leaves a static string or null.
    let [name, meaning] = unsafe {
        sys::cuGetErrorName(status, &mut name);
        sys::cuGetErrorString(status, &mut meaning);
        [name, meaning]
            .map(|text| if text.is_null() { "unknown".into() } else { CStr::from_ptr(text).to_string_lossy() })
    };
    Err(Error::new(code, format!("{} gave {name} ({meaning})", function.trim_end_matches("_v2"))))
}

/// A pointer that NVIDIA's libraries give out and that we never dereference.
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: the driver's handles may be used from any thread; the owners of cuBLAS's keep them behind a lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// The handle that `create` writes.
    pub fn create(create: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        create(&mut handle).map(|()| Self(handle))
    }
}
