//! D1, D2 and D4 to D8: what a launch consumes, and what it leaves alone.

use pjrt_core::HostBufferSemantics::ImmutableZeroCopy;
use pjrt_core::{ClientOptions, ErrorCode, ExecuteOptions};

use crate::kit::programs::{INTO_FIRST, KEPT, SUM, module};
use crate::kit::*;
use crate::probe::{Call, Failure};
use crate::{Context, Verdict, ensure};

cases! {
    d1_only_the_aliased_argument_is_deleted,
    d1_unready_argument_is_deleted_when_execute_returns,
    d1_unpaired_buffer_donor_is_not_consumed,
    d1_buffer_donor_is_consumed_only_if_paired: ours,
    d2_output_takes_the_donated_address,
    d2_donation_allocates_nothing,
    d4_donated_buffer_passed_twice_is_rejected,
    d4_undonated_buffer_may_be_passed_twice,
    d5_bad_argument_consumes_no_donation,
    d5_lack_of_memory_consumes_no_donation: ours,
    d6_poisoned_launch_consumes_its_donations,
    d6_failed_launch_consumes_its_donations,
    d7_non_donatable_argument_stays_valid,
    d7_non_donatable_argument_in_pinned_memory: ours,
    d7_index_out_of_range_is_rejected: ours,
    d8_referenced_buffer_is_donated_through_a_copy: ours,
    d8_read_only_buffer_is_donated_through_a_copy: ours,
}

fn d1_only_the_aliased_argument_is_deleted(context: &Context) -> Verdict {
    let client = context.open()?;
    for (donated, attributes) in [[INTO_FIRST, KEPT], [KEPT, INTO_FIRST]].iter().enumerate() {
        let add = client.compile_mlir(module("add", attributes, SUM, &["%sum"]))?;
        let inputs = [client.put(0)?, client.put(1)?];
        let output = run1(&*add, &[&inputs[0], &inputs[1]])?;
        deleted(&inputs[donated], "the aliased argument")?;
        holds(&output, &sum_of(0, 1))?;
        intact(&inputs[1 - donated], &values(1 - donated as i32))?;
    }
    Ok(())
}

fn d1_unready_argument_is_deleted_when_execute_returns(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, (gate, late)) = (client.compile_mlir(programs::add_in_place())?, client.gated()?);
    let output = run1(&*add, &[&late, &client.put(2)?])?;
    deleted(&late, "the aliased argument")?;
    gate.open(1)?;
    holds(&output, &sum_of(1, 2))
}

const DONOR: &str = "jax.buffer_donor = true";

fn d1_unpaired_buffer_donor_is_not_consumed(context: &Context) -> Verdict {
    let client = context.open()?;
    let head = programs::with_signature(
        "head",
        &format!("(%a0: VECTOR {{{DONOR}}}) -> tensor<3xi32>"),
        "%head = stablehlo.slice %a0 [0:3] : (VECTOR) -> tensor<3xi32>\n    return %head : tensor<3xi32>",
    );
    let input = client.put(1)?;
    holds(&run1(&*client.compile_mlir(head)?, &[&input])?, &values(1)[..3])?;
    intact(&input, &values(1))
}

fn d1_buffer_donor_is_consumed_only_if_paired(context: &Context) -> Verdict {
    let client = context.open()?;
    let add = client.compile_mlir(module("add", &[DONOR, DONOR], SUM, &["%sum"]))?;
    let inputs = [client.put(0)?, client.put(1)?];
    holds(&run1(&*add, &[&inputs[0], &inputs[1]])?, &sum_of(0, 1))?;
    let consumed = inputs.iter().filter(|input| input.is_deleted()).count();
    equal(consumed * BYTES, add.memory_stats()?.alias_bytes, "the size of the consumed donors")?;
    inputs
        .iter()
        .zip(0..)
        .filter(|(input, _)| !input.is_deleted())
        .try_for_each(|(input, at)| holds(input, &values(at)))
}

fn d2_output_takes_the_donated_address(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, step) = (client.compile_mlir(programs::add_in_place())?, client.put(2)?);
    let (mut state, mut expected) = (client.put(1)?, values(1));
    let address = client.address(&state)?;
    for _ in 0..3 {
        (state, expected) = (run1(&*add, &[&state, &step])?, sum(&expected, &values(2)));
    }
    equal(client.address(&state)?, address, "the output's address")?;
    holds(&state, &expected)
}

fn d2_donation_allocates_nothing(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let add = client.compile_mlir(programs::add_in_place())?;
    let (state, step) = (client.put(1)?, client.put(2)?);
    let before = probe.count(Call::Allocate) + usize::from(add.memory_stats()?.temporary_bytes > 0);
    let output = run1(&*add, &[&state, &step])?;
    ready(&output)?;
    equal(probe.count(Call::Allocate), before, "the number of allocations after a donating launch")?;
    holds(&output, &sum_of(1, 2))
}

fn d4_donated_buffer_passed_twice_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let input = client.put(1)?;
    let second_donated = module("add", &[KEPT, INTO_FIRST], SUM, &["%sum"]);
    for program in [programs::add_in_place(), second_donated, programs::step_in_place()] {
        rejected(client.compile_mlir(program)?.run(&[&input, &input]), "donating a buffer that is passed twice")?;
        intact(&input, &values(1))?;
    }
    let apart = client.compile_mlir(module("add", &[KEPT, KEPT, INTO_FIRST], SUM, &["%sum"]))?;
    rejected(apart.run(&[&input, &client.put(2)?, &input]), "donating a buffer that is passed first and last")?;
    intact(&input, &values(1))
}

fn d4_undonated_buffer_may_be_passed_twice(context: &Context) -> Verdict {
    let client = context.open()?;
    let input = client.put(1)?;
    holds(&run1(&*client.compile_mlir(programs::add())?, &[&input, &input])?, &sum_of(1, 1))?;
    intact(&input, &values(1))
}

fn d5_bad_argument_consumes_no_donation(context: &Context) -> Verdict {
    let client = context.open()?;
    let step = client.compile_mlir(programs::step_in_place())?;
    let (input, gone, short) = (client.put(1)?, client.put(2)?, client.upload(&[1, 2, 3], [3])?);
    gone.delete();
    for bad in [&gone, &short] {
        for arguments in [[&*input, &**bad], [&**bad, &*input]] {
            rejected(step.run(&arguments), format_args!("a launch with {bad:?}"))?;
            intact(&input, &values(1))?;
        }
    }
    intact(&short, &[1, 2, 3])?;
    holds(&run1(&*step, &[&input, &client.put(2)?])?, &sum_of(1, 2))
}

fn d5_lack_of_memory_consumes_no_donation(context: &Context) -> Verdict {
    let client = context.open_with(&ClientOptions::new().with("memory_limit", 2 * BYTES))?;
    let program = client.compile_mlir(programs::add_in_place_and_copy())?;
    let (donated, kept) = (client.put(1)?, client.put(2)?);
    refused(program.run(&[&donated, &kept]), ErrorCode::ResourceExhausted, "a launch with no room for an output")?;
    intact(&donated, &values(1))?;
    client.settles_at(2 * BYTES)
}

fn d6_poisoned_launch_consumes_its_donations(context: &Context) -> Verdict {
    let client = context.open()?;
    let program = client.compile_mlir(programs::add_in_place_and_copy())?;
    let (gate, late) = client.gated()?;
    let mut launches = Vec::new();
    for bad in [late, client.error_buffer(&poison("other"))?] {
        let donated = client.put(1)?;
        launches.push((launch(&*program, &[&donated, &bad], &Default::default())?, donated));
    }
    gate.fail(&poison("other"))?;
    for (outputs, donated) in launches {
        all_poisoned(&outputs, &poison("other"))?;
        deleted(&donated, "the argument of a poisoned launch")?;
    }
    client.settles_at(0)
}

fn d6_failed_launch_consumes_its_donations(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (program, kept) = (client.compile_mlir(programs::add_in_place_and_copy())?, client.put(2)?);
    for failure in Failure::ALL {
        let donated = client.put(1)?;
        probe.fail(Call::Launch, 0, 1, failure);
        all_poisoned(&launch(&*program, &[&donated, &kept], &Default::default())?, &injected())?;
        deleted(&donated, "the argument of a failed launch")?;
        probe.settles_at(1)?;
    }
    Ok(())
}

fn keeping(indices: &[usize]) -> ExecuteOptions {
    ExecuteOptions::default().with_non_donatable(indices)
}

fn d7_non_donatable_argument_stays_valid(context: &Context) -> Verdict {
    let client = context.open()?;
    let step = client.compile_mlir(programs::step_in_place())?;
    for kept in [&[0][..], &[1], &[1, 0]] {
        let inputs = [client.put(0)?, client.put(1)?];
        let outputs = launch(&*step, &[&inputs[0], &inputs[1]], &keeping(kept))?;
        holds(&outputs.buffers[0], &sum_of(0, 1))?;
        holds(&outputs.buffers[1], &values(0))?;
        for (at, input) in inputs.iter().enumerate() {
            if kept.contains(&at) { intact(input, &values(at as i32)) } else { deleted(input, "the other argument") }?;
        }
    }
    Ok(())
}

fn d7_non_donatable_argument_in_pinned_memory(context: &Context) -> Verdict {
    let client = context.open()?;
    let pinned = programs::IN_PINNED_MEMORY;
    let signature = format!("(%a0: VECTOR {{{pinned}, {INTO_FIRST}}}) -> (VECTOR {{{pinned}}})");
    let body = "%sum = stablehlo.add %a0, %a0 : VECTOR\n    return %sum : VECTOR";
    let double = client.compile_mlir(programs::with_signature("double", &signature, body))?;
    let input = client.put_in(1, &client.pinned_memory()?)?;
    let outputs = launch(&*double, &[&input], &keeping(&[0]))?;
    equal(outputs.buffers[0].memory(), input.memory(), "the output's memory space")?;
    holds(&outputs.buffers[0], &sum_of(1, 1))?;
    intact(&input, &values(1))
}

fn d7_index_out_of_range_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, donated, kept) = (client.compile_mlir(programs::add_in_place())?, client.put(1)?, client.put(2)?);
    for index in [2, 1 << 40] {
        let error = rejected(launch(&*add, &[&donated, &kept], &keeping(&[index])), "an index out of range")?;
        mentions(&error, &index.to_string())?;
    }
    intact(&donated, &values(1))
}

fn d8_referenced_buffer_is_donated_through_a_copy(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, donated) = (client.compile_mlir(programs::add_in_place())?, client.put(1)?);
    let reference = donated.external_reference()?;
    let output = run1(&*add, &[&donated, &client.put(2)?])?;
    deleted(&donated, "a referenced argument")?;
    holds(&output, &sum_of(1, 2))?;
    ensure!(client.address(&output)? != reference.address(), "the output was written over referenced memory");
    client.holds_at(&reference, &values(1))
}

fn d8_read_only_buffer_is_donated_through_a_copy(context: &Context) -> Verdict {
    let (client, owner) = (context.open()?, context.open()?);
    let add = client.compile_mlir(programs::add_in_place())?;
    let (source, foreign) = (Source::new(1), Foreign::new(&owner, 1)?);
    let uploaded = client.send(source.data(ImmutableZeroCopy), &vector())?;
    let mut outputs = Vec::new();
    for donated in [uploaded, client.create_view(foreign.read_only(client.default_memory()))?] {
        outputs.push(run1(&*add, &[&donated, &client.put(2)?])?);
        deleted(&donated, "a read-only argument")?;
    }
    // The outputs are private, so they do not hold the shared memory.
    source.done.once().and_then(|()| foreign.released.once())?;
    outputs.iter().try_for_each(|output| holds(output, &sum_of(1, 2)))?;
    same(&source.contents(), &values(1), "the read-only source")?;
    foreign.holds(&values(1))
}
