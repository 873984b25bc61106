//! `dot_general` and `convolution`: both are a product of two views.

use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::ir::{Convolution, DotGeneral, Precision};

use super::convert::{narrow, wide, widen};
use super::tensor::Tensor;
use super::window;
use crate::graph::{Coordinate, Dims, IndexMap, ProductOptions, Value};

/// A grouped convolution with no more than this many feature pairs in a group is a fused kernel.
const THIN_GROUP: usize = 4;

/// Brings the operands to one type whose wide type is the result's.
fn unify<'g>(lhs: Tensor<'g>, rhs: Tensor<'g>, result: ElementType) -> [Tensor<'g>; 2] {
    let is_ready = lhs.element == rhs.element && lhs.re.scalar().is_float() && wide(lhs.element) == wide(result);
    if is_ready && lhs.im.is_some() == result.is_complex() {
        return [lhs, rhs];
    }
    [lhs, rhs].map(|operand| match result {
        ElementType::F64 | ElementType::C64 | ElementType::C128 => operand.convert(result),
        _ if result.is_float() => operand.convert(ElementType::F32),
        _ => operand.convert(result).map(|part| widen(result, part)),
    })
}

/// Applies a real product to the parts of two tensors.
fn multiply<'g>(
    lhs: Tensor<'g>,
    rhs: Tensor<'g>,
    result: ElementType,
    product: impl Fn(Value<'g>, Value<'g>) -> Value<'g>,
) -> Tensor<'g> {
    let [lhs, rhs] = unify(lhs, rhs, result);
    match lhs.im.zip(rhs.im) {
        Some((lhs_im, rhs_im)) => Tensor::complex(
            product(lhs.re, rhs.re) - product(lhs_im, rhs_im),
            product(lhs.re, rhs_im) + product(lhs_im, rhs.re),
        ),
        None => Tensor::real(result, narrow(result, product(lhs.re, rhs.re))),
    }
}

fn options(precision: [Precision; 2], as_kernel: bool) -> ProductOptions {
    ProductOptions { full_precision: precision != [Precision::Default; 2], as_kernel }
}

pub fn dot_general<'g>(lhs: Tensor<'g>, rhs: Tensor<'g>, dot: &DotGeneral, result: &Shape) -> Tensor<'g> {
    let kept = result.rank();
    // Places an operand's dimensions among the result's and then the contracted ones.
    let align = |operand: Value<'g>, batching: &[usize], contracting: &[usize], first_free: usize| {
        let (own, mut free) = (operand.dims(), first_free..);
        let find = |list: &[usize], d| list.iter().position(|&other| other == d);
        let place = |d| find(batching, d).or(find(contracting, d).map(|i| kept + i)).or_else(|| free.next());
        let positions: Dims = (0..own.len()).filter_map(place).collect();
        let mut dims = Dims::from_elem(1, kept + contracting.len());
        positions.iter().zip(&own).for_each(|(&position, &dim)| dims[position] = dim);
        operand.broadcast(&dims, &positions)
    };
    multiply(lhs, rhs, result.element(), |lhs, rhs| {
        let rhs = align(rhs, &dot.rhs_batching, &dot.rhs_contracting, lhs.rank() - dot.lhs_contracting.len());
        align(lhs, &dot.lhs_batching, &dot.lhs_contracting, dot.lhs_batching.len()).product(
            rhs,
            kept,
            options(dot.precision, false),
        )
    })
}

pub fn convolution<'g>(input: Tensor<'g>, kernel: Tensor<'g>, numbers: &Convolution, result: &Shape) -> Tensor<'g> {
    let (out, groups) = (result.dims(), numbers.feature_group_count * numbers.batch_group_count);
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
    for (i, movement) in numbers.window.iter().enumerate() {
        let (position, tap) = (across(numbers.output_spatial[i]), within(numbers.input_spatial[i]));
        (input_dims[position], input_dims[tap], kernel_dims[tap]) =
            (out[numbers.output_spatial[i]], movement.size, movement.size);
        input_map.0[numbers.input_spatial[i]] = window::coordinate(movement, position, tap);
        kernel_map.0[numbers.kernel_spatial[i]] = if movement.reversed {
            Coordinate::constant(movement.size as i64 - 1).plus_axis(tap, -1)
        } else {
            Coordinate::axis(tap)
        };
    }

    let movement = |d| numbers.input_spatial.iter().position(|&spatial| spatial == d).map(|i| numbers.window[i]);
    let options = options(numbers.precision, groups > 1 && features_in * features_out <= THIN_GROUP);
    multiply(input, kernel, result.element(), |input, kernel| {
        let patches = window::padded(input, input.graph.splat(input.scalar(), 0, &[]), movement)
            .view(&input_dims, input_map.clone());
        patches.product(kernel.view(&kernel_dims, kernel_map.clone()), kept, options).reshape(out)
    })
}
