//! Sends a client's spans to whoever wants them: its trace file, a capture, or both.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::{Label, Span, TraceFile, TracedThread, capture};
use crate::Event;

#[derive(Clone)]
pub(crate) struct Tracer {
    file: Option<Arc<TraceFile>>,
    /// Work that began before a capture stays out of it.
    is_captured: bool,
}

impl Tracer {
    /// `None` if nobody wants the spans.
    #[inline]
    pub fn new(file: Option<&Arc<TraceFile>>) -> Option<Self> {
        let is_captured = capture::is_running();
        (file.is_some() || is_captured).then(|| Self { file: file.cloned(), is_captured })
    }

    /// Runs `call` as a span of this thread.
    pub fn span<T>(&self, label: &Arc<Label>, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = call();
        self.add_span(label, start..Instant::now());
        self.flush();
        result
    }

    /// Adds a span of this thread, which the next [`flush`](Self::flush) writes to the file.
    pub fn add_span(&self, label: &Arc<Label>, time: Range<Instant>) {
        self.add(Span { label: label.clone(), thread: Some(TracedThread::current()), time });
    }

    /// Adds a span of no thread, from now until a device ends `work`.
    pub fn add_until(self, label: Arc<Label>, work: &Event) {
        let start = Instant::now();
        work.on_ready(move |_| {
            self.add(Span { label, thread: None, time: start..Instant::now() });
            self.flush();
        });
    }

    pub fn flush(&self) {
        if let Some(file) = &self.file {
            file.flush();
        }
    }

    fn add(&self, span: Span) {
        if let Some(file) = &self.file {
            file.add(&span);
        }
        if self.is_captured {
            capture::add(span);
        }
    }
}
