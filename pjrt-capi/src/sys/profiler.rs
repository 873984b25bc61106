//! The profiler extension, and the table of `xla/backends/profiler/plugin/profiler_c_api.h` that it points to.
//!
//! XLA leaves `struct_size` uninitialised in these arguments, so nothing may read it. The errors' arguments have the
//! layouts of `PJRT_Error`'s.

use super::*;

pub const PROFILER_EXTENSION_TYPE: i32 = 1;

#[repr(C)]
pub struct Profiler_Extension {
    pub base: Extension,
    pub profiler_api: *const Profiler_Api,
    /// Used only where the extension is an argument.
    pub traceme_context_id: i64,
}

// SAFETY: it never changes, and its pointers lead only to other tables.
unsafe impl Sync for Profiler_Extension {}

#[repr(C)]
pub struct Profiler_Api {
    pub struct_size: usize,
    pub private: usize,
    pub error_destroy: unsafe extern "C" fn(*mut Error_Destroy),
    pub error_message: unsafe extern "C" fn(*mut Error_Message),
    pub error_get_code: unsafe extern "C" fn(*mut Error_GetCode) -> *mut Error,
    pub create: unsafe extern "C" fn(*mut Profiler_Create) -> *mut Error,
    pub destroy: unsafe extern "C" fn(*mut Profiler_Handle) -> *mut Error,
    pub start: unsafe extern "C" fn(*mut Profiler_Handle) -> *mut Error,
    pub stop: unsafe extern "C" fn(*mut Profiler_Handle) -> *mut Error,
    pub collect_data: unsafe extern "C" fn(*mut Profiler_CollectData) -> *mut Error,
    /// This and the next two hand out pieces of a profile while it is being taken.
    pub consume: unsafe extern "C" fn(*mut c_void) -> *mut Error,
    pub consume_result_destroy: unsafe extern "C" fn(*mut c_void),
    pub serialize: unsafe extern "C" fn(*mut c_void) -> *mut Error,
}

#[repr(C)]
pub struct Profiler([u8; 0]);

#[repr(C)]
pub struct Profiler_Create {
    pub struct_size: usize,
    pub options: Span<u8>,
    pub profiler: *mut Profiler,
}

/// The arguments of `destroy`, `start` and `stop`.
#[repr(C)]
pub struct Profiler_Handle {
    pub struct_size: usize,
    pub profiler: *mut Profiler,
}

#[repr(C)]
pub struct Profiler_CollectData {
    pub struct_size: usize,
    pub profiler: *mut Profiler,
    pub buffer: *mut u8,
    pub buffer_size_in_bytes: usize,
}
