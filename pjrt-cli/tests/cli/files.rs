//! Each way of writing the same input gives the same result.

use crate::{ADD, Folder, identity, npy};

const SUM: &str = "result 0: 2x3xf32 = [11.0, 12.0, 13.0, 14.0, 15.0, 16.0]\n";

#[test]
fn arrays_in_any_order_byte_order_and_version() {
    for version in 1..=3 {
        for (fortran, values) in [(false, [1f32, 2., 3., 4., 5., 6.]), (true, [1., 4., 2., 5., 3., 6.])] {
            for (descr, data) in [("<f4", values.map(f32::to_le_bytes)), (">f4", values.map(f32::to_be_bytes))] {
                let file = npy(version, descr, fortran, "(2, 3)", data.as_flattened());
                let folder = Folder::new().with("add.mlir", ADD).with("x=1.npy", file);
                assert_eq!(folder.pjrt("run add.mlir x=1.npy 2x3xf32=10").succeeds(), SUM);
            }
        }
    }
}

/// The codes and bytes are those that NumPy writes, with `ml_dtypes` for the types that it lacks.
#[test]
fn every_kind_of_element_is_read_and_written() {
    for (element, descr, data, values) in [
        ("i1", "|b1", &[2, 0][..], "true, false"),
        ("i2", "<V1", &[3, 1], "-1, 1"),
        ("i4", "<V1", &[0x0f, 1], "-1, 1"),
        ("i4", "|V1", &[0xff, 1], "-1, 1"),
        ("ui4", "<V1", &[0x0f, 1], "15, 1"),
        ("i8", "|i1", &[0xff, 1], "-1, 1"),
        ("ui16", ">u2", &[1, 0, 0, 1], "256, 1"),
        ("i64", ">i8", &[(-2i64).to_be_bytes(), 3i64.to_be_bytes()].concat(), "-2, 3"),
        ("f4E2M1FN", "<V1", &[0x0a, 0x02], "-1.0, 1.0"),
        ("f6E2M3FN", "<V1", &[0x28, 0x08], "-1.0, 1.0"),
        ("f8E4M3FN", "<V1", &[0xb8, 0x38], "-1.0, 1.0"),
        ("f8E5M2", "<f1", &[0xbc, 0x3c], "-1.0, 1.0"),
        ("bf16", "<V2", &[0x80, 0xbf, 0x80, 0x3f], "-1.0, 1.0"),
        ("bf16", ">V2", &[0xbf, 0x80, 0x3f, 0x80], "-1.0, 1.0"),
        ("f16", "<f2", &[0, 0xbc, 0, 0x7c], "-1.0, inf"),
        ("f64", "<f8", &[0.1f64.to_le_bytes(), f64::NAN.to_le_bytes()].concat(), "0.1, NaN"),
        ("complex<f32>", ">c8", [1f32, 2., 3., 4.].map(f32::to_be_bytes).as_flattened(), "(1.0, 2.0), (3.0, 4.0)"),
    ] {
        let program = identity(&format!("2x{element}"));
        let folder = Folder::new().with("same.mlir", program).with("x.npy", npy(1, descr, false, "(2,)", data));
        let expected = format!("result 0: 2x{element} = [{values}]\n");
        assert_eq!(folder.pjrt("run same.mlir x.npy --out results").succeeds(), expected);
        assert_eq!(folder.pjrt("run same.mlir results/out_000.npy").succeeds(), expected);
    }
}

#[test]
fn a_result_is_written_as_numpy_would() {
    let folder = Folder::new().with("same.mlir", identity("2xi16"));
    folder.pjrt("run same.mlir 2xi16=1,-2 --out a/b").succeeds();
    let header = format!("{:117}\n", "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }");
    assert_eq!(
        folder.read("a/b/out_000.npy"),
        [b"\x93NUMPY\x01\0\x76\0", header.as_bytes(), &[1, 0, 0xfe, 0xff]].concat()
    );
}

#[test]
fn scalars_and_empty_arrays() {
    let folder = Folder::new().with("scalar.mlir", identity("i8")).with("empty.mlir", identity("0x3xf32"));
    let folder = folder
        .with("scalar.npy", npy(1, "|i1", false, "()", &[7]))
        .with("empty.npy", npy(1, "<f4", true, "(0, 3)", &[]));
    assert_eq!(folder.pjrt("run scalar.mlir scalar.npy").succeeds(), "result 0: i8 = [7]\n");
    assert_eq!(folder.pjrt("run empty.mlir empty.npy").succeeds(), "result 0: 0x3xf32 = []\n");
}

#[test]
fn programs_as_other_tools_save_them() {
    for program in [
        ADD.replace('\n', "\r\n"),
        format!("// A comment.\n{ADD}").replace('\n', "\r"),
        format!("\u{feff}{ADD}"),
        format!("// Adds \"x\" {{ and y — é\n{}", ADD.replace('\n', " // a comment\n")),
        format!("#place = loc(\"model.py\":3:4)\n{}", ADD.replace("xf32>\n", "xf32> loc(callsite(\"f\" at #place))\n")),
    ] {
        let folder = Folder::new().with("add.mlir", program);
        assert_eq!(folder.pjrt("run add.mlir 2x3xf32=1,2,3,4,5,6 2x3xf32=10").succeeds(), SUM);
    }
}

#[test]
fn random_arguments_follow_their_seed() {
    let folder = Folder::new().with("add.mlir", ADD);
    let [first, again, other] =
        [1, 1, 2].map(|seed| folder.pjrt(&format!("run add.mlir --random --seed {seed}")).succeeds());
    assert!(first == again && first != other, "{first}{again}{other}");
}
