//! The arguments of the functions on devices, memory spaces and topologies.

use super::*;

functions! {
    DeviceDescription_Id { device_description: *mut DeviceDescription, id: i32 }
    DeviceDescription_ProcessIndex { device_description: *mut DeviceDescription, process_index: i32 }
    DeviceDescription_Attributes {
        device_description: *mut DeviceDescription,
        num_attributes: usize,
        attributes: *const NamedValue,
    }
    DeviceDescription_Kind { device_description: *mut DeviceDescription, device_kind & device_kind_size: Span<u8> }
    DeviceDescription_DebugString {
        device_description: *mut DeviceDescription,
        debug_string & debug_string_size: Span<u8>,
    }
    DeviceDescription_ToString { device_description: *mut DeviceDescription, to_string & to_string_size: Span<u8> }
    Device_GetDescription { device: *mut Device, device_description: *mut DeviceDescription }
    Device_IsAddressable { device: *mut Device, is_addressable: Bool }
    Device_LocalHardwareId { device: *mut Device, local_hardware_id: i32 }
    Device_AddressableMemories { device: *mut Device, memories & num_memories: Span<*mut Memory> }
    Device_DefaultMemory { device: *mut Device, memory: *mut Memory }
    Device_MemoryStats {
        device: *mut Device,
        bytes_in_use: i64,
    } + {
        peak_bytes_in_use: i64,
        peak_bytes_in_use_is_set: Bool,
        num_allocs: i64,
        num_allocs_is_set: Bool,
        largest_alloc_size: i64,
        largest_alloc_size_is_set: Bool,
        bytes_limit: i64,
        bytes_limit_is_set: Bool,
        bytes_reserved: i64,
        bytes_reserved_is_set: Bool,
        peak_bytes_reserved: i64,
        peak_bytes_reserved_is_set: Bool,
        bytes_reservable_limit: i64,
        bytes_reservable_limit_is_set: Bool,
        largest_free_block_bytes: i64,
        largest_free_block_bytes_is_set: Bool,
        pool_bytes: i64,
        pool_bytes_is_set: Bool,
        peak_pool_bytes: i64,
        peak_pool_bytes_is_set: Bool,
        peak_allocated_bytes: i64,
        peak_allocated_bytes_is_set: Bool,
    }
    Device_ClearMemoryStats { device: *mut Device }
    Device_PoisonExecution {
        device: *mut Device,
        launch_id: i32,
        error_code: i32,
        error_message & error_message_size: Span<u8>,
        poisoned: Bool,
    } + {
        payload & num_payload: Span<NamedValue>,
    }
    Device_GetAttributes {
        device: *mut Device,
        attributes & num_attributes: Span<NamedValue>,
        device_attributes: *mut c_void,
        attributes_deleter: Option<Deleter>,
    }
    Device_CreateAsyncTrackingEvent {
        device: *mut Device,
        description & description_size: Span<u8>,
        event: *mut c_void,
    }
    AsyncTrackingEvent_Destroy { event: *mut c_void }
    Memory_Id { memory: *mut Memory, id: i32 }
    Memory_Kind { memory: *mut Memory, kind & kind_size: Span<u8> }
    Memory_Kind_Id { memory: *mut Memory, kind_id: i32 }
    Memory_DebugString { memory: *mut Memory, debug_string & debug_string_size: Span<u8> }
    Memory_ToString { memory: *mut Memory, to_string & to_string_size: Span<u8> }
    Memory_AddressableByDevices { memory: *mut Memory, devices & num_devices: Span<*mut Device> }
    TopologyDescription_Create {
        topology_name & topology_name_size: Span<u8>,
        create_options & num_options: Span<NamedValue>,
        topology: *mut c_void,
    }
    TopologyDescription_Destroy { topology: *mut c_void }
    TopologyDescription_PlatformVersion { topology: *mut c_void, platform_version & platform_version_size: Span<u8> }
    TopologyDescription_PlatformName { topology: *const c_void, platform_name & platform_name_size: Span<u8> }
    TopologyDescription_GetDeviceDescriptions {
        topology: *const c_void,
        descriptions & num_descriptions: Span<*mut DeviceDescription>,
    }
    TopologyDescription_Serialize {
        topology: *mut c_void,
        serialized_bytes & serialized_bytes_size: Span<u8>,
        serialized_topology: *mut c_void,
        serialized_topology_deleter: Option<Deleter>,
    }
    TopologyDescription_Deserialize { serialized_topology & serialized_topology_size: Span<u8>, topology: *mut c_void }
    TopologyDescription_Attributes { topology: *mut c_void, attributes & num_attributes: Span<NamedValue> }
    TopologyDescription_Fingerprint { topology: *const c_void, fingerprint: u64 }
    TopologyDescription_MakeCanonicalShapeForMemorySpace {
        topology: *const c_void,
        memory_space_kind_id: i32,
        dims & num_dims: Span<i64>,
        element_type: i32,
        layout: *const Buffer_MemoryLayout,
        serialized_shape & serialized_shape_size: Span<u8>,
        serialized_shape_deleter: Option<Deleter>,
    }
    TopologyDescription_GetMemorySpaceKindIds {
        topology: *const c_void,
        memory_space_kind_ids & num_memory_space_kind_ids: Span<i32>,
    }
}
