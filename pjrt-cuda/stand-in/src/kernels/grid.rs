//! Running a grid. Blocks, warps and lanes go forwards and backwards by turns, and each warp runs as far ahead as its
//! barriers let it, so that a missing barrier gives a wrong result.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use cudarc::driver::sys::CUresult;

use crate::Status;

const WARP: usize = 32;
const STACK_BYTES: usize = 256 << 10;
/// Lane masks that are no shuffle.
const BARRIER: u32 = 0;
const TRAP: u32 = u32::MAX;

pub type Entry = unsafe extern "C" fn(*const Thread, *const u64);

/// Matches `Thread` in host.hpp, which does not see the last fields.
#[repr(C)]
pub struct Thread {
    thread: u32,
    block: u32,
    threads: u32,
    meet: extern "C" fn(&Thread, u32, u64) -> u64,
    yielder: *const Yielder<u64, Meeting>,
    has_trapped: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Meeting {
    lane_mask: u32,
    value: u64,
}

extern "C" fn meet(thread: &Thread, lane_mask: u32, value: u64) -> u64 {
    // SAFETY: a thread's yielder is null, or lives as long as the thread.
    match unsafe { thread.yielder.as_ref() } {
        _ if lane_mask == TRAP => thread.has_trapped.replace(true).into(),
        Some(yielder) => yielder.suspend(Meeting { lane_mask, value }),
        None => violation!("a barrier or shuffle outside a kernel's own text is not modelled"),
    }
}

fn in_order(count: usize, is_reversed: bool) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| if is_reversed { count - 1 - index } else { index })
}

pub fn run(entry: Entry, values: &[u64], blocks: u32, threads: u32, cooperates: bool) -> Status {
    static TURN: AtomicBool = AtomicBool::new(false);
    let (turn, values) = (TURN.fetch_not(Ordering::Relaxed), values.as_ptr());
    let mut has_trapped = false;
    for block in in_order(blocks as usize, turn) {
        let run_thread = move |thread: usize, yielder| {
            let (thread, block) = (thread as u32, block as u32);
            let thread = Thread { thread, block, threads, meet, yielder, has_trapped: Cell::new(false) };
            // SAFETY: there is a value for each parameter, and the pointers among them are kept mapped.
            unsafe { entry(&thread, values) };
            thread.has_trapped.get()
        };
        let is_reversed = turn ^ (block % 2 == 1);
        if cooperates {
            has_trapped |= run_block(threads as usize, is_reversed, run_thread);
        } else {
            in_order(threads as usize, is_reversed)
                .for_each(|index| has_trapped |= run_thread(index, std::ptr::null()));
        }
    }
    if has_trapped { Err(CUresult::CUDA_ERROR_LAUNCH_FAILED) } else { Ok(()) }
}

struct Fiber {
    coroutine: Coroutine<u64, Meeting, bool>,
    /// Nothing before it starts and after it ends.
    waits_at: Option<Meeting>,
}

struct SpareStacks(Vec<DefaultStack>);

// SAFETY: a stack that no coroutine uses is plain memory.
unsafe impl Send for SpareStacks {}

/// Gives whether a thread trapped.
fn run_block(
    threads: usize,
    mut is_reversed: bool,
    run_thread: impl Fn(usize, *const Yielder<u64, Meeting>) -> bool + Copy + 'static,
) -> bool {
    static SPARE: Mutex<SpareStacks> = Mutex::new(SpareStacks(Vec::new()));
    let SpareStacks(spare) = &mut *SPARE.lock().unwrap();
    let fiber = |index| {
        let stack = spare.pop().unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("the host has room"));
        Fiber { coroutine: Coroutine::with_stack(stack, move |yielder, _| run_thread(index, yielder)), waits_at: None }
    };
    let mut fibers: Vec<_> = (0..threads).map(fiber).collect();
    let mut has_trapped = false;
    loop {
        for warp in in_order(threads.div_ceil(WARP), is_reversed) {
            has_trapped |= run_warp(&mut fibers[warp * WARP..threads.min((warp + 1) * WARP)], is_reversed);
        }
        match fibers.iter().filter(|fiber| fiber.waits_at.is_some()).count() {
            0 => break,
            waiting => require!(waiting == threads, "only {waiting} of {threads} threads reach a barrier"),
        }
        is_reversed = !is_reversed;
    }
    spare.extend(fibers.into_iter().map(|fiber| fiber.coroutine.into_stack()));
    has_trapped
}

/// Runs each lane to the next barrier or to its end. Gives whether one trapped.
fn run_warp(lanes: &mut [Fiber], is_reversed: bool) -> bool {
    let (mut received, mut has_trapped) = ([0; WARP], false);
    loop {
        for lane in in_order(lanes.len(), is_reversed) {
            lanes[lane].waits_at = match lanes[lane].coroutine.resume(received[lane]) {
                CoroutineResult::Yield(meeting) => Some(meeting),
                CoroutineResult::Return(trapped) => {
                    has_trapped |= trapped;
                    None
                }
            };
        }
        let shuffle = |fiber: &Fiber| fiber.waits_at.filter(|meeting| meeting.lane_mask != BARRIER);
        if lanes.iter().all(|fiber| shuffle(fiber).is_none()) {
            return has_trapped;
        }
        for (lane, received) in received.iter_mut().enumerate() {
            let partner = lanes.get(lane).and_then(shuffle).map(|own| lane ^ own.lane_mask as usize);
            let sent = partner.and_then(|partner| shuffle(lanes.get(partner)?));
            *received = sent.unwrap_or_else(|| violation!("not all 32 lanes reach a shuffle")).value;
        }
    }
}
