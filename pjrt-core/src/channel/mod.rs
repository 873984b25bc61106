//! The host's side of a running program's `send`, `recv`, `infeed` and `outfeed`.

mod expected;
mod link;
mod rendezvous;
mod stream;
mod wait;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use expected::Expected;
use futures_core::Stream;
use futures_sink::Sink;
pub use link::HostLink;
pub use rendezvous::{Arrival, Rendezvous};
pub use stream::CopyToDeviceStream;
use wait::{Shared, Waiter};

use crate::{Error, ErrorCode, HostArray, Result};

/// What a program's transfer with the host is known by. A number converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Channel {
    /// The `send` or `recv` ops with this `channel_handle`.
    Id(u64),
    /// `outfeed` counts as a send on this channel, and `infeed` as a receive.
    Feed,
}

impl From<u64> for Channel {
    fn from(id: u64) -> Self {
        Self::Id(id)
    }
}

impl Channel {
    /// Names a transfer in messages, as in "send on channel 1".
    pub(crate) fn describe_send(self) -> String {
        match self {
            Self::Id(id) => format!("send on channel {id}"),
            Self::Feed => "outfeed".to_owned(),
        }
    }

    /// As [`describe_send`](Self::describe_send), for the other direction.
    pub(crate) fn describe_recv(self) -> String {
        match self {
            Self::Id(id) => format!("recv on channel {id}"),
            Self::Feed => "infeed".to_owned(),
        }
    }
}

type SendHandler = dyn Fn(HostArray, &Waiter) -> Result<()> + Send + Sync;
type RecvHandler = dyn Fn(&Expected, &Waiter) -> Result<HostArray> + Send + Sync;

/// Who serves each channel of a launch, for [`ExecuteOptions::with_channels`](crate::ExecuteOptions::with_channels).
///
/// *Send* and *receive* are the program's words: it sends to the host, and receives from it. It waits at each
/// transfer until that is served, so a slow host slows it down and nothing piles up. An op with several arrays
/// transfers them one after another. An error or a panic in whatever serves a channel fails the launch with that cause.
///
/// Callbacks run, and streams and sinks are polled, on the thread of the launch with no lock of the runtime held. They
/// may use the client, and wait for any work that does not depend on their own launch.
///
/// Clones share what serves the channels, and may be used for any number of launches. It is dropped with the last
/// clone, and a launch lets go of its own before it is done. Serving a channel again replaces the earlier choice.
#[derive(Clone, Default)]
pub struct HostChannels(Arc<Handlers>);

#[derive(Clone, Default)]
struct Handlers {
    sends: BTreeMap<Channel, Arc<SendHandler>>,
    recvs: BTreeMap<Channel, Arc<RecvHandler>>,
    /// Each with the names that a launch has there. They are cancelled if a launch fails or is rejected.
    rendezvous: Vec<(Rendezvous, Vec<String>)>,
}

impl HostChannels {
    /// Serves no channel yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `callback` with each array that the program sends on `channel`.
    #[must_use]
    pub fn on_send(
        self,
        channel: impl Into<Channel>,
        callback: impl Fn(HostArray) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.with_send(channel.into(), Arc::new(move |array, _| callback(array)))
    }

    /// Calls `callback` each time that the program wants an array on `channel`.
    ///
    /// It fills the stream, or passes it to another thread to be filled later.
    #[must_use]
    pub fn on_recv(
        self,
        channel: impl Into<Channel>,
        callback: impl Fn(CopyToDeviceStream) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.with_recv(channel.into(), Arc::new(move |expected, waiter| stream::receive(expected, waiter, &callback)))
    }

    /// Puts each array that the program sends on `channel` into `sink`, and flushes it.
    #[must_use]
    pub fn send_to(
        self,
        channel: impl Into<Channel>,
        sink: impl Sink<HostArray, Error: fmt::Display> + Send + 'static,
    ) -> Self {
        let sink = Shared::new(sink);
        let send = move |array, waiter: &Waiter| {
            let mut unsent = Some(array);
            let outcome = sink.block_on(waiter, |mut sink, context| {
                if unsent.is_some() {
                    ready!(sink.as_mut().poll_ready(context))?;
                    unsent.take().map_or(Ok(()), |array| sink.as_mut().start_send(array))?;
                }
                sink.poll_flush(context)
            });
            outcome?.map_err(|error| Error::new(ErrorCode::Aborted, format!("the sink failed: {error}")))
        };
        self.with_send(channel.into(), Arc::new(send))
    }

    /// Takes the next item of `stream` each time that the program wants an array on `channel`, and no sooner.
    ///
    /// The items are arrays, or results of arrays. Asking for one after the end gives OUT_OF_RANGE.
    #[must_use]
    pub fn recv_from(
        self,
        channel: impl Into<Channel>,
        stream: impl Stream<Item: Into<Result<HostArray>>> + Send + 'static,
    ) -> Self {
        let (stream, has_ended) = (Shared::new(stream), std::sync::OnceLock::new());
        let recv = move |_: &Expected, waiter: &Waiter| {
            let item = stream.block_on(waiter, |stream, context| {
                // A stream must not be polled after its end.
                let item = if has_ended.get().is_none() { ready!(stream.poll_next(context)) } else { None };
                if item.is_none() {
                    has_ended.get_or_init(|| ());
                }
                Poll::Ready(item)
            });
            item?.map_or_else(|| Err(Error::new(ErrorCode::OutOfRange, "the stream has ended")), Into::into)
        };
        self.with_recv(channel.into(), Arc::new(recv))
    }

    /// Has the program send and receive at `rendezvous`, on each of these channels under the name beside it.
    ///
    /// If the launch fails or is rejected, it cancels the rendezvous with its cause.
    #[must_use]
    pub fn with_rendezvous(
        mut self,
        rendezvous: &Rendezvous,
        names: impl IntoIterator<Item = (impl Into<Channel>, impl Into<String>)>,
    ) -> Self {
        let mut known = Vec::new();
        for (channel, name) in names {
            let channel = channel.into();
            let name = name.into();
            known.push(name.clone());
            let receiver = Arc::new((rendezvous.clone(), name));
            let sender = receiver.clone();
            self = self
                .with_send(channel, Arc::new(move |array, waiter| sender.0.send_from(&sender.1, array, waiter)))
                .with_recv(channel, Arc::new(move |_, waiter| receiver.0.recv(&receiver.1).block_on(waiter)));
        }
        Arc::make_mut(&mut self.0).rendezvous.push((rendezvous.clone(), known));
        self
    }

    /// For implementers of [`LoadedExecutable`](crate::LoadedExecutable): tells whoever waits at a rendezvous of these
    /// channels that their launch has failed or was rejected.
    pub fn cancel_rendezvous(&self, cause: &Error) {
        for (rendezvous, _) in &self.0.rendezvous {
            rendezvous.cancel_with(cause.clone());
        }
    }

    /// Each name that a launch has at a rendezvous.
    fn rendezvous_names(&self) -> impl Iterator<Item = (&Rendezvous, &String)> {
        self.0.rendezvous.iter().flat_map(|(rendezvous, names)| names.iter().map(move |name| (rendezvous, name)))
    }

    fn with_send(mut self, channel: Channel, handler: Arc<SendHandler>) -> Self {
        Arc::make_mut(&mut self.0).sends.insert(channel, handler);
        self
    }

    fn with_recv(mut self, channel: Channel, handler: Arc<RecvHandler>) -> Self {
        Arc::make_mut(&mut self.0).recvs.insert(channel, handler);
        self
    }
}

impl fmt::Debug for HostChannels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostChannels")
            .field("sends", &self.0.sends.keys())
            .field("recvs", &self.0.recvs.keys())
            .finish()
    }
}
