//! What the conformance suite cannot ask of a well-behaved subject: panics, tables that must not be loaded, clients
//! that keep what they were lent, and plugins with other layouts.

mod layouts;
mod loans;
mod toy;

use std::sync::Arc;

use pjrt_capi::{Plugin, sys, through_c_api};
use pjrt_core::{
    Attribute, Buffer, Client, ClientOptions, CompileOptions, DeviceDescription, ErrorCode, HostData, Layout,
    LoadedExecutable, MemoryDescription, MemoryKind, MemorySpace, Platform, Program, Result, Shape,
};

struct Panicking(Platform);

// SAFETY: it uses no source and no view.
unsafe impl Client for Panicking {
    fn platform(&self) -> &Platform {
        &self.0
    }

    fn buffer_from_host(
        &self,
        _: HostData<'_>,
        _: &Shape,
        _: &MemorySpace,
        _: Option<&Layout>,
    ) -> Result<Box<dyn Buffer>> {
        panic!("no uploads")
    }

    fn compile(&self, _: Program<'_>, _: &CompileOptions) -> Result<Box<dyn LoadedExecutable>> {
        std::panic::panic_any(17)
    }
}

fn panicking(options: &ClientOptions) -> Result<Arc<dyn Client>> {
    assert_ne!(options.get_flag("refuse")?, Some(true), "asked to refuse");
    let mut device = DeviceDescription::new(7, "toy").with_attribute("coords", Attribute::IntList(vec![1, 2]));
    device.local_hardware_id = 3;
    let mut memory = MemoryDescription::new(5, MemoryKind::new("scratch"), 7);
    (memory.capacity, memory.dlpack_device) = (Some(4096), Some((12, 3)));
    let version = options.get::<String>("version")?.unwrap_or_default();
    options.reject_unknown()?;
    Ok(Arc::new(Panicking(Platform::new("toy", version, vec![device], vec![memory])?)))
}

pjrt_capi::export_plugin!(panicking, stablehlo = [1, 0, 0]..=[1, 2, 3]);

fn plugin() -> Plugin {
    // SAFETY: it is the table above.
    unsafe { Plugin::from_api(GetPjrtApi().cast()) }.unwrap()
}

#[test]
fn a_panic_becomes_an_error_that_names_the_function() {
    let refusal = plugin().client(&ClientOptions::new().with("refuse", true)).unwrap_err();
    assert!(refusal.message().starts_with("panic in PJRT_Client_Create: "), "{refusal}");
    let client = plugin().client(&ClientOptions::new()).unwrap();
    let error = client.upload(&[1_u8], [1]).unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (ErrorCode::Internal, "panic in PJRT_Client_BufferFromHostBuffer: no uploads")
    );
    assert_eq!(client.compile_mlir("").unwrap_err().message(), "panic in PJRT_Client_Compile: no message");
}

#[test]
fn options_attributes_and_descriptions_cross_unchanged() {
    assert_eq!(plugin().attributes().unwrap()["stablehlo_current_version"], Attribute::IntList(vec![1, 2, 3]));
    for version in ["007", "+1", "12", "true", "1.50"] {
        assert_eq!(
            plugin().client(&ClientOptions::new().with("version", version)).unwrap().platform().version(),
            version
        );
    }
    let direct = panicking(&ClientOptions::new()).unwrap();
    let crossed = through_c_api(direct.clone()).unwrap();
    assert_eq!(crossed.devices()[0].description(), direct.devices()[0].description());
    assert_eq!(crossed.default_memory().description(), direct.default_memory().description());
}

#[test]
fn an_unknown_option_is_rejected_unless_it_may_be_for_another_plugin() {
    let error = plugin().client(&ClientOptions::new().with("node_id", 0)).unwrap_err();
    assert!(error.message().starts_with("unknown option `node_id`"), "{error}");
    let as_framework = toy::as_foreign(plugin(), true);
    as_framework.client(&ClientOptions::new().with("node_id", 0)).unwrap();
    let error = as_framework.client(&ClientOptions::new().with("verison", 1)).unwrap_err();
    assert_eq!(error.message(), "unknown option `verison`; the nearest known one is `version`");
}

#[test]
fn what_is_not_a_usable_plugin_is_refused() {
    let with_version = |major_version, minor_version| {
        let pjrt_api_version = sys::Api_Version { major_version, minor_version, ..Default::default() };
        let api = sys::Api {
            struct_size: size_of::<sys::Api>(),
            extension_start: std::ptr::null(),
            pjrt_api_version,
            slots: [],
        };
        // SAFETY: a table with no functions, which is leaked.
        unsafe { Plugin::from_api(std::ptr::from_ref(Box::leak(Box::new(api))).cast()) }.unwrap_err().to_string()
    };
    assert_eq!(with_version(0, 80), "the plugin has C API 0.80, but 0.81 or a later 0.x is needed");
    assert_eq!(with_version(1, 115), "the plugin has C API 1.115, but 0.81 or a later 0.x is needed");
    assert_eq!(with_version(0, 81), "this plugin, of C API 0.81, has no PJRT_Plugin_Initialize");
    // SAFETY: the first is missing, the second is text, and the C library is loaded already.
    let load = |library| unsafe { Plugin::load(library) }.unwrap_err().to_string();
    assert!(load("no-such-plugin.so").starts_with("no-such-plugin.so cannot be loaded: "));
    assert!(load("Cargo.toml").starts_with("Cargo.toml cannot be loaded: "));
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        assert!(load("libc.so.6").starts_with("libc.so.6 is not a PJRT plugin: "));
    }
}
