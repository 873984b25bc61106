//! Arrays that are far larger than what they are made of, and than what is read of them.

use pjrt_core::ElementType::S32;
use pjrt_stablehlo::builder::Tensor;
use pjrt_stablehlo::ir::IndexDimensions;

use super::{SMALL, reduced};
use crate::generate::{Generator, Value};

impl<'b> Generator<'b> {
    /// A matrix over all pairs of two sets of points, and a few summaries of it.
    pub(super) fn all_pairs(&self) -> Option<Vec<Value<'b>>> {
        let random = &self.random;
        let element = self.roomy_element();
        let dims = [random.between(60, 100), random.between(60, 100)];
        let depth = random.pick(&[2, 5, 13]);
        let points = dims.map(|count| self.small(element, &[count, depth]));
        let mut pairs = if random.percent(60) {
            reduced(points[0].dot(points[1], &[(1, 1)], &[]))
        } else {
            let [one, other] = [0, 1].map(|side| points[side].broadcast_in_dim([dims[0], dims[1], depth], [side, 2]));
            reduced((one - other).abs().sum([2]))
        };
        for _ in 0..random.between(0, 2) {
            pairs = self.reworked(pairs, dims);
        }

        let mut results = Vec::new();
        for _ in 0..random.between(1, 2) {
            let along = random.between(0, 1);
            let summary = match random.between(0, 5) {
                0 => pairs.sum([0, 1]),
                1 => pairs.min([along]),
                2 => pairs.dot(points[along], &[(along, 0)], &[]),
                3 => self.builder.sort(&[pairs + 0], along, |a, b| a[0].lt(b[0]))[0].slice_in_dim(along, 0..3),
                4 => {
                    let mut numbers = IndexDimensions::default();
                    numbers.window_dims = vec![1];
                    numbers.collapsed_dims = vec![0];
                    numbers.index_map = vec![0];
                    numbers.index_vector_dim = 1;
                    let totals = [self.blank(element, &[3, dims[1]])];
                    let segments = self.positions(&dims[..1], 2);
                    self.builder.scatter(&totals, segments, &[pairs], numbers, |old, new| vec![old[0] + new[0]])[0]
                }
                _ => pairs.sum([along]),
            };
            results.push(self.bounded(summary, SMALL * (dims[0] * dims[1]) as f64));
        }
        Some(results)
    }

    /// Another matrix of the same dimensions. Some of these need whole rows or whole columns.
    fn reworked(&self, matrix: Tensor<'b>, dims: [usize; 2]) -> Tensor<'b> {
        let along = self.random.between(0, 1);
        match self.random.between(0, 3) {
            0 => self.builder.iota(S32, dims, 0).lt(self.builder.iota(S32, dims, 1)).select(matrix, 1),
            1 => {
                let parts = [matrix.slice_in_dim(along, 7..dims[along]), matrix.slice_in_dim(along, 0..7)];
                reduced(self.builder.concatenate(&parts, along) + matrix)
            }
            _ => reduced(matrix - matrix.sum([along]).broadcast_in_dim(dims, [1 - along])),
        }
    }

    /// Slices or a few rows of a concatenation, which may be padded or concatenated again.
    pub(super) fn sliced_concatenation(&self) -> Option<Vec<Value<'b>>> {
        let random = &self.random;
        let element = self.roomy_element();
        let mut dims = [random.between(20, 40), random.between(20, 40)];
        let mut whole = self.small(element, &dims);
        for _ in 0..random.between(1, 3) {
            let along = random.between(0, 1);
            let mut added = dims;
            added[along] = random.between(1, 30);
            let mut edges = [0, 0];
            edges[along] = added[along] as i64;
            whole = match random.between(0, 2) {
                0 => whole.pad(3, &edges, &[0, 0], &[0, 0]),
                1 => self.builder.concatenate(&[-self.small(element, &added), whole], along),
                _ => self.builder.concatenate(&[whole, self.small(element, &added)], along),
            };
            dims[along] += added[along];
        }
        if random.percent(30) {
            whole = reduced(whole * 3 + whole.reverse([random.between(0, 1)]).minimum(random.pick(&[0, 9])));
        } else if random.percent(30) {
            whole = -whole;
        }
        let read = |_| {
            let sizes = [random.between(1, 16), random.between(1, 16)];
            let starts = [0, 1].map(|d| random.between(0, dims[d] - sizes[d]));
            let part = match random.between(0, 3) {
                0 => whole.take(self.positions(&[2], dims[0] - 1), 0),
                1 => whole.dynamic_slice(&dims.map(|dim| self.positions(&[], dim - 1)), sizes),
                _ => whole.slice(&starts, &[starts[0] + sizes[0], starts[1] + sizes[1]], &[random.between(1, 2), 1]),
            };
            self.bounded(part, SMALL)
        };
        Some((0..random.between(1, 2)).map(read).collect())
    }
}
