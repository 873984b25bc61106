//! Clauses of other groups that the Rust API cannot break, and functions that it never calls.

use pjrt_capi::sys::{self, Span};

use super::session::{DIMS, ONE_DEVICE, S32, Session, copied, text};
use crate::kit::{BYTES, carries, equal, poison, programs, rejected, sum_of, values};
use crate::{Context, Stop, Verdict, ensure};

cases! {
    h9_c_api_rejects_impossible_arrays: ours,
    h10_c_api_makes_an_uninitialised_buffer,
    r1_c_api_event_is_set_by_its_creator,
    l6_c_api_counts_references,
    l8_c_api_handles_outlive_their_client: ours,
    c1_c_api_copies_to_a_device,
    c3_c_api_rejects_a_foreign_destination: ours,
    c5_c_api_rejects_a_negative_range,
    y2_c_api_rejects_a_layout_that_is_no_permutation: ours,
    x1_c_api_rejects_malformed_options,
    x3_c_api_loads_an_executable_with_its_own_options: ours,
    x4_c_api_shows_an_optimised_program,
}

fn h9_c_api_rejects_impossible_arrays(context: &Context) -> Verdict {
    type Upload = sys::Client_BufferFromHostBuffer;
    let (session, source) = (Session::open(context)?, values(1));
    let good = session.upload_arguments(&source);
    for (args, what) in [
        (Upload { dims: Span::of(&[-1]), ..good }, "a negative dimension"),
        (Upload { dims: Span::of(&[i64::MAX, 2]), ..good }, "a size that overflows"),
        (Upload { dims: Span { start: std::ptr::null(), len: 1 }, ..good }, "null dimensions"),
        (Upload { byte_strides: Span::of(&[4, 4]), ..good }, "too many strides"),
        (Upload { data: std::ptr::null(), ..good }, "a null source"),
        (Upload { r#type: 0, ..good }, "an invalid element type"),
        (Upload { host_buffer_semantics: 4, ..good }, "unknown semantics"),
        (Upload { memory: std::ptr::null_mut(), ..good }, "neither a device nor a memory space"),
    ] {
        rejected(session.call(args), format_args!("an upload with {what}"))?;
    }
    session.holds(session.upload(Upload { memory: std::ptr::null_mut(), device: session.device, ..good })?, &source)
}

fn h10_c_api_makes_an_uninitialised_buffer(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (client, memory, shape_dims) = (session.client, session.memory, Span::of(&DIMS));
    let made =
        call!(session, Client_CreateUninitializedBuffer { client, shape_dims, shape_element_type: S32, memory })?;
    let buffer = session.keep(made.buffer);
    session.finish(call!(session, Buffer_ReadyEvent { buffer })?.event)??;
    equal(call!(session, Buffer_OnDeviceSizeInBytes { buffer })?.on_device_size_in_bytes, BYTES, "its size")
}

fn r1_c_api_event_is_set_by_its_creator(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    if session.plugin.slot::<sys::Event_Create>().is_none() {
        return Err(Stop::skipped("the plugin is older than PJRT_Event_Create"));
    }
    let (good, bad) = (call!(session, Event_Create {})?.event, call!(session, Event_Create {})?.event);
    equal(call!(session, Event_IsReady { event: good })?.is_ready, 0, "whether a new event is ready")?;
    let error = poison("set");
    call!(session, Event_Set { event: good })?;
    call!(
        session,
        Event_Set { event: bad, error_code: error.code() as i32, error_message: Span::of(error.message()) }
    )?;
    session.finish(good)??;
    carries(session.finish(bad)?, &error, "the event")
}

fn l6_c_api_counts_references(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let buffer = session.put(1)?;
    let release = || call!(session, Buffer_DecreaseExternalReferenceCount { buffer });
    rejected(release(), "releasing a reference that was never taken")?;
    call!(session, Buffer_IncreaseExternalReferenceCount { buffer })?;
    call!(session, Buffer_IncreaseExternalReferenceCount { buffer })?;
    let address = call!(session, Buffer_OpaqueDeviceMemoryDataPointer { buffer })?.device_memory_ptr;
    equal(call!(session, Buffer_UnsafePointer { buffer })?.buffer_pointer, address.addr(), "the unsafe pointer")?;
    release()?;
    release()?;
    rejected(release(), "releasing a third of two references").map(drop)
}

fn l8_c_api_handles_outlive_their_client(context: &Context) -> Verdict {
    let mut session = Session::open(context)?;
    let (executable, arguments) = (session.compile(&programs::add())?, [session.put(1)?, session.put(2)?]);
    let client = std::mem::take(&mut session.client);
    call!(session, Client_Destroy { client })?;
    let buffer = session.run(executable, &arguments)?;
    let memory = call!(session, Buffer_Memory { buffer })?.memory;
    ensure!(!text(call!(session, Memory_Kind { memory })?.kind)?.is_empty(), "the memory space has lost its kind");
    session.holds(buffer, &sum_of(1, 2))
}

fn c1_c_api_copies_to_a_device(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let devices = copied(call!(session, Client_AddressableDevices { client: session.client })?.addressable_devices)?;
    let dst_device = *devices.get(1).ok_or_else(|| Stop::skipped("needs two devices, but the client has one"))?;
    let buffer = session.keep(call!(session, Buffer_CopyToDevice { buffer: session.put(1)?, dst_device })?.dst_buffer);
    equal(call!(session, Buffer_Device { buffer })?.device, dst_device, "the copy's device")?;
    session.holds(buffer, &values(1))
}

fn c3_c_api_rejects_a_foreign_destination(context: &Context) -> Verdict {
    let (other, session) = (Session::open(context)?, Session::open(context)?);
    let buffer = session.put(1)?;
    rejected(
        call!(session, Buffer_CopyToMemory { buffer, dst_memory: other.memory }),
        "a copy to a foreign memory space",
    )?;
    rejected(call!(session, Buffer_CopyToDevice { buffer, dst_device: other.device }), "a copy to a foreign device")
        .map(drop)
}

fn c5_c_api_rejects_a_negative_range(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (buffer, mut destination) = (session.put(1)?, [0_u8; BYTES]);
    let started = call!(
        session,
        Buffer_CopyRawToHost { buffer, dst: destination.as_mut_ptr().cast(), offset: -4, transfer_size: 4 }
    );
    let outcome = match started {
        Ok(started) => session.finish(started.event)?,
        Err(error) => Err(error),
    };
    rejected(outcome, "a raw download from a negative offset")?;
    ensure!(destination == [0; BYTES], "the rejected download wrote");
    Ok(())
}

fn y2_c_api_rejects_a_layout_that_is_no_permutation(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (src, mut destination) = (session.put(1)?, [0_u8; BYTES]);
    for order in [&[1_i64][..], &[-1], &[0, 0], &[0, 1], &[]] {
        let tiled = sys::Buffer_MemoryLayout_Tiled { minor_to_major: Span::of(order), ..Default::default() };
        let mut layout = sys::Buffer_MemoryLayout { tiled, ..Default::default() };
        let (host_layout, dst) = (&raw mut layout, destination.as_mut_ptr().cast());
        let started = call!(session, Buffer_ToHostBuffer { src, host_layout, dst, dst_size: BYTES });
        rejected(started, format_args!("a download of a vector with minor-to-major {order:?}"))?;
    }
    Ok(())
}

fn x1_c_api_rejects_malformed_options(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    rejected(session.compile_with(programs::add().as_bytes(), &ONE_DEVICE[..9]), "truncated options").map(drop)
}

fn x3_c_api_loads_an_executable_with_its_own_options(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let executable = session.unloaded(session.compile(&programs::add())?)?;
    let given = call!(session, Executable_GetCompileOptions { executable })?;
    let loaded =
        call!(session, Client_Load { client: session.client, executable, compile_options: given.serialized_bytes });
    let deleter =
        given.serialized_compile_options_deleter.ok_or_else(|| Stop::failed("the options have no deleter"))?;
    // SAFETY: the plugin gave the two together.
    unsafe { deleter(given.serialized_compile_options) };
    let loaded = session.keep_executable(loaded?.loaded_executable);
    session.holds(session.run(loaded, &[session.put(1)?, session.put(2)?])?, &sum_of(1, 2))
}

fn x4_c_api_shows_an_optimised_program(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let executable = session.unloaded(session.compile(&programs::add())?)?;
    let mut program = sys::Program::default();
    call!(session, Executable_OptimizedProgram { executable, program: &raw mut program })?;
    let mut code = vec![0_u8; program.code.len];
    program.code.start = code.as_mut_ptr();
    call!(session, Executable_OptimizedProgram { executable, program: &raw mut program })?;
    let format = text(program.format)?;
    ensure!(matches!(format.as_str(), "mlir" | "hlo_with_config"), "jaxlib does not know the format `{format}`");
    ensure!(code.windows(3).any(|word| word == b"add"), "the program does not have its name");
    Ok(())
}
