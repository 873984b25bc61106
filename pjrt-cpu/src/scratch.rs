//! Working memory of a step, which each thread keeps for its next one.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use pjrt_core::{Error, Result};

/// A larger block is freed after use.
const KEPT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Line(#[allow(dead_code)] MaybeUninit<[u8; 64]>);

thread_local! {
    static SPARE: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) };
}

/// Uninitialised bytes, aligned to a cache line.
pub struct Scratch {
    lines: Vec<Line>,
    used: usize,
    /// Whether the thread that drops it keeps it for its next step.
    is_reused: bool,
}

impl Scratch {
    #[inline]
    pub fn new(bytes: usize) -> Result<Self> {
        let lines = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        if lines.capacity() * size_of::<Line>() >= bytes {
            return Ok(Self { lines, used: 0, is_reused: true });
        }
        drop(lines);
        let mut fresh = Self::exact(bytes)?;
        fresh.is_reused = true;
        Ok(fresh)
    }

    /// Memory that outlasts its step. It is no larger than need be, and is freed when it is dropped.
    pub fn exact(bytes: usize) -> Result<Self> {
        let mut lines = Vec::new();
        lines.try_reserve_exact(bytes.div_ceil(size_of::<Line>())).map_err(|_| lack_of(bytes))?;
        Ok(Self { lines, used: 0, is_reused: false })
    }

    /// The first part that was [taken](Self::take), to be read.
    pub fn start<T>(&self) -> *const T {
        self.lines.as_ptr().cast()
    }

    /// The bytes that [`take`](Self::take) needs for `count` elements.
    pub fn room<T>(count: usize) -> usize {
        (count * size_of::<T>()).next_multiple_of(size_of::<Line>())
    }

    /// The next unused part.
    #[inline]
    pub fn take<T>(&mut self, count: usize) -> *mut T {
        let start = self.used;
        self.used += Self::room::<T>(count);
        assert!(self.used <= self.lines.capacity() * size_of::<Line>(), "scratch was sized too small");
        self.lines.as_mut_ptr().wrapping_byte_add(start).cast()
    }
}

#[cold]
fn lack_of(bytes: usize) -> Error {
    Error::resource_exhausted(format!("out of memory: a step needs {bytes} bytes of working memory"))
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if self.is_reused && self.lines.capacity() * size_of::<Line>() <= KEPT_BYTES {
            // A thread that is ending keeps nothing.
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(std::mem::take(&mut self.lines)));
        }
    }
}

/// Working memory that is filled once, and then kept for later runs of a step.
pub type Slot = std::sync::OnceLock<Scratch>;
