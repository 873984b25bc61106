//! The three batch normalization ops.

use super::tensor::Tensor;
use crate::graph::{Dims, Value};
use crate::plan::Op;

/// An array whose dimension `feature` has statistics of its own.
pub struct Batch<'g> {
    tensor: Tensor<'g>,
    feature: usize,
    epsilon: f64,
}

impl<'g> Batch<'g> {
    pub fn new(tensor: Tensor<'g>, feature: usize, epsilon: f32) -> Self {
        Self { tensor, feature, epsilon: epsilon.into() }
    }

    fn spread(&self, per_feature: Value<'g>) -> Value<'g> {
        per_feature.broadcast(&self.tensor.dims(), &[self.feature])
    }

    fn sum(&self, terms: Value<'g>) -> Value<'g> {
        terms.move_to_end(&(0..terms.rank()).filter(|&d| d != self.feature).collect::<Dims>()).reduce(Op::Add, 1) + 0
    }

    fn count(&self) -> f64 {
        self.tensor.re.size() as f64 / self.tensor.dims()[self.feature] as f64
    }

    fn normalized(&self, mean: Value<'g>, variance: Value<'g>) -> Value<'g> {
        (self.tensor.wide() - self.spread(mean)) / self.spread((variance + self.epsilon).sqrt())
    }

    pub fn inference(&self, [scale, offset, mean, variance]: [Value<'g>; 4]) -> Tensor<'g> {
        self.tensor.narrowed(self.normalized(mean, variance).fma(self.spread(scale), self.spread(offset)))
    }

    pub fn training(&self, [scale, offset]: [Value<'g>; 2]) -> Vec<Tensor<'g>> {
        let mean = self.sum(self.tensor.wide()) / self.count();
        let centred = self.tensor.wide() - self.spread(mean);
        let variance = self.sum(centred * centred) / self.count();
        let output = self.inference([scale, offset, mean, variance]);
        vec![output, self.tensor.narrowed(mean), self.tensor.narrowed(variance)]
    }

    pub fn gradients(&self, [scale, mean, variance, upstream]: [Value<'g>; 4]) -> Vec<Tensor<'g>> {
        let normalized = self.normalized(mean, variance);
        let (of_scale, of_offset) = (self.sum(upstream * normalized), self.sum(upstream));
        let shared = normalized.fma(self.spread(of_scale / self.count()), self.spread(of_offset / self.count()));
        let of_operand = (upstream - shared) * self.spread(scale / (variance + self.epsilon).sqrt());
        [of_operand, of_scale, of_offset].map(|gradient| self.tensor.narrowed(gradient)).to_vec()
    }
}
