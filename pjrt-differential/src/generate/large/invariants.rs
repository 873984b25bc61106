//! Loops with work that is the same in every iteration.

use pjrt_stablehlo::builder::Tensor;

use super::{SMALL, reduced};
use crate::generate::{Generator, Value};

impl<'b> Generator<'b> {
    /// A loop that reads or updates an array which it makes anew each time. It may not run at all.
    pub(super) fn invariant_work(&self) -> Option<Vec<Value<'b>>> {
        let element = self.roomy_element();
        let dims = [self.random.between(20, 40), self.random.between(20, 40)];
        let table = self.small(element, &dims) + 0;
        let limit = self.positions(&[], 3);
        let initial = [self.builder.scalar(0), self.small(element, &dims[1..])];
        let next = |carried: &[Tensor<'b>]| {
            let mut array = table;
            for _ in 0..self.random.between(1, 3) {
                array = self.rearranged(array, dims, limit);
            }
            if self.random.percent(30) {
                array = self.write_slice(array, carried[0] + 1, carried[1], 1);
            }
            let row = self.read_slice(array, carried[0] * 2, &dims[1..]);
            vec![carried[0] + 1, reduced(carried[1] + row)]
        };
        let last = self.builder.while_loop(&initial, |carried| carried[0].lt(limit), next)[1];
        // The loop may have done the same work.
        Some(vec![self.bounded(last, SMALL), self.bounded(sorted(table, 0), SMALL)])
    }

    /// An array of the same dimensions, by a step that stores all of it.
    fn rearranged(&self, array: Tensor<'b>, dims: [usize; 2], number: Tensor<'b>) -> Tensor<'b> {
        let along = self.random.between(0, 1);
        match self.random.between(0, 6) {
            0 => sorted(array, along),
            1 => array.pad(2, &[3, -1], &[-3, 1], &[0, 0]),
            2 => self
                .builder
                .concatenate(&[array.slice_in_dim(along, 5..dims[along]), array.slice_in_dim(along, 0..5)], along),
            3 => self.write_slice(array, number, self.read_slice(array, number + 1, &dims[1..]), 1),
            4 => array.transpose([1, 0]).reshape(dims),
            5 => self.builder.if_else(number.gt(1), || vec![array.reverse([along])], || vec![array])[0],
            _ => self.counted(2, &[array], |_, carried| vec![reduced(carried[0] * 2 + carried[0].reverse([along]))])[0],
        }
    }
}

fn sorted(array: Tensor<'_>, along: usize) -> Tensor<'_> {
    array.builder().sort(&[array + 0], along, |a, b| a[0].lt(b[0]))[0]
}
