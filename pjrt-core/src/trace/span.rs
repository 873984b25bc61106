//! What a trace records, and the thread that it happened on.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::Attribute;

/// What a span is called, and its details.
#[derive(Debug)]
#[non_exhaustive]
pub struct Label {
    /// `compile`, `transfer`, `launch` or `kernel`.
    pub category: &'static str,
    /// Such as `upload`, or a program's name.
    pub name: String,
    /// Such as the `bytes` of a transfer, or the `sources` of a kernel.
    pub details: Vec<(&'static str, Attribute)>,
}

impl Label {
    pub(crate) fn new(category: &'static str, name: impl Into<String>) -> Self {
        Self { category, name: name.into(), details: Vec::new() }
    }

    pub(crate) fn transfer(name: &str, bytes: usize) -> Self {
        Self::new("transfer", name).with_count("bytes", bytes as u64)
    }

    pub(crate) fn with_count(mut self, key: &'static str, count: u64) -> Self {
        self.details.push((key, Attribute::Int(count.try_into().unwrap_or(i64::MAX))));
        self
    }

    /// An empty text is left out.
    pub(crate) fn with_text(mut self, key: &'static str, text: &str) -> Self {
        if !text.is_empty() {
            self.details.push((key, Attribute::String(text.to_owned())));
        }
        self
    }
}

/// A thread that has recorded a span.
#[derive(Debug)]
#[non_exhaustive]
pub struct TracedThread {
    /// From 1, and unique in the process.
    pub number: u64,
    /// `caller` if it has none.
    pub name: String,
}

impl TracedThread {
    pub(super) fn current() -> Arc<Self> {
        thread_local!(static CURRENT: Arc<TracedThread> = TracedThread::new());
        // A thread may still transfer while its locals are being destroyed.
        CURRENT.try_with(Arc::clone).unwrap_or_else(|_| Self::new())
    }

    fn new() -> Arc<Self> {
        let name = std::thread::current().name().unwrap_or("caller").to_owned();
        Arc::new(Self { number: next_number(), name })
    }
}

/// One compile, transfer, launch or run of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// All runs of one kernel share theirs.
    pub label: Arc<Label>,
    /// `None` for the time from a hand-over to a device until the device ends that work. Such spans may overlap.
    pub thread: Option<Arc<TracedThread>>,
    /// Its start and end.
    pub time: Range<Instant>,
}

pub(super) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
