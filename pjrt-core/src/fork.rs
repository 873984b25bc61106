//! Telling a forked child from its parent, without a system call.
//!
//! A child has none of the parent's threads, and a lock that one of them held stays locked. So whatever was inherited
//! refuses work, takes no lock and frees nothing.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Error, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that made an object.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        count_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether we are now in a child of that process.
    pub fn has_forked(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    pub fn check(self) -> Result<()> {
        if self.has_forked() {
            return Err(Error::failed_precondition(
                "this client was inherited through fork() and cannot work in the child; create a new one",
            ));
        }
        Ok(())
    }
}

/// A value that is dropped only in the process that made it.
pub(crate) struct Inherited<T> {
    value: ManuallyDrop<T>,
    process: Process,
}

impl<T> Inherited<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), process: Process::current() }
    }
}

impl<T> Deref for Inherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Inherited<T> {
    fn drop(&mut self) {
        if !self.process.has_forked() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

#[cfg(all(unix, not(miri)))]
fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static REGISTER: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler only touches an atomic, which is allowed in the child of a threaded process.
    REGISTER.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

#[cfg(not(all(unix, not(miri))))]
fn count_forks() {}
