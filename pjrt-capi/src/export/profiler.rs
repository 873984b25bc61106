//! The profiler extension, through which `jax.profiler` gets core's spans.
//!
//! These functions bypass `entry::enter`, which would read the `struct_size` that XLA leaves uninitialised. They touch
//! single fields through the caller's pointer, since the outputs are uninitialised too.

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pjrt_core::{Capture, Error, Result};

use super::entry::{CallerHandle, boxed, contained, null, opaque};
use super::error;
use crate::proto::encode_xspace;
use crate::sys;

pub static API: sys::Profiler_Api = sys::Profiler_Api {
    struct_size: size_of::<sys::Profiler_Api>(),
    private: 0,
    error_destroy,
    error_message,
    error_get_code,
    create,
    destroy,
    start,
    stop,
    collect_data,
    consume: unsupported,
    consume_result_destroy,
    serialize: unsupported,
};

#[derive(Default)]
pub struct Session {
    capture: Option<Capture>,
    /// The serialised `XSpace` of the last capture, which the caller reads in place.
    xspace: Vec<u8>,
}

opaque!(Profiler = Mutex<Session>);

fn lock(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `body` unless `args` is null.
fn serve<Args>(name: &str, args: *mut Args, body: impl FnOnce() -> Result<()>) -> *mut sys::Error {
    contained(name, || if args.is_null() { Err(null(name)) } else { body() })
}

/// The options choose what XLA's own tracers record, so they are not read.
unsafe extern "C" fn create(args: *mut sys::Profiler_Create) -> *mut sys::Error {
    serve("PLUGIN_Profiler_Create_Args", args, || {
        // SAFETY: the caller's struct.
        unsafe { (*args).profiler = boxed(Mutex::default()) };
        Ok(())
    })
}

unsafe extern "C" fn destroy(args: *mut sys::Profiler_Handle) -> *mut sys::Error {
    // SAFETY: the caller's struct, and its handle, which it gives up.
    serve("PLUGIN_Profiler_Destroy_Args", args, || unsafe { (*args).profiler.destroy() })
}

unsafe extern "C" fn start(args: *mut sys::Profiler_Handle) -> *mut sys::Error {
    serve("PLUGIN_Profiler_Start_Args", args, || {
        // SAFETY: the caller's struct and handle.
        let mut session = lock(unsafe { (*args).profiler.handle() }?);
        // JAX starts a profiler for each platform that this library serves. The first records for all of them, and
        // the others stay empty, so that no span appears twice.
        if let Ok(capture) = Capture::start() {
            session.capture = Some(capture);
        }
        Ok(())
    })
}

unsafe extern "C" fn stop(args: *mut sys::Profiler_Handle) -> *mut sys::Error {
    serve("PLUGIN_Profiler_Stop_Args", args, || {
        // SAFETY: the caller's struct and handle.
        let mut session = lock(unsafe { (*args).profiler.handle() }?);
        if let Some(capture) = session.capture.take() {
            session.xspace = encode_xspace(&capture.stop());
        }
        Ok(())
    })
}

/// XLA calls this once with a null buffer, and reads ours. The header describes a second call with the caller's own.
unsafe extern "C" fn collect_data(args: *mut sys::Profiler_CollectData) -> *mut sys::Error {
    serve("PLUGIN_Profiler_CollectData_Args", args, || {
        // SAFETY: the caller's struct and handle.
        let mut session = lock(unsafe { (*args).profiler.handle() }?);
        let size = session.xspace.len();
        // SAFETY: the caller's struct. A buffer in it has the size that the first call gave, and may be ours.
        unsafe {
            if (*args).buffer.is_null() {
                (*args).buffer = session.xspace.as_mut_ptr();
            } else if (*args).buffer_size_in_bytes < size {
                return Err(Error::invalid_argument(format!("the profile needs a buffer of {size} bytes")));
            } else {
                std::ptr::copy(session.xspace.as_ptr(), (*args).buffer, size);
            }
            (*args).buffer_size_in_bytes = size;
        }
        Ok(())
    })
}

unsafe extern "C" fn unsupported(_: *mut c_void) -> *mut sys::Error {
    error::export(Err(Error::unimplemented("continuous profiling is not supported")))
}

/// `consume` never gives a result.
unsafe extern "C" fn consume_result_destroy(_: *mut c_void) {}

unsafe extern "C" fn error_destroy(args: *mut sys::Error_Destroy) {
    if !args.is_null() {
        // SAFETY: the caller's struct, and its error, which it gives up.
        unsafe { error::destroy((*args).error) };
    }
}

unsafe extern "C" fn error_message(args: *mut sys::Error_Message) {
    if !args.is_null() {
        // SAFETY: the caller's struct and error.
        unsafe { error::message((*args).error, &raw mut (*args).message.start, &raw mut (*args).message.len) };
    }
}

unsafe extern "C" fn error_get_code(args: *mut sys::Error_GetCode) -> *mut sys::Error {
    serve("PLUGIN_Profiler_Error_GetCode_Args", args, || {
        // SAFETY: the caller's struct and error.
        unsafe { (*args).code = error::code((*args).error) };
        Ok(())
    })
}
