//! V1 to V4: buffers of memory that somebody else owns.

use pjrt_core::{ErrorCode, Stream, View};

use crate::kit::*;
use crate::{Context, ForeignStream, Stop, Verdict, ensure};

cases! {
    v1_view_is_the_given_memory,
    v1_view_is_not_counted_as_in_use: ours,
    v2_release_is_optional,
    v2_release_waits_for_the_handle_a_reader_and_a_reference,
    v2_release_does_not_run_if_creation_fails: ours,
    v3_read_only_view_is_never_written: ours,
    v3_mutable_view_takes_a_donation: ours,
    v3_misaligned_view_is_rejected: ours,
    v4_cpu_has_no_streams,
    v4_view_is_ready_after_the_work_on_its_stream,
    v4_foreign_stream_waits_for_a_buffer,
}

/// A client, and memory of another that holds the values of seed 1.
fn client_and_foreign_memory(context: &Context) -> Verdict<(Fixture, Foreign)> {
    Ok((context.open()?, Foreign::new(&context.open()?, 1)?))
}

fn v1_view_is_the_given_memory(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    let view = client.create_view(foreign.read_only(client.default_memory()))?;
    equal((view.shape(), view.memory()), (&vector(), &client.default_memory()), "the shape and memory space")?;
    equal(client.address(&view)?, foreign.address(), "the view's address")?;
    holds(&view, &values(1))?;
    holds(&run1(&*client.compile_mlir(programs::add())?, &[&view, &view])?, &sum_of(1, 1))?;
    drop(view);
    foreign.released.once()?;
    client.churn()?;
    foreign.holds(&values(1))
}

fn v1_view_is_not_counted_as_in_use(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    let before = client.stats()?;
    let view = client.create_view(foreign.read_only(client.default_memory()))?;
    equal(client.stats()?, before, "the statistics with a view")?;
    drop(view);
    equal(client.stats()?, before, "the statistics after a view")
}

fn v2_release_is_optional(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    // SAFETY: `foreign` outlives the view and the download, which is waited for.
    let view = unsafe { View::read_only(foreign.address(), vector(), client.default_memory()) };
    holds(&client.create_view(view)?, &values(1))
}

fn v2_release_waits_for_the_handle_a_reader_and_a_reference(context: &Context) -> Verdict {
    const HOLDERS: [&str; 3] = ["the handle", "a pending launch", "an external reference"];
    let (client, owner) = (context.open()?, context.open()?);
    let add = client.compile_mlir(programs::add())?;
    for (last, holder) in HOLDERS.into_iter().enumerate() {
        let (foreign, (gate, late)) = (Foreign::new(&owner, 1)?, client.gated()?);
        let view = client.create_view(foreign.read_only(client.default_memory()))?;
        let (output, reference) = (run1(&*add, &[&view, &late])?, view.external_reference()?);
        let (mut gate, mut reference) = (Some(gate), Some(reference));
        for step in 1..=HOLDERS.len() {
            client.churn()?;
            foreign.released.none(&format!("while {holder} held the view"))?;
            match (last + step) % HOLDERS.len() {
                0 => view.delete(),
                1 => {
                    gate.take().map_or(Ok(()), |gate| gate.open(2))?;
                    holds(&output, &sum_of(1, 2))?;
                }
                _ => drop(reference.take()),
            }
        }
        foreign.released.once()?;
    }
    Ok(())
}

fn v2_release_does_not_run_if_creation_fails(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    let elsewhere = context.open()?.default_memory();
    rejected(client.create_view(foreign.read_only(elsewhere)), "a view in the memory space of another client")?;
    client.churn()?;
    foreign.released.none("though no view was made")
}

fn v3_read_only_view_is_never_written(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    let (add, step) = (client.compile_mlir(programs::add_in_place())?, client.put(2)?);
    let view = client.create_view(foreign.read_only(client.default_memory()))?;
    let once = run1(&*add, &[&view, &step])?;
    holds(&run1(&*add, &[&once, &step])?, &sum(&sum_of(1, 2), &values(2)))?;
    foreign.holds(&values(1))
}

fn v3_mutable_view_takes_a_donation(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    let view = client.create_view(foreign.mutable(client.default_memory()))?;
    let output = run1(&*client.compile_mlir(programs::add_in_place())?, &[&view, &client.put(2)?])?;
    drop(view);
    equal(client.address(&output)?, foreign.address(), "the output's address")?;
    foreign.holds(&sum_of(1, 2))?;
    foreign.released.none("while an output lived in the view")?;
    drop(output);
    foreign.released.once()
}

fn v3_misaligned_view_is_rejected(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    for offset in [1, 4] {
        let shape = shape_of(pjrt_core::ElementType::S32, &[LEN / 2]);
        // SAFETY: the range is within `foreign`, which outlives any view that is made.
        let view = unsafe { View::read_only(foreign.address().byte_add(offset), shape, client.default_memory()) };
        let made = client.create_view(view.on_release(foreign.released.callback()));
        mentions(&rejected(made, format_args!("a view {offset} bytes past an aligned address"))?, "align")?;
    }
    foreign.released.none("though no view was made")
}

fn v4_cpu_has_no_streams(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    if !client.is_cpu() {
        return Err(Stop::skipped("a CPU clause"));
    }
    // SAFETY: a CPU has no streams, and so nothing that could use the handle.
    let stream = unsafe { Stream::from_raw(1) };
    let view = client.create_view(foreign.read_only(client.default_memory()).after_stream(stream));
    refused(view, ErrorCode::Unimplemented, "a view with a stream")?;
    foreign.released.none("though no view was made")?;
    refused(client.put(1)?.make_stream_wait(stream), ErrorCode::Unimplemented, "making a stream wait").map(drop)
}

fn foreign_stream(context: &Context, client: &Fixture) -> Verdict<Box<dyn ForeignStream>> {
    let no_hook = || Stop::skipped("a CUDA clause: the subject has no way to make a foreign stream");
    Ok(context.subject.foreign_streams.as_ref().ok_or_else(no_hook)?(&client.devices()[0])?)
}

fn v4_view_is_ready_after_the_work_on_its_stream(context: &Context) -> Verdict {
    let (client, foreign) = client_and_foreign_memory(context)?;
    let stream = foreign_stream(context, &client)?;
    let add = client.compile_mlir(programs::add())?;
    // SAFETY: `foreign` is kept until the view, which is behind the write, has been read.
    unsafe { stream.write(foreign.address(), bytes_of(&values(2))) }?;
    let view = client.create_view(foreign.read_only(client.default_memory()).after_stream(stream.stream()))?;
    let output = run1(&*add, &[&view, &view])?;
    holds(&output, &sum_of(2, 2))?;
    holds(&view, &values(2))
}

fn v4_foreign_stream_waits_for_a_buffer(context: &Context) -> Verdict {
    let client = context.open()?;
    let stream = foreign_stream(context, &client)?;
    let (add, input) = (client.compile_mlir(programs::add())?, client.put(1)?);
    let output = run1(&*add, &[&run1(&*add, &[&input, &input])?, &input])?;
    let reference = output.external_reference()?;
    output.make_stream_wait(stream.stream())?;
    // SAFETY: the reference keeps the range allocated.
    let read = unsafe { stream.read(reference.address(), BYTES) }?;
    same(&integers(&read), &sum(&sum_of(1, 1), &values(1)), "what the foreign stream read")?;
    let waited = client.error_buffer(&poison("awaited"))?.make_stream_wait(stream.stream());
    ensure!(waited.is_err(), "a stream was made to wait for a buffer that is known to be poisoned");
    Ok(())
}
