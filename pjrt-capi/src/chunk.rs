//! Chunks and channel ids, which cross the C API in both directions.

use std::ffi::c_void;

use pjrt_core::{Channel, Error, HostArray, Result, contain_panic};

use crate::convert::Addresses;
use crate::sys::{self, Span};

/// The header has nothing for `infeed` and `outfeed`, so they get an id that no program can use.
const FEED_ID: i64 = -1;

/// `None` for an id that no program can use.
pub fn channel(id: i64) -> Option<Channel> {
    if id == FEED_ID { Some(Channel::Feed) } else { u64::try_from(id).ok().map(Channel::Id) }
}

pub fn channel_id(channel: Channel) -> Option<i64> {
    match channel {
        Channel::Id(id) => id.try_into().ok(),
        Channel::Feed => Some(FEED_ID),
        _ => None,
    }
}

/// A chunk that the other side owns, and may write.
pub fn give(mut array: HostArray) -> Result<sys::Chunk> {
    unsafe extern "C" fn delete(_: *mut c_void, array: *mut c_void) {
        // SAFETY: the other side passes what `give` gave it, once.
        let array = unsafe { Box::from_raw(array.cast::<HostArray>()) };
        contain_panic(|| drop(array));
    }
    let bytes = array.make_mut()?;
    let (data, size) = (bytes.as_mut_ptr().cast(), bytes.len());
    Ok(sys::Chunk { data, size, deleter: Some(delete), deleter_arg: Box::into_raw(Box::new(array)).cast() })
}

/// # Safety
/// The chunk came from [`give`], and is not deleted during `'a`.
pub unsafe fn given_array<'a>(chunk: &sys::Chunk) -> Option<&'a HostArray> {
    // SAFETY: the caller's promise.
    unsafe { chunk.deleter_arg.cast::<HostArray>().as_ref() }
}

/// A chunk from the other side. Dropping it runs its deleter.
pub struct OwnedChunk(Addresses<sys::Chunk>);

impl OwnedChunk {
    /// Rejects one whose bytes cannot be read, and then deletes it.
    ///
    /// # Safety
    /// `chunk` is null, or a chunk whose owner gives it up.
    pub unsafe fn take(chunk: *const sys::Chunk) -> Result<Self> {
        // SAFETY: the caller's promise.
        let chunk = unsafe { chunk.as_ref() }.ok_or_else(|| Error::invalid_argument("the PJRT_Chunk is null"))?;
        let owned = Self(Addresses(*chunk));
        owned.bytes().map(drop).map(|()| owned)
    }

    fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: the bytes are ours until the deleter runs.
        unsafe { Span { start: self.0.data.cast_const().cast(), len: self.0.size }.to_slice("a chunk's data") }
    }
}

impl AsRef<[u8]> for OwnedChunk {
    fn as_ref(&self) -> &[u8] {
        self.bytes().unwrap_or_default()
    }
}

impl Drop for OwnedChunk {
    fn drop(&mut self) {
        if let Some(deleter) = self.0.deleter {
            // SAFETY: the chunk's own deleter, once.
            unsafe { deleter(self.0.data, self.0.deleter_arg) };
        }
    }
}
