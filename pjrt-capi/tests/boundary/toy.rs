//! A client written by hand. Its arrays are column-major, and it can break the contract in a few ways.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use pjrt_capi::{Plugin, export, sys};
use pjrt_core::*;

/// What it was lent and has kept.
pub enum Kept {
    Destination(HostDestination),
    Source(#[expect(dead_code, reason = "it is only held")] Box<dyn Send>),
    Channels(Vec<HostChannels>),
}

#[derive(Clone)]
pub struct Toy {
    platform: Arc<Platform>,
    /// With this, it keeps destinations, sources, views and callbacks past their time, and sends them here.
    keeper: Option<Sender<Kept>>,
}

impl Toy {
    pub fn client(keeper: Option<Sender<Kept>>) -> Arc<dyn Client> {
        Self::named("toy", keeper)
    }

    pub fn named(name: &str, keeper: Option<Sender<Kept>>) -> Arc<dyn Client> {
        let device = DeviceDescription::new(0, "toy");
        let memory = MemoryDescription::new(0, MemoryKind::DEVICE, 0);
        let platform = Arc::new(Platform::new(name, "1", vec![device], vec![memory]).unwrap());
        Arc::new(Self { platform, keeper })
    }

    fn array(&self, shape: &Shape, bytes: Vec<u8>) -> Array {
        Array { toy: self.clone(), shape: shape.clone(), bytes: Arc::new(Mutex::new(bytes)) }
    }

    fn keep(&self, kept: Kept) {
        self.keeper.as_ref().unwrap().send(kept).unwrap();
    }
}

/// The same functions as a plugin of C API 0.81 that lacks our extension, and perhaps XLA's Layouts too.
pub fn as_foreign(plugin: Plugin, has_layouts: bool) -> Plugin {
    use sys::Function;
    const LAYOUTS_SLOTS: usize = sys::LAYOUTS.functions.len();
    // SAFETY: the plugin is one of ours, whose first extension is Layouts. The copies are leaked.
    unsafe {
        let mut api = plugin.api().cast::<export::Api>().read();
        let mut layouts = api.extension_start.cast::<sys::Extension<LAYOUTS_SLOTS>>().read();
        layouts.next = std::ptr::null();
        api.extension_start = std::ptr::null();
        if has_layouts {
            api.extension_start = std::ptr::from_ref(Box::leak(Box::new(layouts))).cast();
            api.slots[sys::Buffer_GetMemoryLayout::SLOT] = None;
        }
        api.slots[sys::AsyncHostToDeviceTransferManager_TransferLiteral::SLOT] = None;
        Plugin::from_api(std::ptr::from_ref(Box::leak(Box::new(api))).cast()).unwrap()
    }
}

// SAFETY: it reads a source only during the call. The tests that make it keep one check that this is harmless.
unsafe impl Client for Toy {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn buffer_from_host(
        &self,
        data: HostData<'_>,
        shape: &Shape,
        _: &MemorySpace,
        _: Option<&Layout>,
    ) -> Result<Box<dyn Buffer>> {
        let bytes = data.to_host_bytes(shape, &Layout::column_major(shape.rank()))?;
        if self.keeper.is_some()
            && let Ok(data) = data.into_static()
        {
            self.keep(Kept::Source(Box::new(data)));
            return Err(Error::internal("the source was kept"));
        }
        Ok(Box::new(self.array(shape, bytes)))
    }

    fn create_view(&self, view: View) -> Result<Box<dyn Buffer>> {
        self.keep(Kept::Source(Box::new(view)));
        Err(Error::internal("the view was kept"))
    }

    fn create_transfer_manager(&self, shapes: &[Shape], _: &MemorySpace) -> Result<Box<dyn TransferManager>> {
        Ok(Box::new(self.array(&shapes[0], vec![0; shapes[0].host_bytes()])))
    }

    fn compile(&self, _: Program<'_>, _: &CompileOptions) -> Result<Box<dyn LoadedExecutable>> {
        let shapes = vec![Shape::new(ElementType::U8, [2, 3])?; 4];
        Ok(Box::new(Growing { toy: self.clone(), shapes, result_count: AtomicUsize::new(0) }))
    }
}

/// A buffer, and also the transfer manager that fills it.
#[derive(Clone)]
struct Array {
    toy: Toy,
    shape: Shape,
    bytes: Arc<Mutex<Vec<u8>>>,
}

// SAFETY: it has no external references. The tests that make it keep a destination check that this is harmless.
unsafe impl Buffer for Array {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn memory(&self) -> &MemorySpace {
        &self.toy.platform.memory_spaces()[0]
    }

    fn layout(&self) -> Layout {
        Layout::column_major(self.shape.rank())
    }

    fn ready_event(&self) -> Event {
        Event::done()
    }

    fn delete(&self) {}

    fn is_deleted(&self) -> bool {
        false
    }

    /// Like XLA's CPU plugin, it ignores the layout.
    fn copy_to_host(&self, destination: HostDestination, _: Option<&Layout>) -> Result<Event> {
        self.copy_raw_to_host(0, destination)
    }

    fn copy_raw_to_host(&self, _: usize, destination: HostDestination) -> Result<Event> {
        let bytes = self.bytes.lock().unwrap();
        destination.check(bytes.len())?;
        // SAFETY: the destination has room.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(destination.as_mut_ptr(), bytes.len()) };
        if self.toy.keeper.is_some() {
            self.toy.keep(Kept::Destination(destination));
        }
        Ok(Event::done())
    }

    fn copy_to_memory(&self, _: &MemorySpace) -> Result<Box<dyn Buffer>> {
        Err(Error::unimplemented("no copies"))
    }
}

// SAFETY: it reads a chunk only during the call.
unsafe impl TransferManager for Array {
    fn memory(&self) -> &MemorySpace {
        Buffer::memory(self)
    }

    fn buffer_count(&self) -> usize {
        1
    }

    fn buffer_size(&self, _: usize) -> Result<usize> {
        Ok(self.shape.host_bytes())
    }

    fn retrieve_buffer(&self, _: usize) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(self.clone()))
    }

    fn transfer_chunk(&self, _: usize, _: usize, data: HostData<'_>, _: bool) -> Result<()> {
        let row = Shape::new(ElementType::U8, [data.chunk_len()?])?;
        *self.bytes.lock().unwrap() = data.to_host_bytes(&row, &Layout::row_major(1))?;
        Ok(())
    }

    fn set_error(&self, _: usize, error: Error) -> Result<()> {
        Err(error)
    }
}

/// An executable of row-major parameters, which declares and gives one more result after each launch.
struct Growing {
    toy: Toy,
    shapes: Vec<Shape>,
    result_count: AtomicUsize,
}

impl LoadedExecutable for Growing {
    fn name(&self) -> &str {
        "growing"
    }

    fn parameter_shapes(&self) -> Result<&[Shape]> {
        Ok(&self.shapes[..1])
    }

    fn result_shapes(&self) -> &[Shape] {
        &self.shapes[..self.result_count.load(Ordering::Relaxed)]
    }

    fn result_memory_kinds(&self) -> &[MemoryKind] {
        &[]
    }

    fn devices(&self) -> &[Device] {
        &[]
    }

    fn device_assignment(&self) -> Option<&DeviceAssignment> {
        None
    }

    fn execute(&self, _: &[&[&dyn Buffer]], options: &ExecuteOptions) -> Result<Vec<Outputs>> {
        if !options.channels.is_empty() {
            self.toy.keep(Kept::Channels(options.channels.clone()));
        }
        let result = |shape| Box::new(self.toy.array(shape, Vec::new())) as Box<dyn Buffer>;
        let results = self.result_shapes().iter().map(result).collect();
        self.result_count.fetch_add(1, Ordering::Relaxed);
        Ok(vec![Outputs::new(results, Event::done())])
    }

    fn delete(&self) {}

    fn is_deleted(&self) -> bool {
        false
    }
}
