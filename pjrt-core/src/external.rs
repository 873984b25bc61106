//! Memory shared with other libraries: references that we give out, and views of theirs.

use std::fmt;

use crate::{MemorySpace, Shape};

/// The alignment in bytes of every array on a device, and so of host memory that is to be used without a copy.
pub const ALIGNMENT: usize = 64;

/// An address in some memory space. The host may dereference it only if that memory is host-accessible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct DevicePtr(*mut u8);

// SAFETY: it is only an address; whoever dereferences it needs `unsafe` and answers for the access.
unsafe impl Send for DevicePtr {}
// SAFETY: as above.
unsafe impl Sync for DevicePtr {}

impl DevicePtr {
    /// The address of every empty array: aligned and not null, with nothing behind it.
    pub const EMPTY: Self = Self(std::ptr::without_provenance_mut(ALIGNMENT));

    /// From a pointer.
    pub const fn new(pointer: *mut u8) -> Self {
        Self(pointer)
    }

    /// From a number, such as a `CUdeviceptr`.
    pub fn from_addr(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(address))
    }

    /// As a pointer.
    pub const fn as_ptr(self) -> *mut u8 {
        self.0
    }

    /// As a number.
    pub fn addr(self) -> usize {
        self.0.expose_provenance()
    }

    /// The address `bytes` further on.
    #[must_use]
    pub const fn byte_add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// The handle of another library's stream, such as a `CUstream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// Wraps a handle.
    ///
    /// # Safety
    /// It must be a stream of the device that it is used with, and live during each call that is given it.
    pub unsafe fn from_raw(handle: usize) -> Self {
        Self(handle)
    }

    /// The handle.
    pub fn as_raw(self) -> usize {
        self.0
    }
}

/// Keeps a buffer's memory at its address, unchanged, until dropped, even if the buffer is deleted or donated.
///
/// The contents are valid once the buffer's ready event has succeeded.
pub struct ExternalReference {
    address: DevicePtr,
    size: usize,
    _hold: Box<dyn Send + Sync>,
}

impl ExternalReference {
    /// For implementers of [`Buffer`](crate::Buffer).
    ///
    /// # Safety
    /// `size` bytes at `address` must stay allocated in the buffer's memory space until `hold` is dropped.
    pub unsafe fn new(address: DevicePtr, size: usize, hold: impl Send + Sync + 'static) -> Self {
        Self { address, size, _hold: Box::new(hold) }
    }

    /// Where the array starts.
    pub fn address(&self) -> DevicePtr {
        self.address
    }

    /// Its on-device size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl fmt::Debug for ExternalReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExternalReference({} bytes at {:p})", self.size, self.address.0)
    }
}

/// A dense row-major array in memory that somebody else owns, for [`Client::create_view`](crate::Client::create_view).
pub struct View {
    address: DevicePtr,
    shape: Shape,
    memory: MemorySpace,
    mutable: bool,
    stream: Option<Stream>,
    on_release: Option<Box<dyn FnOnce() + Send>>,
}

impl View {
    /// A view that the runtime never writes to. Donating it makes a private copy.
    ///
    /// # Safety
    /// `address` must hold the on-device bytes of `shape` in `memory`, and they must stay there unchanged until the
    /// view is released: when it is deleted, its pending uses have ended and its external references are gone.
    pub unsafe fn read_only(address: DevicePtr, shape: Shape, memory: MemorySpace) -> Self {
        Self { address, shape, memory, mutable: false, stream: None, on_release: None }
    }

    /// A view that a launch which it is donated to may write its result over. That result then holds the memory.
    ///
    /// # Safety
    /// As for [`read_only`](Self::read_only); the memory must also be writable, and not be read by others meanwhile.
    pub unsafe fn mutable(address: DevicePtr, shape: Shape, memory: MemorySpace) -> Self {
        Self { address, shape, memory, mutable: true, stream: None, on_release: None }
    }

    /// Makes the buffer ready only after the work that is already on `stream`.
    #[must_use]
    pub fn after_stream(self, stream: Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Runs `callback` once when the view is released. If creating the view fails, it is dropped without being run.
    ///
    /// Of several callbacks, the one given last runs first.
    #[must_use]
    pub fn on_release(self, callback: impl FnOnce() + Send + 'static) -> Self {
        Self { on_release: Some(crate::guard::before(self.on_release, callback)), ..self }
    }

    /// Where the array starts.
    pub fn address(&self) -> DevicePtr {
        self.address
    }

    /// The array's shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The memory space that the address is in.
    pub fn memory(&self) -> &MemorySpace {
        &self.memory
    }

    /// Whether the runtime may write to it.
    pub fn is_mutable(&self) -> bool {
        self.mutable
    }

    /// The stream that is still producing it, if any.
    pub fn stream(&self) -> Option<Stream> {
        self.stream
    }

    /// For implementers of [`Client`](crate::Client): takes the release callback.
    ///
    /// # Safety
    /// The callback may free the memory, so it must not be run or dropped while the memory may still be used.
    pub unsafe fn take_on_release(&mut self) -> Option<Box<dyn FnOnce() + Send>> {
        self.on_release.take()
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({} at {:p} in {})", self.shape, self.address.0, self.memory)
    }
}
