//! A call of `execute`: check, allocate, take the arguments, and only then start.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::allocation::Hold;
use super::arguments::{Aftermath, Arguments};
use super::backlog::Queued;
use super::buffer::RuntimeBuffer;
use super::executable::{Compiled, RuntimeExecutable};
use super::placement::Seat;
use super::pool::Reuse;
use super::slot::Contents;
use super::team::Member;
use super::work::{Events, Task, Thread, Work};
use super::{effects, workers};
use crate::backend::effects::Effects;
use crate::backend::{KernelRecorder, Launch};
use crate::trace::Label;
use crate::{Buffer, DevicePtr, Event, ExecuteOptions, ExecutionMode, Outputs, Result, guard};

pub fn execute<'a>(
    executable: &'a RuntimeExecutable,
    seats: &'a [Seat],
    lists: &[&[&'a dyn Buffer]],
    options: &ExecuteOptions,
) -> Result<Vec<Outputs>> {
    let RuntimeExecutable { runtime, compiled, .. } = executable;
    let mut arguments = Arguments::check(executable, seats, lists, options)?;
    let mut prepared = SmallVec::<[Prepared; 1]>::new();
    // Each unfinished launch has a reference.
    let is_behind_others = Arc::strong_count(compiled) > 1;
    let link = effects::link(&compiled.info, options, seats.len())?;
    for (position, seat) in seats.iter().enumerate() {
        let effects =
            Effects { link: link.clone().map(|link| (link, position)), functions: executable.functions.clone() };
        prepared.push(Prepared::allocate(executable, seat, effects, is_behind_others)?);
    }
    let has_channels = link.map(drop).is_some();

    let mut aftermath = Aftermath::default();
    let mut transaction = arguments.reserve()?;
    let count = compiled.info.parameters.len();
    for (list, Prepared { work, results, run, .. }) in prepared.iter_mut().enumerate() {
        let commit = |position| arguments.commit(&mut transaction, position, work, results, &mut aftermath);
        run.launch.arguments = (list * count..(list + 1) * count).map(commit).collect();
    }
    drop(transaction);

    let reaches_out = has_channels || !compiled.info.custom_calls.is_empty();
    if compiled.info.communicates || reaches_out && seats.len() > 1 {
        for (own, member) in prepared.iter_mut().zip(Member::team(seats)) {
            // An input that is only sequenced could fail after the team had succeeded.
            own.work.wait_for_completion();
            own.run.launch.member = Some(member);
        }
    }

    let thread_for = |automatic| match options.mode {
        ExecutionMode::Automatic => automatic,
        ExecutionMode::Synchronous => Thread::Caller,
        ExecutionMode::Asynchronous => Thread::Worker,
    };
    for (work, copy, bytes) in aftermath.copies {
        work.submit(copy, thread_for(runtime.thread_for_copy(bytes)));
    }
    let thread = match compiled.info.may_block || compiled.info.communicates {
        true => Thread::Worker,
        false if has_channels && seats.len() > 1 => Thread::Worker,
        false if has_channels => thread_for(runtime.thread_for_transfers),
        false => thread_for(runtime.thread_for(compiled.expected_time())),
    };
    let mut is_queued = false;
    let mut outputs = Vec::with_capacity(seats.len());
    for mut prepared in prepared {
        if !prepared.work.starts_at_once(thread) {
            let stats = &compiled.memory_stats;
            prepared.run.queued = Some(runtime.backlog.enter(stats.output_bytes - stats.alias_bytes));
            is_queued = true;
        }
        outputs.push(prepared.submit(executable, options, thread));
    }
    drop(aftermath.given_up);
    if is_queued {
        runtime.backlog.keep_pace(&runtime.workers, seats.len());
    }
    Ok(outputs)
}

/// The launch on one device, with its memory. Dropping it undoes everything.
struct Prepared<'a> {
    seat: &'a Seat,
    results: SmallVec<[Hold; 2]>,
    run: Run,
    work: Box<Work>,
}

impl<'a> Prepared<'a> {
    fn allocate(
        executable: &RuntimeExecutable,
        seat: &'a Seat,
        effects: Effects,
        is_behind_others: bool,
    ) -> Result<Self> {
        let RuntimeExecutable { runtime, compiled, .. } = executable;
        let mut work = Work::new(runtime);
        let mut results = SmallVec::with_capacity(compiled.info.results.len());
        for ((shape, &memory), &is_aliased) in
            compiled.info.results.iter().zip(&seat.result_memories).zip(&compiled.is_aliased)
        {
            let bytes = if is_aliased { 0 } else { shape.device_bytes() };
            let hold = runtime.allocate(memory, bytes, Reuse::BehindFences)?;
            if !hold.is_nothing() {
                work.keep_to_write(hold.clone());
            }
            results.push(hold);
        }
        if effects.link.is_some() {
            // An input that is only sequenced may yet fail, and the host must not see what is computed from it.
            work.wait_for_completion();
        }
        let launch = Launch {
            device: seat.device,
            replica: seat.replica,
            partition: seat.partition,
            arguments: Vec::new(),
            results: Vec::new(),
            arena: DevicePtr::EMPTY,
            recorder: None,
            after: Vec::new(),
            effects,
            member: None,
            stop: None,
            runtime: Arc::downgrade(runtime),
        };
        // The first of several launches shows that an arena fits while that still costs no donation. The others take
        // theirs when they start, which is as a rule the same one.
        let mut run = Run { launch, arena_to_take: Some(seat.arena_memory), queued: None, compiled: compiled.clone() };
        if !is_behind_others {
            run.take_arena(&mut work)?;
        }
        Ok(Self { seat, results, run, work })
    }

    fn submit(self, executable: &RuntimeExecutable, options: &ExecuteOptions, thread: Thread) -> Outputs {
        let RuntimeExecutable { runtime, compiled, .. } = executable;
        let Self { seat, results, mut run, mut work } = self;
        let mut users = Events::new();
        if let Some(launch_id) = options.launch_id {
            runtime.backlog.name(seat.device, launch_id, work.make_cancellable());
            // Poisoned results are ready while the launch may still be writing them.
            users.push(work.event().clone());
        }
        let mut done = work.result().clone();
        run.launch.member.iter().for_each(|member| member.fail_with(&done));
        // The host may free what its callbacks use once the launch is done, so poison must not make it so too soon.
        let ended = run.launch.effects.link.as_ref().filter(|_| options.launch_id.is_some()).map(|(link, _)| {
            effects::stop_on_failure(link, &done);
            work.event().clone()
        });
        run.launch.results = results.iter().map(Hold::address).collect();
        run.launch.recorder = KernelRecorder::new(&compiled.kernels, options.profile.as_ref(), runtime.trace.as_ref());
        work.submit(run, thread);
        if done.has_succeeded() {
            (done, users) = (Event::done(), Events::new());
        }
        let buffer = |((hold, shape), &memory)| {
            RuntimeBuffer::boxed(runtime, shape, memory, Contents { hold, users: users.clone() }, done.clone())
        };
        let buffers = results.into_iter().zip(&compiled.info.results).zip(&seat.result_memories).map(buffer).collect();
        Outputs::new(buffers, ended.unwrap_or(done))
    }
}

struct Run {
    launch: Launch,
    /// The memory space of the arena, until that is allocated.
    arena_to_take: Option<usize>,
    queued: Option<Queued>,
    compiled: Arc<Compiled>,
}

impl Run {
    fn hand_over(&mut self, work: &mut Work) -> Result<Event> {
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
        let started = run();
        compiled.record_time(started_at.elapsed());
        started
    }

    fn take_arena(&mut self, work: &mut Work) -> Result<()> {
        if let (Some(memory), bytes @ 1..) = (self.arena_to_take.take(), self.compiled.info.temporary_bytes) {
            let arena = work.runtime().allocate(memory, bytes, Reuse::BehindFences)?;
            self.launch.arena = work.keep_to_write(arena);
        }
        Ok(())
    }
}

impl Task for Run {
    const NAME: &'static str = "a launch";

    fn label(&self) -> Option<Label> {
        Some(Label {
            category: "launch",
            name: self.compiled.info.name.clone(),
            details: serde_json::json!({ "device": self.launch.device }),
        })
    }

    fn start(&mut self, work: &mut Work) -> Result<Event> {
        let _queued = self.queued.take();
        let Some(member) = self.launch.member.clone() else { return self.hand_over(work) };
        // The team's outcome counts as an input: this device does not start after it has failed, nor end before it.
        work.needs(member.outcome());
        let started = guard::catch(Self::NAME, || self.hand_over(work)).unwrap_or_else(Event::failed);
        member.finish_with(&started);
        Ok(started)
    }

    fn end(self, outcome: Result<()>) -> Result<()> {
        if let (Err(cause), Some((link, _))) = (&outcome, &self.launch.effects.link) {
            link.stop(cause);
        }
        outcome
    }
}
