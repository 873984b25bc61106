//! `pjrt conformance`.

use serde_json::json;

use crate::Folder;

#[test]
fn json_has_one_entry_per_case() {
    let report = Folder::new().pjrt("conformance --json d4 v4_view --skip undonated").json();
    let passed = "d4_donated_buffer_passed_twice_is_rejected";
    assert_eq!(report[0], json!({"rule": "D4", "case": passed, "outcome": "passed", "detail": ""}));
    assert_eq!((&report[1]["rule"], &report[1]["outcome"]), (&json!("V4"), &json!("skipped")));
    assert!(report[1]["detail"].as_str().unwrap().contains("CUDA"), "{report}");
    assert_eq!(report.as_array().unwrap().len(), 2);
}

#[test]
fn cpu_has_two_devices_unless_told_otherwise() {
    let outcome = |line| Folder::new().pjrt(line).json()[0]["outcome"].clone();
    assert_eq!(outcome("conformance --json e5_each_device"), "passed");
    assert_eq!(outcome("PJRT_CPU_DEVICES=1 conformance --json e5_each_device"), "skipped");
}

#[test]
fn failure_shows_the_rule_and_what_was_seen() {
    let run = Folder::new().pjrt("PJRT_MEMORY_LIMIT=64 conformance d4_undonated");
    run.fails(1, &["FAILED d4_undonated", "rule D4: A buffer passed twice", "seen: unexpected ResourceExhausted"]);
}

#[test]
fn bad_filter_or_setting_is_named() {
    Folder::new().pjrt("conformance H99").fails(2, &["H99"]);
    Folder::new().pjrt("PJRT_CONFORMANCE_SEED=soon conformance H1").fails(2, &["PJRT_CONFORMANCE_SEED", "soon"]);
}
