//! A wrapper of a client, and of its buffers and executables, that has one defect.
//!
//! It passes on only the calls that the catching cases make. Some defects break promises of unsafe functions on
//! purpose, so it is used only in the process of a single case.

use std::any::Any;
use std::sync::Arc;

use pjrt_core::HostBufferSemantics::*;
use pjrt_core::*;

use crate::defect::Defect::{self, *};

pub struct BrokenClient {
    pub inner: Arc<dyn Client>,
    pub defect: Defect,
}

#[derive(Clone)]
struct Wrapping {
    client: Arc<dyn Client>,
    defect: Defect,
}

impl Wrapping {
    fn buffer(&self, inner: Box<dyn Buffer>) -> Box<dyn Buffer> {
        let inner: Arc<dyn Buffer> = inner.into();
        if self.defect == DropDoesNotDelete {
            std::mem::forget(inner.clone());
        }
        Box::new(BrokenBuffer { inner, wrapping: self.clone() })
    }

    /// Zeros in place of a buffer that is known to be poisoned.
    fn stand_in_for(&self, buffer: &dyn Buffer) -> Option<Box<dyn Buffer>> {
        let is_poisoned = !buffer.is_deleted() && matches!(buffer.ready_event().outcome(), Some(Err(_)));
        is_poisoned.then(|| self.client.zeros(buffer.shape(), buffer.memory()).ok())?
    }
}

impl BrokenClient {
    fn wrapping(&self) -> Wrapping {
        Wrapping { client: self.inner.clone(), defect: self.defect }
    }
}

/// The same dense source under other semantics.
fn reinterpreted(mut data: HostData<'_>, semantics: HostBufferSemantics) -> HostData<'static> {
    // SAFETY: the memory of the catching cases stays allocated and is writable; that it changes is the defect.
    let (reinterpreted, on_done) = unsafe { (HostData::from_raw(data.as_ptr(), None, semantics), data.take_on_done()) };
    on_done.into_iter().fold(reinterpreted, HostData::on_done)
}

// SAFETY: its faults stay within the memory that the cases give it.
unsafe impl Client for BrokenClient {
    fn platform(&self) -> &Platform {
        self.inner.platform()
    }

    fn buffer_from_host(
        &self,
        mut data: HostData<'_>,
        shape: &Shape,
        memory: &MemorySpace,
        layout: Option<&Layout>,
    ) -> Result<Box<dyn Buffer>> {
        match (self.defect, data.semantics()) {
            (BorrowedSourceIsAliased, ImmutableOnlyDuringCall) => data = reinterpreted(data, ImmutableZeroCopy),
            (WriteToAReadOnlySource, ImmutableZeroCopy) => data = reinterpreted(data, MutableZeroCopy),
            (IgnoredStrides, _) => data = data.with_strides([]),
            (OnDoneAfterAnError, _) => data.accept(),
            // SAFETY: the callback is never run or dropped.
            (LostOnDone, _) => std::mem::forget(unsafe { data.take_on_done() }),
            _ => {}
        }
        // SAFETY: the cases keep their sources allocated after `on_done`, and only overwrite them.
        let early = (self.defect == EarlyOnDone).then(|| unsafe { data.take_on_done() }).flatten();
        let layout = layout.filter(|_| self.defect != IgnoredDeviceLayout);
        let buffer = self.inner.buffer_from_host(data, shape, memory, layout)?;
        early.into_iter().for_each(|on_done| on_done());
        Ok(self.wrapping().buffer(buffer))
    }

    fn compile(&self, program: Program<'_>, options: &CompileOptions) -> Result<Box<dyn LoadedExecutable>> {
        Ok(Box::new(BrokenExecutable { inner: self.inner.compile(program, options)?, wrapping: self.wrapping() }))
    }

    fn create_error_buffer(&self, error: Error, shape: &Shape, memory: &MemorySpace) -> Result<Box<dyn Buffer>> {
        Ok(self.wrapping().buffer(self.inner.create_error_buffer(error, shape, memory)?))
    }

    fn create_view(&self, mut view: View) -> Result<Box<dyn Buffer>> {
        if matches!(self.defect, EarlyViewRelease | WriteToAReadOnlyView) {
            // SAFETY: the catching cases keep the memory, which is writable, allocated.
            let (on_release, mutable) = unsafe {
                (view.take_on_release(), View::mutable(view.address(), view.shape().clone(), view.memory().clone()))
            };
            on_release.into_iter().for_each(|on_release| on_release());
            view = if self.defect == WriteToAReadOnlyView { mutable } else { view };
        }
        Ok(self.wrapping().buffer(self.inner.create_view(view)?))
    }

    fn create_transfer_manager(&self, shapes: &[Shape], memory: &MemorySpace) -> Result<Box<dyn TransferManager>> {
        self.inner.create_transfer_manager(shapes, memory)
    }

    fn memory_stats(&self, memory: &MemorySpace) -> Result<MemoryStats> {
        self.inner.memory_stats(memory)
    }

    fn release_pooled_memory(&self) {
        self.inner.release_pooled_memory();
    }
}

struct BrokenBuffer {
    inner: Arc<dyn Buffer>,
    wrapping: Wrapping,
}

impl BrokenBuffer {
    fn has(&self, defect: Defect) -> bool {
        self.wrapping.defect == defect
    }
}

// SAFETY: the description and the memory are both those of the inner buffer.
unsafe impl Buffer for BrokenBuffer {
    fn as_any(&self) -> &dyn Any {
        self.inner.as_any()
    }

    fn shape(&self) -> &Shape {
        self.inner.shape()
    }

    fn memory(&self) -> &MemorySpace {
        self.inner.memory()
    }

    fn on_device_size(&self) -> usize {
        self.inner.on_device_size().next_multiple_of(if self.has(PaddedSize) { ALIGNMENT } else { 1 })
    }

    fn ready_event(&self) -> Event {
        if self.has(AlwaysReady) { Event::done() } else { self.inner.ready_event() }
    }

    fn delete(&self) {
        if !self.has(IgnoredDelete) {
            self.inner.delete();
        }
    }

    fn is_deleted(&self) -> bool {
        self.inner.is_deleted()
    }

    fn copy_to_host(&self, destination: HostDestination, layout: Option<&Layout>) -> Result<Event> {
        self.inner.copy_to_host(destination, layout.filter(|_| !self.has(IgnoredHostLayout)))
    }

    fn copy_raw_to_host(&self, offset: usize, destination: HostDestination) -> Result<Event> {
        self.inner.copy_raw_to_host(if self.has(IgnoredRawOffset) { 0 } else { offset }, destination)
    }

    fn copy_to_memory(&self, memory: &MemorySpace) -> Result<Box<dyn Buffer>> {
        if self.has(CopyAliases) && memory == self.memory() {
            return Ok(self.wrapping.buffer(Box::new(self.inner.clone())));
        }
        let stand_in = self.has(PoisonLostInACopy).then(|| self.wrapping.stand_in_for(&self.inner)).flatten();
        Ok(self.wrapping.buffer(stand_in.as_deref().unwrap_or(&self.inner).copy_to_memory(memory)?))
    }

    fn external_reference(&self) -> Result<ExternalReference> {
        let reference = self.inner.external_reference()?;
        if self.has(ReferenceHoldsNothing) {
            // SAFETY: the client's pool keeps the memory allocated; that it is reused is the defect.
            return Ok(unsafe { ExternalReference::new(reference.address(), reference.size(), ()) });
        }
        Ok(reference)
    }

    fn donate_with_control_dependency(&self, dependency: Event) -> Result<Box<dyn Buffer>> {
        Ok(self.wrapping.buffer(self.inner.donate_with_control_dependency(dependency)?))
    }
}

struct BrokenExecutable {
    inner: Box<dyn LoadedExecutable>,
    wrapping: Wrapping,
}

impl LoadedExecutable for BrokenExecutable {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn result_shapes(&self) -> &[Shape] {
        self.inner.result_shapes()
    }

    fn result_memory_kinds(&self) -> &[MemoryKind] {
        self.inner.result_memory_kinds()
    }

    fn devices(&self) -> &[Device] {
        self.inner.devices()
    }

    fn device_assignment(&self) -> Option<&DeviceAssignment> {
        self.inner.device_assignment()
    }

    /// The catching cases launch on one device.
    fn execute(&self, arguments: &[&[&dyn Buffer]], options: &ExecuteOptions) -> Result<Vec<Outputs>> {
        let (defect, aliases) = (self.wrapping.defect, self.inner.aliases()?);
        let (mut arguments, mut options, mut stand_in) = (arguments.concat(), options.clone(), None);
        match defect {
            IgnoredDonation => options.non_donatable = aliases.iter().map(|alias| alias.parameter).collect(),
            IgnoredNonDonatable => options.non_donatable.clear(),
            IgnoredCancelHandle => options.cancel = None,
            IgnoredDeadline => options.deadline = None,
            ExecuteBlocks => arguments.iter().for_each(|argument| drop(argument.ready_event().wait())),
            // Replacing an argument that is donated or passed twice would be a second defect.
            PoisonLostInALaunch if aliases.is_empty() => stand_in = self.wrapping.stand_in_for(arguments[1]),
            _ => {}
        }
        if defect.needs_the_cpu() && options.channels.len() <= 1 {
            options.channels = vec![crate::broken_channels::wrap(&options, defect)?];
        }
        stand_in.iter().for_each(|stand_in| arguments[1] = stand_in);
        let launched = self.inner.execute(&[&arguments], &options);
        if launched.is_err() && defect == RefusedLaunchConsumes {
            aliases.iter().for_each(|alias| arguments[alias.parameter].delete());
        }
        let wrap = |buffers: Vec<_>| buffers.into_iter().map(|buffer| self.wrapping.buffer(buffer)).collect();
        Ok(launched?.into_iter().map(|outputs| Outputs::new(wrap(outputs.buffers), outputs.done)).collect())
    }

    fn delete(&self) {
        self.inner.delete();
    }

    fn is_deleted(&self) -> bool {
        self.inner.is_deleted()
    }

    fn fingerprint(&self) -> Result<String> {
        if self.wrapping.defect == ConstantFingerprint { Ok("same".into()) } else { self.inner.fingerprint() }
    }
}
