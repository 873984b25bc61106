//! Sharing a process with other users of CUDA, and its end.

use std::ptr::null_mut;
use std::sync::Mutex;
use std::thread;

use cuda_checks::stand_in::StandIn;
use cudarc::driver::sys::{self, CUstreamCaptureMode};

use crate::graphs::{counting, matrix, upload};
use crate::kit::{apply, assert_holds, eventually, inline, open};
use crate::{Outcome, Test, on_stand_in};

pub fn tests() -> Vec<Test> {
    on_stand_in![
        nothing_is_called_once_the_process_exits,
        a_kernel_that_never_ends_does_not_keep_the_process_alive,
        another_librarys_capture_disturbs_nothing,
    ]
}

/// A thread drops the last handles after NVIDIA's exit handlers have run.
fn nothing_is_called_once_the_process_exits(_: StandIn) -> Outcome {
    static HANDLES: Mutex<Option<Box<dyn Send>>> = Mutex::new(None);
    extern "C" fn drop_handles() {
        thread::spawn(|| drop(HANDLES.lock().unwrap().take())).join().unwrap();
        // The backend's own threads do some of the releasing.
        thread::sleep(std::time::Duration::from_millis(200));
    }
    // SAFETY: the handler may run at any time. It is the first, so it runs last.
    unsafe { libc::atexit(drop_handles) };

    let client = open(inline())?;
    let program = client.compile_mlir(counting(2))?;
    let result = apply(&*program, &*upload(&*client, 0)?)?;
    assert_holds(&*result, &matrix(2));
    *HANDLES.lock().unwrap() = Some(Box::new((client, program, result)));
    Ok(())
}

fn a_kernel_that_never_ends_does_not_keep_the_process_alive(stand_in: StandIn) -> Outcome {
    let client = open(inline())?;
    let program = client.compile_mlir(counting(2))?;
    let held = stand_in.hold();
    let result = apply(&*program, &*upload(&*client, 0)?)?;
    eventually("a thread waits in the driver", || stand_in.count("host waits") > 0);
    std::mem::forget((held, client, program, result));
    Ok(())
}

/// PyTorch captures in the global mode, which forbids every thread in the default mode to wait or allocate.
fn another_librarys_capture_disturbs_nothing(_: StandIn) -> Outcome {
    let client = open(inline())?;
    let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    let mut context = null_mut();
    let mut stream = null_mut();
    // SAFETY: the driver is initialised, and each call writes one handle or takes live ones.
    unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
        sys::cuCtxPushCurrent_v2(context).result().unwrap();
        sys::cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32).result().unwrap();
        sys::cuStreamBeginCapture_v2(stream, global).result().unwrap();
    }

    let program = client.compile_mlir(counting(4))?;
    for start in 0..3 {
        assert_holds(&*apply(&*program, &*upload(&*client, start)?)?, &matrix(start + 4));
    }
    drop((client, program));

    let mut mode = global;
    // SAFETY: as above.
    unsafe {
        sys::cuStreamEndCapture(stream, &mut null_mut()).result().expect("the capture is not spoilt");
        sys::cuThreadExchangeStreamCaptureMode(&mut mode).result().unwrap();
    }
    assert_eq!(mode, global, "the caller's mode comes back");
    Ok(())
}
