//! A launch or copy, from being asked for until its event resolves.
//!
//! It *waits* until its inputs are far enough, *starts* on the backend, may be *sequenced* on a device stream, and
//! *finishes*. Each step that had to wait runs as a new job of the workers, so no chain of work deepens a stack, and
//! no backend's thread runs a user's code.

use std::sync::Arc;

use smallvec::SmallVec;

use super::allocation::Hold;
use super::{Runtime, workers};
use crate::backend::Fence;
use crate::event::Stage;
use crate::trace::{Label, Tracer};
use crate::{DevicePtr, Event, Promise, Result, guard};

pub type Events = SmallVec<[Event; 2]>;

/// Adds an event to a list of unfinished work, in amortised constant time and space.
pub fn remember(events: &mut Events, event: &Event) {
    if let Some(last) = events.last_mut().filter(|last| last.is_ready()) {
        return *last = event.clone();
    }
    if events.len() == events.capacity() {
        events.retain(|event| !event.is_ready());
        events.reserve(events.len());
    }
    events.push(event.clone());
}

/// Who starts work that need not wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    Caller,
    Worker,
}

/// What is particular to one kind of work.
pub trait Task: Send + Sized + 'static {
    /// Names it in the error that a panic becomes.
    const NAME: &'static str;

    /// What a trace shows of it.
    fn label(&self) -> Option<Label> {
        None
    }

    /// Does the work, or hands it to the backend behind [`Work::fences`]. No input has failed so far.
    fn start(&mut self, work: &mut Work) -> Result<Event>;

    /// Runs after the backend has finished, or instead of `start`, and before the event resolves.
    fn end(self, outcome: Result<()>) -> Result<()> {
        outcome
    }
}

/// Work that only waits: for its inputs, and for one event of the backend's.
pub struct Wait(pub Event);

impl Task for Wait {
    const NAME: &'static str = "a wait";

    fn start(&mut self, _: &mut Work) -> Result<Event> {
        Ok(self.0.clone())
    }
}

/// What all kinds of work have: the events that it follows, the memory that it keeps, and its own event.
pub struct Work {
    /// Their failure is this work's.
    inputs: Events,
    /// They only come first.
    earlier: Events,
    /// How far both must be for this work to start.
    stage: Stage,
    holds: SmallVec<[Hold; 4]>,
    promise: Promise,
    /// Mirrors `promise`, unless somebody fails it first.
    cancellable: Option<Promise>,
    runtime: Arc<Runtime>,
}

impl Work {
    /// Boxed, since it is passed from step to step.
    pub fn new(runtime: &Arc<Runtime>) -> Box<Self> {
        Box::new(Self {
            inputs: Events::new(),
            earlier: Events::new(),
            stage: Stage::Sequenced,
            holds: SmallVec::new(),
            promise: Promise::new(),
            cancellable: None,
            runtime: runtime.clone(),
        })
    }

    /// Work that cannot be ordered by fences, and so starts only when all that it follows has ended.
    pub fn on_host(runtime: &Arc<Runtime>) -> Box<Self> {
        let mut work = Self::new(runtime);
        work.wait_for_completion();
        work
    }

    /// Makes it start only when all that it follows has ended.
    pub fn wait_for_completion(&mut self) {
        self.stage = Stage::Complete;
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Resolves when the work has ended, and touches no memory any more.
    pub fn event(&self) -> &Event {
        self.promise.event()
    }

    /// A second event with the same outcome, which anybody may fail early. The work then stops waiting, and does
    /// not start.
    pub fn make_cancellable(&mut self) -> &Event {
        self.cancellable.insert(Promise::new()).event()
    }

    /// The event of what the work produces.
    pub fn result(&self) -> &Event {
        self.cancellable.as_ref().unwrap_or(&self.promise).event()
    }

    pub fn needs(&mut self, input: &Event) {
        if !input.has_succeeded() && !self.inputs.last().is_some_and(|last| last.is(input)) {
            self.inputs.push(input.clone());
        }
    }

    pub fn follows(&mut self, earlier: impl IntoIterator<Item = Event>) {
        self.earlier.extend(earlier.into_iter().filter(|event| !event.is_ready()));
    }

    pub fn keep(&mut self, hold: Hold) -> DevicePtr {
        let address = hold.address();
        self.holds.push(hold);
        address
    }

    /// Keeps memory that may have been allocated while a device was still using it.
    pub fn keep_to_write(&mut self, hold: Hold) -> DevicePtr {
        self.follows(hold.work_on_device());
        self.keep(hold)
    }

    /// What the backend must order this work behind.
    pub fn fences(&self) -> Result<Vec<Fence>> {
        let fences = self.predecessors().filter_map(Event::fence).collect();
        // An input that has just been cancelled has lost its fence, though its device is still writing.
        self.check_inputs().map(|()| fences)
    }

    fn predecessors(&self) -> impl Iterator<Item = &Event> {
        self.inputs.iter().chain(&self.earlier)
    }

    fn check_inputs(&self) -> Result<()> {
        let cancellation = self.cancellable.iter().map(Promise::event);
        cancellation.chain(&self.inputs).filter_map(Event::outcome).collect()
    }

    /// Whether [`submit`](Self::submit) will start it before it returns.
    pub fn starts_at_once(&self, thread: Thread) -> bool {
        thread == Thread::Caller && self.predecessors().all(|event| event.has_reached(self.stage))
    }

    pub fn submit(self: Box<Self>, task: impl Task, thread: Thread) {
        if self.starts_at_once(thread) {
            return self.start(task);
        }
        let events = self.predecessors().cloned().collect();
        let stage = self.stage;
        let cancellation = self.cancellable.as_ref().map(|promise| promise.event().clone());
        self.runtime.clone().workers.run_after(events, stage, cancellation, Box::new(move || self.start(task)));
    }

    /// As [`submit`](Self::submit), once `gate` has succeeded. If it fails, so does the work, without further waiting.
    pub fn submit_after(self: Box<Self>, gate: Event, task: impl Task) {
        self.resume_after(smallvec::smallvec![gate.clone()], Stage::Complete, move |mut work| match gate.wait() {
            Ok(()) => work.submit(task, Thread::Caller),
            Err(error) => {
                work.inputs.clear();
                work.finish(task, Err(error));
            }
        });
    }

    fn resume_after(self: Box<Self>, events: Events, stage: Stage, step: impl FnOnce(Box<Self>) + Send + 'static) {
        self.runtime.clone().workers.run_after(events, stage, None, Box::new(move || step(self)));
    }

    fn start(mut self: Box<Self>, mut task: impl Task) {
        if let Some(Err(cause)) = self.cancellable.as_ref().and_then(|promise| promise.event().outcome()) {
            // It has touched no memory, and nothing starts behind its failed results, so it need wait for nothing.
            return self.finish(task, Err(cause));
        }
        let started = match self.runtime.tracer() {
            None => self.hand_over(&mut task),
            Some(tracer) => self.hand_over_traced(&mut task, tracer),
        };
        if started.has_reached(Stage::Sequenced) {
            return self.sequence(task, started);
        }
        self.resume_after(smallvec::smallvec![started.clone()], Stage::Sequenced, |work| work.sequence(task, started));
    }

    fn hand_over<T: Task>(&mut self, task: &mut T) -> Event {
        self.check_inputs().and_then(|()| guard::catch(T::NAME, || task.start(self))).unwrap_or_else(Event::failed)
    }

    #[cold]
    fn hand_over_traced(&mut self, task: &mut impl Task, tracer: Tracer) -> Event {
        let Some(label) = task.label().map(Arc::new) else { return self.hand_over(task) };
        let started = tracer.span(&label, || self.hand_over(task));
        if !started.is_ready() {
            tracer.add_until(label, &started);
        }
        started
    }

    fn sequence(mut self: Box<Self>, task: impl Task, started: Event) {
        if let Some(fence) = started.fence() {
            self.holds.iter_mut().for_each(|hold| hold.retire(&started));
            self.cancellable.iter().chain([&self.promise]).for_each(|promise| promise.sequence(fence.clone()));
        }
        // An input that was only sequenced may yet fail, and then this work has computed nothing of value.
        if started.is_ready() && self.inputs.iter().all(Event::is_ready) {
            return self.finish(task, started.wait());
        }
        let events = self.inputs.iter().chain([&started]).cloned().collect();
        self.resume_after(events, Stage::Complete, move |work| work.finish(task, started.wait()));
    }

    fn finish<T: Task>(mut self: Box<Self>, task: T, outcome: Result<()>) {
        let outcome = self.check_inputs().and(outcome);
        let outcome = guard::catch(T::NAME, || task.end(outcome));
        // Whoever sees the event finds our memory free. A foreign owner, when told, finds the event resolved.
        self.holds.retain(|hold| hold.is_foreign());
        workers::wind_up();
        let mirrored = self.cancellable.as_ref().and_then(|promise| promise.event().settle(outcome.clone()));
        // A cancellation that came at the last moment counts for both events.
        let announcement = self.event().settle(self.result().outcome().unwrap_or(outcome));
        self.holds.clear();
        drop((mirrored, announcement));
    }
}
