//! Copies to the host.

use super::copy::start_copy;
use super::work::{Task, Work};
use crate::backend::Place;
use crate::backend::host_memory::zeroed_bytes;
use crate::host::{Strided, packing};
use crate::trace::Label;
use crate::{Event, HostDestination, LaterDestination, Layout, Result, Shape};

/// On-device bytes, as they are.
pub struct RawDownload {
    pub source: Place,
    pub bytes: usize,
    /// It has been checked against `bytes`.
    pub destination: HostDestination,
}

impl Task for RawDownload {
    const NAME: &'static str = "a download";

    fn label(&self) -> Option<Label> {
        Some(Label::transfer("download", self.bytes))
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        // SAFETY: the work is a reader of the source, and the task keeps the destination.
        unsafe { start_copy(work, self.source, Place::host(self.destination.as_mut_ptr()), self.bytes) }
    }
}

/// A [`RawDownload`] that is submitted after its destination has been given.
pub struct LaterDownload {
    pub source: Place,
    pub bytes: usize,
    pub destination: LaterDestination,
    pub started: Option<RawDownload>,
}

impl Task for LaterDownload {
    const NAME: &'static str = RawDownload::NAME;

    fn label(&self) -> Option<Label> {
        Some(Label::transfer("download", self.bytes))
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        let destination = self.destination.take()?;
        destination.check(self.bytes)?;
        self.started.insert(RawDownload { source: self.source, bytes: self.bytes, destination }).start(work)
    }
}

/// How the on-device bytes of an array become a host array.
pub struct Conversion {
    shape: Shape,
    /// The row-major array, walked in the order of the host's layout.
    order: Strided,
}

impl Conversion {
    /// `None` if the bytes are the same. Rejects a layout that does not suit the shape.
    pub fn needed(shape: &Shape, layout: Option<&Layout>) -> Result<Option<Self>> {
        let order = match layout {
            Some(layout) if !layout.is_row_major() || layout.minor_to_major().len() != shape.rank() => {
                Strided::in_order_of(layout, shape)?
            }
            _ => Strided::new(shape, &[]),
        };
        let is_plain = shape.device_bytes() == 0 || (order.is_dense() && !shape.element().is_sub_byte());
        Ok((!is_plain).then(|| Self { shape: shape.clone(), order }))
    }

    /// # Safety
    /// The host may read the array's on-device bytes at `source`, and `destination` has room for its host bytes.
    pub unsafe fn run(&self, source: *const u8, destination: &HostDestination) -> Result<()> {
        let mut unpacked;
        let mut elements = source;
        if self.shape.element().is_sub_byte() {
            unpacked = zeroed_bytes(self.shape.host_bytes())?;
            // SAFETY: as the caller promises.
            let packed = unsafe { std::slice::from_raw_parts(source, self.shape.device_bytes()) };
            packing::unpack(packed, self.shape.element().bits(), &mut unpacked);
            elements = unpacked.as_ptr();
        }
        // SAFETY: `elements` is the dense row-major array that `order` walks.
        unsafe { self.order.gather(elements, destination.as_mut_ptr()) };
        Ok(())
    }
}

/// An array that is unpacked or reordered on the way.
pub struct ConvertedDownload {
    pub source: Place,
    /// Whether the host reads the source itself, in which case the work is [`Work::on_host`].
    pub is_direct: bool,
    pub conversion: Conversion,
    /// It has been checked against the array's host bytes.
    pub destination: HostDestination,
    pub staging: Vec<u8>,
}

impl Task for ConvertedDownload {
    const NAME: &'static str = RawDownload::NAME;

    fn label(&self) -> Option<Label> {
        Some(Label::transfer("download", self.conversion.shape.host_bytes()))
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        if self.is_direct {
            // SAFETY: the work is a reader of the source, whose producer has ended.
            unsafe { self.conversion.run(self.source.address.as_ptr(), &self.destination) }?;
            return Ok(Event::done());
        }
        self.staging = zeroed_bytes(self.conversion.shape.device_bytes())?;
        // SAFETY: the work is a reader of the source, and the task keeps the staging memory.
        unsafe { start_copy(work, self.source, Place::host(self.staging.as_mut_ptr()), self.staging.len()) }
    }

    fn end(self, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() || self.is_direct {
            return outcome;
        }
        // SAFETY: the copy has filled the staging memory.
        unsafe { self.conversion.run(self.staging.as_ptr(), &self.destination) }
    }
}
