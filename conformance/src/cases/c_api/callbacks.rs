//! Group S as a C caller sees it: lists of callbacks, chunks and their deleters, and the functions of a stream.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, mpsc};

use pjrt_capi::sys;
use pjrt_core::{Error, Result};

use super::session::Session;
use crate::kit::transfers::{IN, OUT, exchange};
use crate::kit::{
    BYTES, Calls, bytes_of, carries, equal, integers, lock, mentions, poison, rejected, same, sum_of, values,
};
use crate::{Context, Stop, Verdict, ensure, settings};

cases! {
    s1_c_api_rejects_a_missing_or_null_callback: ours,
    s2_c_api_send_callback_owns_its_chunks,
    s3_c_api_stream_takes_chunks_from_another_thread,
    s4_c_api_bad_chunk_gives_an_error_and_is_deleted,
    s5_c_api_callback_error_fails_the_launch,
    s5_c_api_destroyed_stream_fails_the_launch: ours,
}

/// What a callback was given, on its way to the case's thread.
enum Given {
    Chunk { chunk: sys::Chunk, total: usize, is_last: bool },
    Stream(*mut sys::CopyToDeviceStream),
}

// SAFETY: a callback owns its chunk or stream, and may use it on any thread.
unsafe impl Send for Given {}

/// What `user_arg` points to.
struct Host {
    sender: mpsc::Sender<Given>,
    send_error: Option<Error>,
}

/// A case that fails may leave a launch running.
fn keep_for_ever(host: Host) -> *mut c_void {
    static HOSTS: Mutex<Vec<Arc<Host>>> = Mutex::new(Vec::new());
    let host = Arc::new(host);
    lock(&HOSTS).push(host.clone());
    Arc::as_ptr(&host).cast_mut().cast()
}

unsafe extern "C" fn on_send(
    chunk: *mut sys::Chunk,
    make_error: *mut sys::CallbackError,
    total: usize,
    is_last: sys::Bool,
    host: *mut c_void,
) -> *mut sys::Error {
    // SAFETY: the arguments are as the header describes them, and a host is never freed.
    unsafe {
        let host = &*host.cast::<Host>();
        let _ = host.sender.send(Given::Chunk { chunk: *chunk, total, is_last: is_last != 0 });
        let fail = |error: &Error| (*make_error)(error.code() as i32, error.message().as_ptr(), error.message().len());
        host.send_error.as_ref().map_or(std::ptr::null_mut(), fail)
    }
}

unsafe extern "C" fn on_recv(stream: *mut sys::CopyToDeviceStream, host: *mut c_void) {
    // SAFETY: a host is never freed.
    let _ = unsafe { &*host.cast::<Host>() }.sender.send(Given::Stream(stream));
}

/// A launch of [`exchange`] on the values of the seeds 1 and 2.
struct Exchange<'a> {
    session: &'a Session,
    given: mpsc::Receiver<Given>,
    output: *mut sys::Buffer,
    done: *mut sys::Event,
}

impl<'a> Exchange<'a> {
    fn start(session: &'a Session, send_error: Option<Error>) -> Verdict<Self> {
        Ok(Self::start_with(session, send_error, |_| ())??)
    }

    /// The list of send callbacks has an unused channel first, and is overwritten once the call has returned.
    fn start_with(
        session: &'a Session,
        send_error: Option<Error>,
        change: impl FnOnce(&mut sys::SendCallbackInfo),
    ) -> Verdict<Result<Self>> {
        let (sender, given) = mpsc::channel();
        let user_arg = keep_for_ever(Host { sender, send_error });
        let send = |id: u64| sys::SendCallbackInfo { channel_id: id as i64, user_arg, send_callback: Some(on_send) };
        let mut sends = [send(9), send(OUT)];
        change(&mut sends[1]);
        let recvs = [sys::RecvCallbackInfo { channel_id: IN as i64, user_arg, recv_callback: Some(on_recv) }];
        let lists = ([sends.as_ptr()], [recvs.as_ptr()]);
        let mut options = sys::ExecuteOptions {
            send_callbacks: lists.0.as_ptr(),
            recv_callbacks: lists.1.as_ptr(),
            num_send_ops: sends.len(),
            num_recv_ops: recvs.len(),
            ..Default::default()
        };
        let (executable, (gate, late)) = (session.compile(&exchange())?, session.gated()?);
        let (launched, output, done) = session.launch(executable, &[session.put(1)?, late], &raw mut options);
        sends.iter_mut().for_each(|send| send.send_callback = None);
        std::hint::black_box(&sends);
        session.fill(gate, 2)?;
        Ok(launched.map(|()| Self { session, given, output: session.keep(output), done }))
    }

    fn next(&self) -> Verdict<Given> {
        self.given.recv_timeout(settings::patience()).or(Err(Stop::failed("a callback did not happen")))
    }

    /// The chunks of the send, which the case now owns.
    fn chunks(&self) -> Verdict<Vec<sys::Chunk>> {
        let mut chunks = Vec::new();
        loop {
            let Given::Chunk { chunk, total, is_last } = self.next()? else {
                return Err(Stop::failed("the receive came before the end of the send"));
            };
            equal(total, BYTES, "the total size of the send")?;
            chunks.push(chunk);
            if is_last {
                return Ok(chunks);
            }
        }
    }

    fn stream(&self) -> Verdict<*mut sys::CopyToDeviceStream> {
        let Given::Stream(stream) = self.next()? else { return Err(Stop::failed("a chunk followed the last")) };
        Ok(stream)
    }

    fn stream_after_the_send(&self) -> Verdict<*mut sys::CopyToDeviceStream> {
        take_bytes(self.chunks()?)?;
        self.stream()
    }

    /// Gives the outcome, whether from the call or from its event, and the calls of the chunk's deleter.
    fn add(&self, stream: *mut sys::CopyToDeviceStream, bytes: &[u8]) -> Verdict<(Result<()>, Calls)> {
        unsafe extern "C" fn delete(_: *mut c_void, owner: *mut c_void) {
            // SAFETY: it is what `add` made below. A second call would be the subject's fault, and fails its case.
            let (mut bytes, deleted) = *unsafe { Box::from_raw(owner.cast::<(Vec<u8>, Calls)>()) };
            std::hint::black_box(&mut bytes).fill(0xee);
            deleted.record();
        }
        let (mut bytes, deleted) = (bytes.to_vec(), Calls::default());
        let (data, size) = (bytes.as_mut_ptr().cast(), bytes.len());
        let deleter_arg = Box::into_raw(Box::new((bytes, deleted.clone()))).cast();
        let mut chunk = sys::Chunk { data, size, deleter: Some(delete), deleter_arg };
        match call!(self.session, CopyToDeviceStream_AddChunk { stream, chunk: &raw mut chunk }) {
            Ok(added) => Ok((self.session.finish(added.transfer_complete)?, deleted)),
            Err(error) => Ok((Err(error), deleted)),
        }
    }

    fn finish(&self, stream: *mut sys::CopyToDeviceStream) -> Verdict<Result<()>> {
        call!(self.session, CopyToDeviceStream_Destroy { stream })?;
        self.session.finish(self.done)
    }
}

/// Reads, overwrites and deletes chunks.
fn take_bytes(chunks: Vec<sys::Chunk>) -> Verdict<Vec<u8>> {
    let mut all = Vec::new();
    for sys::Chunk { data, size, deleter, deleter_arg } in chunks {
        let deleter = deleter.ok_or_else(|| Stop::failed("a chunk has no deleter"))?;
        // SAFETY: the case owns the chunk, which is not empty.
        unsafe {
            all.extend_from_slice(std::slice::from_raw_parts(data.cast(), size));
            data.write_bytes(0xee, size);
            deleter(data, deleter_arg);
        }
    }
    Ok(all)
}

fn s1_c_api_rejects_a_missing_or_null_callback(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let missing = Exchange::start_with(&session, None, |send| send.channel_id = 8)?;
    mentions(&rejected(missing, "a launch without a callback")?, "channel 1")?;
    rejected(Exchange::start_with(&session, None, |send| send.send_callback = None)?, "a null callback")?;
    let mut null_lists = sys::ExecuteOptions { num_send_ops: 1, num_recv_ops: 1, ..Default::default() };
    let arguments = [session.put(1)?, session.put(2)?];
    rejected(session.launch(session.compile(&exchange())?, &arguments, &raw mut null_lists).0, "null lists").map(drop)
}

fn s2_c_api_send_callback_owns_its_chunks(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let exchange = Exchange::start(&session, None)?;
    let (chunks, stream) = (exchange.chunks()?, exchange.stream()?);
    let (added, deleted) = exchange.add(stream, bytes_of(&values(3)))?;
    added.and(exchange.finish(stream)?)?;
    deleted.once()?;
    same(&integers(&take_bytes(chunks)?), &values(1), "the chunks, after their launch")?;
    session.holds(exchange.output, &sum_of(2, 3))
}

fn s3_c_api_stream_takes_chunks_from_another_thread(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let (exchange, answer) = (Exchange::start(&session, None)?, values(3));
    let stream = exchange.stream_after_the_send()?;
    let current = || call!(session, CopyToDeviceStream_CurrentBytes { stream }).map(|answer| answer.current_bytes);
    equal(call!(session, CopyToDeviceStream_TotalBytes { stream })?.total_bytes, BYTES as i64, "the total")?;
    let granule = call!(session, CopyToDeviceStream_GranuleSize { stream })?.granule_size_in_bytes;
    ensure!(granule > 0 && (BYTES as i64 / 4) % granule == 0, "a granule of {granule} bytes is of no use");
    for range in [0..BYTES / 4, BYTES / 4..BYTES] {
        equal(current()?, range.start as i64, "the current bytes")?;
        let (added, deleted) = exchange.add(stream, &bytes_of(&answer)[range])?;
        added?;
        deleted.once()?;
    }
    equal(current()?, BYTES as i64, "the current bytes")?;
    exchange.finish(stream)??;
    session.holds(exchange.output, &sum_of(2, 3))
}

fn s4_c_api_bad_chunk_gives_an_error_and_is_deleted(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    for (good, bad, what) in [(&[][..], BYTES + 4, "overruns"), (&[8], BYTES, "overruns"), (&[], 3, "splits a granule")]
        .into_iter()
        .chain([(&[BYTES][..], 4, "follows completion"), (&[BYTES / 2; 2], 4, "follows completion")])
    {
        let exchange = Exchange::start(&session, None)?;
        let stream = exchange.stream_after_the_send()?;
        let granule = call!(session, CopyToDeviceStream_GranuleSize { stream })?.granule_size_in_bytes;
        good.iter().try_for_each(|&bytes| Ok::<_, Stop>(exchange.add(stream, &vec![0; bytes])?.0?))?;
        let (added, deleted) = exchange.add(stream, &vec![0; bad])?;
        ensure!(added.is_err() || (bad, granule) == (3, 1), "a chunk that {what} was taken");
        deleted.once()?;
        let is_complete = good.iter().sum::<usize>() == BYTES;
        equal(exchange.finish(stream)?.is_ok(), is_complete, format_args!("success after a chunk that {what}"))?;
    }
    Ok(())
}

fn s5_c_api_callback_error_fails_the_launch(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let exchange = Exchange::start(&session, Some(poison("sender's")))?;
    take_bytes(exchange.chunks()?)?;
    carries(session.finish(exchange.done)?, &poison("sender's"), "a launch whose send failed")
}

fn s5_c_api_destroyed_stream_fails_the_launch(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let exchange = Exchange::start(&session, None)?;
    let stream = exchange.stream_after_the_send()?;
    mentions(&rejected(exchange.finish(stream)?, "a launch whose stream was destroyed")?, "unfinished")
}
