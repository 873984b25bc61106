//! L1 to L5, L8 and L9: deleting and dropping.

use std::any::Any;

use pjrt_core::{Buffer, ClientOptions, ElementType, HostBufferSemantics, Layout};

use crate::kit::*;
use crate::probe::Hold;
use crate::{Context, Verdict, ensure};

cases! {
    l1_statistics_return_to_their_starting_values: ours,
    l1_each_allocation_is_freed_once_and_promptly: ours,
    l1_error_paths_leak_nothing: ours,
    l2_delete_marks_at_once_and_may_be_repeated,
    l2_delete_does_not_wait_for_pending_work,
    l2_dropping_a_handle_deletes_it,
    l3_memory_outlives_work_enqueued_before_the_delete,
    l3_memory_outlives_work_that_is_on_the_device,
    l3_pooled_memory_is_not_reused_ahead_of_its_readers,
    l4_deleted_buffer_is_refused_by_name,
    l5_description_outlives_the_memory: ours,
    l8_any_drop_order_is_safe: ours,
    l8_handles_work_after_the_client_is_dropped: ours,
    l9_delete_races_with_every_use,
}

/// Takes each ordinary path once, and drops everything.
fn use_everything(client: &Fixture) -> Verdict {
    let (add, step) = (client.compile_mlir(programs::add())?, client.compile_mlir(programs::step_in_place())?);
    for semantics in SEMANTICS {
        let uploaded = client.send(Source::new(1).data(semantics), &vector())?;
        let (gate, late) = client.gated()?;
        let total = run1(&*add, &[&uploaded, &late])?;
        let _reference = uploaded.external_reference()?;
        let stepped = run1(&*step, &[&total, &uploaded])?;
        let copy = stepped.copy_to_memory(&client.pinned_memory()?)?;
        gate.open(2)?;
        holds(&copy, &sum(&sum_of(1, 2), &values(1)))?;
    }
    Ok(())
}

fn l1_statistics_return_to_their_starting_values(context: &Context) -> Verdict {
    let client = context.open()?;
    let _kept = client.put(1)?;
    let before = client.stats()?;
    use_everything(&client)?;
    client.settles_at(before.bytes_in_use)?;
    equal(client.stats()?.live_allocations, before.live_allocations, "the number of live allocations")
}

fn l1_each_allocation_is_freed_once_and_promptly(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    use_everything(&client)?;
    probe.settles_at(0)?;

    // Neither a deleted handle, nor an event, nor a finished consumer may keep memory.
    let (add, input) = (client.compile_mlir(programs::add())?, client.put(1)?);
    let (_event, outputs) = (input.ready_event(), launch(&*add, &[&input, &input], &Default::default())?);
    input.delete();
    probe.settles_at(1)?;
    outputs.buffers[0].delete();
    probe.settles_at(0)
}

fn l1_error_paths_leak_nothing(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(programs::add_in_place_and_copy())?;
    let input = client.put(1)?;
    rejected(program.run(&[&input]), "a launch with too few arguments")?;
    rejected(program.run(&[&input, &input]), "a launch that donates and reads one buffer")?;
    rejected(client.upload(&values(1)[1..], [LEN]), "a short upload")?;
    let (gate, late) = client.gated()?;
    let outputs = program.run(&[&input, &late])?;
    let copy = outputs[1].copy_to_memory(&client.pinned_memory()?)?;
    let reading = Reading::start(&copy)?;
    drop(gate);
    ensure!(reading.finish()?.is_err(), "a download succeeded though its source was never filled");
    drop((late, outputs, copy));
    client.settles_at(0)
}

fn l2_delete_marks_at_once_and_may_be_repeated(context: &Context) -> Verdict {
    let client = context.open()?;
    let (buffer, other) = (client.put(1)?, client.put(2)?);
    ensure!(!buffer.is_deleted(), "a new buffer is deleted");
    for _ in 0..3 {
        buffer.delete();
        deleted(&buffer, "the buffer")?;
        client.churn()?;
    }
    intact(&other, &values(2))
}

fn l2_delete_does_not_wait_for_pending_work(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let outputs = launch(&*add, &[&input, &late], &Default::default())?;
    for buffer in [&input, &late, &outputs.buffers[0]] {
        buffer.delete();
        deleted(buffer, "a buffer with pending work")?;
    }
    gate.open(2)?;
    succeeds(&outputs.done)
}

fn l2_dropping_a_handle_deletes_it(context: &Context) -> Verdict {
    let (client, source) = (context.open()?, Source::new(1));
    drop((client.put(1)?, client.send(source.data(HostBufferSemantics::ImmutableZeroCopy), &vector())?));
    source.done.once()?;
    client.settles_at(0)
}

fn l3_memory_outlives_work_enqueued_before_the_delete(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let output = run1(&*add, &[&input, &late])?;
    let (copy, reading) = (output.copy_to_memory(&client.pinned_memory()?)?, Reading::start(&output)?);
    drop((input, late, output));
    client.churn()?;
    let _squatters = [client.put(-2)?, client.put(-3)?, client.put(-4)?];
    gate.open(2)?;
    reading.gives(&sum_of(1, 2))?;
    holds(&copy, &sum_of(1, 2))
}

fn l3_memory_outlives_work_that_is_on_the_device(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let add = client.compile_mlir(programs::add())?;
    for hold in [Hold::Pending, Hold::OnStream] {
        let [launched, copied, downloaded] = [client.put(1)?, client.put(2)?, client.put(3)?];
        let held = probe.hold(hold);
        let output = run1(&*add, &[&launched, &launched])?;
        let (copy, reading) = (copied.copy_to_memory(&client.pinned_memory()?)?, Reading::start(&downloaded)?);
        held.wait_for(3)?;
        drop((launched, copied, downloaded));
        equal(probe.live_allocations(), 5, "the number of live allocations while the device works")?;
        drop(held);
        holds(&output, &sum_of(1, 1))?;
        holds(&copy, &values(2))?;
        reading.gives(&values(3))?;
        drop((output, copy));
        probe.settles_at(0)?;
    }
    Ok(())
}

/// The probe fails the case if the new work writes the freed memory without a fence behind its reader.
fn l3_pooled_memory_is_not_reused_ahead_of_its_readers(context: &Context) -> Verdict {
    let client = context.open()?;
    let probe = client.probe()?;
    let (program, other) = (client.compile_mlir(programs::add_total())?, client.put(2)?);
    let result_of = |seed| programs::expected_of_add_total(&values(seed), &values(seed));
    for reuse in 0..4 {
        let input = client.put(1)?;
        let held = probe.hold(Hold::OnStream);
        let output = run1(&*program, &[&input, &input])?;
        held.wait_for(1)?;
        drop(input);
        client.release_pooled_memory();
        let (reusing, expected) = match reuse {
            0 => (client.upload(&values(2), [LEN])?, values(2)),
            1 => (client.gated().and_then(|(gate, buffer)| gate.open(2).map(|()| buffer))?, values(2)),
            2 => (other.copy_to_memory(other.memory())?, values(2)),
            _ => (run1(&*program, &[&other, &other])?, result_of(2)),
        };
        held.wait_for(2)?;
        drop(held);
        holds(&output, &result_of(1))?;
        holds(&reusing, &expected)?;
    }
    Ok(())
}

/// A buffer that was deleted, and one that was donated.
fn spent_buffers(client: &Fixture) -> Verdict<[Box<dyn Buffer>; 2]> {
    let buffers = [client.put(1)?, client.put(2)?];
    ready(&run1(&*client.compile_mlir(programs::add_in_place())?, &[&buffers[1], &buffers[0]])?)?;
    buffers[0].delete();
    Ok(buffers)
}

fn l4_deleted_buffer_is_refused_by_name(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, good) = (client.compile_mlir(programs::add())?, client.put(3)?);
    for buffer in spent_buffers(&client)? {
        let uses = [
            ("a launch", add.run(&[&good, &buffer]).map(drop)),
            ("a copy", buffer.copy_to_memory(&client.pinned_memory()?).map(drop)),
            ("a download", try_read(&buffer)?.map(drop)),
            ("a raw download", try_read_raw(&buffer, 0, 4)?.map(drop)),
            ("an external reference", buffer.external_reference().map(drop)),
        ];
        for (what, result) in uses {
            mentions(&rejected(result, format_args!("{what} of a deleted buffer"))?, "deleted or donated")?;
        }
    }
    Ok(())
}

fn l5_description_outlives_the_memory(context: &Context) -> Verdict {
    let client = context.open()?;
    for buffer in spent_buffers(&client)? {
        equal((buffer.shape().element(), buffer.shape().dims()), (ElementType::S32, &[LEN]), "the shape")?;
        equal(buffer.layout(), Layout::row_major(1), "the layout")?;
        equal(&buffer.device(), &client.devices()[0], "the device")?;
        equal(buffer.memory(), &client.default_memory(), "the memory space")?;
    }
    Ok(())
}

/// Each handle is dropped first and last, forwards and backwards, with the launch pending and with it finished.
fn l8_any_drop_order_is_safe(context: &Context) -> Verdict {
    const HANDLES: usize = 7;
    for order in 0..2 * HANDLES {
        let client = context.open()?;
        let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
        let outputs = launch(&*add, &[&input, &late], &Default::default())?;
        let (reference, reading) = (input.external_reference()?, Reading::start(&outputs.buffers[0])?);
        let mut handles: [Box<dyn Any>; HANDLES] = [
            Box::new(client),
            Box::new(add),
            Box::new(input),
            Box::new(late),
            Box::new(outputs.buffers),
            Box::new(outputs.done),
            Box::new(reference),
        ];
        handles.rotate_left(order % HANDLES);
        if order >= HANDLES {
            handles.reverse();
        }
        let mut handles = handles.into_iter();
        handles.by_ref().take(if order % 2 == 0 { HANDLES } else { 2 }).for_each(drop);
        gate.open(2)?;
        reading.gives(&sum_of(1, 2))?;
    }
    Ok(())
}

fn l8_handles_work_after_the_client_is_dropped(context: &Context) -> Verdict {
    let client = context.open_with(&ClientOptions::new().with("inline_micros", 0))?;
    let (add, input, pinned) = (client.compile_mlir(programs::add())?, client.put(1)?, client.pinned_memory()?);
    drop(client);
    let output = run1(&*add, &[&input, &input])?;
    drop((add, input));
    let copy = output.copy_to_memory(&pinned)?;
    drop(output);
    holds(&copy, &sum_of(1, 1))?;
    let reference = copy.external_reference()?;
    drop(copy);
    holds_on_host(&reference, &pinned, &sum_of(1, 1))
}

fn l9_delete_races_with_every_use(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, pinned) = (client.compile_mlir(programs::add())?, client.pinned_memory()?);
    for round in 0..100 {
        let buffer = client.put(round)?;
        race(5, |thread| {
            let (read, expected) = match (thread + round as usize) % 5 {
                0 => (read_result(run1(&*add, &[&buffer, &buffer]))?, sum_of(round, round)),
                1 => (read_result(buffer.copy_to_memory(&pinned))?, values(round)),
                2 => (try_read(&buffer)?, values(round)),
                _ => {
                    buffer.delete();
                    return deleted(&buffer, "the buffer").and_then(|()| client.put(-1).map(drop));
                }
            };
            right_or_deleted(read, &expected)
        })?;
    }
    client.settles_at(0)
}
