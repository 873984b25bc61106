//! Ops that combine or order elements, mostly through a region.

use std::cmp::Ordering;

use pjrt_core::{Result, Shape};

use super::Frame;
use super::array::{Array, Index, indices, origin, other_dimensions, pick, place, with};
use super::elementwise::order;
use super::movement::unpadded;
use super::scalar::Scalar;
use crate::ir::{Region, WindowDimension};

/// The operand's index under one tap of the window at `position`, unless that is padding or a hole.
pub(super) fn tap_index(
    window: &[WindowDimension],
    position: &[usize],
    tap: &[usize],
    dims: &[usize],
) -> Option<Index> {
    let coordinate = |(d, window): (usize, &WindowDimension)| {
        let padded = position[d] as i128 * window.stride as i128 + tap[d] as i128 * window.window_dilation as i128;
        unpadded(padded, window.padding_low, window.base_dilation, dims[d])
    };
    window.iter().enumerate().map(coordinate).collect()
}

pub(super) fn window_sizes(window: &[WindowDimension]) -> Index {
    window.iter().map(|dimension| dimension.size).collect()
}

fn elements_at(arrays: &[&Array], index: &[usize]) -> Vec<Scalar> {
    arrays.iter().map(|array| array.get(index)).collect()
}

/// Arrays with the same dimensions, from the elements of all of them at each index.
fn tabulate(shapes: &[&Shape], mut elements: impl FnMut(&[usize]) -> Result<Vec<Scalar>>) -> Result<Vec<Array>> {
    let blank = |shape: &&Shape| Array::filled(shape, Scalar::from_bool(false));
    let mut results = shapes.iter().map(blank).collect::<Result<Vec<_>>>()?;
    for index in indices(shapes[0].dims()) {
        for (result, value) in results.iter_mut().zip(elements(&index)?) {
            result.set(&index, value.convert(result.shape.element()));
        }
    }
    Ok(results)
}

impl Frame<'_> {
    pub(super) fn map(&mut self, body: &Region, inputs: &[&Array], shapes: &[&Shape]) -> Result<Vec<Array>> {
        tabulate(shapes, |index| self.apply(body, elements_at(inputs, index)))
    }

    /// Folds from the initial values, in row-major order.
    pub(super) fn reduce(
        &mut self,
        body: &Region,
        operands: &[&Array],
        dimensions: &[usize],
        shapes: &[&Shape],
    ) -> Result<Vec<Array>> {
        let (inputs, initial) = operands.split_at(shapes.len());
        let dims = inputs[0].dims();
        let kept = other_dimensions(dims.len(), &[dimensions]);
        let reduced = other_dimensions(dims.len(), &[&kept]);
        tabulate(shapes, |index| {
            let mut source = origin(dims.len());
            place(&mut source, &kept, index);
            indices(&pick(dims, &reduced)).try_fold(elements_at(initial, &[]), |total, inner| {
                place(&mut source, &reduced, &inner);
                self.apply(body, total.into_iter().chain(elements_at(inputs, &source)))
            })
        })
    }

    /// Padding and holes hold the initial values.
    pub(super) fn reduce_window(
        &mut self,
        body: &Region,
        operands: &[&Array],
        window: &[WindowDimension],
        shapes: &[&Shape],
    ) -> Result<Vec<Array>> {
        let (inputs, initial) = operands.split_at(shapes.len());
        let initial = elements_at(initial, &[]);
        tabulate(shapes, |position| {
            indices(&window_sizes(window)).try_fold(initial.clone(), |total, tap| {
                let source = tap_index(window, position, &tap, inputs[0].dims());
                let next = source.map_or_else(|| initial.clone(), |source| elements_at(inputs, &source));
                self.apply(body, total.into_iter().chain(next))
            })
        })
    }

    pub(super) fn select_and_scatter(
        &mut self,
        regions: &[Region],
        operands: &[&Array],
        window: &[WindowDimension],
        shape: &Shape,
    ) -> Result<Vec<Array>> {
        let (x, source, sizes) = (operands[0], operands[1], window_sizes(window));
        let mut result = Array::filled(shape, operands[2].at(0))?;
        for position in indices(source.dims()) {
            let mut candidates = indices(&sizes).filter_map(|tap| tap_index(window, &position, &tap, x.dims()));
            let Some(mut selected) = candidates.next() else { continue };
            for candidate in candidates {
                if !self.apply(&regions[0], [x.get(&selected), x.get(&candidate)])?[0].is_true() {
                    selected = candidate;
                }
            }
            let combined = self.apply(&regions[1], [result.get(&selected), source.get(&position)])?;
            result.set(&selected, combined[0]);
        }
        Ok(vec![result])
    }

    /// Always stable.
    pub(super) fn sort(&mut self, comparator: &Region, inputs: &[&Array], dimension: usize) -> Result<Vec<Array>> {
        let mut results: Vec<Array> = inputs.iter().map(|&input| input.clone()).collect();
        let length = inputs[0].dims()[dimension];
        for first in indices(&with(inputs[0].dims(), dimension, length.min(1))) {
            let line: Vec<_> = (0..length).map(|i| elements_at(inputs, &with(&first, dimension, i))).collect();
            for (i, elements) in self.merge_sort(comparator, &line)?.into_iter().enumerate() {
                let index = with(&first, dimension, i);
                results.iter_mut().zip(elements).for_each(|(result, &value)| result.set(&index, value));
            }
        }
        Ok(results)
    }

    /// The standard library's sort may panic on a comparator that is not an order, and a program's need not be one.
    fn merge_sort<'l>(&mut self, comparator: &Region, line: &'l [Vec<Scalar>]) -> Result<Vec<&'l Vec<Scalar>>> {
        if line.len() < 2 {
            return Ok(line.iter().collect());
        }
        let (left, right) = line.split_at(line.len() / 2);
        let mut left = self.merge_sort(comparator, left)?.into_iter().peekable();
        let mut right = self.merge_sort(comparator, right)?.into_iter().peekable();
        let mut merged = Vec::new();
        while let (Some(earlier), Some(later)) = (left.peek(), right.peek()) {
            let pairs = later.iter().zip(earlier.iter()).flat_map(|(&a, &b)| [a, b]);
            merged.extend(if self.apply(comparator, pairs)?[0].is_true() { right.next() } else { left.next() });
        }
        merged.extend(left.chain(right));
        Ok(merged)
    }
}

/// The largest elements of each row in the total order, the earlier of equals first, and their positions.
pub(super) fn top_k(x: &Array, shapes: &[&Shape]) -> Result<Vec<Array>> {
    let last = x.dims().len() - 1;
    let mut ranking = Vec::new();
    tabulate(shapes, |index| {
        let at = |i: usize| x.get(&with(index, last, i));
        if index[last] == 0 {
            ranking = (0..x.dims()[last]).collect();
            ranking.sort_by(|&a, &b| order(at(b), at(a), true).unwrap_or(Ordering::Equal));
        }
        let chosen = ranking[index[last]];
        Ok(vec![at(chosen), Scalar::from_integer(shapes[1].element(), chosen as i128)])
    })
}
