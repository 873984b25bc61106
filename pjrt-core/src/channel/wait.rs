//! Blocking a launch's thread on a poll, until that is ready or the launch is stopped.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::runtime::workers;
use crate::{Error, Result, guard};

/// A host that answers at once does so sooner than a sleeping thread could be woken.
const SPIN: Duration = Duration::from_micros(50);

/// A panic in a stream or sink fails its launch, and must not fail the lock too.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Signal {
    wakes: AtomicUsize,
    sleepers: Mutex<usize>,
    woken: Condvar,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.wakes.fetch_add(1, Ordering::SeqCst);
        if *lock(&self.sleepers) > 0 {
            self.woken.notify_all();
        }
    }
}

impl Signal {
    fn sleep_after(&self, seen: usize, deadline: Option<Instant>) {
        let (is_asleep, start) = (|| self.wakes.load(Ordering::SeqCst) == seen, Instant::now());
        while is_asleep() && start.elapsed() < SPIN {
            std::thread::yield_now();
        }
        let mut sleepers = lock(&self.sleepers);
        *sleepers += 1;
        sleepers = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            None => self.woken.wait_while(sleepers, |_| is_asleep()).unwrap_or_else(PoisonError::into_inner),
            Some(left) => {
                self.woken.wait_timeout_while(sleepers, left, |_| is_asleep()).unwrap_or_else(PoisonError::into_inner).0
            }
        };
        *sleepers -= 1;
    }
}

/// Blocks any number of threads, and can fail all of their waits for good.
pub(super) struct Waiter {
    signal: Arc<Signal>,
    waker: Waker,
    stopped: OnceLock<Error>,
}

impl Waiter {
    pub fn new() -> Self {
        let signal = Arc::<Signal>::default();
        Self { waker: signal.clone().into(), signal, stopped: OnceLock::new() }
    }

    /// Tells whether this is the first cause.
    pub fn stop(&self, cause: &Error) -> bool {
        let is_first = self.stopped.set(cause.clone()).is_ok();
        self.waker.wake_by_ref();
        is_first
    }

    pub fn check(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    /// Polls after each wake, and at `deadline`, after which `poll` must be ready.
    pub fn block_on<T>(&self, deadline: Option<Instant>, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> Result<T> {
        loop {
            let seen = self.signal.wakes.load(Ordering::SeqCst);
            self.check()?;
            if let Poll::Ready(value) = poll(&mut Context::from_waker(&self.waker)) {
                return Ok(value);
            }
            workers::blocking(|| self.signal.sleep_after(seen, deadline));
        }
    }
}

/// A waker that passes one wake on to all who have asked for it.
#[derive(Default)]
pub(super) struct Audience(Mutex<Vec<Waker>>);

impl Audience {
    pub fn add(&self, waker: &Waker) {
        // Cloning and dropping a waker run an executor's code, so both happen outside the lock.
        let waker = waker.clone();
        let mut wakers = lock(&self.0);
        if !wakers.iter().any(|known| known.will_wake(&waker)) {
            wakers.push(waker);
        }
    }

    pub fn wake_all(&self) {
        let wakers = std::mem::take(&mut *lock(&self.0));
        wakers.into_iter().for_each(|waker| guard::contain(|| waker.wake()));
    }

    /// Polls, and has `waker` woken with the audience if that is pending.
    pub fn poll<T>(&self, waker: &Waker, mut poll: impl FnMut() -> Poll<T>) -> Poll<T> {
        // Joining only when it is needed leaves nothing behind in an audience that is never woken.
        if let Poll::Ready(value) = poll() {
            return Poll::Ready(value);
        }
        self.add(waker);
        poll()
    }
}

impl Wake for Audience {
    fn wake(self: Arc<Self>) {
        self.wake_all();
    }
}

/// A stream or sink for several launches at once. It remembers only one waker, so that one wakes them all.
pub(super) struct Shared<T> {
    inner: Mutex<Pin<Box<T>>>,
    audience: Arc<Audience>,
    waker: Waker,
}

impl<T> Shared<T> {
    pub fn new(inner: T) -> Self {
        let audience = Arc::<Audience>::default();
        Self { inner: Mutex::new(Box::pin(inner)), waker: audience.clone().into(), audience }
    }

    pub fn block_on<R>(
        &self,
        waiter: &Waiter,
        mut poll: impl FnMut(Pin<&mut T>, &mut Context) -> Poll<R>,
    ) -> Result<R> {
        let mut poll = || poll(lock(&self.inner).as_mut(), &mut Context::from_waker(&self.waker));
        waiter.block_on(None, |context| self.audience.poll(context.waker(), &mut poll))
    }
}
