//! Host memory on its way to or from a device.

mod aligned;
mod array;
mod data;
mod dense;
mod destination;
mod loan;
pub(crate) mod packing;
mod source;
mod strided;

pub use aligned::AlignedVec;
pub use array::HostArray;
pub(crate) use array::{Blank, elements};
pub use data::{HostBufferSemantics, HostData};
pub use destination::{DestinationPromise, HostDestination, LaterDestination};
pub use loan::{Lent, Returned, lend};
pub(crate) use strided::Strided;

use std::ptr::NonNull;

/// Keeps a value at one address, untouched, until dropped. A `Box` would claim unique access whenever it moved.
struct Anchor(NonNull<dyn Send>);

// SAFETY: the value is `Send`, and is only ever dropped.
unsafe impl Send for Anchor {}
// SAFETY: a shared `Anchor` gives no access to the value.
unsafe impl Sync for Anchor {}

impl Anchor {
    /// Moves `owner` to the heap and asks it, once, where its bytes are.
    fn new<O: Send + 'static>(owner: O, bytes: impl FnOnce(&mut O) -> *mut [u8]) -> (Self, *mut [u8]) {
        let mut owner = NonNull::from(Box::leak(Box::new(owner)));
        let anchor = Self(owner);
        // SAFETY: just allocated, and the anchor does not use it before it is dropped.
        (anchor, bytes(unsafe { owner.as_mut() }))
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::leak`, and this is its only owner.
        let owner = unsafe { Box::from_raw(self.0.as_ptr()) };
        crate::guard::user_code(|| drop(owner));
    }
}
