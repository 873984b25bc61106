//! E8: the devices of a launch with collectives.

use pjrt_core::{Buffer, ClientOptions, ErrorCode, ExecuteOptions, LoadedExecutable, Outputs};

use crate::kit::*;
use crate::probe::{Call, Failure};
use crate::{Context, Verdict};

cases! {
    e8_all_reduce_gives_each_device_the_sum,
    e8_collectives_work_with_one_worker_thread: ours,
    e8_concurrent_launches_do_not_mix: ours,
    e8_launch_waiting_on_one_device_holds_up_no_other: ours,
    e8_failed_input_on_one_device_fails_all: ours,
    e8_failed_launch_on_one_device_fails_all: ours,
    e8_poisoning_one_device_fails_all: ours,
    e8_devices_that_disagree_fail_and_do_not_hang: ours,
    e8_launch_on_one_of_the_devices_is_rejected: ours,
}

/// Two replicas of a program of one vector.
struct Pair {
    client: Fixture,
    executable: Box<dyn LoadedExecutable>,
}

impl Pair {
    fn new(client: Fixture, program: &str) -> Verdict<Self> {
        Ok(Self { executable: client.compile_for_two(program)?, client })
    }

    fn put(&self, replica: usize, seed: i32) -> Verdict<Box<dyn Buffer>> {
        self.client.put_in(seed, &self.executable.devices()[replica].default_memory())
    }

    fn gated(&self, replica: usize) -> Verdict<(Gate, Box<dyn Buffer>)> {
        Ok(self.client.gated_in(&self.executable.devices()[replica].default_memory())?)
    }

    fn launch(&self, [first, second]: [Box<dyn Buffer>; 2], options: &ExecuteOptions) -> Verdict<Vec<Outputs>> {
        Ok(self.executable.execute(&[&[&*first], &[&*second]], options)?)
    }

    fn check_sums(&self, seed: i32) -> Verdict {
        let outputs = self.launch([self.put(0, seed)?, self.put(1, seed + 1)?], &ExecuteOptions::default())?;
        outputs.iter().try_for_each(|own| holds(&own.buffers[0], &sum_of(seed, seed + 1)))
    }
}

fn e8_all_reduce_gives_each_device_the_sum(context: &Context) -> Verdict {
    Pair::new(context.open()?, &programs::all_reduce_in_place())?.check_sums(0)
}

fn e8_collectives_work_with_one_worker_thread(context: &Context) -> Verdict {
    context.require_probe()?;
    let client = context.open_with(&ClientOptions::new().with("worker_threads", 1))?;
    let pair = Pair::new(client, &programs::all_reduce_in_place())?;
    race(3, |thread| pair.check_sums(thread as i32)).map(drop)
}

fn e8_concurrent_launches_do_not_mix(context: &Context) -> Verdict {
    let pair = Pair::new(context.open()?, &programs::all_reduce_in_place())?;
    race(4, |thread| (0..25).try_for_each(|turn| pair.check_sums(100 * thread as i32 + 2 * turn))).map(drop)
}

fn e8_launch_waiting_on_one_device_holds_up_no_other(context: &Context) -> Verdict {
    let pair = Pair::new(context.open()?, &programs::all_reduce_in_place())?;
    let (gate, late) = pair.gated(1)?;
    let waiting = pair.launch([pair.put(0, 7)?, late], &ExecuteOptions::default())?;
    pair.check_sums(0)?;
    pending(&waiting[0].done, "a launch whose other device waits for its argument")?;
    gate.open(8)?;
    waiting.iter().try_for_each(|own| holds(&own.buffers[0], &sum_of(7, 8)))
}

fn e8_failed_input_on_one_device_fails_all(context: &Context) -> Verdict {
    let pair = Pair::new(context.open()?, &programs::all_reduce_in_place())?;
    let (gate, late) = pair.gated(1)?;
    let outputs = pair.launch([pair.put(0, 0)?, late], &ExecuteOptions::default())?;
    pair.check_sums(0)?;
    gate.fail(&poison("one device's"))?;
    outputs.iter().try_for_each(|own| all_poisoned(own, &poison("one device's")))?;
    pair.check_sums(2)
}

fn e8_failed_launch_on_one_device_fails_all(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let pair = Pair::new(client, &programs::all_reduce_in_place())?;
    for (skipped, failure) in [0, 1].into_iter().flat_map(|skipped| Failure::ALL.map(|failure| (skipped, failure))) {
        let arguments = [pair.put(0, 0)?, pair.put(1, 1)?];
        probe.fail(Call::Launch, skipped, 1, failure);
        let outputs = pair.launch(arguments, &ExecuteOptions::default())?;
        let cause = refused(outcome(&outputs[0].done)?, ErrorCode::Internal, "a launch that failed on one device")?;
        outputs.iter().try_for_each(|own| all_poisoned(own, &cause))?;
        drop(outputs);
        probe.settles_at(0)?;
        pair.check_sums(2)?;
    }
    Ok(())
}

fn e8_poisoning_one_device_fails_all(context: &Context) -> Verdict {
    let pair = Pair::new(context.open()?, &programs::all_reduce_in_place())?;
    let (_gate, late) = pair.gated(1)?;
    let outputs = pair.launch([pair.put(0, 0)?, late], &ExecuteOptions::default().with_launch_id(5))?;
    equal(pair.client.poison_launch(&pair.executable.devices()[1], 5, poison("cancelling"))?, true, "poisoning")?;
    outputs.iter().try_for_each(|own| all_poisoned(own, &poison("cancelling")))
}

fn e8_devices_that_disagree_fail_and_do_not_hang(context: &Context) -> Verdict {
    let pair = Pair::new(context.open()?, &programs::all_reduce_on_one_replica())?;
    let outputs = pair.launch([pair.put(0, 0)?, pair.put(1, 1)?], &ExecuteOptions::default())?;
    let cause = refused(outcome(&outputs[0].done)?, ErrorCode::FailedPrecondition, "a collective of one device")?;
    mentions(&cause, "all_reduce")?;
    outputs.iter().try_for_each(|own| all_poisoned(own, &cause))
}

fn e8_launch_on_one_of_the_devices_is_rejected(context: &Context) -> Verdict {
    let pair = Pair::new(context.open()?, &programs::all_reduce_in_place())?;
    let (argument, options) = (pair.put(0, 0)?, ExecuteOptions::default().on_device(&pair.executable.devices()[0]));
    rejected(launch(&*pair.executable, &[&*argument], &options), "a launch of one replica of a collective")?;
    intact(&argument, &values(0))
}
