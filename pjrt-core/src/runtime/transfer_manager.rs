//! Buffers that are handed out first and filled later.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Runtime;
use super::allocation::Hold;
use super::buffer::RuntimeBuffer;
use super::pool::Reuse;
use super::upload::{self, Form};
use super::work::{Events, Wait, Work};
use crate::backend::Place;
use crate::fork::Inherited;
use crate::sync::{Mutex, MutexGuard};
use crate::{
    Buffer, ElementType, Error, Event, HostBufferSemantics, HostData, MemorySpace, Result, Shape, TransferManager,
};

/// The bytes that chunks have covered, as ranges that do not touch: each end by its start.
#[derive(Default)]
struct Coverage(BTreeMap<usize, usize>);

impl Coverage {
    fn overlaps(&self, range: &Range<usize>) -> bool {
        !range.is_empty() && self.0.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }

    fn insert(&mut self, mut range: Range<usize>) {
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back().filter(|(_, end)| **end >= range.start)
        {
            self.0.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.0.insert(range.start, range.end);
    }

    fn gaps(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        let (starts, ends) = (self.0.keys().copied().chain([size]), [0].into_iter().chain(self.0.values().copied()));
        ends.zip(starts).map(|(end, next_start)| end..next_start).filter(|gap| !gap.is_empty())
    }
}

/// A buffer that still takes chunks.
struct Unfilled {
    hold: Hold,
    covered: Coverage,
    /// The chunks that have not succeeded.
    chunks: Events,
    /// Its event is the buffer's ready event.
    completion: Box<Work>,
}

impl Unfilled {
    /// Books a chunk, behind any that it writes over.
    fn add_chunk(&mut self, runtime: &Arc<Runtime>, memory: usize, range: Range<usize>) -> (Box<Work>, Place) {
        let mut work = Work::on_host(runtime);
        if self.covered.overlaps(&range) {
            work.follows(self.chunks.iter().cloned());
        }
        if self.chunks.len() == self.chunks.capacity() {
            self.chunks.retain(|chunk| !chunk.has_succeeded());
            self.chunks.reserve(self.chunks.len());
        }
        self.chunks.push(work.event().clone());
        let destination = Place::device(memory, work.keep(self.hold.clone()).byte_add(range.start));
        self.covered.insert(range);
        (work, destination)
    }

    /// Zeroes what no chunk has covered, so that it shows nothing of the memory's earlier use.
    fn fill_gaps(&mut self, runtime: &Arc<Runtime>, memory: usize, size: usize) {
        for gap in self.covered.gaps(size).collect::<Vec<_>>() {
            let shape = Shape::new(ElementType::U8, [gap.len()]).expect("it is part of an array");
            let (work, destination) = self.add_chunk(runtime, memory, gap);
            let zeros = HostData::until_transferred(&[0u8]).with_strides([0]);
            // SAFETY: the gap is within the buffer, and no chunk writes it.
            unsafe { upload::submit(work, zeros, Form::Converted(shape), destination) };
        }
    }

    /// Resolves the buffer once its chunks have landed.
    fn close(self, outcome: Result<()>) {
        let Self { hold, chunks, mut completion, .. } = self;
        drop(hold);
        outcome.unwrap_or_else(|error| completion.needs(&Event::failed(error)));
        chunks.iter().for_each(|chunk| completion.needs(chunk));
        let thread = completion.runtime().thread_for_copy(0);
        completion.submit(Wait(Event::done()), thread);
    }
}

struct Entry {
    shape: Shape,
    buffer: Mutex<Option<Box<dyn Buffer>>>,
    unfilled: Mutex<Option<Unfilled>>,
}

pub struct RuntimeTransferManager {
    memory: usize,
    entries: Inherited<Vec<Entry>>,
    runtime: Arc<Runtime>,
}

impl RuntimeTransferManager {
    pub fn new(runtime: &Arc<Runtime>, shapes: &[Shape], memory: usize) -> Result<Self> {
        let entry = |shape: &Shape| {
            let hold = runtime.allocate(memory, shape.device_bytes(), Reuse::Idle)?;
            let completion = Work::on_host(runtime);
            let buffer = RuntimeBuffer::boxed(runtime, shape, memory, hold.clone(), completion.event().clone());
            let unfilled = Unfilled { hold, covered: Coverage::default(), chunks: Events::new(), completion };
            Ok(Entry { shape: shape.clone(), buffer: Mutex::new(Some(buffer)), unfilled: Mutex::new(Some(unfilled)) })
        };
        let entries = Inherited::new(shapes.iter().map(entry).collect::<Result<_>>()?);
        Ok(Self { memory, entries, runtime: runtime.clone() })
    }

    fn entry(&self, index: usize) -> Result<&Entry> {
        let count = self.entries.len();
        let out_of_range = || format!("buffer index {index} is out of range: the transfer manager has {count}");
        self.entries.get(index).ok_or_else(|| Error::invalid_argument(out_of_range()))
    }

    fn lock(&self, index: usize) -> Result<MutexGuard<'_, Option<Unfilled>>> {
        self.runtime.process.check()?;
        Ok(self.entry(index)?.unfilled.lock())
    }

    /// `data` has been checked against `form`, which fills `range`.
    fn write(
        &self,
        index: usize,
        range: Range<usize>,
        mut data: HostData<'_>,
        form: Form,
        is_last: bool,
    ) -> Result<()> {
        // `on_done` may drop the manager, so nothing of it is used once the chunk is on its way.
        let (runtime, memory, size) = (self.runtime.clone(), self.memory, self.buffer_size(index)?);
        let mut locked = self.lock(index)?;
        let unfilled = locked.as_mut().ok_or_else(|| closed(index))?;
        let may_wait = unfilled.covered.overlaps(&range);
        if may_wait && data.semantics() == HostBufferSemantics::ImmutableOnlyDuringCall {
            drop(locked);
            let (staged, form) = upload::stage(&data, &form)?;
            let (copied, until_released) = Event::pending();
            return self.write_staged(index, range, staged, form, is_last, until_released).map(|()| {
                data.accept();
                drop(data);
                copied.resolve(Ok(()));
            });
        }
        let (work, destination) = unfilled.add_chunk(&runtime, memory, range);
        let last = locked.take_if(|_| is_last);
        drop(locked);
        // SAFETY: the range is within the buffer, which is not ready before this chunk, and overlaps are ordered.
        unsafe { upload::submit(work, data, form, destination) };
        if let Some(mut unfilled) = last {
            unfilled.fill_gaps(&runtime, memory, size);
            unfilled.close(Ok(()));
        }
        Ok(())
    }

    /// Writes the copy of a borrowed chunk. The buffer also waits for `released`, which follows the chunk's `on_done`.
    fn write_staged(
        &self,
        index: usize,
        range: Range<usize>,
        staged: HostData<'static>,
        form: Form,
        is_last: bool,
        released: Event,
    ) -> Result<()> {
        let mut locked = self.lock(index)?;
        locked.as_mut().ok_or_else(|| closed(index))?.completion.follows([released]);
        drop(locked);
        self.write(index, range, staged, form, is_last)
    }
}

fn closed(index: usize) -> Error {
    Error::invalid_argument(format!("buffer {index} has already had its last chunk or an error"))
}

// SAFETY: sources are read as they are described.
unsafe impl TransferManager for RuntimeTransferManager {
    fn memory(&self) -> &MemorySpace {
        self.runtime.memory(self.memory)
    }

    fn buffer_count(&self) -> usize {
        self.entries.len()
    }

    fn buffer_size(&self, index: usize) -> Result<usize> {
        Ok(self.entry(index)?.shape.device_bytes())
    }

    fn retrieve_buffer(&self, index: usize) -> Result<Box<dyn Buffer>> {
        self.runtime.process.check()?;
        let buffer = self.entry(index)?.buffer.lock().take();
        buffer.ok_or_else(|| Error::invalid_argument(format!("buffer {index} has already been retrieved")))
    }

    fn transfer_chunk(&self, index: usize, offset: usize, data: HostData<'_>, is_last: bool) -> Result<()> {
        data.check_type(&self.entry(index)?.shape)?;
        let (bytes, size) = (data.chunk_len()?, self.buffer_size(index)?);
        let Some(end) = offset.checked_add(bytes).filter(|&end| end <= size) else {
            return Err(Error::invalid_argument(format!(
                "a chunk of {bytes} bytes at offset {offset} is out of range: buffer {index} has {size}"
            )));
        };
        self.write(index, offset..end, data, Form::Bytes(bytes), is_last)
    }

    fn transfer_array(&self, index: usize, data: HostData<'_>) -> Result<()> {
        let shape = &self.entry(index)?.shape;
        data.check(shape)?;
        let form = Form::of(&data, shape);
        self.write(index, 0..shape.device_bytes(), data, form, true)
    }

    fn set_error(&self, index: usize, error: Error) -> Result<()> {
        let unfilled = self.lock(index)?.take();
        unfilled.map(|unfilled| unfilled.close(Err(error))).ok_or_else(|| closed(index))
    }
}

impl Drop for RuntimeTransferManager {
    fn drop(&mut self) {
        for index in 0..self.entries.len() {
            // A finished buffer refuses this, as does a forked child.
            let _ =
                self.set_error(index, Error::internal("the transfer manager was dropped before the buffer was filled"));
        }
    }
}
