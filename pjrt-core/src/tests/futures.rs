//! Launching from a task: no poll waits, and a launch that nobody awaits is stopped.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::fake::{ENDLESS, Rig, eventually, value_of};
use crate::{Buffer, CancelHandle, ErrorCode, ExecuteOptions};

fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn finish<F: Future + ?Sized>(mut future: Pin<&mut F>) -> F::Output {
    let start = Instant::now();
    loop {
        if let Poll::Ready(output) = poll(future.as_mut()) {
            return output;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "the future never resolved");
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn launches_beyond_the_backlog_wait_in_their_futures_and_hold_no_memory() {
    const TASKS: usize = 200;
    let rig = Rig::new(&[]);
    let looping = rig.client.compile_mlir("looping").unwrap();
    let endless = rig.scalar(ENDLESS);
    let one = rig.scalar(1);
    let blocking_arguments: [&dyn Buffer; 1] = [&endless];
    let short_arguments: [&dyn Buffer; 1] = [&one];
    let mut blockers: Vec<_> = (0..2).map(|_| Box::pin(looping.run_async(&blocking_arguments))).collect();
    for blocker in &mut blockers {
        assert!(poll(blocker.as_mut()).is_pending());
    }
    eventually(|| rig.machine.endless_launches() == 2);

    // Both workers are busy for ever, so a poll that waited for the backlog would never return.
    let mut tasks: Vec<_> = (0..TASKS).map(|_| Box::pin(looping.run_async(&short_arguments))).collect();
    let mut results: Vec<_> = tasks.iter_mut().map(|task| poll(task.as_mut())).collect();
    let unfinished_launches = rig.stats().live_allocations - results.iter().filter(|result| result.is_ready()).count();
    assert!(unfinished_launches < 40, "{unfinished_launches} allocations");

    drop(blockers);
    eventually(|| rig.machine.endless_launches() == 0);
    for (task, result) in tasks.iter_mut().zip(&mut results) {
        if result.is_pending() {
            *result = Poll::Ready(finish(task.as_mut()));
        }
        assert!(matches!(result, Poll::Ready(Ok(buffers)) if value_of(&buffers[0]) == 2));
    }
}

#[test]
fn a_future_that_is_dropped_in_the_queue_gives_up_its_place() {
    let rig = Rig::new(&[]);
    let looping = rig.client.compile_mlir("looping").unwrap();
    let endless = rig.scalar(ENDLESS);
    let arguments: [&dyn Buffer; 1] = [&endless];
    for _ in 0..3 {
        let mut tasks: Vec<_> = (0..100).map(|_| Box::pin(looping.run_async(&arguments))).collect();
        for task in &mut tasks {
            assert!(poll(task.as_mut()).is_pending());
        }
    }
    let results = finish(pin!(looping.run_async(&[&rig.scalar(4)]))).unwrap();
    assert_eq!(value_of(&results[0]), 5);
    eventually(|| rig.machine.endless_launches() == 0 && rig.stats().live_allocations == 2);
}

#[test]
fn a_deadline_or_a_handle_ends_every_kind_of_wait() {
    let rig = Rig::new(&[]);
    let looping = rig.client.compile_mlir("looping").unwrap();
    let increment = rig.client.compile_mlir("increment").unwrap();
    let soon = || ExecuteOptions::default().with_deadline(Instant::now() + Duration::from_millis(5));

    let (late, open) = rig.gate();
    let error = finish(pin!(increment.execute_async(&[&[&late]], &soon()))).unwrap_err();
    assert_eq!(error.code(), ErrorCode::DeadlineExceeded);
    open(7);
    assert_eq!(value_of(&late), 7, "a launch that never had its turn donates nothing");

    let endless = rig.scalar(ENDLESS);
    let error = finish(pin!(looping.execute_async(&[&[&endless]], &soon()))).unwrap_err();
    assert_eq!(error.code(), ErrorCode::DeadlineExceeded);

    let handle = CancelHandle::new();
    let options = ExecuteOptions::default().with_cancel(&handle);
    let lists: [&[&dyn Buffer]; 1] = [&[&endless]];
    let mut tasks: Vec<_> = (0..100).map(|_| Box::pin(looping.execute_async(&lists, &options))).collect();
    for task in &mut tasks {
        assert!(poll(task.as_mut()).is_pending());
    }
    handle.cancel();
    for task in &mut tasks {
        assert_eq!(finish(task.as_mut()).unwrap_err().code(), ErrorCode::Cancelled);
    }
    eventually(|| rig.machine.endless_launches() == 0);
}

#[test]
fn finishing_does_not_cancel_the_callers_handle_and_poison_is_an_error() {
    let rig = Rig::new(&[]);
    let next = rig.client.compile_mlir("next").unwrap();
    let handle = CancelHandle::new();
    let options = ExecuteOptions::default().with_cancel(&handle);
    let outputs = finish(pin!(next.execute_async(&[&[&rig.scalar(1)]], &options))).unwrap();
    assert_eq!(value_of(&outputs[0].buffers[0]), 2);
    assert!(!handle.is_cancelled());

    let (poisoned, open) = rig.gate();
    drop(open);
    let error = finish(pin!(next.run_async(&[&poisoned]))).unwrap_err();
    assert!(error.message().contains("transfer manager was dropped"), "{error}");
}

#[test]
fn a_launch_that_lacks_memory_waits_for_it_in_its_future() {
    // Room for two arguments and one result.
    let rig = Rig::new(&[("memory_limit", 3 * 64)]);
    let looping = rig.client.compile_mlir("looping").unwrap();
    let endless = rig.scalar(ENDLESS);
    let one = rig.scalar(1);
    let blocking_arguments: [&dyn Buffer; 1] = [&endless];
    let short_arguments: [&dyn Buffer; 1] = [&one];
    let mut blocker = Box::pin(looping.run_async(&blocking_arguments));
    assert!(poll(blocker.as_mut()).is_pending());
    eventually(|| rig.machine.endless_launches() == 1);
    let mut task = pin!(looping.run_async(&short_arguments));
    assert!(poll(task.as_mut()).is_pending());
    drop(blocker);
    assert_eq!(value_of(&finish(task).unwrap()[0]), 2);
}
