//! Attributes are honoured or refused by name, and never read and then dropped.

use pjrt_core::ErrorCode::{self, InvalidArgument, Unimplemented};
use pjrt_stablehlo::ir::Rules;
use pjrt_stablehlo::{read, read_by_rules};

use crate::{printed, with_ops};

crate::trials!(
    a_misspelt_attribute_is_refused_by_name,
    attributes_of_other_dialects_are_accepted,
    an_invalid_accuracy_is_refused,
    a_tolerance_is_met_or_refused,
    invalid_transfers_are_refused,
    invalid_custom_calls_are_refused,
    an_alias_of_the_module_moves_to_its_parameter,
    collectives_and_transfers_read_back,
    a_chlo_op_in_bytecode_keeps_its_broadcast_dimensions,
);

/// `!m` is a matrix and `!t` a token.
fn program(op: &str) -> String {
    let parameters = "%x: !m, %t: !t, %d: tensor<f64>, %s: tensor<f32>";
    format!("!m = tensor<2x3xf32>\n!t = !stablehlo.token\n{}", with_ops(parameters, op))
}

/// The first release took each of these, so the program of one of its executables may have it.
#[track_caller]
fn assert_refused(op: &str, code: ErrorCode, expected: &str) {
    let error = read(program(op).as_bytes(), None).map(drop).expect_err(op);
    let first_line = error.message().lines().next().unwrap();
    assert!(error.code() == code && first_line.contains(expected), "{op}: {error:?}");
    read_by_rules(program(op).as_bytes(), None, Rules::FirstRelease).expect(op);
}

fn a_misspelt_attribute_is_refused_by_name() {
    let window = r#"%y = "stablehlo.reduce_window"(%x, %s) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        stablehlo.return %a : tensor<f32> }) {window_dimensions = array<i64: 1, 1>, window_dilation = array<i64: 1, 1>}
        : (!m, tensor<f32>) -> !m"#;
    let permute =
        r#"%y = "stablehlo.collective_permute"(%x) {source_target_pair = dense<0> : tensor<1x2xi64>} : (!m) -> !m"#;
    let send = r#"%u = "stablehlo.send"(%x, %t) {is_host_transfr = true} : (!m, !t) -> !t"#;
    for (op, name) in [
        (window, "window_dilation"),
        (permute, "source_target_pair"),
        (send, "is_host_transfr"),
        ("%y = stablehlo.add %x, %x {result_accuracy = 1} : !m", "result_accuracy"),
        ("%y = chlo.broadcast_add %x, %x {broadcast_dims = array<i64: 1, 0>} : (!m, !m) -> !m", "broadcast_dims"),
        ("check.expect_almost_eq %x, %x {tolerence = 0.0} : !m", "tolerence"),
    ] {
        assert_refused(op, Unimplemented, &format!("the attribute `{name}` is not supported"));
    }
}

fn attributes_of_other_dialects_are_accepted() {
    let hints = r#"{mhlo.frontend_attributes = {_xla_compute_type = "host"}, my.note, xla_shape = "f32[2,3]{0,1}"}"#;
    let [with, without] = [hints, ""].map(|hints| printed(program(&format!("%y = stablehlo.add %x, %x {hints} : !m"))));
    assert_eq!(with.unwrap(), without.unwrap());
}

fn with_accuracy(function: &str, of: &str, bounds: &str, mode: &str) -> String {
    let operand = if of == "f64" { "%d" } else { "%s" };
    format!(
        "%y = stablehlo.{function} {operand} {{result_accuracy = #stablehlo.result_accuracy<{bounds}
         mode = #stablehlo.result_accuracy_mode<{mode}>>}} : tensor<{of}>"
    )
}

fn an_invalid_accuracy_is_refused() {
    for (bounds, mode, expected) in [
        ("", "TOLERANCE", "needs `atol`, `rtol` or `ulps`"),
        ("ulps = 2,", "DEFAULT", "mode DEFAULT cannot have"),
        ("rtol = 0.5,", "HIGHEST", "mode HIGHEST cannot have"),
        ("", "BEST", "must be one of DEFAULT, HIGHEST, TOLERANCE"),
        ("ulp = 2,", "TOLERANCE", "has no field `ulp`"),
    ] {
        assert_refused(&with_accuracy("sine", "f32", bounds, mode), InvalidArgument, expected);
    }
    assert_refused(
        "%y = stablehlo.sine %x {result_accuracy = \"high\"} : !m",
        InvalidArgument,
        "`result_accuracy` must be",
    );
}

fn a_tolerance_is_met_or_refused() {
    let is_widened = |function, of, bounds, mode| {
        let text = printed(program(&with_accuracy(function, of, bounds, mode))).unwrap();
        text.contains("stablehlo.convert")
    };
    assert!(!is_widened("exponential", "f32", "", "HIGHEST"));
    assert!(!is_widened("exponential", "f32", "ulps = 4,", "TOLERANCE"));
    assert!(!is_widened("exponential", "f64", "rtol = 1.0e-14,", "TOLERANCE"));
    assert!(!is_widened("tanh", "f32", "atol = 1.0e-6,", "TOLERANCE"));
    assert!(!is_widened("sqrt", "f64", "ulps = 1,", "TOLERANCE"));
    assert!(is_widened("exponential", "f32", "ulps = 1,", "TOLERANCE"));
    assert!(is_widened("log", "f32", "rtol = 2.0e-7,", "TOLERANCE"));
    for (function, of, bounds) in [
        ("exponential", "f64", "ulps = 1,"),
        ("exponential", "f32", "rtol = 1.0e-12,"),
        ("exponential", "f32", "atol = 1.0,"),
        ("sqrt", "f32", "rtol = 1.0e-9,"),
    ] {
        let op = with_accuracy(function, of, bounds, "TOLERANCE");
        assert_refused(&op, Unimplemented, "`result_accuracy` is not supported");
    }
}

fn invalid_transfers_are_refused() {
    let channel = |kind: u8, is_host: bool| {
        format!(
            "{{channel_handle = #stablehlo.channel_handle<handle = 1, type = {kind}>, is_host_transfer = {is_host}}}"
        )
    };
    let send = |kind, is_host| format!("%u = \"stablehlo.send\"(%x, %t) {} : (!m, !t) -> !t", channel(kind, is_host));
    let recv = |kind, is_host| format!("%y:2 = \"stablehlo.recv\"(%t) {} : (!t) -> (!m, !t)", channel(kind, is_host));
    let infeed = |attributes| format!("%y:2 = \"stablehlo.infeed\"(%t) {{{attributes}}} : (!t) -> (!m, !t)");
    for (op, expected) in [
        (send(3, true), "`channel_handle` must be 2, but is 3"),
        (send(2, false), "`channel_handle` must be 1, but is 2"),
        (recv(2, true), "`channel_handle` must be 3, but is 2"),
        (recv(0, false), "`channel_handle` must be 1, but is 0"),
        (infeed("layout = [[0, 1], [0]]"), "`layout` must have 1 entries, but has 2"),
        (infeed("layout = [[0, 0]]"), "`layout` must name each dimension"),
        (infeed("layout = [\"rows\"]"), "`layout` must hold lists of integers"),
        (infeed("layout = 1"), "`layout` must be an array"),
        (infeed("infeed_config = 1"), "`infeed_config` must be a string"),
        ("%y = \"stablehlo.infeed\"(%t) : (!t) -> tuple<!m, !t>".to_owned(), "result 0 must be a tensor"),
    ] {
        assert_refused(&op, InvalidArgument, expected);
    }
    let without_token = send(2, true).replace("(%x, %t)", "(%x)").replace("(!m, !t)", "(!m)");
    assert!(printed(program(&without_token)).unwrap_err().message().contains("must end with a token"));
}

fn invalid_custom_calls_are_refused() {
    for (attributes, expected) in [
        ("backend_config = 3", "`backend_config` must be a string"),
        ("backend_config = {a = 1}", "with `api_version = 4` a dictionary"),
        ("backend_config = \"a\", api_version = 4 : i32", "with `api_version = 4` a dictionary"),
        ("mhlo.backend_config = [1]", "`mhlo.backend_config` must be a dictionary"),
        ("api_version = 9 : i32", "`api_version` must be from 0 to 4"),
        ("output_operand_aliases = 0", "`output_operand_aliases` must be an array"),
        ("operand_layouts = [dense<0> : tensor<1xindex>]", "`operand_layouts` must name each dimension"),
        ("result_layouts = [dense<[1, 0]> : tensor<2xindex>, [1, 0]]", "`result_layouts` must have 1 entries"),
    ] {
        assert_refused(
            &format!("%y = stablehlo.custom_call @f(%x) {{{attributes}}} : (!m) -> !m"),
            InvalidArgument,
            expected,
        );
    }
}

fn an_alias_of_the_module_moves_to_its_parameter() {
    let module = |kind: &str, parameter: u8, output: &str| {
        printed(format!(
            "module attributes {{mhlo.input_output_alias = [{{output_index = array<i64{output}>, alias =
               {{kind = \"{kind}\", parameter_index = array<i64>, parameter_number = {parameter}}}}}]}} {{
             func.func @main(%a: tensor<i8>, %b: tensor<f32>) -> (tensor<i8>, tensor<f32>) {{
               return %a, %b : tensor<i8>, tensor<f32>
             }} }}"
        ))
    };
    assert!(module("may_alias", 1, ": 1").unwrap().contains("%1: tensor<f32> {tf.aliasing_output = 1 : i32}"));
    for (refused, expected) in [
        (module("could_alias", 1, ": 1"), "`kind` must be"),
        (module("may_alias", 2, ": 1"), "there is no parameter 2"),
        (module("may_alias", 1, ": 2"), "no array at the output [2]"),
        (module("may_alias", 1, ""), "no array at the output []"),
    ] {
        let error = refused.unwrap_err();
        assert!(error.code() == InvalidArgument && error.message().contains(expected), "{error:?}");
    }
}

fn collectives_and_transfers_read_back() {
    let ops = r#"%sum = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): stablehlo.return %a : tensor<f32> })
        {replica_groups = dense<[[0, 2], [1, -1]]> : tensor<2x2xi64>, use_global_device_ids,
         channel_handle = #stablehlo.channel_handle<handle = 7, type = 1>} : (!m) -> !m
      %u = "stablehlo.outfeed"(%sum, %t) : (!m, !t) -> !t"#;
    let text = printed(program(ops)).unwrap();
    for part in ["dense<[[0, 2], [1, -1]]>", "handle = 7", "use_global_device_ids", "stablehlo.outfeed"] {
        assert!(text.contains(part), "{text}");
    }
}

/// jaxlib wrote the file from `chlo.broadcast_add` of a 2x2 matrix and a vector, with `broadcast_dimensions = [0]`.
fn a_chlo_op_in_bytecode_keeps_its_broadcast_dimensions() {
    let text = printed(include_bytes!("broadcast_add.bc")).unwrap();
    assert!(text.contains("stablehlo.broadcast_in_dim %1, dims = [0]"), "{text}");
}
