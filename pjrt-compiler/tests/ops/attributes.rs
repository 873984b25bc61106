//! Attributes that bear on a compiled program's results or on how it is called.

use pjrt_core::ElementType::F32;
use pjrt_core::{Alias, ClientOptions, ErrorCode, LoadedExecutable, Result};

use crate::support::{array, noise, numbers, run};

/// Compiles the negation of a matrix, with attributes of the module, the parameter and the result.
fn negation(module: &str, parameter: &str, result: &str) -> Result<Box<dyn LoadedExecutable>> {
    pjrt_cpu::client(&ClientOptions::default())?.compile_mlir(format!(
        "!m = tensor<2x3xf32>
         module attributes {{{module}}} {{ func.func @main(%x: !m {{{parameter}}}) -> (!m {{{result}}}) {{
           %y = stablehlo.negate %x : !m
           return %y : !m
         }} }}"
    ))
}

#[test]
fn only_the_row_major_layout_is_accepted() {
    let mode = |layout: &str| format!("mhlo.layout_mode = \"{layout}\"");
    let listed = |order: &str| format!("mhlo.xla_entry_computation_result_layout = [dense<{order}> : tensor<2xindex>]");
    for layout in ["default", "auto", "{1,0}"] {
        negation(&listed("[1, 0]"), &mode(layout), &mode(layout)).unwrap();
    }
    let tiled = "mhlo.xla_entry_computation_parameter_tiles = [[dense<[8, 128]> : tensor<2xindex>]]";
    for (refused, name) in [
        (negation("", &mode("{0,1}"), ""), "parameter 0: `mhlo.layout_mode"),
        (negation("", "", &mode("{0,1}")), "result 0: `mhlo.layout_mode"),
        (negation("", &mode("{1,0:T(8,128)}"), ""), "mhlo.layout_mode"),
        (negation(&listed("[0, 1]"), "", ""), "mhlo.xla_entry_computation_result_layout"),
        (negation(tiled, "", ""), "mhlo.xla_entry_computation_parameter_tiles"),
    ] {
        let error = refused.unwrap_err();
        assert!(error.code() == ErrorCode::Unimplemented && error.message().contains(name), "{error}");
    }
}

#[test]
fn an_attribute_of_the_wrong_type_is_refused() {
    for name in ["tf.aliasing_output", "jax.buffer_donor", "mhlo.memory_kind", "mhlo.layout_mode"] {
        let error = negation("", &format!("{name} = [0]"), "").unwrap_err();
        assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(name), "{error}");
    }
}

#[test]
fn an_alias_of_the_module_donates_its_parameter() {
    let alias = r#"mhlo.input_output_alias = [{output_index = array<i64>,
        alias = {kind = "must_alias", parameter_index = array<i64>, parameter_number = 0}}]"#;
    assert_eq!(negation(alias, "", "").unwrap().aliases().unwrap(), [Alias::new(0, 0)]);
}

#[test]
fn an_alias_of_the_module_donates_one_array_of_a_tuple() {
    let program = |part: &str| {
        format!(
            r#"!inner = tuple<tensor<i8>, tensor<2xf32>>
            module attributes {{mhlo.input_output_alias = [{{output_index = array<i64>,
                alias = {{kind = "may_alias", parameter_index = array<i64: {part}>, parameter_number = 0}}}}]}} {{
              func.func @main(%all: tuple<tensor<2xf32>, !inner>) -> tensor<2xf32> {{
                %a = stablehlo.get_tuple_element %all[0] : (tuple<tensor<2xf32>, !inner>) -> tensor<2xf32>
                %inner = stablehlo.get_tuple_element %all[1] : (tuple<tensor<2xf32>, !inner>) -> !inner
                %b = stablehlo.get_tuple_element %inner[1] : (!inner) -> tensor<2xf32>
                %difference = stablehlo.subtract %a, %b : tensor<2xf32>
                return %difference : tensor<2xf32>
              }}
            }}"#
        )
    };
    let client = pjrt_cpu::client(&pjrt_core::ClientOptions::new()).unwrap();
    let executable = client.compile_mlir(program("1, 1")).unwrap();
    let a = client.upload(&[5f32, 7.], [2]).unwrap();
    let b = client.upload(&[1f32, 2.], [2]).unwrap();
    let results = executable.run(&[&a, &client.upload(&[0i8], []).unwrap(), &b]).unwrap();
    assert_eq!(results[0].to_vec::<f32>().wait().unwrap(), [4., 5.]);
    assert!(b.is_deleted() && !a.is_deleted());
    for part in ["1", "2", "0, 0"] {
        let error = client.compile_mlir(program(part)).unwrap_err();
        assert!(error.message().contains(&format!("no array at [{part}] of parameter 0")), "{error}");
    }
}

#[test]
fn the_error_for_hlo_names_the_remedy() {
    let client = pjrt_cpu::client(&pjrt_core::ClientOptions::new()).unwrap();
    let error = client.compile(pjrt_core::Program::new("", "hlo"), &Default::default()).unwrap_err();
    assert!(error.message().contains("XLA_STABLEHLO_COMPILE=1"), "{error}");
}

#[test]
fn a_tolerance_of_one_ulp_is_met() {
    let x = [array(F32, &[4000], |i| noise(i) * 20.0)];
    let logistic: fn(f64) -> f64 = |x| 1.0 / (1.0 + (-x).exp());
    for (function, exact) in [("tan", f64::tan as fn(f64) -> f64), ("tanh", f64::tanh), ("logistic", logistic)] {
        let text = format!(
            "func.func @main(%x: tensor<4000xf32>) -> tensor<4000xf32> {{
               %y = stablehlo.{function} %x {{result_accuracy = #stablehlo.result_accuracy<ulps = 1,
                 mode = #stablehlo.result_accuracy_mode<TOLERANCE>>}} : tensor<4000xf32>
               return %y : tensor<4000xf32>
             }}"
        );
        for (x, y) in numbers(&x[0]).iter().zip(numbers(&run(&text, &x).unwrap()[0])) {
            let nearest = (exact(x.re) as f32).abs();
            let ulp = f64::from(nearest.next_up() - nearest);
            assert!((y.re - exact(x.re)).abs() <= ulp, "{function}({}) is {}", x.re, y.re);
        }
    }
}

#[test]
fn a_composite_with_an_unknown_attribute_means_its_decomposition() {
    let text = r#"!v = tensor<2xf32>
        func.func @main(%x: !v) -> !v {
          %y = stablehlo.composite "chlo.square" %x {composite_attributes = {negated = true}, decomposition = @f} : (!v) -> !v
          return %y : !v
        }
        func.func private @f(%x: !v) -> !v {
          %square = stablehlo.multiply %x, %x : !v
          %y = stablehlo.negate %square : !v
          return %y : !v
        }"#;
    let results = run(text, &[array(F32, &[2], |i| (i as f64 + 2.0).into())]).unwrap();
    assert_eq!(numbers(&results[0]), [-4.0, -9.0].map(Into::into));
}
