//! A launch's cancel handle and deadline, as the event that our extension takes.

use std::sync::{Arc, Weak};

use pjrt_core::backend::HostLink;
use pjrt_core::{Error, Event, ExecuteOptions, Result, StopGuard};

use crate::Plugin;
use crate::convert::Addresses;
use crate::sys::{self, Span};

/// A plugin's event, which stops a launch when it is set to an error.
struct StopEvent {
    plugin: Plugin,
    event: Addresses<*mut sys::Event>,
}

impl StopEvent {
    fn set(&self, cause: &Error) {
        let error_code = cause.code() as i32;
        let error_message = Span::of(cause.message());
        // The plugin refuses a second cause.
        let _ = call!(self.plugin, Event_Set { event: *self.event, error_code, error_message });
    }
}

impl Drop for StopEvent {
    fn drop(&mut self) {
        let _ = call!(self.plugin, Event_Destroy { event: *self.event });
    }
}

pub struct Stopper {
    event: Arc<StopEvent>,
    _guard: StopGuard,
}

impl Stopper {
    /// `None` if the options ask for none. The plugin cannot wake a callback that is waiting, so this stops `link` too.
    pub fn new(plugin: Plugin, options: &ExecuteOptions, link: Weak<HostLink>) -> Result<Option<Self>> {
        if !options.may_stop() {
            return Ok(None);
        }
        if !plugin.is_ours() {
            return Err(Error::unimplemented(
                "this plugin cannot stop a launch, so it takes no `cancel` or `deadline`",
            ));
        }
        let event = Arc::new(StopEvent { plugin, event: Addresses(call!(plugin, Event_Create {})?.event) });
        let shared = event.clone();
        let guard = options.on_stop(move |cause| {
            shared.set(&cause);
            if let Some(link) = link.upgrade() {
                link.stop(&cause);
            }
        })?;
        Ok(Some(Self { event, _guard: guard }))
    }

    pub fn event(&self) -> *mut sys::Event {
        *self.event.event
    }

    /// Stays until the launch is done on every device.
    pub fn keep_until(self, done: &[Event]) {
        let kept = Arc::new(self);
        for own in done {
            let kept = kept.clone();
            own.on_ready(move |_| drop(kept));
        }
    }
}
