//! Telling a running launch to end early.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Launch;
use crate::{Error, Result};

/// The request that a launch stop, with its cause.
#[derive(Debug, Default)]
pub(crate) struct Stop {
    is_requested: AtomicBool,
    cause: OnceLock<Error>,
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
