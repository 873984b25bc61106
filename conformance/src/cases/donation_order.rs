//! D3 and D9 to D11: donation beside other uses of the same memory.

use pjrt_core::{Buffer, Event, ExecuteOptions};

use crate::kit::programs::{KEPT, module};
use crate::kit::*;
use crate::probe::Hold;
use crate::{Context, Stop, Verdict};

cases! {
    d3_donation_waits_for_an_earlier_launch,
    d3_control_dependency_keeps_the_earlier_readers,
    d3_earlier_download_and_copy_see_the_old_values,
    d3_donation_waits_for_readers_that_are_on_the_device,
    d9_donation_succeeds_despite_concurrent_readers,
    d9_one_of_racing_donations_wins: ours,
    d9_donations_in_opposite_order_do_not_deadlock: ours,
    d10_arguments_are_swapped_rotated_repeated_and_passed_through,
    d10_result_reads_elements_that_another_overwrites,
    d10_loop_rotates_donated_carries,
    d11_result_is_ready_once_both_are,
    d11_result_is_poisoned_if_either_fails,
}

fn d3_donation_waits_for_an_earlier_launch(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, in_place) = (client.compile_mlir(programs::add())?, client.compile_mlir(programs::add_in_place())?);
    let (input, (gate, late)) = (client.put(1)?, client.gated()?);
    let earlier = run1(&*add, &[&input, &late])?;
    let later = run1(&*in_place, &[&input, &client.put(3)?])?;
    client.churn()?;
    gate.open(2)?;
    holds(&earlier, &sum_of(1, 2))?;
    holds(&later, &sum_of(1, 3))
}

fn d3_control_dependency_keeps_the_earlier_readers(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, in_place) = (client.compile_mlir(programs::add())?, client.compile_mlir(programs::add_in_place())?);
    let (input, (gate, late)) = (client.put(1)?, client.gated()?);
    let earlier = run1(&*add, &[&input, &late])?;
    let later = run1(&*in_place, &[&input.donate_with_control_dependency(Event::done())?, &client.put(3)?])?;
    client.churn()?;
    gate.open(2)?;
    holds(&earlier, &sum_of(1, 2))?;
    holds(&later, &sum_of(1, 3))
}

fn d3_earlier_download_and_copy_see_the_old_values(context: &Context) -> Verdict {
    let client = context.open()?;
    let (in_place, step) = (client.compile_mlir(programs::add_in_place())?, client.put(2)?);
    for _ in 0..20 {
        let (gate, input) = client.gated()?;
        let (reading, copy) = (Reading::start(&input)?, input.copy_to_memory(&client.pinned_memory()?)?);
        let output = run1(&*in_place, &[&input, &step])?;
        gate.open(1)?;
        holds(&output, &sum_of(1, 2))?;
        reading.gives(&values(1))?;
        holds(&copy, &values(1))?;
    }
    Ok(())
}

/// The held work runs newest first, as far as its fences allow.
fn d3_donation_waits_for_readers_that_are_on_the_device(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (add, in_place) = (client.compile_mlir(programs::add())?, client.compile_mlir(programs::add_in_place())?);
    for hold in [Hold::Pending, Hold::OnStream] {
        let (input, step) = (client.put(1)?, client.put(2)?);
        let held = probe.hold(hold);
        let (reading, earlier) = (Reading::start(&input)?, run1(&*add, &[&input, &input])?);
        held.wait_for(2)?;
        let later = run1(&*in_place, &[&input, &step])?;
        drop(held);
        reading.gives(&values(1))?;
        holds(&earlier, &sum_of(1, 1))?;
        holds(&later, &sum_of(1, 2))?;
    }
    Ok(())
}

fn d9_donation_succeeds_despite_concurrent_readers(context: &Context) -> Verdict {
    let client = context.open()?;
    let (add, in_place) = (client.compile_mlir(programs::add())?, client.compile_mlir(programs::add_in_place())?);
    let step = client.put(-1)?;
    for round in 0..100 {
        let input = client.put(round)?;
        race(4, |thread| match (thread + round as usize) % 4 {
            0 => holds(&run1(&*in_place, &[&input, &step])?, &sum_of(round, -1)),
            1 => right_or_deleted(read_result(run1(&*add, &[&input, &input]))?, &sum_of(round, round)),
            _ => right_or_deleted(try_read(&input)?, &values(round)),
        })?;
    }
    Ok(())
}

/// Whether a launch that raced for its arguments got them. If so its result is checked.
fn won(result: pjrt_core::Result<Box<dyn Buffer>>, expected: &[i32]) -> Verdict<bool> {
    let has_won = result.is_ok();
    right_or_deleted(read_result(result)?, expected).map(|()| has_won)
}

fn d9_one_of_racing_donations_wins(context: &Context) -> Verdict {
    let client = context.open()?;
    let (in_place, step) = (client.compile_mlir(programs::add_in_place())?, client.put(-1)?);
    for round in 0..100 {
        let input = client.put(round)?;
        let results = race(4, |_| won(run1(&*in_place, &[&input, &step]), &sum_of(round, -1)))?;
        equal(results.iter().filter(|has_won| **has_won).count(), 1, "the number of donations that won")?;
    }
    client.settles_at(BYTES)
}

/// The thread that is behind loses quickly and catches up, so the two keep meeting at the same pair.
fn d9_donations_in_opposite_order_do_not_deadlock(context: &Context) -> Verdict {
    let client = context.open()?;
    let step = client.compile_mlir(programs::step_in_place())?;
    let pairs = (0..500).map(|_| Ok([client.put(1)?, client.put(2)?])).collect::<Verdict<Vec<_>>>()?;
    let donate = |pair: &[Box<dyn Buffer>; 2], first: usize| run1(&*step, &[&pair[first], &pair[1 - first]]);
    let mut results = race(2, |first| Ok(pairs.iter().map(|pair| donate(pair, first)).collect::<Vec<_>>()))?;
    for ((pair, forwards), backwards) in pairs.iter().zip(results.remove(0)).zip(results.remove(0)) {
        match (won(forwards, &sum_of(1, 2))?, won(backwards, &sum_of(1, 2))?) {
            (true, true) => return Err(Stop::failed("two donations of the same buffers both won")),
            (false, false) => intact(&pair[0], &values(1)).and_then(|()| intact(&pair[1], &values(2)))?,
            _ => {}
        }
    }
    Ok(())
}

/// Runs a program of three vectors with no aliases, with each argument aliased to the result of the same position or
/// of the next, and with those aliases overruled.
fn with_and_without_donation(client: &Fixture, body: &str, results: [&str; 3], expected: [Vec<i32>; 3]) -> Verdict {
    let aliased = |shift: usize| [0, 1, 2].map(|at| format!("tf.aliasing_output = {} : i32", (at + shift) % 3));
    for attributes in [[KEPT; 3].map(String::from), aliased(0), aliased(1)] {
        let text = module("shuffle", &attributes.each_ref().map(String::as_str), body, &results);
        let program = client.compile_mlir(&text)?;
        for kept in [&[][..], &[1]] {
            let inputs = [client.put(0)?, client.put(1)?, client.put(2)?];
            let outputs = launch(&*program, &borrow_all(&inputs), &ExecuteOptions::default().with_non_donatable(kept))?;
            let checked = outputs.buffers.iter().zip(&expected).try_for_each(|(output, values)| holds(output, values));
            checked.map_err(|stop| stop.during(format_args!("returning {results:?} with {attributes:?}")))?;
        }
    }
    Ok(())
}

fn d10_arguments_are_swapped_rotated_repeated_and_passed_through(context: &Context) -> Verdict {
    let client = context.open()?;
    for order in [[0, 1, 2], [1, 0, 2], [2, 2, 0]] {
        let results = order.map(|at| ["%a0", "%a1", "%a2"][at]);
        with_and_without_donation(&client, "", results, order.map(|at| values(at as i32)))?;
    }
    Ok(())
}

fn d10_result_reads_elements_that_another_overwrites(context: &Context) -> Verdict {
    let body = "%back = stablehlo.reverse %a0, dims = [0] : VECTOR
    %mixed = stablehlo.add %back, %a1 : VECTOR
    %sum = stablehlo.add %a1, %a2 : VECTOR";
    let back: Vec<_> = values(0).into_iter().rev().collect();
    let expected = [sum(&back, &values(1)), sum_of(1, 2), back];
    with_and_without_donation(&context.open()?, body, ["%mixed", "%sum", "%back"], expected)
}

fn d10_loop_rotates_donated_carries(context: &Context) -> Verdict {
    let body = "%zero = stablehlo.constant dense<0> : tensor<i32>
    %loop:4 = stablehlo.while(%i = %zero, %x = %a0, %y = %a1, %z = %a2) : tensor<i32>, VECTOR, VECTOR, VECTOR
    cond {
      %end = stablehlo.constant dense<4> : tensor<i32>
      %more = stablehlo.compare LT, %i, %end, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %i, %one : tensor<i32>
      %sum = stablehlo.add %x, %y : VECTOR
      stablehlo.return %next, %z, %x, %sum : tensor<i32>, VECTOR, VECTOR, VECTOR
    }";
    let expected = (0..4).fold([values(0), values(1), values(2)], |[x, y, z], _| [z, x.clone(), sum(&x, &y)]);
    with_and_without_donation(&context.open()?, body, ["%loop#1", "%loop#2", "%loop#3"], expected)
}

fn d11_result_is_ready_once_both_are(context: &Context) -> Verdict {
    let client = context.open()?;
    for is_dependency_first in [false, true] {
        let ((gate, input), (promise, dependency)) = (client.gated()?, Event::pending());
        let output = input.donate_with_control_dependency(dependency)?;
        deleted(&input, "a buffer donated with a control dependency")?;
        rejected(input.donate_with_control_dependency(Event::done()), "a second donation")?;
        let reading = Reading::start(&output)?;
        let still_waits = || {
            client.churn()?;
            pending(&output.ready_event(), "the new buffer").and_then(|()| pending(&reading.event, "its download"))
        };
        if is_dependency_first {
            promise.resolve(Ok(()));
            still_waits()?;
            gate.open(1)?;
        } else {
            gate.open(1)?;
            still_waits()?;
            promise.resolve(Ok(()));
        }
        reading.gives(&values(1))?;
    }
    client.settles_at(0)
}

fn d11_result_is_poisoned_if_either_fails(context: &Context) -> Verdict {
    let client = context.open()?;
    let (promise, dependency) = Event::pending();
    let output = client.put(1)?.donate_with_control_dependency(dependency)?;
    promise.resolve(Err(poison("dependency's")));
    poisoned(&output, &poison("dependency's"))?;

    let (gate, input) = client.gated()?;
    let output = input.donate_with_control_dependency(Event::done())?;
    gate.fail(&poison("buffer's"))?;
    poisoned(&output, &poison("buffer's"))
}
