//! What the commands print.

use serde_json::json;

use crate::{ADD, Folder, identity};

#[test]
fn devices() {
    let folder = Folder::new();
    let text = folder.pjrt("PJRT_CPU_DEVICES=2 CUDA_VISIBLE_DEVICES= devices").succeeds();
    assert!(text.contains("  device 1: ") && text.contains("cuda: unavailable: "), "{text}");
    let report = folder.pjrt("PJRT_CPU_DEVICES=3 devices --backend cpu --json").json();
    assert_eq!((&report[0]["devices"][2]["id"], &report[1]), (&json!(2), &json!(null)));
    folder.pjrt("CUDA_VISIBLE_DEVICES= devices --backend cuda").fails(3, &["unavailable"]);
}

#[test]
fn run_previews_its_results() {
    let folder = Folder::new().with("same.mlir", identity("9xui8"));
    let text = folder.pjrt("PJRT_CPU_DEVICES=2 run same.mlir 9xui8=7 --device 1").succeeds();
    assert_eq!(text, "result 0: 9xui8 = [7, 7, 7, 7, 7, 7, 7, 7, ...]\n");
    let result = json!({"type": "9xui8", "preview": vec!["7"; 8], "file": "o/out_000.npy"});
    assert_eq!(folder.pjrt("run same.mlir 9xui8=7 --out o --json").json(), json!({"results": [result]}));
}

#[test]
fn tuples_are_flattened_and_tokens_need_no_input() {
    let types = "!stablehlo.token, tuple<tensor<i8>, tensor<f32>>";
    let program = format!(
        "func.func @main(%a: !stablehlo.token, %b: tuple<tensor<i8>, tensor<f32>>) -> ({types}) {{ return %a, %b : {types} }}"
    );
    let text = Folder::new().with("tuple.mlir", program).pjrt("run tuple.mlir i8=-3 f32=0.5").succeeds();
    assert_eq!(text, "result 0: token\nresult 1: i8 = [-3]\nresult 2: f32 = [0.5]\n");
}

#[test]
fn bench_replaces_donated_arguments() {
    let folder = Folder::new().with("add.mlir", ADD.replace(">, %y", "> {tf.aliasing_output = 0 : i32}, %y"));
    let report = folder.pjrt("bench add.mlir --random --runs 5 --json").json();
    assert_eq!(report["runs"], 5);
    assert!(report["peak_bytes"].as_u64().unwrap() >= 48, "{report}");
    assert!(
        ["compile_seconds", "first_run_seconds", "run_seconds"].iter().all(|key| report[key].as_f64().unwrap() > 0.0)
    );
}

#[test]
fn bench_answers_callbacks_with_zeros() {
    // The branch sends only if both answers are zeros.
    let program = r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %start = stablehlo.after_all : !stablehlo.token
      %a, %token = "stablehlo.recv"(%start) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 3>,
        is_host_transfer = true} : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
      %b = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) {has_side_effect = true, backend_config = "",
        mhlo.backend_config = {index = 0 : ui64}} : (tensor<i32>) -> tensor<i32>
      %either = stablehlo.or %a, %b : tensor<i32>
      %end = "stablehlo.case"(%either) ({
        %sent = "stablehlo.send"(%x, %token) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 2>,
          is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
        stablehlo.return %sent : !stablehlo.token
      }, {
        stablehlo.return %token : !stablehlo.token
      }) : (tensor<i32>) -> !stablehlo.token
      return %either : tensor<i32>
    }"#;
    let folder = Folder::new().with("callbacks.mlir", program);
    assert_eq!(folder.pjrt("bench callbacks.mlir i32=7 --runs 2 --profile --json").json()["host_calls"], 3);
}

#[test]
fn explain_shows_the_kernels_and_the_memory() {
    let folder = Folder::new().with("add.mlir", ADD);
    let text = folder.pjrt("explain add.mlir").succeeds();
    assert!(text.contains("add") && text.contains("memory: arguments 48 B, results 24 B"), "{text}");
    assert_eq!(folder.pjrt("explain add.mlir --json").json()["memory"]["output_bytes"], 24);
}
