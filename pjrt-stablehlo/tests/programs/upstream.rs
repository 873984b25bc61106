//! The readers and the verifier on StableHLO's own tests.

use pjrt_core::ErrorCode;
use pjrt_stablehlo::{outline, read, split};

use crate::{fuzz, printed, test_files};

crate::trials!(
    self_checking_programs_are_read_and_printed,
    invalid_programs_are_refused_and_valid_ones_not_called_invalid,
    bytecode_of_every_version_reads_as_its_text_twin,
    mutants_of_text_are_read_or_refused,
    mutants_of_bytecode_are_read_or_refused,
);

fn self_checking_programs_are_read_and_printed() {
    for folder in ["testdata", "tests/interpret", "tests/math"] {
        for (name, file) in test_files(folder, ".mlir") {
            for (line, program) in split(&file) {
                if let Err(error) = printed(program) {
                    assert!(error.message().contains("quantized types are not supported"), "{name}:{line}: {error}");
                }
            }
        }
    }
}

fn invalid_programs_are_refused_and_valid_ones_not_called_invalid() {
    let (mut invalid, mut refused_as_unsupported, mut valid, mut unsupported) = (0, 0, 0, 0);
    for (name, file) in test_files("tests", ".mlir") {
        if !name.starts_with("verify_") && name != "ops_stablehlo_roundtrip.mlir" {
            continue;
        }
        for (line, program) in split(&file) {
            let expects_error = String::from_utf8_lossy(&program).contains("expected-error");
            match (expects_error, printed(&program).map_err(|error| (error.code(), error))) {
                (true, Ok(_)) => panic!("{name}:{line} is invalid, but was accepted"),
                (true, Err((ErrorCode::InvalidArgument, error))) => {
                    let place = error.message().split(':').nth(1).and_then(|number| number.parse::<usize>().ok());
                    assert!(place.is_some_and(|place| place >= line), "{name}:{line}: {error}");
                    invalid += 1;
                }
                (true, Err(_)) => refused_as_unsupported += 1,
                (false, Ok(_)) => valid += 1,
                (false, Err((ErrorCode::Unimplemented, _))) => unsupported += 1,
                (false, Err((_, error))) => panic!("{name}:{line} is valid, but: {error}"),
            }
        }
    }
    println!("invalid programs: {invalid} called so, {refused_as_unsupported} unsupported");
    println!("valid programs: {valid} accepted, {unsupported} unsupported");
    assert!(invalid > refused_as_unsupported && valid > unsupported);
}

fn bytecode_of_every_version_reads_as_its_text_twin() {
    const UNSUPPORTED: [&str; 4] =
        ["dynamic shapes are", "quantized types are", "buffer types are", "a state of type f32 is"];
    let (mut lowered, mut unsupported) = (0, 0);
    for (name, bytecode) in test_files("tests/vhlo", ".mlir.bc") {
        let text = std::fs::read(crate::test_data().join("tests/vhlo").join(name.trim_end_matches(".bc"))).unwrap();
        let [from_bytecode, from_text] =
            [&bytecode, &text].map(|program| outline(program).unwrap_or_else(|error| panic!("{name}: {error}")));
        assert_eq!(from_bytecode.len(), from_text.len(), "{name}");
        for (function, twin) in from_bytecode.iter().zip(&from_text) {
            assert_eq!(function, twin, "{name}");
            match function {
                Ok(_) => lowered += 1,
                Err(reason) if UNSUPPORTED.iter().any(|feature| reason.contains(feature)) => unsupported += 1,
                Err(reason) => panic!("{name}: {reason}"),
            }
        }
        let [whole, twin] = [&bytecode, &text].map(|program| read(program, None).map(drop).map_err(|e| e.code()));
        assert_eq!(whole, twin, "{name}");
    }
    println!("{lowered} functions are the same in the IR, and {unsupported} unsupported ones in their ops and types");
    assert!(lowered > 0);
}

fn mutants_of_text_are_read_or_refused() {
    let files = ["testdata", "tests", "tests/interpret"].into_iter().flat_map(|folder| test_files(folder, ".mlir"));
    let programs =
        files.flat_map(|(_, file)| split(&file).map(|(_, text)| text.trim_ascii().to_vec()).collect::<Vec<_>>());
    fuzz::text(&programs.filter(|program| (1..5000).contains(&program.len())).collect::<Vec<_>>());
}

fn mutants_of_bytecode_are_read_or_refused() {
    fuzz::bytecode(&test_files("tests/vhlo", ".bc").into_iter().map(|(_, file)| file).collect::<Vec<_>>());
}
