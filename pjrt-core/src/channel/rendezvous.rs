//! A place where host code and running programs exchange arrays by name.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::wait::{Audience, Waiter, lock};
use crate::{Error, ErrorCode, HostArray, Result};

/// A place where host code and running programs exchange arrays by name, whichever side comes first.
///
/// Each name is a queue: sending never waits, and each array is received once, in order. A launch takes part through
/// [`HostChannels::with_rendezvous`](crate::HostChannels::with_rendezvous). Clones share the queues.
///
/// Cancellation is for good, and a launch that fails cancels its rendezvous. So make one for each run.
#[derive(Clone, Default)]
pub struct Rendezvous {
    table: Arc<Table>,
    timeout: Option<Duration>,
}

#[derive(Default)]
struct Table {
    state: Mutex<State>,
    receivers: Audience,
}

#[derive(Default)]
struct State {
    /// None of them is empty.
    queues: HashMap<String, VecDeque<HostArray>>,
    cancelled: Option<Error>,
}

impl Rendezvous {
    /// One that holds nothing, and whose receivers wait for as long as it takes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes each receive through this handle or its clones, a program's too, give DEADLINE_EXCEEDED after `timeout`.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Leaves an array under `name`. It fails only if the rendezvous is cancelled.
    pub fn send(&self, name: &str, array: HostArray) -> Result<()> {
        let mut state = lock(&self.table.state);
        state.cancelled.clone().map_or(Ok(()), Err)?;
        state.queues.entry(name.to_owned()).or_default().push_back(array);
        drop(state);
        self.table.receivers.wake_all();
        Ok(())
    }

    /// The next array under `name`: await it, or [`wait`](Arrival::wait) for it.
    pub fn recv(&self, name: &str) -> Arrival {
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Arrival { rendezvous: self.clone(), name: name.to_owned(), deadline, timer: None }
    }

    /// Drops the arrays that nobody has received, and fails every receive and later send with CANCELLED.
    pub fn cancel(&self) {
        self.cancel_with(Error::new(ErrorCode::Cancelled, "the rendezvous was cancelled"));
    }

    /// As [`cancel`](Self::cancel), with any cause. Only the first cause counts.
    pub fn cancel_with(&self, cause: Error) {
        let mut state = lock(&self.table.state);
        state.cancelled.get_or_insert(cause);
        let unreceived = std::mem::take(&mut state.queues);
        drop(state);
        self.table.receivers.wake_all();
        crate::guard::user_code(|| drop(unreceived));
    }
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = lock(&self.table.state);
        let (waiting, cancelled): (Vec<_>, _) = (state.queues.keys().cloned().collect(), state.cancelled.clone());
        drop(state);
        f.debug_struct("Rendezvous").field("waiting", &waiting).field("cancelled", &cancelled).finish()
    }
}

/// An array that is expected at a [`Rendezvous`]. Dropping this takes nothing from it.
#[must_use = "an array is received only when this is awaited or waited for"]
#[derive(Debug)]
pub struct Arrival {
    rendezvous: Rendezvous,
    name: String,
    deadline: Option<Instant>,
    /// Dropping it sends away the thread that wakes an executor at the deadline.
    timer: Option<mpsc::Sender<()>>,
}

impl Arrival {
    /// Blocks until the array is there, the rendezvous is cancelled or the time is up.
    pub fn wait(self) -> Result<HostArray> {
        self.block_on(&Waiter::new())
    }

    pub(super) fn block_on(self, waiter: &Waiter) -> Result<HostArray> {
        waiter.block_on(self.deadline, |context| self.poll_with(context.waker()))?
    }

    fn poll_with(&self, waker: &Waker) -> Poll<Result<HostArray>> {
        self.rendezvous.table.receivers.poll(waker, || self.take().map_or(Poll::Pending, Poll::Ready))
    }

    fn take(&self) -> Option<Result<HostArray>> {
        let (name, mut state) = (&self.name, lock(&self.rendezvous.table.state));
        if let Some(queue) = state.queues.get_mut(name) {
            let array = queue.pop_front();
            if queue.is_empty() {
                state.queues.remove(name);
            }
            return array.map(Ok);
        }
        let late = || {
            let (timeout, deadline) = self.rendezvous.timeout.zip(self.deadline)?;
            let message = || format!("nothing came to the rendezvous as `{name}` within {timeout:?}");
            (Instant::now() >= deadline).then(|| Error::new(ErrorCode::DeadlineExceeded, message()))
        };
        state.cancelled.clone().or_else(late).map(Err)
    }

    /// No executor's timer can be relied on.
    fn start_timer(&self, deadline: Instant) -> Result<mpsc::Sender<()>> {
        let ((timer, dropped), table) = (mpsc::channel(), self.rendezvous.table.clone());
        let started = std::thread::Builder::new().name("pjrt-timer".to_owned()).spawn(move || {
            let left = deadline.saturating_duration_since(Instant::now());
            if dropped.recv_timeout(left) == Err(RecvTimeoutError::Timeout) {
                table.receivers.wake_all();
            }
        });
        started.map(|_| timer).map_err(|error| Error::resource_exhausted(format!("cannot start a timer: {error}")))
    }
}

impl Future for Arrival {
    type Output = Result<HostArray>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<HostArray>> {
        let polled = self.poll_with(context.waker());
        if let (Poll::Pending, Some(deadline), None) = (&polled, self.deadline, &self.timer) {
            self.timer = Some(self.start_timer(deadline)?);
        }
        polled
    }
}
