//! The three batch normalization ops.

use pjrt_core::Result;

use super::array::{Array, indices};
use super::scalar::Scalar;

/// For each feature, the sum of `term` over all indices of `x` that have it.
fn sum_by_feature(x: &Array, feature: usize, term: impl Fn(&[usize]) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; x.dims()[feature]];
    indices(x.dims()).for_each(|index| sums[index[feature]] += term(&index));
    sums
}

fn count_per_feature(x: &Array, feature: usize) -> f64 {
    x.shape.element_count() as f64 / x.dims()[feature] as f64
}

/// An array with the shape of `model`.
fn like(model: &Array, value: impl Fn(&[usize]) -> f64) -> Result<Array> {
    Array::from_indices(&model.shape, |index| Scalar::from_float(model.shape.element(), value(index)))
}

fn floats(x: &Array) -> Vec<f64> {
    (0..x.shape.element_count()).map(|i| x.at(i).float()).collect()
}

fn normalize(operands: &[&Array], mean: &[f64], variance: &[f64], epsilon: f32, feature: usize) -> Result<Array> {
    let (x, scale, offset) = (operands[0], floats(operands[1]), floats(operands[2]));
    like(x, |index| {
        let f = index[feature];
        (x.get(index).float() - mean[f]) / (variance[f] + f64::from(epsilon)).sqrt() * scale[f] + offset[f]
    })
}

pub(super) fn inference(operands: &[&Array], epsilon: f32, feature: usize) -> Result<Array> {
    normalize(operands, &floats(operands[3]), &floats(operands[4]), epsilon, feature)
}

pub(super) fn training(operands: &[&Array], epsilon: f32, feature: usize) -> Result<Vec<Array>> {
    let (x, count) = (operands[0], count_per_feature(operands[0], feature));
    let average = |term: &dyn Fn(&[usize]) -> f64| -> Vec<f64> {
        sum_by_feature(x, feature, term).iter().map(|sum| sum / count).collect()
    };
    let mean = average(&|index| x.get(index).float());
    let variance = average(&|index| (x.get(index).float() - mean[index[feature]]).powi(2));
    let output = normalize(operands, &mean, &variance, epsilon, feature)?;
    Ok(vec![output, like(operands[1], |f| mean[f[0]])?, like(operands[1], |f| variance[f[0]])?])
}

pub(super) fn grad(operands: &[&Array], epsilon: f32, feature: usize) -> Result<Vec<Array>> {
    let (x, scale, mean, upstream) = (operands[0], floats(operands[1]), floats(operands[2]), operands[4]);
    let deviation: Vec<f64> =
        floats(operands[3]).iter().map(|variance| (variance + f64::from(epsilon)).sqrt()).collect();
    let normalized = |index: &[usize]| (x.get(index).float() - mean[index[feature]]) / deviation[index[feature]];
    let grad_offset = sum_by_feature(x, feature, |index| upstream.get(index).float());
    let grad_scale = sum_by_feature(x, feature, |index| upstream.get(index).float() * normalized(index));
    let grad_operand = like(x, |index| {
        let f = index[feature];
        let shared = (grad_offset[f] + normalized(index) * grad_scale[f]) / count_per_feature(x, feature);
        scale[f] / deviation[f] * (upstream.get(index).float() - shared)
    })?;
    Ok(vec![grad_operand, like(operands[1], |f| grad_scale[f[0]])?, like(operands[1], |f| grad_offset[f[0]])?])
}
