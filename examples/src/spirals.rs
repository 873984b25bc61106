//! A small network that learns to tell three spirals apart, and the points that it learns from.

use std::f32::consts::TAU;

use pjrt_core::ElementType::{F32, S32};
use pjrt_core::{Buffer, Client, Result};
use pjrt_stablehlo::builder::{Builder, Tensor};

/// The points in a batch.
pub const BATCH: usize = 256;
/// The coordinates of a point.
pub const COORDINATES: usize = 2;
const CLASSES: usize = 3;
const WIDTHS: [usize; 4] = [COORDINATES, 64, 64, CLASSES];
const LEARNING_RATE: f32 = 0.05;
const MOMENTUM: f32 = 0.9;

/// The dimensions of each layer's matrix and bias.
fn weight_dims() -> impl Iterator<Item = Vec<usize>> {
    WIDTHS.windows(2).flat_map(|layer| [layer.to_vec(), vec![layer[1]]])
}

/// Declares the state as a program's next parameters: the weights, then their velocities.
pub fn state_parameters(builder: &Builder) -> Vec<Tensor<'_>> {
    weight_dims().chain(weight_dims()).map(|dims| builder.parameter(F32, dims)).collect()
}

/// Random weights, then velocities of zero.
pub fn initial_state(client: &dyn Client, random: &mut Random) -> Result<Vec<Box<dyn Buffer>>> {
    let mut state = Vec::new();
    for dims in weight_dims() {
        let bound = if dims.len() == 2 { (6.0 / dims[0] as f32).sqrt() } else { 0.1 };
        let values: Vec<f32> = (0..dims.iter().product()).map(|_| (2.0 * random.uniform() - 1.0) * bound).collect();
        state.push(client.upload(&values, dims)?);
    }
    for index in 0..state.len() {
        state.push(client.zeros(state[index].shape(), &client.default_memory())?);
    }
    Ok(state)
}

/// One step of training. Gives the loss and the accuracy on the batch, and the new state.
pub fn step<'b>(points: Tensor<'b>, labels: Tensor<'b>, state: &[Tensor<'b>]) -> ([Tensor<'b>; 2], Vec<Tensor<'b>>) {
    let (weights, velocities) = state.split_at(state.len() / 2);
    let (mut layer_inputs, mut input, mut logits) = (Vec::new(), points, points);
    for layer in weights.chunks(2) {
        layer_inputs.push(input);
        logits = input.matmul(layer[0]) + layer[1];
        input = logits.maximum(0.0);
    }
    let targets = points.builder().iota(S32, [BATCH, CLASSES], 1).eq(labels.expand_dims(1)).convert(F32);
    let loss = -(logits.log_softmax(1) * targets).sum([1]).mean([0]);
    let accuracy = logits.argmax(1).eq(labels).convert(F32).mean([0]);

    // Backpropagation, written out: the builder records ops and does not differentiate them.
    let (mut upstream, mut gradients) = ((logits.softmax(1) - targets) / BATCH, Vec::new());
    for (layer, input) in weights.chunks(2).zip(layer_inputs).rev() {
        gradients.extend([upstream.sum([0]), input.transpose([1, 0]).matmul(upstream)]);
        upstream = input.gt(0.0).select(upstream.matmul(layer[0].transpose([1, 0])), 0.0);
    }
    gradients.reverse();

    let new_velocities: Vec<Tensor> = velocities.iter().zip(gradients).map(|(&v, g)| v * MOMENTUM + g).collect();
    let new_weights: Vec<Tensor> = weights.iter().zip(&new_velocities).map(|(&w, &v)| w - v * LEARNING_RATE).collect();
    ([loss, accuracy], [new_weights, new_velocities].concat())
}

/// A fresh batch of points, and the spiral that each lies near.
pub fn batch(random: &mut Random) -> (Vec<f32>, Vec<i32>) {
    let labels: Vec<i32> = (0..BATCH).map(|index| (index % CLASSES) as i32).collect();
    let point = |&label: &i32| {
        let radius = 0.1 + 0.9 * random.uniform();
        let angle = TAU * (label as f32 / CLASSES as f32 + radius + 0.2 * random.uniform());
        [radius * angle.cos(), radius * angle.sin()]
    };
    (labels.iter().flat_map(point).collect(), labels)
}

/// A linear congruential generator with this seed, so that every run sees the same data.
pub struct Random(pub u64);

impl Random {
    fn uniform(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }
}
