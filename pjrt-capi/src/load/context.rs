//! A launch's user data, as an execute context of the plugin's.

use std::sync::Arc;

use pjrt_core::ffi::UserData;
use pjrt_core::{Event, Result};

use super::Plugin;
use crate::convert::Addresses;
use crate::sys;

pub struct Context {
    plugin: Plugin,
    raw: Addresses<*mut sys::ExecuteContext>,
}

impl Context {
    /// `None` if there is no user data.
    pub fn new(plugin: Plugin, user_data: &UserData) -> Result<Option<Self>> {
        if user_data.is_empty() {
            return Ok(None);
        }
        let context = Self { plugin, raw: Addresses(call!(plugin, ExecuteContext_Create {})?.context) };
        for (type_id, data) in user_data.iter() {
            call!(plugin, FFI_UserData_Add { context: *context.raw, user_data: sys::FFI_UserData { type_id, data } })?;
        }
        Ok(Some(context))
    }

    pub fn raw(&self) -> *mut sys::ExecuteContext {
        *self.raw
    }

    /// XLA's plugins read the context while the launch runs.
    pub fn keep_until(self, done: &[Event]) {
        let context = Arc::new(self);
        for event in done {
            let context = context.clone();
            event.on_ready(move |_| drop(context));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = call!(self.plugin, ExecuteContext_Destroy { context: *self.raw });
    }
}
