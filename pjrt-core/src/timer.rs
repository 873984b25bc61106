//! Calling a function at a given time.
//!
//! Each thread that sets an alarm has a timer of its own, so a forked child never meets a lock of its parent's. The
//! timer's thread starts with the first alarm, and leaves when it finds none.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::fork::{Inherited, Process};
use crate::sync::{self, Condvar, Mutex};
use crate::{Error, Result, guard};

/// Bounds how long the thread stays for an alarm that has been dropped.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// The time of an alarm, and a serial number.
type Key = (Instant, u64);

#[derive(Default)]
struct State {
    alarms: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    serial: u64,
    /// When the thread next looks at the alarms, if there is a thread.
    wakes_at: Option<Instant>,
}

struct Timer {
    state: Inherited<Mutex<State>>,
    changed: Condvar,
    process: Process,
}

impl Timer {
    fn new() -> Arc<Self> {
        let state = Inherited::new(Mutex::default());
        Arc::new(Self { state, changed: Condvar::default(), process: Process::current() })
    }

    fn of_this_thread() -> Arc<Self> {
        thread_local! {
            static TIMER: RefCell<Arc<Timer>> = RefCell::new(Timer::new());
        }
        let current = |timer: &RefCell<Arc<Self>>| {
            if timer.borrow().process.has_forked() {
                timer.replace(Self::new());
            }
            timer.borrow().clone()
        };
        TIMER.try_with(current).unwrap_or_else(|_| Self::new())
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        while let Some(first) = state.alarms.first_entry() {
            let now = Instant::now();
            let left = first.key().0.saturating_duration_since(now).min(LONGEST_SLEEP);
            if left.is_zero() {
                let ring = first.remove();
                drop(state);
                guard::contain(ring);
                state = self.state.lock();
            } else {
                state.wakes_at = Some(now + left);
                state = self.changed.wait_timeout(state, left);
            }
        }
        state.wakes_at = None;
    }
}

/// A function that is due at some time. Dropping this before then calls it off.
pub(crate) struct Alarm {
    timer: Arc<Timer>,
    key: Key,
}

impl Alarm {
    /// `ring` must not block, since later alarms wait for it.
    pub fn set(time: Instant, ring: impl FnOnce() + Send + 'static) -> Result<Self> {
        let timer = Timer::of_this_thread();
        let mut state = timer.state.lock();
        match state.wakes_at {
            Some(wakes_at) if wakes_at <= time => {}
            Some(_) => timer.changed.notify_one(),
            None => {
                let served = timer.clone();
                sync::spawn("pjrt-timer", move || served.serve())
                    .map_err(|error| Error::resource_exhausted(format!("cannot start a timer: {error}")))?;
                state.wakes_at = Some(time);
            }
        }
        state.serial += 1;
        let key = (time, state.serial);
        state.alarms.insert(key, Box::new(ring));
        drop(state);
        Ok(Self { timer, key })
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if !self.timer.process.has_forked() {
            // The function is dropped outside the lock.
            let _ring = self.timer.state.lock().alarms.remove(&self.key);
        }
    }
}

impl std::fmt::Debug for Alarm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Alarm({:?})", self.key.0)
    }
}
