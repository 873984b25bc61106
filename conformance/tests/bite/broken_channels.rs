//! A layer between a launch and its channels that has one defect.

use std::sync::{Arc, Mutex};

use pjrt_core::backend::HostLink;
use pjrt_core::{Channel, CopyToDeviceStream, ExecuteOptions, HostArray, HostChannels, Result, Shape};

use crate::defect::Defect::{self, *};

static ONE_LOCK: Mutex<()> = Mutex::new(());

fn zeros(shape: &Shape) -> Result<HostArray> {
    HostArray::from_bytes(shape.clone(), vec![0; shape.host_bytes()])
}

/// The catching cases launch on one device.
pub fn wrap(options: &ExecuteOptions, defect: Defect) -> Result<HostChannels> {
    let link = Arc::new(HostLink::new(&options.channels, 1)?);
    let mut channels = HostChannels::new();
    // The runtime cannot wake a callback that waits in this layer's link.
    let stopped = Arc::downgrade(&link);
    let stop_guard = Arc::new(options.on_stop(move |cause| {
        if let Some(link) = stopped.upgrade() {
            link.stop(&cause);
        }
    })?);
    match defect {
        LeakedChannels => std::mem::forget(link.clone()),
        MissingCallbackIsIgnored => {
            let pad = |stream: CopyToDeviceStream| zeros(stream.shape()).and_then(|zeros| stream.fill(zeros));
            channels = channels.on_send(1, |_| Ok(())).on_recv(2, pad);
        }
        _ => {}
    }
    for channel in link.send_channels(0) {
        let link = link.clone();
        channels = channels.on_send(channel, move |array| send(&link, defect, channel, array));
    }
    for channel in link.recv_channels(0) {
        let (link, ahead) = (link.clone(), Mutex::default());
        let stop_guard = stop_guard.clone();
        channels = channels.on_recv(channel, move |stream| {
            let _kept = &stop_guard;
            let array = recv(&link, defect, channel, stream.shape(), &ahead)?;
            stream.fill(array)
        });
    }
    Ok(channels)
}

fn send(link: &HostLink, defect: Defect, channel: Channel, array: HostArray) -> Result<()> {
    match defect {
        ChannelsMatchedByPosition => link.send(0, link.send_channels(0).next().unwrap_or(channel), array),
        RepeatedSend => link.send(0, channel, array.clone()).and_then(|()| link.send(0, channel, array)),
        SwallowedSendError => link.send(0, channel, array).or(Ok(())),
        _ => link.send(0, channel, array),
    }
}

fn recv(
    link: &HostLink,
    defect: Defect,
    channel: Channel,
    shape: &Shape,
    ahead: &Mutex<Option<HostArray>>,
) -> Result<HostArray> {
    let _locked = (defect == CallbacksUnderOneLock).then(|| ONE_LOCK.lock());
    let next = || link.recv(0, channel, shape);
    match defect {
        // The link has kept the error of the send.
        FailedReceiveGivesZeros | SwallowedSendError => next().or_else(|_| zeros(shape)),
        ReceiveLosesItsLastByte => next().and_then(|mut array| {
            array.make_mut()?.last_mut().into_iter().for_each(|byte| *byte = 0);
            Ok(array)
        }),
        StreamIsReadAhead => {
            let mut ahead = ahead.lock().expect("nothing here panics");
            let current = ahead.take().map_or_else(next, Ok);
            *ahead = Some(next()?);
            current
        }
        _ => next(),
    }
}
