//! Copies between memory spaces, and the one call of [`Backend::copy`](crate::backend::Backend::copy).

use super::Runtime;
use super::allocation::Hold;
use super::slot::Locked;
use super::work::{Task, Thread, Work};
use crate::backend::{Place, Transfer};
use crate::trace::Label;
use crate::{DevicePtr, Event, Result};

impl Place {
    pub(super) fn host(address: *const u8) -> Self {
        Self { memory: None, address: DevicePtr::new(address.cast_mut()) }
    }

    pub(super) fn device(memory: usize, address: DevicePtr) -> Self {
        Self { memory: Some(memory), address }
    }
}

/// # Safety
/// `work` or its task must keep both ranges, and be ordered against all else that writes either or reads the second.
pub unsafe fn start_copy(work: &Work, source: Place, destination: Place, bytes: usize) -> Result<Event> {
    // SAFETY: as the caller promises.
    unsafe { start_transfer(work, source, destination, bytes, false) }
}

/// # Safety
/// As for [`start_copy`], except that a borrowed source need only be kept during the call.
pub unsafe fn start_transfer(
    work: &Work,
    source: Place,
    destination: Place,
    bytes: usize,
    source_is_borrowed: bool,
) -> Result<Event> {
    if bytes == 0 {
        return Ok(Event::done());
    }
    let transfer = Transfer { source, destination, bytes, source_is_borrowed, after: work.fences()? };
    // SAFETY: as the caller promises; the work ends only after the backend's event.
    unsafe { work.runtime().backend.copy(&transfer) }
}

/// A copy of a whole buffer into new memory.
pub struct Duplicate {
    source: Place,
    destination: Place,
    bytes: usize,
    reads_host_source: bool,
}

impl Duplicate {
    /// Each end comes with the id of its memory space, and has `bytes`.
    pub fn new(work: &mut Work, source: (usize, &mut Locked<'_>), destination: (usize, Hold), bytes: usize) -> Self {
        let reads_host_source = source.1.hold().host_source().is_some();
        let source = Place::device(source.0, source.1.lend_to(work));
        let destination = Place::device(destination.0, work.keep_to_write(destination.1));
        Self { source, destination, bytes, reads_host_source }
    }

    /// Whether its source is [the caller's own array](super::host_sources), which may change after the call.
    pub fn reads_host_source(&self) -> bool {
        self.reads_host_source
    }

    pub fn thread(&self, runtime: &Runtime) -> Thread {
        if self.reads_host_source { Thread::Caller } else { runtime.thread_for_copy(self.bytes) }
    }
}

impl Task for Duplicate {
    const NAME: &'static str = "a copy";

    fn label(&self) -> Option<Label> {
        Some(Label::transfer("copy", self.bytes))
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        // SAFETY: the work is a reader of the source, and the destination's handle waits for its event.
        unsafe { start_copy(work, self.source, self.destination, self.bytes) }
    }
}
