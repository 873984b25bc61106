//! The locks, atomics and threads of the runtime: the standard ones, or loom's in the tests with its feature.

#[cfg(not(all(test, feature = "loom")))]
use std::sync as imp;
use std::sync::PoisonError;
use std::time::Duration;

pub(crate) use imp::MutexGuard;
pub(crate) use imp::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
#[cfg(all(test, feature = "loom"))]
use loom::sync as imp;
#[cfg(all(test, feature = "loom"))]
pub(crate) use loom::thread_local;
#[cfg(not(all(test, feature = "loom")))]
pub(crate) use std::thread_local;

/// Starts a thread that nobody joins. Users' callbacks run on it, so it has as much stack as a main thread.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    #[cfg(all(test, feature = "loom"))]
    let builder = loom::thread::Builder::new().stack_size(1 << 16);
    #[cfg(not(all(test, feature = "loom")))]
    let builder = std::thread::Builder::new().stack_size(8 << 20);
    builder.name(name.to_owned()).spawn(body).map(drop)
}

/// A mutex that ignores poisoning: no foreign code runs under one, so a panic cannot leave half an update.
#[derive(Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Condvar(imp::Condvar);

impl Condvar {
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wait_timeout<'a, T>(&self, guard: MutexGuard<'a, T>, timeout: Duration) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}
