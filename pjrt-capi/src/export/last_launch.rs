//! Each thread's last launch that has callbacks, for the JAX package.
//!
//! A JAX call of such a program must wait for it, but jaxlib's own wait cannot be interrupted. So the package waits
//! here in short slices, between which Python handles its signals, and stops the launch on Ctrl-C.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use pjrt_core::{Client, Device, Error, ErrorCode, Event, Outputs};

struct LastLaunch {
    client: Weak<dyn Client>,
    device: Device,
    launch_id: Option<u64>,
    done: Vec<Event>,
}

thread_local! {
    /// `None` if it has ended.
    static LAST: RefCell<Option<LastLaunch>> = const { RefCell::new(None) };
}

/// `device` is any that the launch uses.
pub(super) fn remember(client: &Arc<dyn Client>, device: Option<&Device>, launch_id: Option<u64>, outputs: &[Outputs]) {
    let done: Vec<_> = outputs.iter().filter(|own| !own.done.is_ready()).map(|own| own.done.clone()).collect();
    let unfinished = device.filter(|_| !done.is_empty());
    let last =
        unfinished.map(|device| LastLaunch { client: Arc::downgrade(client), device: device.clone(), launch_id, done });
    let _ = LAST.try_with(|slot| slot.replace(last));
}

/// Waits for the launch to end, and tells whether it has.
pub fn wait(timeout: Duration) -> bool {
    let start = Instant::now();
    let has_ended = |done: &Event| done.wait_timeout(timeout.saturating_sub(start.elapsed())).is_some();
    let Some(last) = LAST.take() else { return true };
    if last.done.iter().all(has_ended) {
        return true;
    }
    LAST.set(Some(last));
    false
}

/// Has the launch stop, without waiting for that.
pub fn stop() {
    let named = LAST.with_borrow(|last| {
        let last = last.as_ref()?;
        Some((last.client.upgrade()?, last.device.clone(), last.launch_id?))
    });
    if let Some((client, device, launch_id)) = named {
        // A client that cannot stop a launch lets it run on.
        let _ = client.poison_launch(&device, launch_id, Error::new(ErrorCode::Cancelled, "the call was interrupted"));
    }
}
