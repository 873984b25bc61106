//! Trying a launch on the calling thread, when it is likely to be short but not sure to be.
//!
//! A trial has no channels and no custom calls, and a watchdog stops it if it takes long. So it either ends quickly with
//! the launch's results, or fails having done nothing that anybody can see. The launch then starts afresh on a worker,
//! where it can be cancelled and holds nobody up.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use smallvec::SmallVec;

use super::executable::Compiled;
use crate::backend::Launch;
use crate::backend::stop::Stop;
use crate::sync::{self, Condvar, Mutex};
use crate::{Error, guard};

/// The watchdog stops a trial that is still running after one to two of these.
const TICK: Duration = Duration::from_millis(2);
const IDLE_LIFETIME: Duration = Duration::from_secs(30);
/// The donated arguments are saved before a trial. Copying more would cost what the thread switch does.
pub const MOST_SAVED_BYTES: usize = 32 << 10;
/// An executable's first launches are not tried, since their length is only a guess.
const FIRST_PAUSE: u32 = 2;
/// So many thread switches cost more than a wasted trial does.
const PAUSE_AFTER_WASTE: u32 = 1000;

/// How many launches of an executable go straight to a worker before the next trial.
pub struct Pause(AtomicU32);

impl Pause {
    pub fn new() -> Self {
        Self(AtomicU32::new(FIRST_PAUSE))
    }

    /// Counts a launch, and tells whether it may be tried.
    pub fn is_over(&self) -> bool {
        let left = self.0.load(Relaxed);
        if left > 0 {
            self.0.store(left - 1, Relaxed);
        }
        left == 0
    }

    pub fn note_waste(&self) {
        self.0.store(PAUSE_AFTER_WASTE, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    NotMade,
    /// The results are written.
    Succeeded,
    /// The launch may be long, or its thread may only have been preempted.
    Stopped,
    /// It reached an effect or an error, for which it must really run.
    Failed,
}

/// # Safety
/// The program [is restartable](crate::backend::ProgramInfo::is_restartable), and may be launched with `launch` now.
pub unsafe fn make(compiled: &Compiled, launch: &mut Launch, watchdog: &Watchdog) -> Trial {
    let stop = Arc::new(Stop::new(SmallVec::new(), Weak::new()));
    if !watchdog.watch(&stop) {
        return Trial::NotMade;
    }
    let info = &compiled.info;
    let donated =
        |launch: &Launch, result: usize| (launch.results[result].as_ptr(), info.results[result].device_bytes());
    let mut saved = Vec::with_capacity(compiled.memory_stats.alias_bytes);
    for alias in &info.aliases {
        let (start, bytes) = donated(launch, alias.result);
        // SAFETY: a donated argument is initialised, in host memory, and this launch's alone.
        saved.extend_from_slice(unsafe { std::slice::from_raw_parts(start, bytes) });
    }

    let own_stop = launch.stop.replace(stop.clone());
    let effects = std::mem::take(&mut launch.effects);
    // SAFETY: the caller's promise.
    let outcome = guard::catch("a launch", || unsafe { compiled.program.launch(launch) }?.wait());
    let was_stopped = launch.check_stop().is_err();
    launch.effects = effects;
    launch.stop = own_stop;
    watchdog.forget(&stop);
    if outcome.is_ok() && !was_stopped {
        return Trial::Succeeded;
    }

    let mut rest = &saved[..];
    for alias in &info.aliases {
        let (start, bytes) = donated(launch, alias.result);
        // SAFETY: as above, and the trial has ended.
        unsafe { start.copy_from_nonoverlapping(rest.as_ptr(), bytes) };
        rest = &rest[bytes..];
    }
    if was_stopped { Trial::Stopped } else { Trial::Failed }
}

struct Watched {
    stop: Arc<Stop>,
    ticks_before: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Thread {
    #[default]
    Absent,
    Asleep,
    Ticking,
}

#[derive(Default)]
struct State {
    trials: Vec<Watched>,
    ticks: u64,
    has_new_trial: bool,
    thread: Thread,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    woken: Condvar,
}

/// A thread that ticks while trials keep coming, so that a trial need not wake it. Dropping this sends it away.
#[derive(Default)]
pub struct Watchdog(Arc<Shared>);

impl Watchdog {
    /// Tells whether the system has a thread for it.
    fn watch(&self, stop: &Arc<Stop>) -> bool {
        let mut state = self.0.state.lock();
        match state.thread {
            Thread::Ticking => {}
            Thread::Asleep => self.0.woken.notify_one(),
            Thread::Absent => {
                let shared = self.0.clone();
                if sync::spawn("pjrt-watchdog", move || shared.serve()).is_err() {
                    return false;
                }
            }
        }
        state.thread = Thread::Ticking;
        state.has_new_trial = true;
        let ticks_before = state.ticks;
        state.trials.push(Watched { stop: stop.clone(), ticks_before });
        true
    }

    fn forget(&self, stop: &Arc<Stop>) {
        self.0.state.lock().trials.retain(|trial| !Arc::ptr_eq(&trial.stop, stop));
    }
}

impl Shared {
    fn serve(&self) {
        loop {
            std::thread::sleep(TICK);
            let mut state = self.state.lock();
            let ticks = state.ticks;
            for overdue in state.trials.extract_if(.., |trial| trial.ticks_before < ticks) {
                overdue.stop.request(Error::internal("the trial took too long"));
            }
            state.ticks += 1;
            if std::mem::take(&mut state.has_new_trial) {
                continue;
            }
            state.thread = Thread::Asleep;
            if !state.is_closed {
                state = self.woken.wait_timeout(state, IDLE_LIFETIME);
            }
            if state.thread == Thread::Asleep {
                state.thread = Thread::Absent;
                return;
            }
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.woken.notify_one();
    }
}
