//! Programs past the limits are refused, and those just within them are read.

use std::fmt::Write;
use std::process::Command;

use pjrt_core::ErrorCode;
use pjrt_stablehlo::ir::Rules;
use pjrt_stablehlo::{read, read_by_rules};

use crate::{bytecode, printed, with_ops};

crate::trials!(
    programs_past_the_limits_are_refused,
    too_many_ops_are_refused_however_they_come_about,
    the_limit_counts_each_call_and_what_it_inlines,
    the_deepest_program_fits_a_small_stack,
    a_huge_splat_stays_small
);

/// Runs the test again in a process that is killed beyond 1 GiB or 10 s of processor time.
fn capped(name: &str, test: fn()) {
    if std::env::var_os("CAPPED").is_some() {
        return test();
    }
    // macOS cannot limit the address space.
    let memory = if cfg!(target_os = "linux") { "ulimit -v 1048576 &&" } else { "" };
    let script = format!("{memory} ulimit -t 10 && CAPPED=1 exec \"$0\" --exact limits::{name}");
    let output = Command::new("sh").args(["-c", &script]).arg(std::env::current_exe().unwrap()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
}

fn nested_regions(depth: usize) -> String {
    let (open, close) = ("\"stablehlo.case\"(%i) ({\n", "stablehlo.return\n}) : (tensor<i32>) -> ()\n");
    with_ops("%i: tensor<i32>", &(open.repeat(depth) + &close.repeat(depth)))
}

/// `depth` functions, each of which calls the next `width` times.
fn call_chain(depth: usize, width: usize) -> String {
    let function = |level: usize, calls| {
        format!(
            "func.func @f{level}() {{\n{}return\n}}\n",
            format!("call @f{}() : () -> ()\n", level + 1).repeat(calls)
        )
    };
    (0..depth).map(|level| function(level, width)).collect::<String>() + &function(depth, 0)
}

/// Aliases from `{sigil}0` to `{sigil}{last}`, each of which is a pair of the one before.
fn doubling(sigil: &str, first: &str, [open, close]: [&str; 2], last: usize) -> String {
    let mut text = format!("{sigil}0 = {first}\n");
    (0..last).for_each(|i| writeln!(text, "{sigil}{} = {open}{sigil}{i}, {sigil}{i}{close}", i + 1).unwrap());
    text
}

fn programs_past_the_limits_are_refused() {
    capped("programs_past_the_limits_are_refused", || {
        let constant = |value: &str| with_ops("", &format!("%c = stablehlo.constant {value}"));
        let attribute = |value: String| with_ops("", &format!("stablehlo.custom_call @f() {{a = {value}}} : () -> ()"));
        let huge = "tensor<1000000x1000000xf32>";
        let tuples = doubling("!t", "tensor<f32>", ["tuple<", ">"], 15);
        let many_tuples = "%t: !t15".to_owned() + &(0..50_000).map(|i| format!(", %t{i}: !t15")).collect::<String>();
        let wide = format!("%t = stablehlo.tuple {} : !t\nreturn", ["%c"; 1000].join(", "));
        let wide = format!("@f15() {{\n%c = stablehlo.constant dense<1> : tensor<i8>\n{wide}");
        let wide = format!("!t = tuple<{}>\n", ["tensor<i8>"; 1000].join(", "))
            + &call_chain(15, 2).replace("@f15() {\nreturn", &wide);
        let cases = [
            (wide, "limit of 1000000 ops"),
            (nested_regions(201), "limit of 200 levels"),
            (nested_regions(100_000), "limit of 200 levels"),
            (call_chain(201, 1), "limit of 200 levels"),
            (call_chain(100_000, 1), "limit of 200 levels"),
            (call_chain(100, 2), "limit of 1000000 ops"),
            (attribute("[".repeat(1_000_000)), "limit of 200 levels"),
            (attribute("{a = ".repeat(1_000_000)), "limit of 200 levels"),
            (attribute("#stablehlo.dot<a = ".repeat(100_000)), "limit of 200 levels"),
            (with_ops(&format!("%x: {}", "tuple<".repeat(1_000_000)), ""), "limit of 200 levels"),
            (with_ops(&format!("%x: {}", "tensor<f32, dense<1> : ".repeat(100_000)), ""), "limit of 200 levels"),
            (with_ops(&format!("%x: tensor<{}f32>", "1x".repeat(65)), ""), "rank 65 is over the limit of 64"),
            (with_ops("%x: tensor<4294967296x4294967296xf32>", ""), "overflows"),
            (with_ops("%x: tensor<99999999999999999999xf32>", ""), "overflows"),
            (constant(&format!("dense<{}> : tensor<1xf32>", "[".repeat(1_000_000))), "expected a number"),
            (constant(&format!("dense<\"0x0000000000000000\"> : {huge}")), "needs 4000000000000 bytes, but has 8"),
            (constant(&format!("dense<[[1.0, 2.0]]> : {huge}")), "has 1000000 elements, but this list has 2"),
            (constant(&format!("dense<1.0> : {huge}")), "4000000000000 bytes is over the limit of 256 GiB"),
            (doubling("#a", "1", ["[", "]"], 60), "expand to far more than its size"),
            (doubling("!t", "tensor<f32>", ["tuple<", ">"], 60), "tuple"),
            (tuples.clone() + &(0..50_000).map(|i| format!("!u{i} = tuple<!t15>\n")).collect::<String>(), "tuple"),
            (tuples + &with_ops(&many_tuples, ""), "tuple"),
        ];
        let cases =
            cases.into_iter().map(|(text, expected)| (text.into_bytes(), expected)).chain(bytecode::oversized());
        for (program, expected) in cases {
            let error = read(&program, None).map(drop).expect_err(expected);
            assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(expected), "{error:?}");
        }
    });
}

fn too_many_ops_are_refused_however_they_come_about() {
    capped("too_many_ops_are_refused_however_they_come_about", || {
        let written = with_ops("%x: tensor<f32>", &"stablehlo.abs %x:tensor<f32>\n".repeat(1_500_000));
        // The reader rewrites each of these as more than a thousand ops.
        let of = format!("tensor<{}f32>", "1x".repeat(64));
        let pad = "stablehlo.dynamic_pad %x, %s, %n, %n, %n : (!x, tensor<f32>, !n, !n, !n) -> !x\n";
        let rewritten = format!("!x = {of}\n!n = tensor<64xi32>\n")
            + &with_ops("%x: !x, %s: tensor<f32>, %n: !n", &pad.repeat(2000));
        let error = read(written.as_bytes(), None).map(drop).unwrap_err();
        assert!(error.message().contains(":1000002:1: the program is over the limit of 1000000 ops"), "{error:?}");
        // Its arrays have so many dimensions that memory runs short before the limit is reached.
        let error = read(rewritten.as_bytes(), None).map(drop).unwrap_err();
        assert!(
            error.code() == ErrorCode::ResourceExhausted || error.message().contains("limit of 1000000"),
            "{error:?}"
        );
    });
}

fn the_limit_counts_each_call_and_what_it_inlines() {
    let callee = format!("func.func @f() {{\n{}return\n}}\n", "call @g() : () -> ()\n".repeat(999));
    let main = |calls| with_ops("", &"call @f() : () -> ()\n".repeat(calls)) + &callee + "func.func @g() { return }";
    read(main(1000).as_bytes(), None).unwrap();
    assert!(read(main(1001).as_bytes(), None).unwrap_err().message().contains("limit of 1000000 ops"));
    read_by_rules(main(5000).as_bytes(), None, Rules::FirstRelease).unwrap();
}

fn the_deepest_program_fits_a_small_stack() {
    let read_all = || [nested_regions(200), call_chain(200, 1)].map(|program| printed(program).unwrap());
    std::thread::Builder::new().stack_size(512 << 10).spawn(read_all).unwrap().join().unwrap();
}

fn a_huge_splat_stays_small() {
    capped("a_huge_splat_stays_small", || {
        let constant = "stablehlo.constant dense<1.5> : tensor<262144x262144xf32>";
        assert!(printed(with_ops("", &format!("%c = {constant}"))).unwrap().contains(constant));
    });
}
