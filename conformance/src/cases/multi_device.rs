//! E5, and the clauses of D5 and E4 about several devices.

use pjrt_core::{Buffer, CompileOptions, Device, DeviceAssignment, ExecuteOptions, LoadedExecutable, Outputs, Program};

use crate::kit::*;
use crate::probe::{Call, Failure};
use crate::{Context, Verdict, ensure};

cases! {
    d5_bad_argument_on_one_device_consumes_nothing_on_any: ours,
    d5_failed_allocation_on_one_device_consumes_nothing_on_any: ours,
    e4_each_device_has_its_own_completion_event,
    e5_each_device_gets_its_own_argument_list,
    e5_wrong_number_of_lists_is_rejected,
    e5_launch_starts_on_all_devices_or_none: ours,
    e5_portable_executable_runs_on_any_device,
}

/// A program that is replicated on two devices, the second first, and two arguments for each.
struct Replicas {
    devices: [Device; 2],
    executable: Box<dyn LoadedExecutable>,
    /// They hold the values of the seeds 0 and 1, and 2 and 3.
    arguments: [[Box<dyn Buffer>; 2]; 2],
}

impl Replicas {
    fn new(client: &Fixture, program: &str) -> Verdict<Self> {
        let [first, second] = client.two_devices()?;
        let options = CompileOptions::assigned(DeviceAssignment::new(2, 1, [second.id(), first.id()])?);
        let executable = client.compile(Program::mlir(program), &options)?;
        let devices = [second, first];
        equal(executable.devices(), &devices[..], "the executable's devices")?;
        let put = |seed: usize| client.put_in(seed as i32, &devices[seed / 2].default_memory());
        Ok(Self { arguments: [[put(0)?, put(1)?], [put(2)?, put(3)?]], devices, executable })
    }

    fn launch(&self) -> pjrt_core::Result<Vec<Outputs>> {
        let [first, second] = self.arguments.each_ref().map(|list| borrow_all(list));
        self.executable.execute(&[&first, &second], &ExecuteOptions::default())
    }

    fn check_results(&self, outputs: &[Outputs]) -> Verdict {
        equal(outputs.len(), 2, "the number of lists of outputs")?;
        outputs.iter().zip(&self.devices).zip([0, 2]).try_for_each(|((outputs, device), seed)| {
            equal(&outputs.buffers[0].device(), device, "an output's device")?;
            succeeds(&outputs.done)?;
            holds(&outputs.buffers[0], &sum_of(seed, seed + 1))
        })
    }

    fn check_intact(&self, count: usize) -> Verdict {
        let arguments = self.arguments.iter().flatten().zip(0..).take(count);
        arguments.into_iter().try_for_each(|(argument, seed)| intact(argument, &values(seed)))
    }
}

fn d5_bad_argument_on_one_device_consumes_nothing_on_any(context: &Context) -> Verdict {
    let replicas = Replicas::new(&context.open()?, &programs::add_in_place())?;
    replicas.arguments[1][1].delete();
    rejected(replicas.launch(), "a launch with a deleted argument on its last device")?;
    replicas.check_intact(3)
}

fn d5_failed_allocation_on_one_device_consumes_nothing_on_any(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let replicas = Replicas::new(&client, &programs::add_in_place_and_copy())?;
    for skipped in 0..2 {
        probe.fail(Call::Allocate, skipped, usize::MAX, Failure::Returned);
        ensure!(replicas.launch().is_err(), "a launch started though only {skipped} allocations succeeded");
        probe.stop_failing();
        replicas.check_intact(4)?;
        probe.settles_at(4)?;
    }
    replicas.check_results(&replicas.launch()?)
}

fn e4_each_device_has_its_own_completion_event(context: &Context) -> Verdict {
    let client = context.open()?;
    let mut replicas = Replicas::new(&client, &programs::add())?;
    let (gate, late) = client.gated_in(&replicas.devices[1].default_memory())?;
    replicas.arguments[1][0] = late;
    let outputs = replicas.launch()?;
    pending(&outputs[1].done, "the launch on the device that waits for an argument")?;
    gate.fail(&poison("one device's"))?;
    all_poisoned(&outputs[1], &poison("one device's"))?;
    succeeds(&outputs[0].done)?;
    holds(&outputs[0].buffers[0], &sum_of(0, 1))
}

fn e5_each_device_gets_its_own_argument_list(context: &Context) -> Verdict {
    let replicas = Replicas::new(&context.open()?, &programs::add_in_place())?;
    replicas.check_results(&replicas.launch()?)?;
    replicas.arguments.iter().try_for_each(|[donated, _]| deleted(donated, "an aliased argument"))
}

fn e5_wrong_number_of_lists_is_rejected(context: &Context) -> Verdict {
    let replicas = Replicas::new(&context.open()?, &programs::add_in_place())?;
    let lists = replicas.arguments.each_ref().map(|list| borrow_all(list));
    for count in [0, 1, 3] {
        let lists: Vec<_> = lists.iter().map(Vec::as_slice).cycle().take(count).collect();
        let launched = replicas.executable.execute(&lists, &ExecuteOptions::default());
        rejected(launched, format_args!("{count} argument lists for two devices"))?;
    }
    replicas.check_intact(4)
}

fn e5_launch_starts_on_all_devices_or_none(context: &Context) -> Verdict {
    let client = context.open()?;
    let mut replicas = Replicas::new(&client, &programs::add())?;
    let misplaced = client.put_in(3, &replicas.devices[0].default_memory())?;
    let right = std::mem::replace(&mut replicas.arguments[1][1], misplaced);
    rejected(replicas.launch(), "a launch with an argument on the other replica's device")?;
    replicas.arguments[1][1] = right;
    replicas.check_results(&replicas.launch()?)?;
    client.probe().map_or(Ok(()), |probe| equal(probe.count(Call::Launch), 2, "the number of launches on devices"))
}

fn e5_portable_executable_runs_on_any_device(context: &Context) -> Verdict {
    let client = context.open()?;
    let add = client.compile(Program::mlir(&programs::add()), &CompileOptions::portable())?;
    ensure!(add.device_assignment().is_none(), "a portable executable has a device assignment");
    for device in client.devices().iter().rev() {
        let input = client.put_in(1, &device.default_memory())?;
        let outputs = launch(&*add, &[&input, &input], &ExecuteOptions::default().on_device(device))?;
        equal(&outputs.buffers[0].device(), device, "the output's device")?;
        holds(&outputs.buffers[0], &sum_of(1, 1))?;
    }
    Ok(())
}
