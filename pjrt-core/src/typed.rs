//! Shortcuts on top of the three traits, written once for every client.

use std::fmt;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::backend::host_memory;
use crate::{
    ArgumentList, Buffer, Client, CompileOptions, CustomCall, Device, Element, Error, Event, ExecuteOptions, HostData,
    HostDestination, Layout, LoadedExecutable, MemorySpace, Program, ProgramModule, Result, Returned, Shape, lend,
};

impl dyn Client + '_ {
    /// The default memory of the first device.
    pub fn default_memory(&self) -> MemorySpace {
        self.devices()[0].default_memory()
    }

    /// Copies row-major `values` to the first device. They may be changed as soon as this returns.
    pub fn upload<T: Element>(&self, values: &[T], dims: impl AsRef<[usize]>) -> Result<Box<dyn Buffer>> {
        self.upload_to(values, dims, &self.default_memory())
    }

    /// As [`upload`](#method.upload), to any memory space.
    pub fn upload_to<T: Element>(
        &self,
        values: &[T],
        dims: impl AsRef<[usize]>,
        memory: &MemorySpace,
    ) -> Result<Box<dyn Buffer>> {
        let shape = Shape::new(T::TYPE, dims)?;
        check_count(&shape, values.len())?;
        self.buffer_from_host(HostData::borrowed(values), &shape, memory, None)
    }

    /// Makes a buffer whose bytes are all zero.
    pub fn zeros(&self, shape: &Shape, memory: &MemorySpace) -> Result<Box<dyn Buffer>> {
        static ZERO: [u8; 16] = [0; 16];
        let repeated = HostData::until_transferred(&ZERO).with_strides(vec![0; shape.rank()]);
        self.buffer_from_host(repeated, shape, memory, None)
    }

    /// Compiles StableHLO text or bytecode with the default options.
    pub fn compile_mlir(&self, code: impl AsRef<[u8]>) -> Result<Box<dyn LoadedExecutable>> {
        self.compile(Program::mlir(&code), &CompileOptions::default())
    }

    /// Compiles a module, such as the builder's, with the default options.
    pub fn compile_module(&self, module: impl ProgramModule) -> Result<Box<dyn LoadedExecutable>> {
        self.compile_in_memory(std::sync::Arc::new(module), &CompileOptions::default())
    }

    /// [`register_custom_call`](Client::register_custom_call) for a closure.
    pub fn register(
        &self,
        name: &str,
        function: impl Fn(CustomCall<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.register_custom_call(name, std::sync::Arc::new(function))
    }
}

impl dyn LoadedExecutable + '_ {
    /// Launches on one device with the default options, and gives the results, which may not be ready yet.
    pub fn run(&self, arguments: &(impl ArgumentList + ?Sized)) -> Result<Vec<Box<dyn Buffer>>> {
        let arguments: smallvec::SmallVec<[&dyn Buffer; 8]> = arguments.buffers().collect();
        let outputs = self.execute(&[&arguments], &ExecuteOptions::default())?.pop();
        outputs.map(|outputs| outputs.buffers).ok_or_else(|| Error::internal("the launch gave no outputs"))
    }
}

impl dyn Buffer + '_ {
    /// Starts a download of the elements in row-major order. `T` must be the buffer's element type.
    pub fn to_vec<T: Element>(&self) -> Download<T> {
        Download(check_element::<T>(self.shape()).and_then(|()| self.download(self.shape().element_count())))
    }

    /// Starts a download of the host bytes in row-major order, whatever the element type.
    pub fn to_bytes(&self) -> Download<u8> {
        Download(self.download(self.shape().host_bytes()))
    }

    /// Downloads the elements in row-major order into `values`. Blocks.
    pub fn read_into<T: Element + bytemuck::Pod>(&self, values: &mut [T]) -> Result<()> {
        check_element::<T>(self.shape())?;
        check_count(self.shape(), values.len())?;
        let (promise, released) = Event::pending();
        let _borrow = WaitOnDrop(released);
        // SAFETY: `_borrow` keeps this call from returning or unwinding until the destination has dropped `promise`.
        let destination = unsafe { HostDestination::held_by(values.as_mut_ptr().cast(), size_of_val(values), promise) };
        self.download_row_major(destination)?.wait()
    }

    /// Starts a copy to the default memory of a device of the same client.
    pub fn copy_to_device(&self, device: &Device) -> Result<Box<dyn Buffer>> {
        self.copy_to_memory(&device.default_memory())
    }

    /// Starts a copy to a memory space of any client, through the host.
    pub fn copy_to_client(&self, client: &dyn Client, memory: &MemorySpace) -> Result<Box<dyn Buffer>> {
        let manager = client.create_transfer_manager(std::slice::from_ref(self.shape()), memory)?;
        let copy = manager.retrieve_buffer(0)?;
        let started = self.download::<u8>(self.shape().host_bytes())?;
        // Every manager takes chunks, but those are on-device bytes.
        let is_same_on_device = !self.shape().element().is_sub_byte() && copy.layout().is_row_major();
        started.event.clone().on_ready(move |_| {
            let sent = Download(Ok(started)).wait().map(HostData::until_transferred).and_then(|data| {
                if is_same_on_device {
                    manager.transfer_chunk(0, 0, data, true)
                } else {
                    manager.transfer_array(0, data)
                }
            });
            if let Err(error) = sent {
                // If even this fails, dropping the manager poisons the copy.
                let _ = manager.set_error(0, error);
            }
        });
        Ok(copy)
    }

    fn download<T: Element>(&self, count: usize) -> Result<Started<T>> {
        let mut values = host_memory::zeroed_vec::<T>(count)?;
        let (start, bytes) = (values.as_mut_ptr().cast(), size_of_val(&*values));
        let (lent, values) = lend(values);
        // SAFETY: moving a `Vec` does not move its elements, and `lent` keeps it from being used or freed.
        let destination = unsafe { HostDestination::held_by(start, bytes, lent) };
        Ok(Started { event: self.download_row_major(destination)?, values })
    }

    fn download_row_major(&self, destination: HostDestination) -> Result<Event> {
        self.copy_to_host(destination, Some(&Layout::row_major(self.shape().rank())))
    }
}

struct WaitOnDrop(Event);

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub(crate) fn check_element<T: Element>(shape: &Shape) -> Result<()> {
    if shape.element() == T::TYPE && size_of::<T>() == T::TYPE.host_bytes() {
        return Ok(());
    }
    Err(Error::invalid_argument(format!("asked for elements of {}, but the array is {shape}", T::TYPE)))
}

pub(crate) fn check_count(shape: &Shape, count: usize) -> Result<()> {
    if shape.element_count() == count {
        return Ok(());
    }
    Err(Error::invalid_argument(format!("{shape} has {} elements, but got {count}", shape.element_count())))
}

struct Started<T> {
    event: Event,
    /// Every byte is initialised, but need not be part of a valid `T`.
    values: Returned<Vec<MaybeUninit<T>>>,
}

/// A download that has started: await it, or [`wait`](Self::wait) for it. Dropping it is safe at any time.
#[must_use = "a download gives its values only when awaited or waited for"]
pub struct Download<T>(Result<Started<T>>);

impl<T: Element> Download<T> {
    /// Blocks until the values are on the host.
    pub fn wait(self) -> Result<Vec<T>> {
        let started = self.0?;
        started.event.wait()?;
        validate(started.values.wait()?)
    }
}

impl<T: Element> Future for Download<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Vec<T>>> {
        let started = self.0.as_mut().map_err(|error| error.clone())?;
        ready!(Pin::new(&mut started.event).poll(context))?;
        Poll::Ready(validate(ready!(Pin::new(&mut started.values).poll(context))?))
    }
}

impl<T> fmt::Debug for Download<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({:?})", self.0.as_ref().map(|started| &started.event))
    }
}

/// Checks the bit patterns, which only booleans can get wrong.
fn validate<T: Element>(values: Vec<MaybeUninit<T>>) -> Result<Vec<T>> {
    // SAFETY: the bytes were zeroed, and then only written with initialised bytes.
    let bytes = unsafe { std::slice::from_raw_parts(values.as_ptr().cast::<u8>(), size_of_val(&*values)) };
    if bytemuck::checked::try_cast_slice::<u8, T>(bytes).is_err() {
        return Err(Error::invalid_argument(format!("the buffer holds bytes that are not valid for {}", T::TYPE)));
    }
    let mut values = std::mem::ManuallyDrop::new(values);
    // SAFETY: `MaybeUninit<T>` has the layout of `T`, and each element has just been found valid.
    Ok(unsafe { Vec::from_raw_parts(values.as_mut_ptr().cast(), values.len(), values.capacity()) })
}
