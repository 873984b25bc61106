//! `PJRT_LoadedExecutable_Execute`.

use pjrt_core::{Buffer, Error, ExecuteOptions, Result};
use smallvec::SmallVec;

use super::entry::{CallerArray, CallerHandle, CallerStruct, Serve, boxed, check_output, opaque};
use super::{buffer, channels, event};
use crate::convert::{EXECUTION_MODES, natural};
use crate::sys::{self, Span};

fn read_options(args: &sys::LoadedExecutable_Execute) -> Result<ExecuteOptions> {
    let (given, mut options) = (args.options.load()?, ExecuteOptions::default());
    options.device = args.execute_device.optional_handle().map(|handle| handle.device.clone());
    options.launch_id = (given.launch_id != 0).then_some(given.launch_id.cast_unsigned().into());
    for &index in given.non_donatable_input_indices.read("non_donatable_input_indices")? {
        options.non_donatable.push(natural(index, "a non-donatable index")?);
    }
    // A larger count is rejected later, and must not be believed here.
    let devices = args.num_devices.min(args.executable.handle()?.owner.client.devices().len());
    options.channels = channels::read(&given, devices)?;
    Ok(options)
}

/// One array of `len` elements per device. The outer array may be null if they are all empty.
fn per_device<T>(lists: *const *const T, devices: usize, len: usize, what: &str) -> Result<SmallVec<[Span<T>; 1]>> {
    if len == 0 {
        return Ok(SmallVec::from_elem(Span::EMPTY, devices));
    }
    Ok(Span { start: lists, len: devices }.read(what)?.iter().map(|&start| Span { start, len }).collect())
}

/// Everything is checked before the launch, which cannot be taken back.
fn execute(args: &sys::LoadedExecutable_Execute, options: &ExecuteOptions) -> Result<()> {
    let handle = args.executable.handle()?;
    let (devices, most) = (args.num_devices, handle.owner.client.devices().len());
    if devices > most {
        return Err(Error::invalid_argument(format!(
            "got {devices} argument lists, but the client has {most} devices"
        )));
    }
    let result_count = handle.executable.result_shapes().len();
    let output_lists =
        per_device(args.output_lists.cast::<*const *mut sys::Buffer>(), devices, result_count, "output_lists")?;
    output_lists.iter().try_for_each(|list| check_output(list.start.cast_mut(), list.len, "an output list"))?;

    let given = per_device(args.argument_lists, devices, args.num_args, "argument_lists")?;
    let mut arguments = SmallVec::<[&dyn Buffer; 16]>::new();
    for list in &given {
        for (index, argument) in list.read("an argument list")?.iter().enumerate() {
            let argument = argument.handle().map_err(|error| error.context(format_args!("argument {index}")))?;
            arguments.push(&*argument.buffer);
        }
    }
    let list_of = |device: usize| &arguments[device * args.num_args..][..args.num_args];
    let lists: SmallVec<[_; 1]> = (0..devices).map(list_of).collect();

    let launched = handle.executable.execute(&lists, options)?;
    if launched.len() != devices || launched.iter().any(|outputs| outputs.buffers.len() != result_count) {
        return Err(Error::internal("the launch did not give each device the results that the executable declares"));
    }
    for (device, (outputs, list)) in launched.into_iter().zip(output_lists).enumerate() {
        for (index, output) in outputs.buffers.into_iter().enumerate() {
            // SAFETY: the caller's list has room for one buffer per result.
            unsafe { list.start.cast_mut().add(index).write(buffer::export(&handle.owner, output)) };
        }
        if !args.device_complete_events.is_null() {
            // SAFETY: the caller's list has room for one event per device.
            unsafe { args.device_complete_events.add(device).write(event::export(outputs.done)) };
        }
    }
    Ok(())
}

impl Serve for sys::LoadedExecutable_Execute {
    fn serve(&mut self) -> Result<()> {
        execute(self, &read_options(self)?)
    }
}

impl Serve for sys::Rust_LoadedExecutable_Execute {
    fn serve(&mut self) -> Result<()> {
        let standard = self.standard.load()?;
        let mut options = read_options(&standard)?;
        options.launch_id = (self.has_launch_id != 0).then_some(self.launch_id);
        let mode = EXECUTION_MODES.get(natural(self.mode, "mode")?);
        options.mode = *mode.ok_or_else(|| Error::invalid_argument(format!("{} is not a mode", self.mode)))?;
        execute(&standard, &options)
    }
}

// Only XLA's FFI extension puts anything in a context.
opaque!(ExecuteContext = ());

impl Serve for sys::ExecuteContext_Create {
    fn serve(&mut self) -> Result<()> {
        self.context = boxed(());
        Ok(())
    }
}

impl Serve for sys::ExecuteContext_Destroy {
    fn serve(&mut self) -> Result<()> {
        self.context.destroy()
    }
}
