//! The program checks its own results.

#[test]
fn results_are_awaited_under_tokio_and_block_on() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_downstream")).arg("cpu").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout.starts_with(b"rust_cpu: right"));
}
