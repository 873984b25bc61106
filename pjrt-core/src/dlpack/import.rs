//! A DLPack tensor as a buffer.

use super::{DlpackTensor, abi};
use crate::host::Strided;
use crate::{
    ALIGNMENT, Buffer, Client, DevicePtr, Error, HostBufferSemantics, HostData, MemorySpace, Result, Shape, Stream,
    View,
};

impl dyn Client + '_ {
    /// Makes a buffer of a DLPack tensor's own memory, which is released with the buffer's last user, or on an error.
    ///
    /// `memory` defaults to the first memory space of the tensor's device. The buffer is ready after the work that is
    /// on the producer's `stream`. A tensor that is not dense, row-major and at a multiple of [`ALIGNMENT`] is copied
    /// if it is in host memory, and otherwise gives UNIMPLEMENTED.
    pub fn import_dlpack(
        &self,
        tensor: DlpackTensor,
        memory: Option<&MemorySpace>,
        stream: Option<Stream>,
    ) -> Result<Box<dyn Buffer>> {
        let candidates = memory.map_or(self.platform().memory_spaces(), std::slice::from_ref);
        let device = tensor.device();
        let Some(memory) = candidates.iter().find(|memory| memory.description().dlpack_device == Some(device)) else {
            let message = format!("the tensor is on the DLPack device {device:?}, which is none of {candidates:?}");
            return Err(Error::invalid_argument(message));
        };
        let shape = tensor.shape()?;
        let (strides, address) = (tensor.byte_strides(&shape)?, tensor.address(&shape)?);
        let is_sub_byte = shape.element().is_sub_byte();
        let is_padded = is_sub_byte && tensor.flags & abi::IS_PADDED != 0;
        let is_dense = shape.device_bytes() == 0 || Strided::new(&shape, &strides).is_dense();

        if is_dense && !is_padded && address.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            let is_ours = tensor.flags & (abi::IS_COPIED | abi::READ_ONLY) == abi::IS_COPIED;
            let view = if is_ours { View::mutable } else { View::read_only };
            // SAFETY: the view keeps the tensor, and writes to it only if the producer has given it up.
            let view = unsafe { view(address, shape, memory.clone()) }.on_release(move || drop(tensor));
            return self.create_view(stream.into_iter().fold(view, View::after_stream));
        }
        if !memory.description().host_accessible || stream.is_some() || (is_sub_byte && !is_padded) {
            return Err(Error::unimplemented(format!(
                "the DLPack tensor of {shape} must be dense, row-major and aligned to {ALIGNMENT} bytes, but is at \
                 {:p} with byte strides {strides:?}",
                address.as_ptr()
            )));
        }
        let semantics = HostBufferSemantics::ImmutableUntilTransferCompletes;
        // SAFETY: the callback keeps the tensor, whose addressed bytes the host may read.
        let data = unsafe { HostData::from_raw(address.as_ptr(), None, semantics) }.on_done(move || drop(tensor));
        self.buffer_from_host(data.with_strides(strides), &shape, memory, None)
    }
}

impl DlpackTensor {
    /// The element type and dimensions. A type that we do not have gives UNIMPLEMENTED.
    pub fn shape(&self) -> Result<Shape> {
        let abi::DataType { code, bits, lanes } = self.tensor.data_type;
        let element = self.tensor.data_type.element().ok_or_else(|| {
            Error::unimplemented(format!("no element type has DLPack's code {code}, {bits} bits and {lanes} lanes"))
        })?;
        let dims = self.per_dimension(self.tensor.dims)?;
        let sizes: Result<Vec<_>, _> = dims.iter().map(|&dim| usize::try_from(dim)).collect();
        match sizes {
            Ok(sizes) if sizes.len() == self.tensor.rank as usize => Shape::new(element, sizes),
            Ok(_) => Err(Error::invalid_argument("the DLPack tensor's shape is a null pointer")),
            Err(_) => Err(Error::invalid_argument(format!("the DLPack tensor has a negative dimension: {dims:?}"))),
        }
    }

    /// The tensor's dimensions or strides; none for a null pointer.
    fn per_dimension(&self, values: *const i64) -> Result<&[i64]> {
        let rank = self.tensor.rank;
        let rank = usize::try_from(rank).ok().filter(|&rank| rank <= Shape::MAX_RANK).ok_or_else(|| {
            Error::invalid_argument(format!("the DLPack tensor's rank of {rank} is not in 0..={}", Shape::MAX_RANK))
        })?;
        // SAFETY: each of the tensor's lists has one value per dimension.
        Ok(if values.is_null() || rank == 0 { &[] } else { unsafe { std::slice::from_raw_parts(values, rank) } })
    }

    pub(super) fn byte_strides(&self, shape: &Shape) -> Result<Vec<isize>> {
        let strides = self.per_dimension(self.tensor.strides)?;
        let in_bytes = |&stride: &i64| isize::try_from(stride).ok()?.checked_mul(shape.element().host_bytes() as isize);
        let overflow = || Error::invalid_argument(format!("the DLPack strides {strides:?} overflow for {shape}"));
        strides.iter().map(in_bytes).collect::<Option<_>>().ok_or_else(overflow)
    }

    pub(super) fn address(&self, shape: &Shape) -> Result<DevicePtr> {
        match usize::try_from(self.tensor.byte_offset) {
            _ if shape.device_bytes() == 0 => Ok(DevicePtr::EMPTY),
            Ok(offset) if !self.tensor.data.is_null() => Ok(DevicePtr::new(self.tensor.data).byte_add(offset)),
            _ => Err(Error::invalid_argument(format!("the DLPack tensor of {shape} has no data"))),
        }
    }
}
