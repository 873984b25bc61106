//! StableHLO's self-checking programs, with their constants passed as arguments so that nothing can be folded.

use std::env;
use std::path::{Path, PathBuf};

use libtest_mimic::{Completion, Failed, Trial};
use pjrt_core::{ErrorCode, Result};
use pjrt_differential::selfcheck;
use pjrt_stablehlo::ir::{Check, Module, OpKind};
use pjrt_stablehlo::read;

use crate::subject::{Runner, Subject};

/// Each folder, with the fewest cases that must pass in it.
const FOLDERS: [(&str, usize); 3] = [("testdata", 1825), ("tests/interpret", 452), ("tests/math", 47)];

/// What the files of `tests/interpret` use and a subject may lack, as an error names it.
const OUT_OF_SCOPE: [&str; 6] = [
    "interpreter.print",
    "interpreter.probe",
    "quantized",
    "needs several devices",
    "devices, but there are",
    "between GPUs",
];

/// Files whose expected values carry the rounding errors of one order of operations. They do not count as passed, but
/// must still be within [`ROUNDING_ULPS`], which is under 1% of an `f32`.
const ROUNDING: &str = include_str!("rounding.txt");
const ROUNDING_ULPS: u64 = 1 << 16;

/// Tests that run every `stride`th file.
pub fn tests(subject: Subject, stride: usize) -> [Trial; 3] {
    FOLDERS.map(|(folder, least)| {
        subject.test(folder, move |runner| match root()? {
            Some(root) => run_folder(runner, &root.join(folder), least, stride),
            None => Ok(Completion::ignored_with("the folder PJRT_STABLEHLO_TESTS is missing")),
        })
    })
}

/// `.cargo/config.toml` has the default.
fn root() -> Result<Option<PathBuf>, Failed> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    match env::var_os("PJRT_STABLEHLO_TESTS").map(|folder| workspace.join(folder)).unwrap_or_default() {
        root if root.is_dir() => Ok(Some(root)),
        root if env::var_os("PJRT_REQUIRE_TEST_DATA").is_some() => {
            Err(format!("PJRT_STABLEHLO_TESTS names no folder: {root:?}").into())
        }
        _ => Ok(None),
    }
}

fn run_folder(runner: &Runner, folder: &Path, least: usize, stride: usize) -> Result<Completion, Failed> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let (mut passed, mut failures) = (0, Vec::new());
    for path in files.iter().step_by(stride) {
        let name = path.file_name().unwrap().to_string_lossy();
        for (_, code) in selfcheck::split(&std::fs::read(path)?) {
            for outcome in read(&code, Some(&name)).map_or_else(|error| vec![Err(error)], |module| run(runner, &module))
            {
                let Err(error) = outcome else {
                    passed += 1;
                    continue;
                };
                let excused = match error.code() {
                    ErrorCode::Unimplemented => OUT_OF_SCOPE.iter().any(|word| error.message().contains(word)),
                    _ => ROUNDING.lines().any(|line| line == name) && differs_by_rounding(runner, &code),
                };
                failures.extend((!excused).then(|| format!("{name}: {error}")));
            }
        }
    }
    if failures.is_empty() && passed >= if stride == 1 { least } else { 1 } {
        return Ok(Completion::Completed);
    }
    Err(format!("{passed} passed, of at least {least}, and {} failed:\n{}", failures.len(), failures.join("\n")).into())
}

fn run(runner: &Runner, module: &Module) -> Vec<Result<()>> {
    let run = |case: &selfcheck::Case| runner.check(case);
    selfcheck::cases(module).map_or_else(|error| vec![Err(error)], |cases| cases.iter().map(run).collect())
}

fn differs_by_rounding(runner: &Runner, code: &[u8]) -> bool {
    let Ok(mut module) = read(code, None) else { return false };
    for op in module.functions.iter_mut().flat_map(|function| &mut function.body.ops) {
        if let OpKind::Check(check) = &mut op.kind {
            *check = Check::Close { min_ulps: 0, max_ulps: ROUNDING_ULPS };
        }
    }
    run(runner, &module).iter().all(Result::is_ok)
}
