//! M1 to M4: statistics, limits and exhaustion.

use pjrt_core::{ALIGNMENT, Buffer, ClientOptions, ElementType, ErrorCode, ExecuteOptions, Result};

use crate::kit::*;
use crate::probe::{Call, Failure};
use crate::{Context, Verdict, ensure};

cases! {
    m1_statistics_follow_allocations: ours,
    m1_pooled_memory_is_reported_apart: ours,
    m2_impossible_request_gives_resource_exhausted,
    m2_exhaustion_names_the_size_and_leaks_nothing: ours,
    m2_exhausted_device_recovers: ours,
    m3_limit_is_obeyed_and_nothing_is_reserved: ours,
    m3_pool_is_returned_before_the_limit_is_reported: ours,
    m3_pool_is_returned_before_the_device_is_reported_full: ours,
    m4_compiled_statistics_give_the_sizes,
    m4_launch_allocates_no_more_than_declared: ours,
}

const LIMIT: usize = 1 << 16;

fn limited(context: &Context) -> Verdict<Fixture> {
    context.open_with(&ClientOptions::new().with("memory_limit", LIMIT))
}

fn bytes(client: &Fixture, count: usize) -> Result<Box<dyn Buffer>> {
    client.upload(&noise(count), [count])
}

/// The error of a request that cannot fit, whether from the call or as poison.
#[track_caller]
fn exhausted(request: Result<Box<dyn Buffer>>, what: &str) -> Verdict<pjrt_core::Error> {
    let result = match request {
        Ok(buffer) => outcome(&buffer.ready_event())?,
        Err(error) => Err(error),
    };
    refused(result, ErrorCode::ResourceExhausted, what)
}

fn m1_statistics_follow_allocations(context: &Context) -> Verdict {
    let client = limited(context)?;
    let buffers = [client.put(1)?, client.put(2)?, client.put(3)?];
    let full = client.stats()?;
    equal((full.bytes_in_use, full.peak_bytes_in_use), (3 * BYTES, 3 * BYTES), "the use and the peak")?;
    equal((full.allocation_count, full.bytes_limit), (3, Some(LIMIT)), "the allocation count and the limit")?;
    drop(buffers);
    let _one = client.put(4)?;
    client.settles_at(BYTES)?;
    let after = client.stats()?;
    ensure!(after.peak_bytes_in_use >= 3 * BYTES, "the peak fell to {}", after.peak_bytes_in_use);
    equal(after.allocation_count, 4, "the allocation count")?;
    ensure!(context.open()?.stats()?.bytes_limit.is_some(), "a client with no limit of its own reports none");
    Ok(())
}

fn m1_pooled_memory_is_reported_apart(context: &Context) -> Verdict {
    let client = context.open()?;
    let probe = client.probe()?;
    drop((client.put(1)?, client.put(2)?));
    client.settles_at(0)?;
    let is_all_pooled = || client.stats().is_ok_and(|stats| stats.bytes_pooled == probe.live_allocations() * BYTES);
    eventually("reporting as pooled what the backend has not got back", is_all_pooled)?;
    client.release_pooled_memory();
    probe.settles_at(0)?;
    equal(client.stats()?.bytes_pooled, 0, "the pooled bytes after the pool is released")
}

fn m2_impossible_request_gives_resource_exhausted(context: &Context) -> Verdict {
    let client = context.open()?;
    let manager = client.create_transfer_manager(&[too_large()], &client.default_memory());
    let buffer = manager.as_ref().map_err(Clone::clone).and_then(|manager| manager.retrieve_buffer(0));
    exhausted(buffer, "a buffer larger than any memory")?;
    client.churn()
}

fn m2_exhaustion_names_the_size_and_leaks_nothing(context: &Context) -> Verdict {
    const LARGE: usize = LIMIT / 4 * 3;
    let client = limited(context)?;
    let shape = shape_of(ElementType::U8, &[LARGE]);
    let identity = client.compile_mlir(programs::identity(&[tensor_type(&shape)]))?;
    let (large, memory) = (bytes(&client, LARGE)?, client.default_memory());
    let manager = client.create_transfer_manager(&[vector(), shape], &memory);
    let requests = [
        ("an upload", bytes(&client, LARGE)),
        ("a copy", large.copy_to_memory(&memory)),
        ("a launch", run1(&*identity, &[&large])),
        ("a transfer manager", manager.and_then(|manager| manager.retrieve_buffer(1))),
    ];
    for (what, request) in requests {
        mentions(&exhausted(request, what)?, &LARGE.to_string())?;
    }
    client.settles_at(LARGE)?;
    holds_bytes(&bytes(&client, LIMIT - LARGE)?, &noise(LIMIT - LARGE))?;
    holds_bytes(&large, &noise(LARGE))
}

fn m2_exhausted_device_recovers(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    probe.fail(Call::Allocate, 0, usize::MAX, Failure::Returned);
    mentions(&exhausted(bytes(&client, 4096), "an upload to a full device")?, "4096")?;
    probe.stop_failing();
    client.settles_at(0)?;
    equal(client.stats()?.bytes_pooled, 0, "the pooled bytes after a failed allocation")?;
    holds_bytes(&bytes(&client, 4096)?, &noise(4096))
}

fn m3_limit_is_obeyed_and_nothing_is_reserved(context: &Context) -> Verdict {
    let client = limited(context)?;
    let fresh = client.stats()?;
    equal((fresh.bytes_in_use, fresh.bytes_pooled), (0, 0), "what a new client uses and pools")?;
    client.probe().map_or(Ok(()), |probe| equal(probe.count(Call::Allocate), 0, "the number of its allocations"))?;
    exhausted(bytes(&client, LIMIT + 1), "an upload over the limit")?;
    let all = bytes(&client, LIMIT)?;
    exhausted(bytes(&client, 1), "an upload when the limit is reached")?;
    holds_bytes(&all, &noise(LIMIT))
}

fn m3_pool_is_returned_before_the_limit_is_reported(context: &Context) -> Verdict {
    let client = limited(context)?;
    for size in [LIMIT / 8, LIMIT, LIMIT / 4, LIMIT / 2] {
        let buffers = (0..LIMIT / size).map(|_| bytes(&client, size)).collect::<Result<Vec<_>>>()?;
        buffers.iter().try_for_each(|buffer| ready(buffer))?;
        let stats = client.stats()?;
        ensure!(stats.bytes_in_use + stats.bytes_pooled <= LIMIT, "use and pool are over the limit: {stats:?}");
        drop(buffers);
        client.settles_at(0)?;
    }
    Ok(())
}

fn m3_pool_is_returned_before_the_device_is_reported_full(context: &Context) -> Verdict {
    let client = context.open()?;
    let probe = client.probe()?;
    drop(client.put(1)?);
    client.settles_at(0)?;
    probe.fail(Call::Allocate, 0, probe.live_allocations().min(1), Failure::Returned);
    let _other_size = bytes(&client, LIMIT)?;
    probe.settles_at(1)
}

fn m4_compiled_statistics_give_the_sizes(context: &Context) -> Verdict {
    let client = context.open()?;
    for (program, aliased) in [(programs::add(), 0), (programs::add_in_place(), BYTES)] {
        let stats = client.compile_mlir(program)?.memory_stats()?;
        let sizes = (stats.argument_bytes, stats.output_bytes, stats.alias_bytes);
        equal(sizes, (2 * BYTES, BYTES, aliased), "the argument, output and alias bytes")?;
    }
    Ok(())
}

fn m4_launch_allocates_no_more_than_declared(context: &Context) -> Verdict {
    let launches = [
        (programs::add_total(), &[][..]),
        (programs::add_in_place_and_copy(), &[]),
        (programs::step_in_place(), &[]),
        (programs::step_in_place(), &[1]),
    ];
    for (program, kept) in launches {
        let client = context.open()?;
        let (executable, inputs) = (client.compile_mlir(program)?, [client.put(1)?, client.put(2)?]);
        let options = ExecuteOptions::default().with_non_donatable(kept);
        succeeds(&launch(&*executable, &borrow_all(&inputs), &options)?.done)?;
        let declared = executable.memory_stats()?;
        let temporary = declared.temporary_bytes.next_multiple_of(ALIGNMENT);
        let allowed = declared.output_bytes - declared.alias_bytes + temporary + kept.len() * BYTES;
        let taken = client.stats()?.peak_bytes_in_use - 2 * BYTES;
        ensure!(taken <= allowed, "`{}` took {taken} bytes, but declares {declared:?}", executable.name());
    }
    Ok(())
}
