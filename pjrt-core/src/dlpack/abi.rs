//! The C structs of DLPack 1.1, and its names for element types.

use std::ffi::c_void;

use crate::{ElementKind, ElementType, Layout, Result, Shape};

pub const VERSION: [u32; 2] = [1, 1];

/// `kDLCPU`.
pub const CPU: i32 = 1;

pub const READ_ONLY: u64 = 1;
/// The producer made the tensor for the consumer alone.
pub const IS_COPIED: u64 = 1 << 1;
/// Each sub-byte element takes a byte.
pub const IS_PADDED: u64 = 1 << 2;

/// `DLDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DataType {
    pub fn of(element: ElementType) -> Option<Self> {
        use ElementType::*;
        let code = match element {
            _ if element.kind() == ElementKind::Signed => 0,
            _ if element.kind() == ElementKind::Unsigned => 1,
            F16 | F32 | F64 => 2,
            BF16 => 4,
            C64 | C128 => 5,
            Pred => 6,
            F8E3M4 => 7,
            F8E4M3 => 8,
            F8E4M3B11FNUZ => 9,
            F8E4M3FN => 10,
            F8E4M3FNUZ => 11,
            F8E5M2 => 12,
            F8E5M2FNUZ => 13,
            F8E8M0FNU => 14,
            F6E2M3FN => 15,
            F6E3M2FN => 16,
            F4E2M1FN => 17,
            _ => return None,
        };
        Some(Self { code, bits: element.bits().try_into().ok()?, lanes: 1 })
    }

    pub fn element(self) -> Option<ElementType> {
        ElementType::ALL.iter().copied().find(|&element| Self::of(element) == Some(self))
    }
}

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
    pub data: *mut u8,
    pub device_type: i32,
    pub device_id: i32,
    pub rank: i32,
    pub data_type: DataType,
    pub dims: *const i64,
    /// In elements. Null means row-major.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// The two lists of a [`Tensor`], one after the other.
pub fn dims_and_strides(shape: &Shape, layout: &Layout) -> Result<Vec<i64>> {
    let element_bytes = shape.element().host_bytes() as i64;
    let strides = layout.byte_strides(shape)?.into_iter().map(|stride| stride as i64 / element_bytes);
    Ok(shape.dims().iter().map(|&dim| dim as i64).chain(strides).collect())
}

pub type Deleter = unsafe extern "C" fn(*mut c_void);

/// `DLManagedTensorVersioned`. Another major version keeps only the fields up to `flags`.
#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Option<Deleter>,
    pub flags: u64,
    pub tensor: Tensor,
}

/// `DLManagedTensor`.
#[repr(C)]
pub struct Unversioned {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: Option<Deleter>,
}
