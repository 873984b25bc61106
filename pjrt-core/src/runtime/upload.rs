//! Copies from the host.

use super::Runtime;
use super::copy::start_transfer;
use super::work::{Task, Thread, Work};
use crate::backend::Place;
use crate::backend::host_memory::zeroed_bytes;
use crate::host::{Strided, packing};
use crate::trace::Label;
use crate::{ALIGNMENT, Event, HostData, Result, Shape};

/// What an upload makes of its source.
pub enum Form {
    /// So many on-device bytes.
    Bytes(usize),
    /// A host array, which must be gathered or packed.
    Converted(Shape),
}

impl Form {
    /// `data` has been checked against `shape`.
    pub fn of(data: &HostData<'_>, shape: &Shape) -> Self {
        let is_dense = data.byte_strides().is_empty() || Strided::new(shape, data.byte_strides()).is_dense();
        if shape.device_bytes() == 0 || (is_dense && !shape.element().is_sub_byte()) {
            return Self::Bytes(shape.device_bytes());
        }
        Self::Converted(shape.clone())
    }

    /// Whether a buffer in `memory` can be the source itself.
    pub fn can_alias(&self, data: &HostData<'_>, runtime: &Runtime, memory: usize) -> bool {
        matches!(self, Self::Bytes(1..))
            && data.as_ptr().addr().is_multiple_of(ALIGNMENT)
            && runtime.is_cpu_memory(memory)
    }

    fn host_bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => *bytes,
            Self::Converted(shape) => shape.host_bytes(),
        }
    }
}

/// Writes `data`, which has been checked against `form`, and lets go of it.
///
/// # Safety
/// `work` keeps the destination, which has room, and nothing else uses it between the work's start and end. It starts
/// only when all that it follows has ended.
pub unsafe fn submit(work: Box<Work>, mut data: HostData<'_>, form: Form, destination: Place) {
    data.accept();
    let thread = work.runtime().thread_for_copy(form.host_bytes());
    let upload = |data| Upload { source: Some(data), form, destination, staging: Vec::new(), is_borrowed: false };
    match data.into_static() {
        Ok(owned) => work.submit(upload(owned), thread),
        Err(borrowed) => {
            assert!(work.starts_at_once(Thread::Caller), "a borrowed source cannot wait");
            // SAFETY: only the lifetime changes. The work starts within this call, and `start` drops the data.
            let borrowed = unsafe { std::mem::transmute::<HostData<'_>, HostData<'static>>(borrowed) };
            work.submit(Upload { is_borrowed: true, ..upload(borrowed) }, Thread::Caller);
        }
    }
}

/// A copy of a borrowed source that can wait, and its form. It needs no further check.
pub fn stage(data: &HostData<'_>, form: &Form) -> Result<(HostData<'static>, Form)> {
    let staged = match form {
        Form::Bytes(bytes) => {
            let mut staged = zeroed_bytes(*bytes)?;
            if *bytes > 0 {
                // SAFETY: the data was checked against its form.
                unsafe { std::ptr::copy_nonoverlapping(data.as_ptr(), staged.as_mut_ptr(), *bytes) };
            }
            staged
        }
        Form::Converted(shape) => converted(data, shape)?,
    };
    let form = Form::Bytes(staged.len());
    Ok((HostData::until_transferred(staged), form))
}

/// The on-device bytes of a host array that has been checked against `shape`.
fn converted(data: &HostData<'_>, shape: &Shape) -> Result<Vec<u8>> {
    let mut bytes = zeroed_bytes(shape.host_bytes())?;
    // SAFETY: the source covers what the strides address, and `bytes` has room for the dense array.
    unsafe { Strided::new(shape, data.byte_strides()).gather(data.as_ptr(), bytes.as_mut_ptr()) };
    if shape.element().is_sub_byte() {
        packing::pack(&mut bytes, shape.element().bits());
    }
    Ok(bytes)
}

struct Upload {
    source: Option<HostData<'static>>,
    is_borrowed: bool,
    form: Form,
    destination: Place,
    staging: Vec<u8>,
}

impl Task for Upload {
    const NAME: &'static str = "an upload";

    fn label(&self) -> Option<Label> {
        Some(Label::transfer("upload", self.form.host_bytes()))
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        let source = self.source.take().expect("a task starts once");
        let (address, destination) = (source.as_ptr(), self.destination);
        let is_reachable = destination.memory.is_some_and(|memory| work.runtime().is_host_accessible(memory));
        match &self.form {
            Form::Bytes(bytes) => {
                if !self.is_borrowed {
                    self.source = Some(source);
                }
                // SAFETY: the source is kept until the end of this call if borrowed, or else of the task.
                unsafe { start_transfer(work, Place::host(address), destination, *bytes, self.is_borrowed) }
            }
            Form::Converted(shape) if is_reachable && !shape.element().is_sub_byte() => {
                // SAFETY: the source was checked, and the host may write the destination, as `submit` was promised.
                unsafe { Strided::new(shape, source.byte_strides()).gather(address, destination.address.as_ptr()) };
                Ok(Event::done())
            }
            Form::Converted(shape) => {
                self.staging = converted(&source, shape)?;
                // SAFETY: the task keeps the staged bytes, and the work keeps the destination.
                unsafe {
                    start_transfer(work, Place::host(self.staging.as_ptr()), destination, self.staging.len(), false)
                }
            }
        }
    }
}
