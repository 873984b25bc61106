//! Mistakes get their exit status and a message that names the cause.

use crate::{ADD, Folder, identity, npy};

#[test]
fn a_faulty_program_is_shown_with_its_place() {
    let folder = Folder::new().with("syntax.mlir", ADD.replace("%x, %y :", "%x %y :"));
    folder.pjrt("run syntax.mlir --random").fails(2, &["syntax.mlir:2:27", "%sum = stablehlo.add %x %y"]);
    let folder = folder.with("types.mlir", ADD.replace("stablehlo.add", "stablehlo.and"));
    folder.pjrt("explain types.mlir").fails(2, &["types.mlir:2:10", "stablehlo.and", "2x3xf32"]);
    folder.with("empty.mlir", "").pjrt("bench empty.mlir").fails(2, &["empty.mlir"]);
}

#[test]
fn an_unsupported_op_is_named() {
    let call = "stablehlo.custom_call @no_such_target(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>";
    let folder = Folder::new().with("call.mlir", ADD.replace("stablehlo.add %x, %y : tensor<2x3xf32>", call));
    folder.pjrt("run call.mlir --random").fails(3, &["no_such_target", "call.mlir:2:10"]);
}

#[test]
fn a_wrong_argument_is_named_by_position() {
    let folder = Folder::new()
        .with("add.mlir", ADD)
        .with("double.npy", npy(1, "<f8", false, "(2, 3)", &[0; 48]))
        .with("short.npy", npy(1, "<f4", false, "(2, 3)", &[0; 23]))
        .with("text.npy", npy(1, "<U3", false, "(2, 3)", &[0; 72]));
    for (second, message) in [
        ("3x2xf32=1", "argument 1: expected 2x3xf32, but got 3x2xf32"),
        ("2x3xf32=1,2", "argument 1: 2x3xf32 needs 6 numbers, but got 2"),
        ("2x3xf32=one", "argument 1: `one` is not a value of f32"),
        ("2x3xf32=[[1,2],[3,4],[5,6]]", "argument 1: the values of 2x3xf32: the outer list has 3 items, not 2"),
        ("2x3xf32=1e39", "argument 1: `1e39` overflows f32"),
        ("double.npy", "argument 1: double.npy: expected 2x3xf32, but got 2x3xf64"),
        ("short.npy", "argument 1: short.npy: 2x3xf32 needs 24 bytes of data, but the file has 23"),
        ("text.npy", "argument 1: text.npy: expected elements of f32, but got `<U3`"),
        ("add.mlir", "argument 1: add.mlir: this is not a .npy file"),
        ("absent.npy", "argument 1: cannot read absent.npy"),
        ("", "argument 1: expected 2x3xf32, but got nothing"),
        ("2x3xf32=1 2x3xf32=1", "the program takes 2 inputs, but got 3"),
    ] {
        folder.pjrt(&format!("run add.mlir 2x3xf32=1 {second}")).fails(2, &[message]);
    }
}

#[test]
fn bad_usage() {
    let folder = Folder::new().with("add.mlir", ADD);
    folder.pjrt("").fails(2, &["Usage"]);
    folder.pjrt("run absent.mlir").fails(2, &["cannot read absent.mlir"]);
    folder.pjrt("run add.mlir --backend tpu").fails(2, &["tpu", "cpu, cuda"]);
    folder.pjrt("run add.mlir --random --out add.mlir").fails(2, &["cannot create add.mlir"]);
    folder.pjrt("bench add.mlir --random --seconds nan").fails(2, &["--seconds"]);
    folder.pjrt("PJRT_CPU_DEVICES=many run add.mlir --random").fails(2, &["PJRT_CPU_DEVICES", "many"]);
}

#[test]
fn a_device_that_is_not_there() {
    let folder = Folder::new().with("add.mlir", ADD);
    folder.pjrt("run add.mlir --random --device 99").fails(3, &["99"]);
    folder.pjrt("CUDA_VISIBLE_DEVICES= run add.mlir --random --backend cuda").fails(3, &["CUDA"]);
}

#[test]
fn running_out_of_memory_is_a_failed_run() {
    let folder =
        Folder::new().with("large.mlir", identity("1000000xf32")).with("vast.mlir", identity("9999999999999999xf32"));
    folder.pjrt("PJRT_MEMORY_LIMIT=1M run large.mlir --random").fails(1, &["4000000"]);
    folder.pjrt("run vast.mlir --random").fails(1, &["argument 0"]);
}
