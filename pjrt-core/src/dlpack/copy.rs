//! A private copy of a read-only tensor, for a consumer that cannot be told not to write.

use super::{DlpackTensor, abi};
use crate::backend::host_memory::zeroed_bytes;
use crate::host::Strided;
use crate::{ALIGNMENT, ElementType, Error, Layout, Result, Shape};

impl DlpackTensor {
    /// A dense row-major copy of a tensor whose elements are not padded.
    pub(super) fn writable_copy(&self) -> Result<Self> {
        if self.tensor.device_type != abi::CPU {
            return Err(Error::unimplemented(format!(
                "an unversioned DLPack tensor cannot be read-only, and this one on the device {:?} cannot be copied \
                 here; export it with `into_raw`, or make it with `copy_to_dlpack`",
                self.device()
            )));
        }
        let shape = self.shape()?;
        let source = self.address(&shape)?;
        let size = shape.device_bytes();
        let mut walk = Strided::new(&shape, &self.byte_strides(&shape)?);
        if shape.element().is_sub_byte() && size > 0 {
            if !walk.is_dense() {
                return Err(Error::unimplemented(format!("a strided DLPack tensor of {shape} cannot be copied")));
            }
            walk = Strided::new(&Shape::new(ElementType::U8, [size])?, &[]);
        }

        let mut bytes = zeroed_bytes(size + ALIGNMENT)?;
        let mut data = std::ptr::null_mut();
        if size > 0 {
            data = bytes.as_mut_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT));
            // SAFETY: the tensor's elements are computed and readable, and `bytes` has room for them from `data` on.
            unsafe { walk.gather(source.as_ptr(), data) };
        }
        let dims_and_strides = abi::dims_and_strides(&shape, &Layout::row_major(shape.rank()))?;
        let tensor = abi::Tensor {
            data,
            dims: dims_and_strides.as_ptr(),
            strides: dims_and_strides.as_ptr().wrapping_add(shape.rank()),
            byte_offset: 0,
            ..self.tensor
        };
        Ok(Self { tensor, flags: abi::IS_COPIED, _owner: Box::new((bytes, dims_and_strides)) })
    }
}
