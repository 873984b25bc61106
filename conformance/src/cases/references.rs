//! L6 and L7: memory that is lent or given to another library.

use std::sync::atomic::{AtomicBool, Ordering};

use pjrt_core::{Buffer, ExternalReference, Result};

use crate::kit::*;
use crate::probe::Hold;
use crate::{Context, Verdict, ensure};

cases! {
    l6_reference_keeps_address_and_contents_across_delete,
    l6_references_are_counted,
    l7_release_hands_the_memory_over_unfreed,
    l7_release_without_the_flag_does_not_wait,
    l7_release_with_the_flag_waits_for_writers,
    l7_release_with_the_flag_waits_for_readers,
    l7_release_with_the_flag_waits_for_the_device,
}

fn l6_reference_keeps_address_and_contents_across_delete(context: &Context) -> Verdict {
    let client = context.open()?;
    let buffer = client.put(1)?;
    let reference = buffer.external_reference()?;
    equal(reference.size(), BYTES, "the size of the reference")?;
    equal(client.address(&buffer)?, reference.address(), "the address of a second reference")?;
    buffer.delete();
    deleted(&buffer, "a referenced buffer")?;
    client.churn()?;
    client.holds_at(&reference, &values(1))?;
    drop(reference);
    client.settles_at(0)
}

/// A reference is a value here, so one that was not taken can be released only through the C ABI.
fn l6_references_are_counted(context: &Context) -> Verdict {
    let client = context.open()?;
    let buffer = client.put(1)?;
    let (first, second, last) =
        (buffer.external_reference()?, buffer.external_reference()?, buffer.external_reference()?);
    drop(first);
    buffer.delete();
    drop(second);
    client.churn()?;
    client.settles_at(BYTES)?;
    client.holds_at(&last, &values(1))?;
    drop(last);
    client.settles_at(0)
}

fn l7_release_hands_the_memory_over_unfreed(context: &Context) -> Verdict {
    let client = context.open()?;
    for wait in [false, true] {
        let buffer = client.put(1)?;
        let address = client.address(&buffer)?;
        let released = buffer.release_ownership(wait)?;
        deleted(&buffer, "a released buffer")?;
        rejected(buffer.release_ownership(wait), "a second release")?;
        drop(buffer);
        client.churn()?;
        equal(released.address(), address, "the address of the released memory")?;
        client.holds_at(&released, &values(1))?;
    }
    client.settles_at(0)
}

fn l7_release_without_the_flag_does_not_wait(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let output = run1(&*add, &[&input, &late])?;
    drop((input.release_ownership(false)?, late.release_ownership(false)?));
    client.churn()?;
    gate.open(2)?;
    holds(&output, &sum_of(1, 2))
}

/// Releases `buffer` on another thread, which must not return before `open` lets the pending work go on.
fn release_waits_for(
    context: &Context,
    buffer: &dyn Buffer,
    open: impl FnOnce() -> Result<()>,
) -> Verdict<ExternalReference> {
    let (other, is_open) = (context.open()?, AtomicBool::new(false));
    std::thread::scope(|scope| {
        let releaser = scope.spawn(|| (buffer.release_ownership(true), is_open.load(Ordering::Acquire)));
        let marked = eventually("deleting the handle", || buffer.is_deleted() || releaser.is_finished());
        let churned = marked.and_then(|()| (0..20).try_for_each(|_| other.churn()));
        is_open.store(true, Ordering::Release);
        open()?;
        churned?;
        let (released, was_open) = releaser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let released = released?;
        ensure!(was_open, "the release returned while work on the buffer was pending");
        Ok(released)
    })
}

fn l7_release_with_the_flag_waits_for_writers(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, (gate, late)) = (client.compile_mlir(programs::add())?, client.gated()?);
    let released = release_waits_for(context, &run1(&*add, &[&late, &late])?, || gate.open(2))?;
    client.holds_at(&released, &sum_of(2, 2))
}

fn l7_release_with_the_flag_waits_for_readers(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let output = run1(&*add, &[&input, &late])?;
    client.holds_at(&release_waits_for(context, &input, || gate.open(2))?, &values(1))?;
    holds(&output, &sum_of(1, 2))
}

fn l7_release_with_the_flag_waits_for_the_device(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let add = client.compile_mlir(programs::add())?;
    for released in [0, 1] {
        let input = client.put(1)?;
        let held = probe.hold(Hold::OnStream);
        let buffers = [run1(&*add, &[&input, &input])?, input];
        held.wait_for(1)?;
        release_waits_for(context, &buffers[released], || {
            drop(held);
            Ok(())
        })?;
    }
    Ok(())
}
