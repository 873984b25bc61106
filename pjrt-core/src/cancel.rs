//! Stopping launches: by a handle, or at a deadline.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::sync::Mutex;
use crate::timer::Alarm;
use crate::{Error, ErrorCode, ExecuteOptions, Result, guard};

type Watcher = Arc<dyn Fn(Error) + Send + Sync>;

/// Stops the launches that were given it through [`ExecuteOptions::with_cancel`].
///
/// Clones share one state, and one handle may serve any number of launches. Cancellation is for good, so it also stops
/// the launches that are given the handle afterwards. Dropping a handle cancels nothing.
#[derive(Clone, Default)]
pub struct CancelHandle(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    cause: Option<Error>,
    /// One for each unfinished launch, by serial number.
    watchers: BTreeMap<u64, Watcher>,
    serial: u64,
}

impl CancelHandle {
    /// A handle that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails the results of the unfinished launches with CANCELLED, and has those launches stop.
    ///
    /// It does not wait for them: each one's [`done`](crate::Outputs::done) resolves when it has stopped.
    pub fn cancel(&self) {
        self.cancel_with(Error::new(ErrorCode::Cancelled, "the launch was cancelled"));
    }

    /// As [`cancel`](Self::cancel), with any cause. Only the first cause counts.
    pub fn cancel_with(&self, cause: Error) {
        let mut state = self.0.lock();
        let cause = state.cause.get_or_insert(cause).clone();
        let watchers = std::mem::take(&mut state.watchers);
        drop(state);
        for watcher in watchers.into_values() {
            guard::contain(|| watcher(cause.clone()));
        }
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.lock().cause.is_some()
    }

    /// Calls `watcher` when the handle is cancelled, which may be now.
    fn watch(&self, watcher: &Watcher) -> Option<Subscription> {
        let mut state = self.0.lock();
        if let Some(cause) = state.cause.clone() {
            drop(state);
            watcher(cause);
            return None;
        }
        state.serial += 1;
        let serial = state.serial;
        state.watchers.insert(serial, watcher.clone());
        Some(Subscription { handle: self.clone(), serial })
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelHandle").field("is_cancelled", &self.is_cancelled()).finish()
    }
}

#[derive(Debug)]
struct Subscription {
    handle: CancelHandle,
    serial: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // The watcher is dropped outside the lock.
        let _watcher = self.handle.0.lock().watchers.remove(&self.serial);
    }
}

/// Keeps the callback of [`ExecuteOptions::on_stop`] in place until it is dropped.
#[derive(Debug)]
#[must_use = "dropping this removes the callback"]
pub struct StopGuard {
    _subscription: Option<Subscription>,
    _alarm: Option<Alarm>,
}

/// For implementers of [`LoadedExecutable`](crate::LoadedExecutable).
impl ExecuteOptions {
    /// Whether they have a [cancel handle](Self::cancel) or a [deadline](Self::deadline).
    pub fn may_stop(&self) -> bool {
        self.cancel.is_some() || self.deadline.is_some()
    }

    /// Calls `stop` with the cause when the handle is cancelled, and when the deadline passes. That may be now.
    ///
    /// `stop` runs on any thread and must not block. Keep the guard until the launch has ended.
    pub fn on_stop(&self, stop: impl Fn(Error) + Send + Sync + 'static) -> Result<StopGuard> {
        let stop: Watcher = Arc::new(stop);
        let subscription = self.cancel.as_ref().and_then(|handle| handle.watch(&stop));
        let expire = move || stop(Error::new(ErrorCode::DeadlineExceeded, "the launch did not end by its deadline"));
        let alarm = match self.deadline {
            Some(deadline) if deadline > Instant::now() => Some(Alarm::set(deadline, expire)?),
            Some(_) => {
                expire();
                None
            }
            None => None,
        };
        Ok(StopGuard { _subscription: subscription, _alarm: alarm })
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;

    #[test]
    fn a_handle_keeps_nothing_of_a_launch_that_has_ended() {
        let handle = CancelHandle::new();
        let guard = ExecuteOptions::default().with_cancel(&handle).on_stop(drop).unwrap();
        assert_eq!(handle.0.lock().watchers.len(), 1);
        drop(guard);
        assert!(handle.0.lock().watchers.is_empty());
    }
}
