//! The jobs of the ecosystem's libraries, on an optimised build of the plugin and on XLA:CPU.

use std::process::{Command, ExitCode};

use crate::Result;
use crate::process::{self, cargo};
use crate::python::python;

/// `cargo xtask libraries`.
pub fn run(arguments: &[String]) -> Result<ExitCode> {
    process::exit_code(runner()?.args(arguments))
}

pub fn test() -> Result {
    process::run(&mut runner()?)
}

fn runner() -> Result<Command> {
    process::run(&mut cargo("build --locked --release --package pjrt-plugin"))?;
    let mut runner = python()?;
    runner.arg("benchmarks/libraries/main.py");
    runner.arg("--library").arg(process::target().join("release/libpjrt_plugin.so"));
    runner.arg("--environments").arg(process::target().join("libraries"));
    Ok(runner)
}
