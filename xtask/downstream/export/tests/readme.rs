//! The program is the README's, and gives JAX's results.

use std::path::PathBuf;

/// The copy outside the workspace is told where that is.
fn repository() -> PathBuf {
    std::env::var_os("PJRT_REPOSITORY")
        .map_or_else(|| concat!(env!("CARGO_MANIFEST_DIR"), "/../../..").into(), Into::into)
}

fn numbers(text: &str) -> Vec<f32> {
    text.split(['[', ']', ',', ' ', '\n']).filter(|word| !word.is_empty()).map(|word| word.parse().unwrap()).collect()
}

#[test]
fn three_batch_sizes_match_jax() {
    let data = repository().join("pjrt-rust/tests/data");
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_downstream-export")).current_dir(&data).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let found = numbers(str::from_utf8(&output.stdout).unwrap());
    let expected = numbers(&std::fs::read_to_string(data.join("mlp_logits.txt")).unwrap());
    assert_eq!([found.len(), expected.len()], [2 * (1 + 2 + 37); 2]);
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
    }
}

#[test]
fn the_readme_shows_it() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    assert!(readme.contains(include_str!("../src/main.rs")));
}
