//! R8 and R9: launches that are poisoned by id, and devices that fail.

use pjrt_core::{ErrorCode, ExecuteOptions};

use crate::kit::*;
use crate::probe::{Call, Failure, Hold, INJECTED, Reported};
use crate::{Context, Stop, Verdict, ensure};

cases! {
    r8_waiting_launch_is_poisoned_by_id,
    r8_running_launch_is_poisoned_by_id,
    r8_unknown_or_finished_launch_is_not_found,
    r9_failed_launch_poisons_with_internal,
    r9_failed_copy_poisons_with_internal,
    r9_fault_on_a_stream_reaches_the_work_behind_it,
    r9_fault_that_is_reported_late_reaches_the_work_behind_it,
    r9_ruined_context_resolves_everything: ours,
}

fn with_id(launch_id: u64) -> ExecuteOptions {
    ExecuteOptions::default().with_launch_id(launch_id)
}

fn r8_waiting_launch_is_poisoned_by_id(context: &Context) -> Verdict {
    let client = context.open()?;
    let (program, device) = (client.compile_mlir(programs::add_and_copy())?, &client.devices()[0]);
    let ((bad_gate, bad), (good_gate, good)) = (client.gated()?, client.gated()?);
    let chosen = launch(&*program, &[&bad, &good], &with_id(7))?;
    let spared = launch(&*program, &[&good, &good], &with_id(8))?;
    for other in &client.devices()[1..] {
        ensure!(!client.poison_launch(other, 7, poison("stray"))?, "a launch on {device} was found on {other}");
    }
    ensure!(client.poison_launch(device, 7, poison("first"))?, "an unfinished launch was not found");
    fails_with(&chosen.buffers[0].ready_event(), &poison("first"))?;
    client.poison_launch(device, 7, poison("second"))?;
    bad_gate.fail(&poison("third"))?;
    good_gate.open(1)?;
    chosen.buffers.iter().try_for_each(|output| poisoned(output, &poison("first")))?;
    holds(&spared.buffers[0], &sum_of(1, 1))
}

/// The device still uses the memory of the poisoned launch, and the probe sees whether it is freed too soon.
fn r8_running_launch_is_poisoned_by_id(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let program = client.compile_mlir(programs::add_and_copy())?;
    for hold in [Hold::Pending, Hold::OnStream] {
        let input = client.put(1)?;
        let held = probe.hold(hold);
        let outputs = launch(&*program, &[&input, &input], &with_id(7))?;
        held.wait_for(1)?;
        ensure!(client.poison_launch(&client.devices()[0], 7, poison("first"))?, "a running launch was not found");
        outputs.buffers.iter().try_for_each(|output| fails_with(&output.ready_event(), &poison("first")))?;
        drop((outputs, input));
        drop(held);
        probe.settles_at(0)?;
    }
    Ok(())
}

fn r8_unknown_or_finished_launch_is_not_found(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, device, input) = (client.compile_mlir(programs::add())?, &client.devices()[0], client.put(1)?);
    ensure!(!client.poison_launch(device, 7, poison("stray"))?, "a launch was found though none was made");
    let outputs = launch(&*add, &[&input, &input], &with_id(7))?;
    succeeds(&outputs.done)?;
    holds(&outputs.buffers[0], &sum_of(1, 1))?;
    ensure!(!client.poison_launch(device, 7, poison("stray"))?, "a finished launch was found");
    holds(&outputs.buffers[0], &sum_of(1, 1))
}

fn r9_failed_launch_poisons_with_internal(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (program, input) = (client.compile_mlir(programs::add_and_copy())?, client.put(1)?);
    for failure in Failure::ALL {
        probe.fail(Call::Launch, 0, 1, failure);
        all_poisoned(&launch(&*program, &[&input, &input], &Default::default())?, &injected())?;
        holds(&run1(&*program, &[&input, &input])?, &sum_of(1, 1))?;
    }
    probe.settles_at(1)
}

fn r9_failed_copy_poisons_with_internal(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let input = client.put(1)?;
    for failure in Failure::ALL {
        probe.fail(Call::Copy, 0, 1, failure);
        poisoned(&input.copy_to_memory(&client.pinned_memory()?)?, &injected())?;
        probe.fail(Call::Copy, 0, 1, failure);
        mentions(&refused(try_read(&input)?, ErrorCode::Internal, "a download whose copy failed")?, INJECTED)?;
        intact(&input, &values(1))?;
    }
    probe.settles_at(1)
}

/// Dependent work is already on the stream when the fault is known, and runs on garbage.
fn r9_fault_on_a_stream_reaches_the_work_behind_it(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (add, input) = (client.compile_mlir(programs::add())?, client.put(1)?);
    let held = probe.hold(Hold::OnStream);
    probe.fail(Call::Launch, 0, 1, Failure::Resolved);
    let first = run1(&*add, &[&input, &input])?;
    let second = launch(&*add, &[&first, &input], &Default::default())?;
    let reading = Reading::start(&second.buffers[0])?;
    held.wait_for(2)?;
    drop(held);
    all_poisoned(&second, &injected())?;
    carries(reading.finish()?, &injected(), "a download behind the fault")
}

/// Two streams report their ends on two threads, so dependent work may be heard of first.
fn r9_fault_that_is_reported_late_reaches_the_work_behind_it(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (add, input, other) = (client.compile_mlir(programs::add())?, client.put(1)?, context.open()?);
    let held = probe.hold(Hold::OnStream);
    probe.fail(Call::Launch, 0, 1, Failure::Resolved);
    let first = run1(&*add, &[&input, &input])?;
    let second = run1(&*add, &[&first, &input])?;
    held.wait_for(2)?;
    held.release_one(0, Reported::Late);
    held.release_one(0, Reported::Now);
    (0..20).try_for_each(|_| other.churn())?;
    pending(&second.ready_event(), "work behind a launch whose outcome is unknown")?;
    drop(held);
    poisoned(&second, &injected())
}

fn r9_ruined_context_resolves_everything(context: &Context) -> Verdict {
    let no_hook = || Stop::skipped("a CUDA clause: the subject has no way to ruin a device's context");
    let ruin = context.subject.device_fault.as_ref().ok_or_else(no_hook)?;
    if context.handed_over().is_none() {
        // A context stays ruined for the rest of its process.
        return context.continue_in_new_process(&[]);
    }
    let client = context.open()?;
    let (add, input) = (client.compile_mlir(programs::add())?, client.put(1)?);
    let (gate, late) = client.gated()?;
    let waiting = launch(&*add, &[&late, &input], &Default::default())?;
    let reading = Reading::start(&waiting.buffers[0])?;
    ruin(&client.devices()[0])?;
    let use_device = || match run1(&*add, &[&input, &input]) {
        Ok(output) => try_read(&output),
        Err(error) => Ok(Err(error)),
    };
    refused(use_device()?, ErrorCode::Internal, "the launch that meets the fault")?;
    // Whether or not the chunk is taken, the gate is gone, and nothing is left to wait for.
    let _ = gate.open(2);
    ensure!(outcome(&waiting.done)?.is_err(), "a launch succeeded in a ruined context");
    ensure!(reading.finish()?.is_err(), "a download succeeded in a ruined context");
    ensure!(use_device()?.is_err(), "a later launch succeeded in a ruined context");
    ensure!(client.put(3).is_err(), "a later upload succeeded in a ruined context");
    Ok(())
}
