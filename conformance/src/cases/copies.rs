//! C1 to C6: copies, memory spaces and raw downloads.

use std::collections::BTreeSet;

use pjrt_core::{
    Buffer, CompileOptions, ElementType, HostData, HostDestination, MemoryKind, MemorySpace, Program, lend,
};

use crate::kit::*;
use crate::{Context, Stop, Verdict, ensure};

cases! {
    c1_copy_between_any_two_memory_spaces_is_equal_and_apart,
    c1_either_side_may_be_deleted_at_once,
    c1_either_side_may_be_donated_at_once,
    c1_empty_sub_byte_and_large_arrays_are_copied,
    c2_copy_to_the_same_memory_space_is_real: ours,
    c3_copy_to_another_client,
    c3_poison_crosses_to_another_client,
    c3_foreign_destination_is_rejected: ours,
    c4_each_device_has_its_memory_spaces,
    c5_raw_download_of_any_range,
    c5_overrunning_range_is_rejected_and_writes_nothing,
    c6_later_destination_keeps_the_source_alive,
    c6_error_in_place_of_the_destination_cancels,
}

/// Copies a buffer of the values of seed 1, and checks that the two share no memory.
fn copy_apart(client: &Fixture, source: &dyn Buffer, memory: &MemorySpace) -> Verdict {
    let copy = source.copy_to_memory(memory)?;
    equal((copy.shape(), copy.memory(), copy.device()), (source.shape(), memory, memory.device()), "the copy")?;
    ensure!(client.address(&copy)? != client.address(source)?, "the copy to {memory} aliases its source");
    holds(&copy, &values(1))?;
    intact(source, &values(1))
}

fn c1_copy_between_any_two_memory_spaces_is_equal_and_apart(context: &Context) -> Verdict {
    let client = context.open()?;
    for from in client.memories() {
        let source = client.put_in(1, &from)?;
        for to in client.memories().iter().filter(|to| **to != from) {
            copy_apart(&client, &source, to).map_err(|stop| stop.during(format_args!("from {from} to {to}")))?;
        }
    }
    Ok(())
}

fn c1_either_side_may_be_deleted_at_once(context: &Context) -> Verdict {
    let client = context.open()?;
    for memory in client.other_memories() {
        for dropped in [0, 1] {
            let (gate, source) = client.gated()?;
            let sides = [source.copy_to_memory(&memory)?, source];
            sides[dropped].delete();
            client.churn()?;
            gate.open(1)?;
            intact(&sides[1 - dropped], &values(1))?;
        }
    }
    client.settles_at(0)
}

fn c1_either_side_may_be_donated_at_once(context: &Context) -> Verdict {
    let client = context.open()?;
    let devices = client.two_devices()?;
    for donated in [0, 1] {
        let options = CompileOptions::for_device(&devices[donated]);
        let add = client.compile(Program::mlir(&programs::add_in_place()), &options)?;
        let (step, (gate, source)) = (client.put_in(2, &devices[donated].default_memory())?, client.gated()?);
        let copy = source.copy_to_device(&devices[1])?;
        let sides = [source, copy];
        let output = run1(&*add, &[&sides[donated], &step])?;
        gate.open(1)?;
        holds(&output, &sum_of(1, 2))?;
        intact(&sides[1 - donated], &values(1))?;
    }
    Ok(())
}

fn odd_arrays() -> [(pjrt_core::Shape, Vec<u8>); 3] {
    [(ElementType::F32, 0), (ElementType::U4, 7), (ElementType::U8, (3 << 20) + 1)].map(|(element, len)| {
        (shape_of(element, &[len]), noise(len).into_iter().map(|byte| byte & low_bits(element)).collect())
    })
}

fn c1_empty_sub_byte_and_large_arrays_are_copied(context: &Context) -> Verdict {
    let client = context.open()?;
    for (shape, bytes) in odd_arrays() {
        let mut buffer = client.send(HostData::borrowed(&bytes), &shape)?;
        for memory in client.other_memories() {
            buffer = buffer.copy_to_memory(&memory)?;
        }
        holds_low_bits(&buffer, &bytes)?;
    }
    Ok(())
}

fn c2_copy_to_the_same_memory_space_is_real(context: &Context) -> Verdict {
    let client = context.open()?;
    client.memories().iter().try_for_each(|memory| copy_apart(&client, &client.put_in(1, memory)?, memory))?;
    let (add, source) = (client.compile_mlir(programs::add_in_place())?, client.put(1)?);
    holds(&run1(&*add, &[&source.copy_to_memory(source.memory())?, &source])?, &sum_of(1, 1))?;
    intact(&source, &values(1))
}

fn c3_copy_to_another_client(context: &Context) -> Verdict {
    let (client, other) = (context.open()?, context.open()?);
    let (gate, source) = client.gated()?;
    let copy = source.copy_to_client(&*other, &other.default_memory())?;
    drop(source);
    equal(copy.memory(), &other.default_memory(), "the copy's memory space")?;
    gate.open(1)?;
    holds(&run1(&*other.compile_mlir(programs::add())?, &[&copy, &copy])?, &sum_of(1, 1))?;
    for (shape, bytes) in odd_arrays() {
        let source = client.send(HostData::borrowed(&bytes), &shape)?;
        holds_low_bits(&source.copy_to_client(&*other, &other.default_memory())?, &bytes)?;
    }
    Ok(())
}

fn c3_poison_crosses_to_another_client(context: &Context) -> Verdict {
    let (client, other) = (context.open()?, context.open()?);
    let (gate, source) = client.gated()?;
    let copy = source.copy_to_client(&*other, &other.default_memory())?;
    gate.fail(&poison("far"))?;
    poisoned(&copy, &poison("far"))
}

fn c3_foreign_destination_is_rejected(context: &Context) -> Verdict {
    let (client, other) = (context.open()?, context.open()?);
    let (source, foreign) = (client.put(1)?, other.default_memory());
    mentions(&rejected(source.copy_to_memory(&foreign), "a copy to another client's memory")?, "client")?;
    rejected(client.upload_to(&values(1), [LEN], &foreign), "an upload to another client's memory")?;
    rejected(client.gated_in(&foreign), "a transfer manager in another client's memory")?;
    rejected(client.create_error_buffer(poison("lost"), &vector(), &foreign), "an error buffer there")?;
    intact(&source, &values(1))
}

fn c4_each_device_has_its_memory_spaces(context: &Context) -> Verdict {
    let client = context.open()?;
    let memories = client.platform().memory_spaces();
    let ids: BTreeSet<_> = memories.iter().map(MemorySpace::id).collect();
    equal(ids.len(), memories.len(), "the number of distinct memory ids")?;
    for device in client.devices() {
        equal(device.default_memory().kind(), &MemoryKind::DEVICE, format_args!("the default memory of {device}"))?;
        device.memory(&MemoryKind::PINNED_HOST)?;
        if device.description().is_cpu {
            device.memory(&MemoryKind::UNPINNED_HOST)?;
        }
        for memory in device.memory_spaces() {
            equal(&memory.device(), device, format_args!("the device of {memory}"))?;
            ensure!(memories.contains(&memory), "the client does not list the {memory}");
            let buffer = client.put_in(1, &memory)?;
            equal((buffer.memory(), &buffer.device()), (&memory, device), "where an upload is")?;
            holds(&buffer, &values(1))?;
        }
    }
    Ok(())
}

fn c5_raw_download_of_any_range(context: &Context) -> Verdict {
    let client = context.open()?;
    let (buffer, contents) = (client.put(1)?, values(1));
    for (offset, size) in [(0, BYTES), (0, 1), (3, 7), (64, 128), (1, BYTES - 1), (BYTES - 1, 1), (5, 0), (BYTES, 0)] {
        let expected = &bytes_of(&contents)[offset..][..size];
        same(&try_read_raw(&buffer, offset, size)??, expected, format_args!("{size} raw bytes from {offset}"))?;
    }
    Ok(())
}

/// The largest offsets are the negative ones of the C ABI.
fn c5_overrunning_range_is_rejected_and_writes_nothing(context: &Context) -> Verdict {
    let client = context.open()?;
    let buffer = client.put(1)?;
    for (offset, size) in [(0, BYTES + 1), (1, BYTES), (BYTES, 1), (BYTES + 1, 0), (usize::MAX, 2), (usize::MAX - 3, 4)]
    {
        let (lent, returned) = lend(vec![Reading::UNWRITTEN; size]);
        let result = match buffer.copy_raw_to_host(offset, HostDestination::new(lent)) {
            Ok(event) => outcome(&event)?,
            Err(error) => Err(error),
        };
        rejected(result, format_args!("a download of {size} bytes from {offset}"))?;
        eventually("letting go of the destination", || returned.is_ready())?;
        same(&returned.wait()?, &vec![Reading::UNWRITTEN; size], "the destination of a rejected download")?;
    }
    Ok(())
}

fn c6_later_destination_keeps_the_source_alive(context: &Context) -> Verdict {
    let client = context.open()?;
    let add = client.compile_mlir(programs::add_in_place())?;
    for is_donated in [false, true] {
        let (buffer, (promise, later)) = (client.put(1)?, HostDestination::later());
        let event = buffer.copy_raw_to_host_later(8, BYTES - 8, later)?;
        let output =
            is_donated.then(|| client.put(2).and_then(|step| Ok(run1(&*add, &[&buffer, &step])?))).transpose()?;
        drop(buffer);
        client.churn()?;
        pending(&event, "a download with no destination")?;
        let reading = Reading::with(BYTES - 8, |destination| {
            promise.resolve(Ok(destination));
            Ok(event)
        });
        reading?.gives(&values(1)[2..])?;
        output.map_or(Ok::<_, Stop>(()), |output| holds(&output, &sum_of(1, 2)))?;
    }
    client.settles_at(0)
}

fn c6_error_in_place_of_the_destination_cancels(context: &Context) -> Verdict {
    let client = context.open()?;
    let (buffer, (promise, later)) = (client.put(1)?, HostDestination::later());
    let event = buffer.copy_raw_to_host_later(0, BYTES, later)?;
    promise.resolve(Err(poison("cancelling")));
    fails_with(&event, &poison("cancelling"))?;
    intact(&buffer, &values(1))?;
    drop(buffer);
    client.settles_at(0)
}
