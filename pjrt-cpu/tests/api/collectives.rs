//! Collectives on more devices than a test machine has cores, against what the specification says of each.

use pjrt_core::{Buffer, ClientOptions, CompileOptions, DeviceAssignment, ElementType, ErrorCode, Program, Result};

const REPLICAS: usize = 2;
const PARTITIONS: usize = 3;
const DEVICES: usize = REPLICAS * PARTITIONS;
const CHANNEL: &str = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>";
const BETWEEN_DEVICES: &str = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

/// `10 a + b`, which shows the order of its operands.
const DIGITS: &str = "({ ^bb0(%a: tensor<i64>, %b: tensor<i64>):
    %ten = stablehlo.constant dense<10> : tensor<i64>
    %shifted = stablehlo.multiply %a, %ten : tensor<i64>
    %joined = stablehlo.add %shifted, %b : tensor<i64>
    stablehlo.return %joined : tensor<i64> })";

/// Runs `body`, which makes `%y` of `%x`, on the devices in reverse order. Rank `r` has `r + 1 + 100 i` in element `i`.
fn run(count: usize, body: &str, result: &str) -> Result<Vec<Vec<i64>>> {
    let client = pjrt_cpu::client(&ClientOptions::new().with("cpu_devices", DEVICES))?;
    let text = format!("func.func @main(%x: X) -> Y {{\n{body}\nreturn %y : Y\n}}");
    let text = text.replace('X', &format!("tensor<{count}xi64>")).replace('Y', &format!("tensor<{result}xi64>"));
    let assignment = DeviceAssignment::new(REPLICAS, PARTITIONS, (0..DEVICES).rev().collect::<Vec<_>>())?;
    let compiled = client.compile(Program::mlir(&text), &CompileOptions::assigned(assignment))?;
    let executable = client.deserialize_executable(&compiled.serialize()?, None)?;
    let upload = |(rank, device): (usize, &pjrt_core::Device)| {
        client.upload_to(&(0..count).map(|i| element(rank, i)).collect::<Vec<_>>(), [count], &device.default_memory())
    };
    let buffers = executable.devices().iter().enumerate().map(upload).collect::<Result<Vec<_>>>()?;
    let lists: Vec<[&dyn Buffer; 1]> = buffers.iter().map(|buffer| [&**buffer]).collect();
    let outputs = executable.execute(&lists.iter().map(|list| &list[..]).collect::<Vec<_>>(), &Default::default())?;
    outputs.iter().map(|own| own.buffers[0].to_vec().wait()).collect()
}

fn element(rank: usize, i: usize) -> i64 {
    (rank + 1 + 100 * i) as i64
}

fn digits(group: &[usize], i: usize) -> i64 {
    group.iter().fold(0, |joined, &rank| 10 * joined + element(rank, i))
}

/// What each rank must have, given its group and its place in it. Without a group it has `count` zeros.
fn expected(groups: &[&[usize]], count: usize, at: impl Fn(&[usize], usize, usize) -> i64) -> Vec<Vec<i64>> {
    let place = |rank| groups.iter().find_map(|group| Some((group, group.iter().position(|&at| at == rank)?)));
    (0..DEVICES)
        .map(|rank| (0..count).map(|i| place(rank).map_or(0, |(group, own)| at(group, own, i))).collect())
        .collect()
}

fn groups(rows: &str, shape: &str, rest: &str) -> String {
    format!("replica_groups = dense<{rows}> : tensor<{shape}xi64>{}{rest}", if rest.is_empty() { "" } else { ", " })
}

/// The attributes of each way to name groups, with the ranks that it gives.
fn modes_of_reductions() -> [(String, &'static [&'static [usize]]); 4] {
    [
        (groups("[[1, 0]]", "1x2", ""), &[&[3, 0], &[4, 1], &[5, 2]]),
        (groups("", "0x0", ""), &[&[0, 3], &[1, 4], &[2, 5]]),
        (groups("[[1, 0]]", "1x2", CHANNEL), &[&[3, 0, 4, 1, 5, 2]]),
        (
            groups("[[5, 0, 1], [2, 4, 3]]", "2x3", &format!("{CHANNEL}, use_global_device_ids")),
            &[&[5, 0, 1], &[2, 4, 3]],
        ),
    ]
}

#[test]
fn reductions_and_gathers_follow_the_order_of_their_groups() {
    for (attributes, groups) in modes_of_reductions() {
        let members = groups[0].len();
        // The long ones are reduced in shares, of which the last may be short.
        for count in [0, 6, 9000, 9001] {
            let body = format!("%y = \"stablehlo.all_reduce\"(%x) {DIGITS} {{{attributes}}} : (X) -> Y");
            let total = expected(groups, count, |group, _, i| digits(group, i));
            assert!(run(count, &body, &count.to_string()).unwrap() == total, "{attributes}, {count} elements");
        }
        let body = format!("%y = \"stablehlo.collective_reduce\"(%x) {DIGITS} {{{attributes}}} : (X) -> Y");
        let at_root = expected(groups, 6, |group, own, i| if own == 0 { digits(group, i) } else { 0 });
        assert_eq!(run(6, &body, "6").unwrap(), at_root, "{attributes}");

        let (body, share) = (
            format!(
                "%y = \"stablehlo.reduce_scatter\"(%x) {DIGITS} {{scatter_dimension = 0, {attributes}}} : (X) -> Y"
            ),
            12 / members,
        );
        let scattered = expected(groups, share, |group, own, i| digits(group, own * share + i));
        assert_eq!(run(12, &body, &share.to_string()).unwrap(), scattered, "{attributes}");

        let body = format!("%y = \"stablehlo.all_gather\"(%x) {{all_gather_dim = 0, {attributes}}} : (X) -> Y");
        let gathered = expected(groups, 2 * members, |group, _, i| element(group[i / 2], i % 2));
        assert_eq!(run(2, &body, &(2 * members).to_string()).unwrap(), gathered, "{attributes}");
    }
}

#[test]
fn groups_may_differ_in_size_and_a_root_may_come_from_data() {
    let ragged = groups("[[4, -1, -1], [0, 5, 2], [3, 1, -1]]", "3x3", &format!("{CHANNEL}, use_global_device_ids"));
    let ranks: &[&[usize]] = &[&[4], &[0, 5, 2], &[3, 1]];
    let body = format!("%y = \"stablehlo.all_reduce\"(%x) {DIGITS} {{{ragged}}} : (X) -> Y");
    assert_eq!(run(2, &body, "2").unwrap(), expected(ranks, 2, |group, _, i| digits(group, i)));

    let root = "%root = stablehlo.constant dense<1> : tensor<1xi32>";
    let op = format!("%y = \"stablehlo.collective_reduce\"(%x, %root) {DIGITS} {{{ragged}, has_dynamic_root}}");
    let at_root = |group: &[usize], own, i| if own == 1.min(group.len() - 1) { digits(group, i) } else { 0 };
    assert_eq!(run(2, &format!("{root}\n{op} : (X, tensor<1xi32>) -> Y"), "2").unwrap(), expected(ranks, 2, at_root));

    let op = format!(
        "%y = \"stablehlo.collective_broadcast\"(%x, %root) {{{}, has_dynamic_root}}",
        groups("[[2, 0]]", "1x2", CHANNEL)
    );
    let from_root = expected(&[&[2, 0], &[5, 3]], 2, |group, _, i| element(group[1], i));
    assert_eq!(run(2, &format!("{root}\n{op} : (X, tensor<1xi32>) -> Y"), "2").unwrap(), from_root);
}

#[test]
fn all_to_all_goes_across_replicas_or_across_partitions() {
    let modes: [(String, &[&[usize]]); 2] = [
        (groups("[[1, 0]]", "1x2", ""), &[&[3, 0], &[4, 1], &[5, 2]]),
        (groups("[[2, 0, 1]]", "1x3", CHANNEL), &[&[2, 0, 1], &[5, 3, 4]]),
    ];
    for (attributes, groups) in modes {
        let (count, share) = (groups[0].len(), 6 / groups[0].len());
        let dimensions = format!("split_dimension = 0, concat_dimension = 0, split_count = {count}");
        let body = format!("%y = \"stablehlo.all_to_all\"(%x) {{{dimensions}, {attributes}}} : (X) -> Y");
        let swapped = expected(groups, 6, |group, own, i| element(group[i / share], own * share + i % share));
        assert_eq!(run(6, &body, "6").unwrap(), swapped, "{attributes}");
    }
}

#[test]
fn the_asynchronous_and_the_oldest_forms_run() {
    let both = groups("[[0, 1]]", "1x2", "");
    let body = format!(
        "%sum = \"stablehlo.cross-replica-sum\"(%x) {{{both}}} : (X) -> X
        %future = \"stablehlo.async_start\"(%sum) ({{ ^bb0(%own: X):
          %all = \"stablehlo.all_gather\"(%own) {{all_gather_dim = 0, {both}}} : (X) -> Y
          stablehlo.return %all : Y }}) : (X) -> !stablehlo.future<Y>
        %y = \"stablehlo.async_done\"(%future) : (!stablehlo.future<Y>) -> Y"
    );
    assert_eq!(run(1, &body, "2").unwrap(), [[5, 5], [7, 7], [9, 9], [5, 5], [7, 7], [9, 9]]);
}

#[test]
fn a_ring_of_sends_does_not_wait_for_its_receives() {
    let ring =
        format!("{{{BETWEEN_DEVICES}, source_target_pairs = dense<[[0, 1], [1, 2], [2, 0]]> : tensor<3x2xi64>}}");
    let body = format!(
        "%start = stablehlo.create_token : !stablehlo.token
        %sent = \"stablehlo.send\"(%x, %start) {ring} : (X, !stablehlo.token) -> !stablehlo.token
        %y, %done = \"stablehlo.recv\"(%sent) {ring} : (!stablehlo.token) -> (Y, !stablehlo.token)"
    );
    let passed_on = expected(&[&[0, 1, 2], &[3, 4, 5]], 2, |group, own, i| element(group[(own + 2) % 3], i));
    assert_eq!(run(2, &body, "2").unwrap(), passed_on);
}

#[test]
fn a_collective_on_the_same_channel_may_come_between_a_send_and_its_receive() {
    let ring =
        format!("{{{BETWEEN_DEVICES}, source_target_pairs = dense<[[0, 1], [1, 2], [2, 0]]> : tensor<3x2xi64>}}");
    let body = format!(
        "%start = stablehlo.create_token : !stablehlo.token
        %sent = \"stablehlo.send\"(%x, %start) {ring} : (X, !stablehlo.token) -> !stablehlo.token
        %twice = stablehlo.add %x, %x : X
        %moved = \"stablehlo.collective_permute\"(%twice) {ring} : (X) -> X
        %received, %done = \"stablehlo.recv\"(%sent) {ring} : (!stablehlo.token) -> (Y, !stablehlo.token)
        %y = stablehlo.subtract %moved, %received : Y"
    );
    let passed_on = expected(&[&[0, 1, 2], &[3, 4, 5]], 2, |group, own, i| element(group[(own + 2) % 3], i));
    assert_eq!(run(2, &body, "2").unwrap(), passed_on);
}

/// The maximum of 1 on the first replica and 2 on the second, which every type but the narrowest tells apart.
#[test]
fn every_element_type_is_reduced() {
    for element in ElementType::ALL.iter().filter(|element| element.bits() > 2 || **element == ElementType::Pred) {
        let (scalar, vector) = (format!("tensor<{element}>"), format!("tensor<3x{element}>"));
        let body = format!(
            "%id = stablehlo.replica_id : tensor<ui32>
            %ids = stablehlo.broadcast_in_dim %id, dims = [] : (tensor<ui32>) -> tensor<3xui32>
            %ones = stablehlo.constant dense<1> : tensor<3xui32>
            %counts = stablehlo.add %ids, %ones : tensor<3xui32>
            %own = stablehlo.convert %counts : (tensor<3xui32>) -> {vector}
            %most = \"stablehlo.all_reduce\"(%own) ({{ ^bb0(%a: {scalar}, %b: {scalar}):
              %larger = stablehlo.maximum %a, %b : {scalar}
              stablehlo.return %larger : {scalar} }}) {{{}}} : ({vector}) -> {vector}
            %y = stablehlo.convert %most : ({vector}) -> Y",
            groups("[[0, 1]]", "1x2", "")
        );
        let most = if *element == ElementType::Pred { 1 } else { 2 };
        assert_eq!(run(1, &body, "3").unwrap(), [[most; 3]; DEVICES], "{element}");
    }
}

#[test]
fn a_body_may_be_wider_than_its_operands_and_may_branch() {
    let body = format!(
        "%narrow = stablehlo.convert %x : (X) -> tensor<2xi8>
        %y = \"stablehlo.all_reduce\"(%narrow) ({{ ^bb0(%a: tensor<i64>, %b: tensor<i64>):
          %is_less = stablehlo.compare LT, %a, %b : (tensor<i64>, tensor<i64>) -> tensor<i1>
          %chosen = \"stablehlo.if\"(%is_less) ({{
            %product = stablehlo.multiply %a, %b : tensor<i64>
            stablehlo.return %product : tensor<i64>
          }}, {{ stablehlo.return %b : tensor<i64> }}) : (tensor<i1>) -> tensor<i64>
          stablehlo.return %chosen : tensor<i64> }}) {{{}}} : (tensor<2xi8>) -> Y",
        groups("[[0, 1]]", "1x2", "")
    );
    let products = expected(&[&[0, 3], &[1, 4], &[2, 5]], 2, |pair, _, i| element(pair[0], i) * element(pair[1], i));
    assert_eq!(run(2, &body, "2").unwrap(), products);
}

#[test]
fn invalid_collectives_are_refused_with_their_fault() {
    let gather = |attributes: String| {
        format!("%y = \"stablehlo.all_gather\"(%x) {{all_gather_dim = 0, {attributes}}} : (X) -> Y")
    };
    let permute = |pairs| {
        format!(
            "%y = \"stablehlo.collective_permute\"(%x) {{source_target_pairs = dense<{pairs}> : tensor<2x2xi64>}} : (X) -> Y"
        )
    };
    let swap = |count| {
        let dimensions = format!("split_dimension = 0, concat_dimension = 0, split_count = {count}");
        format!("%y = \"stablehlo.all_to_all\"(%x) {{{dimensions}, {}}} : (X) -> Y", groups("", "0x0", ""))
    };
    for (body, result, fault) in [
        (gather(groups("[[0, 0]]", "1x2", "")), "8", "name the id 0 twice"),
        (gather(groups("[[0, 2]]", "1x2", "")), "8", "names the id 2, but the launch has 2 replicas"),
        (gather(groups("[[0, -1]]", "1x2", "")), "8", "negative id"),
        (gather(groups("[[0]]", "1x1", "")), "4", "name 1 of the launch's 2 replicas"),
        (gather(groups("[0, 1]", "2", "")), "8", "must be a matrix"),
        (gather(groups("[[0, 1]]", "1x2", "")), "12", "a group has 2 devices"),
        (gather(groups("[[0, 1]]", "1x2", "")), "7", "no multiple of 4"),
        (gather(groups("[[0, 1]]", "1x2", "")), "8x1", "the result must be"),
        (gather(groups("[[0, 1]]", "1x2", "use_global_device_ids")), "8", "needs a positive channel"),
        (permute("[[0, 1], [0, 0]]"), "4", "name the source 0 twice"),
        (permute("[[0, 1], [1, 1]]"), "4", "name the target 1 twice"),
        (swap(0), "4", "must be positive"),
        (swap(3), "4", "cannot be split in 3"),
        (swap(4), "4", "a group has 2 devices"),
        (
            format!("%y = \"stablehlo.all_reduce\"(%x) {{{}}} : (X) -> Y", groups("", "0x0", "")),
            "4",
            "expected 1 regions",
        ),
    ] {
        let error = run(4, &body, result).unwrap_err();
        assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(fault), "{fault}: {error}");
    }
}

#[test]
fn devices_in_different_collectives_fail() {
    let both = groups("[[0, 1]]", "1x2", "");
    let body = format!(
        "%id = stablehlo.replica_id : tensor<ui32>
        %is_second = stablehlo.convert %id : (tensor<ui32>) -> tensor<i1>
        %y = \"stablehlo.if\"(%is_second) ({{
          %sum = \"stablehlo.all_reduce\"(%x) {DIGITS} {{{both}}} : (X) -> Y
          stablehlo.return %sum : Y
        }}, {{
          %first = \"stablehlo.collective_broadcast\"(%x) {{{both}}} : (X) -> Y
          stablehlo.return %first : Y
        }}) : (tensor<i1>) -> Y"
    );
    let error = run(2, &body, "2").unwrap_err();
    assert!(error.message().contains("sends 16 bytes in collective_broadcast"), "{error}");
}
