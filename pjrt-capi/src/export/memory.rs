//! `PJRT_Memory`.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use pjrt_core::{Client, MemorySpace, Result};

use super::entry::{CallerHandle, Serve, getters, opaque};
use crate::convert::Addresses;
use crate::sys::{self, Span, Struct};

#[repr(C)]
pub struct MemoryHandle {
    base: Addresses<sys::Memory>,
    pub memory: MemorySpace,
    client: Arc<dyn Client>,
    device: OnceLock<Addresses<[*mut sys::Device; 1]>>,
    /// Whether the host may treat its arrays as its own.
    pub is_on_cpu: bool,
    kind_id: i32,
    name: String,
    user_data: RwLock<Vec<UserData>>,
}

opaque!(Memory = MemoryHandle);

/// What a framework attaches to a memory space.
struct UserData {
    key: Addresses<*const c_void>,
    data: Addresses<*mut c_void>,
    destructor: Option<sys::Deleter>,
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the caller's destructor with its own data, called once.
            unsafe { destructor(*self.data) };
        }
    }
}

static FUNCTIONS: Addresses<sys::Memory_FunctionTable> = Addresses(sys::Memory_FunctionTable {
    struct_size: sys::Memory_FunctionTable::SIZE,
    extension_start: std::ptr::null(),
    instance_struct_size: size_of::<sys::Memory>(),
    get_user_data: Some(get_user_data),
    set_user_data: Some(set_user_data),
});

unsafe extern "C" fn get_user_data(memory: *mut sys::Memory, key: *const c_void) -> *mut c_void {
    // SAFETY: the caller's handle.
    let found = unsafe { memory.optional_handle() }.and_then(|handle| {
        let entries = handle.user_data.read().unwrap_or_else(PoisonError::into_inner);
        entries.iter().find(|entry| *entry.key == key).map(|entry| *entry.data)
    });
    found.unwrap_or_default()
}

unsafe extern "C" fn set_user_data(
    memory: *mut sys::Memory,
    key: *const c_void,
    data: *mut c_void,
    destructor: Option<sys::Deleter>,
) {
    // SAFETY: the caller's handle.
    let Some(handle) = (unsafe { memory.optional_handle() }) else { return };
    let mut entries = handle.user_data.write().unwrap_or_else(PoisonError::into_inner);
    let replaced = entries.iter().position(|entry| *entry.key == key).map(|index| entries.swap_remove(index));
    entries.push(UserData { key: Addresses(key), data: Addresses(data), destructor });
    // The old destructor may call us.
    drop(entries);
    drop(replaced);
}

impl MemoryHandle {
    pub fn new(client: &Arc<dyn Client>, memory: &MemorySpace) -> Self {
        let first_of_kind = client.platform().memory_spaces().iter().position(|other| other.kind() == memory.kind());
        Self {
            base: Addresses(sys::Memory { vtable: &FUNCTIONS.0 }),
            memory: memory.clone(),
            client: client.clone(),
            device: OnceLock::new(),
            is_on_cpu: memory.description().host_accessible && memory.device().description().is_cpu,
            kind_id: first_of_kind.unwrap_or_default() as i32,
            name: memory.to_string(),
            user_data: RwLock::default(),
        }
    }

    pub fn link(&self, device: *mut sys::Device) {
        self.device.get_or_init(|| Addresses([device]));
    }

    pub fn devices(&self) -> &[*mut sys::Device] {
        self.device.get().map_or(&[], |device| &device.0)
    }
}

getters! {
    Memory_Id { id } = |memory| memory.memory.id() as i32;
    Memory_Kind { kind } = |memory| Span::of(memory.memory.kind().as_str());
    Memory_Kind_Id { kind_id } = |memory| memory.kind_id;
    Memory_DebugString { debug_string } = |memory| Span::of(&memory.name);
    Memory_ToString { to_string } = |memory| Span::of(&memory.name);
    Memory_AddressableByDevices { devices } = |memory| Span::of(memory.devices());
}

impl Serve for sys::Rust_Memory_Describe {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let memory = &unsafe { self.memory.handle() }?.memory;
        let description = memory.description();
        self.device_is_cpu = memory.device().description().is_cpu.into();
        self.is_host_accessible = description.host_accessible.into();
        self.has_capacity = description.capacity.is_some().into();
        self.capacity = description.capacity.unwrap_or_default();
        self.has_dlpack_device = description.dlpack_device.is_some().into();
        (self.dlpack_device_type, self.dlpack_device_id) = description.dlpack_device.unwrap_or_default();
        Ok(())
    }
}

impl Serve for sys::Rust_Memory_Stats {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        let handle = unsafe { self.memory.handle() }?;
        let stats = handle.client.memory_stats(&handle.memory)?;
        self.bytes_in_use = stats.bytes_in_use;
        self.peak_bytes_in_use = stats.peak_bytes_in_use;
        self.live_allocations = stats.live_allocations;
        self.allocation_count = stats.allocation_count;
        self.largest_allocation = stats.largest_allocation;
        self.bytes_pooled = stats.bytes_pooled;
        self.bytes_limit = stats.bytes_limit.unwrap_or_default();
        self.has_bytes_limit = stats.bytes_limit.is_some().into();
        Ok(())
    }
}
