//! Steps that choose a few elements of many.

use pjrt_core::ElementType::{F32, S32};
use pjrt_stablehlo::builder::Builder;
use pjrt_stablehlo::ir::{Attribute, Attributes, WindowDimension};

use super::SMALL;
use crate::agreement::Agreement::Bits;
use crate::generate::{Generator, Value};

impl<'b> Generator<'b> {
    /// The position of each row's maximum and the rows of a table at those, or each row's few largest elements.
    pub(super) fn ranking(&self) -> Option<Vec<Value<'b>>> {
        let width = self.random.between(5, 100);
        let dims = [self.budget.min(20_000).div_ceil(width), width];
        let scores = self.small(F32, &dims) + 0;
        if self.random.percent(50) {
            // As JAX writes it.
            let inputs = [scores, self.builder.iota(S32, dims, 1)];
            let initial = [self.builder.scalar(f32::NEG_INFINITY), self.builder.scalar(0)];
            let best = self.builder.reduce(&inputs, &initial, [1], |a, b| {
                let wins = a[0].gt(b[0]) | a[0].ne(a[0]);
                let keeps_index = wins | (a[0].eq(b[0]) & a[1].lt(b[1]));
                vec![wins.select(a[0], b[0]), keeps_index.select(a[1], b[1])]
            })[1];
            let rows = self.small(F32, &[width, 3]).take(best, 0);
            return Some(vec![self.value(best, Bits), self.bounded(rows, SMALL)]);
        }

        // JAX sends `top_k` as a composite around a sort.
        let count = self.random.between(1, 5);
        let callee = Builder::new("top_k");
        let inputs = [callee.parameter(F32, dims), callee.iota(S32, dims, 1)];
        let sorted = callee.sort(&inputs, 1, |a, b| a[0].gt(b[0]));
        let decomposition = callee.finish(&[0, 1].map(|part| sorted[part].slice_in_dim(1, 0..count))).ok()?;
        let attributes = Attributes(vec![("k".to_owned(), Attribute::Integer(count as i64))]);
        let top = self.builder.composite("chlo.top_k", attributes, &decomposition, &[scores]);
        Some(vec![self.bounded(top[0], SMALL), self.value(top[1], Bits)])
    }

    /// Sums of small windows that lie far apart in a dilated array.
    pub(super) fn distant_windows(&self) -> Option<Vec<Value<'b>>> {
        let length = self.random.between(100, 200);
        let element = self.roomy_element();
        let x = self.small(element, &[self.budget.min(20_000).div_ceil(length), length]);
        let size = self.random.between(2, 4);
        let edge = || self.random.signed(-20, 60);
        let mut window = WindowDimension::new(size, self.random.between(40, 90)).padded(edge(), edge());
        window.base_dilation = self.random.between(18, 24);
        window.window_dilation = self.random.between(1, 12);
        let zero = self.builder.full(element, [], 0.0);
        let windows = [WindowDimension::new(1, 1), window];
        let sums = self.builder.reduce_window(&[x], &[zero], &windows, |a, b| vec![a[0] + b[0]]);
        Some(vec![self.bounded(sums[0], SMALL * size as f64)])
    }
}
