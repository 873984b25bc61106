//! A handler that is bound to one call in one executable.

use super::attributes::Encoded;
use super::context::{Context, LaunchState, Running, State};
use super::frame::{self, Frame, Signature};
use super::memory::Allocated;
use super::{Handler, sys};
use crate::backend::{CallSite, Launch, SiteId};
use crate::runtime::Runtime;
use crate::{DevicePtr, Error, Result, Stream};

const OLDEST_MINOR: i32 = 1;
/// Earlier headers pass a state in other structs.
const OLDEST_MINOR_WITH_STATE: i32 = 3;
/// An earlier `instantiate` may insist on having no operands or results.
const OLDEST_MINOR_WITH_EARLY_SHAPES: i32 = 4;

pub struct Instance {
    handler: Handler,
    site: SiteId,
    operands: Signature,
    results: Signature,
    /// It may refer to the next two, so it goes first.
    state: State,
    attributes: Encoded,
    allocated: Allocated,
}

impl Instance {
    /// `handler` comes from the registry.
    pub fn new(handler: Handler, site: &CallSite, runtime: &Runtime) -> Result<Self> {
        let minor = check_version(&handler)?;
        let instance = Self {
            handler,
            site: site.id,
            operands: Signature::new(&site.inputs)?,
            results: Signature::new(&site.outputs)?,
            state: State::default(),
            attributes: Encoded::new(&site.typed_attributes)?,
            allocated: Allocated::default(),
        };
        if let Some(instantiate) = handler.instantiate {
            let context = instance.context(runtime, None);
            let none = Signature::default();
            let mut frame = instance.frame(&context, &[], &[]);
            if minor < OLDEST_MINOR_WITH_EARLY_SHAPES {
                frame.operands = &none;
                frame.results = &none;
            }
            // SAFETY: this stage uses no addresses.
            unsafe { frame.call(instantiate, sys::STAGE_INSTANTIATE) }?;
        }
        Ok(instance)
    }

    /// # Safety
    /// As for [`Launch::call`].
    pub unsafe fn run(
        &self,
        launch: &Launch,
        shared: &LaunchState,
        inputs: &[DevicePtr],
        outputs: &[DevicePtr],
        stream: Option<Stream>,
    ) -> Result<()> {
        let Handler { prepare, initialize, execute, .. } = self.handler;
        let runtime = launch.runtime.upgrade().ok_or_else(|| Error::internal("the launch has outlived its client"))?;
        let stages = (prepare.is_some() || initialize.is_some()).then(|| shared.stages_of(self.site));
        let running = Running { launch, shared, stream, stages: stages.as_ref().map(|(stages, _)| &**stages) };
        let context = self.context(&runtime, Some(running));
        let frame = self.frame(&context, inputs, outputs);
        if let Some((_, true)) = stages {
            for (function, stage) in [(prepare, sys::STAGE_PREPARE), (initialize, sys::STAGE_INITIALIZE)] {
                if let Some(function) = function {
                    // SAFETY: the caller's addresses.
                    unsafe { frame.call(function, stage) }?;
                }
            }
        }
        // SAFETY: the caller's addresses.
        unsafe { frame.call(execute, sys::STAGE_EXECUTE) }
    }

    fn context<'a>(&'a self, runtime: &'a Runtime, running: Option<Running<'a>>) -> Context<'a> {
        Context { runtime, instantiated: &self.state, allocated: &self.allocated, running }
    }

    fn frame<'a>(&'a self, context: &'a Context, inputs: &'a [DevicePtr], outputs: &'a [DevicePtr]) -> Frame<'a> {
        let Self { operands, results, attributes, .. } = self;
        Frame { operands, results, inputs, outputs, attrs: attributes.attrs, context }
    }
}

/// Gives the handler's minor version.
fn check_version(handler: &Handler) -> Result<i32> {
    // SAFETY: whoever registered it has promised that it follows the header.
    let (major, minor) = unsafe { frame::version_of(handler.execute) }?;
    let has_state = handler.instantiate.or(handler.prepare).or(handler.initialize).is_some();
    let oldest = if has_state { OLDEST_MINOR_WITH_STATE } else { OLDEST_MINOR };
    if major != sys::API_MAJOR || !(oldest..=sys::API_MINOR).contains(&minor) {
        return Err(Error::unimplemented(format!(
            "its handler was built for version {major}.{minor} of XLA's FFI, but must be of {0}.{oldest} to {0}.{1}",
            sys::API_MAJOR,
            sys::API_MINOR
        )));
    }
    Ok(minor)
}
