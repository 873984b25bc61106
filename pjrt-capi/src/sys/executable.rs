//! The arguments of the functions on executables and launches.

use super::*;

functions! {
    ExecuteContext_Create { context: *mut ExecuteContext }
    ExecuteContext_Destroy { context: *mut ExecuteContext }
    Executable_Destroy { executable: *mut Executable }
    LoadedExecutable_Destroy { executable: *mut LoadedExecutable }
    LoadedExecutable_GetExecutable { loaded_executable: *mut LoadedExecutable, executable: *mut Executable }
    LoadedExecutable_GetDeviceAssignment {
        executable: *mut LoadedExecutable,
        serialized_bytes & serialized_bytes_size: Span<u8>,
        serialized_device_assignment: *mut c_void,
        serialized_device_assignment_deleter: Option<Deleter>,
    }
    Executable_Name { executable: *mut Executable, executable_name & executable_name_size: Span<u8> }
    Executable_NumReplicas { executable: *mut Executable, num_replicas: usize }
    Executable_NumPartitions { executable: *mut Executable, num_partitions: usize }
    LoadedExecutable_AddressableDevices {
        executable: *mut LoadedExecutable,
        addressable_devices & num_addressable_devices: Span<*mut Device>,
    }
    LoadedExecutable_AddressableDeviceLogicalIds {
        executable: *mut LoadedExecutable,
        addressable_device_logical_ids & num_addressable_device_logical_ids: Span<LogicalDeviceIds>,
    }
    Executable_OptimizedProgram { executable: *mut Executable, program: *mut Program }
    LoadedExecutable_Delete { executable: *mut LoadedExecutable }
    LoadedExecutable_IsDeleted { executable: *mut LoadedExecutable, is_deleted: Bool }
    LoadedExecutable_Execute {
        executable: *mut LoadedExecutable,
        options: *mut ExecuteOptions,
        argument_lists: *const *const *mut Buffer,
        num_devices: usize,
        num_args: usize,
        output_lists: *const *mut *mut Buffer,
        device_complete_events: *mut *mut Event,
        execute_device: *mut Device,
    }
    Executable_NumOutputs { executable: *mut Executable, num_outputs: usize }
    Executable_SizeOfGeneratedCodeInBytes { executable: *mut Executable, size_in_bytes: i64 }
    Executable_Fingerprint {
        executable: *mut Executable,
        executable_fingerprint & executable_fingerprint_size: Span<u8>,
    }
    Executable_GetCostAnalysis { executable: *mut Executable, num_properties: usize, properties: *const NamedValue }
    Executable_GetCompiledMemoryStats {
        executable: *mut Executable,
        generated_code_size_in_bytes: i64,
        argument_size_in_bytes: i64,
        output_size_in_bytes: i64,
        alias_size_in_bytes: i64,
        temp_size_in_bytes: i64,
    } + {
        host_generated_code_size_in_bytes: i64,
        host_argument_size_in_bytes: i64,
        host_output_size_in_bytes: i64,
        host_alias_size_in_bytes: i64,
        host_temp_size_in_bytes: i64,
        peak_memory_in_bytes: i64,
        total_size_in_bytes: i64,
        total_allocation_bytes: i64,
        indefinite_allocations: i64,
        peak_unpadded_heap_bytes: i64,
    }
    Executable_OutputElementTypes { executable: *mut Executable, output_types & num_output_types: Span<i32> }
    Executable_OutputDimensions {
        executable: *mut Executable,
        num_outputs: usize,
        dims: *const i64,
        dim_sizes: *const usize,
    }
    Executable_ParameterMemoryKinds {
        executable: *mut Executable,
        num_parameters: usize,
        memory_kinds: *const *const u8,
        memory_kind_sizes: *const usize,
    }
    Executable_OutputMemoryKinds {
        executable: *mut Executable,
        num_outputs: usize,
        memory_kinds: *const *const u8,
        memory_kind_sizes: *const usize,
    }
    Executable_Serialize {
        executable: *mut Executable,
        serialized_bytes & serialized_bytes_size: Span<u8>,
        serialized_executable: *mut c_void,
        serialized_executable_deleter: Option<Deleter>,
    }
    Executable_GetCompileOptions {
        executable: *mut Executable,
        serialized_bytes & serialized_bytes_size: Span<u8>,
        serialized_compile_options: *mut c_void,
        serialized_compile_options_deleter: Option<Deleter>,
    }
    Executable_DeserializeAndLoad {
        client: *mut Client,
        serialized_executable & serialized_executable_size: Span<u8>,
        loaded_executable: *mut LoadedExecutable,
    } + {
        overridden_serialized_compile_options & overridden_serialized_compile_options_size: Span<u8>,
        load_options: *mut LoadOptions,
    }
    LoadedExecutable_Fingerprint {
        executable: *mut LoadedExecutable,
        executable_fingerprint & executable_fingerprint_size: Span<u8>,
    }
    CopyToDeviceStream_Destroy { stream: *mut CopyToDeviceStream }
    CopyToDeviceStream_AddChunk { stream: *mut CopyToDeviceStream, chunk: *mut Chunk, transfer_complete: *mut Event }
    CopyToDeviceStream_TotalBytes { stream: *mut CopyToDeviceStream, total_bytes: i64 }
    CopyToDeviceStream_GranuleSize { stream: *mut CopyToDeviceStream, granule_size_in_bytes: i64 }
    CopyToDeviceStream_CurrentBytes { stream: *mut CopyToDeviceStream, current_bytes: i64 }
    Compile {
        topology: *const c_void,
        program: *const Program,
        compile_options & compile_options_size: Span<u8>,
        client: *mut Client,
        executable: *mut Executable,
    }
}
