//! Rows of integers to sort in.

use pjrt_core::Result;

use crate::scratch::Scratch;

/// An unsigned integer.
pub trait Plain: Copy + Ord {}

impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for u128 {}

/// # Safety
/// The memory is valid, and nothing else uses it while the result lives.
pub unsafe fn zeroed<'a, T: Plain>(start: *mut T, count: usize) -> &'a mut [T] {
    // SAFETY: the caller passes the memory, and zero is an integer.
    unsafe {
        start.write_bytes(0, count);
        std::slice::from_raw_parts_mut(start, count)
    }
}

pub fn with_two_rows<T: Plain>(length: usize, work: impl FnOnce(&mut [T], &mut [T]) -> Result<()>) -> Result<()> {
    let mut scratch = Scratch::new(Scratch::room::<T>(2 * length))?;
    // SAFETY: the scratch memory has room, and outlives the call.
    let (first, second) = unsafe { zeroed(scratch.take::<T>(2 * length), 2 * length) }.split_at_mut(length);
    work(first, second)
}
