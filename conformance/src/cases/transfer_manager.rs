//! T1 to T6: buffers that are filled after they are handed out.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use pjrt_core::HostBufferSemantics::ImmutableUntilTransferCompletes;
use pjrt_core::{Buffer, ElementType, ErrorCode, HostData, Result, TransferManager};

use crate::kit::*;
use crate::probe::{Call, Failure, Hold};
use crate::{Context, Verdict, ensure};

cases! {
    t1_buffers_match_the_request_and_wait_to_be_filled,
    t2_chunks_land_at_any_offset_in_any_order,
    t2_chunks_are_on_device_bytes,
    t2_last_chunk_does_not_overtake_earlier_ones,
    t2_failed_chunk_poisons_the_buffer,
    t2_buffers_do_not_wait_for_each_other: ours,
    t2_later_chunk_wins_and_gaps_are_zero: ours,
    t3_on_done_runs_once_before_the_buffer_is_ready,
    t3_on_done_may_drop_the_manager,
    t4_error_poisons_one_buffer,
    t4_dropping_the_manager_poisons_unfinished_buffers,
    t5_chunk_after_the_last_is_rejected,
    t5_chunk_out_of_range_is_rejected,
    t5_bad_index_and_second_retrieval_are_rejected: ours,
    t5_nothing_follows_an_error: ours,
    t6_deleted_buffer_still_takes_its_chunks,
}

type Managed<const N: usize> = (Box<dyn TransferManager>, [Box<dyn Buffer>; N]);

fn vectors<const N: usize>(client: &Fixture) -> Result<Managed<N>> {
    let manager = client.create_transfer_manager(&vec![vector(); N], &client.default_memory())?;
    let buffers = (0..N).map(|index| manager.retrieve_buffer(index)).collect::<Result<Vec<_>>>()?;
    Ok((manager, buffers.try_into().expect("there is one buffer per index")))
}

/// Sends that range of the bytes of the values of seed 1.
fn send(manager: &dyn TransferManager, index: usize, range: Range<usize>, is_last: bool) -> Result<()> {
    let chunk = bytes_of(&values(1))[range.clone()].to_vec();
    manager.transfer_chunk(index, range.start, HostData::until_transferred(chunk), is_last)
}

fn t1_buffers_match_the_request_and_wait_to_be_filled(context: &Context) -> Verdict {
    let client = context.open()?;
    let shapes = [vector(), shape_of(ElementType::F64, &[3, 5]), shape_of(ElementType::U8, &[])];
    for memory in client.memories() {
        let manager = client.create_transfer_manager(&shapes, &memory)?;
        equal((manager.buffer_count(), manager.memory()), (shapes.len(), &memory), "the count and memory space")?;
        let mut filled = Vec::new();
        for (index, shape) in shapes.iter().enumerate() {
            equal(manager.buffer_size(index)?, shape.device_bytes(), format_args!("the size of {shape}"))?;
            let buffer = manager.retrieve_buffer(index)?;
            equal((buffer.shape(), buffer.device()), (shape, memory.device()), "the shape and device")?;
            let (reading, bytes) = (Reading::start(&buffer)?, noise(shape.device_bytes()));
            pending(&buffer.ready_event(), "an unfilled buffer")?;
            manager.transfer_chunk(index, 0, HostData::until_transferred(bytes.clone()), true)?;
            filled.push((reading, bytes));
        }
        filled.into_iter().try_for_each(|(reading, bytes)| same(&reading.finish()??, &bytes, "the download"))?;
    }
    Ok(())
}

fn t2_chunks_land_at_any_offset_in_any_order(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [buffer]) = vectors(&client)?;
    for range in [129..BYTES, 0..3, 64..129, 10..64] {
        send(&*manager, 0, range, false)?;
    }
    client.churn()?;
    pending(&buffer.ready_event(), "a buffer that lacks its last chunk")?;
    send(&*manager, 0, 3..10, true)?;
    holds(&buffer, &values(1))
}

fn t2_chunks_are_on_device_bytes(context: &Context) -> Verdict {
    let client = context.open()?;
    let manager = client.create_transfer_manager(&[shape_of(ElementType::U4, &[6])], &client.default_memory())?;
    equal(manager.buffer_size(0)?, 3, "the size of six elements of four bits")?;
    manager.transfer_chunk(0, 0, HostData::until_transferred(vec![0x21_u8, 0x43, 0x65]), true)?;
    holds_low_bits(&manager.retrieve_buffer(0)?, &[1, 2, 3, 4, 5, 6])
}

fn t2_last_chunk_does_not_overtake_earlier_ones(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let add = client.compile_mlir(programs::add())?;
    for hold in [Hold::Pending, Hold::OnStream] {
        let (manager, [buffer]) = vectors(&client)?;
        let output = run1(&*add, &[&buffer, &buffer])?;
        let held = probe.hold(hold);
        send(&*manager, 0, 0..100, false)?;
        held.wait_for(1)?;
        send(&*manager, 0, 100..BYTES, true)?;
        pending(&buffer.ready_event(), "a buffer whose chunks are held back")?;
        drop(held);
        holds(&output, &sum_of(1, 1))?;
    }
    Ok(())
}

fn t2_failed_chunk_poisons_the_buffer(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (manager, [buffer]) = vectors(&client)?;
    let held = probe.hold(Hold::Pending);
    probe.fail(Call::Copy, 0, 1, Failure::Resolved);
    send(&*manager, 0, 0..100, false)?;
    held.wait_for(1)?;
    send(&*manager, 0, 100..BYTES, true)?;
    drop(held);
    poisoned(&buffer, &injected())
}

fn t2_buffers_do_not_wait_for_each_other(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [before, filled, after]) = vectors(&client)?;
    send(&*manager, 0, 0..8, false)?;
    send(&*manager, 1, 0..BYTES, true)?;
    holds(&filled, &values(1))?;
    pending(&before.ready_event(), "a half-filled buffer")?;
    pending(&after.ready_event(), "an unfilled buffer")
}

fn t2_later_chunk_wins_and_gaps_are_zero(context: &Context) -> Verdict {
    let client = context.open()?;
    client.churn()?;
    let (manager, [buffer]) = vectors(&client)?;
    let held = client.probe().ok().map(|probe| probe.hold(Hold::Pending));
    send(&*manager, 0, 8..100, false)?;
    // A borrowed chunk may have to wait for the earlier one, but its caller must not.
    let mut patch = [-1; 4];
    manager.transfer_chunk(0, 92, HostData::borrowed(&patch), true)?;
    std::hint::black_box(&mut patch).fill(0);
    drop(held);
    let mut expected = [0; LEN];
    expected[2..23].copy_from_slice(&values(1)[2..23]);
    expected[23..27].fill(-1);
    holds(&buffer, &expected)
}

fn t3_on_done_runs_once_before_the_buffer_is_ready(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [buffer]) = vectors(&client)?;
    let (source, was_ready) = (Source::new(1), Arc::new(Mutex::new(Vec::new())));
    let (event, seen) = (buffer.ready_event(), was_ready.clone());
    manager.transfer_chunk(0, 0, source.data(ImmutableUntilTransferCompletes), false)?;
    source.done.once()?;
    let last = HostData::until_transferred(values(1)[..1].to_vec());
    manager.transfer_chunk(0, 0, last.on_done(move || lock(&seen).push(event.is_ready())), true)?;
    ready(&buffer)?;
    equal(&lock(&was_ready)[..], &[false], "whether the buffer was ready at each call of `on_done`")?;
    holds(&buffer, &values(1))
}

fn t3_on_done_may_drop_the_manager(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [filled, unfilled]) = vectors(&client)?;
    let manager: Arc<dyn TransferManager> = manager.into();
    let last_owner = manager.clone();
    let chunk = HostData::until_transferred(values(1)).on_done(move || drop(last_owner));
    // If the callback runs within the call, the manager cannot go before the call has returned.
    let held = client.probe().ok().map(|probe| probe.hold(Hold::Pending));
    manager.transfer_chunk(0, 0, chunk, true)?;
    drop(manager);
    drop(held);
    holds(&filled, &values(1))?;
    ensure!(outcome(&unfilled.ready_event())?.is_err(), "a buffer that was never filled became ready");
    Ok(())
}

fn t4_error_poisons_one_buffer(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [failed, filled]) = vectors(&client)?;
    send(&*manager, 0, 0..8, false)?;
    manager.set_error(0, poison("set"))?;
    send(&*manager, 1, 0..BYTES, true)?;
    poisoned(&failed, &poison("set"))?;
    holds(&filled, &values(1))
}

fn t4_dropping_the_manager_poisons_unfinished_buffers(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [untouched, partial, filled]) = vectors(&client)?;
    send(&*manager, 1, 0..8, false)?;
    send(&*manager, 2, 0..BYTES, true)?;
    drop(manager);
    for buffer in [untouched, partial] {
        refused(outcome(&buffer.ready_event())?, ErrorCode::Internal, "an unfinished buffer")?;
    }
    holds(&filled, &values(1))
}

fn t5_chunk_after_the_last_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let ((manager, [buffer]), source) = (vectors(&client)?, Source::new(2));
    send(&*manager, 0, 0..BYTES, true)?;
    for is_last in [false, true] {
        let chunk = source.data(ImmutableUntilTransferCompletes);
        rejected(manager.transfer_chunk(0, 0, chunk, is_last), "a chunk after the last")?;
    }
    holds(&buffer, &values(1))?;
    source.done.none("for a rejected chunk")
}

fn t5_chunk_out_of_range_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [buffer]) = vectors(&client)?;
    for (offset, size) in [(0, BYTES + 1), (1, BYTES), (BYTES, 1), (BYTES + 1, 0), (usize::MAX, 2)] {
        let sent = manager.transfer_chunk(0, offset, HostData::until_transferred(noise(size)), true);
        rejected(sent, format_args!("a chunk of {size} bytes at {offset}"))?;
    }
    send(&*manager, 0, 0..BYTES, true)?;
    holds(&buffer, &values(1))
}

fn t5_bad_index_and_second_retrieval_are_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [buffer]) = vectors(&client)?;
    rejected(manager.retrieve_buffer(0), "a second retrieval")?;
    for index in [1, usize::MAX] {
        rejected(manager.retrieve_buffer(index), "retrieving a bad index")?;
        rejected(manager.buffer_size(index), "the size of a bad index")?;
        rejected(send(&*manager, index, 0..8, true), "a chunk for a bad index")?;
        rejected(manager.set_error(index, poison("stray")), "an error for a bad index")?;
    }
    send(&*manager, 0, 0..BYTES, true)?;
    rejected(manager.set_error(0, poison("stray")), "an error after the last chunk")?;
    holds(&buffer, &values(1))
}

fn t5_nothing_follows_an_error(context: &Context) -> Verdict {
    let client = context.open()?;
    let (manager, [buffer]) = vectors(&client)?;
    manager.set_error(0, poison("first"))?;
    rejected(send(&*manager, 0, 0..BYTES, true), "a chunk after an error")?;
    rejected(manager.set_error(0, poison("second")), "a second error")?;
    poisoned(&buffer, &poison("first"))
}

fn t6_deleted_buffer_still_takes_its_chunks(context: &Context) -> Verdict {
    let client = context.open()?;
    let ((manager, [buffer]), source) = (vectors(&client)?, Source::new(1));
    send(&*manager, 0, 0..8, false)?;
    drop(buffer);
    let bystander = client.put(2)?;
    manager.transfer_chunk(0, 0, source.data(ImmutableUntilTransferCompletes), true)?;
    source.done.once()?;
    holds(&bystander, &values(2))?;
    // The manager is still alive.
    client.settles_at(BYTES)
}
