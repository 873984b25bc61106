//! How the devices of one launch pass data to each other.

use std::fmt;

use crate::{DevicePtr, Error, Result};

/// Moves bytes between the devices of one launch. Every collective is made of such exchanges and of local kernels, so
/// a transport knows nothing of shapes, element types or reductions.
///
/// A device is named by its *rank*, `replica * partitions + partition`. Core makes the one for a launch within one
/// process, which copies between host addresses; see [`Launch::communicator`](super::Launch::communicator).
///
/// # Safety
/// An exchange that succeeds has written all that it receives, and touches no memory after it has returned.
pub unsafe trait Communicator: Send + Sync {
    /// Sends and receives all messages of `exchange` as the device `rank`, and returns when their memory is free again.
    ///
    /// Messages from one device to another on one channel arrive in order. If they cannot be matched, this fails on
    /// every device and does not wait for ever.
    ///
    /// # Safety
    /// Until this returns, what is sent is valid and not written, and what is received is valid and not otherwise used.
    /// Each rank makes one call at a time.
    unsafe fn exchange(&self, rank: usize, exchange: &Exchange<'_>) -> Result<()>;

    /// Says that the device `rank` will exchange nothing more.
    fn leave(&self, rank: usize);

    /// Fails every exchange that is under way or still to come with `cause`.
    fn abort(&self, cause: &Error);
}

impl fmt::Debug for dyn Communicator + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Communicator")
    }
}

/// One device's part in a collective. It may have messages for itself.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Exchange<'a> {
    /// What errors call it. Both ends of a message must agree on it.
    pub name: &'static str,
    /// The channel, or 0.
    pub channel: u64,
    /// What goes out.
    pub sends: &'a [Message],
    /// What comes in.
    pub receives: &'a [Message],
    /// Whether the sends must not wait for their receivers, unless they are very far ahead. Both ends must agree on it.
    /// Such messages are in order only among themselves, since other exchanges may come between a send and its receive.
    pub is_buffered: bool,
}

impl<'a> Exchange<'a> {
    /// An exchange whose sends may wait for their receivers.
    pub fn new(name: &'static str, channel: u64, sends: &'a [Message], receives: &'a [Message]) -> Self {
        Self { name, channel, sends, receives, is_buffered: false }
    }
}

/// Contiguous bytes that go to another device or come from it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Message {
    /// The rank of the other end.
    pub peer: usize,
    /// The first byte.
    pub address: DevicePtr,
    /// How many bytes. Both ends must agree on it.
    pub bytes: usize,
}

impl Message {
    /// A message.
    pub fn new(peer: usize, address: DevicePtr, bytes: usize) -> Self {
        Self { peer, address, bytes }
    }
}
