//! `cargo xtask gpu-bundle`: a folder that checks and times the CUDA backend on a machine with no Rust and no network.

use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::{env, fs};

use crate::Result;
use crate::process::{self, cargo};
use crate::python::python;
use crate::stand_in::{BUILD, StandIn};

const LIMIT_BYTES: u64 = 50 << 20;
const PLUGIN: &str = "libpjrt_plugin.so";
/// The self-checking parts of StableHLO's test data, and their licence.
const TEST_DATA: [&str; 4] = ["testdata", "tests/interpret", "tests/math", "LICENSE"];
/// CI takes one in this many op tests and random programs, since each costs two compilers a tenth of a second.
const SAMPLE: &str = "12";
/// The workloads whose counts CI checks. The stand-in takes long to warm the larger ones up.
const COUNTED: [&str; 5] = ["norm_gelu_softmax", "nbody_forces", "random_normal", "pendulum_ode", "lstm_scan"];

pub fn run(arguments: &[String]) -> Result<ExitCode> {
    let is_debug = arguments == ["--debug"];
    if !is_debug && !arguments.is_empty() {
        eprintln!("usage: cargo xtask gpu-bundle [--debug]");
        return Ok(ExitCode::from(2));
    }
    let folder = make(is_debug)?;
    println!("Copy {} to the GPU machine, and run `python3 run.py` in it.", folder.display());
    Ok(ExitCode::SUCCESS)
}

/// The test step: the bundle's own script on the stand-in, and then the limits of a warm launch and of the plans.
pub fn test() -> Result {
    let (stand_in, folder) = (StandIn::prepare()?, make(true)?);
    let (mut script, mut counts) = (python()?, python()?);
    script.arg(folder.join("run.py")).args(["--seconds", "3000", "--every", SAMPLE, "--report"]);
    let checked = process::run(stand_in.apply(script.arg(process::target().join("cuda/report.txt")))?);
    let counted = process::run(stand_in.apply(counts.arg("benchmarks/cuda_counts.py").args(COUNTED))?);
    checked.and(counted).and(process::run(stand_in.apply(python()?.arg("benchmarks/cuda_plans.py"))?))
}

fn make(is_debug: bool) -> Result<PathBuf> {
    let (root, folder) = (process::root(), process::target().join("gpu-bundle"));
    let built = process::target().join(if is_debug { "debug" } else { "release" });
    let tests = build(is_debug)?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    copy(&root.join("pjrt-cuda/bundle"), &folder)?;
    copy(&root.join("benchmarks"), &folder.join("benchmarks"))?;
    copy(&root.join("pjrt-plugin/python/jax_plugins"), &folder.join("jax_plugins"))?;
    let stripped = process::target().join("gpu-bundle-programs");
    fs::create_dir_all(&stripped)?;
    let programs = [(built.join("pjrt"), "pjrt"), (tests, "cuda-tests"), (built.join(PLUGIN), PLUGIN)];
    for (binary, name) in &programs {
        process::run(process::command("strip").arg(binary).arg("-o").arg(stripped.join(name)))?;
    }
    let mut tar = process::command("tar");
    tar.args(["--use-compress-program", if is_debug { "gzip -1" } else { "gzip" }, "-cf"])
        .arg(folder.join("programs.tar.gz"));
    process::run(tar.arg("-C").arg(&stripped).args(programs.map(|(_, name)| name)))?;

    let data = root.join(env::var_os("PJRT_STABLEHLO_TESTS").ok_or("run this as `cargo xtask`")?);
    if data.is_dir() {
        let parts = TEST_DATA.iter().filter(|part| data.join(part).exists());
        process::run(
            process::command("tar").arg("-czhf").arg(folder.join("stablehlo.tar.gz")).arg("-C").arg(&data).args(parts),
        )?;
    } else if env::var_os("PJRT_REQUIRE_TEST_DATA").is_some_and(|value| value == "1") {
        return Err(format!("StableHLO's test data is not in {}", data.display()).into());
    }
    let bytes = size(&folder)?;
    eprintln!("the bundle has {:.1} MiB", bytes as f64 / f64::from(1 << 20));
    // Debug binaries are larger, and are not for carrying.
    if is_debug || bytes < LIMIT_BYTES { Ok(folder) } else { Err("the bundle must stay under 50 MiB".into()) }
}

/// Gives the test program, whose name only Cargo knows.
fn build(is_debug: bool) -> Result<PathBuf> {
    let mut cargo = cargo(BUILD);
    cargo.args((!is_debug).then_some("--release")).arg("--message-format=json-render-diagnostics");
    let output = cargo.stderr(Stdio::inherit()).output()?;
    let text = String::from_utf8(output.stdout)?;
    let mut programs = text.split(r#""executable":""#).skip(1).filter_map(|rest| rest.split('"').next());
    let tests = programs.find(|program| program.contains("/deps/cuda-")).filter(|_| output.status.success());
    Ok(tests.ok_or("the build failed")?.into())
}

/// Leaves out what Python and an editable install have put there.
fn copy(from: &Path, to: &Path) -> Result {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        return Ok(fs::write(to, fs::read(from)?)?);
    }
    for entry in from.read_dir()? {
        let entry = entry?;
        if entry.file_name() != "__pycache__" && !entry.file_type()?.is_symlink() {
            copy(&entry.path(), &to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() { path.read_dir()?.map(|entry| size(&entry?.path())).sum() } else { Ok(path.metadata()?.len()) }
}
