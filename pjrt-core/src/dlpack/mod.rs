//! Exchanging arrays with other libraries through DLPack, without a copy.

mod abi;
mod copy;
mod export;
mod import;

use std::ffi::c_void;
use std::fmt;

use crate::{Error, Result, guard};

/// An owned DLPack tensor. Dropping it tells its producer that the memory is no longer needed.
///
/// Make one with `buffer.to_dlpack(…)` or [`from_raw`](Self::from_raw), and use it up with `client.import_dlpack(…)`
/// or [`into_raw`](Self::into_raw).
pub struct DlpackTensor {
    /// Its pointers are valid until `_owner` is dropped.
    tensor: abi::Tensor,
    flags: u64,
    _owner: Box<dyn Send>,
}

// SAFETY: what the pointers lead to does not change, and the owner is `Send`.
unsafe impl Send for DlpackTensor {}
// SAFETY: as above; a shared reference gives no access to the owner.
unsafe impl Sync for DlpackTensor {}

/// Another library's managed tensor.
struct Foreign {
    managed: *mut c_void,
    deleter: Option<abi::Deleter>,
}

// SAFETY: whoever gave it to us promised that the deleter may run on any thread.
unsafe impl Send for Foreign {}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: we own the tensor, and this is the only call.
        self.deleter.into_iter().for_each(|deleter| guard::user_code(|| unsafe { deleter(self.managed) }));
    }
}

/// What we give out: the C struct, and behind it what keeps that valid.
#[repr(C)]
struct Exported<M> {
    managed: M,
    _tensor: DlpackTensor,
}

impl<M> Exported<M> {
    fn leak(managed: M, tensor: DlpackTensor) -> *mut c_void {
        Box::into_raw(Box::new(Self { managed, _tensor: tensor })).cast()
    }

    unsafe extern "C" fn delete(managed: *mut c_void) {
        // SAFETY: the consumer passes, once, what `leak` gave.
        guard::contain(|| drop(unsafe { Box::from_raw(managed.cast::<Self>()) }));
    }
}

impl DlpackTensor {
    /// Takes over a `DLManagedTensorVersioned*`. One of another major version is deleted, and gives UNIMPLEMENTED.
    ///
    /// # Safety
    /// `managed` is null or a valid tensor that the caller owns. Its elements must not change until its deleter is
    /// called, which may be on any thread. They must be computed by now, or by the stream that the import is given.
    pub unsafe fn from_raw(managed: *mut c_void) -> Result<Self> {
        let versioned = non_null(managed)?.cast::<abi::Versioned>();
        // SAFETY: every version has these fields.
        let ([major, minor], deleter) = unsafe { ((*versioned).version, (*versioned).deleter) };
        let owner = Box::new(Foreign { managed, deleter });
        if major != abi::VERSION[0] {
            return Err(Error::unimplemented(format!("the tensor is of DLPack {major}.{minor}, but we read only 1.x")));
        }
        // SAFETY: the struct is of our major version.
        Ok(unsafe { Self { tensor: (*versioned).tensor, flags: (*versioned).flags, _owner: owner } })
    }

    /// Takes over a `DLManagedTensor*`, the struct from before DLPack 1.0.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn from_raw_unversioned(managed: *mut c_void) -> Result<Self> {
        // SAFETY: as the caller promises.
        let abi::Unversioned { tensor, deleter, .. } = unsafe { non_null(managed)?.cast::<abi::Unversioned>().read() };
        Ok(Self { tensor, flags: 0, _owner: Box::new(Foreign { managed, deleter }) })
    }

    /// Gives a `DLManagedTensorVersioned*`, whose consumer must call its deleter once.
    pub fn into_raw(self) -> *mut c_void {
        let (context, deleter) = (std::ptr::null_mut(), Some(Exported::<abi::Versioned>::delete as abi::Deleter));
        let (flags, tensor) = (self.flags, self.tensor);
        Exported::leak(abi::Versioned { version: abi::VERSION, context, deleter, flags, tensor }, self)
    }

    /// Gives a `DLManagedTensor*`, whose consumer must call its deleter once.
    ///
    /// That struct cannot say that it is read-only, so a read-only tensor is copied if it is in the CPU's memory, and
    /// otherwise gives UNIMPLEMENTED. A tensor from `buffer.copy_to_dlpack(…)` is writable on every device.
    pub fn into_raw_unversioned(self) -> Result<*mut c_void> {
        if self.flags & abi::IS_PADDED != 0 {
            return Err(Error::unimplemented("an unversioned DLPack tensor cannot have padded elements"));
        }
        if self.flags & abi::READ_ONLY != 0 {
            return self.writable_copy()?.into_raw_unversioned();
        }
        let (context, deleter) = (std::ptr::null_mut(), Some(Exported::<abi::Unversioned>::delete as abi::Deleter));
        Ok(Exported::leak(abi::Unversioned { tensor: self.tensor, context, deleter }, self))
    }

    /// DLPack's device type and device id, as in [`MemoryDescription`](crate::MemoryDescription::dlpack_device).
    pub fn device(&self) -> (i32, i32) {
        (self.tensor.device_type, self.tensor.device_id)
    }
}

fn non_null(managed: *mut c_void) -> Result<*mut c_void> {
    if managed.is_null() { Err(Error::invalid_argument("the DLPack tensor is a null pointer")) } else { Ok(managed) }
}

impl fmt::Debug for DlpackTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DlpackTensor(at {:p} on {:?})", self.tensor.data, self.device())
    }
}

#[cfg(test)]
mod tests;
