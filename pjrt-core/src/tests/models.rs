//! The real events, holds, donation and workers under loom, which tries every order of their threads' steps.
//!
//! `cargo test -p pjrt-core --lib --features loom models`. The other tests cannot run with that feature.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use loom::thread::{self, JoinHandle};

use super::fake::{Machine, Rig};
use crate::backend::Fence;
use crate::event::Stage;
use crate::{AlignedVec, Buffer, ElementType, Error, Event, ExecuteOptions, ExecutionMode, HostData, Result, Shape};

const STACK_BYTES: usize = 1 << 16;
/// For the models of a whole client. Those of one event have no bound.
const PREEMPTIONS: usize = 5;

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(body).unwrap()
}

/// Explores the orders in which threads are interrupted at most `preemptions` times, or `LOOM_MAX_PREEMPTIONS`.
fn explore(preemptions: Option<usize>, model: impl Fn() + Clone + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(preemptions);
    builder.max_branches = 10_000;
    // Loom's own first thread has a small stack.
    builder.check(move || drop(spawn(model.clone())));
}

/// Also checks that no memory is used after it is freed, and that each allocation is freed once.
fn explore_client(model: fn(Arc<Rig>)) {
    let previous = Arc::new(Mutex::new(None::<Arc<Machine>>));
    // The workers of one order have all ended when the next begins.
    let audit = |previous: &Mutex<Option<Arc<Machine>>>| {
        if let Some(machine) = previous.lock().unwrap().take() {
            machine.assert_no_fault();
            assert_eq!(machine.live_allocations(), 0);
        }
    };
    let shared = previous.clone();
    explore(Some(PREEMPTIONS), move || {
        audit(&shared);
        let rig = Rig::new(&[("pool_limit", 0), ("worker_threads", 1)]);
        *shared.lock().unwrap() = Some(rig.machine.clone());
        model(Arc::new(rig));
    });
    audit(&previous);
}

fn shared(buffer: Box<dyn Buffer>) -> Arc<dyn Buffer> {
    buffer.into()
}

/// The value of a use that has won its race, or `None` if it has lost to a deletion.
fn unless_deleted(output: Result<Box<dyn Buffer>>) -> Option<i32> {
    let output = output.inspect_err(|error| assert!(error.message().contains("deleted or donated"), "{error}")).ok()?;
    output.ready_event().wait().unwrap();
    let memory = output.external_reference().unwrap();
    // SAFETY: the reference keeps the scalar, which is ready.
    Some(unsafe { memory.address().as_ptr().cast::<i32>().read() })
}

#[test]
fn a_callback_and_a_waiter_each_hear_one_outcome() {
    explore(None, || {
        let (promise, event) = Event::pending();
        let (told, heard) = Event::pending();
        let waited = event.clone();
        let waiter = spawn(move || waited.wait());
        spawn(move || promise.resolve(Err(Error::internal("no"))));
        event.on_ready(move |outcome| told.resolve(outcome));
        assert_eq!((heard.wait(), waiter.join().unwrap()), (Err(Error::internal("no")), Err(Error::internal("no"))));
    });
}

#[test]
fn a_future_is_always_woken() {
    explore(None, || {
        let (promise, event) = Event::pending();
        spawn(move || promise.resolve(Ok(())));
        assert_eq!(loom::future::block_on(event), Ok(()));
    });
}

#[test]
fn of_two_outcomes_one_stands() {
    explore(None, || {
        let (promise, event) = Event::pending();
        let rival = event.clone();
        let poisoner = spawn(move || rival.settle(Err(Error::internal("poison"))).is_some());
        promise.resolve(Ok(()));
        let seen = event.wait();
        assert_eq!(poisoner.join().unwrap(), seen.is_err());
        assert_eq!(event.outcome(), Some(seen));
    });
}

#[test]
fn sequenced_work_has_a_fence_until_it_ends() {
    explore(None, || {
        let (promise, event) = Event::pending();
        spawn(move || {
            promise.sequence(Fence::new(Arc::new(())));
            promise.resolve(Ok(()));
        });
        event.block_until(Stage::Sequenced, None);
        assert!(event.fence().is_some() || event.is_ready());
    });
}

#[test]
fn a_delete_races_with_a_use() {
    explore_client(|rig| {
        let buffer = shared(rig.scalar(1));
        let deleted = buffer.clone();
        spawn(move || deleted.delete());
        assert!(matches!(unless_deleted(rig.run("next", &[&buffer])), None | Some(2)));
    });
}

#[test]
fn one_of_two_donations_wins() {
    explore_client(|rig| {
        let buffer = shared(rig.scalar(1));
        let donate = move || unless_deleted(rig.run("increment", &[&buffer]));
        let rival = spawn(donate.clone());
        assert!(matches!((donate(), rival.join().unwrap()), (Some(2), None) | (None, Some(2))));
    });
}

#[test]
fn a_reader_never_sees_what_a_donation_writes() {
    explore_client(|rig| {
        let buffer = shared(rig.scalar(1));
        let read = buffer.clone();
        let reader = spawn(move || unless_deleted(read.copy_to_memory(read.memory())));
        assert_eq!(unless_deleted(rig.run("increment", &[&buffer])), Some(2));
        assert!(matches!(reader.join().unwrap(), None | Some(1)));
    });
}

#[test]
fn launches_that_each_donate_what_the_other_reads_do_not_deadlock() {
    explore_client(|rig| {
        let (x, y) = (shared(rig.scalar(10)), shared(rig.scalar(20)));
        let (other_rig, other_x, other_y) = (rig.clone(), x.clone(), y.clone());
        let rival = spawn(move || unless_deleted(other_rig.run("accumulate", &[&other_y, &other_x])));
        let outcomes = (unless_deleted(rig.run("accumulate", &[&x, &y])), rival.join().unwrap());
        assert!(matches!(outcomes, (Some(31), None) | (None, Some(31))));
        assert_ne!(x.is_deleted(), y.is_deleted());
    });
}

#[test]
fn an_external_reference_races_with_a_donation() {
    explore_client(|rig| {
        let buffer = shared(rig.scalar(1));
        let referenced = buffer.clone();
        let holder = spawn(move || referenced.external_reference().ok());
        assert_eq!(unless_deleted(rig.run("increment", &[&buffer])), Some(2));
        // SAFETY: the reference keeps the scalar.
        let seen = holder.join().unwrap().map(|memory| unsafe { memory.address().as_ptr().cast::<i32>().read() });
        assert!(matches!(seen, None | Some(1)));
    });
}

#[test]
fn a_source_is_released_once_and_after_its_reader() {
    explore_client(|rig| {
        let (releases, (told, released)) = (Arc::new(AtomicUsize::new(0)), Event::pending());
        let (lent, returned) = crate::lend(AlignedVec::from_slice(&[1]));
        let counter = releases.clone();
        let data = HostData::zero_copy(lent).on_done(move || {
            counter.fetch_add(1, Relaxed);
            told.resolve(Ok(()));
        });
        let (shape, memory) = (Shape::scalar(ElementType::S32), rig.client.default_memory());
        let buffer = shared(rig.client.buffer_from_host(data, &shape, &memory, None).unwrap());
        let read = buffer.clone();
        let reader = spawn(move || unless_deleted(rig.run("next", &[&read])));
        buffer.delete();
        let mut source = returned.wait().unwrap();
        source[0] = -7;
        assert!(matches!(reader.join().unwrap(), None | Some(2)));
        released.wait().unwrap();
        assert_eq!(releases.load(Relaxed), 1);
    });
}

#[test]
fn work_outlives_its_handles_and_its_client() {
    explore_client(|rig| {
        let options = ExecuteOptions::default().with_mode(ExecutionMode::Asynchronous);
        let first = rig.run_with("next", &[&rig.scalar(1)], &options).unwrap();
        let second = rig.run("increment", &[&first]);
        drop((rig, first));
        assert_eq!(unless_deleted(second), Some(3));
    });
}

#[test]
fn a_launch_races_with_the_end_of_the_work_that_it_follows() {
    explore_client(|rig| {
        let input = rig.scalar(1);
        rig.machine.use_stream();
        let first = rig.run("next", &[&input]).unwrap();
        let machine = rig.machine.clone();
        let device = spawn(move || machine.finish(0, Ok(())));
        let options = ExecuteOptions::default().with_mode(ExecutionMode::Synchronous);
        let second = rig.run_with("increment", &[&input], &options);
        rig.machine.finish(1, Ok(()));
        device.join().unwrap();
        assert_eq!((unless_deleted(Ok(first)), unless_deleted(second)), (Some(2), Some(2)));
    });
}

#[test]
fn a_stop_races_with_the_input_that_a_launch_waits_for() {
    explore_client(|rig| {
        let (promise, dependency) = Event::pending();
        let input = rig.scalar(1).donate_with_control_dependency(dependency).unwrap();
        let handle = crate::CancelHandle::new();
        let output = rig.run_with("increment", &[&input], &ExecuteOptions::default().with_cancel(&handle)).unwrap();
        promise.resolve(Ok(()));
        handle.cancel();
        match output.ready_event().wait() {
            Ok(()) => assert_eq!(unless_deleted(Ok(output)), Some(2)),
            Err(error) => assert_eq!(error.code(), crate::ErrorCode::Cancelled),
        }
    });
}
