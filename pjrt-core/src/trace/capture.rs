//! A trace in memory of all clients in the process, which can start and stop while they run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Span;
use crate::{Error, Result};

/// Bounds the memory of a capture that is left running.
const MOST_SPANS: usize = 1_000_000;

/// Whether `CURRENT` holds a capture. Every launch reads this, so it takes no lock.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static CURRENT: Mutex<Option<Captured>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<Captured>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records the [spans](Span) of every client that [`create_client`](crate::backend::create_client) has made in this
/// process, until it is stopped or dropped.
#[derive(Debug)]
pub struct Capture(());

/// What a [`Capture`] has recorded.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Captured {
    /// The first million spans, in the order of their ends.
    pub spans: Vec<Span>,
    /// How many came after those.
    pub dropped: u64,
}

impl Capture {
    /// Gives FAILED_PRECONDITION while another capture runs.
    pub fn start() -> Result<Self> {
        let mut current = current();
        if current.is_some() {
            return Err(Error::failed_precondition("another capture is running"));
        }
        *current = Some(Captured::default());
        IS_RUNNING.store(true, Ordering::Relaxed);
        Ok(Self(()))
    }

    /// Gives the spans that have ended by now.
    pub fn stop(self) -> Captured {
        current().as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let mut current = current();
        IS_RUNNING.store(false, Ordering::Relaxed);
        *current = None;
    }
}

pub(super) fn is_running() -> bool {
    IS_RUNNING.load(Ordering::Relaxed)
}

pub(super) fn add(span: Span) {
    if let Some(captured) = &mut *current() {
        if captured.spans.len() < MOST_SPANS {
            captured.spans.push(span);
        } else {
            captured.dropped += 1;
        }
    }
}
