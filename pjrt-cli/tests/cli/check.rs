//! `pjrt check`, `pjrt fuzz` and `pjrt verify`.

use crate::{ADD, Folder};

fn doubling(expected: &str) -> String {
    format!(
        "func.func @doubles() {{
          %x = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
          %y = stablehlo.add %x, %x : tensor<2xi32>
          check.expect_eq_const %y, dense<{expected}> : tensor<2xi32>
          return
        }}\n"
    )
}

#[test]
fn folders_and_split_files_are_searched() {
    let two = [doubling("[2, 4]"), doubling("[2, 4]")].join("// -----\r\n");
    let folder =
        Folder::new().with("a/two.mlir", two).with("a/b/one.mlir", doubling("[2, 4]")).with("a/notes.txt", "?");
    assert_eq!(folder.pjrt("check a").succeeds(), "3 passed, 0 failed, 0 invalid, 0 unsupported, 0 skipped\n");
    assert_eq!(folder.pjrt("check a/b --json").json()["cases"][0]["case"], "a/b/one.mlir@doubles");
}

#[test]
fn a_check_may_call_main() {
    let check = "func.func @doubles() {
      %x = stablehlo.constant dense<1.5> : tensor<2x3xf32>
      %y = call @main(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
      check.expect_eq_const %y, dense<3.0> : tensor<2x3xf32>
      return
    }";
    let summary = Folder::new().with("calls.mlir", format!("{ADD}\n{check}")).pjrt("check calls.mlir").succeeds();
    assert_eq!(summary, "1 passed, 0 failed, 0 invalid, 0 unsupported, 0 skipped\n");
}

#[test]
fn the_worst_outcome_decides_the_status() {
    let quantized = "func.func @main(%x: tensor<2x!quant.uniform<i8:f32, 0.5>>) { return }";
    let folder = Folder::new()
        .with("wrong.mlir", [doubling("[2, 4]"), doubling("[2, 5]")].join("// -----\n"))
        .with("invalid.mlir", "func.func")
        .with("quantized.mlir", quantized)
        .with("plain.mlir", ADD);
    let summary = "1 passed, 1 failed, 1 invalid, 1 unsupported, 1 skipped";
    folder.pjrt("check .").fails(1, &["wrong.mlir:11:11: element 1 of 2xi32: expected 5, but got 4", summary]);
    folder.pjrt("check invalid.mlir quantized.mlir").fails(2, &["invalid.mlir:1:"]);
    folder.pjrt("check quantized.mlir").fails(3, &["quantized types"]);
    folder.pjrt("check plain.mlir").fails(2, &["found no self-checking program"]);
}

#[test]
fn fuzzing_counts_its_programs() {
    assert_eq!(Folder::new().pjrt("fuzz --count 5 --seed 40").succeeds(), "5 passed, 0 failed\n");
}

#[test]
fn verifying_counts_a_plan_per_program_and_backend() {
    let folder = Folder::new().with("all/add.mlir", ADD).with("all/doubles.mlir", doubling("[2, 4]"));
    assert_eq!(folder.pjrt("verify all --random 3 --large 1").succeeds(), "12 plans verified, 0 failed, 0 refused\n");
    let folder = folder.with("bad.mlir", "func.func @main(");
    folder.pjrt("verify bad.mlir").fails(2, &["refused     bad.mlir:1", "found no program that compiles"]);
}

/// Too little memory stands in for a faulty backend.
#[test]
fn a_failing_random_program_is_saved_ready_to_run() {
    let folder = Folder::new();
    folder
        .pjrt("PJRT_MEMORY_LIMIT=1 fuzz --seed 3 --max-failures 1 --out found")
        .fails(1, &["seed 3: ", "0 passed, 1 failed"]);
    let names = (0..).map(|index| format!("found/3/in_{index:03}.npy"));
    let inputs: Vec<String> = names.take_while(|name| folder.0.join(name).exists()).collect();
    folder.pjrt(&format!("run found/3/program.mlir {} --out ours", inputs.join(" "))).succeeds();
    assert_eq!(folder.read("ours/out_000.npy"), folder.read("found/3/out_000.npy"));
}
