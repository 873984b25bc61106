//! Running code that is not ours: it may panic, and a user's may block.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::runtime::workers;
use crate::{Error, Result};

/// Calls a backend, turning a panic into an INTERNAL error that says `during` what it happened.
pub(crate) fn catch<T>(during: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Err(Error::internal(format!("panic during {during}: {}", message.unwrap_or("no message"))))
    })
}

/// Runs code whose failure nobody can be told of. The panic hook has already printed it.
pub(crate) fn contain(call: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(call));
}

/// Runs a user's callback or destructor, which may panic, or wait for other work of the same client.
pub(crate) fn user_code(call: impl FnOnce()) {
    workers::blocking(|| contain(call));
}

/// Puts a user's callback ahead of an `earlier` one, which may be all that keeps some memory alive.
pub(crate) fn before(
    earlier: Option<Box<dyn FnOnce() + Send>>,
    callback: impl FnOnce() + Send + 'static,
) -> Box<dyn FnOnce() + Send> {
    let Some(earlier) = earlier else { return Box::new(callback) };
    Box::new(move || {
        contain(callback);
        earlier();
    })
}
