//! `PJRT_AsyncHostToDeviceTransferManager`.

use std::sync::Arc;

use pjrt_core::HostBufferSemantics::ImmutableUntilTransferCompletes;
use pjrt_core::{Error, HostData, Result, Shape, TransferManager};

use super::client::ClientHandle;
use super::entry::{
    CallerArray, CallerHandle, Serve, boxed, getters, opaque, read_error, read_layout, read_shape,
    require_default_layout,
};
use super::upload::lend_source;
use super::{buffer, event};
use crate::convert::natural;
use crate::sys;

pub struct ManagerHandle {
    manager: Box<dyn TransferManager>,
    shapes: Vec<Shape>,
    owner: Arc<ClientHandle>,
}

opaque!(AsyncHostToDeviceTransferManager = ManagerHandle);

impl Serve for sys::Client_CreateBuffersForAsyncHostToDevice {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let owner = unsafe { self.client.handle() }?.clone();
        // SAFETY: the caller's array.
        let specs = unsafe { self.shape_specs.read("shape_specs") }?.iter();
        // SAFETY: the caller's dimensions.
        let shapes: Vec<_> =
            specs.map(|spec| unsafe { read_shape(spec.element_type, spec.dims) }).collect::<Result<_>>()?;
        // SAFETY: the caller's array.
        let layouts = unsafe { self.device_layouts.read("device_layouts") }?;
        if !layouts.is_empty() && layouts.len() != shapes.len() {
            return Err(Error::invalid_argument(format!("got {} layouts for {} shapes", layouts.len(), shapes.len())));
        }
        for (&layout, shape) in layouts.iter().zip(&shapes) {
            // SAFETY: the caller's layout.
            unsafe { require_default_layout(layout, shape) }?;
        }
        // SAFETY: the caller's handle.
        let manager = owner.client.create_transfer_manager(&shapes, &unsafe { self.memory.handle() }?.memory)?;
        self.transfer_manager = boxed(ManagerHandle { manager, shapes, owner });
        Ok(())
    }
}

getters! {
    AsyncHostToDeviceTransferManager_BufferCount { buffer_count } =
        |transfer_manager as handle| handle.manager.buffer_count();
    AsyncHostToDeviceTransferManager_Device { device_out } =
        |transfer_manager as handle| handle.owner.memory(handle.manager.memory())?.devices()[0];
}

impl Serve for sys::AsyncHostToDeviceTransferManager_Destroy {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle, which it gives up.
        unsafe { self.transfer_manager.destroy() }
    }
}

impl Serve for sys::AsyncHostToDeviceTransferManager_BufferSize {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let manager = &unsafe { self.transfer_manager.handle() }?.manager;
        self.buffer_size = manager.buffer_size(natural(self.buffer_index, "buffer_index")?)?;
        Ok(())
    }
}

impl Serve for sys::AsyncHostToDeviceTransferManager_RetrieveBuffer {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let handle = unsafe { self.transfer_manager.handle() }?;
        let retrieved = handle.manager.retrieve_buffer(natural(self.buffer_index, "buffer_index")?)?;
        self.buffer_out = buffer::export(&handle.owner, retrieved);
        Ok(())
    }
}

impl Serve for sys::AsyncHostToDeviceTransferManager_TransferData {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let manager = &unsafe { self.transfer_manager.handle() }?.manager;
        let index = natural(self.buffer_index, "buffer_index")?;
        let (offset, size) = (natural(self.offset, "offset")?, natural(self.transfer_size, "transfer_size")?);
        // SAFETY: the caller keeps the chunk until the event resolves.
        let data = unsafe { HostData::from_raw(self.data.cast(), Some(size), ImmutableUntilTransferCompletes) };
        let is_last = self.is_last_transfer != 0;
        let ((), released) = lend_source(data, |data| manager.transfer_chunk(index, offset, data, is_last))?;
        self.done_with_h2d_transfer = event::export(released);
        Ok(())
    }
}

impl Serve for sys::AsyncHostToDeviceTransferManager_TransferLiteral {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let handle = unsafe { self.transfer_manager.handle() }?;
        let index = natural(self.buffer_index, "buffer_index")?;
        // SAFETY: the caller's dimensions.
        let shape = unsafe { read_shape(self.shape_element_type, self.shape_dims) }?;
        if let Some(expected) = handle.shapes.get(index).filter(|expected| **expected != shape) {
            return Err(Error::invalid_argument(format!("buffer {index} is {expected}, but the literal is {shape}")));
        }
        // SAFETY: the caller's layout.
        let strides =
            unsafe { read_layout(self.shape_layout, &shape) }?.map(|layout| layout.byte_strides(&shape)).transpose()?;
        // SAFETY: the caller keeps the literal until the event resolves.
        let data = unsafe { HostData::from_raw(self.data.cast(), None, ImmutableUntilTransferCompletes) };
        let data = data.with_strides(strides.unwrap_or_default());
        let ((), released) = lend_source(data, |data| handle.manager.transfer_array(index, data))?;
        self.done_with_h2d_transfer = event::export(released);
        Ok(())
    }
}

impl Serve for sys::AsyncHostToDeviceTransferManager_SetBufferError {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let manager = &unsafe { self.transfer_manager.handle() }?.manager;
        // SAFETY: the caller's message.
        manager.set_error(natural(self.buffer_index, "buffer_index")?, unsafe {
            read_error(self.error_code, self.error_message)
        }?)
    }
}

/// Metadata is only a hint for profilers.
impl Serve for sys::AsyncHostToDeviceTransferManager_AddMetadata {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        unsafe { self.transfer_manager.handle() }.map(drop)
    }
}
