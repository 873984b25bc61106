//! Transfers with the host and custom calls, between kernels and graphs.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use cuda_checks::stand_in::StandIn;
use cudarc::driver::sys;
use pjrt_core::ElementType::F32;
use pjrt_core::{
    Buffer, Client, CustomCall, Error, ErrorCode, ExecuteOptions, HostArray, HostChannels, LoadedExecutable, Result,
    Shape,
};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir;

use crate::kit::{adding, apply, assert_holds, eventually, inline, open, ramp};
use crate::{Body, Outcome, Test, on_stand_in};

const SIDE: usize = 80;
const TRIPS: usize = 12;

pub fn tests() -> Vec<Test> {
    let mut tests = on_stand_in![
        graphs_replay_on_both_sides_of_a_transfer,
        a_large_array_goes_through_staging_and_a_waiting_launch_leaves_the_stream_free,
        any_one_call_of_a_transfer_may_fail,
    ];
    tests.push(("host::a_custom_call_works_on_the_stream".to_owned(), Body::Anywhere(Box::new(custom_call))));
    tests
}

/// Adds 2, in enough kernels and products for a graph.
fn add_two(x: Tensor<'_>) -> Tensor<'_> {
    let [rows, columns] = [0, 1].map(|axis| x.builder().iota(F32, [SIDE, SIDE], axis));
    let identity = rows.eq(columns).convert(F32);
    (x.matmul(identity) + 1.0).matmul(identity) + 1.0
}

/// Each trip adds 2, passes the matrix through `between`, and adds 2 more.
fn looping(
    client: &dyn Client,
    trips: usize,
    between: fn(Tensor<'_>) -> Tensor<'_>,
) -> Result<Box<dyn LoadedExecutable>> {
    let builder = Builder::new("looping");
    let start = [builder.scalar(0), builder.parameter(F32, [SIDE, SIDE])];
    let end = builder.while_loop(&start, |v| v[0].lt(trips), |v| vec![v[0] + 1, add_two(between(add_two(v[1])))]);
    client.compile_mlir(builder.finish(&[end[1]])?.to_string())
}

fn through_the_host(x: Tensor<'_>) -> Tensor<'_> {
    let builder = x.builder();
    builder.recv(2, &[x.shape().unwrap()], builder.send(1, &[x], builder.after_all(&[]))).0[0]
}

fn numbers(start: usize, count: usize) -> Vec<f32> {
    (start..start + count).map(|number| number as f32).collect()
}

/// Launches with a host that adds 1.
fn run(executable: &dyn LoadedExecutable, argument: &dyn Buffer) -> Result<Vec<f32>> {
    let last = Arc::new(Mutex::new(None));
    let kept = last.clone();
    let take = move |array: HostArray| {
        assert_eq!(thread::current().name(), Some("pjrt-worker"), "a user's code is on a thread of the backend's");
        let more: Vec<f32> = array.as_slice::<f32>()?.iter().map(|number| number + 1.).collect();
        *kept.lock().unwrap() = Some(HostArray::new(more, array.shape().dims())?);
        Ok(())
    };
    let channels = HostChannels::new().on_send(1, take);
    let channels = channels.on_recv(2, move |stream| stream.fill(last.lock().unwrap().take().unwrap()));
    executable.execute(&[&[argument]], &ExecuteOptions::default().with_channels(channels))?[0].buffers[0]
        .to_vec()
        .wait()
}

fn graphs_replay_on_both_sides_of_a_transfer(stand_in: StandIn) -> Outcome {
    let client = open(inline().with("cuda_graphs", true))?;
    let program = looping(&*client, TRIPS, through_the_host)?;
    for start in 0..3 {
        let result = run(&*program, &*client.upload(&numbers(start, SIDE * SIDE), [SIDE, SIDE])?)?;
        assert!(result == numbers(start + 5 * TRIPS, SIDE * SIDE), "wrong result");
    }
    assert!(stand_in.count("cuGraphLaunch") >= 4 * TRIPS as u64, "{} graphs", stand_in.count("cuGraphLaunch"));
    assert!(stand_in.count("cuMemHostAlloc") <= 4, "pinned memory is not used again");
    Ok(())
}

fn a_large_array_goes_through_staging_and_a_waiting_launch_leaves_the_stream_free(stand_in: StandIn) -> Outcome {
    const COUNT: usize = (9 << 20) / size_of::<f32>();
    let (client, builder) = (open(inline())?, Builder::new("there_and_back"));
    let text = builder.finish(&[through_the_host(builder.parameter(F32, [COUNT]))])?.to_string();
    let (program, argument) = (client.compile_mlir(text)?, client.upload(&numbers(0, COUNT), [COUNT])?);
    let ((sender, sent), (parker, parked)) = (mpsc::channel(), mpsc::channel());
    let gone = || Error::internal("the test is gone");
    let channels = HostChannels::new()
        .on_send(1, move |array| sender.send(array).or(Err(gone())))
        .on_recv(2, move |stream| parker.send(stream).or(Err(gone())));
    let copies = stand_in.count("cuMemcpyAsync");
    let outputs = program.execute(&[&[&argument]], &ExecuteOptions::default().with_channels(channels))?;
    assert!(sent.recv()?.as_slice::<f32>()? == numbers(0, COUNT), "wrong result");
    assert!(stand_in.count("cuMemcpyAsync") >= copies + 3, "the array did not go in chunks");

    let stream = parked.recv()?;
    assert_holds(&*apply(&*client.compile_mlir(adding(1))?, &*client.upload(&ramp(0), [ramp(0).len()])?)?, &ramp(1));
    stream.fill(HostArray::new(numbers(7, COUNT), [COUNT])?)?;
    assert_holds(&*outputs[0].buffers[0], &numbers(7, COUNT));
    Ok(())
}

/// The failure is an error or has no effect, the same client works afterwards, and nothing leaks.
fn any_one_call_of_a_transfer_may_fail(stand_in: StandIn) -> Outcome {
    let client = open(inline().with("pool_limit", 0))?;
    let (program, argument) =
        (looping(&*client, 1, through_the_host)?, client.upload(&numbers(0, SIDE * SIDE), [SIDE, SIDE])?);
    let attempt = || run(&*program, &*argument).map(|seen| assert!(seen == numbers(5, SIDE * SIDE), "wrong result"));
    let in_use = || client.memory_stats(argument.memory()).unwrap().bytes_in_use;
    attempt()?;
    let mut errors = 0;
    for function in ["cuMemcpyAsync", "cuEventRecord", "cuStreamWaitEvent", "cuEventSynchronize"] {
        for calls_to_pass in 0.. {
            let [failures] = stand_in.growth(["failures"], || {
                stand_in.fail(function, calls_to_pass);
                errors += attempt().inspect_err(|error| assert!(error.message().contains(function))).is_err() as usize;
                stand_in.disarm();
            });
            attempt()?;
            eventually("all but the argument is freed", || in_use() == argument.on_device_size());
            if failures == 0 {
                break;
            }
        }
    }
    assert!(errors >= 10, "only {errors} failures were reported");
    Ok(())
}

fn custom_call() -> Outcome {
    fn copied(x: Tensor<'_>) -> Tensor<'_> {
        x.builder().custom_call(ir::CustomCall::new("copy"), &[x], &[Shape::new(F32, [SIDE, SIDE]).unwrap()])[0]
    }
    let client = open(inline().with("cuda_graphs", true))?;
    client.register("copy", |call: CustomCall| {
        assert_eq!(call.inputs[0].as_slice::<f32>().unwrap_err().code(), ErrorCode::FailedPrecondition);
        let (from, to) = (call.inputs[0].address().addr() as u64, call.outputs[0].address().addr() as u64);
        let stream = std::ptr::with_exposed_provenance_mut(call.stream.expect("CUDA has a stream"));
        // SAFETY: both arrays have this size, and are valid in the order of the stream, whose context is current.
        let status = unsafe { sys::cuMemcpyAsync(to, from, call.inputs[0].shape().device_bytes(), stream) };
        status.result().map_err(|error| Error::internal(error.to_string()))
    })?;
    let program = looping(&*client, TRIPS, copied)?;
    for start in 0..2 {
        let result = apply(&*program, &*client.upload(&numbers(start, SIDE * SIDE), [SIDE, SIDE])?)?;
        assert_holds(&*result, &numbers(start + 4 * TRIPS, SIDE * SIDE));
    }
    Ok(())
}
