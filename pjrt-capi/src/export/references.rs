//! The external references of one buffer. The C API counts them, where core has one value for each.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use pjrt_core::{DevicePtr, Error, ExternalReference, Result};

pub struct References {
    held: Mutex<Vec<ExternalReference>>,
    /// The id of the process that made the buffer's client.
    process: u32,
}

impl References {
    pub fn new(process: u32) -> Self {
        Self { held: Mutex::default(), process }
    }

    /// `None` in a forked child that finds the list locked, since the thread that locked it may not be in the child.
    /// A child frees nothing that it has inherited, so it can do without the list.
    fn lock(&self) -> Option<MutexGuard<'_, Vec<ExternalReference>>> {
        match self.held.try_lock() {
            Ok(held) => Some(held),
            Err(TryLockError::WouldBlock) if std::process::id() != self.process => None,
            Err(TryLockError::WouldBlock) => Some(self.held.lock().unwrap_or_else(PoisonError::into_inner)),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        }
    }

    pub fn address(&self) -> Option<DevicePtr> {
        self.lock()?.last().map(ExternalReference::address)
    }

    pub fn add(&self, reference: ExternalReference) {
        match self.lock() {
            Some(mut held) => held.push(reference),
            None => std::mem::forget(reference),
        }
    }

    pub fn release(&self) -> Result<()> {
        let Some(mut held) = self.lock() else { return Ok(()) };
        let reference = held.pop();
        // Dropping the reference may run the caller's release callback.
        drop(held);
        reference.map(drop).ok_or_else(|| Error::invalid_argument("the buffer has no external reference to release"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_process_does_not_wait_for_the_lock() {
        let references = References::new(std::process::id().wrapping_add(1));
        let _locked = references.held.lock().unwrap();
        // SAFETY: an empty range needs no memory.
        references.add(unsafe { ExternalReference::new(DevicePtr::EMPTY, 0, ()) });
        assert_eq!(references.address(), None);
        assert_eq!(references.release(), Ok(()));
    }
}
