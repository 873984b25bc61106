//! E1 to E4, E6 and E7: a launch on one device.

use pjrt_core::ElementType::*;
use pjrt_core::{Buffer, ClientOptions, ExecuteOptions, ExecutionMode, HostData, MemoryKind};

use crate::kit::programs::{KEPT, SUM, module, with_signature};
use crate::kit::*;
use crate::probe::{Call, Failure};
use crate::{Context, Verdict, ensure};

cases! {
    e1_wrong_count_is_rejected,
    e1_wrong_size_is_rejected_by_position,
    e1_wrong_shape_of_the_same_size_is_rejected_by_position: ours,
    e1_wrong_device_is_rejected_by_position,
    e1_wrong_client_is_rejected_by_position,
    e1_token_parameter_takes_an_empty_boolean_array: ours,
    e2_outputs_are_as_declared,
    e2_result_in_pinned_memory,
    e2_donation_does_not_move_a_result_to_another_memory,
    e2_no_arguments_and_no_results,
    e2_tokens_pass_between_launches,
    e3_outputs_are_independent,
    e4_completion_event_resolves_without_results,
    e4_launch_runs_though_its_outputs_are_dropped: ours,
    e6_many_threads_share_an_executable_and_inputs,
    e7_failure_shows_only_as_poison: ours,
    e7_waiting_launches_do_not_hold_up_other_work: ours,
}

const MODES: [ExecutionMode; 3] = [ExecutionMode::Automatic, ExecutionMode::Synchronous, ExecutionMode::Asynchronous];

fn e1_wrong_count_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input) = (client.compile_mlir(programs::add())?, client.put(1)?);
    for count in [0, 1, 3] {
        let error = rejected(add.run(&vec![&*input; count]), format_args!("a launch with {count} of 2 arguments"))?;
        mentions(&error, &count.to_string())?;
    }
    intact(&input, &values(1))
}

/// Passes each of `bad` as argument 7, a digit that nothing else in the message would have.
fn rejected_by_position(client: &Fixture, bad: &[Box<dyn Buffer>]) -> Verdict {
    let program =
        client.compile_mlir(module("wide", &[KEPT; 9], "%sum = stablehlo.add %a0, %a7 : VECTOR", &["%sum"]))?;
    let good = client.put(1)?;
    bad.iter().try_for_each(|bad| {
        let mut arguments = [&*good; 9];
        arguments[7] = &**bad;
        mentions(&rejected(program.run(&arguments), format_args!("a launch with {bad:?}"))?, "7")
    })
}

fn e1_wrong_size_is_rejected_by_position(context: &Context) -> Verdict {
    let client = context.open()?;
    let bad = [client.upload(&[1; LEN - 1], [LEN - 1])?, client.upload(&[1_i8; LEN], [LEN])?, client.upload(&[1], [])?];
    rejected_by_position(&client, &bad)
}

fn e1_wrong_shape_of_the_same_size_is_rejected_by_position(context: &Context) -> Verdict {
    let client = context.open()?;
    let bad = [
        client.upload(&[1_f32; LEN], [LEN])?,
        client.upload(&[1_u32; LEN], [LEN])?,
        client.upload(&[1; LEN], [8, 8])?,
        client.upload(&[1; LEN], [1, LEN])?,
        client.create_error_buffer(poison("misshapen"), &shape_of(S32, &[8, 8]), &client.default_memory())?,
    ];
    rejected_by_position(&client, &bad)
}

fn e1_wrong_device_is_rejected_by_position(context: &Context) -> Verdict {
    let client = context.open()?;
    let [_, other] = client.two_devices()?;
    rejected_by_position(&client, &[client.put_in(1, &other.default_memory())?])
}

fn e1_wrong_client_is_rejected_by_position(context: &Context) -> Verdict {
    let other = context.open()?;
    rejected_by_position(&context.open()?, &[other.put(1)?])
}

fn token_and_vector() -> String {
    programs::identity(&[programs::TOKEN.into(), "VECTOR".into()])
}

fn e1_token_parameter_takes_an_empty_boolean_array(context: &Context) -> Verdict {
    let client = context.open()?;
    let (program, input) = (client.compile_mlir(token_and_vector())?, client.put(1)?);
    holds(&program.run(&[&client.upload::<bool>(&[], [0])?, &input])?[1], &values(1))?;
    rejected(program.run(&[&client.upload(&[true], [1])?, &input]), "a boolean array that is not empty")?;
    rejected(program.run(&[&client.upload::<f32>(&[], [0])?, &input]), "an empty array of another type").map(drop)
}

fn e2_outputs_are_as_declared(context: &Context) -> Verdict {
    let client = context.open()?;
    let shapes = [shape_of(F32, &[2, 3]), shape_of(S8, &[]), shape_of(U64, &[0, 2]), shape_of(C64, &[5])];
    let identity = client.compile_mlir(programs::identity(&shapes.each_ref().map(tensor_type)))?;
    equal(identity.result_shapes(), &shapes[..], "the declared results")?;
    equal(identity.result_memory_kinds(), &[MemoryKind::DEVICE; 4][..], "the declared memory kinds")?;
    let inputs = shapes.iter().map(|shape| client.send(HostData::until_transferred(noise(shape.host_bytes())), shape));
    let outputs = launch(&*identity, &borrow_all(&inputs.collect::<Result<Vec<_>, _>>()?), &Default::default())?;
    outputs.buffers.iter().zip(&shapes).try_for_each(|(output, shape)| {
        equal((output.shape(), output.memory()), (shape, &client.default_memory()), "an output's shape and memory")?;
        holds_bytes(output, &noise(shape.host_bytes()))
    })
}

fn e2_result_in_pinned_memory(context: &Context) -> Verdict {
    let client = context.open()?;
    let signature = format!("(%a0: VECTOR, %a1: VECTOR) -> (VECTOR {{{}}}, VECTOR)", programs::IN_PINNED_MEMORY);
    let body = format!("{SUM}\n    return %sum, %a0 : VECTOR, VECTOR");
    let program = client.compile_mlir(with_signature("offload", &signature, &body))?;
    let kinds = [MemoryKind::PINNED_HOST, MemoryKind::DEVICE];
    equal(program.result_memory_kinds(), &kinds[..], "the declared memory kinds")?;
    let outputs = launch(&*program, &[&client.put(1)?, &client.put(2)?], &Default::default())?.buffers;
    equal([outputs[0].memory().kind(), outputs[1].memory().kind()], kinds.each_ref(), "the outputs' memory kinds")?;
    holds(&outputs[0], &sum_of(1, 2)).and_then(|()| holds(&outputs[1], &values(1)))
}

/// A runtime may reject an argument in another memory space than its parameter's, or else must copy it.
fn e2_donation_does_not_move_a_result_to_another_memory(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, input) = (client.compile_mlir(programs::add_in_place())?, client.put_in(1, &client.pinned_memory()?)?);
    let (address, step) = (client.address(&input)?, client.put(2)?);
    let (gate, late) = client.gated()?;
    // This reader keeps the pinned memory, so that its address cannot be given out again.
    let _reader = run1(&*client.compile_mlir(programs::add())?, &[&input, &late]);
    let launched = run1(&*add, &[&input, &step]);
    gate.open(3)?;
    let Ok(output) = launched else { return rejected(launched, "an argument in pinned memory").map(drop) };
    equal(output.memory(), &client.default_memory(), "the output's memory space")?;
    ensure!(client.address(&output)? != address, "an output in device memory has the address of pinned memory");
    holds(&output, &sum_of(1, 2))
}

const SEVENS: &str = "%sevens = stablehlo.constant dense<7> : VECTOR";

fn e2_no_arguments_and_no_results(context: &Context) -> Verdict {
    let client = context.open()?;
    holds(&run1(&*client.compile_mlir(module("sevens", &[], SEVENS, &["%sevens"]))?, &[])?, &[7; LEN])?;
    let nothing = client.compile_mlir(module("nothing", &[], "", &[]))?;
    equal(nothing.result_shapes(), &[], "the declared results")?;
    succeeds(&launch(&*nothing, &[], &Default::default())?.done)
}

fn e2_tokens_pass_between_launches(context: &Context) -> Verdict {
    let client = context.open()?;
    let token = run1(&*client.compile_mlir(programs::new_token())?, &[])?;
    let (program, input) = (client.compile_mlir(token_and_vector())?, client.put(1)?);
    let first = launch(&*program, &[&token, &input], &Default::default())?.buffers;
    let second = launch(&*program, &borrow_all(&first), &Default::default())?.buffers;
    equal(second[0].shape().element(), Token, "the type of a token result")?;
    ready(&second[0])?;
    holds(&second[1], &values(1))
}

fn e3_outputs_are_independent(context: &Context) -> Verdict {
    let client = context.open()?;
    let table = format!("%table = stablehlo.constant dense<{:?}> : VECTOR\n    {SUM}", values(3));
    let results = ["%sum", "%sum", "%a0", "%a0", "%table", "%table"];
    let expected = [sum_of(1, 2), sum_of(1, 2), values(1), values(1), values(3), values(3)];
    let repeat = client.compile_mlir(module("repeat", &[KEPT, KEPT], &table, &results))?;
    let (overwrite, inputs) = (client.compile_mlir(programs::add_in_place())?, [client.put(1)?, client.put(2)?]);
    // The second round shows whether the first has changed the constant.
    for _ in 0..2 {
        let outputs = launch(&*repeat, &borrow_all(&inputs), &Default::default())?.buffers;
        for (output, expected) in outputs.iter().zip(&expected) {
            intact(output, expected)?;
            holds(&run1(&*overwrite, &[output, &inputs[1]])?, &sum(expected, &values(2)))?;
        }
        intact(&inputs[0], &values(1))?;
    }
    Ok(())
}

fn e4_completion_event_resolves_without_results(context: &Context) -> Verdict {
    let client = context.open()?;
    let (sink, (gate, late)) = (client.compile_mlir(module("sink", &[KEPT], "", &[]))?, client.gated()?);
    let outputs = launch(&*sink, &[&late], &Default::default())?;
    client.churn()?;
    pending(&outputs.done, "a launch that waits for its argument")?;
    gate.open(1)?;
    succeeds(&outputs.done)?;
    let outputs = launch(&*sink, &[&client.error_buffer(&poison("input"))?], &Default::default())?;
    fails_with(&outputs.done, &poison("input"))
}

/// The side effect is a write to a mutable view.
fn e4_launch_runs_though_its_outputs_are_dropped(context: &Context) -> Verdict {
    let (client, foreign) = (context.open()?, Foreign::new(&context.open()?, 1)?);
    let (add, (gate, late)) = (client.compile_mlir(programs::add_in_place())?, client.gated()?);
    drop(add.run(&[&client.create_view(foreign.mutable(client.default_memory()))?, &late])?);
    gate.open(2)?;
    foreign.released.once()?;
    foreign.holds(&sum_of(1, 2))
}

fn e6_many_threads_share_an_executable_and_inputs(context: &Context) -> Verdict {
    let client = context.open()?;
    let (program, shared) = (client.compile_mlir(programs::add_total())?, client.put(-1)?);
    race(8, |thread| {
        let options = ExecuteOptions::default().with_mode(MODES[thread % MODES.len()]);
        let (mut state, mut expected) = (client.put(thread as i32)?, values(thread as i32));
        for _ in 0..40 {
            state = launch(&*program, &[&state, &shared], &options)?.buffers.remove(0);
            expected = programs::expected_of_add_total(&expected, &values(-1));
        }
        holds(&state, &expected)
    })?;
    intact(&shared, &values(-1))
}

fn e7_failure_shows_only_as_poison(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (program, input) = (client.compile_mlir(programs::add_and_copy())?, client.put(1)?);
    for (mode, failure) in MODES.into_iter().flat_map(|mode| Failure::ALL.map(|failure| (mode, failure))) {
        probe.fail(Call::Launch, 0, 1, failure);
        let outputs = launch(&*program, &[&input, &input], &ExecuteOptions::default().with_mode(mode));
        ensure!(outputs.is_ok(), "in mode {mode:?} a failure of the device was returned from the call: {outputs:?}");
        all_poisoned(&outputs?, &injected())?;
    }
    Ok(())
}

fn e7_waiting_launches_do_not_hold_up_other_work(context: &Context) -> Verdict {
    let client = context.open_with(&ClientOptions::new().with("worker_threads", 1))?;
    let (add, input, (gate, late)) = (client.compile_mlir(programs::add())?, client.put(1)?, client.gated()?);
    let in_mode =
        |mode, other: &dyn Buffer| launch(&*add, &[&input, other], &ExecuteOptions::default().with_mode(mode));
    let waiting = MODES.iter().cycle().take(100).map(|&mode| in_mode(mode, &late)).collect::<Result<Vec<_>, _>>()?;
    for mode in MODES {
        holds(&in_mode(mode, &input)?.buffers[0].copy_to_memory(&client.pinned_memory()?)?, &sum_of(1, 1))?;
    }
    gate.open(2)?;
    waiting.iter().try_for_each(|outputs| holds(&outputs.buffers[0], &sum_of(1, 2)))
}
