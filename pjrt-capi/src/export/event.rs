//! `PJRT_Event`.

use std::sync::{Mutex, PoisonError};

use pjrt_core::{Error, Event, Promise, Result};

use super::entry::{CallerHandle, Serve, boxed, getters, lent, null, opaque, read_outcome};
use super::error;
use crate::convert::Addresses;
use crate::sys;

pub struct EventHandle {
    pub event: Event,
    /// Of an event that the caller created and has not set.
    promise: Mutex<Option<Promise>>,
}

opaque!(Event = EventHandle);

/// Stands for every event that has already succeeded, so that a short launch allocates none.
static SUCCEEDED: EventHandle = EventHandle { event: Event::done(), promise: Mutex::new(None) };

pub fn export(event: Event) -> *mut sys::Event {
    match event.outcome() {
        Some(Ok(())) => lent(&SUCCEEDED),
        _ => boxed(EventHandle { event, promise: Mutex::new(None) }),
    }
}

getters! {
    Event_IsReady { is_ready } = |event| event.event.outcome().is_some().into();
}

impl Serve for sys::Event_Destroy {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle, which it gives up.
        if self.event == lent(&SUCCEEDED) { Ok(()) } else { unsafe { self.event.destroy() } }
    }
}

impl Serve for sys::Event_Error {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let outcome = unsafe { self.event.handle() }?.event.outcome();
        outcome.unwrap_or_else(|| Err(Error::failed_precondition("the event is not ready")))
    }
}

impl Serve for sys::Event_Await {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        unsafe { self.event.handle() }?.event.clone().wait()
    }
}

impl Serve for sys::Event_OnReady {
    unsafe fn serve(&mut self) -> Result<()> {
        // A clone, because the callback may destroy the handle.
        // SAFETY: the caller's handle.
        let event = unsafe { self.event.handle() }?.event.clone();
        let (callback, user_arg) = (self.callback.ok_or_else(|| null("`callback`"))?, Addresses(self.user_arg));
        // SAFETY: the caller's callback with its own argument, called once.
        let notify = move |outcome| unsafe { callback(error::export(outcome), *user_arg) };
        match event.outcome() {
            Some(outcome) => notify(outcome),
            None => event.on_ready(notify),
        }
        Ok(())
    }
}

impl Serve for sys::Event_Create {
    unsafe fn serve(&mut self) -> Result<()> {
        let (promise, event) = Event::pending();
        self.event = boxed(EventHandle { event, promise: Mutex::new(Some(promise)) });
        Ok(())
    }
}

impl Serve for sys::Event_Set {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's message.
        let outcome = unsafe { read_outcome(self.error_code, self.error_message) }?;
        // SAFETY: the caller's handle.
        let promise = unsafe { self.event.handle() }?.promise.lock().unwrap_or_else(PoisonError::into_inner).take();
        let refusal = || Error::invalid_argument("only an event from PJRT_Event_Create can be set, and only once");
        promise.ok_or_else(refusal)?.resolve(outcome);
        Ok(())
    }
}
