//! Expectations. Each waits for what must happen, up to the patience, and none depends on how long anything takes.

use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

use pjrt_core::{Buffer, Error, ErrorCode, Event, ExternalReference, MemorySpace, Outputs, Result};

use super::{Reading, integers, low_bits};
use crate::{Stop, Verdict, ensure, settings};

/// Like `ensure!`, but reports the line that called the expectation.
#[track_caller]
fn expect(condition: bool, seen: impl FnOnce() -> String) -> Verdict {
    if condition { Ok(()) } else { Err(Stop::failed(seen())) }
}

/// Polls for a condition of which the API gives no notice.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) -> Verdict {
    let started = Instant::now();
    while !condition() {
        ensure!(started.elapsed() < settings::patience(), "{what} did not happen within {:?}", settings::patience());
        std::thread::sleep((started.elapsed() / 4).min(Duration::from_millis(20)));
    }
    Ok(())
}

#[track_caller]
pub fn outcome(event: &Event) -> Verdict<Result<()>> {
    match event.wait_timeout(settings::patience()) {
        Some(outcome) => Ok(outcome),
        None => Err(Stop::failed(format_args!("an event did not resolve within {:?}", settings::patience()))),
    }
}

#[track_caller]
pub fn succeeds(event: &Event) -> Verdict {
    Ok(outcome(event)??)
}

#[track_caller]
pub fn ready(buffer: &dyn Buffer) -> Verdict {
    succeeds(&buffer.ready_event())
}

#[track_caller]
pub fn pending(event: &Event, what: &str) -> Verdict {
    expect(!event.is_ready(), || format!("{what} resolved too early, with {:?}", event.outcome()))
}

#[track_caller]
pub fn equal<T: PartialEq + Debug>(seen: T, expected: T, what: impl Display) -> Verdict {
    expect(seen == expected, || format!("{what} is {seen:?}, but should be {expected:?}"))
}

/// Compares arrays, and shows the first difference.
#[track_caller]
pub fn same<T: PartialEq + Debug>(seen: &[T], expected: &[T], what: impl Display) -> Verdict {
    equal(seen.len(), expected.len(), format_args!("the length of {what}"))?;
    match seen.iter().zip(expected).position(|(seen, expected)| seen != expected) {
        Some(at) => equal(&seen[at], &expected[at], format_args!("wrong contents: element {at} of {what}")),
        None => Ok(()),
    }
}

#[track_caller]
pub fn holds(buffer: &dyn Buffer, expected: &[i32]) -> Verdict {
    Reading::start(buffer)?.gives(expected)
}

#[track_caller]
pub fn holds_bytes(buffer: &dyn Buffer, expected: &[u8]) -> Verdict {
    same(&Reading::start(buffer)?.finish()??, expected, format_args!("the bytes of {}", buffer.shape()))
}

/// As [`holds_bytes`], whatever the spare bits of sub-byte elements are.
#[track_caller]
pub fn holds_low_bits(buffer: &dyn Buffer, expected: &[u8]) -> Verdict {
    let masked = |bytes: &[u8]| bytes.iter().map(|byte| byte & low_bits(buffer.shape().element())).collect::<Vec<_>>();
    same(&masked(&try_read(buffer)??), &masked(expected), format_args!("the bytes of {}", buffer.shape()))
}

/// Reads referenced memory whose contents are ready, if the host can.
#[track_caller]
pub fn holds_on_host(reference: &ExternalReference, memory: &MemorySpace, expected: &[i32]) -> Verdict {
    if !memory.description().host_accessible {
        return Ok(());
    }
    // SAFETY: the reference keeps the memory allocated and unchanged, and the host may read it.
    let bytes = unsafe { std::slice::from_raw_parts(reference.address().as_ptr(), reference.size()) };
    same(&integers(bytes), expected, "the referenced memory")
}

/// The error of a call that must fail with `code`.
#[track_caller]
pub fn refused<T>(result: Result<T>, code: ErrorCode, what: impl Display) -> Verdict<Error> {
    let Err(error) = result else {
        return Err(Stop::failed(format_args!("{what} succeeded, but should give {code:?}")));
    };
    ensure!(error.code() == code, "{what} gave {:?} ({error}), but should give {code:?}", error.code());
    ensure!(!error.message().is_empty(), "{what} gave an error with no message");
    Ok(error)
}

#[track_caller]
pub fn rejected<T>(result: Result<T>, what: impl Display) -> Verdict<Error> {
    refused(result, ErrorCode::InvalidArgument, what)
}

#[track_caller]
pub fn mentions(error: &Error, words: &str) -> Verdict {
    expect(error.message().contains(words), || format!("the message `{error}` does not mention `{words}`"))
}

/// Whether this is the error of rule L4.
pub fn is_about_deletion(error: &Error) -> bool {
    error.code() == ErrorCode::InvalidArgument && error.message().contains("deleted or donated")
}

/// The outcome has the code of `original`, and its message, to which context may have been added.
#[track_caller]
pub fn carries<T>(result: Result<T>, original: &Error, what: &str) -> Verdict {
    mentions(&refused(result, original.code(), what)?, original.message())
}

#[track_caller]
pub fn fails_with(event: &Event, original: &Error) -> Verdict {
    carries(outcome(event)?, original, "a poisoned event")
}

/// A download's bytes, or its error from the call or from its event.
#[track_caller]
pub fn try_read(buffer: &dyn Buffer) -> Verdict<Result<Vec<u8>>> {
    finished(Reading::start(buffer))
}

#[track_caller]
pub fn try_read_raw(buffer: &dyn Buffer, offset: usize, bytes: usize) -> Verdict<Result<Vec<u8>>> {
    finished(Reading::raw(buffer, offset, bytes))
}

/// The bytes of a buffer that a call has made, or the first error on the way to them.
#[track_caller]
pub fn read_result(made: Result<Box<dyn Buffer>>) -> Verdict<Result<Vec<u8>>> {
    finished(made.and_then(|buffer| Reading::start(&buffer)))
}

#[track_caller]
pub fn finished(started: Result<Reading>) -> Verdict<Result<Vec<u8>>> {
    match started {
        Ok(reading) => reading.finish(),
        Err(error) => Ok(Err(error)),
    }
}

/// What rule L9 allows of a use that races with a delete or a donation.
#[track_caller]
pub fn right_or_deleted(read: Result<Vec<u8>>, expected: &[i32]) -> Verdict {
    match read {
        Err(error) if is_about_deletion(&error) => Ok(()),
        read => same(&integers(&read?), expected, "the result of a racing use"),
    }
}

/// Every output and the completion event give the error.
#[track_caller]
pub fn all_poisoned(outputs: &Outputs, original: &Error) -> Verdict {
    for output in &outputs.buffers {
        poisoned(output, original)?;
    }
    fails_with(&outputs.done, original)
}

/// Both the ready event and a download give the error.
#[track_caller]
pub fn poisoned(buffer: &dyn Buffer, original: &Error) -> Verdict {
    fails_with(&buffer.ready_event(), original)?;
    carries(try_read(buffer)?, original, "the download of a poisoned buffer")
}

#[track_caller]
pub fn deleted(buffer: &dyn Buffer, what: &str) -> Verdict {
    expect(buffer.is_deleted(), || format!("{what} is not deleted"))
}

/// The handle is valid and its contents are as expected.
#[track_caller]
pub fn intact(buffer: &dyn Buffer, expected: &[i32]) -> Verdict {
    expect(!buffer.is_deleted(), || "a buffer that should have stayed valid is deleted".into())?;
    holds(buffer, expected)
}
