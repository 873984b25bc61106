//! Where a plan's buffers lie during one launch.

use std::ops::Range;

use pjrt_compiler::plan::{BufferId, Place, Plan};
use pjrt_core::Result;
use pjrt_core::backend::Launch;

use crate::code::{Code, Entry};
use crate::labels::Timer;
use crate::pool::Pool;
use crate::scratch::Slot;

/// The start of a buffer, relative to one of a launch's base addresses.
///
/// The bases are the arena, the ids, the arguments, the results, the constants and the checking mode's temporaries, in
/// that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub base: usize,
    pub offset: usize,
}

/// No plan has this many buffers, so the numbers from here on are free.
const FIRST_TABLE_ENTRY: u32 = 1 << 31;

impl Location {
    /// Stands for base address number `position`, in a kernel that a step runs on a table of its own.
    pub fn table_entry(position: usize) -> BufferId {
        BufferId(FIRST_TABLE_ENTRY + position as u32)
    }

    pub fn of(plan: &Plan, buffer: BufferId) -> Self {
        if let Some(position) = buffer.0.checked_sub(FIRST_TABLE_ENTRY) {
            return Self { base: position as usize, offset: 0 };
        }
        let (base, offset) = match plan.place(buffer) {
            Place::Arena(offset) => match plan.temporaries.binary_search_by_key(&offset, |range| range.start) {
                Ok(index) => (2 + plan.parameters.len() + plan.results.len() + plan.constants.len() + index, 0),
                Err(_) => (0, offset),
            },
            Place::Ids => (1, 0),
            Place::Argument(index) => (2 + index, 0),
            Place::Result(index) => (2 + plan.parameters.len() + index, 0),
            Place::Constant(index) => (2 + plan.parameters.len() + plan.results.len() + index, 0),
        };
        Self { base, offset }
    }
}

/// What the steps of one launch share.
pub struct Context<'a> {
    pub bases: &'a [*mut u8],
    pub code: &'a Code,
    pub pool: &'a Pool,
    pub launch: &'a Launch,
    /// Present if somebody wants the time of each step.
    pub timer: Option<Timer<'a>>,
    /// The packed weights that the innermost loop keeps.
    pub kept: &'a [Slot],
}

// SAFETY: the addresses are only passed on, and the tasks of a step write to different elements.
unsafe impl Sync for Context<'_> {}

impl Context<'_> {
    #[inline]
    pub fn address<T>(&self, location: Location) -> *mut T {
        self.bases[location.base].wrapping_add(location.offset).cast()
    }

    /// Cuts `0..count` into `tasks` ranges and visits them, in any order and on any threads, until one fails
    /// or the launch is to stop.
    #[inline]
    pub fn split(&self, count: usize, tasks: usize, visit: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
        self.pool.split(count, tasks, |items| {
            self.check_stop()?;
            visit(items)
        })
    }

    /// Fails if the launch is to stop. It costs a load and a branch.
    #[inline]
    pub fn check_stop(&self) -> Result<()> {
        self.launch.check_stop()
    }

    /// Calls generated code that takes a table of addresses and up to three words.
    ///
    /// # Safety
    /// `entry` is in this launch's code, and the arguments are what it was generated for.
    #[inline]
    pub unsafe fn call(&self, entry: Entry, table: *const *mut u8, words: [usize; 3]) -> usize {
        type Generated = unsafe extern "C" fn(*const *mut u8, usize, usize, usize) -> usize;
        // SAFETY: all generated functions have that signature, and the caller vouches for the rest.
        unsafe {
            std::mem::transmute::<*const u8, Generated>(self.code.address(entry))(table, words[0], words[1], words[2])
        }
    }
}
