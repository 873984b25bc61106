//! Where a download goes.

use std::fmt;
use std::ops::DerefMut;
use std::sync::Arc;

use bytemuck::Pod;

use super::Anchor;
use crate::sync::Mutex;
use crate::{DevicePtr, Error, Event, Promise, Result};

/// Host memory that a download may write until it drops this value, which it does before its event resolves.
pub struct HostDestination {
    start: DevicePtr,
    len: usize,
    _owner: Option<Anchor>,
}

impl HostDestination {
    /// Takes an owner such as a `Vec<T>`. Wrap it with [`lend`](crate::lend) to get it back.
    pub fn new<T: Pod>(owner: impl DerefMut<Target: AsMut<[T]>> + Send + 'static) -> Self {
        let (anchor, bytes) = Anchor::new(owner, |owner| bytemuck::cast_slice_mut::<T, u8>((**owner).as_mut()));
        Self { start: DevicePtr::new(bytes.cast()), len: bytes.len(), _owner: Some(anchor) }
    }

    /// Memory that the caller keeps alive, as the C API passes it.
    ///
    /// # Safety
    /// `len` bytes from `pointer` must stay writable, and untouched by others, until the download's event resolves or
    /// the call returns an error.
    pub unsafe fn from_raw(pointer: *mut u8, len: usize) -> Self {
        Self { start: DevicePtr::new(pointer), len, _owner: None }
    }

    /// As [`from_raw`](Self::from_raw), for memory that is valid until `hold` is dropped.
    ///
    /// # Safety
    /// `len` bytes from `pointer` must stay writable, and untouched by others, until then.
    #[doc(hidden)]
    pub unsafe fn held_by(pointer: *mut u8, len: usize, hold: impl Send + 'static) -> Self {
        let (anchor, _) = Anchor::new(hold, |_| &mut []);
        Self { start: DevicePtr::new(pointer), len, _owner: Some(anchor) }
    }

    /// A destination that is given only after its download has been asked for.
    pub fn later() -> (DestinationPromise, LaterDestination) {
        let (promise, given) = Event::pending();
        let slot = Slot::default();
        (DestinationPromise { promise, slot: slot.clone() }, LaterDestination { given, slot })
    }

    /// Where it starts.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Rejects a destination that cannot take `bytes`.
    pub fn check(&self, bytes: usize) -> Result<()> {
        if self.len < bytes {
            return Err(Error::invalid_argument(format!("the destination has {} bytes, but needs {bytes}", self.len)));
        }
        if bytes > 0 && self.as_mut_ptr().is_null() {
            return Err(Error::invalid_argument("the destination is a null pointer"));
        }
        Ok(())
    }
}

impl fmt::Debug for HostDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostDestination({} bytes at {:p})", self.len, self.as_mut_ptr())
    }
}

type Slot = Arc<Mutex<Option<HostDestination>>>;

/// The giving end of [`HostDestination::later`]. Dropping it cancels the download with INTERNAL.
pub struct DestinationPromise {
    promise: Promise,
    slot: Slot,
}

impl DestinationPromise {
    /// Gives the destination, or an error that cancels the download.
    pub fn resolve(self, destination: Result<HostDestination>) {
        let Self { promise, slot } = self;
        let outcome = destination.map(|destination| *slot.lock() = Some(destination));
        drop(slot);
        promise.resolve(outcome);
    }
}

/// The taking end of [`HostDestination::later`].
pub struct LaterDestination {
    given: Event,
    slot: Slot,
}

impl LaterDestination {
    /// For implementers of [`Buffer`](crate::Buffer): runs `callback` once the destination or an error is given.
    pub fn on_ready(self, callback: impl FnOnce(Result<HostDestination>) + Send + 'static) {
        self.given.clone().on_ready(move |outcome| callback(outcome.and_then(|()| self.take())));
    }

    pub(crate) fn given(&self) -> &Event {
        &self.given
    }

    pub(crate) fn take(&self) -> Result<HostDestination> {
        self.slot.lock().take().ok_or_else(|| Error::internal("the destination has not been given"))
    }
}
