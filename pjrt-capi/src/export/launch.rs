//! `PJRT_LoadedExecutable_Execute`.

use pjrt_core::{Buffer, CancelHandle, Error, ExecuteOptions, Result};
use smallvec::SmallVec;

use super::entry::{CallerArray, CallerHandle, CallerStruct, Serve, check_output};
use super::loan::Loan;
use super::relay::Inbox;
use super::{buffer, channels, event, waiting};
use crate::convert::{EXECUTION_MODES, natural, refuse_any};
use crate::sys::{self, Span};

/// What a launch needs for its callbacks, if it has any.
#[derive(Default)]
struct Callbacks {
    /// A loan waits for the callbacks that are in here, so this is dropped first.
    inbox: Option<Inbox>,
    /// One for each device.
    loans: Vec<Loan>,
}

unsafe fn read_options(args: &sys::LoadedExecutable_Execute) -> Result<(ExecuteOptions, Callbacks)> {
    // SAFETY: the caller's struct.
    let given = unsafe { args.options.load() }?;
    refuse_any([
        ("multi_slice_config", !given.multi_slice_config.is_null()),
        ("hlo_output_callbacks", given.hlo_output_callbacks.len > 0),
    ])?;
    let mut options = ExecuteOptions::default();
    // SAFETY: the caller's handle.
    options.device = unsafe { args.execute_device.optional_handle() }.map(|handle| handle.device.clone());
    options.launch_id = (given.launch_id != 0).then_some(given.launch_id.cast_unsigned().into());
    // SAFETY: the caller's array.
    for &index in unsafe { given.non_donatable_input_indices.read("non_donatable_input_indices") }? {
        options.non_donatable.push(natural(index, "a non-donatable index")?);
    }
    // SAFETY: the caller's handle.
    if let Some(user_data) = unsafe { given.context.optional_handle() } {
        options.user_data = user_data.clone();
    }
    let mut callbacks = Callbacks::default();
    if given.num_send_ops > 0 || given.num_recv_ops > 0 {
        // A larger count is rejected later, and must not be believed here.
        // SAFETY: the caller's handle.
        let devices = args.num_devices.min(unsafe { args.executable.handle() }?.owner.client.devices().len());
        callbacks.inbox = waiting::inbox(devices);
        let relay = callbacks.inbox.as_ref().map(Inbox::relay);
        for device in 0..devices {
            let loan = Loan::new();
            // SAFETY: the caller's arguments.
            options.channels.push(unsafe { channels::read(&given, device, devices, &loan.permit(), relay) }?);
            callbacks.loans.push(loan);
        }
    }
    Ok((options, callbacks))
}

/// One array of `len` elements per device. The outer array may be null if they are all empty.
unsafe fn per_device<T>(
    lists: *const *const T,
    devices: usize,
    len: usize,
    what: &str,
) -> Result<SmallVec<[Span<T>; 1]>> {
    if len == 0 {
        return Ok(SmallVec::from_elem(Span::EMPTY, devices));
    }
    // SAFETY: the caller's array.
    Ok(unsafe { Span { start: lists, len: devices }.to_slice(what) }?
        .iter()
        .map(|&start| Span { start, len })
        .collect())
}

/// Everything is checked before the launch, which cannot be taken back. Only [`waiting`] fails after it.
unsafe fn execute(args: &sys::LoadedExecutable_Execute, options: &ExecuteOptions, callbacks: Callbacks) -> Result<()> {
    // SAFETY: the caller's handle.
    let handle = unsafe { args.executable.handle() }?;
    let (devices, most) = (args.num_devices, handle.owner.client.devices().len());
    if devices > most {
        return Err(Error::invalid_argument(format!(
            "got {devices} argument lists, but the client has {most} devices"
        )));
    }
    let result_count = handle.result_count();
    let output_lists =
        // SAFETY: the caller's lists.
        unsafe { per_device(args.output_lists.cast::<*const *mut sys::Buffer>(), devices, result_count, "output_lists") }?;
    output_lists.iter().try_for_each(|list| check_output(list.start.cast_mut(), list.len, "an output list"))?;

    // SAFETY: the caller's lists.
    let given = unsafe { per_device(args.argument_lists, devices, args.num_args, "argument_lists") }?;
    let mut arguments = SmallVec::<[&dyn Buffer; 16]>::new();
    for list in &given {
        // SAFETY: the caller's array.
        for (index, argument) in unsafe { list.read("an argument list") }?.iter().enumerate() {
            // SAFETY: the caller's handle.
            let argument =
                unsafe { argument.handle() }.map_err(|error| error.context(format_args!("argument {index}")))?;
            arguments.push(&*argument.buffer);
        }
    }
    let list_of = |device: usize| &arguments[device * args.num_args..][..args.num_args];
    let lists: SmallVec<[_; 1]> = (0..devices).map(list_of).collect();

    let launched = handle.executable.execute(&lists, options)?;
    if launched.len() != devices || launched.iter().any(|outputs| outputs.buffers.len() != result_count) {
        return Err(Error::internal("the launch did not give each device the results that the executable declares"));
    }
    if !callbacks.loans.is_empty() {
        let device = options.device.as_ref().or(handle.executable.devices().first());
        waiting::wait(&*handle.owner.client, device, options.launch_id, &launched, callbacks.inbox)?;
    }
    let mut loans = callbacks.loans.into_iter();
    for (device, (outputs, list)) in launched.into_iter().zip(output_lists).enumerate() {
        for (index, output) in outputs.buffers.into_iter().enumerate() {
            // SAFETY: the caller's list has room for one buffer per result.
            unsafe { list.start.cast_mut().add(index).write(buffer::export(&handle.owner, output)) };
        }
        let done = match loans.next() {
            Some(loan) => loan.until(&outputs.done),
            None => outputs.done,
        };
        if !args.device_complete_events.is_null() {
            // SAFETY: the caller's list has room for one event per device.
            unsafe { args.device_complete_events.add(device).write(event::export(done)) };
        }
    }
    Ok(())
}

impl Serve for sys::LoadedExecutable_Execute {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's arguments.
        let (options, callbacks) = unsafe { read_options(self) }?;
        // SAFETY: the caller's arguments.
        unsafe { execute(self, &options, callbacks) }
    }
}

fn execute_extended(args: &sys::Rust_LoadedExecutable_Execute, cancel: Option<CancelHandle>) -> Result<()> {
    // SAFETY: the caller's struct.
    let standard = unsafe { args.standard.load() }?;
    // SAFETY: the caller's arguments.
    let (mut options, callbacks) = unsafe { read_options(&standard) }?;
    options.launch_id = (args.has_launch_id != 0).then_some(args.launch_id);
    let mode = EXECUTION_MODES.get(natural(args.mode, "mode")?);
    options.mode = *mode.ok_or_else(|| Error::invalid_argument(format!("{} is not a mode", args.mode)))?;
    options.cancel = cancel;
    // SAFETY: the caller's arguments.
    unsafe { execute(&standard, &options, callbacks) }
}

impl Serve for sys::Rust_LoadedExecutable_Execute {
    unsafe fn serve(&mut self) -> Result<()> {
        execute_extended(self, None)
    }
}

impl Serve for sys::Rust_LoadedExecutable_ExecuteStoppable {
    unsafe fn serve(&mut self) -> Result<()> {
        let handle = CancelHandle::new();
        let stopped = handle.clone();
        // SAFETY: the caller's handle.
        unsafe { self.stop.handle() }?.event.on_ready(move |outcome| {
            if let Err(cause) = outcome {
                stopped.cancel_with(cause);
            }
        });
        // SAFETY: the caller's struct.
        execute_extended(&unsafe { self.extended.load() }?, Some(handle))
    }
}
