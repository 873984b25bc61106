//! Calls that multiply are refused, and those of a deep model are not.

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
    for (depth, op, of) in
        [(20, "stablehlo.sine $", "tensor<f32>"), (15, "stablehlo.cholesky $, lower = true", "tensor<300x300xf32>")]
    {
        let levels = (0..depth).map(|level| calls(&format!("f{level}"), &format!("f{}", level + 1), of, 2));
        let leaf = chain(&format!("f{depth}"), of, [format!("{op} : {of}")]);
        let functions = calls("main", "f0", of, 1) + &levels.collect::<String>() + &leaf;
        for module in ["module {", sharded] {
            let text = format!("{module}\n{functions}}}");
            let error = crate::support::plan(&text).map(drop).unwrap_err();
            let (place, message) = error.message().split_once(": ").unwrap();
            assert!(error.code() == ErrorCode::InvalidArgument, "{error:?}");
            assert!(place.contains(':') && message.starts_with("inlining is over the limit"), "{error:?}");
        }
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
