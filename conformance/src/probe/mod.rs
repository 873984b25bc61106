//! A wrapper around a backend that counts its work, checks its callers, and fails or holds back work on demand.

mod backend;
mod faults;
mod ledger;
mod queue;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

pub use backend::Disguise;
pub use faults::{Call, Failure, INJECTED};
use pjrt_core::Result;
use pjrt_core::backend::Backend;
pub use queue::{Hold, Reported};

use crate::kit::{eventually, lock};
use crate::{Stop, Verdict};

#[derive(Default)]
struct Shared {
    ledger: Mutex<ledger::Ledger>,
    faults: Mutex<faults::Faults>,
    queue: Mutex<queue::Queue>,
    /// Outside the ledger, so that a forked child can read it without a lock.
    frees: AtomicUsize,
    is_closed: AtomicBool,
}

/// The controls of a wrapped backend. They do not keep it alive.
#[derive(Clone)]
pub struct Probe(Arc<Shared>);

impl Probe {
    pub fn wrap(inner: Arc<dyn Backend>, disguise: Disguise) -> Result<(Self, Arc<dyn Backend>)> {
        let shared = Arc::<Shared>::default();
        Ok((Self(shared.clone()), Arc::new(backend::Probed::new(inner, shared, disguise)?)))
    }

    pub fn missing() -> Stop {
        Stop::skipped("needs to probe the backend, but the subject is a bare client")
    }

    /// Fails if the backend or its caller has broken a rule of memory.
    pub fn check(&self) -> Verdict {
        lock(&self.0.ledger).violation().map_or(Ok(()), |seen| Err(Stop::Failed(seen.to_owned())))
    }

    /// Whether the backend has been dropped.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed.load(Ordering::Acquire)
    }

    pub fn live_allocations(&self) -> usize {
        lock(&self.0.ledger).live_allocations()
    }

    pub fn frees(&self) -> usize {
        self.0.frees.load(Ordering::Acquire)
    }

    /// How often `call` has been made.
    pub fn count(&self, call: Call) -> usize {
        lock(&self.0.faults).count(call)
    }

    /// Waits until just `count` allocations are live.
    #[track_caller]
    pub fn settles_at(&self, count: usize) -> Verdict {
        let settled = eventually("freeing", || self.live_allocations() == count);
        settled.map_err(|stop| stop.during(format_args!("{} allocations live, not {count}", self.live_allocations())))
    }

    /// Lets `skipped` calls of that kind through, and fails the `times` after them.
    pub fn fail(&self, call: Call, skipped: usize, times: usize, failure: Failure) {
        lock(&self.0.faults).plan(call, skipped, times, failure);
    }

    /// Cancels what is left of the planned failures, and tells whether any has happened.
    pub fn stop_failing(&self) -> bool {
        lock(&self.0.faults).cancel()
    }

    /// Holds back every copy and launch until the guard is dropped.
    pub fn hold(&self, hold: Hold) -> Held {
        lock(&self.0.queue).start_holding(hold);
        Held(self.0.clone())
    }
}

/// Work that is held back. Dropping this runs it, the newest first as far as its fences allow.
pub struct Held(Arc<Shared>);

impl Held {
    /// Waits until `count` pieces of work have reached the backend and are held.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Verdict {
        eventually("handing the work to the backend", || lock(&self.0.queue).len() >= count)
    }

    /// Runs one piece to its end, if there is any, after those that it is fenced behind.
    pub fn release_one(&self, choice: usize, reported: Reported) {
        queue::release_one(&self.0.queue, choice, reported);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        queue::release_all(&self.0.queue);
    }
}
