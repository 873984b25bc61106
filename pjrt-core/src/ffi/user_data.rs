//! Pointers that one launch gives to its handlers.

use std::ffi::c_void;

use smallvec::SmallVec;

use crate::{Error, ErrorCode, Result};

/// What handlers get from `Ctx<UserData<T>>`: one pointer for each [type](super::register_type).
#[derive(Clone, Debug, Default)]
pub struct UserData(SmallVec<[(i64, usize); 1]>);

impl UserData {
    /// Adds the object of a type that has none yet.
    ///
    /// # Safety
    /// `data` is what handlers expect of that type. It stays valid, on any thread, until every launch that is given
    /// this or a clone has ended.
    pub unsafe fn insert(&mut self, type_id: i64, data: *mut c_void) -> Result<()> {
        if self.get(type_id).is_some() {
            return Err(Error::new(ErrorCode::AlreadyExists, format!("there is user data of type {type_id} already")));
        }
        self.0.push((type_id, data.expose_provenance()));
        Ok(())
    }

    /// The object of a type.
    pub fn get(&self, type_id: i64) -> Option<*mut c_void> {
        self.iter().find(|&(own, _)| own == type_id).map(|(_, data)| data)
    }

    /// Each type's id, with its object.
    pub fn iter(&self) -> impl Iterator<Item = (i64, *mut c_void)> {
        self.0.iter().map(|&(type_id, address)| (type_id, std::ptr::with_exposed_provenance_mut(address)))
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
