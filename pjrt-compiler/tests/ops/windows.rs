//! Windows in arrays that would take terabytes if they were padded and dilated.

use pjrt_core::ElementType::F32;
use pjrt_stablehlo::ir::{Check, Literal};

use crate::support::{Call, array, shape};

const FAR: i64 = 1_000_000_000_000;
/// The extent, the window's size, its stride, the padding at both ends, and the dilations of the array and the window.
const WINDOWS: [[i64; 7]; 8] = [
    [4, 2, FAR, 0, 0, FAR, 1],
    [4, 2, FAR + 1, 1, 5, FAR, 1],
    [200, 3, FAR + 1, 2, 0, FAR, 1],
    [5, 3, FAR / 2, FAR, -FAR, FAR, FAR],
    [4, 2, FAR, FAR - 1, 2 * FAR, 1, 1],
    [0, 1, FAR, FAR, FAR, 1, 1],
    [9, 130, 100, 70, 3, 100, 1],
    [9, 130, 50, -20, 3, 100, 3],
];

fn counting(dims: &[i64]) -> Literal {
    array(F32, &dims.iter().map(|&dim| dim as usize).collect::<Vec<_>>(), |i| (i as f64 + 1.0).into())
}

fn count([extent, size, stride, low, high, base, dilation]: [i64; 7]) -> usize {
    ((((extent - 1) * base + 1).max(0) + low + high - (size - 1) * dilation - 1) / stride + 1) as usize
}

fn region(op: &str, result: &str) -> String {
    format!(
        "{{ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = {op} : (tensor<f32>, tensor<f32>) -> tensor<{result}>
             stablehlo.return %c : tensor<{result}> }}"
    )
}

#[test]
fn convolutions() {
    for window @ [extent, size, stride, low, high, base, dilation] in WINDOWS {
        let rest = &format!(
            "{{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, window_strides = array<i64: {stride}>,
             padding = dense<[[{low}, {high}]]> : tensor<1x2xi64>, lhs_dilation = array<i64: {base}>,
             rhs_dilation = array<i64: {dilation}>, batch_group_count = 1, feature_group_count = 1}}"
        );
        let (arguments, results) =
            (&[counting(&[2, extent, 3]), counting(&[size, 3, 2])], &[shape(F32, &[2, count(window), 2])]);
        Call { op: "stablehlo.convolution", rest, arguments, results }.assert(Check::Equal);
    }
}

#[test]
fn reductions_and_their_gradients() {
    let (add, select) = (region("stablehlo.add %a, %b", "f32"), region("stablehlo.compare GE, %a, %b", "i1"));
    for window @ [extent, size, stride, low, high, base, dilation] in WINDOWS {
        let common = format!(
            "window_dimensions = array<i64: {size}, 1>, window_strides = array<i64: {stride}, 1>,
             padding = dense<[[{low}, {high}], [0, 0]]> : tensor<2x2xi64>"
        );
        let rest = &format!(
            "({add}) {{{common}, base_dilations = array<i64: {base}, 1>, window_dilations = array<i64: {dilation}, 1>}}"
        );
        let (input, zero) = (counting(&[extent, 3]), array(F32, &[], |_| 0.0.into()));
        let (arguments, results) = (&[input.clone(), zero.clone()], &[shape(F32, &[count(window), 3])]);
        Call { op: "stablehlo.reduce_window", rest, arguments, results }.assert(Check::Equal);
        if base == 1 {
            let (rest, results) = (&format!("({select}, {add}) {{{common}}}"), &[input.shape().clone()]);
            let arguments = &[input, counting(&[count(window) as i64, 3]), zero];
            Call { op: "stablehlo.select_and_scatter", rest, arguments, results }.assert(Check::Equal);
        }
    }
}
