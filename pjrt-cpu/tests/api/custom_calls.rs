//! Registered functions that programs call.

use std::sync::{Arc, Mutex};

use pjrt_core::{Attribute, Client, CustomCall, Error, ErrorCode, Result};

use crate::client;

/// A program of `%x`, four floats, whose body defines `%y`.
fn program(body: &str) -> String {
    format!("func.func @main(%x: !v) -> !v {{\n{body}\nreturn %y : !v\n}}").replace("!v", "tensor<4xf32>")
}

fn run(client: &dyn Client, body: &str) -> Result<Vec<f32>> {
    let x = client.upload(&[1f32, 2., 3., 4.], [4])?;
    let y = client.compile_mlir(program(body))?.run(&[&x])?[0].to_vec().wait();
    assert_eq!(x.to_vec::<f32>().wait()?, [1., 2., 3., 4.], "the argument changed");
    y
}

fn double(call: CustomCall) -> Result<()> {
    let (x, y) = (call.inputs[0].as_slice::<f32>()?, call.outputs[0].as_mut_slice::<f32>()?);
    y.iter_mut().zip(x).for_each(|(y, x)| *y = 2. * x);
    Ok(())
}

#[test]
fn a_function_runs_between_kernels_and_in_loops() {
    let client = client();
    client.register("double", double).unwrap();
    let body = "
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %trips = stablehlo.constant dense<20> : tensor<i32>
        %last:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, !v
        cond {
          %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %reversed = stablehlo.reverse %v, dims = [0] : !v
          %doubled = stablehlo.custom_call @double(%reversed) : (!v) -> !v
          %next = stablehlo.add %i, %one : tensor<i32>
          stablehlo.return %next, %doubled : tensor<i32>, !v
        }
        %y = stablehlo.add %last#1, %x : !v";
    assert_eq!(run(&*client, body).unwrap(), [1., 2., 3., 4.].map(|x| x * 1_048_577.));
}

#[test]
fn only_calls_with_side_effects_run_unused_and_they_keep_their_order() {
    let (client, seen) = (client(), Arc::new(Mutex::new(String::new())));
    let log = seen.clone();
    let note = move |call: CustomCall| {
        log.lock().unwrap().push_str(str::from_utf8(call.config).unwrap());
        Ok(())
    };
    client.register("note", note).unwrap();
    let body = r#"
        %a = stablehlo.custom_call @note(%x) {backend_config = "a", has_side_effect = true} : (!v) -> !v
        %b = stablehlo.custom_call @note(%x) {backend_config = "b"} : (!v) -> !v
        stablehlo.custom_call @note() {backend_config = "c", has_side_effect = true} : () -> ()
        stablehlo.custom_call @note() {backend_config = "c", has_side_effect = true} : () -> ()
        %y = stablehlo.add %a, %x : !v"#;
    assert_eq!(run(&*client, body).unwrap(), [1., 2., 3., 4.], "an output that is not written is zero");
    assert_eq!(*seen.lock().unwrap(), "acc");
}

#[test]
fn an_aliased_operand_is_updated_in_place_and_its_other_readers_see_the_old_values() {
    let client = client();
    let add = |call: CustomCall| {
        assert_eq!(call.inputs[1].address(), call.outputs[1].address());
        assert_eq!(call.inputs[1].as_slice::<f32>().unwrap_err().code(), ErrorCode::FailedPrecondition);
        let (x, y) = (call.inputs[0].as_slice::<f32>()?, call.outputs[1].as_mut_slice::<f32>()?);
        y.iter_mut().zip(x.iter().rev()).for_each(|(y, x)| *y += x);
        Ok(())
    };
    client.register("add_reversed", add).unwrap();
    let call = |operands: &str| {
        format!(
            "stablehlo.custom_call @add_reversed({operands}) {{output_operand_aliases = [#stablehlo.output_operand_alias<
             output_tuple_indices = [1], operand_index = 1, operand_tuple_indices = []>]}} : (!v, !v) -> (!v, !v)"
        )
    };
    let body = format!(
        "%a:2 = {}\n%b:2 = {}\n%c:2 = {}\n%y = stablehlo.multiply %c#1, %a#1 : !v",
        call("%x, %x"),
        call("%x, %a#1"),
        call("%b#1, %b#1")
    );
    assert_eq!(run(&*client, &body).unwrap(), [75.; 4]);
}

#[test]
fn a_function_sees_shapes_attributes_and_device_bytes() {
    let client = client();
    let inspect = |call: CustomCall| {
        let shapes: Vec<_> = call.inputs.iter().map(|input| input.shape().to_string()).collect();
        assert_eq!(shapes, ["complex<f32>", "3xi4", "0xf32", "token"]);
        // SAFETY: the arrays are in host memory, and have these sizes.
        let (number, nibbles) = unsafe {
            (
                *call.inputs[0].address().as_ptr().cast::<[f32; 2]>(),
                *call.inputs[1].address().as_ptr().cast::<[u8; 2]>(),
            )
        };
        assert_eq!((number, nibbles), ([1., 2.], [0x21, 0x0f]));
        assert!(call.inputs[2].as_slice::<f32>()?.is_empty() && call.inputs[2].as_slice::<i32>().is_err());
        let expected = [
            ("axes", Attribute::IntList(vec![1, -2])),
            ("inner.on", Attribute::Bool(true)),
            ("name", Attribute::String("x".into())),
            ("scale", Attribute::Float(0.5)),
            ("size", Attribute::Int(7)),
        ];
        expected.iter().for_each(|(name, value)| assert_eq!(call.attribute(name), Some(value)));
        assert!(call.stream.is_none() && call.device == 0);
        call.outputs[0].as_mut_slice::<f32>().map(|y| y.fill(9.))
    };
    client.register("inspect", inspect).unwrap();
    let body = r#"
        %c = stablehlo.constant dense<(1.0, 2.0)> : tensor<complex<f32>>
        %n = stablehlo.constant dense<[1, 2, -1]> : tensor<3xi4>
        %e = stablehlo.constant dense<> : tensor<0xf32>
        %t = stablehlo.create_token : !stablehlo.token
        %y = stablehlo.custom_call @inspect(%c, %n, %e, %t) {api_version = 4 : i32, backend_config =
               {axes = array<i64: 1, -2>, inner = {on = true}, name = "x", scale = 0.5 : f32, size = 7 : i32}}
             : (tensor<complex<f32>>, tensor<3xi4>, tensor<0xf32>, !stablehlo.token) -> !v"#;
    assert_eq!(run(&*client, body).unwrap(), [9.; 4]);
}

#[test]
fn a_function_that_fails_or_panics_fails_its_launch_alone() {
    let client = client();
    client.register("fails", |_| Err(Error::new(ErrorCode::DataLoss, "no"))).unwrap();
    client.register("panics", |_| panic!("never")).unwrap();
    client.register("double", double).unwrap();
    let calling = |name| run(&*client, &format!("%y = stablehlo.custom_call @{name}(%x) : (!v) -> !v"));
    assert_eq!(calling("fails"), Err(Error::new(ErrorCode::DataLoss, "custom call `fails`: no")));
    assert_eq!(calling("panics"), Err(Error::internal("custom call `panics`: panic during its function: never")));
    assert_eq!(calling("double").unwrap(), [2., 4., 6., 8.]);
    assert_eq!(client.memory_stats(&client.default_memory()).unwrap().bytes_in_use, 0);
}

#[test]
fn a_name_is_registered_once_for_one_client_and_before_compiling() {
    let (client, other) = (client(), client());
    let text = program("%y = stablehlo.custom_call @double(%x) : (!v) -> !v");
    let is_refused = |error: Error| error.code() == ErrorCode::Unimplemented && error.message().contains("`double`");
    assert!(is_refused(client.compile_mlir(&text).unwrap_err()));
    client.register("double", double).unwrap();
    assert_eq!(client.register("double", double).unwrap_err().code(), ErrorCode::AlreadyExists);
    let bytes = client.compile_mlir(&text).unwrap().serialize().unwrap();
    assert!(is_refused(other.deserialize_executable(&bytes, None).unwrap_err()));
    client.deserialize_executable(&bytes, None).unwrap();
}

#[test]
fn malformed_calls_and_transfers_are_refused() {
    let client = client();
    client.register("double", double).unwrap();
    let alias = |index| {
        format!(
            "%y = stablehlo.custom_call @double(%x, %t) {{output_operand_aliases = [#stablehlo.output_operand_alias<
             output_tuple_indices = [], operand_index = {index}, operand_tuple_indices = []>]}} : (!v, !t) -> !v"
        )
    };
    let with = |attributes| format!("%y = stablehlo.custom_call @double(%x) {{{attributes}}} : (!v) -> !v");
    let layouts = "%m = stablehlo.reshape %x : (!v) -> tensor<2x2xf32>
        %y = stablehlo.custom_call @double(%m) {operand_layouts = [dense<[0, 1]> : tensor<2xindex>],
             result_layouts = [dense<0> : tensor<1xindex>]} : (tensor<2x2xf32>) -> !v";
    let in_a_map = r#"%y = "stablehlo.map"(%x) ({ ^bb0(%a: tensor<f32>):
          %k = stablehlo.create_token : !t
          %s = "stablehlo.outfeed"(%a, %k) : (tensor<f32>, !t) -> !t
          stablehlo.return %a : tensor<f32> }) {dimensions = array<i64: 0>} : (!v) -> !v"#;
    for (body, says) in [
        (&*alias(1), "alias"),
        (&alias(2), "alias"),
        (layouts, "row-major"),
        (&with("has_side_efect = true"), "the attribute `has_side_efect`"),
        (&with("result_tilings = [[dense<2> : tensor<1xindex>]]"), "the attribute `result_tilings`"),
        (&with("mhlo.literal = dense<1> : tensor<i32>"), "the attribute `mhlo.literal`"),
        (&with("api_version = 4 : i32, backend_config = {scale = 0.1 : f64}"), "`scale`"),
        (r#"%y = "stablehlo.infeed"(%t) : (!t) -> !v"#, "token"),
        (r#"%y, %u = "stablehlo.recv"(%t) {is_host_transfer = true} : (!t) -> (!v, !t)"#, "channel_handle"),
    ] {
        let body = format!("%t = stablehlo.create_token : !t\n{body}").replace("!t", "!stablehlo.token");
        let error = client.compile_mlir(program(&body)).unwrap_err();
        assert!(error.message().contains(says), "{error}");
    }
    // A transfer in a `map` runs once for each element.
    let mapped = client.compile_mlir(program(&in_a_map.replace("!t", "!stablehlo.token"))).unwrap();
    let (sender, sent) = std::sync::mpsc::channel();
    let channels = pjrt_core::HostChannels::new().on_send(pjrt_core::Channel::Feed, move |array| {
        sender.send(array.as_slice::<f32>()?[0]).unwrap();
        Ok(())
    });
    let values = client.upload(&[1f32, 2., 3., 4.], [4]).unwrap();
    let options = pjrt_core::ExecuteOptions::default().with_channels(channels);
    mapped.execute(&[&[&values]], &options).unwrap()[0].done.wait().unwrap();
    assert_eq!(sent.try_iter().collect::<Vec<_>>(), [1., 2., 3., 4.]);
}
