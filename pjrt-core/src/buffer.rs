//! An array on a device.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{
    Device, Error, Event, ExternalReference, HostDestination, LaterDestination, Layout, MemorySpace, Result, Shape,
    Stream,
};

/// The handle of an array on a device. Dropping it deletes it.
///
/// A buffer may be used before it is ready: the work waits, the caller does not. Work that is asked of a deleted or
/// donated buffer is rejected, while its description stays readable. Typed shortcuts such as
/// [`to_vec`](#method.to_vec) are methods of `dyn Buffer`.
///
/// # Safety
/// - The shape, the layout, the memory space and the ready event are true of the memory that
///   [`external_reference`](Self::external_reference) gives, since other libraries read it by them.
/// - A [`HostDestination`] may be raw memory, which its caller frees when the download's event resolves or the call
///   returns an error. The destination is dropped by then, and nothing is written outside it or after it is dropped.
/// - The memory of a [copy](Self::copy_to_memory) is shared with nothing else.
pub unsafe trait Buffer: Send + Sync {
    /// The object by which its client recognises this buffer. A wrapper passes on that of the buffer that it wraps.
    fn as_any(&self) -> &dyn Any;

    /// The element type and dimensions.
    fn shape(&self) -> &Shape;

    /// The memory space that it is in.
    fn memory(&self) -> &MemorySpace;

    /// The device that it is on.
    fn device(&self) -> Device {
        self.memory().device()
    }

    /// Its layout on the device.
    fn layout(&self) -> Layout {
        Layout::row_major(self.shape().rank())
    }

    /// Its size on the device in bytes, without any allocator's padding.
    fn on_device_size(&self) -> usize {
        self.shape().device_bytes()
    }

    /// Resolves when the contents are computed, or with the error that poisons them. Already failed if deleted.
    fn ready_event(&self) -> Event;

    /// Gives up the memory, which is freed once pending work and external references are done with it. Never blocks.
    fn delete(&self);

    /// Whether it was deleted, donated or released.
    fn is_deleted(&self) -> bool;

    /// Starts a download, in `layout` or else in the buffer's own. A sub-byte element takes the low bits of a byte.
    fn copy_to_host(&self, destination: HostDestination, layout: Option<&Layout>) -> Result<Event>;

    /// Starts a download of as many on-device bytes as `destination` has, from `offset` on.
    fn copy_raw_to_host(&self, offset: usize, destination: HostDestination) -> Result<Event> {
        let _ = (offset, destination);
        Err(Error::unimplemented("this buffer has no raw downloads"))
    }

    /// Starts a download of `size` on-device bytes whose destination comes [later](HostDestination::later).
    fn copy_raw_to_host_later(&self, offset: usize, size: usize, destination: LaterDestination) -> Result<Event> {
        let _ = (offset, size, destination);
        Err(Error::unimplemented("this buffer has no raw downloads to a later destination"))
    }

    /// Starts a copy to a memory space of the same client, its own included.
    fn copy_to_memory(&self, memory: &MemorySpace) -> Result<Box<dyn Buffer>>;

    /// Pins the memory's address and contents until the reference is dropped. Does not wait for the contents.
    fn external_reference(&self) -> Result<ExternalReference> {
        Err(Error::unimplemented("this buffer has no external references"))
    }

    /// Deletes the handle and hands its memory over. With `wait`, blocks until all pending readers and writers end.
    fn release_ownership(&self, wait: bool) -> Result<ExternalReference> {
        let _ = wait;
        Err(Error::unimplemented("this buffer cannot release its memory"))
    }

    /// Deletes the handle, and gives a buffer of the same contents that is ready once `dependency` is too.
    fn donate_with_control_dependency(&self, dependency: Event) -> Result<Box<dyn Buffer>> {
        drop(dependency);
        Err(Error::unimplemented("this buffer takes no control dependency"))
    }

    /// Orders later work on `stream` behind this buffer's contents. Blocks until their producer is on the device.
    fn make_stream_wait(&self, stream: Stream) -> Result<()> {
        let _ = stream;
        Err(Error::unimplemented("this buffer's device has no streams"))
    }
}

impl fmt::Debug for dyn Buffer + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_deleted() { ", deleted" } else { "" };
        write!(f, "Buffer({} in {}{state})", self.shape(), self.memory())
    }
}

/// Lets `&[&a, &b]` be a list of arguments when `a` and `b` are boxed, shared or borrowed.
macro_rules! forward_buffer {
    ($($pointer:ty),*) => {$(
        #[deny(clippy::missing_trait_methods)]
        // SAFETY: every method is that of the buffer pointed to.
        unsafe impl<B: Buffer + ?Sized> Buffer for $pointer {
            forward_buffer! {
                @ as_any() -> &dyn Any;
                shape() -> &Shape;
                memory() -> &MemorySpace;
                device() -> Device;
                layout() -> Layout;
                on_device_size() -> usize;
                ready_event() -> Event;
                delete() -> ();
                is_deleted() -> bool;
                copy_to_host(destination: HostDestination, layout: Option<&Layout>) -> Result<Event>;
                copy_raw_to_host(offset: usize, destination: HostDestination) -> Result<Event>;
                copy_raw_to_host_later(offset: usize, size: usize, destination: LaterDestination) -> Result<Event>;
                copy_to_memory(memory: &MemorySpace) -> Result<Box<dyn Buffer>>;
                external_reference() -> Result<ExternalReference>;
                release_ownership(wait: bool) -> Result<ExternalReference>;
                donate_with_control_dependency(dependency: Event) -> Result<Box<dyn Buffer>>;
                make_stream_wait(stream: Stream) -> Result<()>;
            }
        }
    )*};
    (@ $($method:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($argument: $type),*) -> $result {
            (**self).$method($($argument),*)
        }
    )*};
}

forward_buffer!(Box<B>, Arc<B>, &B);
