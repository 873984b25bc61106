//! A plugin's transfer manager.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pjrt_core::HostBufferSemantics::ImmutableOnlyDuringCall;
use pjrt_core::{
    Buffer, ElementType, Error, Event, HostData, Layout, MemorySpace, Promise, Result, Shape, TransferManager,
};

use super::buffer::PluginBuffer;
use super::client::Connection;
use crate::convert::{self, Addresses, LayoutArrays, signed};
use crate::sys::{self, Span};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For each chunk of one buffer, an event for when we have let go of its source.
///
/// A plugin may fill a buffer before the call returns, so before we can run the chunk's `on_done`. The buffer's ready
/// event waits for these, which keeps the two in the order that the contract promises.
#[derive(Clone, Default)]
pub struct Chunks(Arc<Mutex<Vec<Event>>>);

impl Chunks {
    fn begin(&self) -> Promise {
        let (promise, released) = Event::pending();
        let mut pending = lock(&self.0);
        pending.retain(|earlier| !earlier.is_ready());
        pending.push(released);
        promise
    }

    /// An event like `ready` that succeeds only after the chunks are released.
    pub fn released_before(&self, ready: Event) -> Event {
        let ((promise, event), chunks) = (Event::pending(), self.clone());
        ready.on_ready(move |outcome| chunks.resolve_when_released(promise, outcome));
        event
    }

    fn resolve_when_released(self, promise: Promise, outcome: Result<()>) {
        let pending = lock(&self.0).iter().find(|released| !released.is_ready()).cloned();
        match pending.filter(|_| outcome.is_ok()) {
            Some(released) => released.on_ready(move |_| self.resolve_when_released(promise, outcome)),
            None => promise.resolve(outcome),
        }
    }
}

/// XLA aborts or hangs on a bad index or range, a second retrieval and anything after an error, so we refuse those.
struct Slot {
    shape: Shape,
    layout: Result<Layout>,
    chunks: Chunks,
    /// Until it is retrieved.
    buffer: Mutex<Option<PluginBuffer>>,
    is_finished: Mutex<bool>,
}

pub struct PluginTransferManager {
    pointer: Addresses<*mut sys::AsyncHostToDeviceTransferManager>,
    connection: Arc<Connection>,
    memory: MemorySpace,
    slots: Vec<Slot>,
}

impl PluginTransferManager {
    pub fn new(connection: &Arc<Connection>, shapes: &[Shape], memory: &MemorySpace) -> Result<Self> {
        shapes.iter().try_for_each(|shape| connection.plugin.element_number(shape).map(drop))?;
        let specs: Vec<_> = shapes.iter().map(convert::shape_spec).collect();
        let made = call!(
            connection.plugin,
            Client_CreateBuffersForAsyncHostToDevice {
                client: *connection.raw.pointer,
                shape_specs: Span::of(&specs),
                memory: connection.topology.raw_memory(memory)?,
            }
        )?;
        let pointer = Addresses(made.transfer_manager);
        let mut manager = Self { pointer, connection: connection.clone(), memory: memory.clone(), slots: Vec::new() };
        for (index, shape) in shapes.iter().enumerate() {
            manager.slots.push(manager.new_slot(index, shape)?);
        }
        Ok(manager)
    }

    /// Takes the buffer from the plugin at once, since only that tells the layout which its bytes must have.
    fn new_slot(&self, index: usize, shape: &Shape) -> Result<Slot> {
        let buffer_index = signed(index, "index")?;
        let given = call!(
            self.connection.plugin,
            AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager: *self.pointer, buffer_index }
        )?;
        let chunks = Chunks::default();
        let mut buffer = PluginBuffer::new(&self.connection, given.buffer_out)?;
        buffer.chunks = Some(chunks.clone());
        let layout = buffer.known_layout().cloned();
        Ok(Slot {
            shape: shape.clone(),
            layout,
            chunks,
            buffer: Mutex::new(Some(buffer)),
            is_finished: Mutex::new(false),
        })
    }

    fn slot(&self, index: usize) -> Result<(&Slot, i32)> {
        let missing = || Error::invalid_argument(format!("there is no buffer {index} among {}", self.slots.len()));
        Ok((self.slots.get(index).ok_or_else(missing)?, signed(index, "index")?))
    }

    /// Runs `send` unless the buffer has had its last chunk or an error.
    fn advance<T>(&self, index: usize, is_last: bool, send: impl FnOnce(i32) -> Result<T>) -> Result<T> {
        let (slot, buffer_index) = self.slot(index)?;
        let mut is_finished = lock(&slot.is_finished);
        if *is_finished {
            return Err(Error::invalid_argument(format!("buffer {index} has already had its last chunk or an error")));
        }
        *is_finished = is_last;
        // The plugin may run callbacks, which may use this manager.
        drop(is_finished);
        send(buffer_index).inspect_err(|_| *lock(&slot.is_finished) &= !is_last)
    }

    fn send_chunk(&self, buffer_index: i32, offset: usize, chunk: Span<u8>, is_last: bool) -> Result<*mut sys::Event> {
        let sent = call!(
            self.connection.plugin,
            AsyncHostToDeviceTransferManager_TransferData {
                transfer_manager: *self.pointer,
                buffer_index,
                data: chunk.start.cast(),
                offset: signed(offset, "offset")?,
                transfer_size: signed(chunk.len, "size")?,
                is_last_transfer: is_last.into(),
            }
        );
        Ok(sent?.done_with_h2d_transfer)
    }

    /// Sends `data`, or `copy` in its place, and keeps what was sent until the event that `send` returns.
    fn transfer(
        &self,
        index: usize,
        is_last: bool,
        (mut data, copy): (HostData<'_>, Option<Vec<u8>>),
        send: impl FnOnce(i32, *const u8) -> Result<*mut sys::Event>,
    ) -> Result<()> {
        let released = self.slot(index)?.0.chunks.begin();
        let start = copy.as_ref().map_or(data.as_ptr(), Vec::as_ptr);
        let event = self.advance(index, is_last, |buffer_index| send(buffer_index, start))?;
        if let Some(copy) = copy {
            data.accept();
            data = HostData::until_transferred(copy);
        }
        self.connection.release_after(event, data).on_ready(move |_| released.resolve(Ok(())));
        Ok(())
    }
}

impl Drop for PluginTransferManager {
    fn drop(&mut self) {
        let _ =
            call!(self.connection.plugin, AsyncHostToDeviceTransferManager_Destroy { transfer_manager: *self.pointer });
    }
}

// SAFETY: sources reach the plugin as they are described.
unsafe impl TransferManager for PluginTransferManager {
    fn memory(&self) -> &MemorySpace {
        &self.memory
    }

    fn buffer_count(&self) -> usize {
        let given = call!(
            self.connection.plugin,
            AsyncHostToDeviceTransferManager_BufferCount { transfer_manager: *self.pointer }
        );
        given.map_or(self.slots.len(), |given| given.buffer_count)
    }

    fn buffer_size(&self, index: usize) -> Result<usize> {
        let (transfer_manager, buffer_index) = (*self.pointer, self.slot(index)?.1);
        let given = call!(
            self.connection.plugin,
            AsyncHostToDeviceTransferManager_BufferSize { transfer_manager, buffer_index }
        );
        Ok(given?.buffer_size)
    }

    fn retrieve_buffer(&self, index: usize) -> Result<Box<dyn Buffer>> {
        let buffer = lock(&self.slot(index)?.0.buffer).take();
        let retrieved = || Error::invalid_argument(format!("buffer {index} has already been retrieved"));
        Ok(Box::new(buffer.ok_or_else(retrieved)?))
    }

    fn transfer_chunk(&self, index: usize, offset: usize, data: HostData<'_>, is_last: bool) -> Result<()> {
        data.check_type(&self.slot(index)?.0.shape)?;
        let (len, size) = (data.chunk_len()?, self.buffer_size(index)?);
        if offset.checked_add(len).is_none_or(|end| end > size) {
            return Err(Error::invalid_argument(format!(
                "a chunk of {len} bytes at {offset} overruns buffer {index}, which has {size}"
            )));
        }
        let mut copy = None;
        if data.semantics() == ImmutableOnlyDuringCall {
            // SAFETY: `chunk_len` has checked the source, which `data` keeps.
            let bytes = unsafe { HostData::from_raw(data.as_ptr(), Some(len), ImmutableOnlyDuringCall) };
            copy = Some(bytes.to_host_bytes(&Shape::new(ElementType::U8, [len])?, &Layout::row_major(1))?);
        }
        self.transfer(index, is_last, (data, copy), |buffer_index, start| {
            self.send_chunk(buffer_index, offset, Span { start, len }, is_last)
        })
    }

    fn transfer_array(&self, index: usize, data: HostData<'_>) -> Result<()> {
        let plugin = self.connection.plugin;
        let Slot { shape, layout, .. } = self.slot(index)?.0;
        data.check(shape)?;
        let row_major = Layout::row_major(shape.rank());
        let is_lasting_and_dense = data.byte_strides().is_empty() && data.semantics() != ImmutableOnlyDuringCall;
        if plugin.slot::<sys::AsyncHostToDeviceTransferManager_TransferLiteral>().is_none() {
            // A plugin of C API 0.81 takes only on-device bytes.
            let layout = layout.as_ref().map_err(Error::clone)?;
            let is_as_on_device = is_lasting_and_dense && *layout == row_major && !shape.element().is_sub_byte();
            let copy = (!is_as_on_device).then(|| data.to_device_bytes(shape, layout)).transpose()?;
            return self.transfer(index, true, (data, copy), |buffer_index, start| {
                self.send_chunk(buffer_index, 0, Span { start, len: shape.device_bytes() }, true)
            });
        }
        let copy = (!is_lasting_and_dense).then(|| data.to_host_bytes(shape, &row_major)).transpose()?;
        self.transfer(index, true, (data, copy), |buffer_index, start| {
            // XLA aborts without a layout.
            let arrays = LayoutArrays::new(row_major);
            let mut layout = arrays.to_c();
            let sent = call!(
                plugin,
                AsyncHostToDeviceTransferManager_TransferLiteral {
                    transfer_manager: *self.pointer,
                    buffer_index,
                    data: start.cast(),
                    shape_dims: convert::sizes(shape.dims()),
                    shape_element_type: plugin.element_number(shape)?,
                    shape_layout: &raw mut layout,
                }
            );
            Ok(sent?.done_with_h2d_transfer)
        })
    }

    fn set_error(&self, index: usize, error: Error) -> Result<()> {
        self.advance(index, true, |buffer_index| {
            let sent = call!(
                self.connection.plugin,
                AsyncHostToDeviceTransferManager_SetBufferError {
                    transfer_manager: *self.pointer,
                    buffer_index,
                    error_code: error.code() as i32,
                    error_message: Span::of(error.message()),
                }
            );
            sent.map(drop)
        })
    }
}
