//! Events: the outcome of asynchronous work, in two stages.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::fork::Process;
use crate::runtime::workers;
use crate::sync::{AtomicU8, Condvar, Mutex, Ordering};
use crate::{Error, Result, guard};

/// A backend's mark of a point on a device stream, such as a CUDA event. Core only hands it back to that backend.
#[derive(Clone)]
pub struct Fence(Arc<dyn Any + Send + Sync>);

impl Fence {
    /// Wraps the backend's own object.
    pub fn new(mark: Arc<impl Any + Send + Sync>) -> Self {
        Self(mark)
    }

    /// The backend's object, if it is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fence({:p})", Arc::as_ptr(&self.0).cast::<()>())
    }
}

/// How far work has come. An event that is not yet at either stage is pending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The work is on a device stream, so other device work can be ordered behind its fence.
    Sequenced = 1,
    /// The work has ended, and the host may look.
    Complete = 2,
}

/// The runtime's own kind of callback, which neither blocks nor runs a user's code.
pub(crate) trait Listener: Send + Sync {
    fn notify(self: Arc<Self>);
}

type Callback = Box<dyn FnOnce(Result<()>) + Send>;
type Listeners = SmallVec<[Arc<dyn Listener>; 1]>;

#[derive(Default)]
struct Waiting {
    fence: Option<Fence>,
    until_sequenced: Listeners,
    until_complete: Listeners,
    callbacks: Vec<Callback>,
    wakers: Vec<Waker>,
    has_sleepers: bool,
}

struct Shared {
    /// Zero or a [`Stage`]. It changes only while `waiting` is locked.
    stage: AtomicU8,
    error: OnceLock<Error>,
    waiting: Mutex<Waiting>,
    advanced: Condvar,
    process: Process,
}

impl Shared {
    fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Ordering::Acquire) >= stage as u8
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.process.has_forked() {
            std::mem::forget(std::mem::take(self.waiting.get_mut()));
        }
    }
}

/// The outcome of work that may still be running: success or an error, decided once.
///
/// Await it under any executor, [`wait`](Self::wait) for it, or give it a [callback](Self::on_ready). Clones share the
/// outcome. Dropping an event cancels nothing.
pub struct Event {
    /// `None` is success, so that synchronous work allocates nothing.
    shared: Option<Arc<Shared>>,
    /// Where this clone's waker is kept, so that polling again replaces it.
    waker_slot: Option<usize>,
}

impl Event {
    /// An event that is not resolved, and the promise that resolves it.
    pub fn pending() -> (Promise, Self) {
        let promise = Promise::new();
        let event = promise.event().clone();
        (promise, event)
    }

    /// An event that has already succeeded.
    pub const fn done() -> Self {
        Self { shared: None, waker_slot: None }
    }

    /// An event that has already failed.
    pub fn failed(error: Error) -> Self {
        let (promise, event) = Self::pending();
        promise.resolve(Err(error));
        event
    }

    /// Whether the outcome is known. Never blocks.
    pub fn is_ready(&self) -> bool {
        self.has_reached(Stage::Complete)
    }

    /// The outcome, if it is known. Never blocks.
    pub fn outcome(&self) -> Option<Result<()>> {
        let Some(shared) = &self.shared else { return Some(Ok(())) };
        if shared.has_reached(Stage::Complete) {
            return Some(shared.error.get().cloned().map_or(Ok(()), Err));
        }
        shared.process.check().err().map(Err)
    }

    /// Blocks until the outcome is known.
    pub fn wait(&self) -> Result<()> {
        self.block_until(Stage::Complete, None);
        self.outcome().expect("a wait without a deadline ends only with an outcome")
    }

    /// Blocks until the outcome is known, or gives `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        self.block_until(Stage::Complete, Instant::now().checked_add(timeout));
        self.outcome()
    }

    /// Runs `callback` once with the outcome: now if it is known, or else on the thread that resolves the event.
    ///
    /// No lock of the runtime is held meanwhile, so it may call the runtime and wait. A panic in it is contained.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Some(shared) = self.short_of(Stage::Complete) {
            let mut waiting = shared.waiting.lock();
            if !shared.has_reached(Stage::Complete) {
                return waiting.callbacks.push(Box::new(callback));
            }
        }
        guard::user_code(|| callback(self.wait()));
    }

    /// The fence of work that is on a device stream and has not ended. See [`Promise::sequence`].
    pub fn fence(&self) -> Option<Fence> {
        self.short_of(Stage::Complete)?.waiting.lock().fence.clone()
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.has_reached(Stage::Complete) && shared.error.get().is_none())
    }

    pub(crate) fn has_reached(&self, stage: Stage) -> bool {
        self.short_of(stage).is_none()
    }

    /// The shared state, if `stage` is still to come. In a forked child nothing more comes.
    fn short_of(&self, stage: Stage) -> Option<&Shared> {
        self.shared.as_deref().filter(|shared| !shared.has_reached(stage) && !shared.process.has_forked())
    }

    /// Whether both stand for the same work.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.shared.as_ref().map(Arc::as_ptr) == other.shared.as_ref().map(Arc::as_ptr)
    }

    pub(crate) fn block_until(&self, stage: Stage, deadline: Option<Instant>) {
        let Some(shared) = self.short_of(stage) else { return };
        workers::blocking(|| {
            let mut waiting = shared.waiting.lock();
            while !shared.has_reached(stage) {
                waiting.has_sleepers = true;
                waiting = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                    None => shared.advanced.wait(waiting),
                    Some(Duration::ZERO) => break,
                    Some(left) => shared.advanced.wait_timeout(waiting, left),
                };
            }
        });
    }

    /// Notifies `listener` once `stage` is reached, which may be now.
    pub(crate) fn listen(&self, stage: Stage, listener: Arc<dyn Listener>) {
        if let Some(shared) = self.short_of(stage) {
            let mut waiting = shared.waiting.lock();
            if !shared.has_reached(stage) {
                return match stage {
                    Stage::Sequenced => waiting.until_sequenced.push(listener),
                    Stage::Complete => waiting.until_complete.push(listener),
                };
            }
        }
        listener.notify();
    }

    pub(crate) fn sequence(&self, fence: Fence) {
        let Some(shared) = self.short_of(Stage::Sequenced) else { return };
        let mut waiting = shared.waiting.lock();
        if shared.has_reached(Stage::Sequenced) {
            return;
        }
        waiting.fence = Some(fence);
        shared.stage.store(Stage::Sequenced as u8, Ordering::Release);
        let (listeners, has_sleepers) = (std::mem::take(&mut waiting.until_sequenced), waiting.has_sleepers);
        drop(waiting);
        if has_sleepers {
            shared.advanced.notify_all();
        }
        listeners.into_iter().for_each(Listener::notify);
    }

    /// Decides the outcome unless it is decided, and tells the runtime and every waiting thread.
    ///
    /// The users' callbacks are handed back, so that the caller can finish its own accounts before they run.
    pub(crate) fn settle(&self, outcome: Result<()>) -> Option<Announcement> {
        let shared = self.short_of(Stage::Complete)?;
        let mut locked = shared.waiting.lock();
        if shared.has_reached(Stage::Complete) {
            return None;
        }
        if let Err(error) = &outcome {
            shared.error.get_or_init(|| error.clone());
        }
        shared.stage.store(Stage::Complete as u8, Ordering::Release);
        let Waiting { fence, until_sequenced, until_complete, callbacks, wakers, has_sleepers } =
            std::mem::take(&mut *locked);
        drop(locked);
        guard::contain(|| drop(fence));
        if has_sleepers {
            shared.advanced.notify_all();
        }
        until_sequenced.into_iter().chain(until_complete).for_each(Listener::notify);
        Some(Announcement { outcome, callbacks, wakers })
    }
}

/// The users' callbacks and wakers of an event that has just resolved. They run when this is dropped.
pub(crate) struct Announcement {
    outcome: Result<()>,
    callbacks: Vec<Callback>,
    wakers: Vec<Waker>,
}

impl Announcement {
    pub fn has_audience(&self) -> bool {
        !self.callbacks.is_empty() || !self.wakers.is_empty()
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        self.wakers.drain(..).for_each(|waker| guard::contain(|| waker.wake()));
        self.callbacks.drain(..).for_each(|callback| guard::user_code(|| callback(self.outcome.clone())));
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), waker_slot: None }
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        let Some(shared) = this.short_of(Stage::Complete) else { return Poll::Ready(this.wait()) };
        // Cloning and dropping a waker run the executor's code, so both happen outside the lock.
        let mut waker = context.waker().clone();
        let mut waiting = shared.waiting.lock();
        if shared.has_reached(Stage::Complete) {
            return Poll::Ready(this.wait());
        }
        let slot = this.waker_slot.unwrap_or(waiting.wakers.len());
        match waiting.wakers.get_mut(slot) {
            Some(earlier) => std::mem::swap(earlier, &mut waker),
            None => waiting.wakers.push(waker),
        }
        drop(waiting);
        this.waker_slot = Some(slot);
        Poll::Pending
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outcome() {
            Some(outcome) => write!(f, "Event({outcome:?})"),
            None if self.has_reached(Stage::Sequenced) => f.write_str("Event(sequenced)"),
            None => f.write_str("Event(pending)"),
        }
    }
}

/// The right to resolve an [`Event`]. Dropping it unused fails the event with INTERNAL, so that nobody waits forever.
#[derive(Debug)]
pub struct Promise(Event);

impl Promise {
    pub(crate) fn new() -> Self {
        let shared = Shared {
            stage: AtomicU8::new(0),
            error: OnceLock::new(),
            waiting: Mutex::default(),
            advanced: Condvar::default(),
            process: Process::current(),
        };
        Self(Event { shared: Some(Arc::new(shared)), waker_slot: None })
    }

    /// The event that this resolves.
    pub fn event(&self) -> &Event {
        &self.0
    }

    /// Reports that the work is on a device stream, and that whatever is ordered behind `fence` sees its results.
    ///
    /// Only a backend with streams calls this. Calls after the first do nothing.
    pub fn sequence(&self, fence: Fence) {
        self.0.sequence(fence);
    }

    /// Decides the outcome, and runs the event's callbacks on this thread.
    pub fn resolve(self, outcome: Result<()>) {
        drop(self.0.settle(outcome));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if !self.0.is_ready() {
            drop(self.0.settle(Err(Error::internal("the work was abandoned before it ended"))));
        }
    }
}
