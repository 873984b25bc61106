//! L10: exit and fork. Each case goes on in a new process, which it may end or fork as it likes.

use pjrt_core::{ExecuteOptions, ExecutionMode};

use crate::kit::*;
use crate::{Context, Verdict, isolate};

cases! {
    l10_exit_with_work_waiting: ours,
    l10_exit_with_work_running: ours,
    l10_forked_child_is_refused_and_frees_nothing: ours,
    l10_forked_child_reads_what_was_finished: ours,
}

fn l10_exit_with_work_waiting(context: &Context) -> Verdict {
    if context.handed_over().is_none() {
        return context.continue_in_new_process(&[]);
    }
    let client = context.open()?;
    let (add, (_gate, late)) = (client.compile_mlir(programs::add())?, client.gated()?);
    let output = run1(&*add, &[&client.put(1)?, &late])?;
    let _held = (Reading::start(&output)?, late.external_reference()?);
    isolate::exit_with(&Ok(()))
}

fn l10_exit_with_work_running(context: &Context) -> Verdict {
    if context.handed_over().is_none() {
        return context.continue_in_new_process(&[]);
    }
    let client = context.open()?;
    let (add, step, (gate, mut last)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let options = ExecuteOptions::default().with_mode(ExecutionMode::Asynchronous);
    let mut events = Vec::new();
    for _ in 0..if client.probe().is_ok() { 2000 } else { 20 } {
        let mut outputs = launch(&*add, &[&last, &step], &options)?;
        last = outputs.buffers.remove(0);
        events.push(outputs.done);
    }
    std::thread::spawn(move || gate.open(2));
    isolate::exit_with(&succeeds(&events[0]))
}

#[cfg(unix)]
fn l10_forked_child_is_refused_and_frees_nothing(context: &Context) -> Verdict {
    use pjrt_core::{ErrorCode, HostBufferSemantics};

    if context.handed_over().is_none() {
        return context.continue_in_new_process(&[]);
    }
    let client = context.open_with(&pjrt_core::ClientOptions::new().with("pool_limit", 0))?;
    let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let source = Source::new(3);
    let aliased = client.send(source.data(HostBufferSemantics::ImmutableZeroCopy), &vector())?;
    ready(&aliased)?;
    let (output, reference) = (run1(&*add, &[&input, &late])?, input.external_reference()?);

    let inherited = (client, add, input, gate, late, output, reference, aliased);
    let (client, _, _, gate, _, output, ..) = in_forked_child(inherited, |inherited| {
        let (client, add, input, _, _, output, ..) = &inherited;
        let probe = client.probe().ok();
        let released = || (probe.as_ref().map(|probe| probe.frees()), source.done.count());
        let before = released();
        let work = [
            ("an upload", client.upload(&values(1), [LEN]).map(drop)),
            ("a compilation", client.compile_mlir(programs::add()).map(drop)),
            ("a launch", add.run(&[input, input]).map(drop)),
            ("a copy", input.copy_to_memory(input.memory()).map(drop)),
            ("a download of pending work", output.to_bytes().wait().map(drop)),
            ("a reference to pending work", output.external_reference().map(drop)),
            ("a transfer manager", client.gated().map(drop)),
            ("a wait for pending work", output.ready_event().wait()),
        ];
        for (what, result) in work {
            refused(result, ErrorCode::FailedPrecondition, format_args!("{what} in a forked child"))?;
        }
        equal((input.shape(), &input.device()), (&vector(), &client.devices()[0]), "the shape and device")?;
        equal(input.is_deleted(), false, "whether an inherited buffer is deleted")?;
        input.delete();
        drop(inherited);
        equal(released(), before, "the number of frees and of `on_done` calls in a forked child")
    })?;
    gate.open(2)?;
    holds(&output, &sum_of(1, 2)).and_then(|()| client.churn())
}

#[cfg(not(unix))]
fn l10_forked_child_is_refused_and_frees_nothing(_: &Context) -> Verdict {
    Err(crate::Stop::skipped("needs `fork`"))
}

#[cfg(unix)]
fn l10_forked_child_reads_what_was_finished(context: &Context) -> Verdict {
    use pjrt_core::{ElementType, ErrorCode, HostData, Layout};

    if context.handed_over().is_none() {
        return context.continue_in_new_process(&[]);
    }
    let client = context.open()?;
    let output = run1(&*client.compile_mlir(programs::add())?, &[&client.put(1)?, &client.put(2)?])?;
    let matrix = client.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    let packed = client.send(HostData::borrowed(&[1u8, 2, 3]), &shape_of(ElementType::U4, &[3]))?;
    let failed = client.error_buffer(&poison("parent's"))?;
    [&output, &matrix, &packed].into_iter().try_for_each(|buffer| ready(buffer))?;
    in_forked_child((), |()| {
        ready(&output)?;
        if !client.is_cpu() {
            return refused(try_read(&output)?, ErrorCode::FailedPrecondition, "a child's read of a device").map(drop);
        }
        holds(&output, &sum_of(1, 2))?;
        holds_on_host(&output.external_reference()?, output.memory(), &sum_of(1, 2))?;
        same(&try_read_raw(&matrix, 8, 4)??, bytes_of(&[3]), "a range of the matrix")?;
        Reading::in_layout(&matrix, Some(&Layout::new([0, 1])?))?.gives(&[1, 4, 2, 5, 3, 6])?;
        holds_low_bits(&packed, &[1, 2, 3])?;
        poisoned(&failed, &poison("parent's"))?;
        output.delete();
        mentions(&rejected(try_read(&output)?, "a child's read of a deleted buffer")?, "deleted or donated")
    })?;
    holds(&output, &sum_of(1, 2))
}

#[cfg(not(unix))]
fn l10_forked_child_reads_what_was_finished(_: &Context) -> Verdict {
    Err(crate::Stop::skipped("needs `fork`"))
}
