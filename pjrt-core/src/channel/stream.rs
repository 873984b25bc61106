//! One array that a program is waiting for.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::expected::Expected;
use super::wait::{Waiter, lock};
use crate::host::Blank;
use crate::{Error, HostArray, Result, Shape};

#[derive(Default)]
struct Delivery {
    outcome: Option<Result<HostArray>>,
    waker: Option<Waker>,
}

/// The right to give a program the array that it is waiting for: whole or in chunks, now or later, from any thread.
///
/// The launch fails if this is given something that does not fit, or is dropped unfinished.
pub struct CopyToDeviceStream {
    expected: Expected,
    current_bytes: usize,
    /// Made by the first chunk.
    chunks: Option<Blank>,
    /// Until the stream has ended.
    delivery: Option<Arc<Mutex<Delivery>>>,
}

/// Hands a new stream to `callback`, and waits for its end.
pub(super) fn receive(
    expected: &Expected,
    waiter: &Waiter,
    callback: impl FnOnce(CopyToDeviceStream) -> Result<()>,
) -> Result<HostArray> {
    let delivery = Arc::<Mutex<Delivery>>::default();
    callback(CopyToDeviceStream {
        expected: expected.clone(),
        current_bytes: 0,
        chunks: None,
        delivery: Some(delivery.clone()),
    })?;
    waiter.block_on(None, |context| {
        let mut delivery = lock(&delivery);
        delivery.waker = Some(context.waker().clone());
        delivery.outcome.take().map_or(Poll::Pending, Poll::Ready)
    })?
}

impl CopyToDeviceStream {
    /// The shape that the program expects.
    pub fn shape(&self) -> &Shape {
        &self.expected.shape
    }

    /// The size of the array on the host, where a sub-byte element takes a byte.
    pub fn total_bytes(&self) -> usize {
        self.expected.shape.host_bytes()
    }

    /// What the size of each chunk must be a multiple of: the size of an element.
    pub fn granule_bytes(&self) -> usize {
        self.expected.shape.element().host_bytes().max(1)
    }

    /// The size of the chunks so far.
    pub fn current_bytes(&self) -> usize {
        self.current_bytes
    }

    /// Gives the whole array, which must have the expected [shape](Self::shape).
    pub fn fill(mut self, array: HostArray) -> Result<()> {
        let fitted = self.check_chunk(self.total_bytes()).and_then(|()| self.expected.accept(array));
        self.end(fitted)
    }

    /// Appends row-major bytes. The program goes on once they make up the total.
    pub fn add_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        let chunks = self.check_chunk(chunk.len()).and_then(|()| match self.chunks.take() {
            Some(chunks) => Ok(chunks),
            None => Blank::new(&self.expected.shape),
        });
        let mut chunks = chunks.inspect_err(|error| drop(self.end(Err(error.clone()))))?;
        chunks.bytes_mut()[self.current_bytes..][..chunk.len()].copy_from_slice(chunk);
        self.current_bytes += chunk.len();
        if self.current_bytes == self.total_bytes() {
            return self.end(Ok(chunks.finish()));
        }
        self.chunks = Some(chunks);
        Ok(())
    }

    /// Fails the launch with `error`, unless the stream has ended.
    pub fn fail(mut self, error: Error) {
        let _ = self.end(Err(error));
    }

    fn check_chunk(&self, bytes: usize) -> Result<()> {
        let (shape, total, granule) = (&self.expected.shape, self.total_bytes(), self.granule_bytes());
        let fault = match self.current_bytes {
            _ if self.delivery.is_none() => format!("follows the end of the stream of {shape}"),
            current if bytes > total - current => format!("overruns {shape}, which has {current} of its {total}"),
            _ if !bytes.is_multiple_of(granule) => format!("is not a multiple of {granule}, the granule of {shape}"),
            _ => return Ok(()),
        };
        Err(Error::invalid_argument(format!("a chunk of {bytes} bytes {fault}")))
    }

    /// Only the first outcome reaches the program. Gives back the error, if it is one.
    fn end(&mut self, outcome: Result<HostArray>) -> Result<()> {
        let status = outcome.as_ref().map(drop).map_err(Clone::clone);
        if let Some(delivery) = self.delivery.take() {
            let waker =
                std::mem::replace(&mut *lock(&delivery), Delivery { outcome: Some(outcome), waker: None }).waker;
            waker.into_iter().for_each(Waker::wake);
        }
        status
    }
}

impl Drop for CopyToDeviceStream {
    fn drop(&mut self) {
        if self.delivery.is_none() {
            return;
        }
        let _ = self.end(match (self.current_bytes, self.total_bytes()) {
            (_, 0) => Blank::new(&self.expected.shape).map(Blank::finish),
            (current, total) => Err(Error::invalid_argument(format!(
                "the stream of {} was dropped unfinished, with {current} of its {total} bytes",
                self.expected.shape
            ))),
        });
    }
}

impl fmt::Debug for CopyToDeviceStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CopyToDeviceStream({} bytes of {})", self.current_bytes, self.expected.shape)
    }
}
