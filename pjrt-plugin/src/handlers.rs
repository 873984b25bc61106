//! For the Python package: registers the handlers and types that libraries give to `jax.ffi`.
//!
//! The C API's own extension takes only a handler's `execute` stage.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};

use pjrt_core::ffi::{self, Handler, sys};
use pjrt_core::{Error, Result};

/// Null, or a message that is valid until this thread's next call.
fn message(outcome: Result<()>) -> *const c_char {
    thread_local! {
        static LAST: RefCell<CString> = RefCell::default();
    }
    let Err(error) = outcome else { return std::ptr::null() };
    LAST.set(CString::new(error.message()).unwrap_or_default());
    LAST.with_borrow(|last| last.as_ptr())
}

/// # Safety
/// The names are C strings, and the functions are as [`ffi::register_handler`] needs them.
#[unsafe(no_mangle)]
unsafe extern "C" fn PjrtRustRegisterHandler(
    platform: *const c_char,
    name: *const c_char,
    instantiate: Option<sys::Handler>,
    prepare: Option<sys::Handler>,
    initialize: Option<sys::Handler>,
    execute: Option<sys::Handler>,
) -> *const c_char {
    // SAFETY: the caller's strings.
    let [platform, name] = [platform, name].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let Some(execute) = execute else {
        return message(Err(Error::invalid_argument(format!("the FFI handler `{name}` has no `execute` stage"))));
    };
    let mut handler = Handler::new(execute);
    handler.instantiate = instantiate;
    handler.prepare = prepare;
    handler.initialize = initialize;
    // SAFETY: the caller's promise.
    message(unsafe { ffi::register_handler(&platform, &name, handler) })
}

/// Gives the type an id if it has none.
///
/// # Safety
/// The name is a C string, and `info` is as [`ffi::register_type`] needs it.
#[unsafe(no_mangle)]
unsafe extern "C" fn PjrtRustRegisterType(
    name: *const c_char,
    id: &mut sys::TypeId,
    info: Option<&sys::TypeInfo>,
) -> *const c_char {
    // SAFETY: the caller's promise.
    let registered = unsafe {
        ffi::register_type(&CStr::from_ptr(name).to_string_lossy(), id.type_id, info.and_then(|info| info.deleter))
    };
    message(registered.map(|type_id| id.type_id = type_id))
}
