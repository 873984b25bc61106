//! Steps that choose a few elements of many.

use pjrt_core::ElementType::{BF16, F16, F32, S8, S16, S32, U8, U16};
use pjrt_stablehlo::builder::{Builder, Tensor};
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

    /// The gradient of a wide max pool, or wide windows with a body of their own.
    pub(super) fn wide_windows(&self) -> Option<Vec<Value<'b>>> {
        let channels = self.random.pick(&[1, 3, 9]);
        let side = (self.random.between(400, 900) / channels).isqrt();
        let element = self.roomy_element();
        let x = self.small(element, &[side, side, channels]) + 0;
        let sizes = [self.random.between(3, 6), self.random.between(6, 7), 1];
        let window = sizes.map(|size| WindowDimension::new(size, 1).padded(size as i64 / 2, (size as i64 - 1) / 2));
        let zero = self.builder.full(element, [], 0.0);
        let result = match self.random.between(0, 2) {
            0 => self.builder.reduce_window(&[x], &[zero], &window, |a, b| vec![a[0].gt(b[0]).select(a[0], b[0])])[0],
            1 => self.builder.reduce_window(&[x], &[zero], &window, |a, b| vec![a[0].abs() + b[0].abs()])[0],
            _ => {
                let source = self.small(element, &[side, side, channels]);
                x.select_and_scatter(source, zero, &window, |a, b| a.ge(b), |a, b| a + b)
            }
        };
        Some(vec![self.bounded(result, SMALL * (sizes[0] * sizes[1]) as f64)])
    }

    /// Long sorts and running reductions of 8- and 16-bit elements.
    pub(super) fn narrow_lines(&self) -> Option<Vec<Value<'b>>> {
        let element = self.random.pick(&[S8, S8, U8, S16, U16, BF16, F16]);
        let is_sort = self.random.percent(50);
        let length =
            if is_sort && element.bits() > 8 && self.random.percent(30) { 8200 } else { self.random.between(128, 140) };
        let along = self.random.between(0, 1);
        let mut dims = vec![if length > 1000 { 1 } else { self.random.pick(&[1, 3, 17]) }];
        dims.insert(along, length);
        let x = self.small(element, &dims) + 0;
        if is_sort {
            let is_descending = self.random.percent(50);
            let precedes =
                |a: &[Tensor<'b>], b: &[Tensor<'b>]| if is_descending { a[0].gt(b[0]) } else { a[0].lt(b[0]) };
            let sorted = self.builder.sort(&[x, self.builder.iota(S32, &dims, along)], along, precedes);
            return Some(vec![self.bounded(sorted[0], SMALL), self.value(sorted[1], Bits)]);
        }
        let mut window = [WindowDimension::new(1, 1); 2];
        window[along] = WindowDimension::new(length, 1).padded(length as i64 - 1, 0);
        let is_sum = element != BF16 && self.random.percent(70);
        let combine = |a: &[Tensor<'b>], b: &[Tensor<'b>]| vec![if is_sum { a[0] + b[0] } else { a[0].maximum(b[0]) }];
        let running = self.builder.reduce_window(&[x], &[self.builder.full(element, [], 0.0)], &window, combine)[0];
        Some(vec![self.bounded(running, if is_sum { SMALL * length as f64 } else { SMALL })])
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
