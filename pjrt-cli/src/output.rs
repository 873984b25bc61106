//! Reports, as text or as JSON.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pjrt_core::{Error, ErrorCode, Result};

#[derive(clap::Args)]
pub(crate) struct Output {
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints whichever form was asked for.
    pub fn report(&self, text: impl Display, json: serde_json::Value) -> Result<()> {
        if self.json { print(format_args!("{json:#}")) } else { print(text) }
    }
}

/// Prints a line. If the reader has gone, as `head` does, the command still finishes and gives its true status.
pub(crate) fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorCode::DataLoss, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line to standard error, if that is possible.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A bar on standard error, shown only if that is a terminal.
pub(crate) fn progress(length: u64, hidden: bool) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}").expect("the template is valid");
    if hidden { ProgressBar::hidden() } else { ProgressBar::new(length).with_style(style) }
}

pub(crate) fn bytes(count: usize) -> String {
    indicatif::BinaryBytes(count as u64).to_string()
}

pub(crate) fn duration(time: Duration) -> String {
    format!("{time:.2?}")
}
