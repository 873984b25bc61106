//! Copies to and from pageable memory, in chunks through pinned memory.
//!
//! The driver would take pageable memory itself, but then a copy may block on its stream. Here the host fills or
//! empties one chunk while the device moves another.

use std::collections::VecDeque;
use std::ptr::copy_nonoverlapping;
use std::sync::Mutex;

use pjrt_core::{DevicePtr, Result};

use crate::driver::{Allocation, Mark, Space, StreamRef};
use crate::lock;

/// The size of a slot, and how many may be in flight before the host waits. Small copies do not tie up large slots.
const CLASSES: [(usize, usize); 2] = [(64 << 10, 256), (4 << 20, 8)];
const CHUNK_BYTES: usize = CLASSES[1].0;

struct Slot {
    memory: Allocation,
    class: usize,
    /// The end of the copy that is still using it.
    busy_until: Option<Mark>,
}

/// The slots of one stream, for each class in the order in which they come free.
#[derive(Default)]
pub(crate) struct Staging([Mutex<VecDeque<Slot>>; 2]);

fn chunks(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(CHUNK_BYTES).map(move |offset| (offset, CHUNK_BYTES.min(bytes - offset)))
}

impl Staging {
    /// The source has been read when this returns.
    ///
    /// # Safety
    /// `from` is readable now, and `to` is device memory that is valid until the stream has done the copy.
    pub unsafe fn upload(&self, stream: StreamRef, from: DevicePtr, to: DevicePtr, bytes: usize) -> Result<()> {
        for (offset, bytes) in chunks(bytes) {
            let slot = self.take(stream, bytes)?;
            let pinned = slot.memory.address();
            // SAFETY: the caller's promise, and the slot is idle and large enough.
            let slot = unsafe {
                copy_nonoverlapping(from.byte_add(offset).as_ptr(), pinned.as_ptr(), bytes);
                slot.copy(stream, pinned, to.byte_add(offset), bytes)?
            };
            lock(&self.0[slot.class]).push_back(slot);
        }
        Ok(())
    }

    /// Blocks until the copy has ended.
    ///
    /// # Safety
    /// `from` is memory that the device can read, and `to` is writable.
    pub unsafe fn download(&self, stream: StreamRef, from: DevicePtr, to: DevicePtr, bytes: usize) -> Result<()> {
        let start = |(offset, bytes)| {
            let slot = self.take(stream, bytes)?;
            let pinned = slot.memory.address();
            // SAFETY: the caller's promise, and the slot is idle and large enough.
            Ok((unsafe { slot.copy(stream, from.byte_add(offset), pinned, bytes) }?, offset, bytes))
        };
        let mut started = chunks(bytes).map(start);
        let mut next: Option<Result<_>> = started.next();
        while let Some(current) = next {
            let (mut slot, offset, bytes) = current?;
            next = started.next();
            slot.wait()?;
            // SAFETY: the caller's promise, and the slot now holds the chunk.
            unsafe { copy_nonoverlapping(slot.memory.address().as_ptr(), to.byte_add(offset).as_ptr(), bytes) };
            lock(&self.0[slot.class]).push_front(slot);
        }
        Ok(())
    }

    fn take(&self, stream: StreamRef, bytes: usize) -> Result<Slot> {
        let class = usize::from(bytes > CLASSES[0].0);
        let (slot_bytes, most) = CLASSES[class];
        let mut slots = lock(&self.0[class]);
        let busy_until = slots.front().and_then(|oldest| oldest.busy_until.as_ref());
        let should_reuse = slots.len() >= most || busy_until.map_or(Ok(true), |mark| mark.is_reached(stream.bound))?;
        let oldest = slots.pop_front_if(|_| should_reuse);
        drop(slots);
        let Some(mut slot) = oldest else {
            return Ok(Slot {
                memory: Allocation::new(stream.bound, Space::Pinned, slot_bytes)?,
                class,
                busy_until: None,
            });
        };
        slot.wait()?;
        Ok(slot)
    }
}

impl Slot {
    /// # Safety
    /// As for [`StreamRef::copy`], where one end is this slot.
    unsafe fn copy(mut self, stream: StreamRef, from: DevicePtr, to: DevicePtr, bytes: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(from, to, bytes) }?;
        self.busy_until = Some(stream.mark().inspect_err(|_| drop(stream.drain()))?);
        Ok(self)
    }

    fn wait(&mut self) -> Result<()> {
        self.busy_until.take().map_or(Ok(()), |mark| mark.wait())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
