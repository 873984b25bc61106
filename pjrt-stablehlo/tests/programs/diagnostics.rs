//! What a bad program is told.

use pjrt_core::ErrorCode::{InvalidArgument, Unimplemented};
use pjrt_stablehlo::read;

use crate::with_ops;

crate::trials!(
    an_error_shows_the_file_line_column_and_text,
    an_invalid_op_is_told_which_constraint_failed,
    unsupported_things_are_named,
    a_long_line_is_shown_only_around_the_error,
);

const PARAMETERS: &str = "%x: tensor<2x3xf32>, %i: tensor<i32>";

fn an_error_shows_the_file_line_column_and_text() {
    let program = with_ops(PARAMETERS, "  %y = stablehlo.add %x, %z : tensor<2x3xf32>").replace('\n', "\r\n");
    let error = read(program.as_bytes(), Some("a.mlir")).unwrap_err();
    let expected = "a.mlir:2:26: %z is not defined\n  %y = stablehlo.add %x, %z : tensor<2x3xf32>\n";
    assert_eq!(error.message(), format!("{expected}{}^", " ".repeat(25)));
}

fn an_invalid_op_is_told_which_constraint_failed() {
    for (op, expected) in [
        ("%y = stablehlo.add %x, %i : tensor<2x3xf32>", "2:6: stablehlo.add: operand 1 is tensor<i32>, but is used as"),
        ("%y = stablehlo.not %x : tensor<2x3xf32>", "must have boolean or integer elements, but is 2x3xf32"),
        ("%y = stablehlo.reshape %x : (tensor<2x3xf32>) -> tensor<7xf32>", "2x3xf32 has 6 elements, but 7xf32 has 7"),
        ("%y = stablehlo.reverse %x, dims = [1, 1] : tensor<2x3xf32>", "names dimension 1 twice"),
        ("%y = stablehlo.transpose %x, dims = [1, 0] : tensor<2x3xf32>", "the result must be (tensor<3x2xf32>)"),
        ("%y = stablehlo.slice %x [0:3, 0:3] : tensor<2x3xf32>", "0:3 is not within dimension 0 of 2x3xf32"),
        ("%y = \"stablehlo.iota\"() : () -> tensor<2xf32>", "the attribute `iota_dimension` is missing"),
        ("%y = stablehlo.compare LT, %i, %i, UNSIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>", "as UNSIGNED"),
        ("%y = stablehlo.constant dense<[1, 2]> : tensor<3xi32>", "has 3 elements, but this list has 2"),
        ("%y = stablehlo.constant dense<256> : tensor<ui8>", "2:31: `256` is out of range for ui8"),
        ("%y = stablehlo.constant dense<1> : tensor<2xf33>", "expected an element type, but found `f33`"),
        ("%x = stablehlo.negate %i : tensor<i32>", "2:1: %x is already defined"),
        ("%70, %60, %70 = stablehlo.custom_call @f() : () -> (tuple<>, tuple<>, tuple<>)", "%70 is already"),
        (
            "%y = stablehlo.dot_general %i, %i, contracting_dims = [] x [], algorithm = <lhs_precision_type = tf32,
             lhs_component_count = 0> : (tensor<i32>, tensor<i32>) -> tensor<i32>",
            "`lhs_component_count` must be positive",
        ),
        (
            "%y = chlo.scan(%x) inits () dimension=1 { ^bb0(%c: tensor<3xf32>): stablehlo.return %c : tensor<3xf32> }
             : (tensor<2x3xf32>) -> tensor<2x3xf32>",
            "chlo.scan: the body takes (tensor<3xf32>), not (tensor<2xf32>)",
        ),
        (
            "%y = \"chlo.ragged_dot\"(%x, %x, %i) {ragged_dot_dimension_numbers = #chlo.ragged_dot<>}
             : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<i32>) -> tensor<2x3xf32>",
            "chlo.ragged_dot: the group sizes must list integers",
        ),
        (
            "%y = stablehlo.sine %x {result_accuracy = #stablehlo.result_accuracy<atol = -1.0,
             mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : tensor<2x3xf32>",
            "cannot be negative",
        ),
        (
            "%s = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
             %y = stablehlo.dynamic_broadcast_in_dim %x, %s, dims = [0, 1], known_expanding_dimensions = [2]
             : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>",
            "must be distinct ones of the operand, but are [2]",
        ),
        ("%y = stablehlo.convert %i : (tensor<i32>) -> tensor<complex<i1>>", "2:61: the parts of a complex number"),
        ("%y = stablehlo.convert %i : (tensor<i32>) -> tensor<complex<i7>>", "must be floats, but are i7"),
        (
            "%y = \"stablehlo.reduce_window\"(%i, %i) ({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
             stablehlo.return %a : tensor<i32> }) {window_dimensions = array<i64>, padding = dense<> : tensor<0x2xi32>}
             : (tensor<i32>, tensor<i32>) -> tensor<i32>",
            "`padding` must have i64 elements, but is 0x2xi32",
        ),
        ("call @absent() : () -> ()", "there is no function @absent"),
        ("call @main(%x, %i) : (tensor<2x3xf32>, tensor<i32>) -> ()", "@main is called recursively"),
        ("stablehlo.custom_call @f() {a = \"b} : () -> ()", "2:33: the string has no closing quote"),
    ] {
        let error = read(with_ops(PARAMETERS, op).as_bytes(), None).unwrap_err();
        assert!(error.code() == InvalidArgument && error.message().contains(expected), "{op}: {error:?}");
    }
}

fn unsupported_things_are_named() {
    for (parameters, op, expected) in [
        ("%x: tensor<?x3xf32>", "", "dynamic shapes are not supported: tensor<?x3xf32>"),
        ("%x: tensor<2x!quant.uniform<i8:f32, 0.5:-3>>", "", "quantized types are not supported"),
        ("%x: tensor<complex<f16>>", "", "elements of this type are not supported: tensor<complex<f16>>"),
        ("%x: tensor<2xi7>", "", "elements of this type are not supported: tensor<2xi7>"),
        ("%x: tensor<2xf32>", "%y = linalg.exp ins(%x : tensor<2xf32>)", "2:6: linalg.exp is not supported"),
    ] {
        let error = read(with_ops(parameters, op).as_bytes(), None).unwrap_err();
        assert!(error.code() == Unimplemented && error.message().contains(expected), "{error:?}");
    }
}

fn a_long_line_is_shown_only_around_the_error() {
    let op = format!("%y = stablehlo.constant dense<[{0}oops, {0}1]> : tensor<20001xi8>", "1, ".repeat(10_000));
    let error = read(with_ops("", &op).as_bytes(), None).unwrap_err();
    assert!(error.message().contains("1, oops, 1") && error.message().len() < 500, "{error}");
}
