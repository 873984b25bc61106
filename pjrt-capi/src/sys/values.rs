//! The structs that are not the arguments of a function in a table.

use super::*;

#[repr(C)]
pub struct Error {
    pub vtable: *const Error_FunctionTable,
}

#[repr(C)]
pub struct Memory {
    pub vtable: *const Memory_FunctionTable,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct LogicalDeviceIds {
    pub replica: i32,
    pub partition: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Chunk {
    pub data: *mut c_void,
    pub size: usize,
    pub deleter: Option<OnDeleteCallback>,
    pub deleter_arg: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SendCallbackInfo {
    pub channel_id: i64,
    pub user_arg: *mut c_void,
    pub send_callback: Option<SendCallback>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecvCallbackInfo {
    pub channel_id: i64,
    pub user_arg: *mut c_void,
    pub recv_callback: Option<RecvCallback>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Value {
    pub string: *const u8,
    pub int: i64,
    pub int_list: *const i64,
    pub float: f32,
    pub flag: Bool,
}

structs! { ""
    Api_Version { major_version: i32, minor_version: i32 }
    Memory_FunctionTable {
        instance_struct_size: usize,
        get_user_data: Option<unsafe extern "C" fn(*mut Memory, *const c_void) -> *mut c_void>,
        set_user_data: Option<unsafe extern "C" fn(*mut Memory, *const c_void, *mut c_void, Option<Deleter>)>,
    }
    // A union goes by the name of one of its largest members.
    NamedValue { name & name_size: Span<u8>, r#type: i32, int64_value: Value, value_size: usize }
    Program { code & code_size: Span<u8>, format & format_size: Span<u8> }
    ShapeSpec { dims & num_dims: Span<i64>, element_type: i32 }
    Buffer_MemoryLayout_Tiled {
        minor_to_major & minor_to_major_size: Span<i64>,
        tile_dims: *const i64,
        tile_dim_sizes & num_tiles: Span<usize>,
    }
    Buffer_MemoryLayout_Strides { byte_strides & num_byte_strides: Span<i64> }
    Buffer_MemoryLayout { tiled: Buffer_MemoryLayout_Tiled, r#type: i32 }
    ExecuteOptions {
        send_callbacks: *const *const SendCallbackInfo,
        recv_callbacks: *const *const RecvCallbackInfo,
        num_send_ops: usize,
        num_recv_ops: usize,
        launch_id: i32,
    } + {
        non_donatable_input_indices & num_non_donatable_input_indices: Span<i64>,
        context: *mut ExecuteContext,
        call_location: *const u8,
        num_tasks: usize,
        task_ids: *const i32,
        incarnation_ids: *const i64,
        multi_slice_config: *const c_void,
        use_major_to_minor_data_layout_for_callbacks: Bool,
        hlo_output_callbacks & num_hlo_output_callbacks: Span<c_void>,
    }
}

sized_structs! { ""
    LoadOptions { computation_origin & computation_origin_size: Span<i32>, multi_slice_config: *const c_void }
    Error_FunctionTable {
        instance_size: usize,
        extension_start: *const Extension,
        destroy: Option<unsafe extern "C" fn(*mut Error)>,
        message: Option<unsafe extern "C" fn(*const Error, *mut *const u8, *mut usize)>,
        get_code: Option<unsafe extern "C" fn(*const Error) -> i32>,
        for_each_payload: Option<unsafe extern "C" fn(*const Error, Option<PayloadVisitor>, *mut c_void)>,
    }
}

sized_structs! { "_Args"
    Buffer_CopyRawToHostFuture_Callback {
        callback_data: *mut c_void,
        error_code: i32,
        error_message & error_message_size: Span<u8>,
        dst: *mut c_void,
    }
    Buffer_DonateWithControlDependency_Callback {
        callback_data: *mut c_void,
        error_code: i32,
        error_message & error_message_size: Span<u8>,
    }
}

impl NamedValue {
    pub const STRING: i32 = 0;
    pub const INT: i32 = 1;
    pub const INT_LIST: i32 = 2;
    pub const FLOAT: i32 = 3;
    pub const BOOL: i32 = 4;
}

impl Buffer_MemoryLayout {
    pub const TILED: i32 = 0;
    pub const STRIDES: i32 = 1;

    /// The other member of the union, whose one array lies where `minor_to_major` does.
    pub fn byte_strides(&self) -> Span<i64> {
        self.tiled.minor_to_major
    }
}
