//! Two-stage readiness: work follows work onto a stream without the host waiting.

use super::fake::{Rig, eventually, value_of};
use crate::{Error, HostData, Shape};

#[test]
fn a_whole_chain_reaches_the_device_before_any_of_it_ends() {
    let rig = Rig::new(&[]);
    rig.machine.use_stream();
    let (shape, memory) = (Shape::scalar(crate::ElementType::S32), rig.client.default_memory());
    let uploaded = rig.client.buffer_from_host(HostData::until_transferred(vec![1]), &shape, &memory, None).unwrap();
    let copied = rig.run("next", &[&uploaded]).unwrap().copy_to_memory(&memory).unwrap();
    let before_donation = copied.to_vec::<i32>();
    let last = rig.run("increment", &[&copied]).unwrap();
    assert_eq!(rig.machine.sequenced(), 5);
    assert!(!last.ready_event().is_ready());
    rig.machine.finish_all();
    assert_eq!((before_donation.wait().unwrap()[0], value_of(&last)), (2, 3));
    rig.machine.assert_no_fault();
}

#[test]
fn a_caller_far_ahead_of_the_device_reuses_memory_behind_fences() {
    let rig = Rig::new(&[]);
    rig.machine.use_stream();
    let step = |value: Box<_>, _| rig.run("spacious", &[&rig.run("next", &[&value]).unwrap()]).unwrap();
    let last = (0..100).fold(rig.scalar(0), step);
    assert_eq!((rig.machine.sequenced(), rig.machine.allocations()), (200, 3));
    rig.machine.finish_all();
    assert_eq!(value_of(&last), 200);
    drop(last);
    eventually(|| rig.stats().bytes_in_use == 0);
    rig.machine.assert_no_fault();
}

#[test]
fn a_reader_is_not_overtaken_by_the_reuse_of_what_it_reads() {
    let rig = Rig::new(&[]);
    let (deleted, other) = (rig.scalar(10), rig.scalar(20));
    rig.machine.use_stream();
    let download = deleted.to_vec::<i32>();
    drop(deleted);
    let output = rig.run("next", &[&other]).unwrap();
    assert_eq!(rig.machine.allocations(), 2);
    rig.machine.finish_all();
    assert_eq!((download.wait().unwrap()[0], value_of(&output)), (10, 21));
}

#[test]
fn a_late_failure_poisons_what_was_sequenced_behind_it_by_data_only() {
    let rig = Rig::new(&[]);
    let input = rig.scalar(1);
    rig.machine.use_stream();
    let dependent = rig.run("next", &[&rig.run("next", &[&input]).unwrap()]).unwrap();
    let after_reader = rig.run("increment", &[&input]).unwrap();
    rig.machine.finish(0, Err(Error::internal("fault")));
    rig.machine.finish_all();
    assert_eq!(dependent.ready_event().wait(), Err(Error::internal("fault")));
    assert_eq!(value_of(&after_reader), 2);
}
