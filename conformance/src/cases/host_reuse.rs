//! H6 and H11: a caller that refills its array as soon as a call has returned, as JAX's users do.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use pjrt_core::HostBufferSemantics::ImmutableZeroCopy;
use pjrt_core::{ALIGNMENT, Buffer, ClientOptions, ElementType, ExecuteOptions, ExecutionMode, HostData};

use crate::kit::*;
use crate::probe::Hold;
use crate::{Context, Verdict};

cases! {
    h6_source_that_is_copied_may_change_after_the_call: ours,
    h6_source_that_is_copied_may_change_while_the_device_is_behind: ours,
    h11_source_may_change_after_its_first_launch: ours,
    h11_large_source_may_change_after_each_copy: ours,
}

/// Large enough that a runtime would rather copy it on another thread.
const LARGE: usize = 3 << 18;

/// An array that the caller keeps, at an address that a CPU may alias.
struct Batch(Arc<[AtomicI32]>);

impl Batch {
    fn new() -> Self {
        Self((0..LARGE + ALIGNMENT).map(|_| AtomicI32::new(0)).collect())
    }

    fn fill(&self, value: i32) {
        for cell in self.0.iter().rev() {
            cell.store(value, Ordering::Relaxed);
        }
    }

    fn upload(&self, client: &Fixture) -> Verdict<Box<dyn Buffer>> {
        let kept = self.0.clone();
        let start = kept.as_ptr().cast::<u8>();
        let aligned = start.wrapping_add(start.addr().wrapping_neg() % ALIGNMENT);
        // SAFETY: the callback keeps the memory, and the cases change it only where the rule says that nothing reads it.
        let data = unsafe { HostData::from_raw(aligned, None, ImmutableZeroCopy) }.on_done(move || drop(kept));
        Ok(client.send(data, &shape_of(ElementType::S32, &[LARGE]))?)
    }
}

fn h6_source_that_is_copied_may_change_after_the_call(context: &Context) -> Verdict {
    let client = context.open_with(&ClientOptions::new().with("inline_micros", 0))?;
    let square = shape_of(ElementType::S32, &[8, 8]);
    for semantics in ZERO_COPY {
        for memory in client.memories() {
            for (offset, strides, shape) in [
                (1, vec![], vector()),
                (0, vec![4, 32], square.clone()),
                (0, vec![], shape_of(ElementType::U4, &[BYTES])),
            ] {
                let source = Source::at_offset(1, offset);
                let data = source.data(semantics).with_strides(strides);
                let _buffer = client.buffer_from_host(data, &shape, &memory, None)?;
                equal(source.done.count(), 1, format_args!("the calls of `on_done` when {shape} has been uploaded"))?;
            }
        }
    }
    Ok(())
}

fn h6_source_that_is_copied_may_change_while_the_device_is_behind(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    for hold in [Hold::Pending, Hold::OnStream] {
        let source = Source::at_offset(1, 1);
        let held = probe.hold(hold);
        let buffer = client.send(source.data(ImmutableZeroCopy), &vector())?;
        source.overwrite();
        drop(held);
        holds(&buffer, &values(1))?;
    }
    Ok(())
}

/// The launch cannot run before the source has changed, since it waits for another argument.
fn h11_source_may_change_after_its_first_launch(context: &Context) -> Verdict {
    use programs::{INTO_FIRST, KEPT, SUM};
    let client = context.open()?;
    let body = format!("{SUM}\n    %total = stablehlo.add %sum, %a2 : VECTOR");
    for first in [KEPT, INTO_FIRST] {
        let program = client.compile_mlir(programs::module("add_three", &[first, KEPT, KEPT], &body, &["%total"]))?;
        for mode in [ExecutionMode::Automatic, ExecutionMode::Asynchronous] {
            let source = Source::new(1);
            let other = Source::new(1);
            let argument = client.send(source.data(ImmutableZeroCopy), &vector())?;
            let donated = client.send(other.data(ImmutableZeroCopy), &vector())?;
            let (gate, late) = client.gated()?;
            let arguments = [if first == KEPT { &*argument } else { &*donated }, &*argument, &*late];
            let outputs = launch(&*program, &arguments, &ExecuteOptions::default().with_mode(mode))?;
            source.overwrite();
            other.overwrite();
            gate.open(2)?;
            holds(&outputs.buffers[0], &sum(&values(1), &sum_of(1, 2)))?;
        }
    }
    Ok(())
}

fn h11_large_source_may_change_after_each_copy(context: &Context) -> Verdict {
    let client = context.open()?;
    let identity = client.compile_mlir(programs::identity(&[format!("tensor<{LARGE}xi32>")]))?;
    let batch = Batch::new();
    let mut copies = Vec::new();
    for step in 0..2 {
        batch.fill(2 * step);
        copies.push(run1(&*identity, &[&batch.upload(&client)?])?);
        batch.fill(2 * step + 1);
        copies.push(batch.upload(&client)?.copy_to_memory(&client.default_memory())?);
    }
    batch.fill(-1);
    copies.iter().zip(0..).try_for_each(|(copy, value)| holds(copy, &vec![value; LARGE]))
}
