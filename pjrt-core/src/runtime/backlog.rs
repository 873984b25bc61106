//! The launches that have been accepted and have not ended: keeping their number down, and finding one by its id.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::workers::Workers;
use crate::Error;
use crate::admission::Gates;
use crate::backend::stop::Stop;
use crate::sync::Mutex;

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
    /// Where launches wait whose callers must not block.
    pub gates: Gates,
    counts: Arc<Counts>,
    /// The launches that have an id.
    named: Mutex<Vec<(u64, Arc<Stop>)>>,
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

    pub fn name(&self, launch_id: u64, stop: &Arc<Stop>) {
        let mut named = self.named.lock();
        if named.len() == named.capacity() {
            named.retain(|(_, stop)| !stop.is_settled());
            let unfinished = named.len();
            named.reserve(unfinished);
        }
        named.push((launch_id, stop.clone()));
    }

    /// Stops the unfinished launches of that name, and tells whether there was one.
    pub fn poison(&self, device: usize, launch_id: u64, error: &Error) -> bool {
        let is_meant = |(id, stop): &mut (u64, Arc<Stop>)| *id == launch_id && stop.devices().any(|own| own == device);
        let found: Vec<_> = self.named.lock().extract_if(.., is_meant).collect();
        let failed: Vec<_> = found.iter().flat_map(|(_, stop)| stop.request(error.clone())).collect();
        !failed.is_empty()
    }
}
