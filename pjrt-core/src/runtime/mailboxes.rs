//! The communicator within one process. A sender posts an address, and the receiver copies straight from it.

use std::collections::{BTreeMap, VecDeque};

use super::workers;
use crate::backend::{Communicator, Exchange, Message};
use crate::sync::{AtomicBool, Condvar, Mutex, MutexGuard, Ordering};
use crate::{DevicePtr, Error, ErrorCode, Result};

/// A peer is as a rule microseconds behind, and giving way lets it run if it shares this core.
const YIELDS_BEFORE_SLEEP: usize = 64;

pub struct Mailboxes {
    state: Mutex<State>,
    /// By rank.
    bells: Vec<Bell>,
}

struct State {
    members: Vec<Member>,
    /// Those that have neither left nor wait here. Without any, nobody who waits will be woken.
    active: usize,
    /// Those that have not been here yet, and so may still need a worker or an input.
    absent: usize,
    failure: Option<Error>,
}

#[derive(Default)]
struct Member {
    device: usize,
    has_come: bool,
    has_left: bool,
    /// The exchange that it waits in.
    waits_in: Option<&'static str>,
    /// By sender, channel and [`Exchange::is_buffered`].
    inbox: BTreeMap<(usize, u64, bool), VecDeque<Letter>>,
    /// Its own letters that lend memory and have not been read to the end.
    lent: usize,
    /// Those of them that are being read now.
    being_read: usize,
}

#[derive(Default)]
struct Bell {
    /// Mirrors [`Member::waits_in`], for polling without the lock.
    is_awaited: AtomicBool,
    rung: Condvar,
}

struct Letter {
    name: &'static str,
    bytes: usize,
    contents: Contents,
}

enum Contents {
    Lent(DevicePtr),
    Owned(Vec<u8>),
}

type Locked<'a> = MutexGuard<'a, State>;

impl Mailboxes {
    /// For these device ids, in the order of their ranks.
    pub fn new(devices: impl Iterator<Item = usize>) -> Self {
        let members: Vec<_> = devices.map(|device| Member { device, ..Member::default() }).collect();
        let (count, bells) = (members.len(), members.iter().map(|_| Bell::default()).collect());
        Self { state: Mutex::new(State { members, active: count, absent: count, failure: None }), bells }
    }

    fn enter(&self, rank: usize) -> Locked<'_> {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.members[rank].has_come, true) {
            state.absent -= 1;
        }
        state
    }

    fn wake(&self, state: &mut State, rank: usize) {
        if state.members[rank].waits_in.take().is_some() {
            state.active += 1;
            self.bells[rank].is_awaited.store(false, Ordering::Release);
            self.bells[rank].rung.notify_one();
        }
    }

    fn fail(&self, state: &mut State, cause: Error) {
        state.failure.get_or_insert(cause);
        (0..self.bells.len()).for_each(|rank| self.wake(state, rank));
    }

    fn deactivate(&self, state: &mut State) {
        state.active -= 1;
        if state.active == 0 && state.members.iter().any(|member| !member.has_left) {
            let describe = |member: &Member| match member.waits_in {
                Some(name) => format!("device {} waits in {name}", member.device),
                None => format!("device {} has ended", member.device),
            };
            let standings = state.members.iter().map(describe).collect::<Vec<_>>().join(", ");
            self.fail(state, disagreement(standings));
        }
    }

    /// Returns once something has changed for this rank.
    fn wait<'a>(&'a self, mut state: Locked<'a>, rank: usize, name: &'static str) -> Locked<'a> {
        let (bell, needs_stand_in) = (&self.bells[rank], state.absent > 0);
        state.members[rank].waits_in = Some(name);
        bell.is_awaited.store(true, Ordering::Release);
        self.deactivate(&mut state);
        drop(state);
        let sleep = || {
            (0..YIELDS_BEFORE_SLEEP)
                .take_while(|_| bell.is_awaited.load(Ordering::Acquire))
                .for_each(|_| std::thread::yield_now());
            let mut state = self.state.lock();
            while state.members[rank].waits_in.is_some() {
                state = bell.rung.wait(state);
            }
        };
        // Once every device has a thread the launch makes progress by itself, and must count as running: a caller that
        // is far ahead, or short of memory, waits only for work that runs.
        if needs_stand_in {
            workers::blocking(sleep)
        } else {
            sleep()
        }
        self.state.lock()
    }

    /// Waits for one message and copies it, unless the launch has failed.
    ///
    /// # Safety
    /// As for [`Communicator::exchange`].
    unsafe fn receive<'a>(&'a self, mut state: Locked<'a>, rank: usize, of: &Exchange, into: &Message) -> Locked<'a> {
        let letter = loop {
            if state.failure.is_some() {
                return state;
            }
            match state.members[rank]
                .inbox
                .get_mut(&(into.peer, of.channel, of.is_buffered))
                .and_then(VecDeque::pop_front)
            {
                Some(letter) => break letter,
                None => state = self.wait(state, rank, of.name),
            }
        };
        if (letter.name, letter.bytes) != (of.name, into.bytes) {
            let [sender, receiver] = [into.peer, rank].map(|rank| state.members[rank].device);
            let Letter { name, bytes, .. } = letter;
            let (own_name, own_bytes) = (of.name, into.bytes);
            let clash = format!(
                "device {sender} sends {bytes} bytes in {name}, but device {receiver} expects {own_bytes} in {own_name}"
            );
            self.fail(&mut state, disagreement(clash));
            return state;
        }
        let (source, loans) = match &letter.contents {
            Contents::Lent(address) => (address.as_ptr().cast_const(), 1),
            Contents::Owned(bytes) => (bytes.as_ptr(), 0),
        };
        state.members[into.peer].being_read += loans;
        drop(state);
        // SAFETY: both ends have this size, and a lender stays in its exchange while its memory is being read.
        unsafe { std::ptr::copy_nonoverlapping(source, into.address.as_ptr(), into.bytes) };
        let mut state = self.state.lock();
        let sender = &mut state.members[into.peer];
        (sender.being_read, sender.lent) = (sender.being_read - loans, sender.lent - loans);
        if sender.lent == 0 || state.failure.is_some() {
            self.wake(&mut state, into.peer);
        }
        state
    }
}

// SAFETY: an exchange returns only when each of its messages is copied or withdrawn.
unsafe impl Communicator for Mailboxes {
    unsafe fn exchange(&self, rank: usize, exchange: &Exchange<'_>) -> Result<()> {
        let &Exchange { name, channel, sends, receives, is_buffered } = exchange;
        let count = self.bells.len();
        if let Some(stranger) = sends.iter().chain(receives).map(|end| end.peer).chain([rank]).find(|&at| at >= count) {
            return Err(Error::internal(format!("{name} names rank {stranger} of {count}")));
        }
        // SAFETY: the caller keeps what is sent valid.
        let letters =
            sends.iter().map(|message| Ok((message.peer, unsafe { Letter::new(name, message, is_buffered) }?)));
        let letters = letters.collect::<Result<Vec<_>>>()?;

        let mut state = self.enter(rank);
        for (peer, letter) in letters {
            state.members[rank].lent += usize::from(!is_buffered);
            state.members[peer].inbox.entry((rank, channel, is_buffered)).or_default().push_back(letter);
            self.wake(&mut state, peer);
        }
        for message in receives {
            // SAFETY: the caller makes the same promise.
            state = unsafe { self.receive(state, rank, exchange, message) };
        }
        // After a failure nobody begins to read, so the letters that are left can never be followed.
        loop {
            let own = &state.members[rank];
            match &state.failure {
                None if own.lent == 0 => return Ok(()),
                Some(cause) if own.being_read == 0 => return Err(cause.clone()),
                _ => state = self.wait(state, rank, name),
            }
        }
    }

    fn leave(&self, rank: usize) {
        let mut state = self.enter(rank);
        if !std::mem::replace(&mut state.members[rank].has_left, true) {
            self.deactivate(&mut state);
        }
    }

    fn abort(&self, cause: &Error) {
        self.fail(&mut self.state.lock(), cause.clone());
    }
}

impl Letter {
    /// # Safety
    /// The message's bytes are valid.
    unsafe fn new(name: &'static str, message: &Message, is_buffered: bool) -> Result<Self> {
        let &Message { address, bytes, .. } = message;
        if !is_buffered {
            return Ok(Self { name, bytes, contents: Contents::Lent(address) });
        }
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes)
            .map_err(|_| Error::new(ErrorCode::ResourceExhausted, format!("cannot buffer {bytes} bytes for {name}")))?;
        // SAFETY: the caller's promise.
        copy.extend_from_slice(unsafe { std::slice::from_raw_parts(address.as_ptr(), bytes) });
        Ok(Self { name, bytes, contents: Contents::Owned(copy) })
    }
}

fn disagreement(details: String) -> Error {
    Error::new(ErrorCode::FailedPrecondition, format!("the devices do not run the same collectives: {details}"))
}
