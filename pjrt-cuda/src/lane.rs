//! A stream, and the thread that reports the end of its work.
//!
//! That thread waits on events. A host function on the stream would be skipped after a fault, and leave its promise
//! pending for ever.

use std::sync::Arc;

use pjrt_core::backend::Fence;
use pjrt_core::{Error, Event, Result};

use crate::driver::{Bound, Mark, Stream, StreamRef};
use crate::staging::Staging;
use crate::worker::Worker;

pub(crate) struct Lane {
    worker: Worker,
    stream: Arc<Stream>,
    pub staging: Arc<Staging>,
}

impl Lane {
    pub fn new(bound: &Bound, name: &str) -> Result<Self> {
        Ok(Self { worker: Worker::start(name)?, stream: Arc::new(Stream::new(bound)?), staging: Arc::default() })
    }

    /// Puts work on the stream behind `after`. Other work can be ordered behind the event at once.
    pub fn submit(&self, after: &[Fence], enqueue: impl FnOnce(StreamRef) -> Result<()>) -> Result<Event> {
        let mark = behind(&self.stream, after, |stream| enqueue(stream).and_then(|()| stream.mark()))?;
        Ok(report(&self.worker, mark))
    }

    /// Puts work on the stream behind what is now on `other`. Unless it fails, the caller must see to its end.
    pub fn beside(&self, other: StreamRef, enqueue: impl FnOnce(StreamRef) -> Result<()>) -> Result<()> {
        behind(&self.stream, &[Fence::new(Arc::new(other.mark()?))], enqueue)
    }

    /// Does work that ends with the host's part on the lane's thread. It must leave nothing running.
    pub fn submit_on_host(
        &self,
        after: &[Fence],
        work: impl FnOnce(StreamRef) -> Result<()> + Send + 'static,
    ) -> Event {
        let ((promise, event), stream, after) = (Event::pending(), self.stream.clone(), after.to_vec());
        self.worker.post(move || promise.resolve(behind(&stream, &after, work)));
        event
    }
}

/// An event that is sequenced at `mark`, and that `worker` resolves.
pub(crate) fn report(worker: &Worker, mark: Mark) -> Event {
    let ((promise, event), mark) = (Event::pending(), Arc::new(mark));
    promise.sequence(Fence::new(mark.clone()));
    worker.post(move || promise.resolve(mark.wait().map_err(|error| error.context("the GPU failed"))));
    event
}

pub(crate) fn follow(stream: StreamRef, after: &[Fence]) -> Result<()> {
    after.iter().try_for_each(|fence| {
        stream.follow(fence.downcast_ref().ok_or_else(|| Error::internal("a fence of another backend reached CUDA"))?)
    })
}

/// Core frees the memory of work that fails, so whatever part of it is on the stream must end first.
fn behind<T>(stream: &Stream, after: &[Fence], enqueue: impl FnOnce(StreamRef) -> Result<T>) -> Result<T> {
    struct Drain<'a>(StreamRef<'a>);
    impl Drop for Drain<'_> {
        fn drop(&mut self) {
            let _ = self.0.drain();
        }
    }
    let bound = stream.context().bind()?;
    let stream = stream.on(&bound);
    follow(stream, after)?;
    let unless_enqueued = Drain(stream);
    enqueue(stream).inspect(|_| std::mem::forget(unless_enqueued))
}
