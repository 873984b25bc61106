//! Loops as `lax.scan` and its gradient write them.

use pjrt_core::ElementType::F32;
use pjrt_stablehlo::builder::Tensor;
use pjrt_stablehlo::ir::IndexDimensions;

use super::{SMALL, reduced};
use crate::generate::{Generator, Value};

/// The most that a sum of sparse terms weighs, in single terms.
const MOST_SPARSE_TERMS: usize = 6;

impl<'b> Generator<'b> {
    /// The slice that an iteration takes of `length`. Some of these skip slices, or need their clamp at one end.
    fn slice_of(&self, counter: Tensor<'b>, length: usize) -> Tensor<'b> {
        let last = self.builder.scalar(length as i32 - 1);
        let position = match self.random.between(0, 17) {
            0..7 => counter,
            7..10 => last - counter,
            10..13 => counter + 1,
            13 => counter - 1,
            14 => last - counter - 1,
            15 => counter * 2,
            16 => counter / 2,
            _ => (counter + 2) % (length as i32 + self.random.pick(&[0, 1])),
        };
        // JAX counts a negative index from the end.
        if self.random.percent(50) { position.lt(0).select(position + length as i32, position) } else { position }
    }

    /// The iterations of a loop over `length` slices, which now and then miss the last or go past it.
    fn iterations_over(&self, length: usize) -> usize {
        length + self.random.pick(&[1, 1, 1, 1, 1, 1, 0, 2]) - 1
    }

    /// A recurrent layer, or a stack of layers. It stacks its states, and adds up a matmul as a gradient of weights does.
    pub(super) fn recurrence(&self) -> Option<Vec<Value<'b>>> {
        let random = &self.random;
        let length = random.between(3, 8);
        let width = random.between(13, 33);
        let rows = self.budget.min(12_000).div_ceil(length * width);
        let element = random.pick(&[F32, F32, F32, self.roomy_element()]);
        let is_layered = random.percent(50);
        let square = [width, width];
        let state = [rows, width];

        let weights = self.small(element, &[length, width, width][usize::from(!is_layered)..]);
        let inputs = self.small(element, &[length, rows, width]);
        let initial =
            [self.small(element, &state), self.blank(element, &[length, rows, width]), self.blank(element, &square)];
        let count = self.iterations_over(length);
        let results = self.counted(count, &initial, |counter, carried| {
            let &[state_before, stack, total] = carried else { unreachable!("three values are carried") };
            let mut input = self.read_slice(inputs, self.slice_of(counter, length), &state);
            if random.percent(12) {
                input = reduced(input + self.read_slice(stack, self.slice_of(counter, length), &state));
            }
            let weights =
                if is_layered { self.read_slice(weights, self.slice_of(counter, length), &square) } else { weights };
            let next = reduced(state_before.dot(weights, &[(1, random.between(0, 1))], &[]) + input);
            let output = if random.percent(70) { next } else { state_before };
            let stack = self.write_slice(stack, self.slice_of(counter, length), output, 2);
            vec![next, stack, total + input.dot(state_before, &[(0, 0)], &[])]
        });
        let bounds = [SMALL, SMALL, SMALL + SMALL * SMALL * (rows * count) as f64];
        let kept = (0..3).filter(|&result| result == 1 || random.percent(70));
        Some(kept.map(|result| self.bounded(results[result], bounds[result])).collect())
    }

    /// The gradient of a lookup in a loop: a total of tables that are zero but for a few rows.
    pub(super) fn lookup_gradient(&self) -> Option<Vec<Value<'b>>> {
        let random = &self.random;
        let length = random.between(2, if self.budget > 50_000 { 2 } else { 6 });
        let width = random.pick(&[1, 3, 16, 33]);
        let batch = random.between(1, 9);
        let table = [self.budget.div_ceil(width), width];
        let element = self.roomy_element();

        // Few different rows make it likely that two windows coincide.
        let first = random.pick(&[0, table[0] - 4]);
        let tokens = self.positions(&[length, batch], 3) + first as i32;
        let gradients = self.small(element, &[length, batch, width]);
        let count = self.iterations_over(length);
        let total = self.counted(count, &[self.blank(element, &table)], |counter, carried| {
            let tokens = self.read_slice(tokens, self.slice_of(counter, length), &[batch]);
            let rows = self.read_slice(gradients, self.slice_of(counter, length), &[batch, width]);
            vec![self.plus_sparse_terms(carried[0], tokens, rows)]
        });
        Some(vec![self.bounded(total[0], SMALL * (1 + MOST_SPARSE_TERMS * batch * count) as f64)])
    }

    /// The gradient of a few lookups, with no loop.
    pub(super) fn sparse_sum(&self) -> Option<Vec<Value<'b>>> {
        let width = self.random.pick(&[1, 3, 16, 33]);
        let batch = self.random.between(1, 9);
        let element = self.roomy_element();
        let table = self.blank(element, &[4000 / width, width]);
        let sum = self.plus_sparse_terms(table, self.positions(&[batch], 3), self.small(element, &[batch, width]));
        Some(vec![self.bounded(sum, SMALL * (1 + MOST_SPARSE_TERMS * batch) as f64)])
    }

    /// Adds or subtracts tables that are zero but for `rows`, in any grouping.
    fn plus_sparse_terms(&self, table: Tensor<'b>, tokens: Tensor<'b>, rows: Tensor<'b>) -> Tensor<'b> {
        let combine = |a: Tensor<'b>, b: Tensor<'b>| match self.random.between(0, 4) {
            0 => a - b,
            1 => b + a,
            _ => a + b,
        };
        let term = || self.sparse_term(table, tokens, rows);
        match self.random.between(0, 4) {
            0 => combine(combine(table, term()), term()),
            1 => combine(table, combine(term(), term())),
            2 => combine(table, combine(term(), combine(term(), term())) * -2),
            _ => combine(table, term()),
        }
    }

    /// Zeros like `table`, with `rows` or a part of them somewhere.
    fn sparse_term(&self, table: Tensor<'b>, tokens: Tensor<'b>, rows: Tensor<'b>) -> Tensor<'b> {
        let [shape, rows_shape] = [table, rows].map(|tensor| tensor.shape().expect("generated ops are valid"));
        let (&[length, width], &[batch, _]) = (shape.dims(), rows_shape.dims()) else { unreachable!("two matrices") };
        let zeros = |length: usize| self.builder.full(shape.element(), [length, width], 0.0);
        let token = tokens.max([0]) + self.random.pick(&[0, 1]);
        match self.random.between(0, 7) {
            0 => zeros(length).dynamic_update_slice(rows, &self.slice_starts(token, 2)),
            1 => zeros(length).dynamic_update_slice(rows.slice_in_dim(1, 0..width.div_ceil(2)), &[token, token]),
            2 => rows.pad(0, &[2, 0], &[(length - batch - 2) as i64, 0], &[0, 0]),
            3 => self.builder.concatenate(&[zeros(1), rows, zeros(length - batch - 1)], 0),
            4 => {
                let flat = zeros(length).reshape([length * width]);
                flat.dynamic_update_slice(rows.reshape([batch * width]), &[token]).reshape([length, width])
            }
            _ => {
                let mut numbers = IndexDimensions::default();
                numbers.window_dims = vec![1];
                numbers.collapsed_dims = vec![0];
                numbers.index_map = vec![0];
                numbers.index_vector_dim = 1;
                let tokens = tokens + self.random.pick(&[0, 1]);
                self.builder.scatter(&[zeros(length)], tokens, &[rows], numbers, |old, new| vec![old[0] + new[0]])[0]
            }
        }
    }
}
