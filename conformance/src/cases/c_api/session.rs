//! A client's raw handle, with shortcuts for what most of these cases do.

use std::cell::RefCell;
use std::ptr::null_mut;

use pjrt_capi::Plugin;
use pjrt_capi::sys::{self, Function, Span};
use pjrt_core::{Error, Result};

use crate::kit::{BYTES, LEN, eventually, same, values};
use crate::{Context, Stop, Verdict};

/// `PJRT_Buffer_Type_S32`.
pub const S32: i32 = 4;
pub static DIMS: [i64; 1] = [LEN as i64];

/// A `CompileOptionsProto` of one replica and one partition, with no device ordinal.
pub const ONE_DEVICE: [u8; 17] = [26, 15, 8, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1, 32, 1, 40, 1];

type Manager = sys::AsyncHostToDeviceTransferManager;
type Cleanup = Box<dyn FnOnce(&Session)>;

pub struct Session {
    pub plugin: Plugin,
    pub client: *mut sys::Client,
    pub device: *mut sys::Device,
    pub memory: *mut sys::Memory,
    /// Run in reverse when the case ends.
    cleanups: RefCell<Vec<Cleanup>>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.cleanups.take().into_iter().rev().for_each(|cleanup| cleanup(self));
        let _ = call!(self, Client_Destroy { client: self.client });
    }
}

impl Session {
    pub fn open(context: &Context) -> Verdict<Self> {
        let (plugin, client) = match &context.subject.plugin {
            Some((plugin, options)) => (*plugin, plugin.create_raw_client(options)?),
            None => pjrt_capi::export::in_process(context.open()?.client)?,
        };
        let mut session = Self { plugin, client, device: null_mut(), memory: null_mut(), cleanups: RefCell::default() };
        session.device = copied(call!(session, Client_AddressableDevices { client })?.addressable_devices)?[0];
        session.memory = call!(session, Device_DefaultMemory { device: session.device })?.memory;
        Ok(session)
    }

    /// Skips the case on a plugin from before that version.
    pub fn since(self, minor: i32) -> Verdict<Self> {
        match self.plugin.api_version() {
            (_, own) if own < minor => {
                Err(Stop::skipped(format_args!("needs C API 0.{minor}, but the plugin has 0.{own}")))
            }
            _ => Ok(self),
        }
    }

    pub fn call<F: Function>(&self, mut args: F) -> Result<F> {
        self.call_in_place(&mut args).map(|()| args)
    }

    pub fn call_in_place<F: Function>(&self, args: &mut F) -> Result<()> {
        // SAFETY: see the comment of the parent module.
        unsafe { self.plugin.call(args) }
    }

    /// Gives the error object itself.
    pub fn call_raw<F: Function>(&self, mut args: F) -> Verdict<*mut sys::Error> {
        let function =
            self.plugin.slot::<F>().ok_or_else(|| Stop::failed(format_args!("no slot takes {}", F::NAME)))?;
        // SAFETY: as above.
        Ok(unsafe { function((&raw mut args).cast()) })
    }

    /// Reads and destroys an error.
    pub fn take(&self, error: *mut sys::Error) -> Result<()> {
        // SAFETY: the cases pass each error that they were given, once.
        unsafe { self.plugin.take_error(error) }
    }

    fn at_end(&self, cleanup: impl FnOnce(&Self) + 'static) {
        self.cleanups.borrow_mut().push(Box::new(cleanup));
    }

    /// Destroys the buffer when the case ends.
    pub fn keep(&self, buffer: *mut sys::Buffer) -> *mut sys::Buffer {
        self.at_end(move |session| drop(call!(session, Buffer_Destroy { buffer })));
        buffer
    }

    /// Destroys the executable when the case ends.
    pub fn keep_executable(&self, executable: *mut sys::LoadedExecutable) -> *mut sys::LoadedExecutable {
        self.at_end(move |session| drop(call!(session, LoadedExecutable_Destroy { executable })));
        executable
    }

    /// The executable's other handle, which is destroyed when the case ends.
    pub fn unloaded(&self, loaded_executable: *mut sys::LoadedExecutable) -> Result<*mut sys::Executable> {
        let executable = call!(self, LoadedExecutable_GetExecutable { loaded_executable })?.executable;
        self.at_end(move |session| drop(call!(session, Executable_Destroy { executable })));
        Ok(executable)
    }

    /// Waits for an event, and destroys it.
    pub fn finish(&self, event: *mut sys::Event) -> Verdict<Result<()>> {
        let is_ready = || call!(self, Event_IsReady { event }).is_ok_and(|answer| answer.is_ready != 0);
        eventually("the resolution of an event", is_ready)?;
        let outcome = call!(self, Event_Error { event }).map(drop);
        call!(self, Event_Destroy { event })?;
        Ok(outcome)
    }

    /// The arguments that upload a vector, which is copied during the call.
    pub fn upload_arguments(&self, values: &[i32]) -> sys::Client_BufferFromHostBuffer {
        let (client, memory, data, dims) = (self.client, self.memory, values.as_ptr().cast(), Span::of(&DIMS));
        sys::Client_BufferFromHostBuffer { client, data, r#type: S32, dims, memory, ..Default::default() }
    }

    pub fn upload(&self, args: sys::Client_BufferFromHostBuffer) -> Verdict<*mut sys::Buffer> {
        let made = self.call(args)?;
        let buffer = self.keep(made.buffer);
        self.finish(made.done_with_host_buffer)??;
        self.finish(call!(self, Buffer_ReadyEvent { buffer })?.event)??;
        Ok(buffer)
    }

    /// A ready buffer of [`values`].
    pub fn put(&self, seed: i32) -> Verdict<*mut sys::Buffer> {
        self.upload(self.upload_arguments(&values(seed)))
    }

    #[track_caller]
    pub fn holds(&self, src: *mut sys::Buffer, expected: &[i32]) -> Verdict {
        self.holds_in_layout(src, null_mut(), expected)
    }

    #[track_caller]
    pub fn holds_in_layout(
        &self,
        src: *mut sys::Buffer,
        host_layout: *mut sys::Buffer_MemoryLayout,
        expected: &[i32],
    ) -> Verdict {
        // It is leaked if the download hangs, and so may yet write.
        let mut seen = std::mem::ManuallyDrop::new(vec![-1; LEN]);
        let started =
            call!(self, Buffer_ToHostBuffer { src, host_layout, dst: seen.as_mut_ptr().cast(), dst_size: BYTES })?;
        self.finish(started.event)??;
        same(&std::mem::ManuallyDrop::into_inner(seen), expected, "the download")
    }

    /// A buffer that is not ready until it is given to [`fill`](Self::fill) or [`fail`](Self::fail).
    pub fn gated(&self) -> Result<(*mut Manager, *mut sys::Buffer)> {
        let specs = [sys::ShapeSpec { dims: Span::of(&DIMS), element_type: S32, ..Default::default() }];
        let (client, memory, shape_specs) = (self.client, self.memory, Span::of(&specs));
        let transfer_manager =
            call!(self, Client_CreateBuffersForAsyncHostToDevice { client, shape_specs, memory })?.transfer_manager;
        self.at_end(move |session| drop(call!(session, AsyncHostToDeviceTransferManager_Destroy { transfer_manager })));
        let retrieved = call!(self, AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager })?;
        Ok((transfer_manager, self.keep(retrieved.buffer_out)))
    }

    pub fn fill(&self, transfer_manager: *mut Manager, seed: i32) -> Verdict {
        let values = values(seed);
        let (data, transfer_size) = (values.as_ptr().cast(), BYTES as i64);
        let sent = call!(
            self,
            AsyncHostToDeviceTransferManager_TransferData {
                transfer_manager,
                data,
                transfer_size,
                is_last_transfer: 1
            }
        )?;
        Ok(self.finish(sent.done_with_h2d_transfer)??)
    }

    pub fn fail(&self, transfer_manager: *mut Manager, error: &Error) -> Result<()> {
        let (error_code, error_message) = (error.code() as i32, Span::of(error.message()));
        call!(self, AsyncHostToDeviceTransferManager_SetBufferError { transfer_manager, error_code, error_message })
            .map(drop)
    }

    pub fn compile_with(&self, code: &[u8], options: &[u8]) -> Result<*mut sys::LoadedExecutable> {
        let program = sys::Program { code: Span::of(code), format: Span::of("mlir"), ..Default::default() };
        let compiled = call!(
            self,
            Client_Compile { client: self.client, program: &raw const program, compile_options: Span::of(options) }
        )?;
        Ok(self.keep_executable(compiled.executable))
    }

    pub fn compile(&self, code: &str) -> Result<*mut sys::LoadedExecutable> {
        self.compile_with(code.as_bytes(), &ONE_DEVICE)
    }

    /// Launches a program of one result on one device. Gives what is then in the two places that it may write.
    pub fn launch(
        &self,
        executable: *mut sys::LoadedExecutable,
        arguments: &[*mut sys::Buffer],
        options: *mut sys::ExecuteOptions,
    ) -> (Result<()>, *mut sys::Buffer, *mut sys::Event) {
        let (mut output, mut event) = (null_mut(), null_mut());
        let (argument_lists, output_lists) = ([arguments.as_ptr()], [&raw mut output]);
        let launched = self.call(sys::LoadedExecutable_Execute {
            executable,
            options,
            argument_lists: argument_lists.as_ptr(),
            num_devices: 1,
            num_args: arguments.len(),
            output_lists: output_lists.as_ptr(),
            device_complete_events: &raw mut event,
            ..Default::default()
        });
        (launched.map(drop), output, event)
    }

    pub fn run_with(
        &self,
        executable: *mut sys::LoadedExecutable,
        arguments: &[*mut sys::Buffer],
        options: *mut sys::ExecuteOptions,
    ) -> Verdict<*mut sys::Buffer> {
        let (launched, output, event) = self.launch(executable, arguments, options);
        launched?;
        self.keep(output);
        self.finish(event)??;
        Ok(output)
    }

    pub fn run(
        &self,
        executable: *mut sys::LoadedExecutable,
        arguments: &[*mut sys::Buffer],
    ) -> Verdict<*mut sys::Buffer> {
        self.run_with(executable, arguments, &mut sys::ExecuteOptions::default())
    }
}

/// Copies an array whose owner is alive.
pub fn copied<T: Copy>(array: Span<T>) -> Result<Vec<T>> {
    // SAFETY: the subject returned it, and rule A6 says how long it lives.
    Ok(unsafe { array.to_slice("a returned array") }?.to_vec())
}

pub fn text(bytes: Span<u8>) -> Result<String> {
    Ok(String::from_utf8_lossy(&copied(bytes)?).into_owned())
}
