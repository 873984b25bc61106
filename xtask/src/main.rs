//! The project's own chores, run as `cargo xtask`.

mod downstream;
mod exports;
mod gpu_bundle;
mod imports;
mod libraries;
mod plugin;
mod process;
mod python;
mod stand_in;
mod test;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Takes the arguments after its name.
type Task = fn(&[String]) -> Result<ExitCode>;

/// Name, usage and implementation.
const TASKS: &[(&str, &str, Task)] = &[
    ("test", "[STEP...]  run every check, or only the named ones", test::run),
    ("downstream", "[FILTER...]  build and run an outside crate that depends on the last commit", downstream::run),
    ("libraries", "[JOB...]  run the ecosystem's libraries on our plugin and on XLA:CPU", libraries::run),
    ("imports", "[CRATE...]  list the files of a crate that import each other in a circle", imports::run),
    ("python", "ARGUMENT...  run the Python that has the pinned tools", python::run),
    ("gpu-bundle", "[--debug]  gather what checks and times the CUDA backend on a GPU", gpu_bundle::run),
    ("with-stand-in", "COMMAND...  run a command on the stand-in for CUDA, with `pjrt` on its path", stand_in::run),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((_, _, task)) = TASKS.iter().find(|(name, ..)| arguments.first().is_some_and(|first| first == name))
    else {
        eprintln!("usage:");
        TASKS.iter().for_each(|(name, usage, _)| eprintln!("  cargo xtask {name} {usage}"));
        return ExitCode::from(2);
    };
    task(&arguments[1..]).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
