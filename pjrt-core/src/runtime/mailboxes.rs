//! The communicator within one process. A sender posts an address, and the receiver copies straight from it.

use std::collections::{BTreeMap, VecDeque};

use super::workers;
use crate::backend::{Communicator, Exchange, Message};
use crate::sync::{AtomicBool, Condvar, Mutex, MutexGuard, Ordering};
use crate::{DevicePtr, Error, ErrorCode, Result};

/// A peer is as a rule microseconds behind, and giving way lets it run if it shares this core.
const YIELDS_BEFORE_SLEEP: usize = 64;
/// A device that has sent this much ahead of its receivers waits for them.
const MOST_BUFFERED_BYTES: usize = 256 << 20;
/// What a buffered letter takes besides its contents, so that tiny ones count too.
const BYTES_PER_LETTER: usize = 128;

pub struct Mailboxes {
    state: Mutex<State>,
    /// By rank.
    bells: Vec<Bell>,
    most_buffered_bytes: usize,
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
    /// What its buffered letters take until they are received.
    buffered_bytes: usize,
    /// Whether it waits for those to become fewer.
    waits_for_room: bool,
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
        let count = members.len();
        Self {
            bells: members.iter().map(|_| Bell::default()).collect(),
            state: Mutex::new(State { members, active: count, absent: count, failure: None }),
            most_buffered_bytes: MOST_BUFFERED_BYTES,
        }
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
            let cause = match state.members.iter().find(|member| member.waits_for_room) {
                Some(full) => Error::resource_exhausted(format!(
                    "device {} has reached the limit of {} bytes that are sent and not received: {standings}",
                    full.device, self.most_buffered_bytes
                )),
                None => disagreement(standings),
            };
            self.fail(state, cause);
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

    /// Waits while the device `rank` has too much buffered, unless `peer` has nothing from it on this channel and may
    /// be waiting for just that.
    fn wait_for_room<'a>(&'a self, mut state: Locked<'a>, rank: usize, peer: usize, of: &Exchange) -> Locked<'a> {
        while state.failure.is_none()
            && state.members[rank].buffered_bytes >= self.most_buffered_bytes
            && state.members[peer].inbox.get(&(rank, of.channel, true)).is_some_and(|letters| !letters.is_empty())
        {
            state.members[rank].waits_for_room = true;
            state = self.wait(state, rank, of.name);
            state.members[rank].waits_for_room = false;
        }
        state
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
        sender.being_read -= loans;
        sender.lent -= loans;
        sender.buffered_bytes -= letter.buffered_bytes();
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
            if is_buffered {
                state = self.wait_for_room(state, rank, peer, exchange);
            }
            state.members[rank].lent += usize::from(!is_buffered);
            state.members[rank].buffered_bytes += letter.buffered_bytes();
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
    fn buffered_bytes(&self) -> usize {
        match self.contents {
            Contents::Lent(_) => 0,
            Contents::Owned(_) => self.bytes + BYTES_PER_LETTER,
        }
    }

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

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;
    use crate::tests::fake::eventually;

    const LETTERS_THAT_FIT: usize = 3;

    fn mailboxes() -> Mailboxes {
        Mailboxes { most_buffered_bytes: LETTERS_THAT_FIT * (BYTES_PER_LETTER + 1), ..Mailboxes::new(0..2) }
    }

    /// Rank 0 sends the byte, and rank 1 receives it.
    fn pass(mailboxes: &Mailboxes, rank: usize, channel: u64, mut byte: u8) -> Result<u8> {
        let message = [Message::new(1 - rank, DevicePtr::new(&raw mut byte), 1)];
        let mut exchange = Exchange { is_buffered: true, ..Exchange::new("send", channel, &[], &[]) };
        *if rank == 0 { &mut exchange.sends } else { &mut exchange.receives } = &message;
        // SAFETY: the byte outlives the call, and each rank has one thread.
        unsafe { mailboxes.exchange(rank, &exchange) }.map(|()| byte)
    }

    #[test]
    fn a_sender_that_is_far_ahead_waits_for_its_receiver() {
        let mailboxes = mailboxes();
        std::thread::scope(|scope| {
            let sender = scope.spawn(|| (0..100).try_for_each(|byte| pass(&mailboxes, 0, 0, byte).map(drop)));
            eventually(|| mailboxes.state.lock().members[0].waits_for_room);
            assert_eq!(mailboxes.state.lock().members[1].inbox[&(0, 0, true)].len(), LETTERS_THAT_FIT);
            for byte in 0..100 {
                assert_eq!(pass(&mailboxes, 1, 0, 0), Ok(byte));
            }
            assert_eq!(sender.join().unwrap(), Ok(()));
        });
        assert_eq!(mailboxes.state.lock().members[0].buffered_bytes, 0);
    }

    #[test]
    fn sends_that_nobody_receives_fail_at_the_limit() {
        let mailboxes = mailboxes();
        mailboxes.leave(1);
        for _ in 0..LETTERS_THAT_FIT {
            pass(&mailboxes, 0, 0, 0).unwrap();
        }
        pass(&mailboxes, 0, 1, 0).expect("the first letter on another channel always fits");
        let error = pass(&mailboxes, 0, 0, 0).unwrap_err();
        assert_eq!(error.code(), ErrorCode::ResourceExhausted);
        assert!(error.message().contains("sent and not received"), "{error}");
    }
}
