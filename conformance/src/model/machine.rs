//! Making each operation on the subject and on the model.

use std::sync::Arc;

use pjrt_core::{
    Buffer, ErrorCode, Event, ExecuteOptions, ExecutionMode, HostBufferSemantics, LoadedExecutable, MemorySpace,
    Promise, Result,
};

use super::bench::Bench;
use super::expectation::{Awaited, AwaitedKind, Debt, Gates, Value, could_be_injected};
use super::scenario::{Choice, Ending, Execution, Operation, Routine, Stopper};
use super::stoppable::Stoppable;
use crate::Verdict;
use crate::kit::*;
use crate::probe::{Held, Probe};

struct Slot {
    buffer: Box<dyn Buffer>,
    value: Value,
    is_deleted: bool,
    /// The gates that earlier readers of its memory may wait for.
    readers: Gates,
}

enum Opener {
    Transfer(Gate),
    Dependency(Promise),
    /// Of the host to a running launch.
    Answer(Promise),
}

struct ClosedGate {
    step: i32,
    ending: Ending,
    opener: Opener,
}

/// `None` if an operation found nothing to work on.
type Applied = Option<Verdict>;

pub struct Machine<'a> {
    /// These two are first, so that a failed scenario answers and releases its work before it drops anything else.
    gates: Vec<ClosedGate>,
    held: Option<Held>,
    client: Option<Fixture>,
    executables: Vec<Option<Arc<dyn LoadedExecutable>>>,
    collective: Option<Arc<dyn LoadedExecutable>>,
    memories: Vec<MemorySpace>,
    probe: Option<Probe>,
    owner: &'a Fixture,
    has_faults: bool,
    /// Also the seed of the values that this step makes.
    step: i32,
    slots: Vec<Slot>,
    awaited: Vec<Awaited>,
    debts: Vec<Debt>,
    stoppable: Vec<Stoppable>,
}

fn index<T>(items: &[T], choice: Choice) -> Option<usize> {
    usize::from(choice).checked_rem(items.len())
}

/// Another runtime need not take a cancel handle or a deadline. The cases of group K say so.
fn is_unsupported_stop<T>(launched: &Result<T>, options: &ExecuteOptions) -> bool {
    options.may_stop() && launched.as_ref().is_err_and(|error| error.code() == ErrorCode::Unimplemented)
}

impl<'a> Machine<'a> {
    pub fn new(Bench { client, executables, collective }: Bench, owner: &'a Fixture, has_faults: bool) -> Self {
        Self {
            held: None,
            memories: client.memories(),
            probe: client.probe().ok(),
            client: Some(client),
            executables,
            collective,
            owner,
            has_faults,
            step: 0,
            slots: Vec::new(),
            gates: Vec::new(),
            awaited: Vec::new(),
            debts: Vec::new(),
            stoppable: Vec::new(),
        }
    }

    /// Gives the number of operations that found something to work on.
    pub fn run(mut self, operations: &[Operation]) -> Verdict<usize> {
        let mut applied = 0;
        for &operation in operations {
            if let Some(verdict) = self.apply(operation) {
                verdict
                    .and_then(|()| self.check_state())
                    .map_err(|stop| stop.during(format_args!("step {}", self.step)))?;
                applied += 1;
            }
            self.step += 1;
        }
        self.finish().map_err(|stop| stop.during("at the end"))?;
        Ok(applied)
    }

    fn apply(&mut self, operation: Operation) -> Applied {
        match operation {
            Operation::Upload { semantics, is_aligned, memory } => return self.upload(semantics, is_aligned, memory),
            Operation::View { is_mutable } => return self.client.clone().map(|client| self.view(&client, is_mutable)),
            Operation::ErrorBuffer { memory } => {
                let made = self.client.as_ref()?.create_error_buffer(poison("given"), &vector(), &self.memory(memory));
                return Some(self.keep(made, Value { causes: vec![poison("given")], ..Value::of(0) }).map(drop));
            }
            Operation::Gated { memory, ending } => return self.gated(memory, ending),
            Operation::ControlDependency { buffer, ending } => {
                return self.pick(buffer).map(|at| self.depend(at, ending));
            }
            Operation::EndGate(choice) => return index(&self.gates, choice).map(|at| self.end_gate(at)),
            Operation::Copy { buffer, memory } => return self.pick(buffer).map(|at| self.copy(at, memory)),
            Operation::Execute(execution) => return self.execute(execution),
            Operation::AllReduce { arguments, keeps_arguments, stopper } => {
                return self.all_reduce(arguments, keeps_arguments, stopper);
            }
            Operation::StopLaunch(choice) => return self.stop_launch(choice),
            Operation::Reference(choice) => return self.pick(choice).map(|at| self.reference(at)),
            Operation::Download(choice) => return self.pick(choice).map(|at| self.download(at)),
            Operation::Watch(choice) => self.watch(choice)?,
            Operation::Await(choice) => return self.finish_one(choice),
            Operation::DropFuture(choice) => drop(self.awaited.remove(index(&self.awaited, choice)?)),
            Operation::Delete(choice) => {
                let at = self.pick(choice)?;
                self.slots[at].buffer.delete();
                self.slots[at].is_deleted = true;
            }
            Operation::DropBuffer(choice) => drop(self.slots.remove(index(&self.slots, choice)?)),
            Operation::DropExecutable(routine) => drop(self.executables[routine as usize].take()?),
            Operation::DropCollective => drop(self.collective.take()?),
            Operation::DropClient => drop(self.client.take()?),
            Operation::Hold(hold) => self.held = Some(self.probe.as_ref().filter(|_| self.held.is_none())?.hold(hold)),
            Operation::ReleaseOne(choice, reported) => self.answer_if_held()?.release_one(choice.into(), reported),
            Operation::ReleaseAll => self.answer_if_held().map(drop).map(|()| self.held = None)?,
        }
        Some(Ok(()))
    }

    fn check_state(&self) -> Verdict {
        for slot in &self.slots {
            equal(slot.buffer.is_deleted(), slot.is_deleted, "whether a buffer is deleted")?;
        }
        let closed = self.closed_gates();
        self.awaited.iter().try_for_each(|awaited| awaited.check_not_early(closed))
    }

    fn finish(mut self) -> Verdict {
        for at in 0..self.slots.len() {
            self.download(at)?;
        }
        self.slots.clear();
        while !self.gates.is_empty() {
            self.end_gate(self.gates.len() / 2)?;
        }
        self.held = None;
        self.awaited.drain(..).try_for_each(|awaited| awaited.finish(self.has_faults))?;
        self.debts.iter().try_for_each(Debt::check)
    }

    fn closed_gates(&self) -> Gates {
        self.gates.iter().fold(0, |gates, gate| gates | 1 << gate.step)
    }

    /// Half of the choices give the default memory, so that most buffers can meet in a launch.
    fn memory(&self, choice: Choice) -> MemorySpace {
        self.memories[usize::from(choice.saturating_sub(128)) % self.memories.len()].clone()
    }

    fn pick(&self, choice: Choice) -> Option<usize> {
        self.pick_where(choice, |_| true)
    }

    /// Mostly a valid buffer that suits, and now and then any.
    fn pick_where(&self, choice: Choice, suits: impl Fn(usize) -> bool) -> Option<usize> {
        let is_candidate = |at: &usize| choice >= 240 || (!self.slots[*at].is_deleted && suits(*at));
        let candidates: Vec<_> = (0..self.slots.len()).rev().filter(is_candidate).collect();
        Some(candidates[index(&candidates, choice)?])
    }

    /// What a valid call gave, or `None` if it met an injected fault.
    fn accepted<T>(&self, result: Result<T>) -> Verdict<Option<T>> {
        match result {
            Err(error) if self.has_faults && could_be_injected(&error) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// An invalid call may meet an injected fault before it is found out.
    fn refused<T>(&self, result: Result<T>, what: &str) -> Verdict {
        match result {
            Err(error) if self.has_faults && could_be_injected(&error) => Ok(()),
            result => rejected(result, what).map(drop),
        }
    }

    /// As [`accepted`](Self::accepted), for a call that reads a buffer, and must be refused if that is deleted.
    fn read<T>(&mut self, at: usize, call: impl FnOnce(&dyn Buffer) -> Result<T>) -> Verdict<Option<(T, Value)>> {
        let slot = &mut self.slots[at];
        let (result, value) = (call(&slot.buffer), slot.value.clone());
        if slot.is_deleted {
            return mentions(&rejected(result, "a use of a deleted buffer")?, "deleted or donated").map(|()| None);
        }
        Ok(self.accepted(result)?.map(|success| (success, value)))
    }

    fn push(&mut self, buffer: Box<dyn Buffer>, value: Value) {
        self.slots.push(Slot { buffer, value, is_deleted: false, readers: 0 });
    }

    /// Tells whether the buffer was made.
    fn keep(&mut self, made: Result<Box<dyn Buffer>>, value: Value) -> Verdict<bool> {
        Ok(self.accepted(made)?.map(|buffer| self.push(buffer, value)).is_some())
    }

    fn upload(&mut self, semantics: HostBufferSemantics, is_aligned: bool, memory: Choice) -> Applied {
        let source = Source::at_offset(self.step, usize::from(!is_aligned));
        let made =
            self.client.as_ref()?.buffer_from_host(source.data(semantics), &vector(), &self.memory(memory), None);
        Some(self.keep(made, Value::of(self.step)).map(|is_made| {
            self.debts.push(if is_made { Debt::CalledOnce } else { Debt::NeverCalled }(source.done.clone()));
            if semantics != HostBufferSemantics::MutableZeroCopy {
                self.debts.push(Debt::UnchangedSource(source, self.step));
            }
        }))
    }

    fn view(&mut self, client: &Fixture, is_mutable: bool) -> Verdict {
        let (foreign, memory) = (Foreign::new(self.owner, self.step)?, client.default_memory());
        let view = if is_mutable { foreign.mutable(memory) } else { foreign.read_only(memory) };
        self.push(client.create_view(view)?, Value::of(self.step));
        self.debts.push(Debt::CalledOnce(foreign.released.clone()));
        // Mutable memory goes back to its owner with the release, and the next view overwrites it.
        self.debts.extend((!is_mutable).then_some(Debt::UnchangedForeign(foreign, self.step)));
        Ok(())
    }

    fn gated(&mut self, memory: Choice, ending: Ending) -> Applied {
        let made = self.client.as_ref()?.gated_in(&self.memory(memory));
        Some(self.accepted(made).map(|made| {
            let Some((gate, buffer)) = made else { return };
            self.push(buffer, Value::of(self.step).behind(1 << self.step, ending));
            self.gates.push(ClosedGate { step: self.step, ending, opener: Opener::Transfer(gate) });
        }))
    }

    fn depend(&mut self, at: usize, ending: Ending) -> Verdict {
        let (promise, dependency) = Event::pending();
        if let Some((buffer, mut value)) = self.read(at, |buffer| buffer.donate_with_control_dependency(dependency))? {
            self.slots[at].is_deleted = true;
            value.may_need |= self.slots[at].readers;
            self.push(buffer, value.behind(1 << self.step, ending));
            self.gates.push(ClosedGate { step: self.step, ending, opener: Opener::Dependency(promise) });
        }
        Ok(())
    }

    fn end_gate(&mut self, at: usize) -> Verdict {
        let ClosedGate { step, ending, opener } = self.gates.remove(at);
        match (opener, ending) {
            (_, Ending::IsDropped) => {}
            (Opener::Transfer(gate), Ending::Succeeds) => drop(self.accepted(gate.open(step))?),
            (Opener::Transfer(gate), Ending::Fails) => gate.fail(&poison("gate's"))?,
            (Opener::Dependency(promise) | Opener::Answer(promise), ending) => ending.resolve(promise),
        }
        Ok(())
    }

    /// The probe runs released work on this thread, which could then give no answer.
    fn answer_if_held(&mut self) -> Option<&Held> {
        let held = self.held.as_ref()?;
        for gate in self.gates.extract_if(.., |gate| matches!(gate.opener, Opener::Answer(_))) {
            if let Opener::Answer(promise) = gate.opener {
                gate.ending.resolve(promise);
            }
        }
        Some(held)
    }

    /// Has the host give a launch back what it sends. Returns what that adds to the value of its results.
    fn serve(&mut self, execution: Execution, options: &mut ExecuteOptions) -> Value {
        let ((promise, answered), dropped) = (Event::pending(), Calls::default());
        let echo = transfers::replying(move |sent, stream| {
            answered.on_ready(move |outcome| match outcome {
                Ok(()) => drop(stream.fill(sent)),
                Err(error) => stream.fail(error),
            });
            Ok(())
        });
        options.channels.push(transfers::watched(echo, &dropped));
        self.debts.push(Debt::CalledOnce(dropped));
        if !execution.answers_later {
            execution.answer.resolve(promise);
            return Value::of(0).behind(0, execution.answer);
        }
        if options.mode == ExecutionMode::Synchronous {
            options.mode = ExecutionMode::Automatic;
        }
        self.gates.push(ClosedGate { step: self.step, ending: execution.answer, opener: Opener::Answer(promise) });
        Value::of(0).behind(1 << self.step, execution.answer)
    }

    fn copy(&mut self, at: usize, memory: Choice) -> Verdict {
        let memory = self.memory(memory);
        let copied = self.read(at, |buffer| buffer.copy_to_memory(&memory))?;
        copied.into_iter().for_each(|(copy, value)| self.push(copy, value));
        Ok(())
    }

    fn execute(&mut self, execution: Execution) -> Applied {
        let Execution { routine, arguments: choices, keeps_first, mode, stopper, .. } = execution;
        let executable = self.executables[routine as usize].clone()?;
        let first = self.pick(choices[0])?;
        let device = self.slots[first].buffer.device();
        let second = self.pick_where(choices[1], |at| at != first && self.slots[at].buffer.device() == device)?;
        let kept = if keeps_first { &[0][..] } else { &[] };
        let mut options = ExecuteOptions::default().on_device(&device).with_mode(mode).with_non_donatable(kept);
        let stoppable = stopper.map(|stopper| Stoppable::new(stopper, &mut options, &device, self.step as u64));
        let donated = [routine.aliased()[0] && !keeps_first, routine.aliased()[1]];

        let answer = matches!(routine, Routine::Exchange).then(|| self.serve(execution, &mut options));
        let arguments = [first, second].map(|at| &self.slots[at]);
        let launched = launch(&*executable, &arguments.map(|slot| &*slot.buffer), &options);
        if is_unsupported_stop(&launched, &options) {
            return Some(Ok(()));
        }
        let is_misused = arguments.iter().any(|slot| slot.is_deleted || slot.buffer.device() != device)
            || (first == second && donated.contains(&true));
        if is_misused {
            return Some(self.refused(launched, "a launch with a deleted, misplaced or twice donated argument"));
        }
        let [left, right] = arguments.map(|slot| slot.value.clone());
        Some(self.accepted(launched).map(|outputs| {
            let Some(outputs) = outputs else { return };
            let mut value = answer.iter().fold(left.after(&right), |value, answer| value.after(answer));
            value.may_be_cancelled |= stopper.is_some();
            self.stoppable.extend(stoppable.map(|stoppable| stoppable.launched(std::slice::from_ref(&outputs))));
            for (at, _) in [first, second].into_iter().zip(donated).filter(|(_, is_donated)| *is_donated) {
                self.slots[at].is_deleted = true;
                value.may_need |= self.slots[at].readers;
            }
            [first, second].into_iter().for_each(|at| self.slots[at].readers |= value.may_need);
            let repeated = routine.repeated().map(|at| [&left, &right][at].contents.clone());
            let results = [sum(&left.contents, &right.contents)].into_iter().chain(repeated);
            for (buffer, contents) in outputs.buffers.into_iter().zip(results) {
                self.push(buffer, Value { contents, ..value.clone() });
            }
            self.awaited.push(Awaited { value, kind: AwaitedKind::Event(outputs.done) });
        }))
    }

    /// Whatever holds back or fails either device does so to both.
    fn all_reduce(&mut self, choices: [Choice; 2], keeps_arguments: bool, stopper: Option<Stopper>) -> Applied {
        let executable = self.collective.clone()?;
        let devices = executable.devices();
        let pick = |i: usize| self.pick_where(choices[i], |at| self.slots[at].buffer.device() == devices[i]);
        let picked = [pick(0)?, pick(1)?];
        let mut options = ExecuteOptions::default().with_non_donatable(if keeps_arguments { &[0][..] } else { &[] });
        let device = &devices[usize::from(choices[0]) % 2];
        let stoppable = stopper.map(|stopper| Stoppable::new(stopper, &mut options, device, self.step as u64));

        let [left, right] = picked.map(|at| &self.slots[at]);
        let launched = executable.execute(&[&[&*left.buffer], &[&*right.buffer]], &options);
        if is_unsupported_stop(&launched, &options) {
            return None;
        }
        if [left, right].iter().zip(devices).any(|(slot, own)| slot.is_deleted || slot.buffer.device() != *own) {
            return Some(self.refused(launched, "a launch on two devices with a deleted or misplaced argument"));
        }
        let contents = sum(&left.value.contents, &right.value.contents);
        let mut value = Value { contents, ..left.value.after(&right.value) };
        value.may_be_cancelled |= stopper.is_some();
        value.may_need |= if keeps_arguments { 0 } else { left.readers | right.readers };
        Some(self.accepted(launched).map(|outputs| {
            let Some(outputs) = outputs else { return };
            self.stoppable.extend(stoppable.map(|stoppable| stoppable.launched(&outputs)));
            for (at, mut outputs) in picked.into_iter().zip(outputs) {
                self.slots[at].is_deleted = !keeps_arguments;
                self.slots[at].readers |= value.may_need;
                self.push(outputs.buffers.remove(0), value.clone());
                self.awaited.push(Awaited { value: value.clone(), kind: AwaitedKind::Event(outputs.done) });
            }
        }))
    }

    /// The launch may have finished, so the model allows both outcomes. But it must end with its gates still closed.
    fn stop_launch(&mut self, choice: Choice) -> Applied {
        let launch = self.stoppable.remove(index(&self.stoppable, choice)?);
        match launch.stop(self.client.as_deref())? {
            Err(error) if error.code() == ErrorCode::Unimplemented => None,
            Err(error) => Some(Err(error.into())),
            // Work that the probe holds back is on the device, which has not ended it.
            Ok(()) if self.held.is_some() => Some(Ok(())),
            Ok(()) => Some(launch.done.iter().try_for_each(|done| outcome(done).map(drop))),
        }
    }

    fn reference(&mut self, at: usize) -> Verdict {
        // An error buffer has no memory to refer to.
        if !self.slots[at].value.causes.is_empty() {
            return Ok(());
        }
        let taken = self.read(at, |buffer| {
            let (memory, ready) = (buffer.memory().clone(), buffer.ready_event());
            Ok(AwaitedKind::Reference { reference: buffer.external_reference()?, memory, ready })
        })?;
        self.awaited.extend(taken.map(|(kind, value)| Awaited { value, kind }));
        Ok(())
    }

    fn download(&mut self, at: usize) -> Verdict {
        if self.slots[at].is_deleted {
            return mentions(&rejected(try_read(&self.slots[at].buffer)?, "a download")?, "deleted or donated");
        }
        let started = self.read(at, Reading::start)?;
        self.awaited.extend(started.map(|(reading, value)| Awaited { value, kind: AwaitedKind::Download(reading) }));
        Ok(())
    }

    fn watch(&mut self, choice: Choice) -> Option<()> {
        let slot = Some(&self.slots[self.pick(choice)?]).filter(|slot| !slot.is_deleted)?;
        let (event, calls) = (slot.buffer.ready_event(), Calls::default());
        calls.watch(&event);
        self.awaited.push(Awaited { value: slot.value.clone(), kind: AwaitedKind::Event(event) });
        self.debts.push(Debt::CalledOnce(calls));
        Some(())
    }

    /// Waits for one of the things that nothing holds back.
    fn finish_one(&mut self, choice: Choice) -> Applied {
        let closed = self.closed_gates();
        let can_finish = |at: &usize| match &self.awaited[*at] {
            awaited if self.held.is_some() => awaited.event().is_ready(),
            awaited => awaited.value.may_need & closed == 0,
        };
        let candidates: Vec<_> = (0..self.awaited.len()).filter(can_finish).collect();
        Some(self.awaited.remove(candidates[index(&candidates, choice)?]).finish(self.has_faults))
    }
}
