//! Programs that talk to the host, and hosts for them.

use std::sync::{Arc, Mutex, mpsc};

use pjrt_core::{CopyToDeviceStream, ExecuteOptions, HostArray, HostChannels, Result};

use super::programs::{INTO_FIRST, KEPT, TOKEN, module};
use super::{Calls, LEN, integers, lock, vector};
use crate::{Stop, Verdict, settings};

/// The channel that most programs send on.
pub const OUT: u64 = 1;
/// The channel that most programs receive on.
pub const IN: u64 = 2;

fn handle(channel: u64, kind: u8) -> String {
    format!(
        "{{channel_handle = #stablehlo.channel_handle<handle = {channel}, type = {kind}>, is_host_transfer = true}}"
    )
}

/// The right-hand side of an op that sends `value`, of type `of`, and gives a token.
pub fn send_op(channel: u64, value: &str, of: &str, token: &str) -> String {
    format!("\"stablehlo.send\"({value}, {token}) {} : ({of}, {TOKEN}) -> {TOKEN}", handle(channel, 2))
}

/// The right-hand side of an op that gives a vector and a token.
pub fn recv_op(channel: u64, token: &str) -> String {
    format!("\"stablehlo.recv\"({token}) {} : ({TOKEN}) -> (VECTOR, {TOKEN})", handle(channel, 3))
}

/// As [`module`], where `body` also has the token `%start`.
pub fn with_token(name: &str, attributes: &[&str], body: &[String], results: &[&str]) -> String {
    module(
        name,
        attributes,
        &format!("%start = stablehlo.create_token : {TOKEN}\n    {}", body.join("\n    ")),
        results,
    )
}

/// Sends `a`, and writes what it then receives plus `b` over `a`.
pub fn exchange() -> String {
    let body = [
        format!("%sent = {}", send_op(OUT, "%a0", "VECTOR", "%start")),
        format!("%got:2 = {}", recv_op(IN, "%sent")),
        "%sum = stablehlo.add %got#0, %a1 : VECTOR".to_owned(),
    ];
    with_token("exchange", &[INTO_FIRST, KEPT], &body, &["%sum"])
}

/// Runs `body` for `%i` below `trips`, on a vector `%x` that starts as `a` and a token `%t`. It gives `%y` and `%u`.
/// `in_condition` may use them too.
pub fn looping(name: &str, trips: usize, in_condition: &str, body: &[String]) -> String {
    let (types, body) = (format!("tensor<i32>, VECTOR, {TOKEN}"), body.join("\n      "));
    let text = format!(
        "%zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %trips = stablehlo.constant dense<{trips}> : tensor<i32>
    %last:3 = stablehlo.while(%i = %zero, %x = %a0, %t = %start) : {types}
    cond {{
      {in_condition}
      %goes_on = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %goes_on : tensor<i1>
    }} do {{
      {body}
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next, %y, %u : {types}
    }}"
    );
    with_token(name, &[KEPT], &[text], &["%last#1"])
}

/// So many times: receives a vector, adds it to `a`, and sends the sum so far.
pub fn running_total(trips: usize) -> String {
    let body = [
        format!("%got:2 = {}", recv_op(IN, "%t")),
        "%y = stablehlo.add %x, %got#0 : VECTOR".to_owned(),
        format!("%u = {}", send_op(OUT, "%y", "VECTOR", "%got#1")),
    ];
    looping("running_total", trips, "", &body)
}

pub fn array_of(values: Vec<i32>) -> HostArray {
    HostArray::new(values, [LEN]).expect("a vector has its length")
}

pub fn served_by(channels: HostChannels) -> ExecuteOptions {
    ExecuteOptions::default().with_channels(channels)
}

/// Takes any send on [`OUT`], and answers on [`IN`] with `callback`.
pub fn answering(callback: impl Fn(CopyToDeviceStream) -> Result<()> + Send + Sync + 'static) -> HostChannels {
    HostChannels::new().on_send(OUT, |_| Ok(())).on_recv(IN, callback)
}

/// Answers on [`IN`] with `callback`, which gets the last array that was sent on [`OUT`].
pub fn replying(
    callback: impl Fn(HostArray, CopyToDeviceStream) -> Result<()> + Send + Sync + 'static,
) -> HostChannels {
    let last = Arc::<Mutex<Vec<u8>>>::default();
    let kept = last.clone();
    let keep = move |array: HostArray| {
        *lock(&kept) = array.as_bytes().to_vec();
        Ok(())
    };
    HostChannels::new().on_send(OUT, keep).on_recv(IN, move |stream| {
        let bytes = std::mem::take(&mut *lock(&last));
        callback(HostArray::from_bytes(vector(), bytes)?, stream)
    })
}

/// Gives a program back what it sends.
pub fn echo() -> HostChannels {
    replying(|array, stream| stream.fill(array))
}

/// The streams that launches are waiting for.
pub struct Parked(mpsc::Receiver<CopyToDeviceStream>);

impl Parked {
    /// With channels that leave each receive to the case.
    pub fn new() -> (Self, HostChannels) {
        let (sender, receiver) = mpsc::channel();
        let park = move |stream| {
            let _ = sender.send(stream);
            Ok(())
        };
        (Self(receiver), answering(park))
    }

    #[track_caller]
    pub fn next(&self) -> Verdict<CopyToDeviceStream> {
        self.0.recv_timeout(settings::patience()).or(Err(Stop::failed("the receive callback did not happen")))
    }
}

/// A channel, and the integers that it carried.
type Entry = (u64, Vec<i32>);

/// Each transfer so far.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Entry>>>);

impl Log {
    /// Also serves sends on `channel`.
    pub fn taking(&self, channels: HostChannels, channel: u64) -> HostChannels {
        let log = self.clone();
        channels.on_send(channel, move |array| {
            lock(&log.0).push((channel, integers(array.as_bytes())));
            Ok(())
        })
    }

    /// Also serves receives on `channel`, with what `answer` makes of the number of transfers so far.
    pub fn giving(
        &self,
        channels: HostChannels,
        channel: u64,
        answer: impl Fn(i32) -> Vec<i32> + Send + Sync + 'static,
    ) -> HostChannels {
        let log = self.clone();
        channels.on_recv(channel, move |stream| {
            let values = answer(log.entries().len() as i32);
            lock(&log.0).push((channel, values.clone()));
            stream.fill(array_of(values))
        })
    }

    pub fn entries(&self) -> Vec<Entry> {
        lock(&self.0).clone()
    }
}

/// The same channels, which record a call when the last clone is dropped.
pub fn watched(channels: HostChannels, dropped: &Calls) -> HostChannels {
    struct Witness(Calls);

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.record();
        }
    }
    const UNUSED: u64 = 999;
    let witness = Witness(dropped.clone());
    channels.on_send(UNUSED, move |_| {
        let _held = &witness;
        Ok(())
    })
}
