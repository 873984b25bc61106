//! The ops between a device and the host.

use pjrt_core::Channel;

use super::Attributes;

/// A `send` or `recv` with `is_host_transfer`, or on [`Channel::Feed`] an `outfeed` or `infeed`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HostTransfer {
    /// Whether the arrays go to the host, and do not come from it.
    pub is_send: bool,
    /// What the host knows it by.
    pub channel: Channel,
    /// Its attributes of other dialects, such as `mhlo.sharding`.
    pub attributes: Attributes,
}

impl HostTransfer {
    pub(crate) fn name(&self) -> &'static str {
        match (self.is_send, self.channel == Channel::Feed) {
            (true, true) => "stablehlo.outfeed",
            (true, false) => "stablehlo.send",
            (false, true) => "stablehlo.infeed",
            (false, false) => "stablehlo.recv",
        }
    }
}

/// The `type` of a `channel_handle`.
pub(crate) mod channel_type {
    /// What a collective other than `send` and `recv` has, for which it means nothing.
    pub const NONE: i64 = 0;
    pub const DEVICE_TO_DEVICE: i64 = 1;
    pub const DEVICE_TO_HOST: i64 = 2;
    pub const HOST_TO_DEVICE: i64 = 3;
}
