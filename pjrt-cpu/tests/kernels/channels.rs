//! Networks in NCHW, whose activations the compiler stores with the channels last.

use pjrt_core::ElementType::{self, BF16, F32, F64};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{Convolution, WindowDimension};

use crate::rig::{Data, Rig, built};

const CHANNELS: usize = 24;
const IMAGE: [usize; 4] = [2, 3, 14, 15];

/// A convolution to [`CHANNELS`] with a window of `size`, padded to keep the image's size, and then a bias and a clamp.
fn layer(x: Tensor<'_>, size: usize, stride: usize, groups: usize) -> Tensor<'_> {
    let shape = x.shape().unwrap();
    let element = shape.element();
    let border = size as i64 / 2;
    let window = [WindowDimension::new(size, stride).padded(border, border); 2];
    let mut numbers = Convolution::new("NCHW", "OIHW", "NCHW", &window).unwrap();
    numbers.feature_group_count = groups;
    let kernel = x.builder().parameter(element, [CHANNELS, shape.dims()[1] / groups, size, size]);
    (x.convolution(kernel, numbers, element) + x.builder().parameter(element, [CHANNELS, 1, 1])).clamp(-40.0, 50.0)
}

fn stem(builder: &Builder, element: ElementType) -> Tensor<'_> {
    layer(builder.parameter(element, IMAGE), 3, 1, 1)
}

fn window(sizes: [usize; 4], stride: usize) -> [WindowDimension; 4] {
    sizes
        .map(|size| if size > 1 { WindowDimension::new(size, stride).padded(1, 0) } else { WindowDimension::new(1, 1) })
}

fn pooled(x: Tensor<'_>, sizes: [usize; 4]) -> Tensor<'_> {
    let builder = x.builder();
    builder.reduce_window(&[x], &[builder.scalar(-99f32)], &window(sizes, 2), |a, b| vec![a[0].maximum(b[0])])[0]
}

/// Clamped elements tie, so this shows the order in which a window is searched.
fn pooling_gradient(x: Tensor<'_>, sizes: [usize; 4]) -> Tensor<'_> {
    x.select_and_scatter(pooled(x, sizes), x.builder().scalar(0f32), &window(sizes, 2), |a, b| a.ge(b), |a, b| a + b)
}

/// What comes between two convolutions.
const MIDDLES: [for<'b> fn(Tensor<'b>) -> Tensor<'b>; 14] = [
    |x| layer(layer(x, 3, 2, CHANNELS), 1, 1, 1),
    |x| x + layer(layer(x, 5, 1, CHANNELS), 3, 1, 4),
    |x| x.gt(x.builder().parameter(F32, [2, CHANNELS, 14, 15])).select(x, 1.0),
    |x| pooled(x, [1, 1, 3, 3]),
    |x| pooling_gradient(x, [1, 1, 3, 3]),
    |x| pooling_gradient(x, [1, 3, 1, 2]),
    |x| x.pad(3.0, &[0, 1, 2, -1], &[1, 0, 0, 3], &[0, 0, 1, 0]),
    |x| x.builder().concatenate(&[x.slice_in_dim(1, 5..20), x.builder().parameter(F32, IMAGE), -x], 1),
    |x| x.slice(&[1, 0, 1, 0], &[2, CHANNELS, 14, 15], &[1, 2, 3, 1]).reverse([1, 3]).abs(),
    // The channels in groups, and then shuffled.
    |x| (x.reshape([2, 4, 6, 210]) * x.builder().parameter(F32, [4, 1, 1])).reshape([2, CHANNELS, 15, 14]),
    |x| x.reshape([2, 4, 6, 14, 15]).transpose([0, 2, 1, 3, 4]).abs().reshape([2, CHANNELS, 14, 15]),
    |x| x.reshape([2, 8, 42, 15]).abs(),
    |x| x - x.sum([2, 3]).clamp(-3.0, 3.0).reshape([2, CHANNELS, 1, 1]),
    |x| x + x.transpose([0, 2, 3, 1]).matmul(x.builder().parameter(F32, [CHANNELS; 2])).transpose([0, 3, 1, 2]),
];

fn squeeze_and_excite() -> String {
    built(|builder| {
        let x = layer(stem(builder, F32), 3, 1, CHANNELS);
        layer(x * x.sum([2, 3]).clamp(-3.0, 3.0).reshape([2, CHANNELS, 1, 1]), 1, 1, 1)
    })
}

pub fn networks() -> Vec<String> {
    let mut programs = Vec::from(MIDDLES.map(|middle| built(|builder| layer(middle(stem(builder, F32)), 3, 1, 1))));
    for element in [BF16, F64] {
        programs.push(built(|builder| layer(stem(builder, element), 3, 1, CHANNELS)));
    }
    // The rows that share a turn of a depthwise convolution go through its activation together.
    for element in [F32, F64] {
        programs.push(built(|builder| {
            let x = layer(stem(builder, element), 3, 1, CHANNELS) / 16.0;
            x.exp().tanh() * x.tanh() + x.exp().exp()
        }));
    }
    programs.push(built(|builder| {
        let mut numbers = Convolution::new("NCHW", "OIHW", "NCHW", &[WindowDimension::new(3, 2); 2]).unwrap();
        numbers.feature_group_count = 3;
        stem(builder, F32).convolution(builder.parameter(F32, [48, CHANNELS / 3, 3, 3]), numbers, F32)
    }));
    programs.push(squeeze_and_excite());
    // The gradient of some weights, and a step of descent.
    programs.push(built(|builder| {
        let window = [14, 15].map(|size| WindowDimension::new(size, 1).padded(1, 1));
        let numbers = Convolution::new("CNHW", "IOHW", "CNHW", &window).unwrap();
        let gradient = stem(builder, F32).convolution(stem(builder, F32), numbers, F32);
        builder.parameter(F32, [CHANNELS, CHANNELS, 3, 3]) - gradient
    }));
    programs.push(built(|builder| {
        let start = [builder.scalar(0), stem(builder, F32)];
        builder.while_loop(&start, |v| v[0].lt(3), |v| vec![v[0] + 1, v[1] + layer(v[1], 1, 1, 1)])[1]
    }));
    programs
}

/// All sums are small whole numbers, so their order does not show.
pub fn same_results(rig: &Rig) {
    // Generated kernels share the loads of neighbouring pixels, and the interpreter does not.
    let plain = Rig::new(rig.without("channels_last").options.with("cpu_vector_jit", false));
    for text in networks() {
        assert!(rig.run(&text, Data::Whole) == plain.run(&text, Data::Whole), "{text}");
    }
    rig.assert_step(&networks()[0], &format!("kernel [2, 7, 8, {CHANNELS}]"));
    // The depthwise convolution is a kernel of its own, and no part of the sum over its pixels.
    rig.assert_step(&squeeze_and_excite(), &format!("kernel [2, 14, 15, {CHANNELS}]\n"));
}
