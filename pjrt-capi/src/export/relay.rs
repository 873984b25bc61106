//! Takes the callbacks of a launch that runs on a worker back to the thread that [waits](super::waiting) for it.
//!
//! XLA's CPU runs them there, and Python code relies on it: for the locks that its thread holds, such as that of a
//! module that is being imported, and for thread-local state.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pjrt_core::{Error, ErrorCode, Event, Result};

/// How long either side polls before it sleeps. Waking a thread takes as long as a short callback does.
const LONGEST_POLL: Duration = Duration::from_micros(200);

enum Message {
    Call(Box<dyn FnOnce() + Send>),
    Ended,
}

/// The launch's end of the relay.
#[derive(Clone)]
pub struct Relay {
    caller: ThreadId,
    messages: Sender<Message>,
}

/// The caller's end. Dropping it fails the callbacks that have not run.
pub struct Inbox {
    relay: Relay,
    messages: Receiver<Message>,
}

impl Relay {
    /// Runs `callback` on the caller's thread, and waits for it.
    pub fn run(&self, callback: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        if thread::current().id() == self.caller {
            return callback();
        }
        let (reply, replies) = mpsc::sync_channel(1);
        // If nobody takes the message, `reply` goes with it.
        drop(self.messages.send(Message::Call(Box::new(move || drop(reply.send(callback()))))));
        poll(&replies).or_else(|| replies.recv().ok()).unwrap_or_else(|| Err(interrupted()))
    }
}

impl Inbox {
    /// For the current thread.
    pub fn new() -> Self {
        let (sender, messages) = mpsc::channel();
        Self { relay: Relay { caller: thread::current().id(), messages: sender }, messages }
    }

    pub fn relay(&self) -> &Relay {
        &self.relay
    }

    /// Runs callbacks until `done` resolves, and then gives true. Gives up as soon as `is_interrupted`, which it asks
    /// whenever no callback has come for `patience`.
    pub fn serve(self, done: &Event, patience: Duration, is_interrupted: impl Fn() -> bool) -> bool {
        if done.is_ready() {
            return true;
        }
        let sender = self.relay.messages;
        done.on_ready(move |_| drop(sender.send(Message::Ended)));
        loop {
            match poll(&self.messages).or_else(|| self.messages.recv_timeout(patience).ok()) {
                Some(Message::Call(callback)) => callback(),
                Some(Message::Ended) => return true,
                None if is_interrupted() => return false,
                None => {}
            }
        }
    }
}

pub fn interrupted() -> Error {
    Error::new(ErrorCode::Cancelled, "the call was interrupted")
}

fn poll<T>(receiver: &Receiver<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < LONGEST_POLL {
        if let Ok(message) = receiver.try_recv() {
            return Some(message);
        }
        thread::yield_now();
    }
    None
}
