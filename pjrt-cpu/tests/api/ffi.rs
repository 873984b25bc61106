//! Handlers of XLA's FFI, registered from Rust and through the C API. The JAX tests have those in C++.

use std::ffi::c_void;
use std::ptr::null_mut;

use pjrt_core::ffi::sys::{self, HasSize};
use pjrt_core::ffi::{self, Handler, UserData};
use pjrt_core::{Client, CustomCall, ErrorCode, ExecuteOptions, Result};

use crate::client;

const USER_TYPE: i64 = 77;

/// Answers the query of its version, if that is what the frame is.
unsafe fn reports_version(frame: &sys::CallFrame, minor: i32) -> bool {
    // SAFETY: the host has only this extension.
    let Some(extension) = (unsafe { frame.extension_start.cast::<sys::Metadata_Extension>().as_ref() }) else {
        return false;
    };
    // SAFETY: the host's struct.
    unsafe { (*extension.metadata).api_version.minor_version = minor };
    true
}

/// Writes the `f32` of the user data to its result.
unsafe extern "C" fn give_user_data<const MINOR: i32>(frame: *mut sys::CallFrame) -> *mut sys::Error {
    // SAFETY: the frame is the host's, and the programs below have one result of the user data's type.
    unsafe {
        let frame = &*frame;
        if reports_version(frame, MINOR) {
            return null_mut();
        }
        let mut args = sys::InvokeContext_Get_Args {
            struct_size: sys::InvokeContext_Get_Args::STRUCT_SIZE,
            extension_start: null_mut(),
            ctx: frame.ctx,
            type_id: &sys::TypeId { type_id: USER_TYPE },
            data: null_mut(),
        };
        let error = ((*frame.api).XLA_FFI_InvokeContext_Get)(&raw mut args);
        if error.is_null() {
            (**frame.rets.rets).data.cast::<f32>().write(args.data.cast::<f32>().read());
        }
        error
    }
}

/// Writes the data type of each attribute, which is a scalar or an array, as two decimal digits of its result.
unsafe extern "C" fn give_types(frame: *mut sys::CallFrame) -> *mut sys::Error {
    // SAFETY: as above, and both kinds of attribute start with their data type.
    unsafe {
        let frame = &*frame;
        if !reports_version(frame, sys::API_MINOR) {
            let attributes = std::slice::from_raw_parts(frame.attrs.attrs, frame.attrs.size as usize);
            let digits = attributes.iter().fold(0, |digits, attribute| 100 * digits + attribute.cast::<i32>().read());
            (**frame.rets.rets).data.cast::<f32>().write(digits as f32);
        }
    }
    null_mut()
}

fn register(platform: &str, name: &str, execute: sys::Handler) -> Result<()> {
    // SAFETY: each handler of this file has one name, which only the programs of its test call.
    unsafe { ffi::register_handler(platform, name, Handler::new(execute)) }
}

fn program(target: &str, attributes: &str) -> String {
    format!(
        "func.func @main() -> tensor<f32> {{
           %y = stablehlo.custom_call @{target}() {{api_version = 4 : i32{attributes}}} : () -> tensor<f32>
           return %y : tensor<f32>
         }}"
    )
}

fn run(client: &dyn Client, program: &str) -> Result<f32> {
    static VALUE: f32 = 2.5;
    let mut user_data = UserData::default();
    // SAFETY: it is a static of the type that the handlers expect.
    unsafe { user_data.insert(USER_TYPE, (&raw const VALUE).cast::<c_void>().cast_mut()) }?;
    let outputs =
        client.compile_mlir(program)?.execute(&[&[]], &ExecuteOptions::default().with_user_data(user_data))?;
    Ok(outputs[0].buffers[0].to_vec::<f32>().wait()?[0])
}

#[test]
fn user_data_reaches_a_handler_also_through_the_c_api() {
    register("Host", "user_data", give_user_data::<1>).unwrap();
    let text = program("user_data", "");
    assert_eq!(run(&*client(), &text), Ok(2.5));
    assert_eq!(run(&*pjrt_capi::through_c_api(client()).unwrap(), &text), Ok(2.5));

    let without = client().compile_mlir(&text).unwrap().run(&[]).unwrap()[0].to_vec::<f32>().wait().unwrap_err();
    assert_eq!(without.code(), ErrorCode::NotFound);
    assert_eq!(without.message(), "custom call `user_data`: the launch has no user data of type 77");
}

#[test]
fn the_c_apis_extension_registers_handlers_and_types() {
    use pjrt_capi::sys::{FFI_Register_Handler, FFI_Type_Register, Span};

    let (plugin, raw) = pjrt_capi::export::in_process(client()).unwrap();
    // SAFETY: the plugin has just made this client.
    let client = unsafe { plugin.adopt(raw) }.unwrap();
    let mut handler = FFI_Register_Handler {
        target_name: Span::of("from_c"),
        handler: Some(give_user_data::<{ sys::API_MINOR }>),
        platform_name: Span::of("Host"),
        ..Default::default()
    };
    // SAFETY: the names and the handler are static.
    unsafe { plugin.call(&mut handler) }.unwrap();
    assert_eq!(run(&*client, &program("from_c", "")), Ok(2.5));

    let register_type = |name: &str, type_id| {
        let mut args = FFI_Type_Register { type_name: Span::of(name), type_id, ..Default::default() };
        // SAFETY: the name outlives the call.
        unsafe { plugin.call(&mut args) }.map(|()| args.type_id).map_err(|error| error.code())
    };
    let id = register_type("first", 0).unwrap();
    assert_eq!([register_type("first", 0), register_type("first", id)], [Ok(id); 2]);
    assert_eq!([register_type("first", id + 9), register_type("second", id)], [Err(ErrorCode::AlreadyExists); 2]);
    assert!(register_type("second", 0).is_ok_and(|other| other != id && other != 0));
}

#[test]
fn a_handler_of_another_version_is_refused_by_name() {
    register("cpu", "newer", give_user_data::<{ sys::API_MINOR + 1 }>).unwrap();
    register("cpu", "older", give_user_data::<0>).unwrap();
    for (name, minor) in [("newer", sys::API_MINOR + 1), ("older", 0)] {
        let error = run(&*client(), &program(name, "")).unwrap_err();
        assert!(error.message().contains(&format!("{name}: its handler was built for version 0.{minor} ")), "{error}");
    }
}

#[test]
fn a_name_has_one_handler_for_each_platform_and_a_clients_function_comes_first() {
    register("CUDA", "shared_name", give_types).unwrap();
    let client = client();
    let text = program("shared_name", "");
    assert!(run(&*client, &text).unwrap_err().message().contains("no function or FFI handler is registered"));
    register("cpu", "shared_name", give_user_data::<2>).unwrap();
    register("HOST", "shared_name", give_user_data::<2>).unwrap();
    assert_eq!(register("cpu", "shared_name", give_types).unwrap_err().code(), ErrorCode::AlreadyExists);
    assert_eq!(run(&*client, &text), Ok(2.5));
    client.register("shared_name", |call: CustomCall| call.outputs[0].as_mut_slice().map(|y| y.fill(4f32))).unwrap();
    assert_eq!(run(&*client, &text), Ok(4.));
}

#[test]
fn attributes_keep_their_types_through_text_and_are_sorted() {
    register("cpu", "types", give_types).unwrap();
    let text = program("types", ", backend_config = {index = 1, c = array<f32: 0.1>, b = 200 : ui8, a = array<i16>}");
    let printed = pjrt_stablehlo::read(text.as_bytes(), None).unwrap().to_string();
    for text in [text, printed] {
        assert_eq!(run(&*client(), &text), Ok(3_06_11_05.), "{text}");
    }
}

#[test]
fn what_a_handler_cannot_be_given_is_refused_but_an_unknown_target_is_unknown() {
    register("cpu", "refusing", give_user_data::<3>).unwrap();
    let client = client();
    for (attributes, says) in [
        (", backend_config = {huge = dense<1> : tensor<1000000000000xi8>}", "over the limit"),
        (", backend_config = {list = [1.5, \"a\"]}", "a value like that of `list`"),
        (", operand_layouts = [], result_layouts = [dense<[0, 1]> : tensor<2xindex>]", "layout"),
        (", backend_config = {half = 1.0 : f16}", "attribute `half`: XLA's FFI has no attributes of type f16"),
        (", surprise = 1", "the attribute `surprise`"),
    ] {
        let error = run(&*client, &program("refusing", attributes)).unwrap_err();
        assert!(error.message().contains(says), "{error}");
    }
    let unknown = "func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
        %y = stablehlo.custom_call @nobodys(%x) {surprise, api_version = 4 : i32, backend_config = {wide = 0.1},
               operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>]}
             : (tensor<2x2xf32>) -> tensor<2x2xf32>
        return %y : tensor<2x2xf32>
      }";
    let error = client.compile_mlir(unknown).unwrap_err();
    assert!(error.message().contains("the target `nobodys` is not supported, and no function"), "{error}");
}
