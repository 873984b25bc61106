//! Ops over sliding windows, which are views of a padded array.

use pjrt_core::Result;
use pjrt_stablehlo::ir::{Region, WindowDimension};

use super::convert::{narrow, widen};
use super::reduction::{fold, monoids, rounds_each_step};
use super::tensor::{self, Tensor};
use super::{Frame, serial, sparse};
use crate::graph::{Coordinate, Dims, IndexMap, Value, position_type};
use crate::plan::Op;

/// A running reduction this short is quicker as windows.
const SHORTEST_SCAN: usize = 8;

/// `array` dilated and padded with `fill`. `window` gives each dimension's movement, and `None` leaves it alone.
pub fn padded<'g>(array: Value<'g>, fill: Value<'g>, window: impl Fn(usize) -> Option<WindowDimension>) -> Value<'g> {
    let (mut dims, mut low, mut steps) = (array.dims(), Vec::new(), Dims::new());
    for (d, dim) in dims.iter_mut().enumerate() {
        let (before, step) = window(d).map_or((0, 1), |w| (w.padding_low, w.base_dilation));
        *dim = window(d).map_or(*dim, |w| sparse::padded_extent(*dim, &w));
        low.push(before);
        steps.push(step);
    }
    array.pad(fill, &dims, &low, &steps)
}

/// The position in the padded array, given the axes that run over the windows and within one.
fn coordinate(window: &WindowDimension, across: usize, within: usize) -> Coordinate {
    Coordinate::constant(0).plus_axis(across, window.stride as i64).plus_axis(within, window.window_dilation as i64)
}

fn sparse_dimensions(dims: &[usize], window: &[WindowDimension], counts: &[usize]) -> Dims {
    sparse::dimensions(dims, |d| Some((window[d], counts[d])))
}

/// Every window of `array`, as `[counts…, sizes…]`.
fn windows<'g>(mut array: Value<'g>, fill: Value<'g>, window: &[WindowDimension], counts: &[usize]) -> Value<'g> {
    let mut window = window.to_vec();
    for d in sparse_dimensions(&array.dims(), &window, counts) {
        (array, window[d]) = (sparse::gather(array, fill, d, (window[d], counts[d])), sparse::gathered(window[d]));
    }
    let dims: Dims = counts.iter().copied().chain(window.iter().map(|w| w.size)).collect();
    let map: IndexMap = window.iter().enumerate().map(|(d, w)| coordinate(w, d, counts.len() + d)).collect();
    padded(array, fill, |d| Some(window[d])).view(&dims, map)
}

/// The inverse of [`windows`] for plain ones that do not overlap: an array of `dims`, with `fill` between them.
fn place_windows<'g>(all: Value<'g>, fill: Value<'g>, window: &[WindowDimension], dims: &[usize]) -> Value<'g> {
    let (counts, rank) = (all.dims(), dims.len());
    let reach: Dims = window.iter().zip(&counts).map(|(w, count)| (count - 1) * w.stride + w.size).collect();
    let paired = all.transpose(&(0..rank).flat_map(|d| [d, rank + d]).collect::<Dims>());
    let map = window.iter().enumerate().map(|(d, w)| coordinate(w, 2 * d, 2 * d + 1)).collect();
    let low: Vec<i64> = window.iter().map(|w| -w.padding_low).collect();
    fill.spread(&reach).update(paired, map, &[]).pad(fill, dims, &low, &vec![1; rank])
}

/// The dimension along which the windows are all prefixes, or all suffixes (`true`), if they are.
fn running_dimension(window: &[WindowDimension], dims: &[usize]) -> Option<(usize, bool)> {
    let is_plain = |w: &WindowDimension| (w.stride, w.base_dilation, w.window_dilation) == (1, 1, 1);
    let mut moving = window.iter().enumerate().filter(|(_, w)| (w.size, w.padding_low, w.padding_high) != (1, 0, 0));
    let ((d, w), None) = (moving.next()?, moving.next()) else { return None };
    let (reach, padding) = (dims[d] as i64 - 1, (w.padding_low, w.padding_high));
    let runs = window.iter().all(is_plain) && w.size == dims[d] && w.size >= SHORTEST_SCAN;
    (runs && (padding == (reach, 0) || padding == (0, reach))).then_some((d, w.padding_low == 0))
}

/// Whether combining with `initial` many times is the same as doing so once.
fn is_absorbed(op: Op, initial: Tensor) -> bool {
    let neutral = |bits: u64| match op {
        Op::Mul if initial.element.is_float() => pjrt_stablehlo::number::float_from_bits(initial.element, bits) == 1.0,
        _ => bits == u64::from(op == Op::Mul),
    };
    matches!(op, Op::Max | Op::Min | Op::And | Op::Or)
        || initial.parts().all(|part| part.as_splat().is_some_and(neutral))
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
        if let Some((dimension, backwards)) = running_dimension(window, &inputs[0].dims())
            && !rounds_each_step(&inputs, window[dimension].size)
        {
            let flip = |tensors: &[Tensor<'g>]| -> Vec<_> {
                tensors
                    .iter()
                    .map(|tensor| tensor.map(|part| if backwards { part.reverse(&[dimension]) } else { part }))
                    .collect()
            };
            if let Some(results) = self.running(region, &flip(&inputs), &initial, dimension, backwards)? {
                return Ok(flip(&results));
            }
        }
        let all: Vec<_> = inputs
            .iter()
            .zip(&initial)
            .map(|(input, &fill)| input.zip(fill, |part, fill| windows(part, fill, window, counts)))
            .collect();
        self.combine_dimensions(region, &all, &initial, &(counts.len()..2 * counts.len()).collect::<Dims>())
    }

    /// Reduces every prefix in one pass, unless the padding would count.
    fn running(
        &mut self,
        region: &Region,
        inputs: &[Tensor<'g>],
        initial: &[Tensor<'g>],
        dimension: usize,
        backwards: bool,
    ) -> Result<Option<Vec<Tensor<'g>>>> {
        let Some(ops) = monoids(region, inputs) else {
            let Some(combine) = self.scalar_function(region)? else { return Ok(None) };
            let (parts, first) = (tensor::parts(inputs), tensor::parts(initial));
            let combine = self.graph.function(parts.iter().chain(&parts).map(|part| part.scalar()), |arguments| {
                let (state, element) = arguments.split_at(parts.len());
                Ok(Value::call(&combine, &if backwards { [element, state] } else { [state, element] }.concat()))
            })?;
            return Ok(Some(tensor::assemble_like(inputs, &Value::scan(&parts, &first, dimension, false, combine))));
        };
        if !ops.iter().zip(initial).all(|(&op, &initial)| is_absorbed(op, initial)) {
            return Ok(None);
        }
        let mut results = Vec::new();
        for ((input, &initial), op) in inputs.iter().zip(initial).zip(ops) {
            let element = input.element;
            let combine = self
                .graph
                .function([super::convert::wide(element); 2], |pair| Ok(vec![pair[0].binary(op, pair[1])]))?;
            results.push(input.zip(initial, |part, initial| {
                narrow(
                    element,
                    Value::scan(&[widen(element, part)], &[widen(element, initial)], dimension, false, combine.clone())
                        [0],
                )
            }));
        }
        Ok(Some(results))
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
        if window.iter().all(|w| w.stride >= w.size) && sparse_dimensions(&dims, window, &counts).is_empty() {
            let received = Value::call(&combine, &tensor::parts(&[initial.map(|part| part.spread(&counts)), source]));
            let is_chosen = all[last].eq(chosen.spread(&all[last].dims()));
            let fill = |part: Value<'g>, initial| {
                place_windows(is_chosen.select(part.spread(&is_chosen.dims()), initial), initial, window, &dims)
            };
            return Ok(vec![tensor::assemble_like(&[empty], &received)[0].zip(initial, fill)]);
        }
        Ok(tensor::assemble_like(&[empty], &Value::scatter(&targets, chosen, &updates, Vec::new(), false, combine)))
    }
}
