//! In the checking mode each temporary is an allocation of its exact size, so that a sanitizer sees an overrun.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;

use pjrt_compiler::plan::Plan;
use pjrt_core::{Error, Result};

/// As in the arena.
const ALIGNMENT: usize = 64;

pub struct Temporary {
    address: NonNull<u8>,
    layout: Layout,
}

impl Temporary {
    /// One for each of [`Plan::temporaries`], so none outside the checking mode.
    pub fn allocate_all(plan: &Plan) -> Result<Vec<Self>> {
        plan.temporaries.iter().map(|range| Self::allocate(range.len())).collect()
    }

    fn allocate(bytes: usize) -> Result<Self> {
        let lack = || Error::resource_exhausted(format!("cannot allocate a temporary array of {bytes} bytes"));
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| lack())?;
        // SAFETY: the size is not zero.
        let address = NonNull::new(unsafe { alloc(layout) }).ok_or_else(lack)?;
        Ok(Self { address, layout })
    }

    pub fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // SAFETY: `allocate` got the address with this layout.
        unsafe { dealloc(self.address.as_ptr(), self.layout) }
    }
}
