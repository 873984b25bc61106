//! A client that keeps what it was lent cannot make the other side of the C API free it too early.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use pjrt_capi::through_c_api;
use pjrt_core::backend::HostLink;
use pjrt_core::*;

use crate::toy::{Kept, Toy};

fn keeping_client() -> (Arc<dyn Client>, Receiver<Kept>) {
    let (keeper, kept) = channel();
    (through_c_api(Toy::client(Some(keeper))).unwrap(), kept)
}

#[test]
fn a_download_ends_only_when_its_destination_is_dropped() {
    let (client, kept) = keeping_client();
    let buffer = client.upload(&[1_u8], [1]).unwrap();
    for is_raw in [false, true] {
        let (lent, returned) = lend(vec![0_u8]);
        let destination = HostDestination::new(lent);
        let started =
            if is_raw { buffer.copy_raw_to_host(0, destination) } else { buffer.copy_to_host(destination, None) };
        let done = started.unwrap();
        assert!(!done.is_ready() && !returned.is_ready());
        let Ok(Kept::Destination(destination)) = kept.recv() else { panic!("no destination was kept") };
        // SAFETY: a destination may be written until it is dropped.
        unsafe { destination.as_mut_ptr().write(7) };
        drop(destination);
        assert_eq!((done.wait(), returned.wait()), (Ok(()), Ok(vec![7])));
    }
}

#[test]
fn a_call_fails_only_when_its_source_or_view_is_dropped() {
    let (client, kept) = keeping_client();
    let shape = Shape::new(ElementType::U8, [0]).unwrap();
    for is_view in [false, true] {
        let (report, outcome) = channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let memory = client.default_memory();
                let made = if is_view {
                    // SAFETY: the array has no bytes.
                    client.create_view(unsafe { View::read_only(DevicePtr::EMPTY, shape.clone(), memory) })
                } else {
                    client.buffer_from_host(HostData::until_transferred(Vec::<u8>::new()), &shape, &memory, None)
                };
                report.send(made.unwrap_err()).unwrap();
            });
            let source = kept.recv().unwrap();
            // On a slow machine this could miss a fault, but it cannot fail without one.
            assert!(outcome.recv_timeout(Duration::from_millis(100)).is_err());
            drop(source);
            assert!(outcome.recv().unwrap().message().ends_with("was kept"));
        });
    }
}

#[test]
fn an_executable_cannot_give_more_results_than_it_first_declared() {
    let executable = keeping_client().0.compile_mlir("").unwrap();
    assert!(executable.run(&[]).unwrap().is_empty());
    let error = executable.run(&[]).unwrap_err();
    assert!(error.message().contains("the results that the executable declares"), "{error}");
}

#[test]
fn a_callback_that_is_called_after_its_launch_fails() {
    let (client, kept) = keeping_client();
    let channels = HostChannels::new().on_send(1, |_| Ok(())).on_recv(2, |stream| stream.fill(HostArray::scalar(1)));
    let options = ExecuteOptions::default().with_channels(channels);
    client.compile_mlir("").unwrap().execute(&[&[]], &options).unwrap()[0].done.wait().unwrap();
    let Ok(Kept::Channels(channels)) = kept.recv() else { panic!("no callbacks were kept") };
    let link = || HostLink::new(&channels, 1).unwrap();
    let sent = link().send(0, Channel::Id(1), HostArray::scalar(1));
    let received = link().recv(0, Channel::Id(2), &Shape::scalar(ElementType::S32));
    for error in [sent.unwrap_err(), received.unwrap_err()] {
        assert!(error.message().ends_with("the launch has already ended"), "{error}");
    }
}

#[test]
fn execute_options_that_we_lack_are_refused_by_name() {
    use pjrt_capi::sys;
    let (plugin, _) = pjrt_capi::export::in_process(Toy::client(None)).unwrap();
    let something = std::ptr::dangling();
    let callbacks = sys::Span { start: something, len: 1 };
    for (name, mut options) in [
        ("multi_slice_config", sys::ExecuteOptions { multi_slice_config: something, ..Default::default() }),
        ("hlo_output_callbacks", sys::ExecuteOptions { hlo_output_callbacks: callbacks, ..Default::default() }),
    ] {
        let mut args = sys::LoadedExecutable_Execute { options: &raw mut options, ..Default::default() };
        // SAFETY: those two are not read, and a null executable is rejected.
        let error = unsafe { plugin.call(&mut args) }.unwrap_err();
        assert_eq!(error, Error::unimplemented(format!("`{name}` is not supported")));
    }
}
