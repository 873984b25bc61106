//! H1 to H7: how long an upload may use its source.

use pjrt_core::HostBufferSemantics::*;
use pjrt_core::{AlignedVec, ElementType, ErrorCode, HostData, lend};

use crate::kit::*;
use crate::probe::{Call, Failure, Hold};
use crate::{Context, Stop, Verdict, ensure};

cases! {
    h1_source_may_change_after_the_call,
    h1_large_source_may_change_after_the_call,
    h1_source_may_change_while_the_device_is_behind,
    h2_source_is_let_go_while_the_buffer_lives,
    h2_source_may_change_once_the_buffer_is_ready,
    h2_source_is_held_while_the_device_is_behind,
    h3_donation_leaves_an_immutable_source_alone,
    h4_source_is_held_by_an_output_written_over_it,
    h4_undonated_mutable_source_is_not_written,
    h5_aliased_source_is_held_by_the_handle,
    h5_aliased_source_is_held_by_a_pending_reader,
    h5_aliased_source_is_held_by_an_external_reference,
    h6_only_a_cpu_aliases_an_aligned_dense_source,
    h6_misaligned_strided_and_sub_byte_sources_are_copied,
    h7_on_done_is_optional,
    h7_on_done_runs_once_after_success,
    h7_on_done_does_not_run_after_an_error,
    h7_on_done_runs_once_if_the_transfer_fails,
}

/// Large enough that a runtime would rather copy it on another thread, or in pieces.
const LARGE: i32 = 3 << 18;

fn h1_source_may_change_after_the_call(context: &Context) -> Verdict {
    let client = context.open()?;
    for memory in client.memories() {
        let source = Source::new(1);
        let buffer = client.buffer_from_host(source.data(ImmutableOnlyDuringCall), &vector(), &memory, None)?;
        equal(source.done.count(), 1, "the number of calls of `on_done` when the upload returns")?;
        holds(&buffer, &values(1))?;
    }
    Ok(())
}

fn h1_large_source_may_change_after_the_call(context: &Context) -> Verdict {
    let client = context.open()?;
    let expected: Vec<_> = (0..LARGE).collect();
    let mut source = AlignedVec::from_slice(&expected);
    let buffer = client.upload(&source, [source.len()])?;
    source.iter_mut().rev().for_each(|value| *value = -1);
    holds(&buffer, &expected)
}

fn h1_source_may_change_while_the_device_is_behind(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (source, held) = (Source::new(1), probe.hold(Hold::OnStream));
    let buffer = client.send(source.data(ImmutableOnlyDuringCall), &vector())?;
    equal(source.done.count(), 1, "the number of calls of `on_done` when the upload returns")?;
    drop(held);
    holds(&buffer, &values(1))
}

fn h2_source_is_let_go_while_the_buffer_lives(context: &Context) -> Verdict {
    let client = context.open()?;
    for memory in client.memories() {
        let source = Source::new(1);
        let buffer = client.buffer_from_host(source.data(ImmutableUntilTransferCompletes), &vector(), &memory, None)?;
        source.done.once()?;
        holds(&buffer, &values(1))?;
    }
    Ok(())
}

fn h2_source_may_change_once_the_buffer_is_ready(context: &Context) -> Verdict {
    let client = context.open()?;
    let source = Source::new(1);
    let buffer = client.send(source.data(ImmutableUntilTransferCompletes), &vector())?;
    ready(&buffer)?;
    source.overwrite();
    holds(&buffer, &values(1))?;

    let expected: Vec<_> = (0..LARGE).collect();
    let (lent, returned) = lend(expected.clone());
    let buffer = client.send(HostData::until_transferred(lent), &shape_of(ElementType::S32, &[expected.len()]))?;
    eventually("giving a large source back", || returned.is_ready())?;
    returned.wait()?.iter_mut().rev().for_each(|value| *std::hint::black_box(value) = -1);
    holds(&buffer, &expected)
}

fn h2_source_is_held_while_the_device_is_behind(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    for hold in [Hold::Pending, Hold::OnStream] {
        let (source, held) = (Source::new(1), probe.hold(hold));
        let buffer = client.send(source.data(ImmutableUntilTransferCompletes), &vector())?;
        drop(held);
        holds(&buffer, &values(1))?;
        source.done.once()?;
    }
    Ok(())
}

fn h3_donation_leaves_an_immutable_source_alone(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, source) = (client.compile_mlir(programs::add_in_place())?, Source::new(1));
    let buffer = client.send(source.data(ImmutableZeroCopy), &vector())?;
    holds(&buffer, &values(1))?;
    holds(&run1(&*add, &[&buffer, &client.put(2)?])?, &sum_of(1, 2))?;
    drop(buffer);
    source.done.once()?;
    same(&source.contents(), &values(1), "the read-only source")
}

fn h4_source_is_held_by_an_output_written_over_it(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, source) = (client.compile_mlir(programs::add_in_place())?, Source::new(1));
    let buffer = client.send(source.data(MutableZeroCopy), &vector())?;
    let output = run1(&*add, &[&buffer, &client.put(2)?])?;
    drop(buffer);
    if client.address(&output)? == source.address() {
        client.churn()?;
        source.done.none("while an output lived in the source")?;
    }
    holds(&output, &sum_of(1, 2))?;
    drop(output);
    source.done.once()
}

fn h4_undonated_mutable_source_is_not_written(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, source) = (client.compile_mlir(programs::add())?, Source::new(1));
    let buffer = client.send(source.data(MutableZeroCopy), &vector())?;
    holds(&run1(&*add, &[&buffer, &buffer])?, &sum_of(1, 1))?;
    drop(buffer);
    source.done.once()?;
    same(&source.contents(), &values(1), "the source")
}

/// Runs `check` on a buffer that aliases its source, under each semantics for which the subject makes one.
fn with_aliased_source(client: &Fixture, check: impl Fn(Box<dyn pjrt_core::Buffer>, &Source) -> Verdict) -> Verdict {
    let mut verdict = Err(Stop::skipped("the subject copies every source, as any but a CPU does"));
    for semantics in ZERO_COPY {
        let source = Source::new(1);
        let buffer = client.send(source.data(semantics), &vector())?;
        if client.address(&buffer)? == source.address() {
            check(buffer, &source)
                .and_then(|()| source.done.once())
                .map_err(|stop| stop.during(format_args!("{semantics:?}")))?;
            verdict = Ok(());
        }
    }
    verdict
}

fn h5_aliased_source_is_held_by_the_handle(context: &Context) -> Verdict {
    let client = context.open()?;
    with_aliased_source(&client, |buffer, source| {
        client.churn()?;
        source.done.none("while the buffer was valid")?;
        holds(&buffer, &values(1))?;
        buffer.delete();
        source.done.once()
    })
}

fn h5_aliased_source_is_held_by_a_pending_reader(context: &Context) -> Verdict {
    let client = context.open()?;
    let add = client.compile_mlir(programs::add())?;
    with_aliased_source(&client, |buffer, source| {
        let (gate, late) = client.gated()?;
        let output = run1(&*add, &[&buffer, &late])?;
        drop(buffer);
        client.churn()?;
        source.done.none("before a pending launch had read the source")?;
        gate.open(2)?;
        holds(&output, &sum_of(1, 2))
    })
}

fn h5_aliased_source_is_held_by_an_external_reference(context: &Context) -> Verdict {
    let client = context.open()?;
    with_aliased_source(&client, |buffer, source| {
        let _reference = buffer.external_reference()?;
        buffer.delete();
        client.churn()?;
        source.done.none("while an external reference was held")
    })
}

fn h6_only_a_cpu_aliases_an_aligned_dense_source(context: &Context) -> Verdict {
    let client = context.open()?;
    for semantics in ZERO_COPY {
        for strides in [vec![], vec![4]] {
            let source = Source::new(1);
            let buffer = client.send(source.data(semantics).with_strides(strides), &vector())?;
            let aliases = client.address(&buffer)? == source.address();
            equal(aliases, client.is_cpu(), format_args!("whether {semantics:?} aliases its source"))?;
            if !aliases {
                source.done.once()?;
            }
            holds(&buffer, &values(1))?;
        }
    }
    Ok(())
}

fn h6_misaligned_strided_and_sub_byte_sources_are_copied(context: &Context) -> Verdict {
    let client = context.open()?;
    let square = shape_of(ElementType::S32, &[8, 8]);
    let transposed: Vec<_> = (0..LEN).map(|at| values(1)[at % 8 * 8 + at / 8]).collect();
    for semantics in ZERO_COPY {
        let sources = [Source::at_offset(1, 1), Source::new(1), Source::new(1)];
        let misaligned = client.send(sources[0].data(semantics), &vector())?;
        let strided = client.send(sources[1].data(semantics).with_strides([4, 32]), &square)?;
        let packed = client.send(sources[2].data(semantics), &shape_of(ElementType::U4, &[BYTES]))?;
        for (source, buffer) in sources.iter().zip([&misaligned, &strided, &packed]) {
            ensure!(client.address(buffer)? != source.address(), "{buffer:?} aliases a source that it must copy");
            source.done.once()?;
        }
        holds(&misaligned, &values(1))?;
        holds(&strided, &transposed)?;
        holds_low_bits(&packed, bytes_of(&values(1)))?;
    }
    Ok(())
}

fn h7_on_done_is_optional(context: &Context) -> Verdict {
    let client = context.open()?;
    let (borrowed, aligned) = (values(1), || AlignedVec::from_slice(&values(1)));
    let sources = [
        HostData::borrowed(&borrowed),
        HostData::until_transferred(aligned()),
        HostData::zero_copy(aligned()),
        HostData::mutable_zero_copy(aligned()),
    ];
    sources.into_iter().try_for_each(|data| holds(&client.send(data, &vector())?, &values(1)))
}

fn h7_on_done_runs_once_after_success(context: &Context) -> Verdict {
    let client = context.open()?;
    for semantics in SEMANTICS {
        for shape in [vector(), shape_of(ElementType::S32, &[0])] {
            let source = Source::new(1);
            drop(client.send(source.data(semantics), &shape)?);
            source.done.once().map_err(|stop| stop.during(format_args!("{shape} under {semantics:?}")))?;
        }
    }
    Ok(())
}

fn h7_on_done_does_not_run_after_an_error(context: &Context) -> Verdict {
    let client = context.open()?;
    let source = Source::new(1);
    for semantics in SEMANTICS {
        let sent = client.send(source.data(semantics).with_strides([4, 4]), &vector());
        ensure!(sent.is_err(), "an upload with two strides for one dimension succeeded");
    }
    client.churn()?;
    source.done.none("though the upload returned an error")
}

fn h7_on_done_runs_once_if_the_transfer_fails(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    for (semantics, failure) in SEMANTICS.into_iter().flat_map(|each| Failure::ALL.map(|failure| (each, failure))) {
        let source = Source::at_offset(1, 1);
        probe.fail(Call::Copy, 0, 1, failure);
        match client.send(source.data(semantics), &vector()) {
            Ok(buffer) => {
                refused(outcome(&buffer.ready_event())?, ErrorCode::Internal, "an upload whose copy failed")?;
                source.done.once()?;
            }
            Err(_) => source.done.none("though the upload returned an error")?,
        }
        ensure!(probe.stop_failing(), "the upload made no copy");
    }
    Ok(())
}
