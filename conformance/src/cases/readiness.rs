//! R1 to R7: events, and how poison spreads.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Poll, Wake, Waker};

use pjrt_core::{ElementType, Event, Result};

use crate::kit::*;
use crate::{Context, Stop, Verdict, ensure, settings};

cases! {
    r1_every_observer_sees_one_success,
    r1_every_observer_sees_one_error,
    r2_callback_runs_once_whenever_it_is_added,
    r2_callback_runs_once_when_racing_with_resolution,
    r2_callback_may_call_the_runtime_and_drop_its_buffer: ours,
    r3_unready_buffer_may_be_executed_copied_and_downloaded,
    r3_long_chain_waits_for_its_first_input,
    r4_error_buffer_gives_its_error,
    r4_empty_error_buffer_gives_its_error,
    r4_error_buffer_allocates_nothing,
    r5_poison_reaches_every_output_and_the_completion_event,
    r5_late_poison_reaches_pending_work,
    r5_copy_of_a_poisoned_buffer_is_poisoned,
    r6_good_and_poisoned_launches_interleave,
    r6_failed_reader_does_not_poison_its_input,
    r7_deleted_buffer_gives_a_failed_event,
    r7_earlier_event_reports_the_real_outcome,
}

struct Woken(Calls);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.record();
    }
}

/// Observes an event in every way, before and after `resolve`, and gives the one outcome.
fn observe(event: &Event, resolve: impl FnOnce() -> Result<()>) -> Verdict<Result<()>> {
    let (woken, (sender, receiver)) = (Calls::default(), mpsc::channel());
    let waker = Waker::from(Arc::new(Woken(woken.clone())));
    let mut future = pin!(event.clone());
    let mut poll = || future.as_mut().poll(&mut task::Context::from_waker(&waker));
    ensure!(poll().is_pending(), "the event resolved before its buffer was filled");
    let report = || {
        let sender = sender.clone();
        move |outcome| drop(sender.send(outcome))
    };
    event.on_ready(report());
    let (waiter, tell) = (event.clone(), report());
    std::thread::spawn(move || tell(waiter.wait()));

    resolve()?;
    let first = outcome(event)?;
    woken.once().map_err(|stop| stop.during("waking a task"))?;
    equal(poll(), Poll::Ready(first.clone()), "the result of a poll")?;
    equal(event.outcome(), Some(first.clone()), "the outcome on asking again")?;
    event.on_ready(report());
    for _ in 0..3 {
        equal(receiver.recv_timeout(settings::patience()), Ok(first.clone()), "what a callback or waiter saw")?;
    }
    Ok(first)
}

fn r1_every_observer_sees_one_success(context: &Context) -> Verdict {
    let client = context.open()?;
    let (gate, buffer) = client.gated()?;
    observe(&buffer.ready_event(), || gate.open(1))??;
    ready(&buffer)
}

fn r1_every_observer_sees_one_error(context: &Context) -> Verdict {
    let client = context.open()?;
    let (gate, buffer) = client.gated()?;
    let seen = observe(&buffer.ready_event(), || gate.fail(&poison("only")))?;
    equal(&outcome(&buffer.ready_event())?, &seen, "the outcome of a second ready event")?;
    carries(seen, &poison("only"), "the ready event")
}

fn r2_callback_runs_once_whenever_it_is_added(context: &Context) -> Verdict {
    let client = context.open()?;
    let (gate, buffer) = client.gated()?;
    let (before, after) = (Calls::default(), Calls::default());
    // The event is dropped at once, which cancels nothing.
    before.watch(&buffer.ready_event());
    client.churn()?;
    before.none("before the event resolved")?;
    gate.open(1)?;
    ready(&buffer)?;
    after.watch(&buffer.ready_event());
    drop(buffer);
    client.churn()?;
    before.once().and_then(|()| after.once())
}

fn r2_callback_runs_once_when_racing_with_resolution(context: &Context) -> Verdict {
    let client = context.open()?;
    for _ in 0..50 {
        let (gate, buffer) = client.gated()?;
        let (gate, event) = (std::sync::Mutex::new(Some(gate)), buffer.ready_event());
        let calls: Vec<_> = (0..30).map(|_| Calls::default()).collect();
        race(3, |thread| {
            calls.iter().skip(thread).step_by(3).for_each(|calls| calls.watch(&event));
            Ok(lock(&gate).take().map_or(Ok(()), |gate| gate.open(1))?)
        })?;
        calls.iter().try_for_each(Calls::once)?;
    }
    Ok(())
}

fn r2_callback_may_call_the_runtime_and_drop_its_buffer(context: &Context) -> Verdict {
    let client = context.open_with(&pjrt_core::ClientOptions::new().with("worker_threads", 1))?;
    let add: Arc<dyn pjrt_core::LoadedExecutable> = client.compile_mlir(programs::add())?.into();
    let (gate, late) = client.gated()?;
    let output = run1(&*add, &[&late, &late])?;
    let (sender, receiver) = mpsc::channel();
    for (buffer, expected) in [(late, values(1)), (output, sum_of(1, 1))] {
        let (client, add, sender, event) = (client.clone(), add.clone(), sender.clone(), buffer.ready_event());
        event.clone().on_ready(move |_| {
            let reenter = move || {
                let nested = Calls::default();
                nested.watch(&event);
                nested.once()?;
                holds(&run1(&*add, &[&buffer, &client.put(2)?])?, &sum(&expected, &values(2)))
            };
            let _ = sender.send(reenter());
        });
    }
    gate.open(1)?;
    let next = || receiver.recv_timeout(settings::patience()).map_err(|_| Stop::failed("a callback did not end"))?;
    next().and_then(|()| next())
}

fn r3_unready_buffer_may_be_executed_copied_and_downloaded(context: &Context) -> Verdict {
    let client = context.open()?;
    let add = client.compile_mlir(programs::add())?;
    let (gate, late) = client.gated()?;
    let outputs = launch(&*add, &[&client.put(2)?, &late], &Default::default())?;
    let copy = late.copy_to_memory(&client.pinned_memory()?)?;
    let reading = Reading::start(&late)?;
    pending(&outputs.done, "the launch")?;
    pending(&outputs.buffers[0].ready_event(), "the launch's output")?;
    pending(&copy.ready_event(), "the copy")?;
    pending(&reading.event, "the download")?;
    gate.open(1)?;
    reading.gives(&values(1))?;
    holds(&copy, &values(1))?;
    holds(&outputs.buffers[0], &sum_of(2, 1))
}

/// A runtime that starts each launch from the end of the one before overflows its stack here.
fn r3_long_chain_waits_for_its_first_input(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, step) = (client.compile_mlir(programs::add())?, client.put(2)?);
    // XLA lets 32 launches be in flight, and blocks the caller of the next.
    let length = if client.probe().is_ok() { 3000 } else { 20 };
    for is_poisoned in [false, true] {
        let (gate, mut last) = client.gated()?;
        let mut expected = values(1);
        for _ in 0..length {
            (last, expected) = (run1(&*add, &[&last, &step])?, sum(&expected, &values(2)));
        }
        if is_poisoned {
            gate.fail(&poison("first"))?;
            poisoned(&last, &poison("first"))?;
        } else {
            gate.open(1)?;
            holds(&last, &expected)?;
        }
    }
    Ok(())
}

fn r4_error_buffer_gives_its_error(context: &Context) -> Verdict {
    let client = context.open()?;
    for memory in client.memories() {
        let buffer = client.create_error_buffer(poison("given"), &vector(), &memory)?;
        equal((buffer.shape(), buffer.memory()), (&vector(), &memory), "the shape and memory space")?;
        poisoned(&buffer, &poison("given"))?;
        let raw = try_read_raw(&buffer, 0, 4)?;
        carries(raw, &poison("given"), "a raw download")?;
    }
    Ok(())
}

fn r4_empty_error_buffer_gives_its_error(context: &Context) -> Verdict {
    let client = context.open()?;
    let empty = shape_of(ElementType::F32, &[0, 3]);
    poisoned(&client.create_error_buffer(poison("given"), &empty, &client.default_memory())?, &poison("given"))
}

fn r4_error_buffer_allocates_nothing(context: &Context) -> Verdict {
    let client = context.open()?;
    let buffer = client.create_error_buffer(poison("given"), &too_large(), &client.default_memory())?;
    fails_with(&buffer.ready_event(), &poison("given"))?;
    client.settles_at(0)
}

fn r5_poison_reaches_every_output_and_the_completion_event(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(programs::add_and_copy())?;
    // The second result does not depend on the poisoned argument.
    let outputs = launch(&*program, &[&client.put(1)?, &client.error_buffer(&poison("input"))?], &Default::default())?;
    all_poisoned(&outputs, &poison("input"))?;
    poisoned(&run1(&*program, &[&outputs.buffers[1], &client.put(1)?])?, &poison("input"))
}

fn r5_late_poison_reaches_pending_work(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(programs::add_and_copy())?;
    let (gate, late) = client.gated()?;
    let outputs = launch(&*program, &[&client.put(1)?, &late], &Default::default())?;
    let (copy, reading) = (late.copy_to_memory(&client.pinned_memory()?)?, Reading::start(&late)?);
    gate.fail(&poison("late"))?;
    all_poisoned(&outputs, &poison("late"))?;
    poisoned(&copy, &poison("late"))?;
    carries(reading.finish()?, &poison("late"), "a pending download")
}

fn r5_copy_of_a_poisoned_buffer_is_poisoned(context: &Context) -> Verdict {
    let client = context.open()?;
    let buffer = client.error_buffer(&poison("copied"))?;
    client.other_memories().iter().try_for_each(|memory| poisoned(&buffer.copy_to_memory(memory)?, &poison("copied")))
}

fn r6_good_and_poisoned_launches_interleave(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, step) = (client.compile_mlir(programs::add())?, client.put(2)?);
    let (gate, mut bad) = client.gated()?;
    let (mut good, mut expected) = (client.put(1)?, values(1));
    let mut gate = Some(gate);
    for round in 0..8 {
        bad = run1(&*add, &[&bad, &step])?;
        (good, expected) = (run1(&*add, &[&good, &step])?, sum(&expected, &values(2)));
        gate.take_if(|_| round == 3).map_or(Ok(()), |gate| gate.fail(&poison("one chain's")))?;
    }
    poisoned(&bad, &poison("one chain's"))?;
    holds(&good, &expected)
}

fn r6_failed_reader_does_not_poison_its_input(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, in_place) = (client.compile_mlir(programs::add())?, client.compile_mlir(programs::add_in_place())?);
    let (input, (gate, late)) = (client.put(1)?, client.gated()?);
    let failed = run1(&*add, &[&input, &late])?;
    gate.fail(&poison("other"))?;
    poisoned(&failed, &poison("other"))?;
    intact(&input, &values(1))?;

    // A donation waits for earlier readers, and must not take on their errors.
    let (gate, late) = client.gated()?;
    let _failing = run1(&*add, &[&input, &late])?;
    let output = run1(&*in_place, &[&input, &client.put(2)?])?;
    gate.fail(&poison("other"))?;
    holds(&output, &sum_of(1, 2))
}

fn r7_deleted_buffer_gives_a_failed_event(context: &Context) -> Verdict {
    let client = context.open()?;
    let (_gate, unready) = client.gated()?;
    for buffer in [client.put(1)?, unready] {
        buffer.delete();
        let seen = buffer.ready_event().outcome();
        ensure!(matches!(seen, Some(Err(_))), "the ready event of a deleted buffer has the outcome {seen:?}");
    }
    Ok(())
}

fn r7_earlier_event_reports_the_real_outcome(context: &Context) -> Verdict {
    let client = context.open()?;
    let ((good_gate, good), (bad_gate, bad)) = (client.gated()?, client.gated()?);
    let (good_event, bad_event) = (good.ready_event(), bad.ready_event());
    good.delete();
    drop(bad);
    pending(&good_event, "the event of a buffer that was deleted unfilled")?;
    good_gate.open(1)?;
    bad_gate.fail(&poison("real"))?;
    succeeds(&good_event)?;
    fails_with(&bad_event, &poison("real"))
}
