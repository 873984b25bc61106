//! Programs from the builder, run by the reference evaluator.

use std::collections::HashMap;

use pjrt_core::ElementType::{F32, S8, S32, U8, U32, U64};
use pjrt_core::{Element, ErrorCode};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::evaluate;
use pjrt_stablehlo::ir::{
    Attribute, Convolution, Function, Literal, OpKind, Region, RngAlgorithm, ValueId, WindowDimension,
};

fn values<T: Element>(tensor: Tensor) -> Vec<T> {
    let module = tensor.builder().finish(&[tensor]).unwrap();
    evaluate(&module, "main", &[]).unwrap()[0].to_vec().unwrap()
}

fn mistake(build: impl for<'b> FnOnce(&'b Builder) -> Tensor<'b>) -> String {
    let builder = Builder::new("faulty");
    // Later ops must neither panic nor hide the first mistake.
    let result = build(&builder).exp().softmax(0).matmul(builder.scalar(1f32)).top_k(1).0;
    let error = builder.finish(&[result]).unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidArgument);
    error.to_string()
}

#[test]
fn a_layer_takes_its_arguments_in_order() {
    let b = Builder::new("layer");
    let (x, weights) = (b.parameter(F32, [1, 2]), b.parameter(F32, [2, 2]));
    let module = b.finish(&[(x.matmul(weights) - 8.0).maximum(0.0)]).unwrap();
    let x = Literal::from_elements(&[1f32, 2.], [1, 2]).unwrap();
    let weights = Literal::from_elements(&[1f32, 2., 3., 4.], [2, 2]).unwrap();
    let results = evaluate(&module, "main", &[x.clone(), weights.clone()]).unwrap();
    assert_eq!(results[0].to_vec::<f32>().unwrap(), [0., 2.]);
    let swapped = evaluate(&module, "main", &[weights, x]).unwrap_err();
    assert_eq!(swapped.message(), "argument 0: expected 1x2xf32, but got 2x2xf32");
}

#[test]
fn operands_broadcast_as_in_numpy() {
    let b = Builder::new("broadcast");
    assert_eq!(values::<i32>(b.constant(&[10, 20], [2, 1]) + b.iota(S32, [3], 0)), [10, 11, 12, 20, 21, 22]);
    let batched = b.iota(S32, [2, 1, 2], 0).matmul(b.constant(&[3, 4], [1, 2, 1]));
    assert_eq!((batched.shape().unwrap().dims(), values::<i32>(batched)), (&[2, 1, 1][..], vec![0, 7]));
}

#[test]
fn reductions_and_ordering() {
    let b = Builder::new("reductions");
    let x = b.constant(&[3f32, 7., 7., 1., f32::NAN, 2.], [2, 3]);
    assert_eq!(values::<i32>(x.argmax(1)), [1, 1]);
    let row = x.slice_in_dim(0, 0..1).reshape([3]);
    assert_eq!(values::<f32>(b.concatenate(&[row.min([0]), row.product([0])].map(|v| v.reshape([1])), 0)), [3., 147.]);
    assert_eq!(values::<i32>(row.top_k(2).1), [1, 2]);
    assert_eq!(values::<f32>((-row).sorted(0)), [-7., -7., -3.]);
    assert_eq!(values::<f32>(b.full(F32, [2], 1000.).softmax(0)), [0.5, 0.5]);
    assert_eq!(values::<i8>(b.full(S8, [0], 0.).max([0])), [i8::MIN]);
}

#[test]
fn indexing_clamps() {
    let b = Builder::new("indexing");
    let table = b.constant(&[0, 1, 10, 11, 20, 21], [3, 2]);
    assert_eq!(values::<i32>(table.take(b.constant(&[9, -1], [2]), 0)), [20, 21, 0, 1]);
    let start = [b.scalar(5), b.scalar(0)];
    assert_eq!(values::<i32>(table.dynamic_update_slice(b.full(S32, [1, 1], 7.), &start)), [0, 1, 10, 11, 7, 21]);
    assert_eq!(values::<i32>(b.iota(S32, [3], 0).pad(9, &[-1], &[1], &[1])), [9, 1, 9, 2, 9]);
}

#[test]
fn a_convolution_from_layout_names() {
    let b = Builder::new("convolution");
    let convolution = Convolution::new("NWC", "WIO", "NWC", &[WindowDimension::new(0, 1).padded(1, 0)]).unwrap();
    let result = b.constant(&[1, 2, 3], [1, 3, 1]).convolution(b.constant(&[10, 1], [2, 1, 1]), convolution, S32);
    assert_eq!(values::<i32>(result), [1, 12, 23]);
    assert!(Convolution::new("NWC", "HIO", "NWC", &[]).unwrap_err().message().contains("`HIO`"));
}

#[test]
fn loops_branches_and_calls() {
    let inner = Builder::new("double");
    let double = inner.finish(&[inner.parameter(S32, []) * 2]).unwrap();
    let b = Builder::new("collatz");
    let end = b.while_loop(
        &[b.scalar(27), b.scalar(0)],
        |v| v[0].gt(1),
        |v| {
            let n = v[0];
            let next = b.if_else((n % 2).eq(0), || vec![n / 2], || vec![b.call(&double, &[n])[0] + n + 1]);
            vec![next[0], v[1] + 1]
        },
    );
    assert_eq!(values::<i32>(end[1]), [111]);
    assert_eq!(values::<u32>(b.case(b.scalar(-1), 3, |number| vec![b.scalar(number as u32)])[0]), [2]);
}

#[test]
fn what_the_specification_leaves_open_follows_xla() {
    let b = Builder::new("edges");
    let (x, y) = (b.constant(&[5, i32::MIN], [2]), b.constant(&[0, -1], [2]));
    assert_eq!(values::<i32>(x / y), [-1, i32::MIN]);
    assert_eq!(values::<i32>(x % y), [5, 0]);
    assert_eq!(values::<i32>(x << 32), [0, 0]);
    assert_eq!(values::<i32>(x >> 99), [0, -1]);
    assert_eq!(values::<u8>(b.constant(&[f32::NAN, -3., 1e9, 2.9], [4]).convert(U8)), [0, 0, 255, 2]);
}

/// The known answers of Salmon et al. for a key and counter of zero.
#[test]
fn random_bits_are_the_published_streams() {
    let b = Builder::new("random");
    let (state, bits) = b.full(U64, [2], 0.).random_bits(RngAlgorithm::ThreeFry, U32, [2]);
    assert_eq!((values::<u64>(state), values::<u32>(bits)), (vec![0, 1], vec![0x6b20_0159, 0x99ba_4efe]));
    let bits = b.full(U64, [3], 0.).random_bits(RngAlgorithm::Philox, U32, [4]).1;
    assert_eq!(values::<u32>(bits), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
}

#[test]
fn a_donation_becomes_an_alias() {
    let b = Builder::new("step");
    let (rate, weights) = (b.parameter(F32, []), b.parameter(F32, [4]));
    let updated = weights * rate;
    b.donate(weights, updated);
    let module = b.finish(&[rate, updated]).unwrap();
    let attributes = &module.entry().unwrap().parameter_attributes;
    assert_eq!(attributes[1].get("tf.aliasing_output"), Some(&Attribute::Integer(1)));
    assert!(
        b.finish(&[rate]).unwrap_err().message().contains("parameter 1 is donated to a value that is not returned")
    );
}

#[test]
fn the_first_mistake_is_reported_with_its_line() {
    let (line, message) = (line!(), mistake(|b| b.parameter(F32, [2, 3]).matmul(b.parameter(F32, [4, 5]))));
    assert!(message.starts_with(&format!("{}:{line}:", file!())), "{message}");
    assert!(message.ends_with("matmul(2x3xf32, 4x5xf32): the inner dimensions 3 and 4 differ"), "{message}");
    for (message, expected) in [
        (mistake(|b| b.parameter(F32, [2]) + b.parameter(F32, [3])), "cannot be broadcast"),
        (mistake(|b| b.parameter(F32, [2]) + b.parameter(S32, [2])), "stablehlo.add(2xf32, 2xi32)"),
        (mistake(|b| b.parameter(S8, []) + 300), "300 is not a value of i8"),
        (mistake(|b| b.parameter(F32, [usize::MAX, 2])), "overflows"),
        (mistake(|b| b.parameter(F32, [2]).take(b.scalar(0), 3)), "there is no dimension 3"),
        (mistake(|b| b.constant(&[1, 2], [3])), "has 3 elements, but got 2"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn values_stay_in_their_region_and_builder() {
    let escaped = mistake(|b| {
        let mut inner = None;
        let _ = b.map(&[b.scalar(1)], |v| *inner.insert(v[0] + 1));
        inner.unwrap()
    });
    assert!(escaped.contains("outside the region"), "{escaped}");
    let (one, other) = (Builder::new("one"), Builder::new("other"));
    assert!((one.scalar(1) + other.scalar(1)).shape().unwrap_err().message().contains("another builder"));
}

#[test]
fn axes_count_from_either_end_and_may_be_kept() {
    let b = Builder::new("axes");
    let x = b.constant(&[1, 5, 3, 6, 4, 2], [2, 3]);
    assert_eq!(values::<i32>(x - x.max_keepdims([-1])), [-4, 0, -2, 0, -2, -4]);
    assert_eq!(x.sum_keepdims([0, -1]).shape().unwrap().dims(), [1, 1]);
    assert_eq!(values::<i32>(x.mean([-1])), [3, 4]);
    assert_eq!(values::<i32>(x.argmax(-2)), [1, 0, 0]);
    assert_eq!(values::<i32>(x.transpose([-1, 0]).reverse([-1]).slice_in_dim(-2, 0..1)), [6, 1]);
    assert_eq!(b.concatenate(&[x, x], -1).expand_dims(-1).shape().unwrap().dims(), [2, 6, 1]);
    assert!(mistake(|b| b.parameter(F32, [2]).sum([-2])).ends_with("sum(2xf32): there is no dimension -2"));
}

/// Builds a region's ops again, as a framework's pass over a module would.
fn replay<'b>(
    builder: &'b Builder,
    function: &Function,
    region: &Region,
    arguments: &[Tensor<'b>],
    values: &mut HashMap<ValueId, Tensor<'b>>,
) -> Vec<Tensor<'b>> {
    let types = |ids: &[ValueId]| ids.iter().map(|&id| function.type_of(id).clone()).collect::<Vec<_>>();
    values.extend(region.parameters.iter().copied().zip(arguments.iter().copied()));
    for op in &region.ops {
        let mut regions = Vec::new();
        for inner in &op.regions {
            regions.push(builder.body(&types(&inner.parameters), |own| replay(builder, function, inner, own, values)));
        }
        let operands: Vec<_> = op.operands.iter().map(|id| values[id]).collect();
        let results = builder.op_with_regions(op.kind.clone(), &operands, regions, &types(&op.results)).unwrap();
        values.extend(op.results.iter().copied().zip(results));
    }
    region.results.iter().map(|id| values[id]).collect()
}

#[test]
fn a_module_with_regions_can_be_replayed() {
    let b = Builder::new("original");
    let x = b.constant(&[3, 1, 2], [3]);
    let end = b.while_loop(&[b.scalar(0)], |v| v[0].lt(20), |v| vec![v[0] + x.sorted(0).sum([0])]);
    let module = b.finish(&end).unwrap();
    let copy = Builder::new("copy");
    let function = &module.functions[0];
    assert_eq!(values::<i32>(replay(&copy, function, &function.body, &[], &mut HashMap::new())[0]), [24]);

    let foreign = b.body(&[], |_| vec![b.scalar(1)]);
    let error = copy.op_with_regions(OpKind::Case, &[copy.scalar(0)], vec![foreign], &[]).unwrap_err();
    assert!(error.message().contains("a region belongs to another builder"), "{error}");
}
