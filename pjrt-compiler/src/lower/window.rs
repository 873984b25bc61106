//! Ops over sliding windows, which are views of a padded array.

use pjrt_core::Result;
use pjrt_stablehlo::ir::{Region, WindowDimension};

use super::frame::Frame;
use super::reduction::fold;
use super::rewrites::{disjoint_windows, sparse_windows};
use super::serial;
use super::tensor::{self, Tensor};
use crate::graph::{Coordinate, Dims, IndexMap, Value, position_type};

/// `array` dilated and padded with `fill`. `window` gives each dimension's movement, and `None` leaves it alone.
pub fn padded<'g>(array: Value<'g>, fill: Value<'g>, window: impl Fn(usize) -> Option<WindowDimension>) -> Value<'g> {
    let (mut dims, mut low, mut steps) = (array.dims(), Vec::new(), Dims::new());
    for (d, dim) in dims.iter_mut().enumerate() {
        let (before, step) = window(d).map_or((0, 1), |w| (w.padding_low, w.base_dilation));
        *dim = window(d).map_or(*dim, |w| sparse_windows::padded_extent(*dim, &w));
        low.push(before);
        steps.push(step);
    }
    array.pad(fill, &dims, &low, &steps)
}

/// The position in the padded array, given the axes that run over the windows and within one.
fn coordinate(window: &WindowDimension, across: usize, within: usize) -> Coordinate {
    Coordinate::constant(0).plus_axis(across, window.stride as i64).plus_axis(within, window.window_dilation as i64)
}

fn sparse_dimensions(array: Value<'_>, window: &[WindowDimension], counts: &[usize]) -> Dims {
    sparse_windows::dimensions(array.graph, &array.dims(), |d| Some((window[d], counts[d])))
}

/// Every window of `array`, as `[counts…, sizes…]`.
fn windows<'g>(mut array: Value<'g>, fill: Value<'g>, window: &[WindowDimension], counts: &[usize]) -> Value<'g> {
    let mut window = window.to_vec();
    for d in sparse_dimensions(array, &window, counts) {
        (array, window[d]) =
            (sparse_windows::gather(array, fill, d, (window[d], counts[d])), sparse_windows::gathered(window[d]));
    }
    let dims: Dims = counts.iter().copied().chain(window.iter().map(|w| w.size)).collect();
    let map: IndexMap = window.iter().enumerate().map(|(d, w)| coordinate(w, d, counts.len() + d)).collect();
    padded(array, fill, |d| Some(window[d])).view(&dims, map)
}

impl<'g> Frame<'g> {
    pub(super) fn reduce_window(
        &mut self,
        region: &Region,
        operands: &[Tensor<'g>],
        window: &[WindowDimension],
        counts: &[usize],
    ) -> Result<Vec<Tensor<'g>>> {
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        let (inputs, initial) = (self.promoted(region, inputs), self.promoted(region, initial));
        if let Some(results) = self.running_window(region, &inputs, &initial, window)? {
            return Ok(results);
        }
        let all: Vec<_> = inputs
            .iter()
            .zip(&initial)
            .map(|(input, &fill)| input.zip(fill, |part, fill| windows(part, fill, window, counts)))
            .collect();
        self.combine_dimensions(region, &all, &initial, &(counts.len()..2 * counts.len()).collect::<Dims>())
    }

    pub(super) fn select_and_scatter(
        &mut self,
        regions: &[Region],
        operands: &[Tensor<'g>],
        window: &[WindowDimension],
    ) -> Result<Vec<Tensor<'g>>> {
        let (graph, dims) = (self.graph, operands[0].dims());
        let [source, initial] = [1, 2].map(|i| self.promoted(&regions[1], &[operands[i]])[0]);
        let (select, combine) = (self.scalar_function(&regions[0])?, self.scalar_function(&regions[1])?);
        let (counts, size) = (source.dims(), operands[0].re.size());
        let empty = initial.map(|part| part.spread(&dims));
        if size == 0 || source.re.size() == 0 {
            return Ok(vec![empty]);
        }

        // A candidate is an element's parts and then its position, which is -1 for padding.
        let candidates: Vec<_> =
            operands[0].parts().chain([graph.iota(position_type(size), &[size], 0).reshape(&dims)]).collect();
        let last = candidates.len() - 1;
        let nothing: Vec<_> = candidates
            .iter()
            .enumerate()
            .map(|(i, part)| graph.splat(part.scalar(), if i == last { u64::MAX } else { 0 }, &[]))
            .collect();
        let mut choose = |arguments: &[Value<'g>]| {
            let (best, next) = arguments.split_at(candidates.len());
            let selects = self.on_parts(&regions[0], &[&best[..last], &next[..last]].concat())?[0];
            let keeps = next[last].lt(0) | (best[last].ge(0) & selects);
            Ok(best.iter().zip(next).map(|(&best, &next)| keeps.select(best, next)).collect())
        };
        let all: Vec<_> =
            candidates.iter().zip(&nothing).map(|(&part, &fill)| windows(part, fill, window, &counts)).collect();
        let within: Dims = (dims.len()..2 * dims.len()).collect();
        let scalars = candidates.iter().chain(&candidates).map(|part| part.scalar());
        let chosen = match select {
            Some(_) => fold(&all, &nothing, &within, graph.function(scalars, &mut choose)?)[last],
            None => serial::fold(&all, &nothing, &within, choose)?[last],
        };

        let (targets, updates) = (tensor::parts(&[empty]), tensor::parts(&[source]));
        let Some(combine) = combine else {
            let parts = serial::scatter(&targets, chosen, &updates, |parts| self.on_parts(&regions[1], parts))?;
            return Ok(tensor::assemble_like(&[empty], &parts));
        };
        let is_dense = sparse_dimensions(operands[0].re, window, &counts).is_empty();
        if is_dense && disjoint_windows::applies(graph, window) {
            let received = Value::call(&combine, &tensor::parts(&[initial.map(|part| part.spread(&counts)), source]));
            let is_chosen = all[last].eq(chosen.spread(&all[last].dims()));
            let place = |part, initial| disjoint_windows::place(part, is_chosen, initial, window, &dims);
            return Ok(vec![tensor::assemble_like(&[empty], &received)[0].zip(initial, place)]);
        }
        Ok(tensor::assemble_like(&[empty], &Value::scatter(&targets, chosen, &updates, Vec::new(), false, combine)))
    }
}
