//! The arguments of the functions on buffers.

use super::*;

functions! {
    Buffer_Destroy { buffer: *mut Buffer }
    Buffer_ElementType { buffer: *mut Buffer, r#type: i32 }
    Buffer_Dimensions { buffer: *mut Buffer, dims & num_dims: Span<i64> }
    Buffer_UnpaddedDimensions { buffer: *mut Buffer, unpadded_dims & num_dims: Span<i64> }
    Buffer_DynamicDimensionIndices { buffer: *mut Buffer, dynamic_dim_indices & num_dynamic_dims: Span<usize> }
    Buffer_GetMemoryLayout { buffer: *mut Buffer, layout: Buffer_MemoryLayout }
    Buffer_ToHostBuffer {
        src: *mut Buffer,
        host_layout: *mut Buffer_MemoryLayout,
        dst: *mut c_void,
        dst_size: usize,
        event: *mut Event,
    }
    Buffer_OnDeviceSizeInBytes { buffer: *mut Buffer, on_device_size_in_bytes: usize }
    Buffer_Delete { buffer: *mut Buffer }
    Buffer_IsDeleted { buffer: *mut Buffer, is_deleted: Bool }
    Buffer_CopyRawToHost { buffer: *mut Buffer, dst: *mut c_void, offset: i64, transfer_size: i64, event: *mut Event }
    Buffer_CopyRawToHostFuture {
        buffer: *mut Buffer,
        offset: i64,
        transfer_size: i64,
        event: *mut Event,
        callback_data: *mut c_void,
        future_ready_callback: Option<DestinationCallback>,
    }
    Buffer_CopyToDevice { buffer: *mut Buffer, dst_device: *mut Device, dst_buffer: *mut Buffer }
    Buffer_CopyToMemory { buffer: *mut Buffer, dst_memory: *mut Memory, dst_buffer: *mut Buffer }
    Buffer_Bitcast {
        buffer: *mut Buffer,
        element_type: i32,
        dims & num_dims: Span<i64>,
        device_layout: *mut Buffer_MemoryLayout,
        out_buffer: *mut Buffer,
    }
    Buffer_IsOnCpu { buffer: *mut Buffer, is_on_cpu: Bool }
    Buffer_Device { buffer: *mut Buffer, device: *mut Device }
    Buffer_Memory { buffer: *mut Buffer, memory: *mut Memory }
    Buffer_ReadyEvent { buffer: *mut Buffer, event: *mut Event }
    Buffer_UnsafePointer { buffer: *mut Buffer, buffer_pointer: usize }
    Buffer_IncreaseExternalReferenceCount { buffer: *mut Buffer }
    Buffer_DecreaseExternalReferenceCount { buffer: *mut Buffer }
    Buffer_OpaqueDeviceMemoryDataPointer { buffer: *mut Buffer, device_memory_ptr: *mut c_void }
    Buffer_DonateWithControlDependency {
        buffer: *mut Buffer,
        callback_data: *mut c_void,
        dependency_ready_callback: Option<DependencyCallback>,
        out_buffer: *mut Buffer,
    }
}
