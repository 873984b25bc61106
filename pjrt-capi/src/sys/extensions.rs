//! The arguments of the functions in extensions: those of XLA's, and ours.

use super::*;

functions! {
    Layouts_MemoryLayout_Destroy { layout: *mut Layouts_MemoryLayout }
    Layouts_MemoryLayout_Serialize {
        layout: *mut Layouts_MemoryLayout,
        serialized_bytes & serialized_bytes_size: Span<u8>,
        serialized_layout: *mut c_void,
        serialized_layout_deleter: Option<Deleter>,
    }
    Layouts_PJRT_Buffer_MemoryLayout { buffer: *mut Buffer, layout: *mut Layouts_MemoryLayout }
    Layouts_PJRT_Client_GetDefaultLayout {
        client: *mut Client,
        r#type: i32,
        dims & num_dims: Span<i64>,
        layout: *mut Layouts_MemoryLayout,
    }
    Layouts_PJRT_Topology_GetDefaultLayout {
        topology_description: *mut c_void,
        r#type: i32,
        dims & num_dims: Span<i64>,
        layout: *mut Layouts_MemoryLayout,
    }
    Layouts_PJRT_Executable_GetOutputLayouts {
        executable: *mut Executable,
        num_outputs: usize,
        layouts: *const *mut Layouts_MemoryLayout,
    }
    Layouts_PJRT_Executable_GetParameterLayouts {
        executable: *mut Executable,
        num_parameters: usize,
        layouts: *const *mut Layouts_MemoryLayout,
    }
    Shardings_PJRT_Executable_ParameterShardings {
        executable: *mut Executable,
        num_parameters: usize,
        shardings: *const *const u8,
        sharding_sizes: *const usize,
    }
    Shardings_PJRT_Executable_OutputShardings {
        executable: *mut Executable,
        num_outputs: usize,
        shardings: *const *const u8,
        sharding_sizes: *const usize,
    }
}

#[repr(C)]
pub struct FFI_Type_Info {
    pub deleter: Option<Deleter>,
    pub serialize: *const c_void,
    pub deserialize: *const c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FFI_UserData {
    pub type_id: i64,
    pub data: *mut c_void,
}

functions! {
    FFI_Type_Register { type_name & type_name_size: Span<u8>, type_id: i64 } + { type_info: *const FFI_Type_Info }
    FFI_UserData_Add { context: *mut ExecuteContext, user_data: FFI_UserData }
}

sized_structs! { "_Args"
    FFI_Register_Handler {
        target_name & target_name_size: Span<u8>,
        handler: Option<pjrt_core::ffi::sys::Handler>,
        platform_name & platform_name_size: Span<u8>,
        traits: u32,
    }
    Get_Stream_For_External_Ready_Events { device: *mut Device, stream: usize }
    Wait_Until_Buffer_Ready_On_Stream { stream: usize, buffer: *mut Buffer }
}

/// An option of `Client_Create` by which our loader says that all the others are meant for this plugin.
pub const ONLY_OWN_OPTIONS: &str = "rust_only_own_options";

// Ours carries what `pjrt-core` can do and the standard functions cannot say. `standard` points to the arguments of the
// function that one of these extends. Fields and functions may only ever be appended.
functions! {
    Rust_Client_Compile { standard: *mut Client_Compile, source_name & source_name_size: Span<u8> }
    Rust_Client_CreateMutableView { standard: *mut Client_CreateViewOfDeviceBuffer }
    Rust_Client_ReleasePooledMemory { client: *mut Client }
    Rust_Device_PoisonExecution { standard: *mut Device_PoisonExecution, launch_id: u64 }
    Rust_Memory_Describe {
        memory: *mut Memory,
        device_is_cpu: Bool,
        is_host_accessible: Bool,
        has_capacity: Bool,
        has_dlpack_device: Bool,
        capacity: usize,
        dlpack_device_type: i32,
        dlpack_device_id: i32,
    }
    Rust_Memory_Stats {
        memory: *mut Memory,
        bytes_in_use: usize,
        peak_bytes_in_use: usize,
        live_allocations: usize,
        allocation_count: u64,
        largest_allocation: usize,
        bytes_pooled: usize,
        bytes_limit: usize,
        has_bytes_limit: Bool,
    }
    Rust_Buffer_ReleaseOwnership { buffer: *mut Buffer, wait: Bool }
    Rust_Executable_Parameters { executable: *mut Executable, shapes & num_shapes: Span<ShapeSpec> }
    Rust_Executable_Aliases { executable: *mut Executable, parameters_and_results & num_aliases: Span<[usize; 2]> }
    Rust_Executable_PlanText { executable: *mut Executable, text & text_size: Span<u8> }
    Rust_LoadedExecutable_Execute {
        standard: *mut LoadedExecutable_Execute,
        launch_id: u64,
        has_launch_id: Bool,
        mode: i32,
    }
    Rust_Chunk_Shape { chunk: *mut Chunk, shape: ShapeSpec }
    Rust_CopyToDeviceStream_Shape { stream: *mut CopyToDeviceStream, shape: ShapeSpec }
    Rust_CopyToDeviceStream_Fail {
        stream: *mut CopyToDeviceStream,
        error_code: i32,
        error_message & error_message_size: Span<u8>,
    }
    Rust_LoadedExecutable_ExecuteStoppable { extended: *mut Rust_LoadedExecutable_Execute, stop: *mut Event }
}
