//! A place where host code and running programs exchange arrays by name.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::wait::{Audience, Waiter, lock};
use crate::timer::Alarm;
use crate::{Error, ErrorCode, HostArray, Result};

const DEFAULT_CAPACITY: usize = 256 << 20;
/// What an array takes besides its elements, so that tiny ones fill a queue too.
const BYTES_PER_ARRAY: usize = 256;
/// How long a send waits for room, unless a time-out is set. The receiver may be waiting for the sender to finish.
const DEFAULT_SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// A place where host code and running programs exchange arrays by name, whichever side comes first.
///
/// Each name is a queue, from which each array is received once, in order. A send waits only if its queue is
/// [full](Self::with_capacity). A launch takes part through
/// [`HostChannels::with_rendezvous`](crate::HostChannels::with_rendezvous). Clones share the queues.
///
/// Cancellation is for good, and a launch that fails or is rejected cancels its rendezvous. So make one for each run.
#[derive(Clone)]
pub struct Rendezvous {
    table: Arc<Table>,
    timeout: Option<Duration>,
    capacity: usize,
}

#[derive(Default)]
struct Table {
    state: Mutex<State>,
    receivers: Audience,
    senders: Audience,
}

#[derive(Default)]
struct State {
    queues: HashMap<String, Queue>,
    cancelled: Option<Error>,
}

#[derive(Default)]
struct Queue {
    arrays: VecDeque<HostArray>,
    bytes: usize,
    /// The unfinished launches that have this name.
    launches: usize,
    /// Whether nothing has been sent since the first of those launches was made.
    is_unused: bool,
}

impl State {
    fn forget_if_idle(&mut self, name: &str) {
        if self.queues.get(name).is_some_and(|queue| queue.arrays.is_empty() && queue.launches == 0 && !queue.is_unused)
        {
            self.queues.remove(name);
        }
    }
}

fn footprint(array: &HostArray) -> usize {
    array.shape().host_bytes() + BYTES_PER_ARRAY
}

impl Default for Rendezvous {
    fn default() -> Self {
        Self { table: Arc::default(), timeout: None, capacity: DEFAULT_CAPACITY }
    }
}

impl Rendezvous {
    /// One that holds nothing, and whose receivers wait for as long as it takes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes each receive through this handle or its clones, a program's too, give DEADLINE_EXCEEDED after `timeout`.
    ///
    /// It is also how long a send waits for room in a full queue, which is otherwise ten seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Makes a send through this handle or its clones wait while its queue holds `bytes` or more. The default is
    /// 256 MiB. An empty queue takes an array of any size.
    #[must_use]
    pub fn with_capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// Leaves an array under `name`. If that queue is full and nothing is received in time, it gives
    /// RESOURCE_EXHAUSTED. Otherwise it fails only if the rendezvous is cancelled.
    pub fn send(&self, name: &str, array: HostArray) -> Result<()> {
        let mut unsent = Some(array);
        match self.offer(name, &mut unsent) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => self.send_when_there_is_room(name, unsent, &Waiter::new()),
        }
    }

    /// A program's send, whose wait ends if its launch is stopped.
    pub(super) fn send_from(&self, name: &str, array: HostArray, waiter: &Waiter) -> Result<()> {
        self.send_when_there_is_room(name, Some(array), waiter)
    }

    fn send_when_there_is_room(&self, name: &str, mut unsent: Option<HostArray>, waiter: &Waiter) -> Result<()> {
        let timeout = self.timeout.unwrap_or(DEFAULT_SEND_TIMEOUT);
        let deadline = Instant::now().checked_add(timeout);
        waiter.block_on(deadline, |context| {
            let polled = self.table.senders.poll(context.waker(), || self.offer(name, &mut unsent));
            if polled.is_pending() && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Poll::Ready(Err(Error::resource_exhausted(format!(
                    "the rendezvous's queue `{name}` is at its capacity of {} bytes, and got no room within {timeout:?}",
                    self.capacity
                ))));
            }
            polled
        })?
    }

    /// Takes the array if there is room for it.
    fn offer(&self, name: &str, unsent: &mut Option<HostArray>) -> Poll<Result<()>> {
        let mut state = lock(&self.table.state);
        state.cancelled.clone().map_or(Ok(()), Err)?;
        let queue = state.queues.entry(name.to_owned()).or_default();
        if queue.bytes >= self.capacity && !queue.arrays.is_empty() {
            return Poll::Pending;
        }
        if let Some(array) = unsent.take() {
            queue.bytes += footprint(&array);
            queue.arrays.push_back(array);
            queue.is_unused = false;
        }
        drop(state);
        self.table.receivers.wake_all();
        Poll::Ready(Ok(()))
    }

    /// The next array under `name`: await it, or [`wait`](Arrival::wait) for it.
    ///
    /// It gives OUT_OF_RANGE if the launches that had this name have ended, and nothing was sent under it.
    pub fn recv(&self, name: &str) -> Arrival {
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Arrival { rendezvous: self.clone(), name: name.to_owned(), deadline, alarm: None }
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
        self.table.senders.wake_all();
        crate::guard::user_code(|| drop(unreceived));
    }

    /// Counts a launch that may send under `name`, until it [leaves](Self::leave).
    pub(super) fn join(&self, name: &str) {
        let mut state = lock(&self.table.state);
        let queue = state.queues.entry(name.to_owned()).or_default();
        queue.is_unused |= queue.launches == 0 && queue.arrays.is_empty();
        queue.launches += 1;
    }

    pub(super) fn leave(&self, name: &str) {
        let mut state = lock(&self.table.state);
        if let Some(queue) = state.queues.get_mut(name) {
            // Cancellation may have reset the count.
            queue.launches = queue.launches.saturating_sub(1);
        }
        state.forget_if_idle(name);
        drop(state);
        self.table.receivers.wake_all();
    }
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = lock(&self.table.state);
        let filled = state.queues.iter().filter(|(_, queue)| !queue.arrays.is_empty());
        let waiting: Vec<_> = filled.map(|(name, _)| name.clone()).collect();
        let cancelled = state.cancelled.clone();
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
    /// Wakes an executor at the deadline, since no executor's own timer can be relied on.
    alarm: Option<Alarm>,
}

impl Arrival {
    /// Blocks until the array is there, the rendezvous is cancelled or the time is up.
    pub fn wait(self) -> Result<HostArray> {
        self.take().unwrap_or_else(|| self.block_on(&Waiter::new()))
    }

    pub(super) fn block_on(&self, waiter: &Waiter) -> Result<HostArray> {
        waiter.block_on(self.deadline, |context| self.poll_with(context.waker()))?
    }

    fn poll_with(&self, waker: &Waker) -> Poll<Result<HostArray>> {
        self.rendezvous.table.receivers.poll(waker, || self.take().map_or(Poll::Pending, Poll::Ready))
    }

    fn take(&self) -> Option<Result<HostArray>> {
        let Self { rendezvous, name, .. } = self;
        let mut state = lock(&rendezvous.table.state);
        if let Some(cause) = &state.cancelled {
            return Some(Err(cause.clone()));
        }
        if let Some(queue) = state.queues.get_mut(name) {
            if let Some(array) = queue.arrays.pop_front() {
                queue.bytes -= footprint(&array);
                state.forget_if_idle(name);
                drop(state);
                rendezvous.table.senders.wake_all();
                return Some(Ok(array));
            }
            if queue.launches == 0 && queue.is_unused {
                let message = format!("the launch has ended without sending `{name}` to the rendezvous");
                return Some(Err(Error::new(ErrorCode::OutOfRange, message)));
            }
        }
        let (timeout, deadline) = rendezvous.timeout.zip(self.deadline)?;
        let message = || format!("nothing came to the rendezvous as `{name}` within {timeout:?}");
        (Instant::now() >= deadline).then(|| Err(Error::new(ErrorCode::DeadlineExceeded, message())))
    }
}

impl Future for Arrival {
    type Output = Result<HostArray>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<HostArray>> {
        let polled = self.poll_with(context.waker());
        if let (Poll::Pending, Some(deadline), None) = (&polled, self.deadline, &self.alarm) {
            let table = self.rendezvous.table.clone();
            self.alarm = Some(Alarm::set(deadline, move || table.receivers.wake_all())?);
        }
        polled
    }
}
