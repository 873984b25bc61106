//! Joining a program to the host: its custom calls when it is compiled, and its channels when it is launched.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::{Runtime, workers};
use crate::backend::effects::Functions;
use crate::backend::{CallSite, HostLink, ProgramInfo};
use crate::{CustomCallFunction, Error, ErrorCode, ExecuteOptions, Result, ffi};

impl Runtime {
    pub(super) fn register_custom_call(&self, name: &str, function: CustomCallFunction) -> Result<()> {
        self.process.check()?;
        let mut registered = self.custom_calls.lock();
        if registered.by_name.contains_key(name) {
            return Err(Error::new(
                ErrorCode::AlreadyExists,
                format!("the custom call `{name}` is registered already"),
            ));
        }
        registered.by_name.insert(name.to_owned(), function);
        Ok(())
    }

    /// The functions that a program calls, if it calls any.
    pub(super) fn functions_of(&self, info: &ProgramInfo) -> Result<Option<Arc<Functions>>> {
        if info.custom_calls.is_empty() {
            return Ok(None);
        }
        let mut functions = Functions::default();
        functions.is_memory_on_host =
            self.platform.devices().iter().all(|device| device.default_memory().description().host_accessible);
        for site in &info.custom_calls {
            self.bind(site, &mut functions)
                .map_err(|error| error.context(format_args!("{}: stablehlo.custom_call", site.location)))?;
        }
        Ok(Some(Arc::new(functions)))
    }

    /// The client's own function comes before a handler of the process.
    fn bind(&self, site: &CallSite, functions: &mut Functions) -> Result<()> {
        let target = &site.target;
        let check = |unfit: &Option<Error>| unfit.clone().map_or(Ok(()), |error| Err(error.context(target)));
        let function = self.custom_calls.lock().by_name.get(target).cloned();
        if let Some(function) = function {
            check(&site.unfit_for_function)?;
            functions.by_name.insert(target.clone(), function);
            return Ok(());
        }
        let handler = ffi::find_handler(&self.platform, target).ok_or_else(|| {
            Error::unimplemented(format!(
                "the target `{target}` is not supported, and no function or FFI handler is registered for it"
            ))
        })?;
        check(&site.unfit_for_handler)?;
        // An unrolled loop repeats a site.
        if let Entry::Vacant(entry) = functions.handlers.entry(site.id) {
            let instance = workers::blocking(|| ffi::Instance::new(handler, site, self));
            entry.insert(instance.map_err(|error| error.context(target))?);
        }
        Ok(())
    }
}

/// The channels of a launch on so many devices, if its program uses any.
pub fn link(info: &ProgramInfo, options: &ExecuteOptions, devices: usize) -> Result<Option<Arc<HostLink>>> {
    if info.has_transfers() {
        return Ok(Some(Arc::new(HostLink::new(&options.channels, devices)?)));
    }
    Ok(None)
}

/// Tells whoever waits at a rendezvous of a launch whose program has no transfers that nothing will come.
pub fn leave_unused(options: &ExecuteOptions) {
    for channels in &options.channels {
        drop(HostLink::new(std::slice::from_ref(channels), 1));
    }
}

/// Tells whoever waits at a rendezvous of the launch why it was rejected.
pub fn reject(options: &ExecuteOptions, cause: &Error) {
    for channels in &options.channels {
        channels.cancel_rendezvous(cause);
    }
}
