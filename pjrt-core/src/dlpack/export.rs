//! A buffer as a DLPack tensor.

use super::{DlpackTensor, abi};
use crate::{Buffer, Error, Result, Stream};

impl dyn Buffer + '_ {
    /// Shares the memory as a read-only DLPack tensor, which keeps it unchanged even if the buffer is donated.
    ///
    /// Blocks until the contents are computed; or, given the consumer's `stream`, makes that wait for them instead.
    pub fn to_dlpack(&self, stream: Option<Stream>) -> Result<DlpackTensor> {
        let (shape, memory) = (self.shape(), self.memory());
        let unknown = |what: &dyn std::fmt::Display| Error::unimplemented(format!("DLPack has no name for {what}"));
        let data_type = abi::DataType::of(shape.element()).ok_or_else(|| unknown(&shape.element()))?;
        let (device_type, device_id) = memory.description().dlpack_device.ok_or_else(|| unknown(memory))?;
        let dims_and_strides = abi::dims_and_strides(shape, &self.layout())?;

        let ready = self.ready_event();
        let reference = self.external_reference()?;
        stream.map_or_else(|| ready.wait(), |stream| self.make_stream_wait(stream))?;
        let tensor = abi::Tensor {
            data: if reference.size() == 0 { std::ptr::null_mut() } else { reference.address().as_ptr() },
            device_type,
            device_id,
            rank: shape.rank() as i32,
            data_type,
            dims: dims_and_strides.as_ptr(),
            strides: dims_and_strides.as_ptr().wrapping_add(shape.rank()),
            byte_offset: 0,
        };
        Ok(DlpackTensor { tensor, flags: abi::READ_ONLY, _owner: Box::new((reference, dims_and_strides)) })
    }

    /// As [`to_dlpack`](#method.to_dlpack), but of a copy in the same memory space, which the consumer may write.
    pub fn copy_to_dlpack(&self, stream: Option<Stream>) -> Result<DlpackTensor> {
        let shared = self.copy_to_memory(self.memory())?.to_dlpack(stream)?;
        Ok(DlpackTensor { flags: abi::IS_COPIED, ..shared })
    }
}
