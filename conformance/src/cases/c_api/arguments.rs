//! Rules A2 and A7: argument structs of any size, and what a call may write.

use std::ptr::null_mut;

use pjrt_capi::sys::{self, Span, Struct};

use super::session::Session;
use super::table::entries;
use crate::kit::{BYTES, equal, programs, rejected, sum_of, values};
use crate::{Context, Verdict, ensure};

cases! {
    a2_a_longer_struct_and_an_unknown_extension_are_accepted,
    a2_a_layout_may_leave_its_size_at_zero,
    a2_missing_late_fields_are_not_read: ours,
    a2_missing_late_fields_are_not_written: ours,
    a2_null_and_short_structs_are_rejected: ours,
    a7_a_null_destination_only_reports_the_size,
    a7_a_destination_that_is_too_small_is_rejected,
    a7_a_failed_launch_writes_no_event,
    a7_a_failed_launch_writes_no_output: ours,
}

/// As a pointer it is invalid, and as a count it is huge.
const CANARY: u8 = 0xab;

/// A struct that claims `size` bytes, with canaries from there on.
#[repr(C)]
struct Resized<S> {
    known: S,
    unknown: [usize; 8],
}

impl<S: Struct> Resized<S> {
    fn new(known: S, size: usize) -> Box<Self> {
        let mut resized = Box::new(Self { known, unknown: [0; 8] });
        let (start, kept) = ((&raw mut *resized).cast::<u8>(), size.min(S::SIZE));
        // SAFETY: the writes are within the box, and any bytes are a valid `S`.
        unsafe {
            start.add(kept).write_bytes(CANARY, size_of::<Self>() - kept);
            start.cast::<usize>().write(size);
        }
        resized
    }

    fn as_mut_ptr(&mut self) -> *mut S {
        std::ptr::from_mut(self).cast()
    }

    fn is_untouched_from(&self, offset: usize) -> bool {
        // SAFETY: `new` initialised the bytes from there on.
        (offset..size_of::<Self>()).all(|at| unsafe { std::ptr::from_ref(self).cast::<u8>().add(at).read() } == CANARY)
    }
}

fn call_resized<F: sys::Function>(session: &Session, args: &mut Resized<F>) -> Verdict<pjrt_core::Result<()>> {
    let Some(function) = session.plugin.slot::<F>() else {
        return Err(crate::Stop::failed(format_args!("no slot takes {}", F::NAME)));
    };
    // SAFETY: the struct has as many bytes as it claims, and its known fields are valid.
    Ok(session.take(unsafe { function(args.as_mut_ptr().cast()) }))
}

fn a2_a_longer_struct_and_an_unknown_extension_are_accepted(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let unknown =
        sys::Extension { struct_size: size_of::<sys::Extension>(), r#type: 11, next: std::ptr::null(), slots: [] };
    let source = values(1);
    let known = sys::Client_BufferFromHostBuffer { extension_start: &unknown, ..session.upload_arguments(&source) };
    let mut args = Resized::new(known, sys::Client_BufferFromHostBuffer::SIZE + 32);
    call_resized(&session, &mut args)??;
    let buffer = session.keep(args.known.buffer);
    session.finish(args.known.done_with_host_buffer)??;
    ensure!(args.is_untouched_from(sys::Client_BufferFromHostBuffer::SIZE), "fields that no header has were written");
    session.holds(buffer, &source)
}

fn a2_a_layout_may_leave_its_size_at_zero(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let tiled = sys::Buffer_MemoryLayout_Tiled { struct_size: 0, minor_to_major: Span::of(&[0]), ..Default::default() };
    let mut layout = sys::Buffer_MemoryLayout { struct_size: 0, tiled, ..Default::default() };
    session.holds_in_layout(session.put(1)?, &mut layout, &values(1))
}

fn a2_missing_late_fields_are_not_read(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let executable = session.compile(&programs::add())?;
    let required = sys::ExecuteOptions::REQUIRED_SIZE;
    // The last sizes end within a list's pointer and length, which are then missing together.
    for size in [required, required + 4, required + 12, required + 16] {
        let mut options = Resized::new(sys::ExecuteOptions::default(), size);
        if size > required + 4 {
            options.known.non_donatable_input_indices = Span { start: std::ptr::dangling(), len: usize::MAX };
        }
        let sum = session.run_with(executable, &[session.put(1)?, session.put(2)?], options.as_mut_ptr())?;
        session.holds(sum, &sum_of(1, 2))?;
    }
    Ok(())
}

fn a2_missing_late_fields_are_not_written(context: &Context) -> Verdict {
    type Stats = sys::Executable_GetCompiledMemoryStats;
    let session = Session::open(context)?;
    let executable = session.unloaded(session.compile(&programs::add())?)?;
    for size in Stats::REQUIRED_SIZE..Stats::SIZE {
        let mut args = Resized::new(Stats { executable, ..Default::default() }, size);
        call_resized(&session, &mut args)??;
        equal(args.known.argument_size_in_bytes, 2 * BYTES as i64, "the size of the arguments")?;
        ensure!(args.is_untouched_from(size), "something was written past a struct_size of {size}");
    }
    Ok(())
}

fn a2_null_and_short_structs_are_rejected(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    for (function, signature) in entries(&session) {
        let name = signature.function_name();
        // SAFETY: the rule allows null.
        rejected(session.take(unsafe { function(null_mut()) }), format_args!("{name} with no arguments"))?;
        for size in [0, signature.required_size - 1] {
            let mut args = vec![usize::from_ne_bytes([CANARY; 8]); signature.padded_size / size_of::<usize>()];
            args[0] = size;
            let before = args.clone();
            // SAFETY: the struct says that it is too short, so the rule forbids looking further.
            let outcome = session.take(unsafe { function(args.as_mut_ptr().cast()) });
            rejected(outcome, format_args!("{name} with a struct_size of {size}"))?;
            ensure!(args == before, "{name} wrote to a struct that it rejected");
        }
    }
    Ok(())
}

fn a7_a_null_destination_only_reports_the_size(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let answer = call!(session, Buffer_ToHostBuffer { src: session.put(1)? })?;
    ensure!(answer.event.is_null(), "a download was started");
    equal(answer.dst_size, BYTES, "the reported size")
}

fn a7_a_destination_that_is_too_small_is_rejected(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let mut destination = [CANARY; BYTES];
    let (src, dst) = (session.put(1)?, destination.as_mut_ptr().cast());
    rejected(call!(session, Buffer_ToHostBuffer { src, dst, dst_size: BYTES - 1 }), "a download into too few bytes")?;
    ensure!(destination == [CANARY; BYTES], "the rejected destination was written");
    Ok(())
}

/// What a launch with a deleted argument leaves in its output and its event.
fn failed_launch(session: &Session) -> Verdict<(*mut sys::Buffer, *mut sys::Event)> {
    let (executable, buffer) = (session.compile(&programs::add())?, session.put(1)?);
    call!(session, Buffer_Delete { buffer })?;
    let (launched, output, event) =
        session.launch(executable, &[session.put(2)?, buffer], &mut sys::ExecuteOptions::default());
    rejected(launched, "a launch with a deleted argument")?;
    Ok((output, event))
}

fn a7_a_failed_launch_writes_no_event(context: &Context) -> Verdict {
    equal(failed_launch(&Session::open(context)?)?.1, null_mut(), "the completion event")
}

fn a7_a_failed_launch_writes_no_output(context: &Context) -> Verdict {
    equal(failed_launch(&Session::open(context)?)?.0, null_mut(), "the output")
}
