//! Which engine runs a step, the switch of each, and dumps of generated code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use pjrt_core::{ClientOptions, ErrorCode, ExecuteOptions, Profile};
use pjrt_simd::Isa;

const SIDE: usize = 256;

/// Each program takes `x[i, j] = i - 2 j`.
fn program(result: &str, body: &str) -> String {
    let text = format!("func.func @main(%x: X) -> tensor<{result}> {{\n{body}\nreturn %r : tensor<{result}>\n}}");
    text.replace('X', "tensor<256x256xi32>")
}

fn element(i: usize, j: usize) -> i32 {
    i as i32 - 2 * j as i32
}

fn matrix(element: impl Fn(usize, usize) -> i32) -> Vec<i32> {
    (0..SIDE * SIDE).map(|at| element(at / SIDE, at % SIDE)).collect()
}

fn square() -> String {
    program("256x256xi32", "%r = stablehlo.multiply %x, %x : X")
}

fn transpose() -> String {
    program("256x256xi32", "%r = stablehlo.transpose %x, dims = [1, 0] : (X) -> X")
}

/// Doubles `x[1, 0]`, which is 1, until it is at least 1000.
fn tiny_loop() -> String {
    let body = "%s = stablehlo.slice %x [1:2, 0:1] : (X) -> tensor<1x1xi32>
        %first = stablehlo.reshape %s : (tensor<1x1xi32>) -> tensor<i32>
        %end = stablehlo.constant dense<1000> : tensor<i32>
        %r = stablehlo.while(%n = %first) : tensor<i32>
        cond {
          %more = stablehlo.compare LT, %n, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %next = stablehlo.add %n, %n : tensor<i32>
          stablehlo.return %next : tensor<i32>
        }";
    program("i32", body)
}

fn defaults() -> ClientOptions {
    ClientOptions::new().without_environment()
}

/// Checks the result, and returns the engines that ran, on which the plan's text and the profile must agree.
fn engines(options: &ClientOptions, text: &str, expected: &[i32]) -> Vec<String> {
    let client = pjrt_cpu::client(options).unwrap();
    let executable = client.compile_mlir(text).unwrap();
    let x = client.upload(&matrix(element), [SIDE, SIDE]).unwrap();
    let profile = Profile::new();
    let outputs = executable.execute(&[&[&x]], &ExecuteOptions::default().with_profile(&profile)).unwrap();
    assert!(outputs[0].buffers[0].to_vec::<i32>().wait().unwrap() == expected, "{options:?}");

    let plan = executable.plan_text().unwrap();
    let planned: BTreeSet<String> =
        plan.lines().filter_map(|line| line.trim().strip_prefix("engine: ")).map(str::to_owned).collect();
    let profiled = profile.kernels().iter().map(|seen| seen.kernel.engine.clone().unwrap()).collect();
    assert_eq!(planned, profiled, "{plan}");
    let generates = planned.iter().any(|engine| engine.ends_with("_jit"));
    assert_eq!(executable.memory_stats().unwrap().generated_code_bytes > 0, generates, "{plan}");
    planned.into_iter().collect()
}

/// The engine of an ordinary kernel on this processor.
fn usual() -> &'static str {
    if Isa::available()[0].has_avx2() { "vector_jit" } else { "tiles" }
}

#[test]
fn the_vector_jit_runs_arithmetic_unless_it_is_off() {
    let expected = matrix(|i, j| element(i, j).pow(2));
    assert_eq!(engines(&defaults(), &square(), &expected), [usual()]);
    for off in [("cpu_vector_jit", "0"), ("cpu_jit", "0"), ("cpu_isa", "portable")] {
        assert_eq!(engines(&defaults().with(off.0, off.1), &square(), &expected), ["tiles"], "{off:?}");
    }
}

#[test]
fn tiles_run_a_large_transposition_unless_they_are_off() {
    let expected = matrix(|i, j| element(j, i));
    assert_eq!(engines(&defaults(), &transpose(), &expected), ["tiles"]);
    let off = defaults().with("cpu_tiles", false);
    assert_eq!(engines(&off, &transpose(), &expected), [usual()]);
    // With no other engine left, they run it all the same.
    assert_eq!(engines(&off.with("cpu_jit", false), &transpose(), &expected), ["tiles"]);
}

#[test]
fn the_scalar_jit_runs_a_tiny_loop_unless_it_is_off() {
    let uses_it = |options| engines(&options, &tiny_loop(), &[1024]).iter().any(|engine| engine == "scalar_jit");
    assert!(uses_it(defaults()));
    assert!(uses_it(defaults().with("cpu_vector_jit", false)));
    assert!(!uses_it(defaults().with("cpu_scalar_jit", false)));
    assert!(!uses_it(defaults().with("cpu_jit", false)));
}

#[test]
fn every_step_inside_a_scalar_function_names_it() {
    let plan = pjrt_cpu::client(&defaults()).unwrap().compile_mlir(tiny_loop()).unwrap().plan_text().unwrap();
    let lines: Vec<&str> = plan.lines().map(str::trim).skip_while(|line| *line != "while").collect();
    let titles = lines.windows(2).filter(|pair| pair[0] == "while" || pair[0].starts_with("kernel ["));
    assert_eq!(titles.map(|pair| pair[1]).collect::<Vec<_>>(), ["engine: scalar_jit"; 3], "{plan}");
}

#[test]
fn a_matmul_is_a_library_routine() {
    let text = "func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
      %r = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
        : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      return %r : tensor<64x64xf32>
    }";
    let plan = pjrt_cpu::client(&defaults()).unwrap().compile_mlir(text).unwrap().plan_text().unwrap();
    assert!(plan.contains("engine: library"), "{plan}");
}

#[test]
fn a_dump_has_the_plan_and_the_code_of_each_function() {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dump-{}", std::process::id()));
    let client = pjrt_cpu::client(&defaults().with("cpu_dump", root.display())).unwrap();
    for _ in 0..2 {
        client.compile_mlir(format!("module @\"../out\" {{ {} }}", tiny_loop())).unwrap();
    }
    let folders: Vec<_> = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(folders.len(), 2);
    for folder in folders {
        assert!(folder.to_str().unwrap().ends_with("-___out"), "{folder:?}");
        let plan = fs::read_to_string(folder.join("plan.txt")).unwrap();
        for engine in ["scalar_jit", usual()].into_iter().filter(|&engine| engine != "tiles") {
            let prefix = format!("engine: {engine}, ");
            let file = plan.lines().find_map(|line| line.trim().strip_prefix(&prefix)).expect(&plan);
            let code = fs::read(folder.join(file)).unwrap();
            assert!(!code.is_empty());
            if cfg!(target_arch = "x86_64") {
                let mut decoder = Decoder::new(64, &code, DecoderOptions::NONE);
                let mut mnemonics = decoder.iter().map(|instruction| instruction.mnemonic());
                assert_eq!(mnemonics.next(), Some(Mnemonic::Push));
                assert_eq!(
                    mnemonics.find(|mnemonic| matches!(mnemonic, Mnemonic::Ret | Mnemonic::INVALID)),
                    Some(Mnemonic::Ret)
                );
            }
        }
    }
    fs::remove_dir_all(root).unwrap();
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86-64 has the vector JIT")]
fn adjacent_lanes_are_loaded_without_shuffles() {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dense-{}", std::process::id()));
    let options = defaults().with("cpu_dump", root.display()).with("cpu_isa", "avx2");
    pjrt_cpu::client(&options).unwrap().compile_mlir(square()).unwrap();
    let folder = fs::read_dir(&root).unwrap().next().unwrap().unwrap().path();
    let code = fs::read(folder.join("0.bin")).unwrap();
    let used: Vec<_> = Decoder::new(64, &code, DecoderOptions::NONE).iter().map(|own| own.mnemonic()).collect();
    assert!(used.contains(&Mnemonic::Vpmulld), "{used:?}");
    assert!(!used.contains(&Mnemonic::Vpermd) && !used.contains(&Mnemonic::Vpblendd), "{used:?}");
    fs::remove_dir_all(root).unwrap();
}

#[test]
fn a_dump_that_cannot_be_written_is_an_error() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let error = pjrt_cpu::client(&defaults().with("cpu_dump", file)).unwrap().compile_mlir(square()).err().unwrap();
    assert_eq!(error.code(), ErrorCode::FailedPrecondition);
    assert!(error.message().contains("cpu_dump") && error.message().contains(file), "{error}");
}
