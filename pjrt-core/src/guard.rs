//! Running code that is not ours: it may panic, and a user's may block.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::runtime::workers;
use crate::{Error, Result};

/// Calls a backend, turning a panic into an INTERNAL error that says `during` what it happened.
pub(crate) fn catch<T>(during: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let error = Error::internal(format!("panic during {during}: {}", message.unwrap_or("no message")));
        discard(payload);
        Err(error)
    })
}

/// Runs code whose failure nobody can be told of. The panic hook has already printed it.
pub fn contain(call: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(call)) {
        discard(payload);
    }
}

/// Drops a panic's payload, whose destructor may panic too. The payload of that second panic is leaked.
#[cold]
fn discard(payload: Box<dyn Any + Send>) {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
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

#[cfg(test)]
mod tests {
    use std::panic::panic_any;

    use super::*;

    /// Dropping it panics with another of its kind.
    struct Explosive;

    impl Drop for Explosive {
        fn drop(&mut self) {
            panic_any(Explosive);
        }
    }

    #[test]
    #[cfg_attr(miri, ignore = "it leaks the second payload on purpose")]
    fn a_payload_that_panics_when_dropped_is_contained() {
        let outcome = catch_unwind(|| {
            contain(|| panic_any(Explosive));
            catch::<()>("a test", || panic_any(Explosive))
        });
        let error = outcome.map_err(std::mem::forget).expect("no panic escapes").unwrap_err();
        assert_eq!(error.message(), "panic during a test: no message");
    }
}
