//! Tests of the readers, the printer and the verifier.

mod attributes;
mod bytecode;
mod diagnostics;
mod fuzz;
mod limits;
mod mutants;
mod rewrites;
mod syntax;
mod templates;
mod upstream;

use std::path::PathBuf;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// Names each function after its module and itself.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            vec![$(crate::trial(module_path!(), stringify!($test), $test)),*]
        }
    };
}
use trials;

fn trial(module: &str, name: &str, test: fn()) -> Trial {
    Trial::test(format!("{}::{name}", module.trim_start_matches("programs::")), move || {
        test();
        Ok(())
    })
}

/// StableHLO's own test files. `.cargo/config.toml` has the default.
fn test_data() -> PathBuf {
    let workspace = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    std::env::var_os("PJRT_STABLEHLO_TESTS").map(|folder| workspace.join(folder)).unwrap_or_default()
}

/// A trial is skipped without the test data, unless that is required.
fn needing_test_data(trial: Trial) -> Trial {
    let is_required = std::env::var_os("PJRT_REQUIRE_TEST_DATA").is_some_and(|value| value == "1");
    if test_data().is_dir() || is_required {
        return trial;
    }
    trial.with_kind("needs PJRT_STABLEHLO_TESTS").with_ignored_flag(true)
}

/// The files of a folder of the test data whose names end in `suffix`, with their contents.
fn test_files(folder: &str, suffix: &str) -> Vec<(String, Vec<u8>)> {
    let folder = test_data().join(folder);
    let entries = std::fs::read_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.ends_with(suffix));
    names.sort();
    assert!(!names.is_empty(), "{} has no {suffix} files", folder.display());
    names.into_iter().map(|name| (name.clone(), std::fs::read(folder.join(name)).unwrap())).collect()
}

/// Reads a program, and checks that it prints as text which reads back the same.
fn printed(program: impl AsRef<[u8]>) -> pjrt_core::Result<String> {
    let module = pjrt_stablehlo::read(program.as_ref(), Some("test.mlir"))?;
    let text = module.to_string();
    let again = pjrt_stablehlo::read(text.as_bytes(), None).unwrap_or_else(|error| panic!("{error}\nin\n{text}"));
    assert_eq!(again.to_string(), text);
    for (function, twin) in module.functions.iter().zip(&again.functions) {
        assert_same_ops(&function.body, &twin.body);
    }
    Ok(text)
}

/// Equal text does not show that the printer left nothing out.
fn assert_same_ops(region: &pjrt_stablehlo::ir::Region, twin: &pjrt_stablehlo::ir::Region) {
    assert_eq!(region.ops.len(), twin.ops.len());
    for (op, twin) in region.ops.iter().zip(&twin.ops) {
        // An attribute may be NaN, which is equal only in print.
        assert!(op.kind == twin.kind || format!("{:?}", op.kind) == format!("{:?}", twin.kind), "{op:?}\n{twin:?}");
        op.regions.iter().zip(&twin.regions).for_each(|(inner, twin)| assert_same_ops(inner, twin));
    }
}

/// A program whose `main` has these parameters and ops, and returns nothing.
fn with_ops(parameters: &str, ops: &str) -> String {
    format!("func.func @main({parameters}) {{\n{ops}\nreturn\n}}\n")
}

fn main() -> ExitCode {
    let mut trials = [
        syntax::trials,
        attributes::trials,
        diagnostics::trials,
        rewrites::trials,
        templates::trials,
        bytecode::trials,
        limits::trials,
        fuzz::trials,
    ]
    .into_iter()
    .flat_map(|trials| trials())
    .collect::<Vec<_>>();
    trials.extend(upstream::trials().into_iter().map(needing_test_data));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
