//! Rules A1, A8 and A9: the table, and the answers that a framework needs before it can do anything.

use std::collections::BTreeSet;

use pjrt_capi::sys::{self, Span};
use pjrt_core::{Attribute, ErrorCode};

use super::session::{DIMS, S32, Session, copied, text};
use crate::kit::{equal, programs, sum_of};
use crate::{Context, Stop, Verdict, ensure};

cases! {
    a1_table_has_a_version_and_the_headers_order,
    a1_no_slot_is_null: ours,
    a1_every_function_answers_null_handles_with_an_error: ours,
    a8_devices_describe_themselves,
    a8_a_buffer_describes_itself,
    a8_a_deleted_buffer_describes_itself,
    a9_attributes_are_unique_and_name_the_versions,
}

fn a1_table_has_a_version_and_the_headers_order(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    equal(session.plugin.api_version().0, sys::MAJOR_VERSION, "the major version")?;
    let last_required = <sys::LoadedExecutable_GetDeviceAssignment as sys::Function>::SLOT;
    ensure!(session.plugin.slots(None).len() > last_required, "the table is shorter than that of C API 0.81");
    // These calls are spread over the whole table.
    let executable = session.compile(&programs::add())?;
    equal(
        call!(session, Executable_NumOutputs { executable: session.unloaded(executable)? })?.num_outputs,
        1,
        "the number of outputs",
    )?;
    let (gate, gated) = session.gated()?;
    session.fill(gate, 2)?;
    session.holds(session.run(executable, &[session.put(1)?, gated])?, &sum_of(1, 2))
}

fn a1_no_slot_is_null(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    for (slot, function) in session.plugin.slots(None).iter().zip(sys::MAIN.functions) {
        ensure!(slot.is_some(), "{} is null", function.function_name());
    }
    Ok(())
}

/// A function that returns an error, with its argument struct.
pub type Entry = (unsafe extern "C" fn(*mut std::ffi::c_void) -> *mut sys::Error, &'static sys::Signature);

/// Those of all tables that the plugin has.
pub fn entries(session: &Session) -> Vec<Entry> {
    let tables = [sys::MAIN, sys::STREAM, sys::LAYOUTS, sys::SHARDINGS, sys::FFI, sys::RUST];
    let all = tables.into_iter().flat_map(|table| session.plugin.slots(table.extension).iter().zip(table.functions));
    let returns_error = |name| !matches!(name, "PJRT_Error_Destroy" | "PJRT_Error_Message");
    all.filter_map(|(slot, signature)| Some(((*slot)?, signature)))
        .filter(|entry| returns_error(entry.1.function_name()))
        .collect()
}

fn a1_every_function_answers_null_handles_with_an_error(context: &Context) -> Verdict {
    const TAKE_NO_HANDLE: [&str; 5] =
        ["Plugin_Initialize", "Plugin_Attributes", "Client_Create", "Event_Create", "ExecuteContext_Create"];
    let session = Session::open(context)?;
    for (function, signature) in entries(&session) {
        let name = signature.function_name();
        if name.ends_with("_Destroy") || TAKE_NO_HANDLE.contains(&name.trim_start_matches("PJRT_")) {
            continue;
        }
        let mut args = vec![0; signature.padded_size / size_of::<usize>()];
        args[0] = signature.size();
        // SAFETY: it is a struct of the right size whose pointers are null.
        let error = session.take(unsafe { function(args.as_mut_ptr().cast()) }).err();
        let error = error.ok_or_else(|| Stop::failed(format_args!("{name} succeeded with null handles")))?;
        match error.code() {
            ErrorCode::Unimplemented => ensure!(error.message().contains(name), "`{error}` does not name {name}"),
            code => equal(code, ErrorCode::InvalidArgument, format_args!("the code of `{error}` from {name}"))?,
        }
    }
    Ok(())
}

fn a8_devices_describe_themselves(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let client = session.client;
    ensure!(
        !text(call!(session, Client_PlatformName { client })?.platform_name)?.is_empty(),
        "the platform has no name"
    );
    call!(session, Client_PlatformVersion { client })?;
    let all = copied(call!(session, Client_Devices { client })?.devices)?;
    let memories = copied(call!(session, Client_AddressableMemories { client })?.addressable_memories)?;
    for device in copied(call!(session, Client_AddressableDevices { client })?.addressable_devices)? {
        ensure!(all.contains(&device), "an addressable device is not among the devices");
        ensure!(
            call!(session, Device_IsAddressable { device })?.is_addressable != 0,
            "a device denies being addressable"
        );
        let device_description = call!(session, Device_GetDescription { device })?.device_description;
        let id = call!(session, DeviceDescription_Id { device_description })?.id;
        equal(call!(session, Client_LookupDevice { client, id })?.device, device, "the device with its own id")?;
        let local_hardware_id = call!(session, Device_LocalHardwareId { device })?.local_hardware_id;
        let found = call!(session, Client_LookupAddressableDevice { client, local_hardware_id })?.addressable_device;
        equal(found, device, "the device with its own hardware id")?;
        let process_index = call!(session, DeviceDescription_ProcessIndex { device_description })?.process_index;
        equal(process_index, call!(session, Client_ProcessIndex { client })?.process_index, "its process")?;
        call!(session, DeviceDescription_Attributes { device_description })?;
        for words in [
            call!(session, DeviceDescription_Kind { device_description })?.device_kind,
            call!(session, DeviceDescription_ToString { device_description })?.to_string,
            call!(session, DeviceDescription_DebugString { device_description })?.debug_string,
        ] {
            ensure!(!text(words)?.is_empty(), "a description of device {id} is empty");
        }
        if session.plugin.slot::<sys::Device_GetAttributes>().is_some() {
            let given = call!(session, Device_GetAttributes { device })?;
            let deleter = given.attributes_deleter.ok_or_else(|| Stop::failed("the attributes have no deleter"))?;
            // SAFETY: the plugin gave the two together.
            unsafe { deleter(given.device_attributes) };
        }
        for memory in copied(call!(session, Device_AddressableMemories { device })?.memories)? {
            ensure!(memories.contains(&memory), "a memory space of device {id} is not among the client's");
            let owners = copied(call!(session, Memory_AddressableByDevices { memory })?.devices)?;
            ensure!(owners.contains(&device), "a memory space of device {id} does not list it");
            ensure!(!text(call!(session, Memory_Kind { memory })?.kind)?.is_empty(), "a memory space has no kind");
        }
    }
    Ok(())
}

fn describes_itself(session: &Session, buffer: *mut sys::Buffer, is_deleted: bool) -> Verdict {
    equal(call!(session, Buffer_ElementType { buffer })?.r#type, S32, "the element type")?;
    equal(&copied(call!(session, Buffer_Dimensions { buffer })?.dims)?[..], &DIMS, "the dimensions")?;
    equal(call!(session, Buffer_Device { buffer })?.device, session.device, "the device")?;
    equal(call!(session, Buffer_Memory { buffer })?.memory, session.memory, "the memory space")?;
    call!(session, Buffer_IsOnCpu { buffer })?;
    equal(call!(session, Buffer_IsDeleted { buffer })?.is_deleted != 0, is_deleted, "whether it is deleted")?;
    let outcome = session.finish(call!(session, Buffer_ReadyEvent { buffer })?.event)?;
    equal(outcome.is_err(), is_deleted, "whether its ready event failed")
}

fn a8_a_buffer_describes_itself(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    describes_itself(&session, session.put(1)?, false)
}

fn a8_a_deleted_buffer_describes_itself(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let buffer = session.put(1)?;
    call!(session, Buffer_Delete { buffer })?;
    call!(session, Buffer_Delete { buffer })?;
    describes_itself(&session, buffer, true)
}

fn a9_attributes_are_unique_and_name_the_versions(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let listed: Span<sys::NamedValue> = call!(session, Plugin_Attributes {})?.attributes;
    let names: BTreeSet<_> = copied(listed)?.iter().map(|value| text(value.name)).collect::<Result<_, _>>()?;
    equal(names.len(), listed.len, "the number of distinct names")?;
    let attributes = session.plugin.attributes()?;
    ensure!(
        matches!(attributes.get("xla_version"), Some(Attribute::Int(_))),
        "no integer `xla_version` in {attributes:?}"
    );
    let version = |name| match attributes.get(name) {
        Some(Attribute::IntList(version)) if version.len() == 3 => Ok(version),
        other => Err(Stop::failed(format_args!("`{name}` is {other:?}, but should be three integers"))),
    };
    let (minimum, current) = (version("stablehlo_minimum_version")?, version("stablehlo_current_version")?);
    ensure!(minimum <= current, "the minimum version {minimum:?} is above the current one, {current:?}");
    Ok(())
}
