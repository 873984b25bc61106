//! A launch that the state machine can stop.

use std::time::{Duration, Instant};

use pjrt_core::{CancelHandle, Client, Device, Event, ExecuteOptions, Outputs, Result};

use super::scenario::Stopper;
use crate::kit::poison;

enum Trigger {
    Id(Device, u64),
    Handle(CancelHandle),
    Deadline,
}

pub struct Stoppable {
    trigger: Trigger,
    /// One for each device. The contract has them all resolve after a stop, whatever the launch was waiting for.
    pub done: Vec<Event>,
}

impl Stoppable {
    /// Adds the stopper to the options of a launch that uses `device`.
    pub fn new(stopper: Stopper, options: &mut ExecuteOptions, device: &Device, id: u64) -> Self {
        let trigger = match stopper {
            Stopper::Id => Trigger::Id(device.clone(), *options.launch_id.insert(id)),
            Stopper::Handle => Trigger::Handle(options.cancel.insert(CancelHandle::new()).clone()),
            Stopper::Deadline(micros) => {
                options.deadline = Some(Instant::now() + Duration::from_micros(micros.into()));
                Trigger::Deadline
            }
        };
        Self { trigger, done: Vec::new() }
    }

    /// Another runtime's launch that is poisoned by id may go on waiting, so only the other means are held to an end.
    pub fn launched(mut self, outputs: &[Outputs]) -> Self {
        if !matches!(self.trigger, Trigger::Id(..)) {
            self.done = outputs.iter().map(|own| own.done.clone()).collect();
        }
        self
    }

    /// `None` if that needs the client, which has been dropped.
    pub fn stop(&self, client: Option<&dyn Client>) -> Option<Result<()>> {
        match &self.trigger {
            Trigger::Id(device, id) => return Some(client?.poison_launch(device, *id, poison("cancelling")).map(drop)),
            Trigger::Handle(handle) => handle.cancel_with(poison("cancelling")),
            Trigger::Deadline => {}
        }
        Some(Ok(()))
    }
}
