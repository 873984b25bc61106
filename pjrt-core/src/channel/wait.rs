//! Blocking a launch's thread on a poll, until that is ready or the launch is stopped.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender, select};

use crate::runtime::workers;
use crate::{Error, Result, guard};

/// A host that answers at once does so sooner than a sleeping thread could be woken.
const SPIN: Duration = Duration::from_micros(50);

/// A panic in a stream or sink fails its launch, and must not fail the lock too.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The waker of one wait.
struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // This fails if the bell has already been rung, or the wait is over.
        let _ = self.0.try_send(());
    }
}

/// Blocks any number of threads, and can fail all of their waits for good.
pub(super) struct Waiter {
    cause: OnceLock<Error>,
    /// Dropping this disconnects `stopped`, which wakes every thread.
    running: Mutex<Option<Sender<Infallible>>>,
    stopped: Receiver<Infallible>,
}

impl Waiter {
    pub fn new() -> Self {
        let (running, stopped) = channel::bounded(0);
        Self { cause: OnceLock::new(), running: Mutex::new(Some(running)), stopped }
    }

    /// Tells whether this is the first cause.
    pub fn stop(&self, cause: &Error) -> bool {
        let is_first = self.cause.set(cause.clone()).is_ok();
        *lock(&self.running) = None;
        is_first
    }

    pub fn check(&self) -> Result<()> {
        self.cause.get().cloned().map_or(Ok(()), Err)
    }

    /// Polls after each wake, and at `deadline`, after which `poll` must be ready.
    pub fn block_on<T>(&self, deadline: Option<Instant>, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> Result<T> {
        // Most polls are ready at once, and need no waker to be made.
        self.check()?;
        if let Poll::Ready(value) = poll(&mut Context::from_waker(Waker::noop())) {
            return Ok(value);
        }
        let (bell, rung) = channel::bounded(1);
        let waker = Waker::from(Arc::new(Bell(bell)));
        loop {
            self.check()?;
            if let Poll::Ready(value) = poll(&mut Context::from_waker(&waker)) {
                return Ok(value);
            }
            workers::blocking(|| self.sleep(&rung, deadline));
        }
    }

    fn sleep(&self, rung: &Receiver<()>, deadline: Option<Instant>) {
        let start = Instant::now();
        while start.elapsed() < SPIN {
            if rung.try_recv().is_ok() {
                return;
            }
            std::thread::yield_now();
        }
        select! {
            recv(rung) -> _ => {}
            recv(self.stopped) -> _ => {}
            recv(deadline.map_or_else(channel::never, channel::at)) -> _ => {}
        }
    }
}

/// A waker that passes one wake on to all who have asked for it.
#[derive(Default)]
pub(super) struct Audience(Mutex<Vec<Waker>>);

impl Audience {
    pub fn add(&self, waker: &Waker) {
        if waker.will_wake(Waker::noop()) {
            return;
        }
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
