//! Custom calls and collectives, which the verifier does not check.

use pjrt_core::ElementType::*;
use pjrt_core::{ErrorCode, Shape};
use pjrt_stablehlo::ir::Literal;

use crate::support::{Call, array, assert_near, from_bits, noise, numbers, run, shape};

fn call(target: &str, attributes: &str, arguments: &[Literal], results: &[Shape]) -> String {
    let rest = &format!("{{call_target_name = \"{target}\"{attributes}}}");
    Call { op: "stablehlo.custom_call", rest, arguments, results }.text()
}

#[test]
fn annotations_change_nothing() {
    let arguments = [array(C64, &[2, 3], noise)];
    for target in ["LayoutConstraint", "Sharding", "annotate_device_placement"] {
        assert_eq!(run(&call(target, "", &arguments, &[shape(C64, &[2, 3])]), &arguments).unwrap(), arguments);
    }
}

#[test]
fn the_elementwise_functions_of_jaxlib_and_xla_are_known() {
    let arguments = [array(F64, &[2], |i| [0.5, 4.0][i].into())];
    let euler = 0.577_215_664_901_532_9;
    for (target, expected) in [
        ("cpu_lgamma_ffi", [std::f64::consts::PI.sqrt().ln(), 6f64.ln()]),
        ("cpu_digamma_ffi", [-euler - 4f64.ln(), 11.0 / 6.0 - euler]),
        ("mhlo.erf", [0.520_499_877_813_046_5, 0.999_999_984_582_742_1]),
        ("mhlo.tan", [0.5f64.tan(), 4f64.tan()]),
    ] {
        let results = run(&call(target, "", &arguments, &[shape(F64, &[2])]), &arguments).unwrap();
        assert_near(&numbers(&results[0]), &expected.map(Into::into), 4.0 * f64::EPSILON, target);
        let mistyped = run(&call(target, "", &arguments, &[shape(F32, &[2])]), &arguments).unwrap_err();
        assert_eq!(mistyped.code(), ErrorCode::InvalidArgument);
    }
}

#[test]
fn the_top_k_of_xla_is_known() {
    let arguments = [array(F32, &[4], |i| [3.0, 9.0, -1.0, 5.0][i].into())];
    let top_two = |settings: &str| {
        let attributes = format!(", mhlo.attributes = {{{settings}}}, mhlo.version = 1 : i64");
        run(&call("mhlo.topk", &attributes, &arguments, &[shape(F32, &[2]), shape(S32, &[2])]), &arguments)
    };
    let results = top_two("k = 2 : i64, largest = true").unwrap();
    assert_near(&numbers(&results[0]), &[9.0, 5.0].map(Into::into), 0.0, "values");
    assert_eq!(results[1], from_bits(S32, &[2], |i| [1, 3][i]));
    assert_eq!(top_two("k = 3 : i64").unwrap_err().code(), ErrorCode::InvalidArgument);
    assert_eq!(top_two("k = 2 : i64, largest = false").unwrap_err().code(), ErrorCode::Unimplemented);
}

#[test]
fn a_sparse_product_leaves_out_what_is_out_of_range() {
    let integers = |values: &'static [i32]| from_bits(S32, &[values.len()], |i| values[i].cast_unsigned().into());
    // The rows have two entries, none, three of which two are padding, and an end that is past the entries.
    let arguments = [
        array(F32, &[6], |i| [1.0, 2.0, f64::NAN, 3.0, f64::NAN, 4.0][i].into()),
        integers(&[-7, 2, 2, 5, 1000]),
        integers(&[0, 2, 3, 1, -1, 0]),
        array(F32, &[3], |i| [1.0, 10.0, 100.0][i].into()),
    ];
    let product = |result| run(&call("cpu_csr_sparse_dense_ffi", "", &arguments, &[result]), &arguments);
    let results = product(shape(F32, &[4])).unwrap();
    assert_near(&numbers(&results[0]), &[201.0, 0.0, 30.0, 4.0].map(Into::into), 0.0, "the product");
    for wrong in [shape(F32, &[5]), shape(F64, &[4]), shape(F32, &[4, 1])] {
        assert_eq!(product(wrong).unwrap_err().code(), ErrorCode::InvalidArgument);
    }
}

#[test]
fn approximate_top_k_is_exact() {
    let values = array(F32, &[4, 2], |i| [1.0, 8.0, 7.0, 2.0, 3.0, 6.0, 5.0, 4.0][i].into());
    let arguments =
        [values, from_bits(S32, &[4, 2], |i| i as u64 / 2), array(F32, &[], noise), from_bits(S32, &[], |_| 0)];
    let attributes =
        ", called_computations = [@greater], mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}";
    let program = call("ApproxTopK", attributes, &arguments, &[shape(F32, &[2, 2]), shape(S32, &[2, 2])])
        + "func.func @greater(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
             %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
             return %0 : tensor<i1>
           }";
    let results = run(&program, &arguments).unwrap();
    assert_eq!(numbers(&results[0]), [7.0, 8.0, 5.0, 6.0].map(Into::into));
    assert_eq!(results[1], from_bits(S32, &[2, 2], |i| [1, 0, 3, 2][i]));
}

#[test]
fn a_false_shape_assertion_gives_its_message() {
    let program = |limit: i32| {
        format!(
            "func.func @main(%x: tensor<3xf32>) {{
               %size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<3xf32>) -> tensor<i32>
               %limit = stablehlo.constant dense<{limit}> : tensor<i32>
               %fits = stablehlo.compare LT, %size, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.custom_call @dce_sink(%x) {{has_side_effect = true}} : (tensor<3xf32>) -> ()
               stablehlo.custom_call @shape_assertion(%fits, %size) {{error_message = \"{{0}} is too many\"}}
                 : (tensor<i1>, tensor<i32>) -> ()
               return
             }}"
        )
    };
    let arguments = [array(F32, &[3], noise)];
    run(&program(4), &arguments).unwrap();
    assert!(run(&program(3), &arguments).unwrap_err().message().ends_with("3 is too many"));
}

#[test]
fn a_wrong_signature_is_refused_by_name() {
    let types = [shape(F32, &[]), shape(F32, &[2, 3]), shape(S32, &[3, 3])];
    let lists: Vec<&[Shape]> = vec![&types[..1], &types[1..2], &types[2..], &types[..2], &types[1..]];
    for target in
        ["Qr", "Eigh", "ProductOfElementaryHouseholderReflectors", "ApproxTopK", "dce_sink", "shape_assertion"]
    {
        for (operands, results) in lists.iter().chain([&&types[..0]]).flat_map(|a| lists.iter().map(move |b| (a, b))) {
            let arguments: Vec<_> =
                operands.iter().map(|shape| from_bits(shape.element(), shape.dims(), |_| 0)).collect();
            let error = run(&call(target, "", &arguments, results), &arguments).unwrap_err();
            assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(target), "{error}");
        }
    }
    let error = run(&call("my_kernel", "", &[], &types[..1]), &[]).unwrap_err();
    assert!(error.code() == ErrorCode::Unimplemented && error.message().contains("my_kernel"), "{error}");
}

#[test]
fn collectives_on_one_device_may_name_no_other() {
    let (arguments, results) = (&[array(F32, &[3], noise)], &[shape(F32, &[3])]);
    let permute = |pairs: &str| {
        Call {
            op: "stablehlo.collective_permute",
            rest: &format!("{{source_target_pairs = {pairs}}}"),
            arguments,
            results,
        }
        .run()
    };
    assert_eq!(permute("dense<0> : tensor<1x2xi64>").unwrap(), arguments);
    assert_eq!(numbers(&permute("dense<> : tensor<0x2xi64>").unwrap()[0]), [0.0.into(); 3]);
    let error = permute("dense<[[0, 1]]> : tensor<1x2xi64>").unwrap_err();
    assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains("names the id 1"), "{error}");
}
