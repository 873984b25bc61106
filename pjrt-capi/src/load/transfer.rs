//! A plugin's transfer manager.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pjrt_core::HostBufferSemantics::ImmutableOnlyDuringCall;
use pjrt_core::{Buffer, Error, Event, HostData, Layout, MemorySpace, Promise, Result, Shape, TransferManager};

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
    chunks: Chunks,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_retrieved: bool,
    is_finished: bool,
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
        let slot = |shape: &Shape| Slot { shape: shape.clone(), chunks: Chunks::default(), state: Mutex::default() };
        let (pointer, slots) = (Addresses(made.transfer_manager), shapes.iter().map(slot).collect());
        Ok(Self { pointer, connection: connection.clone(), memory: memory.clone(), slots })
    }

    fn slot(&self, index: usize) -> Result<(&Slot, i32)> {
        let missing = || Error::invalid_argument(format!("there is no buffer {index} among {}", self.slots.len()));
        Ok((self.slots.get(index).ok_or_else(missing)?, signed(index, "index")?))
    }

    /// Runs `send` unless the buffer has had its last chunk or an error.
    fn advance<T>(&self, index: usize, is_last: bool, send: impl FnOnce(i32) -> Result<T>) -> Result<T> {
        let (slot, buffer_index) = self.slot(index)?;
        let mut state = lock(&slot.state);
        if state.is_finished {
            return Err(Error::invalid_argument(format!("buffer {index} has already had its last chunk or an error")));
        }
        state.is_finished = is_last;
        // The plugin may run callbacks, which may use this manager.
        drop(state);
        send(buffer_index).inspect_err(|_| lock(&slot.state).is_finished &= !is_last)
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

fn reserve(bytes: usize) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes)
        .map_err(|_| Error::resource_exhausted(format!("cannot allocate {bytes} bytes of host memory")))?;
    Ok(copy)
}

/// Appends the runs of `run` bytes that the dimensions and strides address from `start`, in row-major order.
///
/// # Safety
/// Those bytes are readable.
unsafe fn gather(start: *const u8, dims: &[usize], strides: &[isize], run: usize, dense: &mut Vec<u8>) {
    let Some((&stride, inner_strides)) = strides.split_first() else {
        if run > 0 {
            // SAFETY: the caller vouches for the run.
            dense.extend_from_slice(unsafe { std::slice::from_raw_parts(start, run) });
        }
        return;
    };
    for index in 0..dims[0].cast_signed() {
        // SAFETY: a part of what the caller vouches for.
        unsafe { gather(start.wrapping_offset(index * stride), &dims[1..], inner_strides, run, dense) };
    }
}

/// Packs the low `bits` of each byte, which divide a byte, into the start of the array.
fn pack(elements: &mut [u8], bits: usize) {
    let (per_byte, mask) = (8 / bits, (1 << bits) - 1);
    for at in 0..elements.len().div_ceil(per_byte) {
        let group = elements[at * per_byte..].iter().take(per_byte);
        elements[at] = group.rev().fold(0, |packed, element| (packed << bits) | (element & mask));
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
        let (slot, buffer_index) = self.slot(index)?;
        if std::mem::replace(&mut lock(&slot.state).is_retrieved, true) {
            return Err(Error::invalid_argument(format!("buffer {index} has already been retrieved")));
        }
        let given = call!(
            self.connection.plugin,
            AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager: *self.pointer, buffer_index }
        )?;
        let mut buffer = PluginBuffer::new(&self.connection, given.buffer_out)?;
        buffer.chunks = Some(slot.chunks.clone());
        Ok(Box::new(buffer))
    }

    fn transfer_chunk(&self, index: usize, offset: usize, data: HostData<'_>, is_last: bool) -> Result<()> {
        let (len, size) = (data.chunk_len()?, self.buffer_size(index)?);
        if offset.checked_add(len).is_none_or(|end| end > size) {
            return Err(Error::invalid_argument(format!(
                "a chunk of {len} bytes at {offset} overruns buffer {index}, which has {size}"
            )));
        }
        let mut copy = (data.semantics() == ImmutableOnlyDuringCall).then(|| reserve(len)).transpose()?;
        if let Some(copy) = &mut copy {
            // SAFETY: `chunk_len` has checked the source.
            unsafe { gather(data.as_ptr(), &[], &[], len, copy) };
        }
        self.transfer(index, is_last, (data, copy), |buffer_index, start| {
            self.send_chunk(buffer_index, offset, Span { start, len }, is_last)
        })
    }

    fn transfer_array(&self, index: usize, data: HostData<'_>) -> Result<()> {
        let (plugin, shape) = (self.connection.plugin, &self.slot(index)?.0.shape);
        data.check(shape)?;
        let takes_literals = plugin.slot::<sys::AsyncHostToDeviceTransferManager_TransferLiteral>().is_some();
        let needs_packing = !takes_literals && shape.element().is_sub_byte();
        let (strides, bytes) = (data.byte_strides(), shape.host_bytes());
        let needs_copy = needs_packing || !strides.is_empty() || data.semantics() == ImmutableOnlyDuringCall;
        let mut copy = needs_copy.then(|| reserve(bytes)).transpose()?;
        if let Some(copy) = copy.as_mut().filter(|_| bytes > 0) {
            let run = if strides.is_empty() { bytes } else { shape.element().host_bytes() };
            // SAFETY: `check` has found every addressed byte within the source.
            unsafe { gather(data.as_ptr(), shape.dims(), strides, run, copy) };
            if needs_packing {
                pack(copy, shape.element().bits());
            }
        }
        self.transfer(index, true, (data, copy), |buffer_index, start| {
            if !takes_literals {
                return self.send_chunk(buffer_index, 0, Span { start, len: shape.device_bytes() }, true);
            }
            // XLA aborts without a layout.
            let arrays = LayoutArrays::new(Layout::row_major(shape.rank()));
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
