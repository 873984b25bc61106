//! A plugin's events and callbacks.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use pjrt_core::{Event, HostData, Result, contain_panic};

use super::client::Connection;
use crate::sys;

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the plugin is further up this thread's stack, which may be one of its own threads.
pub fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Runs our side of a callback. A panic must not unwind into the plugin, and the hook has already printed it.
pub fn as_callback(body: impl FnOnce()) {
    let outer = IN_CALLBACK.replace(true);
    contain_panic(body);
    IN_CALLBACK.set(outer);
}

struct Waiter {
    /// Pending work keeps the client alive, which XLA's plugins need.
    connection: Arc<Connection>,
    callback: Box<dyn FnOnce(Result<()>) + Send>,
}

unsafe extern "C" fn notify(error: *mut sys::Error, waiter: *mut c_void) {
    // SAFETY: `when_ready` gave this waiter with this function, which the plugin calls once, and the error is ours.
    let (Waiter { connection, callback }, outcome) = unsafe {
        let waiter = *Box::from_raw(waiter.cast::<Waiter>());
        let outcome = waiter.connection.plugin.take_error(error);
        (waiter, outcome)
    };
    as_callback(|| {
        callback(outcome);
        drop(connection);
    });
}

impl Connection {
    /// The outcome of an event that is ready, which is then destroyed. A missing event counts as success.
    fn take_if_ready(&self, event: *mut sys::Event) -> Option<Result<()>> {
        if event.is_null() {
            return Some(Ok(()));
        }
        call!(self.plugin, Event_IsReady { event }).ok().filter(|answer| answer.is_ready != 0)?;
        let outcome = call!(self.plugin, Event_Error { event }).map(drop);
        let _ = call!(self.plugin, Event_Destroy { event });
        Some(outcome)
    }

    /// Takes over an event, and runs `callback` once with its outcome.
    pub fn when_ready(self: &Arc<Self>, event: *mut sys::Event, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Some(outcome) = self.take_if_ready(event) {
            return callback(outcome);
        }
        let waiter = Box::into_raw(Box::new(Waiter { connection: self.clone(), callback: Box::new(callback) }));
        if call!(self.plugin, Event_OnReady { event, callback: Some(notify), user_arg: waiter.cast() }).is_err() {
            // The callback may free memory that the plugin still uses, so it cannot run before the event resolves.
            let outcome = call!(self.plugin, Event_Await { event }).map(drop);
            // SAFETY: the plugin refused the waiter, so it is still ours.
            (unsafe { Box::from_raw(waiter) }.callback)(outcome);
        }
        let _ = call!(self.plugin, Event_Destroy { event });
    }

    /// Takes over an event. `held` is dropped before the result resolves.
    pub fn event_holding(self: &Arc<Self>, event: *mut sys::Event, held: impl Send + 'static) -> Event {
        if let Some(outcome) = self.take_if_ready(event) {
            return outcome.map_or_else(Event::failed, |()| Event::done());
        }
        let (promise, ours) = Event::pending();
        self.when_ready(event, move |outcome| {
            drop(held);
            promise.resolve(outcome);
        });
        ours
    }

    pub fn event(self: &Arc<Self>, event: *mut sys::Event) -> Event {
        self.event_holding(event, ())
    }

    /// Lets go of the source of a successful call when the plugin says that it has, and gives an event for that.
    pub fn release_after(self: &Arc<Self>, event: *mut sys::Event, mut data: HostData<'_>) -> Event {
        data.accept();
        match data.into_static() {
            Ok(data) => self.event_holding(event, data),
            Err(_only_during_call) => self.event(event),
        }
    }
}
