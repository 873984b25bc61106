//! What a launch asks of core while it runs: transfers with the host, and calls of registered functions.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{HostLink, Launch};
use crate::custom_call::Access;
use crate::runtime::workers;
use crate::{
    Attribute, Channel, CustomCall, CustomCallFunction, DeviceArray, DevicePtr, Error, HostArray, Result, Shape,
    Stream, ffi, guard,
};

/// A `custom_call` op whose target the compiler leaves to a registered function or an FFI handler.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CallSite {
    /// The name of the function.
    pub target: String,
    /// Where the op was written, for messages.
    pub location: String,
    /// The shapes of the operands.
    pub inputs: Vec<Shape>,
    /// The shapes of the results.
    pub outputs: Vec<Shape>,
    /// See [`CustomCall::config`].
    pub config: Vec<u8>,
    /// See [`CustomCall::attributes`].
    pub attributes: Vec<(String, Attribute)>,
    /// The same entries with their exact types, for an FFI handler.
    pub typed_attributes: Vec<(String, ffi::Attribute)>,
    /// Why a registered function cannot serve the op. Core reports it only if the target has one.
    pub unfit_for_function: Option<Error>,
    /// The same for an FFI handler.
    pub unfit_for_handler: Option<Error>,
    /// An FFI handler has one state for each id.
    pub id: SiteId,
}

/// Tells call sites apart. Each default is new, and a clone is the same site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u64);

impl Default for SiteId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What serves custom calls.
#[derive(Default)]
pub(crate) struct Functions {
    pub by_name: HashMap<String, CustomCallFunction>,
    pub handlers: HashMap<SiteId, ffi::Instance>,
    pub is_memory_on_host: bool,
}

impl Drop for Functions {
    fn drop(&mut self) {
        guard::user_code(|| self.by_name.clear());
    }
}

/// All that a launch on one device may call out to.
#[derive(Clone, Default)]
pub(crate) struct Effects {
    /// With the position of the device in the launch.
    pub link: Option<(Arc<HostLink>, usize)>,
    /// Present if the program has FFI handlers. Its states may refer to those of `functions`, so it goes first.
    pub ffi: Option<Arc<ffi::LaunchState>>,
    pub functions: Option<Arc<Functions>>,
}

impl fmt::Debug for Effects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Effects").field("link", &self.link).finish_non_exhaustive()
    }
}

fn undeclared(what: &str) -> Error {
    Error::internal(format!("the backend did not declare the program's {what}"))
}

/// These run a user's code and may block, so call them from the thread that core called `launch` on, with no lock
/// held, and end the launch with any error that they give.
impl Launch {
    /// Sends the host an array on one of [`ProgramInfo::send_channels`](super::ProgramInfo::send_channels).
    ///
    /// `read` writes its on-device bytes. It is not called for an empty array.
    pub fn send(&self, channel: Channel, shape: &Shape, read: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let (link, position) = self.effects.link.as_ref().ok_or_else(|| undeclared("channels"))?;
        link.send(*position, channel, HostArray::from_device(shape, read)?)
    }

    /// Receives an array on one of [`ProgramInfo::recv_channels`](super::ProgramInfo::recv_channels).
    ///
    /// `write` gets its on-device bytes. It is not called for an empty array.
    pub fn recv(&self, channel: Channel, shape: &Shape, write: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let (link, position) = self.effects.link.as_ref().ok_or_else(|| undeclared("channels"))?;
        link.recv(*position, channel, shape)?.to_device(write)
    }

    /// Calls the function or the FFI handler of one of [`ProgramInfo::custom_calls`](super::ProgramInfo::custom_calls).
    ///
    /// # Safety
    /// There is an address for each shape of `site`, and it holds that array in the device's memory: now, or in the
    /// order of `stream`. Inputs are initialised and not written meanwhile. An output is this call's alone, except that
    /// it may be the very same array as an input.
    pub unsafe fn call(
        &self,
        site: &CallSite,
        inputs: &[DevicePtr],
        outputs: &[DevicePtr],
        stream: Option<Stream>,
    ) -> Result<()> {
        self.check_stop()?;
        let functions = self.effects.functions.as_ref().ok_or_else(|| undeclared("custom calls"))?;
        let outcome = match (functions.handlers.get(&site.id), &self.effects.ffi) {
            (Some(handler), Some(ffi)) => {
                // SAFETY: the caller's promise.
                workers::blocking(|| unsafe { handler.run(self, ffi, inputs, outputs, stream) })
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.call_function(functions, site, inputs, outputs, stream) },
        };
        outcome.map_err(|error| error.context(format_args!("custom call `{}`", site.target)))
    }

    /// # Safety
    /// As for [`call`](Self::call).
    unsafe fn call_function(
        &self,
        functions: &Functions,
        site: &CallSite,
        inputs: &[DevicePtr],
        outputs: &[DevicePtr],
        stream: Option<Stream>,
    ) -> Result<()> {
        let function = functions.by_name.get(&site.target).ok_or_else(|| undeclared("custom calls"))?;
        let is_on_host = functions.is_memory_on_host && stream.is_none();
        let access = if is_on_host { Access::Host } else { Access::Device };
        let (inputs, outputs) = (inputs.iter().zip(&site.inputs), outputs.iter().zip(&site.outputs));
        // An empty array may lie anywhere.
        let is_same = |a: (&DevicePtr, &Shape), b: (&DevicePtr, &Shape)| {
            is_on_host && a.0 == b.0 && a.1.device_bytes() > 0 && b.1.device_bytes() > 0
        };
        let input = |own| {
            let access = outputs.clone().position(|output| is_same(own, output)).map_or(access, Access::Through);
            // SAFETY: the caller's promise, and an input that is also an output gives no access.
            unsafe { DeviceArray::new(*own.0, own.1, access) }
        };
        // SAFETY: the caller's promise, and an output in host memory is an initialised input or is zeroed here.
        let output = |own: (&DevicePtr, _)| unsafe {
            if is_on_host && !inputs.clone().any(|input| is_same(own, input)) {
                own.0.as_ptr().write_bytes(0, own.1.device_bytes());
            }
            DeviceArray::new(*own.0, own.1, access)
        };
        let mut written: Vec<_> = outputs.clone().map(output).collect();
        let read: Vec<_> = inputs.clone().map(input).collect();
        let (config, attributes, stream) = (&site.config, &site.attributes, stream.map(Stream::as_raw));
        let call = CustomCall { inputs: &read, outputs: &mut written, config, attributes, device: self.device, stream };
        workers::blocking(|| guard::catch("its function", || function(call)))
    }
}
