//! The `pjrt` command.

mod backend;
mod callbacks;
mod commands;
mod input;
mod output;
mod profile;
mod program;

use std::process::ExitCode;

use clap::Parser;
use pjrt_core::{Error, ErrorCode};

use self::backend::BackendOptions;
use self::commands::Command;
use self::output::Output;

/// Runs, times, explains and checks StableHLO programs.
#[derive(Parser)]
#[command(name = "pjrt", bin_name = "pjrt", version, after_help = Status::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

// What every command is given.
#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Context {
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Success = 0,
    Failed = 1,
    Invalid = 2,
    Unsupported = 3,
}

impl Status {
    const HELP: &str = "Exit status: 0 success; 1 a check or the run failed; 2 bad usage or invalid input; \
                        3 valid but unsupported, or no such device.";

    fn of(error: &Error) -> Self {
        match error.code() {
            ErrorCode::InvalidArgument => Self::Invalid,
            ErrorCode::Unimplemented | ErrorCode::NotFound | ErrorCode::Unavailable => Self::Unsupported,
            _ => Self::Failed,
        }
    }
}

fn main() -> ExitCode {
    ExitCode::from(run() as u8)
}

fn run() -> Status {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            // There is nowhere left to report a failure to print.
            let _ = usage.print();
            return if usage.use_stderr() { Status::Invalid } else { Status::Success };
        }
    };
    cli.command.run(&cli.context).unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        Status::of(&error)
    })
}
