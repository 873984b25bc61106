//! Turns a C++ exception that leaves a handler into an error.
//!
//! Rust aborts when a foreign exception reaches it, and a `catch` in C++ would make the build need that compiler. So a
//! few instructions call the handler, in a frame whose personality routine stops the exception. The names and layouts
//! are those of the Itanium C++ ABI, which libstdc++ and libc++ follow.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::{outcome, sys};
use crate::{Error, ErrorCode, Result};

const UA_SEARCH_PHASE: c_int = 1;
const UA_HANDLER_FRAME: c_int = 4;
const URC_END_OF_STACK: c_int = 5;
const URC_HANDLER_FOUND: c_int = 6;
const URC_INSTALL_CONTEXT: c_int = 7;
const URC_CONTINUE_UNWIND: c_int = 8;

/// An exception's class has four bytes for the vendor, three for the language, and this for the first throw of an object.
const PRIMARY: u8 = 0;
/// `__cxa_exception` has the type of the thrown object so many bytes before its `_Unwind_Exception`.
const TYPE_OFFSET: usize = 80;

/// `_Unwind_Exception`. The thrown object follows it.
#[repr(C, align(16))]
struct Exception {
    class: u64,
    private: [usize; 3],
}

/// `std::type_info`.
#[repr(C)]
struct TypeInfo {
    /// The type of this very object is just before what it points to.
    vtable: *const *const TypeInfo,
    name: *const c_char,
    /// Only if the type has a single base class, which then starts at the same address.
    base: *const TypeInfo,
}

/// The virtual functions of `std::exception`.
#[repr(C)]
struct ExceptionVtable {
    destructors: [usize; 2],
    what: unsafe extern "C" fn(*const c_void) -> *const c_char,
}

/// At most one is not null. They are returned in the two registers that a personality routine may set.
#[repr(C)]
struct Ending {
    error: *mut sys::Error,
    exception: *mut Exception,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: *mut Exception);
    fn _Unwind_SetIP(context: *mut c_void, address: usize);
    fn _Unwind_GetLanguageSpecificData(context: *mut c_void) -> usize;
    fn _Unwind_DeleteException(exception: *mut Exception);
}

/// # Safety
/// `handler` may be called with `frame`, and gets its errors from our table.
pub unsafe fn call(handler: sys::Handler, frame: *mut sys::CallFrame) -> Result<()> {
    // SAFETY: the caller's promise.
    let Ending { error, exception } = unsafe { call_catching(frame, handler) };
    if exception.is_null() {
        // SAFETY: the caller's promise.
        return unsafe { outcome::take(error) };
    }
    // SAFETY: it is an exception of C++, and ours since we caught it.
    let message = unsafe { message_of(exception) };
    // SAFETY: as above.
    unsafe { _Unwind_DeleteException(exception) };
    let cause = message.map_or_else(String::new, |message| format!(": {message}"));
    Err(Error::new(ErrorCode::Unknown, format!("its handler threw a C++ exception{cause}")))
}

/// The frame's "language-specific data" is the address at which it goes on after an exception.
#[unsafe(naked)]
unsafe extern "C" fn call_catching(frame: *mut sys::CallFrame, handler: sys::Handler) -> Ending {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x9b, .Lpjrt_personality", // Indirect, and relative in four bytes
        ".cfi_lsda 0x1b, .Lpjrt_caught",        // Relative in four bytes
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "xor edx, edx",
        ".Lpjrt_caught: pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        ".pushsection .data.rel.ro, \"aw\"",
        ".balign 8",
        ".Lpjrt_personality: .quad {personality}",
        ".popsection",
        personality = sym personality,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x9b, .Lpjrt_personality",
        ".cfi_lsda 0x1b, .Lpjrt_caught",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "blr x1",
        "mov x1, xzr",
        ".Lpjrt_caught: ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        ".pushsection .data.rel.ro, \"aw\"",
        ".balign 8",
        ".Lpjrt_personality: .quad {personality}",
        ".popsection",
        personality = sym personality,
    );
}

/// The unwinder asks it twice: whether the frame catches, and after the handler's destructors have run, where to go on.
unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut Exception,
    context: *mut c_void,
) -> c_int {
    if actions & UA_SEARCH_PHASE != 0 && &class.to_be_bytes()[4..7] == b"C++" {
        return URC_HANDLER_FOUND;
    }
    if actions & UA_HANDLER_FRAME == 0 {
        return URC_CONTINUE_UNWIND;
    }
    // SAFETY: the unwinder's context, which is that of `call_catching`.
    unsafe {
        // A library may throw with its own copy of libgcc, and ours can set no register until it has begun a walk.
        _Unwind_Backtrace(stop_walking, std::ptr::null_mut());
        _Unwind_SetGR(context, 0, std::ptr::null_mut());
        _Unwind_SetGR(context, 1, exception);
        _Unwind_SetIP(context, _Unwind_GetLanguageSpecificData(context));
    }
    URC_INSTALL_CONTEXT
}

extern "C" fn stop_walking(_context: *mut c_void, _data: *mut c_void) -> c_int {
    URC_END_OF_STACK
}

/// `what()`, if the thrown object's class derives from `std::exception` by single inheritance.
///
/// # Safety
/// `exception` is a live one of C++.
unsafe fn message_of(exception: *const Exception) -> Option<String> {
    // SAFETY: the caller's promise, and the ABI's layouts. `base` is read only from a type that has it.
    unsafe {
        if (*exception).class.to_be_bytes()[7] != PRIMARY {
            return None;
        }
        let mut thrown = *exception.byte_sub(TYPE_OFFSET).cast::<*const TypeInfo>();
        while CStr::from_ptr((*thrown).name) != c"St9exception" {
            let kind = *(*thrown).vtable.sub(1);
            if CStr::from_ptr((*kind).name) != c"N10__cxxabiv120__si_class_type_infoE" {
                return None;
            }
            thrown = (*thrown).base;
        }
        let object = exception.add(1).cast::<c_void>();
        let vtable = *object.cast::<*const ExceptionVtable>();
        let text = ((*vtable).what)(object);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
