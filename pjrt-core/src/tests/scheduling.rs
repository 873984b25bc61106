//! Which thread runs work, and that none of it holds up the rest.

use std::sync::{Arc, Barrier, mpsc};

use super::fake::{Rig, SLOW, value_of};
use crate::{ElementType, Error, ExecuteOptions, ExecutionMode, HostData, Shape};

#[test]
fn short_ready_work_has_ended_when_the_call_returns() {
    let rig = Rig::new(&[("inline_micros", 200)]);
    assert_eq!(rig.run("next", &[&rig.scalar(1)]).unwrap().ready_event().outcome(), Some(Ok(())));
}

#[test]
fn a_program_that_proves_slow_moves_to_a_worker() {
    let rig = Rig::new(&[("inline_micros", SLOW.as_micros() as usize / 2), ("worker_threads", 1)]);
    let input = rig.scalar(1);
    for _ in 0..2 {
        assert!(rig.run("slow", &[&input]).unwrap().ready_event().is_ready());
    }
    let is_pending_on_return = || !rig.run("slow", &[&input]).unwrap().ready_event().is_ready();
    assert!((0..1000).any(|_| is_pending_on_return()));
}

#[test]
fn a_long_chain_needs_no_stack_whether_it_runs_or_is_poisoned() {
    const LENGTH: i32 = 100_000;
    let rig = Rig::new(&[]);
    let chain = |first| (0..LENGTH).fold(first, |value, _| rig.run("increment", &[&value]).unwrap());
    let (first, open) = rig.gate();
    let last = chain(first);
    open(0);
    assert_eq!(value_of(&last), LENGTH);
    let (first, open) = rig.gate();
    let last = chain(first);
    drop(open);
    assert!(last.ready_event().wait().unwrap_err().message().contains("transfer manager was dropped"));
}

#[test]
fn callbacks_that_block_do_not_use_up_the_workers() {
    const CALLBACKS: usize = 6;
    let rig = Rig::new(&[("worker_threads", 1)]);
    let (input, open) = rig.gate();
    let together = Arc::new(Barrier::new(CALLBACKS + 1));
    for _ in 0..CALLBACKS {
        let together = together.clone();
        rig.run("next", &[&input]).unwrap().ready_event().on_ready(move |_| _ = together.wait());
    }
    let last = rig.run("increment", &[&input]).unwrap();
    open(1);
    assert_eq!(value_of(&last), 2);
    together.wait();
}

#[test]
fn a_caller_is_kept_from_running_far_ahead() {
    let rig = Rig::new(&[]);
    let options = ExecuteOptions::default().with_mode(ExecutionMode::Asynchronous);
    let last = (0..200).fold(rig.scalar(0), |value, _| rig.run_with("slow", &[&value], &options).unwrap());
    assert_eq!(value_of(&last), 200);
    assert!(rig.stats().peak_bytes_in_use < 40 * 64, "{:?}", rig.stats());
}

#[test]
fn a_poisoned_launch_fails_at_once_and_never_runs() {
    let rig = Rig::new(&[]);
    let (input, open) = rig.gate();
    let output = rig.run_with("increment", &[&input], &ExecuteOptions::default().with_launch_id(7)).unwrap();
    let poison = || rig.client.poison_launch(&rig.client.devices()[0], 7, Error::internal("stop")).unwrap();
    assert!(poison() && !poison());
    assert_eq!(output.ready_event().outcome(), Some(Err(Error::internal("stop"))));
    let memory = output.external_reference().unwrap();
    open(41);
    assert!(output.release_ownership(true).is_err());
    // SAFETY: the reference keeps the scalar, and the release has waited for all that could write it.
    assert_eq!(unsafe { memory.address().as_ptr().cast::<i32>().read() }, 41);
}

#[test]
fn later_chunks_win_and_gaps_are_zero() {
    let rig = Rig::new(&[("inline_micros", 0)]);
    let (shape, memory) = (Shape::new(ElementType::U8, [8]).unwrap(), rig.client.default_memory());
    drop(rig.client.upload(&[0xffu8; 8], [8]));
    let manager = rig.client.create_transfer_manager(&[shape], &memory).unwrap();
    let (done, heard) = mpsc::channel();
    manager.transfer_chunk(0, 1, HostData::until_transferred(vec![1u8; 4]), false).unwrap();
    manager.transfer_chunk(0, 6, HostData::borrowed(&[3u8]), false).unwrap();
    manager.transfer_chunk(0, 2, HostData::borrowed(&[2u8; 2]).on_done(move || done.send(()).unwrap()), true).unwrap();
    heard.try_recv().unwrap();
    assert_eq!(manager.retrieve_buffer(0).unwrap().to_bytes().wait().unwrap(), [0, 1, 2, 2, 1, 0, 3, 0]);
}
