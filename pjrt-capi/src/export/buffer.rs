//! `PJRT_Buffer`.

use std::sync::{Arc, OnceLock};

use pjrt_core::{Buffer, DestinationPromise, DevicePtr, Event, HostDestination, MemorySpace, Promise, Result, Stream};

use super::client::ClientHandle;
use super::entry::{CallerHandle, Serve, boxed, enter, getters, lent, opaque, read_layout, read_outcome};
use super::loan::{Loan, Permit};
use super::memory::MemoryHandle;
use super::references::References;
use super::{error, event};
use crate::convert::{self, LayoutArrays, natural};
use crate::sys::{self, Span};

pub struct BufferHandle {
    pub buffer: Box<dyn Buffer>,
    references: References,
    layout: OnceLock<Box<LayoutArrays>>,
    owner: Arc<ClientHandle>,
}

opaque!(Buffer = BufferHandle);

pub fn export(owner: &Arc<ClientHandle>, buffer: Box<dyn Buffer>) -> *mut sys::Buffer {
    boxed(BufferHandle {
        buffer,
        references: References::new(owner.process),
        layout: OnceLock::new(),
        owner: owner.clone(),
    })
}

impl BufferHandle {
    fn memory(&self) -> Result<&MemoryHandle> {
        self.owner.memory(self.buffer.memory())
    }

    /// A reference keeps it known after the buffer is deleted.
    fn address(&self) -> Result<DevicePtr> {
        self.references.address().map_or_else(|| Ok(self.buffer.external_reference()?.address()), Ok)
    }

    fn copy_to(&self, memory: &MemorySpace) -> Result<*mut sys::Buffer> {
        self.owner.client.platform().check_memory(memory)?;
        Ok(export(&self.owner, self.buffer.copy_to_memory(memory)?))
    }
}

getters! {
    Buffer_ElementType { r#type } = |buffer| convert::element_number(buffer.buffer.shape().element());
    Buffer_Dimensions { dims } = |buffer| convert::sizes(buffer.buffer.shape().dims());
    Buffer_UnpaddedDimensions { unpadded_dims } = |buffer| convert::sizes(buffer.buffer.shape().dims());
    Buffer_DynamicDimensionIndices { dynamic_dim_indices } = |buffer| Span::EMPTY;
    Buffer_GetMemoryLayout { layout } =
        |buffer| buffer.layout.get_or_init(|| Box::new(LayoutArrays::new(buffer.buffer.layout()))).to_c();
    Buffer_OnDeviceSizeInBytes { on_device_size_in_bytes } = |buffer| buffer.buffer.on_device_size();
    Buffer_IsDeleted { is_deleted } = |buffer| buffer.buffer.is_deleted().into();
    Buffer_IsOnCpu { is_on_cpu } = |buffer| buffer.memory()?.is_on_cpu.into();
    Buffer_Device { device } = |buffer| buffer.memory()?.devices()[0];
    Buffer_Memory { memory } = |buffer| lent(buffer.memory()?);
    Buffer_ReadyEvent { event } = |buffer| event::export(buffer.buffer.ready_event());
    Buffer_UnsafePointer { buffer_pointer } = |buffer| buffer.address()?.addr();
    Buffer_OpaqueDeviceMemoryDataPointer { device_memory_ptr } = |buffer| buffer.address()?.as_ptr().cast();
}

impl Serve for sys::Buffer_Destroy {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle, which it gives up.
        unsafe { self.buffer.destroy() }
    }
}

impl Serve for sys::Buffer_Delete {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        unsafe { self.buffer.handle() }?.buffer.delete();
        Ok(())
    }
}

impl Serve for sys::Buffer_ToHostBuffer {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let buffer = &unsafe { self.src.handle() }?.buffer;
        // SAFETY: the caller's layout.
        let layout = unsafe { read_layout(self.host_layout, buffer.shape()) }?;
        if self.dst.is_null() {
            (self.dst_size, self.event) = (buffer.shape().host_bytes(), std::ptr::null_mut());
            return Ok(());
        }
        let loan = Loan::new();
        // SAFETY: the caller keeps the destination until the loan ends.
        let destination = unsafe { HostDestination::held_by(self.dst.cast(), self.dst_size, loan.claim()) };
        let done = buffer.copy_to_host(destination, layout.as_ref())?;
        self.event = event::export(loan.until(&done));
        Ok(())
    }
}

impl Serve for sys::Buffer_CopyRawToHost {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let buffer = &unsafe { self.buffer.handle() }?.buffer;
        let (offset, size) = (natural(self.offset, "offset")?, natural(self.transfer_size, "transfer_size")?);
        let loan = Loan::new();
        // SAFETY: the caller keeps the destination until the loan ends.
        let destination = unsafe { HostDestination::held_by(self.dst.cast(), size, loan.claim()) };
        let done = buffer.copy_raw_to_host(offset, destination)?;
        self.event = event::export(loan.until(&done));
        Ok(())
    }
}

/// Takes back the state of a callback that the caller calls once.
unsafe fn take_callback_data<T>(data: *mut std::ffi::c_void) -> Result<T> {
    if data.is_null() {
        return Err(super::entry::null("`callback_data`"));
    }
    // SAFETY: the caller passes back what it got together with this callback.
    Ok(*unsafe { Box::from_raw(data.cast()) })
}

/// A download that waits for its destination.
struct LaterDownload {
    promise: DestinationPromise,
    size: usize,
    permit: Permit,
}

impl Serve for sys::Buffer_CopyRawToHostFuture {
    unsafe fn serve(&mut self) -> Result<()> {
        unsafe extern "C" fn give_destination(args: *mut sys::Buffer_CopyRawToHostFuture_Callback) {
            let give = |args: &mut sys::Buffer_CopyRawToHostFuture_Callback| {
                // SAFETY: the caller's callback data, which we gave it.
                let LaterDownload { promise, size, permit } = unsafe { take_callback_data(args.callback_data) }?;
                // SAFETY: the caller's message.
                let outcome = unsafe { read_outcome(args.error_code, args.error_message) }.flatten();
                let claim = outcome.and_then(|()| permit.claim("download"));
                // SAFETY: the caller keeps the destination until the loan ends.
                promise.resolve(claim.map(|claim| unsafe { HostDestination::held_by(args.dst.cast(), size, claim) }));
                Ok(())
            };
            // SAFETY: the caller's arguments. The callback has no way to return an error.
            unsafe { error::destroy(enter(args, give)) }
        }
        // SAFETY: the caller's handle.
        let buffer = &unsafe { self.buffer.handle() }?.buffer;
        let (offset, size) = (natural(self.offset, "offset")?, natural(self.transfer_size, "transfer_size")?);
        let (promise, destination) = HostDestination::later();
        let done = buffer.copy_raw_to_host_later(offset, size, destination)?;
        let loan = Loan::new();
        self.callback_data = Box::into_raw(Box::new(LaterDownload { promise, size, permit: loan.permit() })).cast();
        self.event = event::export(loan.until(&done));
        self.future_ready_callback = Some(give_destination);
        Ok(())
    }
}

impl Serve for sys::Buffer_DonateWithControlDependency {
    unsafe fn serve(&mut self) -> Result<()> {
        unsafe extern "C" fn resolve_dependency(args: *mut sys::Buffer_DonateWithControlDependency_Callback) {
            let resolve = |args: &mut sys::Buffer_DonateWithControlDependency_Callback| {
                // SAFETY: the caller's callback data, which we gave it.
                let promise: Promise = unsafe { take_callback_data(args.callback_data) }?;
                // SAFETY: the caller's message.
                promise.resolve(unsafe { read_outcome(args.error_code, args.error_message) }.flatten());
                Ok(())
            };
            // SAFETY: the caller's arguments. The callback has no way to return an error.
            unsafe { error::destroy(enter(args, resolve)) }
        }
        // SAFETY: the caller's handle.
        let handle = unsafe { self.buffer.handle() }?;
        let (promise, dependency) = Event::pending();
        self.out_buffer = export(&handle.owner, handle.buffer.donate_with_control_dependency(dependency)?);
        self.callback_data = Box::into_raw(Box::new(promise)).cast();
        self.dependency_ready_callback = Some(resolve_dependency);
        Ok(())
    }
}

impl Serve for sys::Buffer_CopyToDevice {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handles.
        self.dst_buffer =
            unsafe { self.buffer.handle() }?.copy_to(&unsafe { self.dst_device.handle() }?.device.default_memory())?;
        Ok(())
    }
}

impl Serve for sys::Buffer_CopyToMemory {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handles.
        self.dst_buffer = unsafe { self.buffer.handle() }?.copy_to(&unsafe { self.dst_memory.handle() }?.memory)?;
        Ok(())
    }
}

impl Serve for sys::Buffer_IncreaseExternalReferenceCount {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let handle = unsafe { self.buffer.handle() }?;
        let reference = handle.buffer.external_reference()?;
        handle.references.add(reference);
        Ok(())
    }
}

impl Serve for sys::Buffer_DecreaseExternalReferenceCount {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        unsafe { self.buffer.handle() }?.references.release()
    }
}

/// The memory then counts as one external reference.
impl Serve for sys::Rust_Buffer_ReleaseOwnership {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let handle = unsafe { self.buffer.handle() }?;
        let reference = handle.buffer.release_ownership(self.wait != 0)?;
        handle.references.add(reference);
        Ok(())
    }
}

impl Serve for sys::Wait_Until_Buffer_Ready_On_Stream {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's stream, on the buffer's device.
        // SAFETY: the caller's handle.
        unsafe { self.buffer.handle() }?.buffer.make_stream_wait(unsafe { Stream::from_raw(self.stream) })
    }
}
