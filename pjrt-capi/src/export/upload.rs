//! The functions of a client that make a buffer.

use pjrt_core::{DevicePtr, Error, Event, HostBufferSemantics, HostData, MemorySpace, Result, Stream, View};

use super::entry::{
    CallerArray, CallerHandle, CallerStruct, Serve, read_error, read_layout, read_shape, require_default_layout,
};
use super::loan::Loan;
use super::{buffer, event};
use crate::convert::Addresses;
use crate::sys;

/// `memory`, or else the default memory of `device`.
unsafe fn place(device: *mut sys::Device, memory: *mut sys::Memory) -> Result<MemorySpace> {
    // SAFETY: the caller's handles.
    match (unsafe { memory.optional_handle() }, unsafe { device.optional_handle() }) {
        (Some(handle), _) => Ok(handle.memory.clone()),
        (None, Some(handle)) => Ok(handle.device.default_memory()),
        (None, None) => Err(Error::invalid_argument("`device` and `memory` are both null")),
    }
}

fn semantics(number: i32) -> Result<HostBufferSemantics> {
    use HostBufferSemantics::*;
    let all = [ImmutableOnlyDuringCall, ImmutableUntilTransferCompletes, ImmutableZeroCopy, MutableZeroCopy];
    let found = all.into_iter().find(|semantics| *semantics as i32 == number);
    found.ok_or_else(|| Error::invalid_argument(format!("{number} is not a value of `host_buffer_semantics`")))
}

/// Gives `data` to `upload`, and also returns an event for when the client has let go of it.
pub fn lend_source<T>(data: HostData<'_>, upload: impl FnOnce(HostData<'_>) -> Result<T>) -> Result<(T, Event)> {
    if data.semantics() == HostBufferSemantics::ImmutableOnlyDuringCall {
        return Ok((upload(data)?, Event::done()));
    }
    let loan = Loan::new();
    let claim = loan.claim();
    let made = upload(data.on_done(move || drop(claim)))?;
    Ok((made, loan.until(&Event::done())))
}

impl Serve for sys::Client_BufferFromHostBuffer {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let owner = unsafe { self.client.handle() }?;
        // SAFETY: the caller's dimensions.
        let shape = unsafe { read_shape(self.r#type, self.dims) }?;
        // SAFETY: the caller's handles and layout.
        let (memory, layout) =
            (unsafe { place(self.device, self.memory) }?, unsafe { read_layout(self.device_layout, &shape) }?);
        // SAFETY: the caller's array.
        let strides: Vec<_> =
            unsafe { self.byte_strides.read("byte_strides") }?.iter().map(|&stride| stride as isize).collect();
        // SAFETY: the caller keeps the addressed bytes for as long as its semantics say.
        let data = unsafe { HostData::from_raw(self.data.cast(), None, semantics(self.host_buffer_semantics)?) };
        let (made, released) = lend_source(data.with_strides(strides), |data| {
            owner.client.buffer_from_host(data, &shape, &memory, layout.as_ref())
        })?;
        self.buffer = buffer::export(owner, made);
        self.done_with_host_buffer = event::export(released);
        Ok(())
    }
}

/// The contents are zeros, since the safe API may read them.
impl Serve for sys::Client_CreateUninitializedBuffer {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let owner = unsafe { self.client.handle() }?;
        // SAFETY: the caller's dimensions.
        let shape = unsafe { read_shape(self.shape_element_type, self.shape_dims) }?;
        // SAFETY: the caller's layout.
        unsafe { require_default_layout(self.shape_layout, &shape) }?;
        // SAFETY: the caller's handles.
        self.buffer = buffer::export(owner, owner.client.zeros(&shape, &unsafe { place(self.device, self.memory) }?)?);
        Ok(())
    }
}

impl Serve for sys::Client_CreateErrorBuffer {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let owner = unsafe { self.client.handle() }?;
        // SAFETY: the caller's dimensions.
        let shape = unsafe { read_shape(self.shape_element_type, self.shape_dims) }?;
        // SAFETY: the caller's layout.
        unsafe { require_default_layout(self.shape_layout, &shape) }?;
        // SAFETY: the caller's message and handle.
        let (error, memory) =
            (unsafe { read_error(self.error_code, self.error_message) }?, &unsafe { self.memory.handle() }?.memory);
        self.buffer = buffer::export(owner, owner.client.create_error_buffer(error, &shape, memory)?);
        Ok(())
    }
}

unsafe fn create_view(args: &mut sys::Client_CreateViewOfDeviceBuffer, is_mutable: bool) -> Result<()> {
    // SAFETY: the caller's handle.
    let owner = unsafe { args.client.handle() }?;
    // SAFETY: the caller's dimensions.
    let shape = unsafe { read_shape(args.element_type, args.dims) }?;
    // SAFETY: the caller's layout.
    unsafe { require_default_layout(args.layout, &shape) }
        // With this code, jaxlib copies a transposed DLPack tensor instead.
        .map_err(|error| Error::invalid_argument(error.message()))?;
    // SAFETY: the caller's handles.
    let (address, memory) =
        (DevicePtr::new(args.device_buffer_ptr.cast()), unsafe { place(args.device, args.memory) }?);
    let new_view = if is_mutable { View::mutable } else { View::read_only };
    // SAFETY: the caller keeps the memory until its callback runs.
    let mut view = unsafe { new_view(address, shape, memory) };
    if args.stream != 0 {
        // SAFETY: the caller's stream, on the view's device.
        view = view.after_stream(unsafe { Stream::from_raw(args.stream) });
    }
    if let Some(callback) = args.on_delete_callback {
        let user_arg = Addresses(args.on_delete_callback_arg);
        // SAFETY: the caller's callback with its own arguments, called once.
        view = view.on_release(move || unsafe { callback(address.as_ptr().cast(), *user_arg) });
    }
    let loan = Loan::new();
    let claim = loan.claim();
    args.buffer = buffer::export(owner, owner.client.create_view(view.on_release(move || drop(claim)))?);
    // From here on, the caller's own callback tells it when the memory is free.
    loan.until(&Event::done());
    Ok(())
}

impl Serve for sys::Client_CreateViewOfDeviceBuffer {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's arguments.
        unsafe { create_view(self, false) }
    }
}

impl Serve for sys::Rust_Client_CreateMutableView {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's struct.
        unsafe { self.standard.update(|standard| create_view(standard, true)) }
    }
}
