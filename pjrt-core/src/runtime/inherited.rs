//! Reading a buffer in a forked child.
//!
//! The child takes no lock, since another thread may have held any of them at the fork. It needs none: it runs no work
//! and frees nothing, so an array that was finished and not deleted at the fork stays where it is for good.

use super::buffer::RuntimeBuffer;
use super::download::Conversion;
use super::slot;
use crate::{DevicePtr, Error, Event, ExternalReference, HostDestination, Result};

impl RuntimeBuffer {
    /// Where the finished array is. Only a CPU's memory is copied into a child.
    fn inherited_address(&self) -> Result<DevicePtr> {
        if self.slot.is_deleted() {
            return Err(slot::deleted());
        }
        if !self.runtime.is_cpu_memory(self.memory) {
            let memory = self.runtime.memory(self.memory);
            return Err(Error::failed_precondition(format!("a child of fork() cannot read an array in {memory}")));
        }
        // This never blocks: in a child, work that was unfinished at the fork has failed.
        self.slot.ready().wait().map(|()| self.slot.address())
    }

    pub(super) fn inherited_reference(&self) -> Result<ExternalReference> {
        let address = self.inherited_address()?;
        // SAFETY: a child frees nothing that it has inherited.
        Ok(unsafe { ExternalReference::new(address, self.shape.device_bytes(), ()) })
    }

    /// # Safety
    /// The range is within the array, and `destination` has room for it.
    pub(super) unsafe fn read_inherited(
        &self,
        offset: usize,
        bytes: usize,
        destination: HostDestination,
    ) -> Result<Event> {
        let source = self.inherited_address()?.byte_add(offset);
        if bytes > 0 {
            // SAFETY: as the caller promises.
            unsafe { destination.as_mut_ptr().copy_from_nonoverlapping(source.as_ptr(), bytes) };
        }
        Ok(Event::done())
    }

    /// # Safety
    /// `conversion` is for this array, and `destination` has room for its host bytes.
    pub(super) unsafe fn convert_inherited(
        &self,
        conversion: &Conversion,
        destination: HostDestination,
    ) -> Result<Event> {
        let source = self.inherited_address()?;
        // SAFETY: as the caller promises.
        unsafe { conversion.run(source.as_ptr(), &destination) }.map(|()| Event::done())
    }
}

#[cfg(all(test, unix, not(miri), not(feature = "loom")))]
mod tests {
    use super::*;
    use crate::tests::fake::Rig;

    #[test]
    fn a_child_reads_a_buffer_that_was_locked_at_the_fork() {
        let buffer = Rig::new(&[]).scalar(7);
        let _locked = buffer.as_any().downcast_ref::<RuntimeBuffer>().unwrap().slot.lock().unwrap();
        let mut status = 0;
        // SAFETY: the child uses only the buffer and the allocator, and never returns. The alarm ends it if it hangs.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                let is_right = buffer.to_vec::<i32>().wait() == Ok(vec![7]) && buffer.external_reference().is_ok();
                libc::_exit(i32::from(!is_right));
            }
            assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
        }
        assert_eq!(status, 0);
    }
}
