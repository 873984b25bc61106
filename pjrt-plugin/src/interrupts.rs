//! For the Python package: lets Ctrl-C end a call that waits for its callbacks.
//!
//! jaxlib would turn an error of ours into a `JaxRuntimeError`. So a signal handler's exception goes around it, as a
//! pending call that the interpreter runs on its main thread as soon as jaxlib has returned.

use std::ffi::{c_int, c_ulong, c_void};
use std::sync::OnceLock;

use pjrt_capi::export::waiting::{self, Interrupts};
use pjrt_core::Error;

type Object = *mut c_void;

/// What we need of Python's C API. The library does not link to Python, since other programs load it too.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(non_snake_case)]
struct Python {
    PyThread_get_thread_ident: unsafe extern "C" fn() -> c_ulong,
    PyGILState_Ensure: unsafe extern "C" fn() -> c_int,
    PyGILState_Release: unsafe extern "C" fn(c_int),
    PyErr_CheckSignals: unsafe extern "C" fn() -> c_int,
    PyErr_GetRaisedException: unsafe extern "C" fn() -> Object,
    PyErr_SetRaisedException: unsafe extern "C" fn(Object),
    PyErr_SetNone: unsafe extern "C" fn(Object),
    Py_AddPendingCall: unsafe extern "C" fn(unsafe extern "C" fn(Object) -> c_int, Object) -> c_int,
    /// The address of the class.
    keyboard_interrupt: usize,
    main_thread: usize,
}

static PYTHON: OnceLock<Python> = OnceLock::new();

/// Makes every launch with callbacks end before `Execute` returns.
///
/// # Safety
/// `python` describes the interpreter of this process.
#[unsafe(no_mangle)]
unsafe extern "C" fn PjrtRustWaitForCallbacks(python: &Python) {
    waiting::wait_for_callbacks(PYTHON.get_or_init(|| *python));
}

/// A pending call, which takes over `exception`. Null stands for a new `KeyboardInterrupt`.
unsafe extern "C" fn raise(exception: Object) -> c_int {
    let Some(python) = PYTHON.get() else { return 0 };
    // SAFETY: the interpreter holds its lock during a pending call.
    unsafe {
        if exception.is_null() {
            (python.PyErr_SetNone)(std::ptr::with_exposed_provenance_mut(python.keyboard_interrupt));
        } else {
            (python.PyErr_SetRaisedException)(exception);
        }
    }
    -1
}

impl Python {
    /// Only that thread handles signals, and another must not ask for the lock while the interpreter exits.
    fn is_on_main_thread(&self) -> bool {
        // SAFETY: any thread may call it.
        (unsafe { (self.PyThread_get_thread_ident)() }) as usize == self.main_thread
    }
}

impl Interrupts for Python {
    fn ends_call(&self) -> bool {
        if !self.is_on_main_thread() {
            return false;
        }
        // SAFETY: the interpreter is running, since its main thread has called us, and these calls hold its lock.
        unsafe {
            let lock = (self.PyGILState_Ensure)();
            let has_raised = (self.PyErr_CheckSignals)() != 0;
            if has_raised {
                (self.Py_AddPendingCall)(raise, (self.PyErr_GetRaisedException)());
            }
            (self.PyGILState_Release)(lock);
            has_raised
        }
    }

    fn ended_callback(&self, error: &Error) -> bool {
        // jaxlib's message has the callback's traceback, whose last line names the exception.
        let is_interrupt = |line: &str| line.split(':').next() == Some("KeyboardInterrupt");
        if !self.is_on_main_thread() || !error.message().lines().any(is_interrupt) {
            return false;
        }
        // SAFETY: it needs no lock.
        unsafe { (self.Py_AddPendingCall)(raise, std::ptr::null_mut()) == 0 }
    }
}
