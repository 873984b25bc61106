//! S7: channels that are served by streams, sinks and a rendezvous.

use std::time::Duration;

use futures::channel::mpsc;
use futures::executor::block_on;
use futures::{SinkExt, StreamExt, stream};
use pjrt_core::{CancelHandle, Error, ErrorCode, HostArray, HostChannels, Rendezvous};

use super::transfer_failures::fails_alone;
use crate::kit::transfers::*;
use crate::kit::*;
use crate::{Context, Stop, Verdict, settings};

cases! {
    s7_program_runs_no_further_than_its_stream_and_sink: ours,
    s7_launches_share_a_stream_and_a_sink: ours,
    s7_stream_or_sink_that_ends_fails_the_launch: ours,
    s7_rendezvous_works_whichever_side_comes_first: ours,
    s7_cancelled_rendezvous_fails_both_sides: ours,
    s7_rendezvous_times_out_on_both_sides: ours,
    s7_failed_launch_cancels_its_rendezvous: ours,
    s7_rejected_launch_cancels_its_rendezvous: ours,
    s7_launch_that_ends_without_sending_ends_the_wait: ours,
    s7_program_runs_no_further_than_a_full_rendezvous: ours,
}

fn at(rendezvous: &Rendezvous) -> HostChannels {
    HostChannels::new().with_rendezvous(rendezvous, [(OUT, "question"), (IN, "answer")])
}

fn s7_program_runs_no_further_than_its_stream_and_sink(context: &Context) -> Verdict {
    let (client, taken, (sink, mut totals)) = (context.open()?, Calls::default(), mpsc::channel(0));
    let (program, counter) = (client.compile_mlir(running_total(5))?, taken.clone());
    let batches = stream::iter(1..).map(move |seed| {
        counter.record();
        array_of(values(seed))
    });
    let channels = HostChannels::new().recv_from(IN, batches).send_to(OUT, sink);
    let (outputs, mut total) = (launch(&*program, &[&client.put(0)?], &served_by(channels))?, values(0));
    for trip in 1..=5 {
        eventually("taking the next item", || taken.count() >= trip)?;
        client.churn()?;
        equal(taken.count(), trip, "the number of items taken while the sink is full")?;
        pending(&outputs.done, "a launch whose sink is full")?;
        total = sum(&total, &values(trip as i32));
        equal(block_on(totals.next()), Some(array_of(total.clone())), "an item of the sink")?;
    }
    holds(&outputs.buffers[0], &total)?;
    equal(block_on(totals.next()), None, "the sink's item after the launch")?;
    equal(taken.count(), 5, "the number of items taken")
}

/// A stream remembers one waker, so a careless runtime would leave all launches but one asleep.
fn s7_launches_share_a_stream_and_a_sink(context: &Context) -> Verdict {
    let (client, (mut feed, batches), (sink, totals)) = (context.open()?, mpsc::channel(0), mpsc::channel(0));
    let (program, zeros) = (client.compile_mlir(running_total(5))?, client.upload(&[0; LEN], [LEN])?);
    let options = served_by(HostChannels::new().recv_from(IN, batches).send_to(OUT, sink));
    let launches = (0..4).map(|_| launch(&*program, &[&zeros], &options)).collect::<Result<Vec<_>, _>>()?;
    drop(options);
    let mut items = stream::iter(0..20).map(|seed| Ok(array_of(values(seed))));
    let (fed, sent) = block_on(futures::future::join(feed.send_all(&mut items), totals.count()));
    fed.map_err(Stop::failed)?;
    equal(sent, 20, "the number of sends")?;
    let mut total = vec![0; LEN];
    for outputs in launches {
        total = sum(&total, &integers(&try_read(&outputs.buffers[0])??));
    }
    same(&total, &(0..20).fold(vec![0; LEN], |total, seed| sum(&total, &values(seed))), "the total of all launches")
}

fn s7_stream_or_sink_that_ends_fails_the_launch(context: &Context) -> Verdict {
    let (client, (closed, _)) = (context.open()?, mpsc::channel(0));
    let program = client.compile_mlir(exchange())?;
    for (channels, cause) in [
        (echo().recv_from(IN, stream::empty::<HostArray>()), Error::new(ErrorCode::OutOfRange, "has ended")),
        (echo().recv_from(IN, stream::iter([Err(poison("item's"))])), poison("item's")),
        (echo().recv_from(IN, stream::iter([HostArray::scalar(1)])), Error::invalid_argument("but got i32")),
        (echo().send_to(OUT, closed), Error::new(ErrorCode::Aborted, "receiver is gone")),
    ] {
        fails_alone(&client, &*program, channels, &cause)?;
    }
    Ok(())
}

fn s7_rendezvous_works_whichever_side_comes_first(context: &Context) -> Verdict {
    let (client, rendezvous) = (context.open()?, Rendezvous::new());
    let (program, options, kept) = (client.compile_mlir(exchange())?, served_by(at(&rendezvous)), client.put(0)?);

    [3, 4].into_iter().try_for_each(|seed| rendezvous.send("answer", array_of(values(seed))))?;
    for (question, answer) in [(1, 3), (2, 4)] {
        holds(&launch(&*program, &[&client.put(question)?, &kept], &options)?.buffers[0], &sum_of(0, answer))?;
    }
    drop(rendezvous.recv("question"));
    equal(rendezvous.recv("question").wait()?, array_of(values(1)), "the first question")?;
    equal(block_on(rendezvous.recv("question"))?, array_of(values(2)), "the second question")?;

    let (gate, late) = client.gated()?;
    let outputs = launch(&*program, &[&late, &kept], &options)?;
    let (question, opened) = block_on(futures::future::join(rendezvous.recv("question"), async { gate.open(5) }));
    equal(opened.and(question)?, array_of(values(5)), "the question that the host waited for")?;
    client.churn()?;
    pending(&outputs.done, "a launch that has no answer")?;
    rendezvous.send("answer", array_of(values(6)))?;
    holds(&outputs.buffers[0], &sum_of(0, 6))
}

fn s7_cancelled_rendezvous_fails_both_sides(context: &Context) -> Verdict {
    let (client, rendezvous) = (context.open()?, Rendezvous::new());
    let (program, cancelled) = (client.compile_mlir(exchange())?, Error::new(ErrorCode::Cancelled, "cancelled"));
    let outputs = launch(&*program, &[&client.put(1)?, &client.put(2)?], &served_by(at(&rendezvous)))?;
    rendezvous.recv("question").wait()?;
    let (other, ()) = block_on(futures::future::join(rendezvous.recv("other"), async { rendezvous.cancel() }));
    carries(other, &cancelled, "the host's receive")?;
    all_poisoned(&outputs, &cancelled)?;
    carries(rendezvous.send("answer", array_of(values(1))), &cancelled, "a later send")?;
    drop(outputs);
    fails_alone(&client, &*program, at(&rendezvous), &cancelled)
}

fn s7_rendezvous_times_out_on_both_sides(context: &Context) -> Verdict {
    let (client, rendezvous) = (context.open()?, Rendezvous::new().with_timeout(Duration::from_millis(10)));
    let late = |name: &str| Error::new(ErrorCode::DeadlineExceeded, format!("`{name}`"));
    carries(rendezvous.recv("waited for").wait(), &late("waited for"), "a wait for nothing")?;
    carries(block_on(rendezvous.recv("awaited")), &late("awaited"), "an await of nothing")?;
    fails_alone(&client, &*client.compile_mlir(exchange())?, at(&rendezvous), &late("answer"))
}

fn s7_failed_launch_cancels_its_rendezvous(context: &Context) -> Verdict {
    let (client, rendezvous) = (context.open()?, Rendezvous::new());
    let (program, (gate, late)) = (client.compile_mlir(exchange())?, client.gated()?);
    drop(launch(&*program, &[&late, &client.put(2)?], &served_by(at(&rendezvous)))?);
    gate.fail(&poison("argument's"))?;
    carries(rendezvous.recv("question").wait(), &poison("argument's"), "the wait for a launch that never ran")
}

fn s7_rejected_launch_cancels_its_rendezvous(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(exchange())?;
    let check = |arguments: &[&dyn pjrt_core::Buffer], names: &[(u64, &str)], lists: usize| {
        let rendezvous = Rendezvous::new().with_timeout(settings::patience());
        let options = served_by(HostChannels::new().with_rendezvous(&rendezvous, names.iter().copied()));
        let execute = async { program.execute(&vec![arguments; lists], &options) };
        let (question, launched) = block_on(futures::future::join(rendezvous.recv("question"), execute));
        carries(question, &rejected(launched, "a faulty launch")?, "the wait for a launch that was rejected")
    };
    let (first, second) = (client.put(1)?, client.put(2)?);
    let both = [(OUT, "question"), (IN, "answer")];
    check(&[&first], &both, 1)?;
    check(&[&first, &first], &both, 1)?;
    check(&[&first, &second], &both[..1], 1)?;
    check(&[&first, &second], &both, 2)?;
    program.delete();
    check(&[&first, &second], &both, 1)
}

fn s7_launch_that_ends_without_sending_ends_the_wait(context: &Context) -> Verdict {
    let client = context.open()?;
    let silent = [running_total(0), programs::identity(&[tensor_type(&vector())])];
    for program in silent {
        let rendezvous = Rendezvous::new().with_timeout(settings::patience());
        let outputs = launch(&*client.compile_mlir(program)?, &[&client.put(1)?], &served_by(at(&rendezvous)))?;
        let unsent = Error::new(ErrorCode::OutOfRange, "without sending `question`");
        carries(rendezvous.recv("question").wait(), &unsent, "the wait for an array that is never sent")?;
        holds(&outputs.buffers[0], &values(1))?;
    }
    Ok(())
}

fn s7_program_runs_no_further_than_a_full_rendezvous(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(running_total(1000))?;
    let start = |rendezvous: &Rendezvous, asked: &Calls, handle: &CancelHandle| -> Verdict<_> {
        let asked = asked.clone();
        let channels = at(rendezvous).on_recv(IN, move |stream| {
            asked.record();
            stream.fill(array_of(vec![0; LEN]))
        });
        Ok(launch(&*program, &[&client.put(1)?], &served_by(channels).with_cancel(handle))?)
    };
    let rendezvous = Rendezvous::new().with_capacity(1).with_timeout(settings::patience());
    let asked = Calls::default();
    let handle = CancelHandle::new();
    let outputs = start(&rendezvous, &asked, &handle)?;
    // One array is in the queue, and the program waits with the next.
    for received in 0..3 {
        eventually("filling the queue", || asked.count() >= received + 2)?;
        client.churn()?;
        equal(asked.count(), received + 2, "the number of iterations")?;
        equal(rendezvous.recv("question").wait()?, array_of(values(1)), "an array from the queue")?;
    }
    handle.cancel_with(poison("stopping"));
    all_poisoned(&outputs, &poison("stopping"))?;

    let unread = Rendezvous::new().with_capacity(1).with_timeout(Duration::from_millis(10));
    all_poisoned(&start(&unread, &asked, &CancelHandle::new())?, &Error::resource_exhausted("`question`"))
}
