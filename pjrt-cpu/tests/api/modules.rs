//! Modules from the builder, compiled without their text.

use std::sync::Arc;

use pjrt_core::ElementType::{F32, S8, S32};
use pjrt_core::{Buffer, CompileOptions, Shape};
use pjrt_stablehlo::builder::Builder;
use pjrt_stablehlo::ir::{Module, OpKind, Type};

use crate::client;

#[test]
fn a_module_runs_and_serialises_like_its_text() {
    let builder = Builder::new("swap");
    let x = builder.parameter(F32, [2]);
    let y = builder.parameter(F32, [2]);
    let module = builder.finish(&[y + builder.constant(&[10f32, 20.], [2]), x]).unwrap();
    assert!(Module::as_read(&module).is_some());
    let client = client();
    let printed = client.compile_mlir(module.to_string()).unwrap();
    let direct = client.compile_module(module.clone()).unwrap();
    assert_eq!(direct.fingerprint().unwrap(), printed.fingerprint().unwrap());
    let loaded = client.deserialize_executable(&direct.serialize().unwrap(), None).unwrap();

    // Each kind of list that `run` takes.
    let x = client.upload(&[1f32, 2.], [2]).unwrap();
    let shared: Arc<dyn Buffer> = client.upload(&[3f32, 4.], [2]).unwrap().into();
    let boxes = direct.run(&[&x, &*shared]).unwrap();
    let boxes = loaded.run(&boxes).unwrap();
    let boxes = direct.run(&boxes[..]).unwrap();
    assert_eq!(boxes[0].to_vec::<f32>().wait().unwrap(), [23., 44.]);
    assert!(direct.run(&[]).is_err());

    let plugin = pjrt_capi::through_c_api(client).unwrap();
    assert_eq!(plugin.compile_in_memory(Arc::new(module), &CompileOptions::default()).unwrap().name(), "swap");
}

#[test]
fn a_module_that_the_reader_would_rewrite_goes_through_it() {
    let builder = Builder::new("wide_sum");
    let wide = Type::Tensor(Shape::scalar(S32));
    let body = builder.body(&[wide.clone(), wide], |values| vec![values[0] + values[1]]);
    let operands = [builder.parameter(S8, [3]), builder.scalar(0i8)];
    let sum = builder.op_with_regions(OpKind::Reduce { dimensions: vec![0] }, &operands, vec![body], &[]).unwrap();
    let client = client();
    let executable = client.compile_module(builder.finish(&sum).unwrap()).unwrap();
    let results = executable.run(&[client.upload(&[100i8; 3], [3]).unwrap()]).unwrap();
    assert_eq!(results[0].to_vec::<i32>().wait().unwrap(), [300]);
}
