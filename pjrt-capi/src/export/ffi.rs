//! The FFI extension, and the execute context that carries its user data.

use pjrt_core::ffi::{self, Handler, UserData};
use pjrt_core::{Error, Result};

use super::entry::{CallerArray, CallerHandle, Serve, boxed, null, opaque};
use crate::sys::{self, Span};

opaque!(ExecuteContext = UserData);

impl Serve for sys::ExecuteContext_Create {
    unsafe fn serve(&mut self) -> Result<()> {
        self.context = boxed(UserData::default());
        Ok(())
    }
}

impl Serve for sys::ExecuteContext_Destroy {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle, which it gives up.
        unsafe { self.context.destroy() }
    }
}

unsafe fn text<'a>(bytes: &'a Span<u8>, what: &str) -> Result<&'a str> {
    // SAFETY: the caller's array.
    str::from_utf8(unsafe { bytes.read(what) }?).map_err(|_| Error::invalid_argument(format!("`{what}` is not UTF-8")))
}

impl Serve for sys::FFI_Type_Register {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's name, and its type's deleter.
        unsafe {
            let deleter = self.type_info.as_ref().and_then(|info| info.deleter);
            self.type_id = ffi::register_type(text(&self.type_name, "type_name")?, self.type_id, deleter)?;
        }
        Ok(())
    }
}

impl Serve for sys::FFI_UserData_Add {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle, which nobody else uses during the call.
        let user_data = unsafe { self.context.cast::<UserData>().as_mut() }.ok_or_else(|| null("`context`"))?;
        // SAFETY: the caller's object, which it keeps for the launches that it gives this context.
        unsafe { user_data.insert(self.user_data.type_id, self.user_data.data) }
    }
}

impl Serve for sys::FFI_Register_Handler {
    unsafe fn serve(&mut self) -> Result<()> {
        let handler = Handler::new(self.handler.ok_or_else(|| null("`handler`"))?);
        // SAFETY: the caller's names and handler.
        unsafe {
            let platform = text(&self.platform_name, "platform_name")?;
            ffi::register_handler(platform, text(&self.target_name, "target_name")?, handler)
        }
    }
}
