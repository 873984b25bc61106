//! The subcommands, one to a file.

mod bench;
mod check;
mod conformance;
mod devices;
mod explain;
mod fuzz;
mod print;
mod run;
mod verify;

use pjrt_core::Result;

use crate::{Context, Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Devices(devices::Devices),
    Run(run::Run),
    Bench(bench::Bench),
    Explain(explain::Explain),
    Print(print::Print),
    Check(check::Check),
    Fuzz(fuzz::Fuzz),
    Verify(verify::Verify),
    Conformance(conformance::Conformance),
}

impl Command {
    pub fn run(&self, context: &Context) -> Result<Status> {
        match self {
            Self::Devices(command) => command.run(context),
            Self::Run(command) => command.run(context),
            Self::Bench(command) => command.run(context),
            Self::Explain(command) => command.run(context),
            Self::Print(command) => command.run(context),
            Self::Check(command) => command.run(context),
            Self::Fuzz(command) => command.run(context),
            Self::Verify(command) => command.run(context),
            Self::Conformance(command) => command.run(context),
        }
    }
}
