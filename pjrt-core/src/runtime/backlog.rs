//! The launches that have been accepted and have not ended: keeping their number down, and finding one by its id.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::workers::Workers;
use crate::sync::Mutex;
use crate::{Error, Event};

/// Each queued launch has its results allocated, so a caller that never waits would fill the memory.
const MOST_LAUNCHES: usize = 32;
const MOST_BYTES: usize = 128 << 20;
/// One launch runs and the next is ready to, however large they are.
const FEWEST_LAUNCHES: usize = 2;

#[derive(Default)]
struct Counts {
    queued: AtomicUsize,
    bytes: AtomicUsize,
    left: AtomicUsize,
}

#[derive(Default)]
pub struct Backlog {
    counts: Arc<Counts>,
    /// The device, the launch id and the event of the results.
    named: Mutex<Vec<(usize, u64, Event)>>,
}

/// Counts a launch as queued until dropped.
pub struct Queued {
    counts: Arc<Counts>,
    bytes: usize,
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.counts.queued.fetch_sub(1, Relaxed);
        self.counts.bytes.fetch_sub(self.bytes, Relaxed);
        self.counts.left.fetch_add(1, Relaxed);
    }
}

impl Backlog {
    pub fn enter(&self, bytes: usize) -> Queued {
        self.counts.queued.fetch_add(1, Relaxed);
        self.counts.bytes.fetch_add(bytes, Relaxed);
        Queued { counts: self.counts.clone(), bytes }
    }

    /// After a launch on `devices` devices was queued: if the queue is long, lets as many leave it.
    pub fn keep_pace(&self, workers: &Workers, devices: usize) {
        let Counts { queued, bytes, left } = &*self.counts;
        let is_long = || {
            let launches = queued.load(Relaxed) / devices;
            launches > MOST_LAUNCHES || (launches > FEWEST_LAUNCHES && bytes.load(Relaxed) / devices > MOST_BYTES)
        };
        if is_long() {
            let left_before = left.load(Relaxed);
            workers.wait_while_running(|_| !is_long() || left.load(Relaxed).wrapping_sub(left_before) >= devices);
        }
    }

    pub fn name(&self, device: usize, launch_id: u64, results: &Event) {
        let mut named = self.named.lock();
        if named.len() == named.capacity() {
            named.retain(|(_, _, results)| !results.is_ready());
            let unfinished = named.len();
            named.reserve(unfinished);
        }
        named.push((device, launch_id, results.clone()));
    }

    /// Fails the results of the unfinished launches of that name, and tells whether there was one.
    pub fn poison(&self, device: usize, launch_id: u64, error: &Error) -> bool {
        let found: Vec<_> =
            self.named.lock().extract_if(.., |named| (named.0, named.1) == (device, launch_id)).collect();
        let failed: Vec<_> = found.iter().filter_map(|(_, _, results)| results.settle(Err(error.clone()))).collect();
        !failed.is_empty()
    }
}
