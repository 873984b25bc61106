//! `convolution`: a matmul of the input's overlapping windows and the kernel.

use pjrt_core::Shape;
use pjrt_stablehlo::ir::Convolution;

use super::matmul::{multiply, options};
use super::rewrites::convolution_phases::{Phase, Phases};
use super::rewrites::sparse_windows;
use super::tensor::{Tensor, storage};
use super::window;
use crate::graph::{Coordinate, Dims, IndexMap, Value};
use crate::plan::Scalar;

/// A convolution with no more than this many feature pairs in a group is a fused kernel.
const THIN_GROUP: usize = 4;

pub fn convolution<'g>(input: Tensor<'g>, kernel: Tensor<'g>, numbers: &Convolution, result: &Shape) -> Tensor<'g> {
    let spatial = |d| numbers.input_spatial.iter().position(|&spatial| spatial == d);
    let windows = |i: usize| (numbers.window[i], result.dims()[numbers.output_spatial[i]]);
    let gathered = sparse_windows::dimensions(input.re.graph, &input.dims(), |d| spatial(d).map(windows));
    let mut dense = numbers.clone();
    gathered
        .iter()
        .filter_map(|&d| spatial(d))
        .for_each(|i| dense.window[i] = sparse_windows::gathered(dense.window[i]));
    let gather = |input: Value<'g>, zero| {
        let along = gathered.iter().filter_map(|&d| Some((d, windows(spatial(d)?))));
        along.fold(input, |input, (d, windows)| sparse_windows::gather(input, zero, d, windows))
    };

    let numbers = &dense;
    let outputs: Dims = numbers.output_spatial.iter().map(|&d| result.dims()[d]).collect();
    let Phases { combinations, paddings } = Phases::new(input.re, &numbers.window, &outputs);
    let padding = |d| spatial(d).map(|i| paddings[i]);
    let keeps_type = input.element == result.element();
    multiply(input, kernel, result.element(), |input, kernel| {
        let (graph, scalar) = (input.graph, input.scalar());
        let stored = if keeps_type && storage(result.element()) == scalar { scalar } else { scalar.wide() };
        let zero = graph.splat(scalar, 0, &[]);
        let input = window::padded(gather(input, zero), zero, padding);
        combinations.iter().fold(graph.splat(scalar.wide(), 0, result.dims()), |whole, phases| {
            let (mut dims, mut map) = (Dims::from_slice(result.dims()), IndexMap::identity(result.rank()));
            for (Phase { outputs, .. }, &d) in phases.iter().zip(&numbers.output_spatial) {
                dims[d] = outputs.count;
                map.0[d] = Coordinate::constant(outputs.first as i64).plus_axis(d, outputs.step as i64);
            }
            whole.update(product(input, kernel, numbers, phases, &dims, stored), map, &[])
        })
    })
}

/// The outputs of one phase per spatial dimension, which have the dimensions `out`. They are wide, but will be
/// rounded to `stored`.
fn product<'g>(
    input: Value<'g>,
    kernel: Value<'g>,
    numbers: &Convolution,
    phases: &[Phase],
    out: &[usize],
    stored: Scalar,
) -> Value<'g> {
    let groups = numbers.feature_group_count * numbers.batch_group_count;
    let (features_in, features_out) =
        (kernel.dims()[numbers.kernel_input_feature], out[numbers.output_feature] / groups);

    // The axes: the result's, with the feature split into group and feature, then the input's without the batch.
    let kept = out.len() + 1;
    let (group, feature_out) = (numbers.output_feature, numbers.output_feature + 1);
    let across = |d: usize| d + usize::from(d > numbers.output_feature);
    let within = |d: usize| kept + d - usize::from(d > numbers.input_batch);
    let (batch, feature_in) = (across(numbers.output_batch), within(numbers.input_feature));

    let mut input_dims = Dims::from_elem(1, kept + out.len() - 1);
    (input_dims[group], input_dims[feature_in]) = (groups, features_in);
    let mut kernel_dims = input_dims.clone();
    (input_dims[batch], kernel_dims[feature_out]) = (out[numbers.output_batch], features_out);

    let (mut input_map, mut kernel_map) = (IndexMap::identity(out.len()), IndexMap::identity(out.len()));
    let grouped = |axis, is_grouped: bool, size: usize| {
        Coordinate::axis(axis).plus_axis(group, if is_grouped { size as i64 } else { 0 })
    };
    input_map.0[numbers.input_batch] = grouped(batch, numbers.batch_group_count > 1, out[numbers.output_batch]);
    input_map.0[numbers.input_feature] = grouped(feature_in, numbers.feature_group_count > 1, features_in);
    kernel_map.0[numbers.kernel_input_feature] = Coordinate::axis(feature_in);
    kernel_map.0[numbers.kernel_output_feature] = grouped(feature_out, true, features_out);
    for (i, Phase { outputs, taps, origin, stride, gap }) in phases.iter().enumerate() {
        let (position, tap) = (across(numbers.output_spatial[i]), within(numbers.input_spatial[i]));
        (input_dims[position], input_dims[tap], kernel_dims[tap]) = (outputs.count, taps.count, taps.count);
        input_map.0[numbers.input_spatial[i]] =
            Coordinate::constant(*origin).plus_axis(position, *stride as i64).plus_axis(tap, *gap as i64);
        kernel_map.0[numbers.kernel_spatial[i]] = if numbers.window[i].reversed {
            Coordinate::constant((numbers.window[i].size - 1 - taps.first) as i64).plus_axis(tap, -(taps.step as i64))
        } else {
            Coordinate::constant(taps.first as i64).plus_axis(tap, taps.step as i64)
        };
    }
    let options = options(numbers.precision, features_in * features_out <= THIN_GROUP);
    let windows = input.view(&input_dims, input_map);
    let weights = kernel.view(&kernel_dims, kernel_map);
    match windows.matmul_in_pieces(weights, kept, options, stored) {
        Some(sums) => sums.reshape(out).convert(stored.wide()),
        None => windows.matmul(weights, kept, options).reshape(out),
    }
}
