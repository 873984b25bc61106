//! Programs with shardings: which collectives they get, and which are refused.

use pjrt_core::{ClientOptions, ErrorCode, LoadedExecutable, Result};

/// Takes the sharding of each parameter over a 2 x 2 mesh `@m`. `M` is an 8 x 8 matrix. It is printed and saved on the way.
fn compile(parameters: &[&str], body: &str) -> Result<Box<dyn LoadedExecutable>> {
    let parameter = |(i, cuts)| format!("%a{i}: M {{sdy.sharding = #sdy.sharding<{cuts}>}}");
    let parameters: Vec<_> = parameters.iter().enumerate().map(parameter).collect();
    let text = format!(
        "module attributes {{mhlo.num_partitions = 4 : i32}} {{
           sdy.mesh @m = <[\"x\"=2, \"y\"=2]>
           func.func @main({}) -> M {{\n{body}\nreturn %r : M\n}}
         }}",
        parameters.join(", ")
    );
    let client = pjrt_cpu::client(&ClientOptions::new().with("cpu_devices", 4))?;
    let text = pjrt_stablehlo::read(text.replace('M', "tensor<8x8xf32>").as_bytes(), None)?.to_string();
    client.deserialize_executable(&client.compile_mlir(text)?.serialize()?, None)
}

const ROWS: &str = r#"@m, [{"x"}, {}]"#;
const COLUMNS: &str = r#"@m, [{}, {"y"}]"#;
const BOTH: &str = r#"@m, [{"x"}, {"y"}]"#;
const PRODUCT: &str = "%r = stablehlo.dot_general %a0, %a1, contracting_dims = [1] x [0] : (M, M) -> M";

fn manual(taken: &str, tile: &str) -> String {
    format!(
        "%r = sdy.manual_computation(%a0) in_shardings=[<{taken}>] out_shardings=[<{taken}>] manual_axes={{\"x\"}}
           (%own: tensor<{tile}xf32>) {{ sdy.return %own : tensor<{tile}xf32> }} : (M) -> M"
    )
}

#[test]
fn only_what_must_move_is_exchanged() {
    let constraint = format!("%r = sdy.sharding_constraint %a0 <{ROWS}> : M");
    for (parameters, body, exchanges, tiles) in [
        (&[ROWS, COLUMNS][..], "%r = stablehlo.add %a0, %a1 : M", &[][..], [2, 2]),
        (&[ROWS, COLUMNS], PRODUCT, &[], [2, 2]),
        (&[BOTH, r#"@m, [{"y"}, {}]"#], PRODUCT, &["all_reduce"], [2, 1]),
        (&[ROWS, ROWS], PRODUCT, &["all_gather"], [2, 1]),
        (&[BOTH], "%r = stablehlo.reverse %a0, dims = [1] : M", &["all_gather"], [2, 2]),
        (&[BOTH], &constraint, &["all_gather"], [2, 1]),
        (&[ROWS], &manual(ROWS, "4x8"), &[], [2, 1]),
        (&[BOTH], &manual(r#"@m, [{"x", ?}, {?}]"#, "4x8"), &[], [2, 2]),
    ] {
        let executable = compile(parameters, body).unwrap();
        let plan = executable.plan_text().unwrap();
        let names: Vec<_> =
            plan.split(" bytes in ").skip(1).filter_map(|rest| rest.split_once(" among")).map(|pair| pair.0).collect();
        assert_eq!((&names[..], executable.result_shardings()[0].tiles()), (exchanges, &tiles[..]), "{body}\n{plan}");
        assert_eq!(executable.result_shapes()[0].dims(), tiles.map(|count| 8 / count));
    }
}

#[test]
fn invalid_shardings_are_refused_with_their_fault() {
    let negation = "%r = stablehlo.negate %a0 : M";
    for (sharding, body, fault) in [
        (r#"@other, [{}, {}]"#, negation, "there is no mesh @other"),
        (r#"@m, [{"z"}, {}]"#, negation, "has no axis \"z\""),
        (r#"@m, [{"x"}, {"x"}]"#, negation, "used twice"),
        (r#"@m, [{"x":(2)2}, {}]"#, negation, "has no part (2)2"),
        (r#"@m, [{"x":(0)0}, {}]"#, negation, "has no part (0)0"),
        (r#"@m, [{"x"}]"#, negation, "a sharding of 1 dimensions does not fit"),
        (r#"@m, [{x}, {}]"#, negation, "expected a string"),
        (r#"mesh<["i"=2]>, [{"i"}, {}]"#, negation, "a mesh has 2 devices, but there are 4 partitions"),
        (r#"mesh<["i"=0]>, [{"i"}, {}]"#, negation, "between 1 and"),
        (r#"mesh<["i"=4], device_ids=[0, 1, 2, 2]>, [{"i"}, {}]"#, negation, "each of them once"),
        (ROWS, &manual(ROWS, "2x8"), "but the body has tensor<2x8xf32>"),
    ] {
        let error = compile(&[sharding], body).unwrap_err();
        assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(fault), "{fault}: {error}");
    }
}
