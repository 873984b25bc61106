//! The machine code of one executable. It is never writable and executable at once.

use memmap2::{Mmap, MmapMut};
use pjrt_core::{Error, Result};

const ALIGNMENT: usize = 64;

/// Where a function starts.
#[derive(Clone, Copy, Debug)]
pub struct Entry(usize);

#[derive(Default)]
pub struct CodeBuilder(Vec<u8>);

impl CodeBuilder {
    /// Adds position-independent code whose first instruction is `start` bytes in.
    pub fn add(&mut self, bytes: &[u8], start: usize) -> Entry {
        let base = self.0.len().next_multiple_of(ALIGNMENT);
        self.0.resize(base, 0);
        self.0.extend_from_slice(bytes);
        Entry(base + start)
    }

    pub fn finish(self) -> Result<Code> {
        if self.0.is_empty() {
            return Ok(Code(None));
        }
        let mut pages = MmapMut::map_anon(self.0.len())
            .map_err(|error| Error::resource_exhausted(format!("no memory for machine code: {error}")))?;
        pages.copy_from_slice(&self.0);
        #[cfg(not(target_arch = "x86_64"))]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *mut u8, end: *mut u8);
            }
            let range = pages.as_mut_ptr_range();
            // SAFETY: the range is mapped.
            unsafe { __clear_cache(range.start, range.end) };
        }
        let refused = |error| {
            Error::failed_precondition(format!(
                "the system refuses to run generated code ({error}); try PJRT_CPU_JIT=0"
            ))
        };
        Ok(Code(Some(pages.make_exec().map_err(refused)?)))
    }
}

pub struct Code(Option<Mmap>);

impl Code {
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn address(&self, entry: Entry) -> *const u8 {
        self.bytes()[entry.0..].as_ptr()
    }
}
