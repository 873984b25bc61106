//! The check that `pjrt run` gives JAX's results for what JAX exports.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::plugin::{OLDEST_JAX, packages};
use crate::python::python;
use crate::stand_in::StandIn;
use crate::{Result, process};

/// JAX needs the first to serialise an export.
const FILE_FORMATS: &str = "flatbuffers==26.12.11 safetensors==0.8.0";
const TESTS: &str = "pjrt-rust/tests/python";

pub fn test() -> Result {
    let stand_in = StandIn::prepare()?;
    let formats = packages("file-formats", FILE_FORMATS)?;
    let oldest_jax = packages("oldest-jax", OLDEST_JAX)?;
    let pytest = |paths: &[&PathBuf], backend: &str, selection: &str| -> Result<Command> {
        let mut pytest = python()?;
        pytest.args(["-m", "pytest", "--quiet", "-rs", "-p", "no:cacheprovider", TESTS, "-k", selection]);
        pytest.env("PYTHONPATH", env::join_paths(paths)?).env("JAX_PLATFORMS", "cpu").env("PJRT_TEST_BACKEND", backend);
        stand_in.apply(&mut pytest)?;
        Ok(pytest)
    };
    let mut newest = pytest(&[&formats], "cpu", "")?;
    let mut oldest = pytest(&[&oldest_jax, &formats], "cpu", "")?;
    // The stand-in compiles every kernel for the host, which takes seconds, so it gets only a few programs.
    let mut cuda = pytest(&[&formats], "cuda", "three_sizes or several_platforms")?;
    let outcomes = [&mut newest, &mut oldest, &mut cuda].map(process::run);
    outcomes.into_iter().collect()
}
