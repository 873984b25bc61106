//! The threads that share one step.
//!
//! Steps can be microseconds apart, so a helper spins briefly before it sleeps. The calling thread works too, and never
//! waits for a helper that has not begun. Each thread starts on the same share of every step, which is in its cache.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use pjrt_core::{Error, Result};
use smallvec::SmallVec;

use crate::cores;

const SPIN: Duration = Duration::from_micros(300);
const SPINS_PER_YIELD: u32 = 256;
/// The least work, in cycles, that is worth a task.
const TASK_CYCLES: f64 = 12_000.0;
/// More tasks than threads even out their speeds.
const TASKS_PER_THREAD: usize = 8;
const NO_CORE: usize = usize::MAX;

pub struct Pool {
    threads: usize,
    shared: Arc<Shared>,
    /// Started by the first step that can use them.
    helpers: OnceLock<Vec<JoinHandle<()>>>,
    /// Whether a launch has the helpers. Others run on their own threads meanwhile.
    taken: AtomicBool,
    /// The launches that are in a step of several tasks.
    launches: AtomicUsize,
    cores: usize,
}

/// Takes a launch off a count, even if its step panics.
struct Leave<'a>(&'a AtomicUsize);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
struct Shared {
    job: AtomicPtr<Job<'static>>,
    /// Counts the jobs.
    epoch: AtomicUsize,
    stop: AtomicBool,
    sleepers: AtomicUsize,
    /// The helpers that may be looking at the job.
    inside: CachePadded<AtomicUsize>,
    /// Per helper, the core on which it is spinning.
    cores: Vec<CachePadded<AtomicUsize>>,
}

/// Runs the tasks that one thread gets.
type Work<'a> = dyn Fn(&mut dyn Iterator<Item = usize>) -> Result<()> + Sync + 'a;

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

struct Job<'a> {
    work: &'a Work<'a>,
    /// One for each thread.
    shares: SmallVec<[CachePadded<Share>; 4]>,
    /// The first, if any task fails.
    failure: Mutex<Option<Failure>>,
}

/// The tasks that one thread starts on.
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl From<Range<usize>> for Share {
    fn from(tasks: Range<usize>) -> Self {
        Self { next: tasks.start.into(), end: tasks.end }
    }
}

impl Share {
    fn take(&self) -> Option<usize> {
        if self.next.load(Relaxed) >= self.end {
            return None;
        }
        let task = self.next.fetch_add(1, Relaxed);
        (task < self.end).then_some(task)
    }
}

/// Part `index` of `0..count` cut into `parts`.
pub fn share(count: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| count / parts * index + (count % parts).min(index);
    start(index)..start(index + 1)
}

/// Into how many tasks to cut `count` items that take `cycles` in all.
pub fn task_count(threads: usize, count: usize, cycles: f64) -> usize {
    match ((cycles / TASK_CYCLES) as usize).min(count).min(threads * TASKS_PER_THREAD) {
        _ if threads == 1 => 1,
        tasks if tasks > threads && tasks < count => tasks / threads * threads,
        tasks => tasks.max(1),
    }
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        let cores = (1..threads).map(|_| CachePadded::new(NO_CORE.into())).collect();
        let shared = Arc::new(Shared { cores, ..Shared::default() });
        Self {
            threads,
            shared,
            helpers: OnceLock::new(),
            taken: AtomicBool::new(false),
            launches: AtomicUsize::new(0),
            cores: thread::available_parallelism().map_or(1, usize::from),
        }
    }

    /// Cuts `0..count` into `tasks` ranges and visits them, in any order and on any threads, until one fails.
    #[inline]
    pub fn split(&self, count: usize, tasks: usize, visit: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
        if tasks <= 1 {
            return visit(0..count);
        }
        self.run(tasks, &|own| own.map(|task| share(count, tasks, task)).try_for_each(&visit))
    }

    /// The same with one call for all the ranges that a thread gets, if any, which can then share their working memory.
    #[inline]
    pub fn split_by_thread(
        &self,
        count: usize,
        tasks: usize,
        visit: impl Fn(&mut dyn Iterator<Item = Range<usize>>) -> Result<()> + Sync,
    ) -> Result<()> {
        if tasks <= 1 {
            return visit(&mut std::iter::once(0..count));
        }
        self.run(tasks, &|own| visit(&mut own.map(|task| share(count, tasks, task))))
    }

    fn run(&self, tasks: usize, work: &Work) -> Result<()> {
        if self.threads == 1 {
            return work(&mut (0..tasks));
        }
        let others = self.launches.fetch_add(1, Relaxed);
        let _leave = Leave(&self.launches);
        // Once launches fill the cores, a helper could only take a core from one, and keep its own launch waiting.
        let is_crowded = others > 0 && others + 1 >= self.cores;
        if is_crowded || self.taken.swap(true, Acquire) {
            return work(&mut (0..tasks));
        }
        let shared = &*self.shared;
        let helpers = self.helpers.get_or_init(|| self.start());
        let workers = self.threads.min(tasks);
        let shares = (0..workers).map(|index| CachePadded::new(Share::from(share(tasks, workers, index))));
        let job = Job { work, shares: shares.collect(), failure: Mutex::default() };
        shared.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        shared.epoch.fetch_add(1, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            for helper in helpers.iter().take(workers - 1) {
                helper.thread().unpark();
            }
        }
        self.clear_own_core(helpers);
        job.work(0);
        shared.job.store(std::ptr::null_mut(), SeqCst);
        let mut spinner = Spinner::default();
        while shared.inside.load(SeqCst) > 0 {
            spinner.wait();
        }
        self.taken.store(false, Release);
        match job.failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
            None => Ok(()),
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(payload)) => resume_unwind(payload),
        }
    }

    /// A thread that is woken for a launch may land on a spinning helper's core. Left to itself, the system takes half a
    /// millisecond to move one of the two to the core that the waker has left idle.
    fn clear_own_core(&self, helpers: &[JoinHandle<()>]) {
        let Some(core) = cores::current() else { return };
        for (helper, own) in helpers.iter().zip(&self.shared.cores).filter(|(_, own)| own.load(Relaxed) == core) {
            own.store(NO_CORE, Relaxed);
            cores::send_away(helper, core);
        }
    }

    /// The shares of helpers that the system refuses are taken by the others.
    fn start(&self) -> Vec<JoinHandle<()>> {
        let spawn = |index| {
            let shared = self.shared.clone();
            thread::Builder::new().name(format!("pjrt-cpu-{index}")).spawn(move || shared.help(index)).ok()
        };
        (1..self.threads).map_while(spawn).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        self.shared.epoch.fetch_add(1, SeqCst);
        for helper in self.helpers.take().into_iter().flatten() {
            helper.thread().unpark();
            // A helper catches the panics of its tasks.
            let _ = helper.join();
        }
    }
}

impl Shared {
    fn help(&self, index: usize) {
        let mut seen = 0;
        loop {
            seen = self.next_epoch(seen, &self.cores[index - 1]);
            if self.stop.load(SeqCst) {
                return;
            }
            self.inside.fetch_add(1, SeqCst);
            // SAFETY: `run` withdraws the job and then waits for `inside` to be zero, so a job seen here outlives this.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                job.work(index);
            }
            self.inside.fetch_sub(1, SeqCst);
        }
    }

    fn next_epoch(&self, seen: usize, core: &AtomicUsize) -> usize {
        // A needless store would take the line from the caller's cache at every step.
        if let Some(own) = cores::current().filter(|&own| core.load(Relaxed) != own) {
            core.store(own, Relaxed);
        }
        let start = Instant::now();
        let mut spinner = Spinner::default();
        loop {
            match self.epoch.load(SeqCst) {
                epoch if epoch != seen => return epoch,
                _ if spinner.wait() && start.elapsed() > SPIN => break,
                _ => {}
            }
        }
        core.store(NO_CORE, Relaxed);
        self.sleepers.fetch_add(1, SeqCst);
        while self.epoch.load(SeqCst) == seen {
            thread::park();
        }
        self.sleepers.fetch_sub(1, SeqCst);
        self.epoch.load(SeqCst)
    }
}

impl Job<'_> {
    fn work(&self, first: usize) {
        let failure = match catch_unwind(AssertUnwindSafe(|| self.take_tasks(first))) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => Failure::Error(error),
            Err(payload) => Failure::Panic(payload),
        };
        // The step has failed, so nobody need start another of its tasks.
        for share in &self.shares {
            share.next.store(share.end, Relaxed);
        }
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(failure);
    }

    /// Runs the tasks of share `first`, and then what is left of the others.
    fn take_tasks(&self, first: usize) -> Result<()> {
        let shares = (0..self.shares.len()).map(|offset| &self.shares[(first + offset) % self.shares.len()]);
        (self.work)(&mut shares.flat_map(|share| std::iter::from_fn(|| share.take())))
    }
}

/// Spins, and now and then gives way to any thread that wants this core.
///
/// Crossbeam's `Backoff` doubles its pauses to about a microsecond, and then gives way at every look. That is made for
/// contention; here it would delay the start and the end of steps that take only a few microseconds.
#[derive(Default)]
struct Spinner {
    spins: u32,
}

impl Spinner {
    /// Returns whether it gave way.
    fn wait(&mut self) -> bool {
        self.spins = (self.spins + 1) % SPINS_PER_YIELD;
        if self.spins == 0 {
            thread::yield_now()
        } else {
            std::hint::spin_loop()
        }
        self.spins == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_visited_once_whoever_calls() {
        let pool = Pool::new(3);
        let counts: Vec<AtomicUsize> = (0..101).map(|_| AtomicUsize::new(0)).collect();
        let count = |items: Range<usize>| {
            for item in items {
                counts[item].fetch_add(1, Relaxed);
            }
            Ok(())
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (1..=200).try_for_each(|tasks| pool.split(101, tasks, count)).unwrap());
            }
        });
        assert!(counts.iter().all(|count| count.load(Relaxed) == 600));
    }

    #[test]
    fn an_error_on_a_helper_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(2);
        let caller = thread::current().id();
        let both_began = std::sync::Barrier::new(2);
        let outcome = pool.split(2, 2, |_| {
            both_began.wait();
            if thread::current().id() == caller { Ok(()) } else { Err(Error::resource_exhausted("on the helper")) }
        });
        assert_eq!(outcome.unwrap_err().message(), "on the helper");
        pool.split(2, 2, |_| {
            both_began.wait();
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(2);
        let panics_last = |items: Range<usize>| if items.start == 7 { panic!("the last task") } else { Ok(()) };
        let failed = catch_unwind(AssertUnwindSafe(|| pool.split(8, 8, panics_last)));
        assert!(failed.is_err() && !pool.taken.load(Relaxed));
    }
}
