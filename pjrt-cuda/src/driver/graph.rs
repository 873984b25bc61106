//! CUDA graphs, made by capturing a stream.

use std::sync::Arc;

use pjrt_core::Result;

use super::sys::{self, CUstreamCaptureMode};
use super::{Context, Handle, StreamRef, call};

/// An instantiated graph. It may be dropped while it runs.
pub(crate) struct Graph {
    context: Arc<Context>,
    handle: Handle<sys::CUgraphExec_st>,
}

impl Graph {
    /// Records what `enqueue` puts on `stream`, which nobody else may use meanwhile. None of it runs.
    pub fn capture(stream: StreamRef, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        // The other modes would make allocations fail meanwhile, also those of other libraries' threads.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live, and the template is destroyed once, here.
        let handle = unsafe {
            call!(cuStreamBeginCapture_v2(stream.handle, mode))?;
            let enqueued = enqueue();
            let template = Handle::create(|out| call!(cuStreamEndCapture(stream.handle, out)))?;
            let instantiate = |out| call!(cuGraphInstantiateWithFlags(out, template.0, 0));
            let handle = enqueued.and_then(|()| Handle::create(instantiate));
            let _ = call!(cuGraphDestroy(template.0));
            handle?
        };
        Ok(Self { context: stream.bound.context.clone(), handle })
    }

    /// # Safety
    /// The memory and the modules that the captured work uses are valid until it has ended.
    pub unsafe fn launch(&self, stream: StreamRef) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(self.handle.0, stream.handle)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is the graph's only owner.
        self.context.release(|| unsafe { call!(cuGraphExecDestroy(self.handle.0)) });
    }
}
