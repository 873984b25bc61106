//! Dense copies of a host array, for those who pass one on in another order of dimensions.

use super::{HostData, Strided, packing};
use crate::backend::host_memory::zeroed_bytes;
use crate::{Layout, Result, Shape};

impl HostData<'_> {
    /// A copy of the elements of an array of `shape` in the order of `layout`. A sub-byte element takes a byte.
    #[doc(hidden)]
    pub fn to_host_bytes(&self, shape: &Shape, layout: &Layout) -> Result<Vec<u8>> {
        self.check(shape)?;
        // This rejects tiles, and a layout of another rank.
        layout.byte_strides(shape)?;
        let strides = match self.byte_strides() {
            [] => Layout::row_major(shape.rank()).byte_strides(shape)?,
            given => given.to_vec(),
        };
        let major_to_minor = || layout.minor_to_major().iter().rev();
        let dims: Vec<_> = major_to_minor().map(|&dim| shape.dims()[dim]).collect();
        let strides: Vec<_> = major_to_minor().map(|&dim| strides[dim]).collect();
        let transposed = Shape::new(shape.element(), dims)?;
        let mut bytes = zeroed_bytes(shape.host_bytes())?;
        if !bytes.is_empty() {
            // SAFETY: `check` has found the addressed bytes within the source, and a permutation addresses the same.
            unsafe { Strided::new(&transposed, &strides).gather(self.as_ptr(), bytes.as_mut_ptr()) };
        }
        Ok(bytes)
    }

    /// As [`to_host_bytes`](Self::to_host_bytes), with sub-byte elements packed.
    #[doc(hidden)]
    pub fn to_device_bytes(&self, shape: &Shape, layout: &Layout) -> Result<Vec<u8>> {
        let mut bytes = self.to_host_bytes(shape, layout)?;
        if shape.element().is_sub_byte() {
            packing::pack(&mut bytes, shape.element().bits());
        }
        Ok(bytes)
    }
}
