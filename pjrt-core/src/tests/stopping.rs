//! Launches that turn out to be long: they do not hold up their caller or their client, and they can be stopped.

use std::time::{Duration, Instant};

use super::fake::{ENDLESS, FAULTY, Rig, eventually, value_of};
use crate::{CancelHandle, CompileOptions, DeviceAssignment, Error, ErrorCode, ExecuteOptions, Program};

/// Options under which a launch that should have been stopped fails its test, instead of hanging it.
fn guarded(handle: &CancelHandle) -> ExecuteOptions {
    ExecuteOptions::default().with_cancel(handle).with_deadline(Instant::now() + Duration::from_secs(60))
}

#[test]
fn a_launch_whose_length_depends_on_its_data_does_not_hold_up_its_caller() {
    let rig = Rig::new(&[("inline_micros", 50_000)]);
    rig.client.register("anything", |_| Ok(())).unwrap();
    for name in ["looping", "branching", "calling"] {
        let program = rig.client.compile_mlir(name).unwrap();
        for _ in 0..3 {
            assert_eq!(value_of(&program.run(&[&rig.scalar(1)]).unwrap()[0]), 2);
        }
        let handle = CancelHandle::new();
        let outputs = program.execute(&[&[&rig.scalar(ENDLESS)]], &guarded(&handle)).unwrap();
        eventually(|| rig.machine.endless_launches() == 1);
        handle.cancel();
        assert_eq!(outputs[0].done.wait().unwrap_err().code(), ErrorCode::Cancelled, "{name}");
        assert_eq!(rig.machine.endless_launches(), 0);
    }
}

#[test]
fn a_short_launch_of_such_a_program_has_ended_when_the_call_returns() {
    let rig = Rig::new(&[]);
    let program = rig.client.compile_mlir("looping").unwrap();
    for _ in 0..100 {
        assert_eq!(program.execute(&[&[&rig.scalar(1)]], &Default::default()).unwrap()[0].done.outcome(), Some(Ok(())));
    }
}

#[test]
fn launches_that_never_end_do_not_use_up_the_workers() {
    let rig = Rig::new(&[("worker_threads", 1), ("inline_micros", 0)]);
    let program = rig.client.compile_mlir("looping").unwrap();
    let handle = CancelHandle::new();
    let argument = rig.scalar(ENDLESS);
    let endless = program.execute(&[&[&argument]], &guarded(&handle)).unwrap();
    eventually(|| rig.machine.endless_launches() == 1);
    for _ in 0..3 {
        assert_eq!(value_of(&program.run(&[&rig.scalar(1)]).unwrap()[0]), 2);
    }
    handle.cancel();
    assert_eq!(endless[0].done.wait().unwrap_err().code(), ErrorCode::Cancelled);
}

#[test]
fn a_launch_that_never_ends_does_not_hide_a_lack_of_memory() {
    let rig = Rig::new(&[("memory_limit", 1024), ("inline_micros", 0)]);
    let program = rig.client.compile_mlir("looping").unwrap();
    let handle = CancelHandle::new();
    let endless = program.execute(&[&[&rig.scalar(ENDLESS)]], &guarded(&handle)).unwrap();
    eventually(|| rig.machine.endless_launches() == 1);
    let error = rig.client.upload(&[0u8; 1024], [1024]).map(drop).unwrap_err();
    assert_eq!(error.code(), ErrorCode::ResourceExhausted);
    handle.cancel();
    assert_eq!(endless[0].done.wait().unwrap_err().code(), ErrorCode::Cancelled);
}

#[test]
fn a_queue_behind_a_launch_that_never_ends_lets_its_caller_go() {
    /// Just enough to meet back-pressure.
    const QUEUED: usize = 33;
    let rig = Rig::new(&[("inline_micros", 0)]);
    let program = rig.client.compile_mlir("looping").unwrap();
    let handle = CancelHandle::new();
    let endless = program.execute(&[&[&rig.scalar(ENDLESS)]], &guarded(&handle)).unwrap();
    eventually(|| rig.machine.endless_launches() == 1);
    for _ in 0..QUEUED {
        rig.run("next", &[&endless[0].buffers[0]]).unwrap();
    }
    handle.cancel();
    assert_eq!(endless[0].done.wait().unwrap_err().code(), ErrorCode::Cancelled);
}

#[test]
fn a_device_that_fails_stops_one_that_it_never_talks_to() {
    let rig = Rig::with_devices(2, &[("inline_micros", 0)]);
    let options = CompileOptions::assigned(DeviceAssignment::new(2, 1, [0, 1]).unwrap());
    let program = rig.client.compile(Program::mlir("looping"), &options).unwrap();
    let put = |value: i32, device: usize| {
        rig.client.upload_to(&[value], [], &rig.client.devices()[device].default_memory()).unwrap()
    };
    let outputs = program.execute(&[&[&put(ENDLESS, 0)], &[&put(FAULTY, 1)]], &Default::default()).unwrap();
    for own in &outputs {
        assert_eq!(own.done.wait_timeout(Duration::from_secs(60)), Some(Err(Error::internal("fault"))));
    }
    assert_eq!(rig.machine.endless_launches(), 0);
}

#[test]
fn an_early_deadline_is_not_held_up_by_a_later_one_or_by_a_callback_that_blocks() {
    let rig = Rig::new(&[]);
    let (input, _open) = rig.gate();
    let within = |time| {
        let options = ExecuteOptions::default().with_deadline(Instant::now() + time);
        rig.run_with("next", &[&input], &options).unwrap().ready_event()
    };
    let distant = within(Duration::from_secs(3600));
    let second = within(Duration::from_millis(100));
    let first = within(Duration::from_millis(50));
    let waited_for = second.clone();
    first.on_ready(move |_| drop(waited_for.wait()));
    for event in [first, second] {
        let outcome = event.wait_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(outcome.unwrap_err().code(), ErrorCode::DeadlineExceeded);
    }
    assert!(!distant.is_ready());
}
