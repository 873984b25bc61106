//! The general path of ops whose region is not a scalar function, because it has control flow, works on arrays inside,
//! or uses a value from outside. Each becomes a loop that runs the region once a trip, which is slow.

use pjrt_core::Result;
use pjrt_stablehlo::ir::{OpKind, Region};

use super::frame::Frame;
use super::tensor::{self, Tensor};
use crate::graph::{Coordinate, IndexMap, Value, position_type, size_of};
use crate::plan::{Function, Op, Scalar};

impl<'g> Frame<'g> {
    /// Lowers a region of scalars on the parts of its parameters.
    pub(super) fn on_parts(&mut self, region: &Region, parts: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let elements = self.shapes(&region.parameters).into_iter().map(|shape| shape.element());
        Ok(tensor::parts(&self.region(region, &tensor::assemble(elements, parts))?))
    }

    /// The region as a scalar function, if it is one.
    pub(super) fn scalar_function(&mut self, region: &Region) -> Result<Option<Function>> {
        // A region that fails is lowered again, and doing so at each level of a nest would take exponential time.
        if self.has_nested_regions(region) {
            return Ok(None);
        }
        let shapes = self.shapes(&region.parameters);
        let scalars = shapes.iter().flat_map(|shape| tensor::part_scalars(shape.element()));
        self.graph.try_function(scalars, |parts| self.on_parts(region, parts))
    }

    pub(super) fn has_nested_regions(&self, region: &Region) -> bool {
        let calls_any = |names: &[String]| {
            let mut callees = names.iter().filter_map(|name| self.functions.get(name.as_str()));
            callees.any(|callee| self.has_nested_regions(&callee.body))
        };
        region.ops.iter().any(|op| match &op.kind {
            OpKind::Call { callee } | OpKind::Composite { decomposition: callee, .. } => {
                calls_any(std::slice::from_ref(callee))
            }
            OpKind::CustomCall(call) => calls_any(&call.called_computations),
            _ => !op.regions.is_empty(),
        })
    }
}

fn flat<'g>(arrays: &[Value<'g>]) -> Vec<Value<'g>> {
    arrays.iter().map(|array| array.reshape(&[array.size()])).collect()
}

fn shaped<'g>(vectors: &[Value<'g>], dims: &[usize]) -> Vec<Value<'g>> {
    vectors.iter().map(|vector| vector.reshape(dims)).collect()
}

fn only_position() -> IndexMap {
    IndexMap(vec![Coordinate::default()])
}

/// One element of each vector.
fn read<'g>(vectors: &[Value<'g>], position: Value<'g>) -> Vec<Value<'g>> {
    vectors.iter().map(|vector| vector.view_at(&[], only_position(), &[(0, position)])).collect()
}

fn write<'g>(vectors: &[Value<'g>], position: Value<'g>, elements: &[Value<'g>]) -> Vec<Value<'g>> {
    vectors.iter().zip(elements).map(|(vector, &new)| vector.update(new, only_position(), &[(0, position)])).collect()
}

/// Fills arrays like `blanks` from the row-major position of each element.
fn tabulate<'g>(
    blanks: &[Value<'g>],
    mut element: impl FnMut(Value<'g>) -> Result<Vec<Value<'g>>>,
) -> Result<Vec<Value<'g>>> {
    if blanks[0].size() == 0 {
        return Ok(blanks.to_vec());
    }
    let fill = |position, vectors: &[Value<'g>]| Ok(write(vectors, position, &element(position)?));
    Ok(shaped(&blanks[0].graph.counted_loop(blanks[0].size(), &flat(blanks), fill)?, &blanks[0].dims()))
}

/// `blank` has the result's type.
pub fn map<'g>(
    inputs: &[Value<'g>],
    blank: Tensor<'g>,
    mut body: impl FnMut(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
) -> Result<Vec<Value<'g>>> {
    let inputs = flat(inputs);
    tabulate(&tensor::parts(&[blank]), |position| body(&read(&inputs, position)))
}

/// Runs `combine` over the ascending `dimensions` in row-major order, from the scalars `initial`.
pub fn fold<'g>(
    inputs: &[Value<'g>],
    initial: &[Value<'g>],
    dimensions: &[usize],
    mut combine: impl FnMut(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
) -> Result<Vec<Value<'g>>> {
    let rows: Vec<_> = inputs.iter().map(|input| input.move_to_end(dimensions)).collect();
    let (dims, scalar) = (rows[0].dims(), position_type(rows[0].size()));
    let (kept, reduced) = dims.split_at(dims.len() - dimensions.len());
    let (length, rows) = (size_of(reduced), flat(&rows));
    let blanks: Vec<_> = initial.iter().map(|value| value.spread(kept)).collect();
    if length == 0 {
        return Ok(blanks);
    }
    tabulate(&blanks, |row| {
        row.graph.counted_loop(length, initial, |step, state| {
            combine(&[state, &read(&rows, row.convert(scalar) * length as i64 + step.convert(scalar))].concat())
        })
    })
}

/// Combines each update with the targets' element at its row-major position, unless that is negative.
pub fn scatter<'g>(
    targets: &[Value<'g>],
    positions: Value<'g>,
    updates: &[Value<'g>],
    mut combine: impl FnMut(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
) -> Result<Vec<Value<'g>>> {
    let (graph, positions, updates) = (positions.graph, flat(&[positions]), flat(updates));
    let vectors = graph.counted_loop(positions[0].size(), &flat(targets), |step, vectors| {
        let position = read(&positions, step)[0];
        let old = read(vectors, position.max(0));
        let new = graph.case(position.lt(0).convert(Scalar::I32), 2, |branch| match branch {
            0 => combine(&[&old[..], &read(&updates, step)].concat()),
            _ => Ok(old.clone()),
        })?;
        Ok(write(vectors, position.max(0), &new))
    })?;
    Ok(shaped(&vectors, &targets[0].dims()))
}

/// The positions that order the last dimension of arrays that are not empty, by a stable merge sort. `precedes` takes
/// the parts of two elements.
pub fn order<'g>(
    rows: &[Value<'g>],
    mut precedes: impl FnMut(&[Value<'g>], &[Value<'g>]) -> Result<Vec<Value<'g>>>,
) -> Result<Value<'g>> {
    let (graph, dims, size) = (rows[0].graph, rows[0].dims(), rows[0].size());
    let (length, scalar, rows) = (dims[dims.len() - 1], position_type(2 * size), flat(rows));
    let (passes, zero) = (length.next_power_of_two().ilog2() as usize, graph.splat(scalar, 0, &[]));
    let in_row = |position: Value<'g>| position.binary(Op::Rem, length as i64);
    let merged = graph.counted_loop(passes, &[graph.iota(scalar, &[size], 0)], |pass, old| {
        let width = zero.like(1) << pass.convert(scalar);
        // The state is the new order, and how many elements the left one of the two runs being merged has given.
        let state = graph.counted_loop(size, &[old[0].filled(0), zero], |position, state| {
            let position = position.convert(scalar);
            let given = in_row(position) & (width * 2 - 1);
            let (start, row_end) = (position - given, position - in_row(position) + length as i64);
            let from_left = given.eq(0).select(0, state[1]);
            let (left, right) = (start + from_left, start + width + (given - from_left));
            let [first, second] = [left, right].map(|at| read(old, at.min(row_end - 1))[0]);
            let overtakes = precedes(&read(&rows, second), &read(&rows, first))?[0];
            let takes_right = right.lt((start + width * 2).min(row_end)) & (from_left.eq(width) | overtakes);
            let new = write(&state[..1], position, &[takes_right.select(second, first)]);
            Ok(vec![new[0], takes_right.select(from_left, from_left + 1)])
        })?;
        Ok(vec![state[0]])
    })?;
    Ok(in_row(merged[0]).convert(Scalar::I32).reshape(&dims))
}
