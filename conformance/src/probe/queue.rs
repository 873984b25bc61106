//! Work that the probe has accepted and not yet given to the backend.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use pjrt_core::backend::Fence;
use pjrt_core::{Error, Event, Promise, Result};

use super::INJECTED;
use crate::kit::lock;

/// What the runtime is told about held work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Nothing, so dependent work waits above the backend.
    Pending,
    /// That it is on a stream, so dependent work comes down too, ordered by nothing but its fences.
    OnStream,
}

/// The fence of the held work with this number.
struct Ticket(u64);

/// Hands work to the backend, behind these fences of the backend's own.
pub type Start = Box<dyn FnOnce(Vec<Fence>) -> Result<Event> + Send>;

struct Work {
    start: Start,
    after: Vec<Fence>,
    promise: Promise,
}

#[derive(Default)]
pub struct Queue {
    hold: Option<Hold>,
    work: BTreeMap<u64, Work>,
    next_ticket: u64,
}

impl Queue {
    pub fn start_holding(&mut self, hold: Hold) {
        self.hold = Some(hold);
    }

    pub fn len(&self) -> usize {
        self.work.len()
    }
}

/// Starts the work, or holds it.
pub fn submit(queue: &Mutex<Queue>, after: &[Fence], start: Start) -> Result<Event> {
    let mut locked = lock(queue);
    let Some(hold) = locked.hold else {
        drop(locked);
        return start(backend_fences(after));
    };
    let (promise, event) = Event::pending();
    let ticket = locked.next_ticket;
    if hold == Hold::OnStream {
        promise.sequence(Fence::new(Arc::new(Ticket(ticket))));
    }
    locked.next_ticket += 1;
    locked.work.insert(ticket, Work { start, after: after.to_vec(), promise });
    Ok(event)
}

/// Leaves out tickets. Their work has ended by the time that anything behind it is started.
pub fn backend_fences(after: &[Fence]) -> Vec<Fence> {
    after.iter().filter(|fence| fence.downcast_ref::<Ticket>().is_none()).cloned().collect()
}

pub fn release_one(queue: &Mutex<Queue>, choice: usize) {
    let locked = lock(queue);
    let ticket = locked.work.keys().nth(choice % locked.len().max(1)).copied();
    drop(locked);
    ticket.into_iter().for_each(|ticket| release(queue, ticket));
}

pub fn release_all(queue: &Mutex<Queue>) {
    loop {
        let mut locked = lock(queue);
        let Some(&newest) = locked.work.keys().next_back() else {
            locked.hold = None;
            return;
        };
        drop(locked);
        release(queue, newest);
    }
}

fn release(queue: &Mutex<Queue>, ticket: u64) {
    let Some(Work { start, after, promise }) = lock(queue).work.remove(&ticket) else { return };
    after.iter().filter_map(Fence::downcast_ref).for_each(|&Ticket(earlier)| release(queue, earlier));
    let started = catch_unwind(AssertUnwindSafe(|| start(backend_fences(&after))));
    let started = started.unwrap_or_else(|_| Err(Error::internal(format!("held work panicked, or had an {INJECTED}"))));
    promise.resolve(started.and_then(|event| event.wait()));
}
