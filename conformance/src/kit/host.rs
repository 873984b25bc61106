//! The caller's side of transfers: sources, destinations and foreign memory that notice how they are treated.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use pjrt_core::HostBufferSemantics::{self, *};
use pjrt_core::{
    ALIGNMENT, Buffer, DevicePtr, Event, ExternalReference, HostData, HostDestination, Layout, MemorySpace, Result,
    Returned, View, lend,
};

use super::{BYTES, Fixture, LEN, equal, eventually, holds, outcome, same, values, vector};
use crate::{Verdict, ensure};

pub const SEMANTICS: [HostBufferSemantics; 4] =
    [ImmutableOnlyDuringCall, ImmutableUntilTransferCompletes, ImmutableZeroCopy, MutableZeroCopy];
pub const ZERO_COPY: [HostBufferSemantics; 2] = [ImmutableZeroCopy, MutableZeroCopy];

/// Counts the calls of a callback.
#[derive(Clone, Default)]
pub struct Calls(Arc<AtomicUsize>);

impl Calls {
    pub fn callback(&self) -> impl FnOnce() + Send + use<> {
        let calls = self.clone();
        move || calls.record()
    }

    /// Counts the calls of a callback on `event`.
    pub fn watch(&self, event: &Event) {
        let calls = self.clone();
        event.on_ready(move |_| calls.record());
    }

    pub fn record(&self) {
        self.0.fetch_add(1, Ordering::AcqRel);
    }

    pub fn count(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }

    #[track_caller]
    pub fn none(&self, when: &str) -> Verdict {
        ensure!(self.count() == 0, "the callback ran {when}");
        Ok(())
    }

    /// Waits for the call.
    #[track_caller]
    pub fn once(&self) -> Verdict {
        eventually("the callback", || self.count() > 0)?;
        equal(self.count(), 1, "the number of calls of the callback")
    }
}

/// Host memory that its `on_done` overwrites, as freeing it might, so that a late read gives wrong values.
#[derive(Clone)]
pub struct Source {
    padded: Arc<[AtomicI32]>,
    start: usize,
    last_contents: Arc<OnceLock<Vec<i32>>>,
    pub done: Calls,
}

impl Source {
    /// [`values`] at an address that a CPU may alias.
    pub fn new(seed: i32) -> Self {
        Self::at_offset(seed, 0)
    }

    /// The same, `elements` past such an address.
    pub fn at_offset(seed: i32, elements: usize) -> Self {
        let padded: Arc<[_]> = (0..LEN + elements + ALIGNMENT).map(|_| AtomicI32::new(0)).collect();
        let start = padded.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<i32>() + elements;
        let source = Self { padded, start, last_contents: Arc::default(), done: Calls::default() };
        source.cells().iter().zip(values(seed)).for_each(|(cell, value)| cell.store(value, Ordering::Relaxed));
        source
    }

    fn cells(&self) -> &[AtomicI32] {
        &self.padded[self.start..][..LEN]
    }

    pub fn address(&self) -> DevicePtr {
        DevicePtr::new(self.cells().as_ptr().cast_mut().cast())
    }

    /// What it holds, or held when the runtime let go. No launch may be writing it.
    pub fn contents(&self) -> Vec<i32> {
        let read = || self.cells().iter().map(|cell| cell.load(Ordering::Relaxed)).collect();
        self.last_contents.get().cloned().unwrap_or_else(read)
    }

    pub fn overwrite(&self) {
        self.last_contents.get_or_init(|| self.contents());
        self.cells().iter().for_each(|cell| cell.store(0x0bad_0bad, Ordering::Relaxed));
    }

    pub fn data(&self, semantics: HostBufferSemantics) -> HostData<'static> {
        let source = self.clone();
        // SAFETY: the callback keeps the memory, which is writable, and nothing changes it before the runtime lets go.
        unsafe { HostData::from_raw(self.address().as_ptr(), Some(BYTES), semantics) }.on_done(move || {
            source.overwrite();
            source.done.record();
        })
    }
}

/// A download that has started.
pub struct Reading {
    pub event: Event,
    bytes: Returned<Vec<u8>>,
}

impl Reading {
    /// What a destination holds until it is written.
    pub const UNWRITTEN: u8 = 0xee;

    pub fn start(buffer: &dyn Buffer) -> Result<Self> {
        Self::in_layout(buffer, None)
    }

    pub fn in_layout(buffer: &dyn Buffer, layout: Option<&Layout>) -> Result<Self> {
        Self::with(buffer.shape().host_bytes(), |destination| buffer.copy_to_host(destination, layout))
    }

    pub fn raw(buffer: &dyn Buffer, offset: usize, bytes: usize) -> Result<Self> {
        Self::with(bytes, |destination| buffer.copy_raw_to_host(offset, destination))
    }

    pub fn with(bytes: usize, start: impl FnOnce(HostDestination) -> Result<Event>) -> Result<Self> {
        let (lent, bytes) = lend(vec![Self::UNWRITTEN; bytes]);
        Ok(Self { event: start(HostDestination::new(lent))?, bytes })
    }

    #[track_caller]
    pub fn finish(self) -> Verdict<Result<Vec<u8>>> {
        let outcome = outcome(&self.event)?;
        eventually("letting go of a download's destination", || self.bytes.is_ready())?;
        Ok(outcome.and_then(|()| self.bytes.wait()))
    }

    #[track_caller]
    pub fn gives(self, expected: &[i32]) -> Verdict {
        same(&integers(&self.finish()??), expected, "the download")
    }
}

pub fn integers(bytes: &[u8]) -> Vec<i32> {
    bytes.chunks_exact(size_of::<i32>()).map(bytemuck::pod_read_unaligned).collect()
}

/// Device memory that belongs to somebody else: a buffer of another client, which works on any kind of device.
#[derive(Clone)]
pub struct Foreign {
    memory: Arc<(Box<dyn Buffer>, ExternalReference)>,
    pub released: Calls,
}

impl Foreign {
    pub fn new(owner: &Fixture, seed: i32) -> Verdict<Self> {
        let buffer = owner.put(seed)?;
        let reference = buffer.external_reference()?;
        Ok(Self { memory: Arc::new((buffer, reference)), released: Calls::default() })
    }

    pub fn address(&self) -> DevicePtr {
        self.memory.1.address()
    }

    /// Checks the contents through their owner.
    #[track_caller]
    pub fn holds(&self, expected: &[i32]) -> Verdict {
        holds(&self.memory.0, expected).map_err(|stop| stop.during("reading the foreign memory"))
    }

    pub fn read_only(&self, memory: MemorySpace) -> View {
        // SAFETY: the release callback keeps the memory, and its owner does not write it.
        self.watched(unsafe { View::read_only(self.address(), vector(), memory) })
    }

    pub fn mutable(&self, memory: MemorySpace) -> View {
        // SAFETY: as above, and the cases read it only once the launches that write it have ended.
        self.watched(unsafe { View::mutable(self.address(), vector(), memory) })
    }

    fn watched(&self, view: View) -> View {
        let foreign = self.clone();
        view.on_release(move || {
            let Self { memory, released } = foreign;
            drop(memory);
            released.record();
        })
    }
}
