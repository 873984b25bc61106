//! A host for XLA's foreign function interface, which runs the native handlers that are written for `jax.ffi`.
//!
//! As in XLA, handlers and types are registered for the whole process. A `stablehlo.custom_call` finds its handler when
//! it is compiled, unless its client has [a function](crate::Client::register_custom_call) of that name.
//!
//! ```
//! use pjrt_core::ffi::{self, Handler, sys};
//! # unsafe extern "C" fn RmsNorm(_: *mut sys::CallFrame) -> *mut sys::Error { std::ptr::null_mut() }
//! # /*
//! unsafe extern "C" {
//!     /// From `XLA_FFI_DEFINE_HANDLER_SYMBOL(RmsNorm, ...)` in C++.
//!     fn RmsNorm(frame: *mut sys::CallFrame) -> *mut sys::Error;
//! }
//! # */
//!
//! // SAFETY: the handler follows XLA's header, and writes its whole result.
//! unsafe { ffi::register_handler("cpu", "rms_norm", Handler::new(RmsNorm)) }?;
//! # Ok::<(), pjrt_core::Error>(())
//! ```

mod api;
mod attributes;
mod context;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
mod exceptions;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
mod exceptions {
    use super::{outcome, sys};

    pub unsafe fn call(handler: sys::Handler, frame: *mut sys::CallFrame) -> crate::Result<()> {
        // SAFETY: the caller's frame, and a handler that gets its errors from our table.
        unsafe { outcome::take(handler(frame)) }
    }
}
mod frame;
mod instance;
mod memory;
mod outcome;
mod registry;
pub mod sys;
mod user_data;

pub use api::api;
pub use attributes::Attribute;
pub(crate) use context::LaunchState;
pub(crate) use instance::Instance;
pub(crate) use registry::find_handler;
pub use registry::{Handler, register_handler, register_type};
pub use user_data::UserData;
