//! A plugin's buffer.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use pjrt_core::{
    Buffer, DevicePtr, Error, Event, ExternalReference, HostData, HostDestination, LaterDestination, Layout,
    MemorySpace, Result, Shape, Stream,
};

use super::client::{Connection, PluginClient, checked_layout};
use super::transfer::Chunks;
use super::{copied, layout, pointer_to};
use crate::convert::{self, Addresses, LayoutArrays, signed};
use crate::{Plugin, sys};

/// Owns the plugin's handle, which external references need after the buffer is dropped.
struct RawBuffer {
    pointer: Addresses<*mut sys::Buffer>,
    connection: Arc<Connection>,
}

impl Drop for RawBuffer {
    fn drop(&mut self) {
        let _ = call!(self.connection.plugin, Buffer_Destroy { buffer: *self.pointer });
    }
}

/// One count of the plugin's external references.
struct Reference(Arc<RawBuffer>);

impl Drop for Reference {
    fn drop(&mut self) {
        let _ = call!(self.0.connection.plugin, Buffer_DecreaseExternalReferenceCount { buffer: *self.0.pointer });
    }
}

pub struct PluginBuffer {
    raw: Arc<RawBuffer>,
    shape: Shape,
    memory: MemorySpace,
    layout: OnceLock<Result<Layout>>,
    pub must_not_be_donated: bool,
    /// Of a buffer that a transfer manager fills.
    pub chunks: Option<Chunks>,
}

impl PluginBuffer {
    /// Takes over `buffer`, even if it fails.
    pub fn new(connection: &Arc<Connection>, buffer: *mut sys::Buffer) -> Result<Self> {
        let raw = Arc::new(RawBuffer { pointer: Addresses(buffer), connection: connection.clone() });
        let plugin = connection.plugin;
        let element = call!(plugin, Buffer_ElementType { buffer })?.r#type;
        let shape = convert::shape(element, &copied(call!(plugin, Buffer_Dimensions { buffer })?.dims)?)?;
        let memory = connection.topology.memory(call!(plugin, Buffer_Memory { buffer })?.memory)?.clone();
        Ok(Self { raw, shape, memory, layout: OnceLock::new(), must_not_be_donated: false, chunks: None })
    }

    /// The plugin's handle, if the buffer belongs to that client.
    pub fn pointer_for(&self, connection: &Arc<Connection>) -> Option<*mut sys::Buffer> {
        Arc::ptr_eq(&self.raw.connection, connection).then_some(*self.raw.pointer)
    }

    fn parts(&self) -> (Plugin, *mut sys::Buffer, &Arc<Connection>) {
        (self.raw.connection.plugin, *self.raw.pointer, &self.raw.connection)
    }

    /// Its layout, or why that is unknown.
    pub fn known_layout(&self) -> Result<&Layout> {
        let (plugin, buffer, _) = self.parts();
        self.layout.get_or_init(|| layout::of_buffer(plugin, buffer, &self.shape)).as_ref().map_err(Error::clone)
    }

    fn download(&self, destination: HostDestination, layout: Option<&Layout>) -> Result<Event> {
        let (plugin, src, connection) = self.parts();
        let arrays = checked_layout(layout, &self.shape)?;
        let mut layout = arrays.as_ref().map(LayoutArrays::to_c);
        let (dst, dst_size) = (start_of(&destination), destination.size());
        let started = call!(plugin, Buffer_ToHostBuffer { src, host_layout: pointer_to(&mut layout), dst, dst_size })?;
        Ok(connection.event_holding(started.event, destination))
    }

    /// Downloads in the buffer's `own` order, and transposes on the host.
    fn download_reordered(&self, destination: HostDestination, own: &Layout, wanted: &Layout) -> Result<Event> {
        let shape = self.shape.clone();
        let strides = own.byte_strides(&shape)?;
        let mut staging = Vec::new();
        let exhausted = |_| Error::resource_exhausted(format!("the host has no room for a copy of {shape}"));
        staging.try_reserve_exact(shape.host_bytes()).map_err(exhausted)?;
        staging.resize(shape.host_bytes(), 0_u8);
        let (lent, staging) = pjrt_core::lend(staging);
        let downloaded = self.download(HostDestination::new(lent), Some(own))?;

        let wanted = wanted.clone();
        let reorder = move || {
            let bytes = HostData::borrowed(&staging.wait()?).with_strides(strides).to_host_bytes(&shape, &wanted)?;
            // SAFETY: `copy_to_host` has checked that the destination has room for the array.
            unsafe { bytes.as_ptr().copy_to_nonoverlapping(destination.as_mut_ptr(), bytes.len()) };
            Ok(())
        };
        let (promise, done) = Event::pending();
        downloaded.on_ready(move |outcome| promise.resolve(outcome.and_then(|()| reorder())));
        Ok(done)
    }

    /// Takes over the reference that the plugin has just counted.
    fn counted_reference(&self) -> Result<ExternalReference> {
        let (plugin, buffer, _) = self.parts();
        let reference = Reference(self.raw.clone());
        // Others will read the memory by what `layout` says.
        self.known_layout()?;
        let address = call!(plugin, Buffer_OpaqueDeviceMemoryDataPointer { buffer })?.device_memory_ptr;
        // SAFETY: the plugin keeps the memory where it is while the reference is counted.
        Ok(unsafe { ExternalReference::new(DevicePtr::new(address.cast()), self.on_device_size(), reference) })
    }
}

impl Drop for PluginBuffer {
    fn drop(&mut self) {
        if Arc::strong_count(&self.raw) > 1 {
            self.delete();
        }
    }
}

/// Never null, which would only ask for the size.
fn start_of(destination: &HostDestination) -> *mut std::ffi::c_void {
    NonNull::new(destination.as_mut_ptr()).unwrap_or(NonNull::dangling()).as_ptr().cast()
}

// SAFETY: the description is the plugin's, and loading a plugin is to trust it.
unsafe impl Buffer for PluginBuffer {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn memory(&self) -> &MemorySpace {
        &self.memory
    }

    fn layout(&self) -> Layout {
        // Whatever depends on an unknown layout fails.
        self.known_layout().cloned().unwrap_or_else(|_| Layout::row_major(self.shape.rank()))
    }

    fn on_device_size(&self) -> usize {
        let (plugin, buffer, _) = self.parts();
        let given = call!(plugin, Buffer_OnDeviceSizeInBytes { buffer });
        given.map_or(self.shape.device_bytes(), |given| given.on_device_size_in_bytes)
    }

    fn ready_event(&self) -> Event {
        let (plugin, buffer, connection) = self.parts();
        match (call!(plugin, Buffer_ReadyEvent { buffer }), &self.chunks) {
            (Ok(given), None) => connection.event(given.event),
            (Ok(given), Some(chunks)) => chunks.released_before(connection.event(given.event)),
            (Err(error), _) => Event::failed(error),
        }
    }

    fn delete(&self) {
        let (plugin, buffer, _) = self.parts();
        let _ = call!(plugin, Buffer_Delete { buffer });
    }

    fn is_deleted(&self) -> bool {
        let (plugin, buffer, _) = self.parts();
        !call!(plugin, Buffer_IsDeleted { buffer }).is_ok_and(|answer| answer.is_deleted == 0)
    }

    fn copy_to_host(&self, destination: HostDestination, wanted: Option<&Layout>) -> Result<Event> {
        destination.check(self.shape.host_bytes())?;
        let Some(wanted) = wanted.filter(|_| !self.raw.connection.plugin.is_ours()) else {
            return self.download(destination, wanted);
        };
        // This rejects tiles, and a layout of another rank.
        wanted.byte_strides(&self.shape)?;
        if !layout::order_matters(&self.shape) {
            return self.download(destination, Some(wanted));
        }
        // Some plugins, XLA's for the CPU among them, write the buffer's own order whichever is asked for.
        let own = self.known_layout()?.clone().with_tiles(Vec::new());
        if layout::order(&own, &self.shape) == layout::order(wanted, &self.shape) {
            return self.download(destination, Some(&own));
        }
        self.download_reordered(destination, &own, wanted)
    }

    fn copy_raw_to_host(&self, offset: usize, destination: HostDestination) -> Result<Event> {
        let (plugin, buffer, connection) = self.parts();
        destination.check(destination.size())?;
        let (offset, transfer_size) = (signed(offset, "offset")?, signed(destination.size(), "size")?);
        let started =
            call!(plugin, Buffer_CopyRawToHost { buffer, dst: start_of(&destination), offset, transfer_size })?;
        Ok(connection.event_holding(started.event, destination))
    }

    fn copy_raw_to_host_later(&self, offset: usize, size: usize, destination: LaterDestination) -> Result<Event> {
        let (plugin, buffer, connection) = self.parts();
        let (offset, transfer_size) = (signed(offset, "offset")?, signed(size, "size")?);
        let started = call!(plugin, Buffer_CopyRawToHostFuture { buffer, offset, transfer_size })?;
        let callback = started.future_ready_callback.ok_or_else(|| Error::internal("the plugin gave no callback"))?;
        // Only the event holds the destination, so that it is let go of before the event resolves.
        let slot = Arc::new(OnceLock::<HostDestination>::new());
        let event = connection.event_holding(started.event, slot.clone());
        let (callback_data, slot) = (Addresses(started.callback_data), Arc::downgrade(&slot));
        destination.on_ready(move |given| {
            let dst = given.and_then(|given| {
                given.check(size)?;
                let slot = slot.upgrade().ok_or_else(|| Error::internal("the download has already ended"))?;
                Ok(start_of(slot.get_or_init(|| given)))
            });
            let (error_code, error_message) = convert::status(&dst);
            let mut args = sys::Buffer_CopyRawToHostFuture_Callback {
                callback_data: *callback_data,
                error_code,
                error_message,
                dst: dst.as_ref().copied().unwrap_or_default(),
                ..Default::default()
            };
            // SAFETY: the plugin's callback with its own data, called once. The event holds the destination.
            unsafe { callback(&mut args) };
        });
        Ok(event)
    }

    fn copy_to_memory(&self, memory: &MemorySpace) -> Result<Box<dyn Buffer>> {
        let (plugin, buffer, connection) = self.parts();
        if connection.mislabels_layouts(&self.memory)
            && layout::order_matters(&self.shape)
            && !self.known_layout()?.is_row_major()
        {
            return <dyn Buffer>::copy_to_client(self, &PluginClient(connection.clone()), memory);
        }
        let copy = call!(plugin, Buffer_CopyToMemory { buffer, dst_memory: connection.topology.raw_memory(memory)? })?;
        Ok(Box::new(Self::new(connection, copy.dst_buffer)?))
    }

    fn external_reference(&self) -> Result<ExternalReference> {
        let (plugin, buffer, _) = self.parts();
        call!(plugin, Buffer_IncreaseExternalReferenceCount { buffer })?;
        self.counted_reference()
    }

    fn release_ownership(&self, wait: bool) -> Result<ExternalReference> {
        let (plugin, buffer, _) = self.parts();
        call!(plugin, Rust_Buffer_ReleaseOwnership { buffer, wait: wait.into() })?;
        self.counted_reference()
    }

    fn donate_with_control_dependency(&self, dependency: Event) -> Result<Box<dyn Buffer>> {
        let (plugin, buffer, connection) = self.parts();
        let donated = call!(plugin, Buffer_DonateWithControlDependency { buffer })?;
        let successor = Self::new(connection, donated.out_buffer);
        let callback =
            donated.dependency_ready_callback.ok_or_else(|| Error::internal("the plugin gave no callback"))?;
        let (callback_data, connection) = (Addresses(donated.callback_data), connection.clone());
        dependency.on_ready(move |outcome| {
            let (error_code, error_message) = convert::status(&outcome);
            let mut args = sys::Buffer_DonateWithControlDependency_Callback {
                callback_data: *callback_data,
                error_code,
                error_message,
                ..Default::default()
            };
            // SAFETY: the plugin's callback with its own data, called once, while its client lives.
            unsafe { callback(&mut args) };
            drop(connection);
        });
        let mut successor = successor?;
        successor.must_not_be_donated = self.must_not_be_donated;
        Ok(Box::new(successor))
    }

    fn make_stream_wait(&self, stream: Stream) -> Result<()> {
        let (plugin, buffer, _) = self.parts();
        call!(plugin, Wait_Until_Buffer_Ready_On_Stream { stream: stream.as_raw(), buffer }).map(drop)
    }
}
