//! `PJRT_Error`.

use std::ffi::c_void;

use pjrt_core::{Error, ErrorCode, Result};

use super::entry::{Serve, null};
use crate::convert::Addresses;
use crate::sys::{self, Span, Struct};

#[repr(C)]
struct ErrorHandle {
    base: sys::Error,
    error: Error,
}

static FUNCTIONS: Addresses<sys::Error_FunctionTable> = Addresses(sys::Error_FunctionTable {
    struct_size: sys::Error_FunctionTable::SIZE,
    extension_start: std::ptr::null(),
    instance_size: size_of::<sys::Error>(),
    destroy: Some(destroy),
    message: Some(message),
    get_code: Some(code),
    for_each_payload: Some(for_each_payload),
});

/// Null, or a new error that the caller owns.
#[inline]
pub fn export(outcome: Result<()>) -> *mut sys::Error {
    #[cold]
    fn allocate(error: Error) -> *mut sys::Error {
        Box::into_raw(Box::new(ErrorHandle { base: sys::Error { vtable: &FUNCTIONS.0 }, error })).cast()
    }
    outcome.map_or_else(allocate, |()| std::ptr::null_mut())
}

/// The inverse of [`export`].
///
/// # Safety
/// `error` is null or a live error from [`export`], which the caller gives up.
pub unsafe fn import(error: *mut sys::Error) -> Result<()> {
    // SAFETY: the caller's promise.
    if error.is_null() { Ok(()) } else { Err(unsafe { Box::from_raw(error.cast::<ErrorHandle>()) }.error) }
}

/// # Safety
/// Here and below, `error` is null or a live error from [`export`].
pub unsafe extern "C" fn destroy(error: *mut sys::Error) {
    if !error.is_null() {
        // SAFETY: it came from `export`, and the caller gives it up.
        drop(unsafe { Box::from_raw(error.cast::<ErrorHandle>()) });
    }
}

pub unsafe extern "C" fn message(error: *const sys::Error, text: *mut *const u8, size: *mut usize) {
    // SAFETY: an error of ours and two places to write to, any of which may be null.
    if let (Some(text), Some(size)) = unsafe { (text.as_mut(), size.as_mut()) } {
        // SAFETY: as above.
        let message = unsafe { error.cast::<ErrorHandle>().as_ref() }.map_or("", |handle| handle.error.message());
        Span { start: *text, len: *size } = Span::of(message);
    }
}

pub unsafe extern "C" fn code(error: *const sys::Error) -> i32 {
    // SAFETY: an error of ours, or null.
    unsafe { error.cast::<ErrorHandle>().as_ref() }.map_or(ErrorCode::Unknown, |handle| handle.error.code()) as i32
}

/// Our errors have no payloads.
unsafe extern "C" fn for_each_payload(_: *const sys::Error, _: Option<sys::PayloadVisitor>, _: *mut c_void) {}

fn check(error: *const sys::Error) -> Result<()> {
    if error.is_null() { Err(null("a PJRT_Error argument")) } else { Ok(()) }
}

impl Serve for sys::Error_Destroy {
    const RETURNS_ERROR: bool = false;

    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's error.
        unsafe { destroy(self.error) };
        Ok(())
    }
}

impl Serve for sys::Error_Message {
    const RETURNS_ERROR: bool = false;

    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's error.
        unsafe { message(self.error, &mut self.message.start, &mut self.message.len) };
        Ok(())
    }
}

impl Serve for sys::Error_GetCode {
    unsafe fn serve(&mut self) -> Result<()> {
        check(self.error)?;
        // SAFETY: the caller's error.
        self.code = unsafe { code(self.error) };
        Ok(())
    }
}

impl Serve for sys::Error_ForEachPayload {
    unsafe fn serve(&mut self) -> Result<()> {
        check(self.error)
    }
}
