//! S1 to S3: which callback gets what, and when.

use std::sync::mpsc;

use pjrt_core::{
    Channel, CompileOptions, DeviceAssignment, ElementType, ExecuteOptions, HostArray, HostChannels, Program,
};

use crate::kit::programs::{KEPT, TOKEN, with_signature};
use crate::kit::transfers::*;
use crate::kit::*;
use crate::{Context, Verdict, ensure};

cases! {
    s1_callbacks_are_matched_by_channel,
    s1_each_device_has_its_own_callbacks,
    s1_launch_without_a_needed_callback_is_rejected: ours,
    s1_callbacks_are_let_go_when_the_launch_is_done: ours,
    s2_send_gives_row_major_data_that_the_callback_owns,
    s2_transfers_run_once_per_op_in_token_order,
    s2_transfers_run_though_nothing_uses_them,
    s2_feeds_carry_arrays_of_any_type: ours,
    s2_poisoned_launch_transfers_nothing: ours,
    s3_stream_reports_its_sizes_and_takes_chunks,
    s3_stream_may_be_filled_later_by_another_thread,
}

fn s1_callbacks_are_matched_by_channel(context: &Context) -> Verdict {
    let body = [
        format!("%t1 = {}", send_op(7, "%a0", "VECTOR", "%start")),
        format!("%t2 = {}", send_op(3, "%a1", "VECTOR", "%t1")),
        format!("%first:2 = {}", recv_op(9, "%t2")),
        format!("%second:2 = {}", recv_op(4, "%first#1")),
    ];
    let (client, log) = (context.open()?, Log::default());
    let program = client.compile_mlir(with_token("four", &[KEPT, KEPT], &body, &["%first#0", "%second#0"]))?;
    let channels = [3, 5, 7].into_iter().fold(HostChannels::new(), |channels, id| log.taking(channels, id));
    let channels =
        [4, 9].into_iter().fold(channels, |channels, id| log.giving(channels, id, move |_| values(id as i32)));
    let outputs = launch(&*program, &[&client.put(1)?, &client.put(2)?], &served_by(channels))?;
    holds(&outputs.buffers[0], &values(9))?;
    holds(&outputs.buffers[1], &values(4))?;
    same(&log.entries(), &[(7, values(1)), (3, values(2)), (9, values(9)), (4, values(4))], "the transfers")
}

fn s1_each_device_has_its_own_callbacks(context: &Context) -> Verdict {
    let client = context.open()?;
    let [first, second] = client.two_devices()?;
    let assigned = CompileOptions::assigned(DeviceAssignment::new(2, 1, [second.id(), first.id()])?);
    let program = client.compile(Program::mlir(&exchange()), &assigned)?;
    let (logs, mut options, mut lists) = ([Log::default(), Log::default()], ExecuteOptions::default(), Vec::new());
    for ((device, log), seed) in [second, first].iter().zip(&logs).zip([10, 20]) {
        let channels = log.giving(log.taking(HostChannels::new(), OUT), IN, move |_| values(seed + 2));
        // The lists need not be of one length.
        options = options.with_channels(if seed == 10 { log.taking(channels, 5) } else { channels });
        lists
            .push([client.put_in(seed, &device.default_memory())?, client.put_in(seed + 1, &device.default_memory())?]);
    }
    let outputs = program.execute(&[&borrow_all(&lists[0]), &borrow_all(&lists[1])], &options)?;
    outputs.iter().zip(&logs).zip([10, 20]).try_for_each(|((outputs, log), seed)| {
        holds(&outputs.buffers[0], &sum_of(seed + 1, seed + 2))?;
        same(&log.entries(), &[(OUT, values(seed)), (IN, values(seed + 2))], "a device's transfers")
    })
}

fn s1_launch_without_a_needed_callback_is_rejected(context: &Context) -> Verdict {
    let (client, log) = (context.open()?, Log::default());
    let (program, a, b) = (client.compile_mlir(exchange())?, client.put(1)?, client.put(2)?);
    let crossed = log.giving(log.taking(HostChannels::new(), IN), OUT, values);
    for (options, missing) in [
        (ExecuteOptions::default(), "channel 1"),
        (served_by(log.taking(HostChannels::new(), OUT)), "channel 2"),
        (served_by(log.giving(HostChannels::new(), IN, values)), "channel 1"),
        (served_by(crossed), "channel 1"),
        (served_by(echo()).with_channels(echo()), "2 devices"),
    ] {
        mentions(&rejected(launch(&*program, &[&a, &b], &options), "a launch without a callback")?, missing)?;
    }
    intact(&a, &values(1))?;
    holds(&launch(&*program, &[&a, &b], &served_by(echo()))?.buffers[0], &sum_of(1, 2))?;
    same(&log.entries(), &[], "the transfers of the rejected launches")
}

fn s1_callbacks_are_let_go_when_the_launch_is_done(context: &Context) -> Verdict {
    let (client, dropped) = (context.open()?, Calls::default());
    let (program, (gate, late)) = (client.compile_mlir(exchange())?, client.gated()?);
    let outputs = launch(&*program, &[&client.put(1)?, &late], &served_by(watched(echo(), &dropped)))?;
    dropped.none("that drops the channels while their launch was waiting")?;
    gate.open(2)?;
    succeeds(&outputs.done)?;
    equal(dropped.count(), 1, "the number of drops of the channels")?;
    holds(&outputs.buffers[0], &sum_of(1, 2))
}

fn s2_send_gives_row_major_data_that_the_callback_owns(context: &Context) -> Verdict {
    let (rows, columns) = (4, LEN / 4);
    let (matrix, transposed) = (format!("tensor<{rows}x{columns}xi32>"), format!("tensor<{columns}x{rows}xi32>"));
    let body = [
        format!("%matrix = stablehlo.reshape %a0 : (VECTOR) -> {matrix}"),
        format!("%transposed = stablehlo.transpose %matrix, dims = [1, 0] : ({matrix}) -> {transposed}"),
        format!("%sent = {}", send_op(OUT, "%transposed", &transposed, "%start")),
    ];
    let (client, (sender, kept)) = (context.open()?, mpsc::channel());
    let program = client.compile_mlir(with_token("transposing", &[KEPT], &body, &["%a0"]))?;
    let options = served_by(HostChannels::new().on_send(OUT, move |array| sender.send(array).or(Err(poison("gone")))));
    (1..=3).try_for_each(|seed| succeeds(&launch(&*program, &[&client.put(seed)?], &options)?.done))?;
    client.churn()?;
    let kept: Vec<HostArray> = kept.try_iter().collect();
    equal(kept.len(), 3, "the number of sends")?;
    kept.iter().zip(1..).try_for_each(|(array, seed)| {
        let expected: Vec<_> = (0..LEN).map(|at| values(seed)[at % rows * columns + at / rows]).collect();
        same(&integers(array.as_bytes()), &expected, "an array that was kept")
    })
}

/// The loop's condition sends its counter, and its body has a branch that sends on odd trips.
fn s2_transfers_run_once_per_op_in_token_order(context: &Context) -> Verdict {
    let (trips, tested, odd) = (20, 3, 4);
    let body = [
        format!("%sent = {}", send_op(OUT, "%x", "VECTOR", "%t")),
        format!("%got:2 = {}", recv_op(IN, "%sent")),
        "%y = stablehlo.add %x, %got#0 : VECTOR".to_owned(),
        "%parity = stablehlo.and %i, %one : tensor<i32>".to_owned(),
        format!("%u = \"stablehlo.case\"(%parity) ({{ stablehlo.return %got#1 : {TOKEN} }}, {{"),
        format!("  %noted = {}", send_op(odd, "%y", "VECTOR", "%got#1")),
        format!("  stablehlo.return %noted : {TOKEN} }}) : (tensor<i32>) -> {TOKEN}"),
    ];
    let in_condition = format!("%told = {}", send_op(tested, "%i", "tensor<i32>", "%t"));
    let (client, log) = (context.open()?, Log::default());
    let program = client.compile_mlir(looping("busy", trips as usize, &in_condition, &body))?;
    let channels = [OUT, tested, odd].into_iter().fold(HostChannels::new(), |channels, id| log.taking(channels, id));
    let outputs = launch(&*program, &[&client.put(1)?], &served_by(log.giving(channels, IN, values)))?;
    succeeds(&outputs.done)?;

    let (mut expected, mut carried) = (vec![(tested, vec![0])], values(1));
    for trip in 0..trips {
        let answer = values(expected.len() as i32 + 1);
        expected.extend([(OUT, carried.clone()), (IN, answer.clone())]);
        carried = sum(&carried, &answer);
        expected.extend((trip % 2 == 1).then(|| (odd, carried.clone())));
        expected.push((tested, vec![trip + 1]));
    }
    same(&log.entries(), &expected, "the transfers")?;
    holds(&outputs.buffers[0], &carried)
}

/// The two receives are the same op on the same token, and the loop's results are dead.
fn s2_transfers_run_though_nothing_uses_them(context: &Context) -> Verdict {
    let body = [
        format!("%first:2 = {}", recv_op(IN, "%t")),
        format!("%second:2 = {}", recv_op(IN, "%t")),
        "%y = stablehlo.add %x, %x : VECTOR".to_owned(),
        format!("%u = stablehlo.after_all %first#1, %second#1 : {TOKEN}"),
    ];
    let (client, log) = (context.open()?, Log::default());
    let program = client.compile_mlir(looping("idle", 3, "", &body).replace("return %last#1", "return %a0"))?;
    let options = served_by(log.giving(HostChannels::new(), IN, values));
    let done = launch(&*program, &[&client.put(1)?], &options)?.done;
    succeeds(&done)?;
    equal(log.entries().len(), 6, "the number of receives")
}

fn s2_feeds_carry_arrays_of_any_type(context: &Context) -> Verdict {
    use ElementType::*;
    let shapes =
        [(S4, &[5][..]), (U2, &[2, 3]), (Pred, &[3]), (BF16, &[]), (F32, &[2, 0]), (C128, &[2]), (U8, &[70_001])];
    let shapes = shapes.map(|(element, dims)| shape_of(element, dims));
    let types = shapes.each_ref().map(tensor_type).join(", ");
    let names = (0..shapes.len()).map(|at| format!("%fed#{at}")).collect::<Vec<_>>().join(", ");
    let (last, count) = (shapes.len(), shapes.len() + 1);
    let body = format!(
        "%start = stablehlo.create_token : {TOKEN}
    %fed:{count} = \"stablehlo.infeed\"(%start) : ({TOKEN}) -> ({types}, {TOKEN})
    %end = \"stablehlo.outfeed\"({names}, %fed#{last}) : ({types}, {TOKEN}) -> {TOKEN}
    return {names} : {types}"
    );
    let contents = |shape: &pjrt_core::Shape| {
        let mask = if shape.element() == Pred { 1 } else { low_bits(shape.element()) };
        HostArray::from_bytes(
            shape.clone(),
            noise(shape.host_bytes()).iter().map(|byte| byte & mask).collect::<Vec<_>>(),
        )
    };
    let (client, (sender, fed_out)) = (context.open()?, mpsc::channel());
    // XLA's CPU has no host transfers, but takes an infeed that nothing can feed, and would hang.
    client.compile_mlir(exchange())?;
    let program = client.compile_mlir(with_signature("feeds", &format!("() -> ({types})"), &body))?;
    let channels = HostChannels::new().on_recv(Channel::Feed, move |stream| {
        let array = contents(stream.shape())?;
        stream.fill(array)
    });
    mentions(&rejected(launch(&*program, &[], &served_by(channels.clone())), "a launch with no outfeed")?, "outfeed")?;
    let channels = channels.on_send(Channel::Feed, move |array| sender.send(array).or(Err(poison("gone"))));
    let outputs = launch(&*program, &[], &served_by(channels))?;
    succeeds(&outputs.done)?;
    let expected = shapes.iter().map(contents).collect::<Result<Vec<_>, _>>()?;
    same(&fed_out.try_iter().collect::<Vec<_>>(), &expected, "the outfeed")?;
    outputs.buffers.iter().zip(&expected).try_for_each(|(output, array)| holds_low_bits(output, array.as_bytes()))
}

fn s2_poisoned_launch_transfers_nothing(context: &Context) -> Verdict {
    let (client, log) = (context.open()?, Log::default());
    let (program, (gate, late)) = (client.compile_mlir(exchange())?, client.gated()?);
    let options = served_by(log.giving(log.taking(HostChannels::new(), OUT), IN, values));
    let outputs = launch(&*program, &[&client.put(1)?, &late], &options)?;
    gate.fail(&poison("argument's"))?;
    all_poisoned(&outputs, &poison("argument's"))?;
    same(&log.entries(), &[], "the transfers of a poisoned launch")
}

fn s3_stream_reports_its_sizes_and_takes_chunks(context: &Context) -> Verdict {
    let (client, (parked, channels)) = (context.open()?, Parked::new());
    let program = client.compile_mlir(exchange())?;
    let outputs = launch(&*program, &[&client.put(1)?, &client.put(2)?], &served_by(channels))?;
    let (mut stream, answer) = (parked.next()?, values(3));
    let granule = stream.granule_bytes();
    equal(stream.total_bytes(), BYTES, "the total")?;
    ensure!(granule > 0 && BYTES.is_multiple_of(4 * granule), "a granule of {granule} bytes is of no use");
    for range in [0..granule, granule..granule, granule..BYTES / 2, BYTES / 2..BYTES] {
        equal(stream.current_bytes(), range.start, "the current bytes")?;
        pending(&outputs.done, "a launch whose stream is unfinished")?;
        stream.add_chunk(&bytes_of(&answer)[range])?;
    }
    equal(stream.current_bytes(), BYTES, "the current bytes")?;
    // The stream has not been dropped.
    holds(&outputs.buffers[0], &sum_of(2, 3))
}

fn s3_stream_may_be_filled_later_by_another_thread(context: &Context) -> Verdict {
    let (client, (parked, channels)) = (context.open()?, Parked::new());
    let program = client.compile_mlir(running_total(3))?;
    let outputs = launch(&*program, &[&client.put(0)?], &served_by(channels))?;
    for seed in 1..=3 {
        let stream = parked.next()?;
        client.churn()?;
        pending(&outputs.buffers[0].ready_event(), "a result that the host has not given all for")?;
        stream.fill(array_of(values(seed)))?;
    }
    holds(&outputs.buffers[0], &sum(&sum_of(0, 1), &sum_of(2, 3)))
}
