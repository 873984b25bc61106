//! Counting the backend's calls, and choosing those that fail.

use std::ops::Range;

use pjrt_core::{Error, Event, Result};

/// In the message of every injected error.
pub const INJECTED: &str = "injected fault";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Allocate,
    Copy,
    Launch,
}

/// How a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It returns an error.
    Returned,
    /// It is accepted, and its event fails. An allocation has no event, and returns the error.
    Resolved,
    /// It panics.
    Panics,
}

impl Failure {
    pub const ALL: [Self; 3] = [Self::Returned, Self::Resolved, Self::Panics];

    /// What a copy or launch does instead of its work.
    pub fn strike(self) -> Result<Event> {
        match self {
            Self::Returned => Err(Error::internal(INJECTED)),
            Self::Resolved => Ok(Event::failed(Error::internal(INJECTED))),
            // Unlike `panic!`, this prints nothing.
            Self::Panics => std::panic::resume_unwind(Box::new(INJECTED)),
        }
    }
}

#[derive(Default)]
pub struct Faults {
    counts: [usize; 3],
    plan: Option<(Call, Range<usize>, Failure)>,
    has_struck: bool,
}

impl Faults {
    pub fn count(&self, call: Call) -> usize {
        self.counts[call as usize]
    }

    pub fn plan(&mut self, call: Call, skipped: usize, times: usize, failure: Failure) {
        let first = self.count(call) + skipped;
        self.plan = Some((call, first..first.saturating_add(times), failure));
    }

    pub fn cancel(&mut self) -> bool {
        self.plan = None;
        std::mem::take(&mut self.has_struck)
    }

    /// Counts a call, and says how it is to fail.
    pub fn next(&mut self, call: Call) -> Option<Failure> {
        let number = self.count(call);
        self.counts[call as usize] += 1;
        let (_, _, failure) = self.plan.as_ref().filter(|(kind, range, _)| *kind == call && range.contains(&number))?;
        self.has_struck = true;
        Some(*failure)
    }
}
