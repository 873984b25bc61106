//! The structs and constants of `xla/ffi/api/c_api.h`, under its names without `XLA_FFI_`.
//!
//! They follow the header, not this crate's version. A test of `pjrt-capi` compares every offset with it.
#![allow(missing_docs, non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_void};

use crate::ElementType;

pub const API_MAJOR: i32 = 0;
pub const API_MINOR: i32 = 6;

pub const EXTENSION_METADATA: i32 = 1;
/// The only type of an argument, and of a result.
pub const TYPE_BUFFER: i32 = 1;

pub const ATTR_ARRAY: i32 = 1;
pub const ATTR_DICTIONARY: i32 = 2;
pub const ATTR_SCALAR: i32 = 3;
pub const ATTR_STRING: i32 = 4;

pub const STAGE_INSTANTIATE: i32 = 0;
pub const STAGE_PREPARE: i32 = 1;
pub const STAGE_INITIALIZE: i32 = 2;
pub const STAGE_EXECUTE: i32 = 3;

/// `XLA_FFI_DataType`, which lacks the 6-bit floats.
pub fn data_type(element: ElementType) -> Option<i32> {
    use ElementType::*;
    Some(match element {
        Pred => 1,
        S8 => 2,
        S16 => 3,
        S32 => 4,
        S64 => 5,
        U8 => 6,
        U16 => 7,
        U32 => 8,
        U64 => 9,
        F16 => 10,
        F32 => 11,
        F64 => 12,
        C64 => 15,
        BF16 => 16,
        Token => 17,
        C128 => 18,
        F8E5M2 => 19,
        F8E4M3FN => 20,
        S4 => 21,
        U4 => 22,
        F8E4M3B11FNUZ => 23,
        F8E5M2FNUZ => 24,
        F8E4M3FNUZ => 25,
        S2 => 26,
        U2 => 27,
        F8E4M3 => 28,
        F8E3M4 => 29,
        F4E2M1FN => 32,
        F8E8M0FNU => 33,
        F6E2M3FN | F6E3M2FN => return None,
    })
}

#[repr(C)]
pub struct Error([u8; 0]);
#[repr(C)]
pub struct Future([u8; 0]);
#[repr(C)]
pub struct InvokeContext([u8; 0]);

pub type Handler = unsafe extern "C" fn(*mut CallFrame) -> *mut Error;
pub type Deleter = unsafe extern "C" fn(*mut c_void);
pub type Task = unsafe extern "C" fn(*mut c_void);
pub type Function<Args> = unsafe extern "C" fn(*mut Args) -> *mut Error;

/// What the layout check knows of a struct.
#[doc(hidden)]
pub struct Description {
    pub name: &'static str,
    pub size: usize,
    /// The header's `_STRUCT_SIZE`, if it has one.
    pub struct_size: Option<usize>,
    /// The name, offset and size of each field.
    pub fields: &'static [(&'static str, usize, usize)],
}

/// A struct that starts with its size.
pub trait HasSize {
    /// The header's `_STRUCT_SIZE`.
    const STRUCT_SIZE: usize;
}

/// `up to FIELD` marks a struct that starts with its size, and names the last field that the size counts.
macro_rules! structs {
    ($($name:ident $(up to $last:ident)? { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            $(impl HasSize for $name {
                const STRUCT_SIZE: usize = std::mem::offset_of!($name, $last) + field_size(|own: &$name| &own.$last);
            })?
        )*

        #[doc(hidden)]
        pub const DESCRIPTIONS: &[Description] = &[$(Description {
            name: stringify!($name),
            size: size_of::<$name>(),
            struct_size: structs!(@size $name $($last)?),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*],
        }),*];
    };
    (@size $name:ident) => { None };
    (@size $name:ident $last:ident) => { Some($name::STRUCT_SIZE) };
}

const fn field_size<S, F>(_field: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

type Next = *mut InternalExtension;
type Context = *mut InvokeContext;

structs! {
    InternalExtension up to next { struct_size: usize, r#type: i32, next: Next }
    Api_Version up to minor_version {
        struct_size: usize, extension_start: Next, major_version: i32, minor_version: i32,
    }
    ByteSpan { ptr: *const u8, len: usize }
    Scalar { dtype: i32, value: *const c_void }
    Array { dtype: i32, size: usize, data: *const c_void }
    TypeId { type_id: i64 }
    TypeInfo up to deleter { struct_size: usize, extension_start: Next, deleter: Option<Deleter> }
    Buffer up to dims {
        struct_size: usize, extension_start: Next, dtype: i32, data: *mut c_void, rank: i64, dims: *const i64,
    }
    Args up to args {
        struct_size: usize, extension_start: Next, size: i64, types: *const i32, args: *const *const Buffer,
    }
    Rets up to rets {
        struct_size: usize, extension_start: Next, size: i64, types: *const i32, rets: *const *const Buffer,
    }
    Attrs up to attrs {
        struct_size: usize, extension_start: Next, size: i64, types: *const i32, names: *const *const ByteSpan,
        attrs: *const *const c_void,
    }
    CallFrame up to attrs {
        struct_size: usize, extension_start: Next, api: *const Api, ctx: Context, stage: i32, args: Args, rets: Rets,
        attrs: Attrs, future: *mut Future,
    }
    Metadata up to traits { struct_size: usize, api_version: Api_Version, traits: u32, state_type_id: TypeId }
    Metadata_Extension up to metadata { extension_base: InternalExtension, metadata: *mut Metadata }
    Handler_Bundle {
        instantiate: Option<Handler>, prepare: Option<Handler>, initialize: Option<Handler>, execute: Option<Handler>,
        record: Option<Handler>,
    }

    Error_Create_Args up to errc { struct_size: usize, extension_start: Next, message: *const c_char, errc: i32 }
    Error_GetDetails_Args up to errc {
        struct_size: usize, extension_start: Next, error: *mut Error, message: *const c_char, errc: i32,
    }
    Error_Destroy_Args up to error { struct_size: usize, extension_start: Next, error: *mut Error }
    Handler_Register_Args up to traits {
        struct_size: usize, extension_start: Next, name: ByteSpan, platform: ByteSpan, bundle: Handler_Bundle,
        traits: u32,
    }
    Stream_Get_Args up to stream { struct_size: usize, extension_start: Next, ctx: Context, stream: *mut c_void }
    Type_Register_Args up to type_id {
        struct_size: usize, extension_start: Next, name: ByteSpan, type_id: *mut TypeId, type_info: *const TypeInfo,
    }
    InvokeContext_Get_Args up to data {
        struct_size: usize, extension_start: Next, ctx: Context, type_id: *const TypeId, data: *mut c_void,
    }
    State_Set_Args up to state {
        struct_size: usize, extension_start: Next, ctx: Context, stage: i32, type_id: *const TypeId, state: *mut c_void,
    }
    State_Get_Args up to state {
        struct_size: usize, extension_start: Next, ctx: Context, stage: i32, type_id: *const TypeId, state: *mut c_void,
    }
    DeviceMemory_Allocate_Args up to data {
        struct_size: usize, extension_start: Next, ctx: Context, size: usize, alignment: usize, data: *mut c_void,
    }
    DeviceMemory_Free_Args up to data {
        struct_size: usize, extension_start: Next, ctx: Context, size: usize, data: *mut c_void,
    }
    ThreadPool_Schedule_Args up to data {
        struct_size: usize, extension_start: Next, ctx: Context, task: Option<Task>, data: *mut c_void,
    }
    ThreadPool_NumThreads_Args up to num_threads {
        struct_size: usize, extension_start: Next, ctx: Context, num_threads: *mut i64,
    }
    Future_Create_Args up to extension_start { struct_size: usize, extension_start: Next, future: *mut Future }
    Future_SetAvailable_Args up to future { struct_size: usize, extension_start: Next, future: *mut Future }
    Future_SetError_Args up to error {
        struct_size: usize, extension_start: Next, future: *mut Future, error: *mut Error,
    }
    RunId_Get_Args up to run_id { struct_size: usize, extension_start: Next, ctx: Context, run_id: i64 }
    DeviceOrdinal_Get_Args up to device_ordinal {
        struct_size: usize, extension_start: Next, ctx: Context, device_ordinal: i32,
    }
    InvokeContext_FindExtension_Args up to extension {
        struct_size: usize, extension_start: Next, ctx: Context, extension_type: i64, extension: *const c_void,
    }
    CustomOptions_Get_Args up to attrs { struct_size: usize, extension_start: Next, ctx: Context, attrs: *const Attrs }
    LogicalDeviceInfo_Get_Args up to partition_count {
        struct_size: usize, extension_start: Next, ctx: Context, replica_id: i32, partition_id: i32, replica_count: i32,
        partition_count: i32,
    }

    Api up to XLA_FFI_LogicalDeviceInfo_Get {
        struct_size: usize,
        extension_start: Next,
        api_version: Api_Version,
        internal_api: *const c_void,
        XLA_FFI_Error_Create: Function<Error_Create_Args>,
        XLA_FFI_Error_GetDetails: unsafe extern "C" fn(*mut Error_GetDetails_Args),
        XLA_FFI_Error_Destroy: unsafe extern "C" fn(*mut Error_Destroy_Args),
        XLA_FFI_Handler_Register: Function<Handler_Register_Args>,
        XLA_FFI_Stream_Get: Function<Stream_Get_Args>,
        XLA_FFI_Type_Register: Function<Type_Register_Args>,
        XLA_FFI_InvokeContext_Get: Function<InvokeContext_Get_Args>,
        XLA_FFI_State_Set: Function<State_Set_Args>,
        XLA_FFI_State_Get: Function<State_Get_Args>,
        XLA_FFI_DeviceMemory_Allocate: Function<DeviceMemory_Allocate_Args>,
        XLA_FFI_DeviceMemory_Free: Function<DeviceMemory_Free_Args>,
        XLA_FFI_ThreadPool_Schedule: Function<ThreadPool_Schedule_Args>,
        XLA_FFI_ThreadPool_NumThreads: Function<ThreadPool_NumThreads_Args>,
        XLA_FFI_Future_Create: Function<Future_Create_Args>,
        XLA_FFI_Future_SetAvailable: Function<Future_SetAvailable_Args>,
        XLA_FFI_Future_SetError: Function<Future_SetError_Args>,
        XLA_FFI_RunId_Get: Function<RunId_Get_Args>,
        XLA_FFI_DeviceOrdinal_Get: Function<DeviceOrdinal_Get_Args>,
        XLA_FFI_InvokeContext_FindExtension: Function<InvokeContext_FindExtension_Args>,
        XLA_FFI_CustomOptions_Get: Function<CustomOptions_Get_Args>,
        XLA_FFI_LogicalDeviceInfo_Get: Function<LogicalDeviceInfo_Get_Args>,
    }
}
