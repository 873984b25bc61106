//! The threads that run a client's work. They start on demand, sleep when idle, and leave after a while.
//!
//! A limited number *run* at once. One that waits, or is in a user's code, does not count, so that another takes over.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::work::Events;
use crate::event::{Listener, Stage};
use crate::fork::Process;
use crate::guard;
use crate::sync::{self, AtomicUsize, Condvar, Mutex, MutexGuard, Ordering};

const IDLE_LIFETIME: Duration = Duration::from_secs(30);

pub type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    jobs_ended: u64,
    /// Includes the threads that have been woken or spawned to run.
    running: usize,
    sleeping: usize,
    /// Wake-ups that no sleeper has taken yet.
    summons: usize,
    watchers: usize,
    is_closed: bool,
}

struct Queue {
    limit: usize,
    process: Process,
    state: Mutex<State>,
    summoned: Condvar,
    progressed: Condvar,
}

/// What a thread knows while it counts as running.
struct Duty {
    queue: Arc<Queue>,
    /// Its job is as good as done, so it will take the next one sooner than a sleeper could.
    is_winding_up: bool,
}

sync::thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro takes no `const`")]
    static DUTY: Cell<Option<Duty>> = Cell::new(None);
}

fn replace_duty(duty: Option<Duty>) -> Option<Duty> {
    DUTY.try_with(|current| current.replace(duty)).ok().flatten()
}

fn with_duty<T>(change: impl FnOnce(&mut Duty) -> T) -> Option<T> {
    let mut duty = replace_duty(None)?;
    let result = change(&mut duty);
    replace_duty(Some(duty));
    Some(result)
}

/// Says that this thread, if it is a worker, will do nothing slow in its job any more, except in [`blocking`].
pub fn wind_up() {
    with_duty(|duty| duty.is_winding_up = true);
}

/// Runs a call that may wait for other work. If this thread is a worker, another stands in meanwhile.
pub fn blocking<T>(call: impl FnOnce() -> T) -> T {
    struct Resume(Arc<Queue>);

    impl Drop for Resume {
        fn drop(&mut self) {
            if !self.0.process.has_forked() {
                self.0.state.lock().running += 1;
                replace_duty(Some(Duty { queue: self.0.clone(), is_winding_up: false }));
            }
        }
    }

    let _resume = replace_duty(None).map(|Duty { queue, .. }| {
        let mut state = queue.state.lock();
        queue.stop_running(&mut state);
        queue.summon(state);
        Resume(queue)
    });
    call()
}

impl Queue {
    fn push(self: &Arc<Self>, job: Job) {
        let takes_it = |duty: &mut Duty| Arc::ptr_eq(&duty.queue, self) && std::mem::take(&mut duty.is_winding_up);
        let is_taken = with_duty(takes_it) == Some(true);
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        if !is_taken {
            self.summon(state);
        }
    }

    /// Gets one more thread to run, if there is a job and room.
    fn summon(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.jobs.is_empty() || state.running >= self.limit {
            return;
        }
        state.running += 1;
        if state.sleeping > state.summons {
            state.summons += 1;
            drop(state);
            return self.summoned.notify_one();
        }
        drop(state);
        let queue = self.clone();
        if sync::spawn("pjrt-worker", move || queue.serve()).is_err() {
            // The system has no thread to give, and the work must not be lost.
            let own_duty = replace_duty(None);
            drop(self.run_jobs(self.state.lock()));
            replace_duty(own_duty);
        }
    }

    fn stop_running(&self, state: &mut State) {
        state.running -= 1;
        if state.watchers > 0 {
            self.progressed.notify_all();
        }
    }

    fn run_jobs<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        while state.running <= self.limit
            && let Some(job) = state.jobs.pop_front()
        {
            drop(state);
            replace_duty(Some(Duty { queue: self.clone(), is_winding_up: false }));
            guard::contain(job);
            replace_duty(None);
            state = self.state.lock();
            state.jobs_ended += 1;
            if state.watchers > 0 {
                self.progressed.notify_all();
            }
        }
        self.stop_running(&mut state);
        state
    }

    fn serve(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            state = self.run_jobs(state);
            let asleep_since = Instant::now();
            while state.summons == 0 {
                if state.is_closed || asleep_since.elapsed() >= IDLE_LIFETIME {
                    return;
                }
                state.sleeping += 1;
                state = self.summoned.wait_timeout(state, IDLE_LIFETIME);
                state.sleeping -= 1;
            }
            state.summons -= 1;
        }
    }
}

/// Queues a job when the last of several events is far enough.
struct Countdown {
    remaining: AtomicUsize,
    job: Mutex<Option<Job>>,
    queue: Arc<Queue>,
}

impl Listener for Countdown {
    fn notify(self: Arc<Self>) {
        if self.remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
            let job = self.job.lock().take();
            job.into_iter().for_each(|job| self.queue.push(job));
        }
    }
}

/// Dropping this sends the threads away. Nothing joins them, since it may be dropped on one.
pub struct Workers(Arc<Queue>);

impl Workers {
    pub fn new(limit: usize) -> Self {
        let (summoned, progressed) = Default::default();
        Self(Arc::new(Queue { limit, process: Process::current(), state: Mutex::default(), summoned, progressed }))
    }

    /// Runs `job` on a worker once all of `events` have reached `stage`.
    pub fn run_after(&self, mut events: Events, stage: Stage, job: Job) {
        events.retain(|event| !event.has_reached(stage));
        if events.is_empty() {
            return self.0.push(job);
        }
        let remaining = AtomicUsize::new(events.len());
        let countdown = Arc::new(Countdown { remaining, job: Mutex::new(Some(job)), queue: self.0.clone() });
        events.iter().for_each(|event| event.listen(stage, countdown.clone()));
    }

    /// Waits until `is_enough`, given the number of jobs that have ended meanwhile, or until no worker is running.
    ///
    /// So it never waits for work that itself waits for the caller. Tells whether any job has ended.
    pub fn wait_while_running(&self, is_enough: impl Fn(u64) -> bool) -> bool {
        blocking(|| {
            let mut state = self.0.state.lock();
            let ended_before = state.jobs_ended;
            state.watchers += 1;
            while state.running > 0 && !is_enough(state.jobs_ended - ended_before) {
                state = self.0.progressed.wait(state);
            }
            state.watchers -= 1;
            state.jobs_ended > ended_before
        })
    }

    pub fn wait_for_a_job(&self) -> bool {
        self.wait_while_running(|ended| ended > 0)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.summoned.notify_all();
    }
}
