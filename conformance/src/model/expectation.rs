//! The model: what each buffer must come to hold, and what must become of each future and callback.

use pjrt_core::{Error, ErrorCode, Event, ExternalReference, MemorySpace, Result};

use super::scenario::Ending;
use crate::kit::{Calls, Foreign, Reading, Source, holds_on_host, integers, outcome, poison, same, values};
use crate::{Verdict, ensure};

/// A set of gates, by the bit of the step that made each.
pub type Gates = u128;

/// What a buffer or event must come to.
#[derive(Clone)]
pub struct Value {
    /// Meaningless if there is any cause of poison.
    pub contents: Vec<i32>,
    /// It must have one of these errors, if there are any.
    pub causes: Vec<Error>,
    /// Whether it comes from a launch that may be stopped.
    pub may_be_cancelled: bool,
    /// It cannot succeed before these gates have ended.
    pub needs: Gates,
    /// It must resolve once these have. They include the gates of readers that a donation may wait for.
    pub may_need: Gates,
}

impl Value {
    pub fn of(seed: i32) -> Self {
        Self { contents: values(seed), causes: Vec::new(), may_be_cancelled: false, needs: 0, may_need: 0 }
    }

    /// The same, once a gate has ended.
    pub fn behind(&self, gate: Gates, ending: Ending) -> Self {
        let cause = match ending {
            Ending::Succeeds => None,
            Ending::Fails => Some(poison("gate's")),
            Ending::IsDropped => Some(Error::internal("")),
        };
        self.after(&Self { causes: cause.into_iter().collect(), needs: gate, may_need: gate, ..Self::of(0) })
    }

    /// The same contents, from work that depends on `other` too.
    pub fn after(&self, other: &Self) -> Self {
        let mut causes = self.causes.clone();
        causes.extend(other.causes.iter().filter(|cause| !self.causes.contains(cause)).cloned());
        let (needs, may_need) = (self.needs | other.needs, self.may_need | other.may_need);
        let may_be_cancelled = self.may_be_cancelled || other.may_be_cancelled;
        Self { contents: self.contents.clone(), causes, may_be_cancelled, needs, may_need }
    }

    /// Checks an outcome, and passes a success on. With faults about, any work may have failed.
    fn judge<T>(&self, seen: Result<T>, has_faults: bool) -> Verdict<Option<T>> {
        let error = match seen {
            Ok(success) => {
                ensure!(self.causes.is_empty(), "lost poison: work succeeded, but should give {:?}", self.causes);
                return Ok(Some(success));
            }
            Err(error) => error,
        };
        let explains = |cause: &Error| cause.code() == error.code() && error.message().contains(cause.message());
        let is_explained = self.causes.iter().any(explains)
            || (self.may_be_cancelled
                && (explains(&poison("cancelling")) || error.code() == ErrorCode::DeadlineExceeded))
            || (has_faults && could_be_injected(&error));
        ensure!(is_explained, "work failed with {error:?}, but its causes of poison are {:?}", self.causes);
        Ok(None)
    }
}

pub fn could_be_injected(error: &Error) -> bool {
    matches!(error.code(), ErrorCode::Internal | ErrorCode::ResourceExhausted)
}

/// Something of the caller's that resolves.
pub struct Awaited {
    pub value: Value,
    pub kind: AwaitedKind,
}

pub enum AwaitedKind {
    Event(Event),
    Download(Reading),
    Reference { reference: ExternalReference, memory: MemorySpace, ready: Event },
}

impl Awaited {
    pub fn event(&self) -> &Event {
        match &self.kind {
            AwaitedKind::Event(event) | AwaitedKind::Reference { ready: event, .. } => event,
            AwaitedKind::Download(reading) => &reading.event,
        }
    }

    pub fn check_not_early(&self, closed: Gates) -> Verdict {
        let is_early = self.value.needs & closed != 0 && self.event().outcome() == Some(Ok(()));
        ensure!(!is_early, "work succeeded before the gates that it depends on had ended");
        Ok(())
    }

    pub fn finish(self, has_faults: bool) -> Verdict {
        let Self { value, kind } = self;
        match kind {
            AwaitedKind::Event(event) => value.judge(outcome(&event)?, has_faults).map(drop),
            AwaitedKind::Download(reading) => match value.judge(reading.finish()?, has_faults)? {
                Some(bytes) => same(&integers(&bytes), &value.contents, "a download"),
                None => Ok(()),
            },
            AwaitedKind::Reference { reference, memory, ready } => match value.judge(outcome(&ready)?, has_faults)? {
                Some(()) => holds_on_host(&reference, &memory, &value.contents),
                None => Ok(()),
            },
        }
    }
}

/// What must hold once every handle is dropped.
pub enum Debt {
    CalledOnce(Calls),
    NeverCalled(Calls),
    UnchangedSource(Source, i32),
    UnchangedForeign(Foreign, i32),
}

impl Debt {
    pub fn check(&self) -> Verdict {
        match self {
            Self::CalledOnce(calls) => calls.once(),
            Self::NeverCalled(calls) => calls.none("though its call returned an error"),
            Self::UnchangedSource(source, seed) => same(&source.contents(), &values(*seed), "a read-only source"),
            Self::UnchangedForeign(foreign, seed) => foreign.holds(&values(*seed)),
        }
    }
}
