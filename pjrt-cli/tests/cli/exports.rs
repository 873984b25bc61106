//! JAX exports and their weights. `pjrt-rust/tests/python` compares many more with JAX.

use crate::Folder;

fn folder() -> Folder {
    let data = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../pjrt-rust/tests/data");
    let names = ["mlp.jax", "mlp_fixed.jax", "mlp.safetensors", "mlp.npz"];
    names.into_iter().fold(Folder::new(), |folder, name| folder.with(name, std::fs::read(data.join(name)).unwrap()))
}

#[test]
fn inputs_fill_what_the_weights_leave_and_fix_the_sizes() {
    let folder = folder();
    let report = folder.pjrt("run mlp.jax --weights mlp.safetensors 1x4xf32=0,0.01,0.02,0.03 --json").json();
    let logits = &report["results"][0];
    assert_eq!([&logits["name"], &logits["type"]], ["logits", "1x2xf32"]);
    let expected = include_str!("../../../pjrt-rust/tests/data/mlp_logits.txt").lines().next().unwrap();
    for (position, expected) in serde_json::from_str::<Vec<f64>>(expected).unwrap().into_iter().enumerate() {
        let found: f64 = logits["preview"][position].as_str().unwrap().parse().unwrap();
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
    }
    assert!(
        folder
            .pjrt("run mlp_fixed.jax --weights mlp.npz --random")
            .succeeds()
            .starts_with("result 0 (logits): 2x2xf32")
    );
    assert_eq!(folder.pjrt("bench mlp.jax 37x4xf32=1 --weights mlp.npz --runs 2 --json").json()["runs"], 2);
    let results = |line: &str| folder.pjrt(line).json()["memory"]["output_bytes"].as_u64().unwrap();
    assert_eq!(results("explain mlp.jax --weights mlp.npz 37x4xf32=1 --json"), (37 * 2 + 1) * 4);
    assert_eq!(results("explain mlp_fixed.jax --json"), (2 * 2 + 1) * 4);
}

#[test]
fn print_shows_the_signature() {
    let folder = folder();
    assert!(
        folder
            .pjrt("print mlp.jax")
            .succeeds()
            .contains("\n//   x: (batch)x4xf32\n// results:\n//   logits: (batch)x2xf32\n")
    );
    let fixed = folder.pjrt("print mlp_fixed.jax").succeeds();
    assert!(fixed.starts_with("// mlp, exported for tpu, cpu, cuda\n"), "{fixed}");
    assert!(fixed.ends_with(&folder.with("again.mlir", &fixed).pjrt("print again.mlir").succeeds()));
}

#[test]
fn a_plain_module_may_have_dynamic_shapes() {
    let folder = Folder::new().with("same.mlir", crate::identity("?x2xi32"));
    assert_eq!(folder.pjrt("run same.mlir 1x2xi32=3,4").succeeds(), "result 0: 1x2xi32 = [3, 4]\n");
    assert!(folder.pjrt("print same.mlir").succeeds().contains("arg0: ?x2xi32"));
}

#[test]
fn mistakes_are_named() {
    let folder = folder();
    for (line, message) in [
        ("run mlp.jax --weights mlp.npz", "`mlp` takes 1 inputs (x: (batch)x4xf32), but got 0"),
        ("run mlp.jax 2x4xf32=1", "`mlp` takes 27 inputs (params.head: 4x2xf32, "),
        ("run mlp.jax --weights mlp.npz 2x5xf32=1", "the input `x`: expected (batch)x4xf32, but got 2x5xf32"),
        ("run mlp.jax --weights mlp.npz 0x4xf32=1", "Expected value >= 1 for dimension variable 'batch'"),
        ("explain mlp.jax --weights mlp.npz", "has to be given to fix its sizes, as a file or as in 1x4xf32=1"),
        ("run mlp.jax --weights absent.npz", "absent.npz: cannot read it"),
        ("run mlp.safetensors --weights mlp.jax", "this is a .safetensors file, not a program"),
    ] {
        folder.pjrt(line).fails(2, &[message]);
    }
}
