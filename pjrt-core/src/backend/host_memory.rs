//! Heap allocations that fail with an error instead of an abort.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;

use crate::{ALIGNMENT, DevicePtr, Error, Result};

fn exhausted(bytes: usize) -> Error {
    Error::resource_exhausted(format!("the host has no room for {bytes} bytes"))
}

/// Uninitialised memory, aligned for a device array.
pub(crate) fn allocate(bytes: usize) -> Result<DevicePtr> {
    let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| exhausted(bytes))?;
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc(layout) };
    if start.is_null() {
        return Err(exhausted(bytes));
    }
    prefer_huge_pages(start, bytes);
    Ok(DevicePtr::new(start))
}

/// # Safety
/// `address` came from `allocate(bytes)`, and is not used again.
pub(crate) unsafe fn free(address: DevicePtr, bytes: usize) {
    // SAFETY: `allocate` checked this layout and allocated with it.
    unsafe { alloc::dealloc(address.as_ptr(), Layout::from_size_align_unchecked(bytes.max(1), ALIGNMENT)) }
}

/// `count` elements whose bytes are zero. Large ones are fresh pages, which cost nothing until written.
pub(crate) fn zeroed_vec<T>(count: usize) -> Result<Vec<MaybeUninit<T>>> {
    let layout = Layout::array::<T>(count).map_err(|_| exhausted(count.saturating_mul(size_of::<T>())))?;
    if layout.size() == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc_zeroed(layout) };
    if start.is_null() {
        return Err(exhausted(layout.size()));
    }
    prefer_huge_pages(start, layout.size());
    // SAFETY: allocated by the global allocator with the layout of `count` elements, which need no initialising.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), count, count) })
}

pub(crate) fn zeroed_bytes(count: usize) -> Result<Vec<u8>> {
    zeroed(count)
}

pub(crate) fn zeroed<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    let mut values = std::mem::ManuallyDrop::new(zeroed_vec::<T>(count)?);
    // SAFETY: the same allocation, whose bytes are all zero.
    Ok(unsafe { Vec::from_raw_parts(values.as_mut_ptr().cast(), values.len(), values.capacity()) })
}

/// Faulting in small pages takes several times as long as filling them.
#[cfg(all(target_os = "linux", not(miri)))]
fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: the range lies within our allocation, and the advice changes no contents.
        unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn prefer_huge_pages(_start: *mut u8, _bytes: usize) {}

/// The memory that this process may use. With overcommit a larger allocation would succeed, and get it killed later.
#[cfg(all(unix, not(miri)))]
pub fn capacity() -> Option<usize> {
    // SAFETY: `sysconf` has no preconditions.
    let (pages, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let physical = usize::try_from(pages).ok()?.checked_mul(usize::try_from(page_size).ok()?)?;
    let container_limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let read = |path: &&str| std::fs::read_to_string(path).ok()?.trim().parse::<usize>().ok();
    Some(container_limits.iter().filter_map(read).fold(physical, usize::min))
}

#[cfg(not(all(unix, not(miri))))]
pub fn capacity() -> Option<usize> {
    None
}
