//! A copy of the `downstream` crate outside the workspace, with git dependencies on this repository's last commit.

use std::fs;
use std::process::ExitCode;

use crate::Result;
use crate::process::{self, cargo};

const SOURCES: [&str; 3] = ["src/main.rs", "tests/conformance.rs", "tests/program.rs"];

/// `cargo xtask downstream`: builds the copy from nothing, and runs its program and the conformance suite.
pub fn run(filters: &[String]) -> Result<ExitCode> {
    run_outside("test --test program --test conformance --", filters).map(|()| ExitCode::SUCCESS)
}

/// The cheap form, since the workspace's tests run the same program.
pub fn resolve() -> Result {
    run_outside("tree --depth 1", &[])
}

fn run_outside(arguments: &str, more: &[String]) -> Result {
    let (root, original) = (process::root(), process::root().join("xtask/downstream"));
    let head = process::command("git").args(["rev-parse", "HEAD"]).output()?;
    if !head.status.success() {
        return Err(format!("{} is not a git repository with a commit", root.display()).into());
    }
    let (url, commit) = (format!("file://{}", root.display()), String::from_utf8(head.stdout)?);
    let from_git = format!(" = {{ git = {url:?}, rev = {:?} }}", commit.trim());
    let manifest = fs::read_to_string(original.join("Cargo.toml"))?.replace(".workspace = true", &from_git);

    let folder = std::env::temp_dir().join(format!("pjrt-downstream-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let copy_and_run = || -> Result {
        for source in SOURCES {
            let copy = folder.join(source);
            fs::create_dir_all(copy.parent().expect("a file is in a folder"))?;
            fs::copy(original.join(source), copy)?;
        }
        fs::write(folder.join("Cargo.toml"), manifest + "\n[workspace]\n\n[profile.dev]\ndebug = false\n")?;
        // The versions that the workspace is tested with.
        fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
        let target = process::target().join("downstream");
        process::run(cargo(arguments).args(more).current_dir(&folder).env("CARGO_TARGET_DIR", target))
    };
    let outcome = copy_and_run();
    fs::remove_dir_all(&folder)?;
    outcome
}
