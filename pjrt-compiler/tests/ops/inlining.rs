//! Programs that are too large are refused, and a deep model is not.

use std::process::Command;

use pjrt_core::ElementType::S32;
use pjrt_core::ErrorCode;

use crate::support::{from_bits, run};

/// A function that applies each of `ops` to the result of the one before, which stands for `$`.
fn chain(name: &str, of: &str, ops: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<_> =
        (0..).zip(ops).map(|(i, op)| format!("%{} = {}\n", i + 1, op.replace('$', &format!("%{i}")))).collect();
    format!("func.func @{name}(%0: {of}) -> {of} {{\n{}return %{} : {of}\n}}\n", lines.concat(), lines.len())
}

fn calls(caller: &str, callee: &str, of: &str, count: usize) -> String {
    chain(caller, of, vec![format!("call @{callee}($) : ({of}) -> {of}"); count])
}

#[test]
fn calls_that_multiply_are_refused() {
    let sharded = "module attributes {mhlo.num_partitions = 2 : i32} { sdy.mesh @mesh = <[\"x\"=2]>";
    for (module, depth, op, of, limit) in [
        ("module {", 20, "stablehlo.sine $", "tensor<f32>", "1000000 ops"),
        (sharded, 20, "stablehlo.sine $", "tensor<f32>", "1000000 ops"),
        ("module {", 15, "stablehlo.tanh $", "tensor<64xcomplex<f64>>", "5000000 ops and primitives"),
    ] {
        let levels = (0..depth).map(|level| calls(&format!("f{level}"), &format!("f{}", level + 1), of, 2));
        let leaf = chain(&format!("f{depth}"), of, [format!("{op} : {of}")]);
        let functions = calls("main", "f0", of, 1) + &levels.collect::<String>() + &leaf;
        let error = crate::support::plan(&format!("{module}\n{functions}}}")).map(drop).unwrap_err();
        let (place, message) = error.message().split_once(": ").unwrap();
        assert!(error.code() == ErrorCode::InvalidArgument && place.contains(':'), "{error:?}");
        assert!(message.starts_with(&format!("the program is over the limit of {limit}")), "{error:?}");
    }
}

/// Each program is within the limits, and would take more than a gigabyte.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux can limit the address space")]
fn running_out_of_memory_is_an_error() {
    if std::env::var_os("CAPPED").is_none() {
        let script = "ulimit -v 524288 && CAPPED=1 exec \"$0\" --exact inlining::running_out_of_memory_is_an_error";
        let output = Command::new("sh").args(["-c", script]).arg(std::env::current_exe().unwrap()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
        return;
    }
    let complex = "tensor<64xcomplex<f64>>";
    let expanded = chain("main", complex, vec![format!("stablehlo.tanh $ : {complex}"); 6000]);
    let real = "tensor<64xf32>";
    let layer = chain("layer", real, vec![format!("stablehlo.sine $ : {real}"); 990]);
    let inlined = calls("main", "layer", real, 1000) + &layer;
    let sharded =
        format!("module attributes {{mhlo.num_partitions = 2 : i32}} {{ sdy.mesh @m = <[\"x\"=2]>\n{inlined}}}");
    for text in [expanded, inlined, sharded] {
        let error = crate::support::plan(&text).map(drop).unwrap_err();
        assert!(error.code() == ErrorCode::ResourceExhausted && error.message().contains("out of memory"), "{error:?}");
    }
}

#[test]
fn a_layer_may_be_called_hundreds_of_times() {
    let (of, layers, pairs) = ("tensor<i32>", 500, 250);
    let layer = (0..pairs).flat_map(|_| ["not", "negate"]).map(|op| format!("stablehlo.{op} $ : {of}"));
    let text = calls("main", "layer", of, layers) + &chain("layer", of, layer);
    let result = run(&text, &[from_bits(S32, &[], |_| 7)]).unwrap();
    // Each pair adds one.
    assert_eq!(result[0].element_bytes(0), (7 + layers as i32 * pairs).to_le_bytes());
}
