//! Pages that cannot be read, and forked children.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::noise;
use crate::{Stop, Verdict, ensure, settings};

/// Pages of noise, each between two that cannot be touched.
pub struct GuardedPages {
    mapping: *mut u8,
    page_size: usize,
    count: usize,
}

impl GuardedPages {
    pub fn new(count: usize) -> Verdict<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (bytes, flags) = ((2 * count + 1) * page_size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping affects no other memory.
        let mapping = unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        ensure!(mapping != libc::MAP_FAILED, "cannot map memory: {}", io::Error::last_os_error());
        let pages = Self { mapping: mapping.cast(), page_size, count };
        for (index, contents) in noise(count * page_size).chunks(page_size).enumerate() {
            let page = pages.start().wrapping_add(index * pages.stride()).cast_mut();
            // SAFETY: the page is within the mapping, which nobody else has.
            let status = unsafe { libc::mprotect(page.cast(), page_size, libc::PROT_READ | libc::PROT_WRITE) };
            ensure!(status == 0, "cannot unprotect memory: {}", io::Error::last_os_error());
            // SAFETY: it has just been made writable.
            unsafe { page.copy_from_nonoverlapping(contents.as_ptr(), page_size) };
        }
        Ok(pages)
    }

    pub fn page_size(&self) -> usize {
        self.page_size
    }

    /// The first readable byte.
    pub fn start(&self) -> *const u8 {
        self.mapping.wrapping_add(self.page_size)
    }

    /// The distance from one readable page to the next.
    pub fn stride(&self) -> usize {
        2 * self.page_size
    }

    pub fn page(&self, index: usize) -> &[u8] {
        assert!(index < self.count);
        // SAFETY: `new` made this page readable and filled it.
        unsafe { std::slice::from_raw_parts(self.start().add(index * self.stride()), self.page_size) }
    }
}

impl Drop for GuardedPages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it any more.
        unsafe { libc::munmap(self.mapping.cast(), (2 * self.count + 1) * self.page_size) };
    }
}

/// Gives a forked child its copy of `inherited` to check, and gives the original back if that passes.
pub fn in_forked_child<T>(inherited: T, check: impl FnOnce(T) -> Verdict) -> Verdict<T> {
    let (mut reader, mut writer) = io::pipe().map_err(Stop::failed)?;
    // SAFETY: the child uses only the allocator, which the C library keeps usable, and the subject, whose use after a
    // fork is what is tested. It ends without running the parent's destructors.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "cannot fork: {}", io::Error::last_os_error());
    if child == 0 {
        // SAFETY: it only arms a timer, which ends a child that hangs.
        unsafe { libc::alarm(settings::patience().as_secs() as libc::c_uint) };
        let verdict = catch_unwind(AssertUnwindSafe(|| check(inherited)));
        let verdict = verdict.unwrap_or_else(|_| Err(Stop::failed("the forked child panicked")));
        let _ = writer.write_all(serde_json::json!(verdict).to_string().as_bytes());
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let (mut report, mut status) = (Vec::new(), 0);
    reader.read_to_end(&mut report).map_err(Stop::failed)?;
    // SAFETY: the child is ours, and `status` is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    let ended = |_| Stop::failed(format_args!("the forked child hung or crashed, with wait status {status}"));
    serde_json::from_slice::<Verdict>(&report).map_err(ended)?.map(|()| inherited)
}
