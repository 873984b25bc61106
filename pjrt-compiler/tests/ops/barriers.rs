//! `optimization_barrier` keeps work apart and in order, and copies nothing.

use std::fmt::Write;

use pjrt_core::{ClientOptions, LoadedExecutable};

const ARRAY_BYTES: usize = 256 * 32 * 4;

/// In the text, `!x` is an array of [`ARRAY_BYTES`], and `MATMUL(a, b)` multiplies one by a `!w`.
fn compile(partitions: usize, parameters: &str, result: &str, body: &str) -> Box<dyn LoadedExecutable> {
    let mut text = format!(
        "!x = tensor<256x32xf32>\n!w = tensor<32x32xf32>\n!row = tensor<32xf32>\n!i = tensor<i32>
         module attributes {{mhlo.num_partitions = {partitions} : i32}} {{
           sdy.mesh @m = <[\"x\"={partitions}]>
           func.func @main({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}
         }}"
    );
    while let Some((before, rest)) = text.split_once("MATMUL(") {
        let (operands, after) = rest.split_once(')').unwrap();
        text =
            format!("{before}stablehlo.dot_general {operands}, contracting_dims = [1] x [0] : (!x, !w) -> !x{after}");
    }
    let client = pjrt_cpu::client(&ClientOptions::new().with("cpu_devices", 2)).unwrap();
    client.compile_mlir(text).unwrap()
}

/// The forward and backward passes of a network, which keeps only the input of each block of `depth` layers.
fn checkpointed(blocks: usize, depth: usize) -> String {
    let mut body = "%zero = stablehlo.constant dense<0.0> : tensor<f32>\n".to_owned();
    for layer in 0..blocks * depth {
        writeln!(body, "%p{layer} = MATMUL(%h{layer}, %w)\n%h{} = stablehlo.tanh %p{layer} : !x", layer + 1).unwrap();
    }
    writeln!(body, "%g{0} = stablehlo.negate %h{0} : !x", blocks * depth).unwrap();
    for block in (0..blocks).rev() {
        let first = block * depth;
        let end = first + depth;
        writeln!(body, "%b{block}:3 = stablehlo.optimization_barrier %h{first}, %w, %g{end} : !x, !w, !x").unwrap();
        for layer in first..end {
            let input = if layer == first { format!("%b{block}#0") } else { format!("%again{}", layer - 1) };
            writeln!(body, "%q{layer} = MATMUL({input}, %b{block}#1)").unwrap();
            writeln!(body, "%again{layer} = stablehlo.tanh %q{layer} : !x").unwrap();
        }
        for layer in (first..end).rev() {
            let slope = if layer + 1 == end { format!("%b{block}#2") } else { format!("%g{}", layer + 1) };
            writeln!(
                body,
                "%d{layer} = stablehlo.multiply {slope}, %again{layer} : !x
                 %g{layer} = MATMUL(%d{layer}, %b{block}#1)
                 %bias{layer} = stablehlo.reduce(%d{layer} init: %zero) applies stablehlo.add across dimensions = [0]
                   : (!x, tensor<f32>) -> !row"
            )
            .unwrap();
        }
    }
    // The bias gradients are first used here, and must not keep their operands until then.
    body += "%total0 = stablehlo.negate %bias0 : !row\n";
    for layer in 1..blocks * depth {
        writeln!(body, "%total{layer} = stablehlo.add %total{}, %bias{layer} : !row", layer - 1).unwrap();
    }
    body + &format!("%r = stablehlo.negate %total{} : !row", blocks * depth - 1)
}

#[test]
fn checkpoints_save_memory() {
    const BLOCKS: usize = 8;
    const DEPTH: usize = 4;
    for (partitions, sharding) in [(1, ""), (2, r#"{sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}"#)] {
        let parameters = format!("%h0: !x {sharding}, %w: !w");
        let executable = compile(partitions, &parameters, "!row", &checkpointed(BLOCKS, DEPTH));
        let arrays = executable.memory_stats().unwrap().temporary_bytes / (ARRAY_BYTES / partitions);
        assert!(arrays <= BLOCKS + 2 * DEPTH, "{arrays} arrays on each of {partitions} devices");
    }
}

/// Every value here could be computed from the arguments by one kernel, but the barriers have them stored.
#[test]
fn a_sum_is_not_put_off_past_a_barrier() {
    const LINKS: usize = 12;
    let mut body = "%zero = stablehlo.constant dense<0.0> : tensor<f32>\n".to_owned();
    let mut totals = "%total0 = stablehlo.constant dense<0.0> : !row\n".to_owned();
    for link in 0..LINKS {
        let next = link + 1;
        writeln!(
            body,
            "%t{link} = stablehlo.tanh %h{link} : !x
             %h{next} = stablehlo.optimization_barrier %t{link} : !x
             %sum{link} = stablehlo.reduce(%h{next} init: %zero) applies stablehlo.add across dimensions = [0]
               : (!x, tensor<f32>) -> !row"
        )
        .unwrap();
        writeln!(totals, "%total{next} = stablehlo.add %total{link}, %sum{link} : !row").unwrap();
    }
    let body = format!("{body}{totals}%r = stablehlo.negate %total{LINKS} : !row");
    let bytes = compile(1, "%h0: !x", "!row", &body).memory_stats().unwrap().temporary_bytes;
    // Two arrays are alive at a time, and the small sums may split the gap that a dead one leaves.
    assert!(bytes < 4 * ARRAY_BYTES, "{bytes} bytes");
}

#[test]
fn operands_are_not_copied() {
    for operand in [
        "stablehlo.reverse %x, dims = [0] : !x",
        "stablehlo.transpose %turned, dims = [1, 0] : (tensor<32x256xf32>) -> !x",
        "stablehlo.slice %long [256:512, 0:32] : (tensor<512x32xf32>) -> !x",
        "stablehlo.dynamic_slice %long, %i, %i, sizes = [256, 32] : (tensor<512x32xf32>, !i, !i) -> !x",
        "stablehlo.reshape %layer : (tensor<1x256x32xf32>) -> !x",
        "stablehlo.broadcast_in_dim %row, dims = [1] : (!row) -> !x",
        "stablehlo.constant dense<2.0> : !x",
    ] {
        let parameters = "%x: !x, %turned: tensor<32x256xf32>, %long: tensor<512x32xf32>, %row: !row, %i: !i";
        let body = format!(
            "%layers = stablehlo.reshape %long : (tensor<512x32xf32>) -> tensor<2x256x32xf32>
             %layer = stablehlo.dynamic_slice %layers, %i, %i, %i, sizes = [1, 256, 32]
               : (tensor<2x256x32xf32>, !i, !i, !i) -> tensor<1x256x32xf32>
             %y = {operand}
             %token = stablehlo.after_all : !stablehlo.token
             %b:3 = stablehlo.optimization_barrier %x, %token, %y : !x, !stablehlo.token, !x
             %again = stablehlo.optimization_barrier %b#2 : !x
             %r = stablehlo.add %b#0, %again : !x"
        );
        let bytes = compile(1, parameters, "!x", &body).memory_stats().unwrap().temporary_bytes;
        assert!(bytes < ARRAY_BYTES / 16, "{bytes} bytes for {operand}");
    }
}

#[test]
fn work_behind_a_barrier_stays_in_its_loop() {
    let body = "%first = stablehlo.constant dense<0> : !i
        %last, %r = stablehlo.while(%i = %first, %sum = %x) : !i, !x cond {
          %goes_on = stablehlo.compare LT, %i, %n : (!i, !i) -> tensor<i1>
          stablehlo.return %goes_on : tensor<i1>
        } do {
          %b = stablehlo.optimization_barrier %x : !x
          %p = MATMUL(%b, %w)
          %more = stablehlo.multiply %sum, %p : !x
          %one = stablehlo.constant dense<1> : !i
          %next = stablehlo.add %i, %one : !i
          stablehlo.return %next, %more : !i, !x
        }";
    let plan = compile(1, "%x: !x, %w: !w, %n: !i", "!x", body).plan_text().unwrap();
    assert!(plan.find("body").unwrap() < plan.find("dot_general").unwrap(), "{plan}");
}

#[test]
fn a_barrier_in_a_region_makes_no_loop() {
    let body = "%r = \"stablehlo.map\"(%x) ({ ^bb0(%a: tensor<f32>):
          %b = stablehlo.optimization_barrier %a : tensor<f32>
          %c = stablehlo.add %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }) {dimensions = array<i64: 0, 1>} : (!x) -> !x";
    let plan = compile(1, "%x: !x", "!x", body).plan_text().unwrap();
    assert!(!plan.contains("repeat"), "{plan}");
}
