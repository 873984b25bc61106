//! CUDA graphs that are chains of kernels and of calls into cuBLAS.
//!
//! While any thread captures a stream, every other library's wait for the whole device fails. So our kernels become
//! nodes directly, and a stream is captured only for the length of one call of cuBLAS.

use std::sync::Arc;

use pjrt_core::Result;

use super::module::KernelCall;
use super::sys::{self, CUstreamCaptureMode};
use super::{Bound, Context, Handle, StreamRef, call};

/// A graph that cannot run yet.
pub(crate) struct Template {
    context: Arc<Context>,
    handle: Handle<sys::CUgraph_st>,
    nodes: Vec<Handle<sys::CUgraphNode_st>>,
}

/// What a node does.
pub(crate) enum Node<'a> {
    Kernel(KernelCall<'a>),
    Captured(Template),
}

impl Template {
    pub fn new(bound: &Bound) -> Result<Self> {
        // SAFETY: it writes one handle.
        let handle = Handle::create(|out| unsafe { call!(cuGraphCreate(out, 0)) })?;
        Ok(Self { context: bound.context.clone(), handle, nodes: Vec::new() })
    }

    /// Records what `enqueue` puts on `stream`, which nobody else may use meanwhile. None of it runs.
    pub fn capture(stream: StreamRef, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        // The other modes would make allocations fail meanwhile, also those of other libraries' threads.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamBeginCapture_v2(stream.handle, mode)) }?;
        let enqueued = enqueue();
        // SAFETY: the stream is live, and the call writes one handle.
        let handle = Handle::create(|out| unsafe { call!(cuStreamEndCapture(stream.handle, out)) })?;
        let template = Self { context: stream.bound.context.clone(), handle, nodes: Vec::new() };
        enqueued.map(|()| template)
    }

    /// Adds a node that runs after all earlier ones.
    pub fn push(&mut self, _bound: &Bound, node: Node) -> Result<()> {
        let graph = self.handle.0;
        let last = self.nodes.last().map(|node| node.0);
        let earlier = last.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let count = usize::from(last.is_some());
        // SAFETY: the handles are live, and the driver copies the parameters and the child before it returns.
        let added = Handle::create(|out| unsafe {
            match node {
                Node::Kernel(mut kernel) => {
                    kernel.with_parameters(|kernel| call!(cuGraphAddKernelNode_v2(out, graph, earlier, count, kernel)))
                }
                Node::Captured(child) => call!(cuGraphAddChildGraphNode(out, graph, earlier, count, child.handle.0)),
            }
        });
        self.nodes.push(added?);
        Ok(())
    }

    pub fn instantiate(self, _bound: &Bound) -> Result<Graph> {
        // SAFETY: the template is live, and the call writes one handle.
        let handle = Handle::create(|out| unsafe { call!(cuGraphInstantiateWithFlags(out, self.handle.0, 0)) })?;
        Ok(Graph { handle, template: self })
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        // SAFETY: this is the template's only owner.
        self.context.release(|| unsafe { call!(cuGraphDestroy(self.handle.0)) });
    }
}

/// An instantiated graph. It may be changed or dropped while it runs, which leaves that run as it was.
pub(crate) struct Graph {
    handle: Handle<sys::CUgraphExec_st>,
    /// Its nodes name those of the instance.
    template: Template,
}

impl Graph {
    /// Replaces a node with one of the same kind. The driver may decline.
    pub fn replace(&mut self, _bound: &Bound, index: usize, node: Node) -> Result<()> {
        let graph = self.handle.0;
        let old = self.template.nodes[index].0;
        // SAFETY: the handles are live, and the driver copies the parameters before it returns.
        unsafe {
            match node {
                Node::Kernel(mut kernel) => {
                    kernel.with_parameters(|kernel| call!(cuGraphExecKernelNodeSetParams_v2(graph, old, kernel)))
                }
                Node::Captured(child) => call!(cuGraphExecChildGraphNodeSetParams(graph, old, child.handle.0)),
            }
        }
    }

    /// # Safety
    /// Each kernel has a value for each parameter, and the memory and modules that the nodes use are valid until the
    /// graph has ended.
    pub unsafe fn launch(&self, stream: StreamRef) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(self.handle.0, stream.handle)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is the graph's only owner.
        self.template.context.release(|| unsafe { call!(cuGraphExecDestroy(self.handle.0)) });
    }
}
