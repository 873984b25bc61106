//! The machine code of one executable. It is never writable and executable at once.

use std::io;
use std::ops::Range;

use memmap2::{Mmap, MmapMut};
use pjrt_core::{Error, Result};
use wasmtime_internal_jit_icache_coherence as icache;

const ALIGNMENT: usize = 64;

/// Where a function starts.
#[derive(Clone, Copy, Debug)]
pub struct Entry(usize);

#[derive(Default)]
pub struct CodeBuilder {
    bytes: Vec<u8>,
    /// Where the instructions of each function are.
    functions: Vec<Range<usize>>,
}

impl CodeBuilder {
    /// Adds a position-independent function, whose first instruction is `start` bytes in, after its constants.
    pub fn add(&mut self, function: &[u8], start: usize) -> Entry {
        let base = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(base, 0);
        self.bytes.extend_from_slice(function);
        self.functions.push(base + start..self.bytes.len());
        Entry(base + start)
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// Functions are numbered in the order in which they were added.
    pub fn instructions(&self, function: usize) -> &[u8] {
        &self.bytes[self.functions[function].clone()]
    }

    pub fn finish(self) -> Result<Code> {
        if self.bytes.is_empty() {
            return Ok(Code(None));
        }
        let mut pages = MmapMut::map_anon(self.bytes.len())
            .map_err(|error| Error::resource_exhausted(format!("no memory for machine code: {error}")))?;
        pages.copy_from_slice(&self.bytes);
        let pages = pages.make_exec().map_err(refused)?;
        // On aarch64, any core may still hold the instructions that were at these addresses before.
        // SAFETY: the range is mapped, and the flush follows.
        unsafe { icache::clear_cache(pages.as_ptr().cast(), pages.len()) }.map_err(refused)?;
        icache::pipeline_flush_mt().map_err(refused)?;
        Ok(Code(Some(pages)))
    }
}

fn refused(cause: io::Error) -> Error {
    Error::failed_precondition(format!("the system refuses to run generated code ({cause}); try PJRT_CPU_JIT=0"))
}

pub struct Code(Option<Mmap>);

impl Code {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn address(&self, entry: Entry) -> *const u8 {
        self.bytes()[entry.0..].as_ptr()
    }
}
