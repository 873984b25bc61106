//! Rules A5 and A6: when an event may be destroyed, and how long what crosses the boundary lives.

use std::ffi::c_void;
use std::ptr::null_mut;

use pjrt_capi::Plugin;
use pjrt_capi::sys::{self, Span};

use super::session::{DIMS, ONE_DEVICE, Session, copied, text};
use crate::kit::{Calls, equal, programs, sum_of, values};
use crate::{Context, Stop, Verdict};

cases! {
    a5_an_event_may_be_destroyed_before_it_resolves,
    a5_an_event_may_be_destroyed_in_its_callback,
    a5_destroying_null_does_nothing,
    a6_returned_strings_and_arrays_live_as_long_as_their_owner,
    a6_serialised_bytes_outlive_their_executable,
    a6_arguments_are_not_used_after_the_call,
}

struct Watcher {
    plugin: Plugin,
    /// The event to destroy, or null.
    event: *mut sys::Event,
    successes: Calls,
}

unsafe extern "C" fn notice(error: *mut sys::Error, watcher: *mut c_void) {
    // SAFETY: `watch` gave this watcher with this function, and the error and the event are ours.
    unsafe {
        let Watcher { plugin, event, successes } = *Box::from_raw(watcher.cast());
        let destroyed = plugin.call(&mut sys::Event_Destroy { event, ..Default::default() });
        if plugin.take_error(error).and(destroyed).is_ok() {
            successes.record();
        }
    }
}

/// Adds a callback to `event` that destroys `doomed`.
fn watch(session: &Session, event: *mut sys::Event, doomed: *mut sys::Event) -> Verdict<Calls> {
    let successes = Calls::default();
    let watcher = Box::new(Watcher { plugin: session.plugin, event: doomed, successes: successes.clone() });
    call!(session, Event_OnReady { event, callback: Some(notice), user_arg: Box::into_raw(watcher).cast() })?;
    Ok(successes)
}

fn a5_an_event_may_be_destroyed_before_it_resolves(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (gate, buffer) = session.gated()?;
    let event = call!(session, Buffer_ReadyEvent { buffer })?.event;
    let callbacks = [watch(&session, event, null_mut())?, watch(&session, event, null_mut())?];
    call!(session, Event_Destroy { event })?;
    callbacks.iter().try_for_each(|calls| calls.none("before the buffer was filled"))?;
    session.fill(gate, 1)?;
    callbacks.iter().try_for_each(Calls::once)
}

fn a5_an_event_may_be_destroyed_in_its_callback(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (gate, buffer) = session.gated()?;
    let pending = call!(session, Buffer_ReadyEvent { buffer })?.event;
    let calls = watch(&session, pending, pending)?;
    session.fill(gate, 1)?;
    calls.once()?;
    let resolved = call!(session, Buffer_ReadyEvent { buffer })?.event;
    watch(&session, resolved, resolved)?.once()?;
    session.holds(buffer, &values(1))
}

fn a5_destroying_null_does_nothing(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    // SAFETY: the header allows a null error.
    unsafe { session.plugin.call_void(&mut sys::Error_Destroy::default()) };
    call!(session, Event_Destroy {})?;
    call!(session, Buffer_Destroy {})?;
    call!(session, Executable_Destroy {})?;
    call!(session, LoadedExecutable_Destroy {})?;
    call!(session, AsyncHostToDeviceTransferManager_Destroy {})?;
    call!(session, CopyToDeviceStream_Destroy {})?;
    call!(session, Client_Destroy {})?;
    session.holds(session.put(1)?, &values(1))
}

fn a6_returned_strings_and_arrays_live_as_long_as_their_owner(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (buffer, executable) = (session.put(1)?, session.unloaded(session.compile(&programs::add())?)?);
    let strings = || -> Verdict<[Span<u8>; 4]> {
        Ok([
            call!(session, Client_PlatformName { client: session.client })?.platform_name,
            call!(session, Memory_Kind { memory: session.memory })?.kind,
            call!(session, Executable_Name { executable })?.executable_name,
            call!(session, Executable_Fingerprint { executable })?.executable_fingerprint,
        ])
    };
    let (early, dims) = (strings()?, call!(session, Buffer_Dimensions { buffer })?.dims);
    let result_dims = call!(session, Executable_OutputDimensions { executable })?.dims;
    let copies = early.map(text);
    // Memory that was wrongly freed gets used again.
    for seed in 0..4 {
        session.put(seed)?;
        session.compile(&programs::add_and_copy())?;
        strings()?;
    }
    equal(early.map(text), copies, "the strings")?;
    equal(&copied(dims)?[..], &DIMS, "the buffer's dimensions")?;
    equal(&copied(Span { start: result_dims, len: 1 })?[..], &DIMS, "the result's dimensions")
}

fn a6_serialised_bytes_outlive_their_executable(context: &Context) -> Verdict {
    let maker = Session::open(context)?;
    let executable = maker.unloaded(maker.compile(&programs::add())?)?;
    let serialised = call!(maker, Executable_Serialize { executable })?;
    drop(maker);
    let session = Session::open(context)?;
    let (client, serialized_executable) = (session.client, serialised.serialized_bytes);
    let loaded = call!(session, Executable_DeserializeAndLoad { client, serialized_executable })?.loaded_executable;
    session.keep_executable(loaded);
    let deleter = serialised.serialized_executable_deleter.ok_or_else(|| Stop::failed("the bytes have no deleter"))?;
    // SAFETY: the plugin gave the two together.
    unsafe { deleter(serialised.serialized_executable) };
    session.holds(session.run(loaded, &[session.put(1)?, session.put(2)?])?, &sum_of(1, 2))
}

fn a6_arguments_are_not_used_after_the_call(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (mut code, mut options) = (programs::add_in_place().into_bytes(), ONE_DEVICE);
    let executable = session.compile_with(&code, &options)?;
    let (source, mut dims) = (values(1), DIMS);
    let kept = session
        .upload(sys::Client_BufferFromHostBuffer { dims: Span::of(&dims), ..session.upload_arguments(&source) })?;
    let (gate, gated) = session.gated()?;
    let (mut arguments, mut indices) = ([kept, gated], [0]);
    let mut launch_options =
        sys::ExecuteOptions { non_donatable_input_indices: Span::of(&indices), ..Default::default() };
    let (launched, sum, event) = session.launch(executable, &arguments, &mut launch_options);
    launched?;
    session.keep(sum);

    code.fill(0);
    (options, dims, arguments, indices) = ([0; 17], [-1], [null_mut(); 2], [1]);
    std::hint::black_box((&code, &options, &dims, &arguments, &indices));
    session.fill(gate, 2)?;
    session.finish(event)??;
    equal(&copied(call!(session, Buffer_Dimensions { buffer: kept })?.dims)?[..], &DIMS, "the dimensions")?;
    session.holds(kept, &source)?;
    session.holds(sum, &sum_of(1, 2))
}
