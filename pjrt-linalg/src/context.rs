//! What every routine runs with: the kernels of an instruction set, and the caller's threads.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pjrt_simd::Isa;

use crate::kernels::Kernels;
use crate::{Element, Error, Result};

/// The multiply-adds of a matmul that repay handing a task to another thread: some ten microseconds' worth.
const TASK_WORK: usize = 200_000;

/// The threads that a routine may use.
pub trait Threads: Sync {
    /// How many there are, with the caller. It changes how work is cut, but no result.
    fn count(&self) -> usize;

    /// Calls `task` once with each of `0..tasks`, in any order and on any threads, and returns when all have returned.
    /// No task calls `run`. Tasks may be left out once the launch is stopped.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));

    /// Whether to give up with [`Error::Stopped`]. Long loops ask often, so it should be cheap.
    fn is_stopped(&self) -> bool;
}

/// The calling thread alone, never stopped.
#[derive(Clone, Copy, Debug)]
pub struct Serial;

impl Threads for Serial {
    fn count(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }

    fn is_stopped(&self) -> bool {
        false
    }
}

/// The kernels for one element type, and the threads. The algorithms are its methods.
#[derive(Clone, Copy)]
pub struct Context<'a, T: Element> {
    pub(crate) kernels: Kernels<T>,
    isa: Isa,
    threads: &'a dyn Threads,
    /// One inside a task.
    thread_count: usize,
}

impl<'a, T: Element> Context<'a, T> {
    pub(crate) fn new(isa: Isa, threads: &'a dyn Threads) -> Self {
        Self { kernels: Kernels::new(isa), isa, threads, thread_count: threads.count().max(1) }
    }

    /// The same threads and instruction set, for another element type.
    pub(crate) fn with_type<U: Element>(&self) -> Context<'a, U> {
        Context {
            kernels: Kernels::new(self.isa),
            isa: self.isa,
            threads: self.threads,
            thread_count: self.thread_count,
        }
    }

    pub(crate) fn check_stop(&self) -> Result {
        if self.threads.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
    }

    /// How many threads to use for so many multiply-adds of elements.
    pub(crate) fn workers(&self, work: usize) -> usize {
        (work.saturating_mul(T::PARTS * size_of::<T>()) / (TASK_WORK * size_of::<f64>())).clamp(1, self.thread_count)
    }

    /// Runs tasks that write disjoint memory, on several threads if their `work` together repays that.
    pub(crate) fn run(&self, tasks: usize, work: usize, task: &(dyn Fn(&Self, usize) -> Result + Sync)) -> Result {
        if tasks == 1 || self.workers(work) == 1 {
            return (0..tasks).try_for_each(|index| task(self, index));
        }
        let serial = Self { thread_count: 1, ..*self };
        let failure = OnceLock::new();
        // Two threads on one task would race, and a safe implementation of `Threads` must not be able to cause that.
        let mut is_taken = Vec::new();
        is_taken.try_reserve_exact(tasks).map_err(|_| Error::OutOfMemory { bytes: tasks })?;
        is_taken.resize_with(tasks, AtomicBool::default);
        self.threads.run(tasks, &|index| {
            if !is_taken[index].swap(true, Ordering::Relaxed)
                && let Err(error) = task(&serial, index)
            {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or_else(|| self.check_stop(), Err)
    }

    /// Cuts `0..count` at multiples of `unit` into a range for each worker. The cuts depend on the number of threads,
    /// so `visit` must compute the same for an index in any range. No cut leaves a range shorter than `unit`.
    pub(crate) fn split(
        &self,
        count: usize,
        unit: usize,
        work: usize,
        visit: impl Fn(&Self, Range<usize>) -> Result + Sync,
    ) -> Result {
        let workers = self.workers(work);
        if workers == 1 || count < 2 * unit {
            return visit(self, 0..count);
        }
        let tasks = workers.min(count / unit);
        self.run(tasks, work, &|context, task| visit(context, share(count, unit, tasks, task)))
    }
}

/// One of `parts` even ranges of `0..count`, cut at multiples of `unit`. The last takes the remainder.
pub fn share(count: usize, unit: usize, parts: usize, part: usize) -> Range<usize> {
    let cut = |part: usize| if part == parts { count } else { (count / unit * part).div_ceil(parts) * unit };
    cut(part)..cut(part + 1)
}

/// The ranges of at most `size` that make up `range`.
pub fn blocks(range: Range<usize>, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let count = if range.len() <= size { range.len().min(1) } else { range.len().div_ceil(size) };
    (0..count).map(move |block| range.start + block * size..range.end.min(range.start + (block + 1) * size))
}

/// Refuses arguments that do not fit together.
pub fn require(holds: bool) -> Result {
    if holds { Ok(()) } else { Err(Error::Shape) }
}
