//! S4 to S6: hosts that fail, and hosts that use the client.

use pjrt_core::{
    ClientOptions, CompileOptions, CopyToDeviceStream, DeviceAssignment, ElementType, Error, HostArray, HostChannels,
    LoadedExecutable, Program, Result,
};

use crate::kit::transfers::*;
use crate::kit::*;
use crate::{Context, Stop, Verdict, ensure};

cases! {
    s4_chunk_that_does_not_fit_gives_an_error,
    s4_chunk_that_does_not_fit_fails_the_launch: ours,
    s5_send_error_fails_the_launch,
    s5_failure_in_a_loop_ends_it: ours,
    s5_receive_that_fails_or_is_dropped_fails_the_launch: ours,
    s5_panic_in_a_callback_fails_the_launch: ours,
    s5_failure_on_one_device_fails_those_that_wait: ours,
    s5_launch_that_waits_for_the_host_is_poisoned_by_id: ours,
    s6_callback_may_use_the_client_with_one_worker: ours,
    s6_launches_that_wait_for_the_host_hold_up_nothing: ours,
}

/// A launch with these channels fails with `cause` and leaks nothing, and the next one works.
#[track_caller]
pub fn fails_alone(client: &Fixture, program: &dyn LoadedExecutable, channels: HostChannels, cause: &Error) -> Verdict {
    let (dropped, kept) = (Calls::default(), client.put(2)?);
    let outputs = launch(program, &[&client.put(1)?, &kept], &served_by(watched(channels, &dropped)))?;
    all_poisoned(&outputs, cause)?;
    dropped.once()?;
    drop(outputs);
    client.settles_at(BYTES)?;
    holds(&launch(program, &[&client.put(1)?, &kept], &served_by(echo()))?.buffers[0], &sum_of(1, 2))
}

fn s4_chunk_that_does_not_fit_gives_an_error(context: &Context) -> Verdict {
    let (client, (parked, channels)) = (context.open()?, Parked::new());
    let (program, options) = (client.compile_mlir(exchange())?, served_by(channels));
    for (first, what) in [(BYTES / 2, "overruns the total"), (BYTES, "follows completion")] {
        let outputs = launch(&*program, &[&client.put(1)?, &client.put(2)?], &options)?;
        let (mut stream, answer) = (parked.next()?, values(3));
        stream.add_chunk(&bytes_of(&answer)[..first])?;
        ensure!(stream.add_chunk(bytes_of(&answer)).is_err(), "a chunk that {what} was taken");
        drop(stream);
        if first == BYTES { holds(&outputs.buffers[0], &sum_of(2, 3)) } else { outcome(&outputs.done).map(drop) }?;
    }
    Ok(())
}

fn s4_chunk_that_does_not_fit_fails_the_launch(context: &Context) -> Verdict {
    type Misuse = fn(CopyToDeviceStream) -> Result<()>;
    let misuses: [(Misuse, &str); 4] = [
        (|mut stream| stream.add_chunk(&[0; BYTES + 4]), "overruns"),
        (|mut stream| stream.add_chunk(&[0; 3]), "granule"),
        (|stream| stream.fill(HostArray::scalar(1)), "but got i32"),
        (
            |stream| stream.fill(HostArray::from_bytes(shape_of(ElementType::F32, &[LEN]), [0; BYTES])?),
            "but got 64xf32",
        ),
    ];
    let client = context.open()?;
    let program = client.compile_mlir(exchange())?;
    misuses.into_iter().try_for_each(|(misuse, says)| {
        // The callback ignores the error.
        let channels = answering(move |stream| misuse(stream).err().map(drop).ok_or(poison("taken chunk's")));
        fails_alone(&client, &*program, channels, &Error::invalid_argument(says))
    })
}

fn s5_send_error_fails_the_launch(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(exchange())?;
    let channels = answering(|stream| stream.fill(array_of(values(3)))).on_send(OUT, |_| Err(poison("sender's")));
    let outputs = launch(&*program, &[&client.put(1)?, &client.put(2)?], &served_by(channels.clone()))?;
    let error =
        outcome(&outputs.done)?.err().ok_or_else(|| Stop::failed("a launch succeeded though its send failed"))?;
    mentions(&error, poison("sender's").message())?;
    drop(outputs);
    fails_alone(&client, &*program, channels, &error)
}

fn s5_failure_in_a_loop_ends_it(context: &Context) -> Verdict {
    let (client, log) = (context.open()?, Log::default());
    let (program, seen) = (client.compile_mlir(running_total(i32::MAX as usize))?, log.clone());
    let third_fails = move |_| if seen.entries().len() < 3 { Ok(()) } else { Err(poison("third")) };
    let channels = log.giving(HostChannels::new(), IN, values).on_send(OUT, third_fails);
    all_poisoned(&launch(&*program, &[&client.put(1)?], &served_by(channels))?, &poison("third"))?;
    equal(log.entries().len(), 3, "the number of receives")?;
    client.settles_at(0)
}

fn s5_receive_that_fails_or_is_dropped_fails_the_launch(context: &Context) -> Verdict {
    let client = context.open()?;
    let (program, unfinished) = (client.compile_mlir(exchange())?, Error::invalid_argument("unfinished"));
    let failing = |stream: CopyToDeviceStream| {
        stream.fail(poison("stream's"));
        Ok(())
    };
    fails_alone(&client, &*program, answering(|_| Ok(())), &unfinished)?;
    fails_alone(&client, &*program, answering(|mut stream| stream.add_chunk(&[0; BYTES / 2])), &unfinished)?;
    fails_alone(&client, &*program, answering(|_| Err(poison("receiver's"))), &poison("receiver's"))?;
    fails_alone(&client, &*program, answering(failing), &poison("stream's"))
}

fn s5_panic_in_a_callback_fails_the_launch(context: &Context) -> Verdict {
    let client = context.open()?;
    let (program, cause) = (client.compile_mlir(exchange())?, Error::internal("a test panic"));
    fails_alone(&client, &*program, echo().on_send(OUT, |_| panic!("a test panic")), &cause)?;
    fails_alone(&client, &*program, answering(|_| panic!("a test panic")), &cause)
}

fn s5_failure_on_one_device_fails_those_that_wait(context: &Context) -> Verdict {
    let (client, (parked, channels)) = (context.open()?, Parked::new());
    let devices = client.two_devices()?;
    let assigned = CompileOptions::assigned(DeviceAssignment::new(2, 1, devices.each_ref().map(|device| device.id()))?);
    let program = client.compile(Program::mlir(&running_total(1)), &assigned)?;
    let [first, second] = devices.map(|device| client.put_in(1, &device.default_memory()));
    let outputs = program.execute(&[&[&first?], &[&second?]], &served_by(channels))?;
    let (_unanswered, failing) = (parked.next()?, parked.next()?);
    failing.fail(poison("one device's"));
    outputs.iter().try_for_each(|outputs| all_poisoned(outputs, &poison("one device's")))?;
    drop(outputs);
    client.settles_at(0)
}

fn s5_launch_that_waits_for_the_host_is_poisoned_by_id(context: &Context) -> Verdict {
    let (client, (parked, channels), dropped) = (context.open()?, Parked::new(), Calls::default());
    let program = client.compile_mlir(running_total(2))?;
    let outputs = launch(&*program, &[&client.put(1)?], &served_by(watched(channels, &dropped)).with_launch_id(7))?;
    let too_late = parked.next()?;
    ensure!(client.poison_launch(&client.devices()[0], 7, poison("stopping"))?, "a waiting launch was not found");
    all_poisoned(&outputs, &poison("stopping"))?;
    dropped.once()?;
    drop(outputs);
    client.settles_at(0)?;
    // Its memory is gone, and the probe would see a write to it.
    too_late.fill(array_of(values(1)))?;
    client.churn()
}

/// Each level's callback launches the next, and doubles what comes back by another program.
fn s6_callback_may_use_the_client_with_one_worker(context: &Context) -> Verdict {
    fn nested(client: &Fixture, first: Vec<i32>, depth: usize) -> Result<Vec<i32>> {
        let inner = client.clone();
        let channels = replying(move |sent, stream| {
            let sent = integers(sent.as_bytes());
            let answer = inner.upload(&if depth == 0 { sent } else { nested(&inner, sent, depth - 1)? }, [LEN])?;
            let doubled = run1(&*inner.compile_mlir(programs::add())?, &[&answer, &answer])?;
            stream.fill(array_of(doubled.to_vec().wait()?))
        });
        let arguments = [client.upload(&first, [LEN])?, client.upload(&[0; LEN], [LEN])?];
        let outputs = launch(&*client.compile_mlir(exchange())?, &borrow_all(&arguments), &served_by(channels))?;
        outputs.buffers[0].to_vec().wait()
    }
    let client = context.open_with(&ClientOptions::new().with("worker_threads", 1).with("inline_micros", 0))?;
    let expected: Vec<_> = values(1).iter().map(|value| value.wrapping_mul(8)).collect();
    same(&nested(&client, values(1), 2)?, &expected, "the result of three nested launches")
}

fn s6_launches_that_wait_for_the_host_hold_up_nothing(context: &Context) -> Verdict {
    let client = context.open_with(&ClientOptions::new().with("worker_threads", 1).with("inline_micros", 0))?;
    let (program, add) = (client.compile_mlir(exchange())?, client.compile_mlir(programs::add())?);
    let (input, mut waiting) = (client.put(1)?, Vec::new());
    for _ in 0..40 {
        let (parked, channels) = Parked::new();
        waiting.push((launch(&*program, &[&client.put(0)?, &input], &served_by(channels))?, parked.next()?));
    }
    holds(&run1(&*add, &[&input, &input])?, &sum_of(1, 1))?;
    waiting.into_iter().rev().zip(0..).try_for_each(|((outputs, stream), seed)| {
        stream.fill(array_of(values(seed)))?;
        holds(&outputs.buffers[0], &sum_of(1, seed))
    })
}
