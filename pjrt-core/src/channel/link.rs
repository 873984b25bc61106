//! The channels of one launch, as its devices use them.

use std::fmt;

use super::expected::Expected;
use super::wait::Waiter;
use super::{Channel, HostChannels};
use crate::runtime::workers;
use crate::{Error, HostArray, Result, Shape, guard};

/// The [`HostChannels`] of one launch, for whoever implements [`LoadedExecutable`](crate::LoadedExecutable) by hand.
/// A [`Backend`](crate::backend::Backend) uses [`Launch::send`](crate::backend::Launch::send) instead.
///
/// A device is named by the position of its argument list. The first transfer to fail [stops](Self::stop) the rest.
pub struct HostLink {
    /// One per device.
    channels: Vec<HostChannels>,
    waiter: Waiter,
}

impl HostLink {
    /// Takes [`ExecuteOptions::channels`](crate::ExecuteOptions::channels), for a launch on so many devices.
    pub fn new(channels: &[HostChannels], devices: usize) -> Result<Self> {
        let channels = match channels {
            [] => vec![HostChannels::new(); devices],
            [shared] => vec![shared.clone(); devices],
            each if each.len() == devices => each.to_vec(),
            other => {
                let count = other.len();
                return Err(Error::invalid_argument(format!("got host channels for {count} devices, not {devices}")));
            }
        };
        for (rendezvous, name) in channels.iter().flat_map(HostChannels::rendezvous_names) {
            rendezvous.join(name);
        }
        Ok(Self { channels, waiter: Waiter::new() })
    }

    /// The channels that a device may send on.
    pub fn send_channels(&self, device: usize) -> impl Iterator<Item = Channel> {
        self.channels.get(device).into_iter().flat_map(|channels| channels.0.sends.keys().copied())
    }

    /// The channels that a device may receive on.
    pub fn recv_channels(&self, device: usize) -> impl Iterator<Item = Channel> {
        self.channels.get(device).into_iter().flat_map(|channels| channels.0.recvs.keys().copied())
    }

    /// Rejects a launch that lacks one of these channels on one of its devices.
    pub(crate) fn check(&self, sends: &[Channel], recvs: &[Channel]) -> Result<()> {
        for (device, HostChannels(handlers)) in self.channels.iter().enumerate() {
            let send = sends.iter().find(|channel| !handlers.sends.contains_key(channel));
            let recv = recvs.iter().find(|channel| !handlers.recvs.contains_key(channel));
            if let Some(missing) = send.map(|send| send.describe_send()).or(recv.map(|recv| recv.describe_recv())) {
                let place =
                    if self.channels.len() > 1 { format!(" for argument list {device}") } else { String::new() };
                return Err(Error::invalid_argument(format!("no callback serves the program's {missing}{place}")));
            }
        }
        Ok(())
    }

    /// Gives the host an array, and blocks until it is taken.
    pub fn send(&self, device: usize, channel: Channel, array: HostArray) -> Result<()> {
        let handler = self.channels.get(device).and_then(|channels| channels.0.sends.get(&channel));
        self.serve(|| channel.describe_send(), handler.map(|handler| || handler(array, &self.waiter)))
    }

    /// Blocks until the host gives an array of `shape`.
    pub fn recv(&self, device: usize, channel: Channel, shape: &Shape) -> Result<HostArray> {
        self.receive(device, channel, &Expected::array(shape))
    }

    /// As [`recv`](Self::recv), where only the size is known. It takes any array of that size, as a row of `ui8`.
    pub fn recv_bytes(&self, device: usize, channel: Channel, bytes: usize) -> Result<HostArray> {
        self.receive(device, channel, &Expected::bytes(bytes)?)
    }

    fn receive(&self, device: usize, channel: Channel, expected: &Expected) -> Result<HostArray> {
        let handler = self.channels.get(device).and_then(|channels| channels.0.recvs.get(&channel));
        self.serve(
            || channel.describe_recv(),
            handler.map(|handler| || expected.accept(handler(expected, &self.waiter)?)),
        )
    }

    fn serve<T>(&self, name: impl FnOnce() -> String, handler: Option<impl FnOnce() -> Result<T>>) -> Result<T> {
        self.waiter.check()?;
        let handler = handler.ok_or_else(|| Error::invalid_argument("no callback serves it"));
        handler.and_then(|handler| workers::blocking(|| guard::catch("its callback", handler))).or_else(|error| {
            // Behind the C API, the link on the other side has said it already.
            let name = name();
            self.stop(&if error.message().starts_with(&name) { error.clone() } else { error.clone().context(name) });
            self.waiter.check().and(Err(error))
        })
    }

    /// Says that the launch has failed. Its transfers fail with the first such cause, those that are waiting too, and
    /// each rendezvous that it uses is cancelled.
    pub fn stop(&self, cause: &Error) {
        if self.waiter.stop(cause) {
            for channels in &self.channels {
                channels.cancel_rendezvous(cause);
            }
        }
    }
}

impl Drop for HostLink {
    fn drop(&mut self) {
        for (rendezvous, name) in self.channels.iter().flat_map(HostChannels::rendezvous_names) {
            rendezvous.leave(name);
        }
        guard::user_code(|| self.channels.clear());
    }
}

impl fmt::Debug for HostLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostLink").field(&self.channels).finish()
    }
}
