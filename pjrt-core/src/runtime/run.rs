//! A launch on one device, from its start on the backend to its end.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::backlog::Queued;
use super::executable::Compiled;
use super::pool::Reuse;
use super::trial::{self, Trial};
use super::work::{Task, Thread, Work};
use super::{Runtime, workers};
use crate::backend::stop::Stop;
use crate::backend::{Launch, RunTime};
use crate::trace::Label;
use crate::{Error, Event, Result, StopGuard, guard};

/// Nobody should wait for the end of a launch with a longer estimate, such as a counted loop of 10¹² iterations.
const AS_GOOD_AS_ENDLESS: Duration = Duration::from_secs(60);

pub struct Run {
    pub launch: Launch,
    pub queued: Option<Queued>,
    /// Shared by the devices of the launch.
    pub stop_guard: Option<Arc<StopGuard>>,
    /// The memory space of the arena, until that is allocated.
    arena_to_take: Option<usize>,
    has_started: bool,
    trial: Trial,
    compiled: Arc<Compiled>,
}

impl Run {
    pub fn new(launch: Launch, arena_memory: usize, compiled: &Arc<Compiled>) -> Self {
        Self {
            launch,
            queued: None,
            stop_guard: None,
            arena_to_take: Some(arena_memory),
            has_started: false,
            trial: Trial::NotMade,
            compiled: compiled.clone(),
        }
    }

    pub fn take_arena(&mut self, work: &mut Work) -> Result<()> {
        if let (Some(memory), bytes @ 1..) = (self.arena_to_take.take(), self.compiled.info.temporary_bytes) {
            let arena = work.runtime().allocate(memory, bytes, Reuse::BehindFences)?;
            self.launch.arena = work.keep_to_write(arena);
        }
        Ok(())
    }

    /// Makes a [trial](trial) of a restartable launch, if it could start now. Tells whether that has written the results.
    pub fn try_here(&mut self, work: &mut Work) -> bool {
        // A trial would be missing from a profile, or count twice there.
        if self.launch.recorder.is_some() || !work.starts_at_once(Thread::Caller) {
            return false;
        }
        if let Err(error) = self.take_arena(work) {
            work.needs(&Event::failed(error));
        }
        if !work.fences().is_ok_and(|fences| fences.is_empty()) {
            return false;
        }
        let started_at = Instant::now();
        // SAFETY: the work keeps every address, and all that it follows has succeeded.
        self.trial = unsafe { trial::make(&self.compiled, &mut self.launch, &work.runtime().watchdog) };
        match self.trial {
            Trial::Succeeded => self.compiled.record_time(started_at.elapsed()),
            Trial::Failed => self.compiled.trial_pause.note_waste(),
            Trial::Stopped | Trial::NotMade => {}
        }
        self.trial == Trial::Succeeded
    }

    fn hand_over(&mut self, work: &mut Work) -> Result<Event> {
        if self.trial == Trial::Succeeded {
            return Ok(Event::done());
        }
        self.take_arena(work)?;
        self.launch.after = work.fences()?;
        let Self { launch, compiled, .. } = self;
        // SAFETY: the work keeps every address. It follows the producer of each argument, and every other user of
        // what it writes; and the results' handles wait for its event.
        let run = || unsafe { compiled.program.launch(launch) };
        // A device that waits for a peer which is in a user's code must not keep that code from getting a worker.
        let waits_for_user_code =
            compiled.info.communicates && (launch.effects.link.is_some() || launch.effects.functions.is_some());
        if compiled.info.may_block || waits_for_user_code {
            return workers::blocking(run);
        }
        let started_at = Instant::now();
        let is_open_ended = compiled.info.run_time == RunTime::Unknown || compiled.estimated_time > AS_GOOD_AS_ENDLESS;
        let started = if is_open_ended { workers::open_ended(run) } else { run() }?;
        // A launch that ended early says nothing about the next one's length.
        if launch.check_stop().is_ok() {
            compiled.record_time(started_at.elapsed());
        }
        if self.trial == Trial::Stopped && started_at.elapsed() > work.runtime().inline_limit {
            compiled.trial_pause.note_waste();
        }
        Ok(started)
    }
}

impl Task for Run {
    const NAME: &'static str = "a launch";

    fn label(&self) -> Option<Label> {
        Some(Label::new("launch", &self.compiled.info.name).with_count("device", self.launch.device as u64))
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        let _queued = self.queued.take();
        self.has_started = true;
        let Some(member) = self.launch.member.clone() else { return self.hand_over(work) };
        // The team's outcome counts as an input: this device does not start after it has failed, nor end before it.
        work.needs(member.outcome());
        let started = guard::catch(Self::NAME, || self.hand_over(work)).unwrap_or_else(Event::failed);
        member.finish_with(&started);
        Ok(started)
    }

    fn end(self, outcome: Result<()>) -> Result<()> {
        let Err(cause) = &outcome else { return outcome };
        let Launch { stop, member, effects, runtime, .. } = &self.launch;
        // A poisoned argument concerns its own device alone, unless the devices are a team.
        if let Some(stop) = stop
            && stop.devices().len() > 1
            && (self.has_started || member.is_some())
        {
            request_stop(runtime, stop, cause.clone());
        }
        if let Some((link, _)) = &effects.link {
            link.stop(cause);
        }
        outcome
    }
}

/// Stops a launch without blocking. The users' callbacks of its results, which may block, are left to the workers.
pub fn request_stop(runtime: &Weak<Runtime>, stop: &Stop, cause: Error) {
    let Some(runtime) = runtime.upgrade() else { return };
    for announcement in stop.request(cause) {
        if announcement.has_audience() {
            runtime.workers.run(Box::new(move || drop(announcement)));
        }
    }
}
