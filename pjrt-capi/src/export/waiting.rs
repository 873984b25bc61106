//! Makes `Execute` wait for a launch that has callbacks and return its error, as JAX expects of a CPU.
//!
//! jaxlib's fast dispatch neither waits nor returns to Python, so only the plugin can do this without slowing every
//! call down. It waits in short slices, between which the framework handles its signals.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use pjrt_core::{Client, Device, Error, Outputs, Result};

use super::relay::{self, Inbox};

const SLICE: Duration = Duration::from_millis(20);
/// How long an interrupted call gives its launch to stop, so that no callback runs while the process exits.
const STOP_PATIENCE: Duration = Duration::from_millis(200);

/// The framework's side of a wait. If a method gives true, the framework will raise an error of its own as soon as
/// `Execute` has returned. That call then succeeds, with failed results.
pub trait Interrupts: Send + Sync {
    /// Handles the signals that have come, and tells whether one of them ends this thread's call.
    fn ends_call(&self) -> bool;

    /// Tells whether a callback has failed because it got such a signal itself.
    fn ended_callback(&self, error: &Error) -> bool;
}

static INTERRUPTS: OnceLock<&'static dyn Interrupts> = OnceLock::new();

/// Turns the wait on for all clients of this library.
pub fn wait_for_callbacks(interrupts: &'static dyn Interrupts) {
    INTERRUPTS.get_or_init(|| interrupts);
}

/// Takes the callbacks of a launch that this thread will wait for. Those of several devices may wait for each other,
/// so each stays on its device's thread.
pub(super) fn inbox(devices: usize) -> Option<Inbox> {
    (INTERRUPTS.get().is_some() && devices == 1).then(Inbox::new)
}

/// `device` is any that the launch uses.
pub(super) fn wait(
    client: &dyn Client,
    device: Option<&Device>,
    launch_id: Option<u64>,
    launched: &[Outputs],
    inbox: Option<Inbox>,
) -> Result<()> {
    let Some(interrupts) = INTERRUPTS.get() else { return Ok(()) };
    let has_ended = match inbox {
        Some(inbox) => inbox.serve(&launched[0].done, SLICE, || interrupts.ends_call()),
        None => wait_for_all(launched, *interrupts),
    };
    if !has_ended {
        stop(client, device, launch_id, launched);
        return Ok(());
    }
    match launched.iter().try_for_each(|own| own.done.wait()) {
        Err(error) if !interrupts.ended_callback(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Gives false if it is interrupted.
fn wait_for_all(launched: &[Outputs], interrupts: &dyn Interrupts) -> bool {
    for own in launched {
        while own.done.wait_timeout(SLICE).is_none() {
            if interrupts.ends_call() {
                return false;
            }
        }
    }
    true
}

fn stop(client: &dyn Client, device: Option<&Device>, launch_id: Option<u64>, launched: &[Outputs]) {
    if let (Some(device), Some(launch_id)) = (device, launch_id) {
        // A client that cannot stop a launch lets it run on.
        let _ = client.poison_launch(device, launch_id, relay::interrupted());
    }
    let deadline = Instant::now() + STOP_PATIENCE;
    for own in launched {
        own.done.wait_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}
