//! Errors that know where in the program they arose.

use pjrt_core::Error;

use crate::ir::Location;

/// An INVALID_ARGUMENT error from a format string.
macro_rules! invalid {
    ($($message:tt)*) => { pjrt_core::Error::invalid_argument(format!($($message)*)) };
}

/// Returns an INVALID_ARGUMENT error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::fault::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid};

/// The result of a step that can say where it failed.
pub(crate) type Located<T> = Result<T, Box<Fault>>;

#[derive(Debug)]
pub(crate) struct Fault {
    pub error: Error,
    pub location: Location,
}

/// The bytes of a long source line that are shown on each side of the caret.
const EXCERPT_REACH: usize = 100;

impl Fault {
    pub fn new(error: Error, location: &Location) -> Box<Self> {
        Box::new(Self { error, location: location.clone() })
    }

    /// The error, with its place before the message.
    pub fn into_error(self) -> Error {
        self.error.context(self.location)
    }

    /// The error with its place, followed by that line of `source` and a caret under the column.
    pub fn with_excerpt(self, source: &[u8]) -> Error {
        let index = (self.location.line as usize).checked_sub(1);
        let Some(line) = index.and_then(|index| source.split(|&byte| byte == b'\n').nth(index)) else {
            return self.into_error();
        };
        let line = line.trim_ascii_end();
        let caret = (self.location.column as usize).saturating_sub(1).min(line.len());
        let (start, end) = (caret.saturating_sub(EXCERPT_REACH), line.len().min(caret + EXCERPT_REACH));
        let before = format!("{}{}", if start > 0 { "..." } else { "" }, printable(&line[start..caret]));
        let after = format!("{}{}", printable(&line[caret..end]), if end < line.len() { "..." } else { "" });
        let indent = " ".repeat(before.chars().count());
        Error::new(self.error.code(), format!("{}: {}\n{before}{after}\n{indent}^", self.location, self.error))
    }
}

fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
