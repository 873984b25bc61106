//! Which thread runs a launch whose inputs are ready.
//!
//! A thread switch costs more than a short launch does, so short launches run on the calling thread. But nothing can
//! take a launch off that thread again, so one whose length depends on its data only gets a [`trial`] there, if it was
//! short before. Failing that, the caller waits for its worker for a moment, and both spin rather than sleep.

use std::time::{Duration, Instant};

use crossbeam::utils::Backoff;

use super::executable::RuntimeExecutable;
use super::trial;
use super::work::Thread;
use super::workers::LONGEST_SPIN;
use crate::backend::RunTime;
use crate::event::Stage;
use crate::{Event, ExecutionMode};

/// A program whose estimate is below this cannot hold its caller up noticeably, whichever branches it takes. The
/// estimate assumes vectors, so a loop of dependent scalar ops can take fifty times as long.
const HARMLESS_TIME: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// On the calling thread.
    Inline,
    /// Tried on the calling thread, and otherwise awaited.
    Tried,
    /// On a worker, for which the caller waits briefly.
    Awaited,
    /// On a worker. Its length is known, so the calling thread could run it if there were a reason to.
    Offloaded,
    /// On a worker.
    Detached,
}

impl Schedule {
    pub fn choose(executable: &RuntimeExecutable, devices: usize, mode: ExecutionMode) -> Self {
        let RuntimeExecutable { runtime, compiled, .. } = executable;
        let info = &compiled.info;
        let has_transfers = info.has_transfers();
        if info.may_block || info.communicates || (has_transfers && devices > 1) {
            return Self::Detached;
        }
        match mode {
            ExecutionMode::Synchronous => return Self::Inline,
            ExecutionMode::Asynchronous => return Self::Detached,
            ExecutionMode::Automatic if has_transfers && !runtime.inlines_transfers => return Self::Detached,
            ExecutionMode::Automatic => {}
        }
        // Measured times say nothing about another branch, and those of transfers include the host's.
        let is_predictable = match info.run_time {
            _ if !info.custom_calls.is_empty() => false,
            RunTime::Unknown => false,
            RunTime::Fixed if !has_transfers => true,
            RunTime::Fixed | RunTime::AtMostCost => compiled.estimated_time < HARMLESS_TIME,
        };
        let is_short = compiled.expected_time() < runtime.inline_limit;
        let can_restart =
            info.is_restartable && devices == 1 && compiled.memory_stats.alias_bytes <= trial::MOST_SAVED_BYTES;
        match is_predictable {
            true if is_short || has_transfers => Self::Inline,
            true => Self::Offloaded,
            false if is_short && can_restart && compiled.trial_pause.is_over() => Self::Tried,
            false if is_short => Self::Awaited,
            false => Self::Detached,
        }
    }

    pub fn thread(self) -> Thread {
        if self == Self::Inline { Thread::Caller } else { Thread::Worker }
    }
}

/// Gives launches that should be shorter than `inline_limit` that long to run, and as long again to get a thread.
pub fn wait_briefly<'a>(launches: impl Iterator<Item = &'a Event>, inline_limit: Duration) {
    let start = Instant::now();
    let patience = inline_limit.saturating_mul(2);
    let backoff = Backoff::new();
    for launch in launches {
        while !launch.has_reached(Stage::Sequenced) && start.elapsed() < patience.min(2 * LONGEST_SPIN) {
            backoff.snooze();
        }
        launch.block_until(Stage::Sequenced, start.checked_add(patience));
    }
}
