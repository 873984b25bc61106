//! Matmuls with the ops that follow them in a model.

use pjrt_core::ElementType::{self, BF16, F16, F32, F64, S8, S32};
use pjrt_stablehlo::builder::Tensor;
use pjrt_stablehlo::ir::DotGeneral;

use super::{SMALL, reduced};
use crate::agreement::Agreement::Bits;
use crate::generate::{Generator, Value};

impl<'b> Generator<'b> {
    /// `activation(x × weights + bias) + residual`, in which each op may be absent and the operands of low precision.
    pub(super) fn dense_layer(&self) -> Option<Vec<Value<'b>>> {
        let random = &self.random;
        let depth = random.between(self.budget.isqrt() / 2, self.budget.isqrt());
        let columns = self.budget.div_ceil(depth);
        let rows = if self.budget > 50_000 { random.between(1, 6) } else { random.pick(&[1, 3, 8, 13, 33]) };
        let (operands, sums) = random.pick(&[(F32, F32), (F32, F32), (F64, F64), (BF16, F32), (F16, F32), (S8, S32)]);

        let x = self.small(operands, &[rows, depth]);
        let summed = random.between(0, 1);
        let mut dims = vec![columns];
        dims.insert(summed, depth);
        let weights = match random.between(0, 5) {
            _ if operands == S8 => self.small(S8, &dims),
            0 => (self.small(S8, &dims) % 9).convert(operands),
            1 => self.small(BF16, &dims).convert(operands),
            _ => self.small(operands, &dims),
        };
        let residual = self.residual(sums, [rows, columns]);
        let mut y = match random.percent(80) {
            true => x.dot_general(weights, DotGeneral::new(&[(1, summed)], &[]), sums),
            false => weights.dot_general(x, DotGeneral::new(&[(summed, 1)], &[]), sums).transpose([1, 0]),
        };

        let mut results = Vec::new();
        let bound = SMALL * SMALL * depth as f64 + 2.0 * SMALL;
        if random.percent(15) {
            results.push(self.bounded(y, bound));
        }
        let has_only_residual = random.percent(30);
        if !has_only_residual {
            y = self.activated(y, sums, [rows, columns]);
        }
        if has_only_residual || random.percent(30) {
            y = residual + y;
        }
        results.push(match operands != sums && random.percent(50) {
            // A sum is rounded to another whole number, and a clamp keeps that within `f16`.
            true if operands == BF16 => self.bounded(y.convert(BF16), 2.0 * bound),
            true => self.bounded(y.clamp(-2000, 2000).convert(operands), 2000.0),
            false => self.bounded(y, bound),
        });
        Some(results)
    }

    fn activated(&self, mut y: Tensor<'b>, element: ElementType, dims: [usize; 2]) -> Tensor<'b> {
        if self.random.percent(70) {
            let along = self.random.pick(&[1, 1, 1, 0]);
            y = y + self.small(element, &[dims[along]]).broadcast_in_dim(dims, [along]);
        }
        match self.random.between(0, 3) {
            0 | 1 => y.maximum(0),
            2 => y.clamp(-100, 100),
            _ => y,
        }
    }

    /// An argument, or a temporary that a matmul could overwrite unless it is read in another order.
    fn residual(&self, element: ElementType, [rows, columns]: [usize; 2]) -> Tensor<'b> {
        let temporary = |dims: [usize; 2]| self.builder.optimization_barrier(&[-self.small(element, &dims)])[0];
        match self.random.between(0, 3) {
            0 => self.small(element, &[rows, columns]),
            1 => temporary([rows, columns]),
            _ => temporary([columns, rows]).transpose([1, 0]),
        }
    }

    /// Writes a row into one layer of a cache, and multiplies by a layer of the new cache.
    pub(super) fn cached_attention(&self) -> Option<Vec<Value<'b>>> {
        let layers = self.random.between(2, 4);
        let width = self.random.between(16, 48);
        let length = self.budget.div_ceil(layers * width);
        let rows = self.random.between(2, 8);
        let zero = self.builder.scalar(0);
        let layer = self.positions(&[], layers - 1);
        let starts = [layer, self.positions(&[], length - 1), zero];
        let old = self.small(F32, &[layers, length, width]);
        let cache = old.dynamic_update_slice(self.small(F32, &[1, 1, width]), &starts);
        let read = if self.random.percent(50) { layer } else { self.positions(&[], layers - 1) };
        let keys = self.read_slice(if self.random.percent(85) { cache } else { old }, read, &[length, width]);
        let scores = self.small(F32, &[rows, width]).dot(keys, &[(1, 1)], &[]);
        let mut results = vec![self.bounded(cache, SMALL), self.bounded(scores, SMALL * SMALL * width as f64)];
        if self.random.percent(30) {
            // Rows at indices that come from a reduction.
            let best = scores.max([1]).convert(S32) % (length as i32 + 2);
            results.push(self.value(best, Bits));
            results.push(self.bounded(keys.take(best, 0), SMALL));
        }
        Some(results)
    }

    /// As `jax.checkpoint` writes it: a layer is computed again, behind a barrier, for its gradient.
    pub(super) fn checkpoint(&self) -> Option<Vec<Value<'b>>> {
        let width = self.random.between(8, 16);
        let dims = [self.budget.min(20_000).div_ceil(width), width];
        let layer = |x: Tensor<'b>, weights: Tensor<'b>| reduced(x.matmul(weights)).maximum(0);
        let x = self.small(F32, &dims);
        let weights = self.small(F32, &[width, width]);
        let upstream = reduced(layer(x, weights) + self.small(F32, &dims));
        let late = self.builder.optimization_barrier(&[x, weights, upstream]);
        let gradient = layer(late[0], late[1]).gt(0).select(late[2], 0);
        let of_weights = late[0].dot(gradient, &[(0, 0)], &[]);
        Some(vec![self.bounded(of_weights, SMALL * SMALL * dims[0] as f64), self.bounded(gradient, SMALL)])
    }
}
