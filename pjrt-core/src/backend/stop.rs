//! Telling a launch to end early.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, Weak};

use smallvec::SmallVec;

use super::{HostLink, Launch};
use crate::event::Announcement;
use crate::{Error, Event, Result};

/// What stops one launch on all of its devices. A launch that nothing can stop has none.
#[derive(Debug)]
pub(crate) struct Stop {
    is_requested: AtomicBool,
    cause: OnceLock<Error>,
    /// The id of each device, and the event of its results. Waits for inputs and for peers end when that event fails.
    results: SmallVec<[(usize, Event); 1]>,
    link: Weak<HostLink>,
}

impl Stop {
    pub fn new(results: SmallVec<[(usize, Event); 1]>, link: Weak<HostLink>) -> Self {
        Self { is_requested: AtomicBool::new(false), cause: OnceLock::new(), results, link }
    }

    pub fn devices(&self) -> impl ExactSizeIterator<Item = usize> {
        self.results.iter().map(|(device, _)| *device)
    }

    /// Whether every device's results have an outcome.
    pub fn is_settled(&self) -> bool {
        self.results.iter().all(|(_, results)| results.is_ready())
    }

    /// Fails the unfinished results, and tells the devices to stop. Only the first cause counts.
    ///
    /// Gives the users' callbacks of each device whose results it has failed.
    pub fn request(&self, cause: Error) -> Vec<Announcement> {
        let cause = self.cause.get_or_init(|| cause);
        // The results come first, so that no device can stop and fail them before we do.
        let failed: Vec<_> = self.results.iter().filter_map(|(_, event)| event.settle(Err(cause.clone()))).collect();
        self.is_requested.store(true, Ordering::Release);
        if !failed.is_empty()
            && let Some(link) = self.link.upgrade()
        {
            link.stop(cause);
        }
        failed
    }
}

impl Launch {
    /// Becomes true when the launch is to stop, and stays so. Then [`check_stop`](Self::check_stop) gives the cause.
    ///
    /// It is one byte at a fixed address, so generated code can poll it with a plain load.
    pub fn stop_flag(&self) -> &AtomicBool {
        static NEVER: AtomicBool = AtomicBool::new(false);
        self.stop.as_ref().map_or(&NEVER, |stop| &stop.is_requested)
    }

    /// Fails if the launch is to stop. Call it between steps and loop iterations, and end the launch with its error.
    ///
    /// The results may then be left unwritten. A backend that never asks runs each launch to its end.
    #[inline]
    pub fn check_stop(&self) -> Result<()> {
        match &self.stop {
            Some(stop) if stop.is_requested.load(Ordering::Acquire) => stop.cause.get().cloned().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }
}
